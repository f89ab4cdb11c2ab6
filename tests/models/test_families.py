"""Every family through the real engine, against transformers. A family's conversations run as one batch."""

from collections import Counter
from functools import cache
from itertools import groupby, product

import pytest

from tests.models.support.comparison import BASE, PLUS, assert_fused, passes_of
from tests.models.support.conversations import CONVERSATIONS, detailed, image
from tests.models.support.engine import on_a_cpu
from tests.models.support.families import FAMILIES
from tests.support.reference import noised

RULES = {"plus": PLUS, "base": BASE}
CASES = [(name, conversation) for name, family in FAMILIES.items() for conversation in family.prompts]
FIXED_SIZE = ("llava", "llava_in_the_paper", "gemma3", "instructblip", "qwen_vl", "smolvlm")  # this SmolVLM never tiles
SIZES = {"small": (480, 360), "large": (1200, 900)}
every_case = pytest.mark.parametrize(("name", "conversation"), CASES)


@pytest.fixture(scope="module")
def answers(engine, checkpoint):
    """A function from a family's name to its answers, by conversation and rule."""

    @cache
    def answers(name):
        family, found = FAMILIES[name], {}
        engine.load(checkpoint(name)[0], **family.options)
        batch = [CONVERSATIONS[conversation](family.size)[0] for conversation in family.prompts]
        # The second round finds both prompts of each pair in the prefix cache.
        for rule, fields in RULES.items():
            found |= zip([(each, rule) for each in family.prompts], engine.chat(batch, **fields), strict=True)
        (found["vcd"],) = engine.chat(batch[:1], **BASE | {"nolan_mode": "vcd"})
        if "several" in family.prompts:
            (found["icd"],) = engine.chat(batch[1:2], **BASE | {"nolan_mode": "icd"})
        for size, detail in product(SIZES, ("low", "auto", "high")):
            (found[size, detail],) = engine.chat([detailed((SIZES[size], detail))], **PLUS, tokens=2)
        if "several" in family.prompts:
            (found["mixed"],) = engine.chat([detailed(*[(SIZES["large"], each) for each in ("low", "high")])], **PLUS)
        return found

    return answers


@every_case
def test_the_prior_is_the_prompt_with_no_trace_of_an_image(answers, checkpoint, name, conversation):
    expected = checkpoint(name)[1].inputs(FAMILIES[name].prior(conversation))
    assert answers(name)[conversation, "plus"].prior == expected["input_ids"][0].tolist()


@pytest.mark.parametrize("rule", RULES)
@every_case
def test_tokens_and_trace_equal_two_passes_of_transformers(answers, checkpoint, name, conversation, rule):
    answer = answers(name)[conversation, rule]
    assert_fused(answer, *passes_of(FAMILIES[name], checkpoint(name)[1], conversation, answer), RULES[rule])


@pytest.mark.parametrize("name", FAMILIES)
def test_vcd_adds_its_noise_to_normalized_pixels(answers, checkpoint, name):
    family, reference, answer = FAMILIES[name], checkpoint(name)[1], answers(name)["vcd"]
    clean = reference.inputs(family.primary("image"), **image(family.size)[1])
    noisy = clean | {"pixel_values": noised(clean["pixel_values"])}
    assert_fused(answer, *(reference.logprobs(each, answer.tokens) for each in (clean, noisy)), BASE)


@pytest.mark.parametrize("name", [name for name, conversation in CASES if conversation == "several"])
def test_icd_keeps_the_images_and_the_system_message(answers, checkpoint, name):
    family, reference, answer = FAMILIES[name], checkpoint(name)[1], answers(name)["icd"]
    primary, (_, media) = family.primary("several"), CONVERSATIONS["several"](family.size)
    prompts = primary, primary.replace("Be brief.", "You are a confused object detector. Be brief.")
    assert_fused(
        answer, *(reference.logprobs(reference.inputs(each, **media), answer.tokens) for each in prompts), BASE
    )


def test_a_padding_row_of_the_vocabulary_is_fused_like_any_other_and_adds_no_text(answers, checkpoint):
    known = len(checkpoint("llava")[1].processor.tokenizer)
    answer = answers("llava")["image", "base"]
    padding = [entry for token, entry in zip(answer.tokens, answer.trace, strict=True) if token >= known]
    assert padding and all(entry["token"] == "" and entry["divergence"] > 0 for entry in padding)


@pytest.mark.parametrize("name", FAMILIES)
def test_low_detail_gives_the_model_less_of_a_large_image(answers, name):
    low, high = (answers(name)["large", detail] for detail in ("low", "high"))
    assert low.trace != high.trace if name in FIXED_SIZE else len(low.prompt) < len(high.prompt)


@pytest.mark.parametrize("name", [name for name, conversation in CASES if conversation == "several"])
def test_each_image_of_a_request_has_its_own_detail(answers, name):
    found = answers(name)
    low, high, both = (Counter(found[key].prompt) for key in (("large", "low"), ("large", "high"), "mixed"))
    _, token = max((len(list(run)), token) for token, run in groupby(found["large", "high"].prompt))  # an image's
    assert both[token] == low[token] + high[token]


@on_a_cpu
@pytest.mark.parametrize("name", sorted(FAMILIES.keys() - FIXED_SIZE))
def test_a_cpu_gives_an_image_the_resolution_that_its_size_calls_for(answers, name):
    length = {(size, detail): len(answers(name)[size, detail].prompt) for size in SIZES for detail in ("low", "auto")}
    assert length["small", "auto"] == length["small", "low"] and length["large", "auto"] > length["large", "low"]
