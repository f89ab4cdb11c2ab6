"""Every chat feature, streamed and not. Each answer's trace is checked against both passes of transformers."""

import copy
import json
import math
from collections import Counter

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import chisquare

from benchmarks.support.photos import CAPTION, image_part, photo, question
from benchmarks.support.two_pass import cautious, contrast
from nolan_vllm.method.modes import MODES
from tests.support import reference
from tests.support.chat import ask, choices, create, refusal

IMAGE, OTHER = photo("coffee").resize((96, 64)), photo("rocket").resize((96, 64))
MESSAGES = question(IMAGE)
PLUS = {"mode": "plus", "gamma": 0.8, "cutoff": 0.1}
EOS, IMAGE_TOKEN = 49279, 49190
SCHEMA = {
    "type": "object",
    "properties": {"drink": {"enum": ["tea", "coffee"]}},
    "required": ["drink"],
    "additionalProperties": False,
}
TOOLS = [{"type": "function", "function": {"name": "order", "parameters": SCHEMA, "strict": True}}]


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def stream(request):
    return request.param


@pytest.fixture
def passes(tiny_reference):
    return lambda tokens: reference.logits(tiny_reference, reference.asked(CAPTION), [IMAGE], tokens)


@pytest.fixture
def run(tiny, passes, stream):
    """Asks with a trace, checks it, and adds the reference's fused logits to each choice."""

    def run(**fields):
        found = choices(tiny, MESSAGES, stream=stream, nolan_mode="plus", nolan_trace=True, **fields)
        for choice in found:
            choice["passes"] = m, u = passes(choice["tokens"])
            reference.check_trace(choice["trace"], choice["tokens"], m, u)
            choice["fused"] = reference.fused(m, u, choice["nolan"])
        return found

    return run


def is_greedy(choice, logits=None):
    return (choice["fused"] if logits is None else logits).argmax(-1).tolist() == choice["tokens"]


def test_greedy_tokens_are_the_fused_ones_and_not_the_primarys(run):
    (choice,) = run(max_tokens=16)
    assert is_greedy(choice) and not is_greedy(choice, choice["passes"][0])


def test_floor_equals_its_reference_and_is_neither_plus_nor_off(tiny, tiny_reference, passes):
    choice = ask(tiny, MESSAGES, nolan_mode="floor", logprobs=True, max_tokens=48)
    tokens, prompt = choice["tokens"], create(tiny, MESSAGES).model_extra["prompt_token_ids"]
    m, u = passes(tokens)
    tokenizer = tiny_reference.processor.tokenizer
    fused = torch.stack([cautious(m[t], u[t], 0.8, 0.1, tokenizer, prompt, tokens[:t]) for t in range(len(tokens))])
    best = fused.log_softmax(-1).amax(-1).tolist()
    assert [entry.logprob for entry in choice["logprobs"]] == pytest.approx(best, abs=1e-3)
    assert best != pytest.approx(contrast(m, u, "base", 0, 0.1).log_softmax(-1).amax(-1).tolist(), abs=1e-2)
    assert tokens == fused.argmax(-1).tolist() != reference.fused(m, u, PLUS).argmax(-1).tolist()


CONSTRAINTS = st.fixed_dictionaries(
    {},
    optional={
        "logit_bias": st.dictionaries(st.sampled_from([EOS, 500, 600]).map(str), st.integers(-20, 20)),
        "min_tokens": st.integers(0, 6),
        "repetition_penalty": st.sampled_from([0.5, 1.5]),
        "frequency_penalty": st.sampled_from([-2, 2]),
    },
).flatmap(
    lambda fields: st.one_of(
        st.lists(st.integers(100, 40_000), min_size=2, max_size=9).map(lambda ids: {"allowed_token_ids": ids}),
        st.sampled_from([r"[0-9]{9}", r"( [a-z]+){9}"]).map(lambda regex: {"structured_outputs": {"regex": regex}}),
        st.just({"structured_outputs": {"json": SCHEMA}}),
        st.just({"bad_words": None}),
    ).map(fields.__or__)
)


@settings(max_examples=24)
@given(CONSTRAINTS, st.sampled_from(sorted(MODES.keys() - {"off"})))
def test_at_a_cutoff_of_one_every_mode_is_off_under_any_constraint(tiny, constraint, mode):
    if "bad_words" in constraint:  # the very words that it would say
        trace = ask(tiny, MESSAGES, nolan_mode="off", nolan_trace=True, **constraint | {"bad_words": []})["trace"]
        constraint["bad_words"] = [word for entry in trace if (word := entry["token"].strip())]
    plain = ask(tiny, MESSAGES, nolan_mode="off", **constraint)["tokens"]
    assert ask(tiny, MESSAGES, nolan_mode=mode, nolan_cutoff=1, **constraint)["tokens"] == plain


def test_n_choices_each_have_their_own_prior_and_a_seed_repeats_them(run):
    first, again, other = ([c["tokens"] for c in run(n=3, temperature=2, seed=seed)] for seed in (1, 1, 100))
    assert first == again != other and len({tuple(tokens) for tokens in first}) == 3


def test_a_stop_string_ends_the_text_and_the_trace_together(run):
    (whole,) = run()
    stop = whole["trace"][4]["token"]
    (choice,) = run(stop=[stop])
    assert choice["finish"] == "stop" and choice["text"] == whole["text"].partition(stop)[0]
    assert len(choice["trace"]) == len(choice["tokens"]) <= 5


@pytest.mark.parametrize("cutoff", [0, 0.9])
def test_logprobs_are_finite_and_describe_the_fused_distribution(run, cutoff):
    (choice,) = run(logprobs=True, top_logprobs=20, nolan_cutoff=cutoff)
    for entry, expected in zip(choice["logprobs"], choice["fused"].log_softmax(-1), strict=True):
        found = [top.logprob for top in entry.top_logprobs]
        assert all(math.isfinite(value) for value in found) and entry.logprob == found[0]
        kept = [value for value in expected.topk(20).values.tolist() if value > -math.inf]
        assert found[: len(kept)] == pytest.approx(kept, abs=1e-3) and all(
            value < -9000 for value in found[len(kept) :]
        )


@pytest.mark.parametrize("fields", [{"top_k": 1}, {"top_p": 1e-6}, {"min_p": 1.0}])
def test_top_k_top_p_and_min_p_cut_the_fused_distribution(run, fields):
    assert is_greedy(*run(temperature=2, nolan_cutoff=0, **fields))


@pytest.mark.parametrize("fields", [{"frequency_penalty": -2}, {"presence_penalty": -2}, {"repetition_penalty": 0.4}])
def test_penalties_apply_to_the_fused_logits(run, tiny, fields):
    (choice,) = run(nolan_cutoff=0, gamma=0.8, max_tokens=16, logit_bias={str(IMAGE_TOKEN): -100}, **fields)
    m, u = choice["passes"]
    logits = m + torch.tensor([[entry["alpha"]] for entry in choice["trace"]]) * (m - u)
    logits[:, IMAGE_TOKEN] -= 100  # transformers would take one in the answer for an image
    prompt, scale = create(tiny, MESSAGES).model_extra["prompt_token_ids"], fields.get("repetition_penalty", 1)
    for step, row in enumerate(logits):
        seen = list({*prompt, *choice["tokens"][:step]})
        row[seen] = torch.where(row[seen] > 0, row[seen] / scale, row[seen] * scale)
        for token, count in Counter(choice["tokens"][:step]).items():
            row[token] -= fields.get("frequency_penalty", 0) * count + fields.get("presence_penalty", 0)
    assert is_greedy(choice, logits)


def test_the_cutoff_defeats_no_bias(run):
    (plain,) = run(nolan_cutoff=1)
    assert run(nolan_cutoff=1, logit_bias={"1234": 100})[0]["tokens"] == [1234] * 8
    (banned,) = run(nolan_cutoff=1, logit_bias={str(plain["tokens"][0]): -100})
    assert banned["tokens"][0] == banned["passes"][0][0].topk(2).indices[1]


def test_the_cutoff_defeats_no_mask(run):
    (early,) = run(nolan_cutoff=1, logit_bias={str(EOS): 100}, min_tokens=5)
    assert early["tokens"].index(EOS) == 5 and early["finish"] == "stop"
    assert set(run(nolan_cutoff=1, allowed_token_ids=[500, 600])[0]["tokens"]) <= {500, 600}
    (free,) = run(nolan_cutoff=1, logit_bias={"2644": 100}, bad_words=["cat"])
    assert 2644 not in free["tokens"]


@pytest.fixture(scope="module")
def compact(tiny_reference):
    """A grammar allows any amount of white space, and a model with random weights may never leave it."""
    texts = tiny_reference.processor.tokenizer.batch_decode([[token] for token in range(EOS)])
    return {"logit_bias": {str(token): -100 for token, text in enumerate(texts) if text.isspace()}}


def test_a_schema_holds_under_the_strictest_cutoff(run, compact):
    form = {"type": "json_schema", "json_schema": {"name": "order", "schema": SCHEMA}}
    (choice,) = run(nolan_cutoff=1, response_format=form, max_tokens=300, **compact)
    assert json.loads(choice["text"])["drink"] in ("tea", "coffee")


@pytest.mark.parametrize("tool_choice", [{"type": "function", "function": {"name": "order"}}, "required"])
def test_a_forced_tool_is_called(run, compact, tool_choice):
    (choice,) = run(tools=TOOLS, tool_choice=tool_choice, parallel_tool_calls=False, max_tokens=120, **compact)
    assert choice["calls"][0].function.name == "order"
    arguments = "".join(call.function.arguments or "" for call in choice["calls"] if not call.model_dump().get("index"))
    assert json.loads(arguments)["drink"] in ("tea", "coffee")


@pytest.mark.parametrize("tool_choice", ["auto", "none"])
def test_an_optional_tool_leaves_the_answer_fused(run, tool_choice):
    assert is_greedy(*run(tools=TOOLS, tool_choice=tool_choice))


def test_a_character_that_spans_tokens_belongs_to_its_last_one(run):
    (choice,) = run(structured_outputs={"choice": ["🦜鬱"]}, max_tokens=12)
    pieces = [entry["token"] for entry in choice["trace"]]
    assert "" in pieces and "".join(pieces) == "🦜鬱<end_of_utterance>"


def test_each_chunk_carries_the_entries_of_its_own_tokens(tiny):
    chunks = list(create(tiny, MESSAGES, stream=True, n=2, temperature=1, seed=0, nolan_trace=True))
    for choice in [choice for chunk in chunks for choice in chunk.choices]:
        assert len(choice.model_extra["nolan"]["tokens"]) == len(choice.model_extra.get("token_ids") or [])


def test_without_a_trace_only_each_choices_first_chunk_has_nolan(tiny):
    chunks = list(create(tiny, MESSAGES, stream=True, n=2, temperature=1, nolan_mode="plus"))
    reports = [choice.model_extra.get("nolan") for chunk in chunks for choice in chunk.choices]
    assert reports[:2] == [PLUS, PLUS] and not any(reports[2:])


def test_usage_counts_what_the_client_sent_and_got(tiny):
    plain = create(tiny, MESSAGES, n=2, temperature=1, ignore_eos=True, nolan_mode="off").usage
    options = {"stream": True, "stream_options": {"include_usage": True}}
    assert list(create(tiny, MESSAGES, n=2, temperature=1, ignore_eos=True, **options))[-1].usage == plain
    assert plain.completion_tokens == 16


def text(words):
    return {"type": "text", "text": words}


CONVERSATIONS = {
    "several images": [("user", [IMAGE, "Compare", OTHER, "them."])],
    "several turns": [("user", [IMAGE, "What?"]), ("assistant", ["A cup."]), ("user", ["And this?", OTHER])],
    "an image in an earlier turn": [("user", [IMAGE, "What?"]), ("assistant", ["A cup."]), ("user", ["Sure?"])],
    "an image in the system message": [("system", [IMAGE, "Be brief."]), ("user", ["What?"])],
    "an image in a tool message": [("user", ["Look."]), ("assistant", ["Yes."]), ("tool", [IMAGE, "A photo."])],
    "an image with no text": [("user", [IMAGE])],
}


@pytest.mark.parametrize("turns", CONVERSATIONS.values(), ids=CONVERSATIONS)
def test_the_prior_is_the_same_conversation_without_its_images(tiny, tiny_reference, stream, turns):
    def render(image):
        return [
            {"role": role, "content": [text(part) if isinstance(part, str) else image(part) for part in parts]}
            | ({"tool_call_id": "1"} if role == "tool" else {})
            for role, parts in turns
        ]

    choice = ask(tiny, render(image_part), stream=stream, nolan_mode="plus", nolan_trace=True)
    images = [part for _, parts in turns for part in parts if not isinstance(part, str)]
    m, u = reference.logits(tiny_reference, render(lambda _: {"type": "image"}), images, choice["tokens"])
    reference.check_trace(choice["trace"], choice["tokens"], m, u)
    assert is_greedy(choice, reference.fused(m, u, PLUS))


@pytest.mark.parametrize("marker", ["<image>", "<fake_token_around_image>"])
def test_an_image_placeholder_typed_as_text_is_refused(tiny, stream, marker):
    assert marker in refusal(tiny, question(IMAGE, f"What is {marker}?"), stream=stream)["message"]


@pytest.mark.lora
def test_a_lora_adapter_applies_to_both_halves_of_the_pair(tiny, tiny_reference, tiny_lora, stream):
    adapted = copy.copy(tiny_reference)
    adapted.model = copy.deepcopy(tiny_reference.model)
    for name, delta in tiny_lora[1].items():
        adapted.model.get_parameter(name).data += delta
    choice = ask(tiny, MESSAGES, model="adapter:plus", stream=stream, nolan_trace=True)
    m, u = reference.logits(adapted, reference.asked(CAPTION), [IMAGE], choice["tokens"])
    reference.check_trace(choice["trace"], choice["tokens"], m, u)
    assert choice["tokens"] != ask(tiny, MESSAGES, nolan_mode="plus")["tokens"]


@pytest.mark.parametrize("temperature", [1, 1.7])
def test_samples_follow_the_fused_distribution_and_not_the_primarys(tiny, passes, temperature):
    fields = {"n": 128, "max_tokens": 1, "temperature": temperature, "nolan_mode": "plus"}
    drawn = Counter(c["tokens"][0] for seed in range(4) for c in choices(tiny, MESSAGES, seed=128 * seed, **fields))
    m, u = passes([0])
    fused = reference.fused(m, u, PLUS)[0]
    assert all(fused[token] > -math.inf for token in drawn)

    def fit(logits):
        expected = (logits.double() / temperature).softmax(0) * 512
        common = (expected >= 5).nonzero()[:, 0].tolist()
        observed, expected = [drawn[token] for token in common], expected[common].tolist()
        return chisquare([*observed, 512 - sum(observed)], [*expected, max(512 - sum(expected), 1e-9)]).pvalue

    assert fit(fused) > 0.001 and fit(m[0].where(fused > -math.inf, -math.inf)) < 1e-9


def test_beam_search_keeps_the_image_and_ranks_by_the_fused_distribution(tiny, passes, stream):
    beams = [([], 0.0)]
    for _ in range(4):
        grown = []
        for tokens, score in beams:
            best = reference.fused(*passes([*tokens, 0]), PLUS)[-1].log_softmax(0).topk(3)
            grown += [([*tokens, int(t)], score + float(p)) for p, t in zip(best.values, best.indices, strict=True)]
        beams = sorted(grown, key=lambda beam: -beam[1])[:3]
    found = choices(tiny, MESSAGES, use_beam_search=True, n=3, max_tokens=4, stream=stream, nolan_mode="plus")
    assert [(choice["tokens"], choice["nolan"]) for choice in found] == [(tokens, PLUS) for tokens, _ in beams]


@pytest.mark.parametrize(
    "field", [{"stop": ["a"]}, {"nolan_trace": True}, {"response_format": {"type": "json_object"}}]
)
def test_what_beam_search_would_ignore_is_refused(tiny, field):
    assert "beam search" in refusal(tiny, MESSAGES, use_beam_search=True, n=2, **field)["message"].lower()
