"""Our numpy equals vLLM's kernels, which run here in Triton's interpreter."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from vllm.v1.worker.gpu.sample import bad_words, logit_bias, logprob

from nolan_vllm.cpu.kernels import token_lists

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="needs Triton's interpreter")

VOCAB, SLOTS = 4, 3  # so few tokens that words match and dead ends occur
ROW_SLOTS, DEPTHS = torch.tensor([2, 2, 2, 0, 1, 1]), torch.tensor([0, 1, 2, 0, 0, 1])  # two requests have drafts
ROWS, SEEDS = len(ROW_SLOTS), st.integers(0, 2**32)


def below(limit, *shape):
    return torch.randint(limit, shape, dtype=torch.int32)


def lists():
    """The length of each slot's list, and its distinct tokens."""
    return below(VOCAB + 1, SLOTS), torch.rand(SLOTS, VOCAB).argsort().int()


def assert_same_logits(ours, stock, *arguments):
    assert stock.__module__.startswith("vllm") and not hasattr(stock, "func")  # nothing has replaced it
    expected = (found := torch.randn(ROWS, VOCAB)).clone()
    ours(found, ROW_SLOTS, *arguments)
    stock(expected, ROW_SLOTS, *arguments)
    assert torch.equal(found, expected)


@given(SEEDS, st.booleans())
def test_allowed_tokens_biases_and_min_tokens(seed, check_dead_ends):
    torch.manual_seed(seed)
    (num_stops, stops), biases = lists(), torch.randn(SLOTS, VOCAB)
    arguments = below(4, ROWS), *lists(), *lists(), biases, below(7, SLOTS), num_stops, below(2, SLOTS), stops
    assert_same_logits(token_lists.apply_logit_bias, logit_bias.apply_logit_bias, *arguments, check_dead_ends)


@given(SEEDS)
def test_bad_words(seed):
    torch.manual_seed(seed)
    offsets = torch.nn.functional.pad((1 + below(3, SLOTS, 4)).cumsum(1), (1, 0))
    words, prompt_len = (below(VOCAB, SLOTS, 12), offsets, below(5, SLOTS)), 1 + below(3, SLOTS)
    said = below(VOCAB, SLOTS, 8), prompt_len, prompt_len + below(4, SLOTS), below(VOCAB, ROWS), DEPTHS
    assert_same_logits(token_lists.apply_bad_words, bad_words.apply_bad_words, *words, *said, 4)


@given(SEEDS, st.integers(0, VOCAB))
def test_the_tokens_whose_logprobs_are_asked_for(seed, top):
    torch.manual_seed(seed)
    inputs, results = (below(VOCAB, ROWS), below(VOCAB, ROWS, top), top, ROW_SLOTS, *lists(), VOCAB), []
    for fill in (token_lists.fill_logprob_token_ids, logprob._fill_logprob_token_ids_kernel[(ROWS,)]):
        out, is_filled = torch.zeros(ROWS, VOCAB + 1, dtype=torch.int64), torch.zeros(ROWS, VOCAB + 1, dtype=torch.bool)
        fill(out, VOCAB + 1, is_filled, VOCAB + 1, *inputs, NUM_TOPK=top, PADDED_COLS=VOCAB)
        results.append(out.where(is_filled, -1))
    assert torch.equal(*results)
