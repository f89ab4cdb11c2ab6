"""Each of the paper's baselines equals a two-pass reference of its own."""

import pytest
import torch

from benchmarks.support.photos import CAPTION, photo, question
from benchmarks.support.two_pass import contrast
from tests.support import reference
from tests.support.chat import ask, together

IMAGE = photo("chelsea").resize((96, 64))
ASKED = reference.asked(CAPTION)

PRIORS = {
    "vcd": {"conversation": ASKED, "images": [IMAGE], "change_pixels": reference.noised},
    "vdd": {"conversation": [{"role": "user", "content": CAPTION}], "images": None},
    "m3id": {"conversation": [{"role": "user", "content": CAPTION}], "images": None},
    "icd": {
        "conversation": [{"role": "system", "content": "You are a confused object detector."}, *ASKED],
        "images": [IMAGE],
    },
}


def answer(server, mode):
    return ask(
        server,
        question(IMAGE),
        nolan_mode=mode,
        nolan_trace=True,
        seed=5,
        max_tokens=40,
        ignore_eos=True,
        bad_words=["<image>"],
    )


@pytest.fixture(scope="module")
def answers(tiny):
    return dict(zip(PRIORS, together(lambda mode: answer(tiny, mode), PRIORS), strict=True))


@pytest.mark.parametrize("mode", PRIORS)
def test_a_baseline_equals_its_reference(answers, tiny_reference, mode):
    tokens, trace = answers[mode]["tokens"], answers[mode]["trace"]
    m = reference.one_pass(tiny_reference, ASKED, [IMAGE], tokens)
    u = reference.one_pass(tiny_reference, answer=tokens, **PRIORS[mode])
    alpha, cutoff = torch.ones(len(tokens)), 0.1
    if mode == "m3id":
        remaining = torch.exp(-0.02 * torch.arange(len(tokens)))
        alpha, cutoff = (1 - remaining) / remaining * (m.softmax(-1).amax(-1) < 0.3), 0
        assert 1 < (alpha == 0).sum() < len(tokens), "the gate both opens and shuts"
    assert tokens == contrast(m, u, "base", alpha[:, None], cutoff).argmax(-1).tolist() != m.argmax(-1).tolist()
    assert [entry["alpha"] for entry in trace] == pytest.approx(alpha.tolist(), abs=1e-4)
    without = u.log_softmax(-1)[range(len(tokens)), tokens].tolist()
    assert [entry["logprob_without_image"] for entry in trace] == pytest.approx(without, abs=1e-3)


def test_a_noised_image_never_takes_the_clean_ones_place_in_a_cache(tiny, answers, tiny_reference):
    tokens = answer(tiny, "off")["tokens"]
    assert tokens == reference.one_pass(tiny_reference, ASKED, [IMAGE], tokens).argmax(-1).tolist()
    assert answer(tiny, "vcd")["tokens"] == answers["vcd"]["tokens"]
