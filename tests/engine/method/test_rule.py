import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from nolan_vllm.method.rule import Rule, fuse

PLUS, BASE = Rule(0.8, True, 0.0), Rule(1.0, False, 0.0)
M, U = torch.tensor([0.9, 0.1]).log(), torch.tensor([0.2, 0.8]).log()
DIVERGENCE = 0.7 * math.log(36) / 2  # (0.9 - 0.2) * ln((0.9 * 0.8) / (0.1 * 0.2)) / 2

entry = st.floats(-60, 60, width=32) | st.just(-math.inf)
pairs = st.lists(st.tuples(entry, entry), min_size=1, max_size=12).map(lambda rows: torch.tensor(rows).T)
rules = st.builds(Rule, st.floats(0, 10), st.booleans(), st.floats(0, 1), st.just(2.0), st.sampled_from([0, 0.3]))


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


def test_the_floor_stops_a_token_from_winning_by_being_rare_to_the_prior():
    m, u = torch.tensor([0.5, 0.4, 0.1]).log(), torch.tensor([0.8, 0.199, 0.001]).log()
    weights = torch.tensor([0.25 / 0.8, 0.16 / 0.3, 0.01 / 0.3])
    assert fuse(m, u, BASE).logits.argmax() == 2
    torch.testing.assert_close(fuse(m, u + 7, BASE._replace(floor=0.3)).logits.softmax(0), weights / weights.sum())


def test_the_gate_leaves_a_confident_primary_alone():
    assert torch.equal(fuse(M, U, BASE._replace(gate=0.85)).logits, M)
    assert fuse(M, U, BASE._replace(gate=0.95)).alpha == 1


def test_the_cutoff_judges_the_biased_logits():
    m = torch.tensor([0.99, 0.01]).log()
    assert fuse(m, m, BASE._replace(cutoff=0.1), m + torch.tensor([-100, 0])).logits.argmax() == 1


@given(pairs, rules)
def test_masked_entries_stay_masked_and_all_others_stay_finite(pair, rule):
    fused, divergence, alpha = fuse(*pair, rule)
    assert torch.equal(fused == -math.inf, (pair == -math.inf).any(0))
    assert not fused.isnan().any() and (fused < math.inf).all()
    assert divergence >= 0 and rule.gamma - 1e-5 <= alpha <= 2 * rule.gamma + 1e-5


@given(pairs, rules)
def test_a_masked_entry_changes_no_other(pair, rule):
    padded = torch.cat([pair, torch.full((2, 1), -math.inf)], 1)
    torch.testing.assert_close(fuse(*padded, rule).logits[:-1], fuse(*pair, rule).logits, atol=1e-2, rtol=1e-4)
