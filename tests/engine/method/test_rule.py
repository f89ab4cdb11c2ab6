import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from nolan_vllm.method.rule import Rule, Words, fuse

PLUS, BASE = Rule(0.8, True, 0.0), Rule(1.0, False, 0.0)
FLOOR = Rule(0.8, True, 0.1, floor=0.25)
M, U = torch.tensor([0.9, 0.1]).log(), torch.tensor([0.2, 0.8]).log()
DIVERGENCE = 0.7 * math.log(36) / 2  # (0.9 - 0.2) * ln((0.9 * 0.8) / (0.1 * 0.2)) / 2

entry = st.floats(-60, 60, width=32) | st.just(-math.inf)
pairs = st.lists(st.tuples(entry, entry), min_size=1, max_size=12).map(lambda rows: torch.tensor(rows).T)
rules = st.builds(Rule, st.floats(0, 10), st.booleans(), st.floats(0, 1), st.just(2.0), st.sampled_from([0, 0.3]))


def every_word(count):
    return Words(torch.ones(count, dtype=bool), torch.zeros(count, dtype=bool), torch.tensor(False))


def test_base_at_gamma_one_squares_the_primary_and_divides_by_the_prior():
    weights = torch.tensor([0.81 / 0.2, 0.01 / 0.8])
    torch.testing.assert_close(fuse(M, U, BASE).logits.softmax(0), weights / weights.sum())


def test_plus_sets_alpha_from_the_symmetric_divergence():
    _, divergence, alpha = fuse(M + 5, U - 3, PLUS)
    assert divergence == pytest.approx(DIVERGENCE)
    assert alpha == pytest.approx(0.8 * (math.tanh(1 / DIVERGENCE) + 1))


def test_equal_logits_give_twice_gamma_and_change_nothing():
    fused, divergence, alpha = fuse(M, M, PLUS)
    assert (divergence, alpha) == (0, pytest.approx(1.6))
    assert torch.equal(fused, M)


def test_the_cutoff_stops_a_rare_token_that_the_contrast_would_choose():
    m, u = torch.tensor([0.95, 0.05]).log(), torch.tensor([1 - 1e-6, 1e-6]).log()
    assert fuse(m, u, BASE).logits.argmax() == 1
    assert fuse(m, u, BASE._replace(cutoff=0.1)).logits.softmax(0).tolist() == [1, 0]


def choice(m, u, begins=(1, 1, 1), said=(0, 0, 0), allowed=(1, 1, 1), rule=FLOOR, opening=False):
    m, u = torch.tensor(m).log(), torch.tensor(u).log()
    words = Words(*torch.tensor([begins, said], dtype=bool), torch.tensor(opening))
    judged = m + torch.tensor(allowed).log()
    return int((fuse(m, u + 7, rule, judged, words).logits + judged - m).argmax())


SUGGESTED = [0.5, 0.4, 0.1], [0.8, 0.1, 0.1]  # the text alone suggests the top choice, and the image the second


def test_the_floor_gives_a_close_call_to_the_word_that_the_image_supports():
    m, u = (torch.tensor(each).log() for each in SUGGESTED)
    gains = torch.tensor([1, (0.4 / 0.1) / (0.5 / 0.8), 1])  # the third is not close
    fused = fuse(m, u + 7, BASE._replace(floor=0.25), words=every_word(3)).logits
    torch.testing.assert_close(fused, m + gains.log())
    assert choice(*SUGGESTED) == 1


@pytest.mark.parametrize(
    "case",
    [
        {"begins": (0, 1, 1)},  # the rest of a word, a number, a line's end, or the start of a tool call
        {"begins": (1, 0, 0)},  # white space or punctuation in the place of a word
        {"said": (1, 0, 0)},  # a name from the prompt, or a repeated line
    ],
)
def test_the_floor_swaps_only_a_new_word_and_only_for_a_word(case):
    assert choice(*SUGGESTED, **case) == 0


@pytest.mark.parametrize(
    ("m", "u"),
    [([0.7, 0.29, 0.01], [0.98, 0.01, 0.01]), ([0.5, 0.4, 0.1], [0.01, 1e-6, 0.99])],
    ids=["a clear lead", "a word that is read, which the prior cannot guess"],
)
def test_the_floor_keeps_a_choice_that_plus_would_change(m, u):
    assert (choice(m, u), choice(m, u, rule=PLUS)) == (0, 1)


def test_at_an_opening_a_stray_word_does_not_win_and_the_other_answer_still_can():
    stray = [0.44, 0.31, 0.25], [0.4, 0.599, 0.001]
    assert (choice(*stray), choice(*stray, opening=True), choice(*SUGGESTED, opening=True)) == (2, 0, 1)


def test_the_floor_judges_among_the_allowed_tokens():
    # Under a schema both sides may want something else, such as prose. The call between the values is the same.
    assert choice([0.005, 0.004, 0.991], [8e-4, 1e-4, 0.9991], begins=(1, 1, 0), allowed=(1, 1, 0)) == 1
    assert choice([0.009, 0.001, 0.99], [9e-4, 1e-5, 0.9991], allowed=(1, 1, 0)) == 0


@given(pairs, rules, st.randoms())
def test_at_a_cutoff_of_one_the_choice_is_plain_decodings_under_any_constraint(pair, rule, rng):
    constraint = torch.tensor([rng.choice([0, 0, -math.inf, rng.uniform(-100, 100)]) for _ in pair[0]])
    plain = (pair[0] + constraint).masked_fill(pair[1] == -math.inf, -math.inf)
    fused = fuse(*pair, rule._replace(cutoff=1), pair[0] + constraint, every_word(len(plain))).logits
    assert plain[(fused + constraint).argmax()] == plain.max()


def test_the_gate_leaves_a_confident_primary_alone():
    assert torch.equal(fuse(M, U, BASE._replace(gate=0.85)).logits, M)
    assert fuse(M, U, BASE._replace(gate=0.95)).alpha == 1


def test_the_cutoff_judges_the_biased_logits():
    m = torch.tensor([0.99, 0.01]).log()
    assert fuse(m, m, BASE._replace(cutoff=0.1), m + torch.tensor([-100, 0])).logits.argmax() == 1


@given(pairs, rules)
def test_masked_entries_stay_masked_and_all_others_stay_finite(pair, rule):
    fused, divergence, alpha = fuse(*pair, rule, words=every_word(pair.shape[1]))
    assert torch.equal(fused == -math.inf, (pair == -math.inf).any(0))
    assert not fused.isnan().any() and (fused < math.inf).all()
    assert divergence >= 0 and rule.gamma - 1e-5 <= alpha <= 2 * rule.gamma + 1e-5


@given(pairs, rules)
def test_a_masked_entry_changes_no_other(pair, rule):
    padded = torch.cat([pair, torch.full((2, 1), -math.inf)], 1)
    longer, fused = (fuse(*each, rule, words=every_word(each.shape[1])).logits for each in (padded, pair))
    torch.testing.assert_close(longer[:-1], fused, atol=1e-2, rtol=1e-4)
