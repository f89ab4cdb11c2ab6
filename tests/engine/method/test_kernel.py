"""Without a GPU the kernel runs in Triton's interpreter. These tests need torch and Triton, and not vLLM."""

import math
import os
import subprocess
import sys

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from nolan_vllm.method import kernel
from nolan_vllm.method.rule import Rule, fuse
from nolan_vllm.method.words import WordState

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
RULES = [
    Rule(0.8, True, 0.1),
    Rule(1.0, False, 0.0),
    Rule(10.0, True, 1.0, floor=0.3),
    Rule(0.3, False, 0.02, gate=0.5),
]


def batch(vocab, pairs=4, dtype=torch.float32, seed=0):
    """Primaries, then priors. The first and third pairs have half of their tokens banned, and a bias on the rest."""
    generator = torch.Generator().manual_seed(seed)
    logits = 4 * torch.randn(2 * pairs, vocab, generator=generator)
    logits[pairs:] = logits[:pairs] + logits[pairs:] / 4
    judged = (logits := logits.to(dtype)).clone()
    judged[0:3:2] += torch.randn(2, vocab, generator=generator)
    judged[0:3:2, 1::2] = -math.inf
    rows = torch.tensor([[pair, pairs + pair, pairs - 1 - pair] for pair in range(pairs)])
    rules = torch.tensor([RULES[pair % len(RULES)] for pair in range(pairs)])
    return logits.to(DEVICE), judged.to(DEVICE), rows.to(DEVICE), rules.to(DEVICE)


def fuser_for(pairs, vocab, device=DEVICE):
    """Of every 7 tokens one is no word, and one is a word only after a space. Slots differ in their place."""
    words = WordState([[".", "a", *[" a"] * 5][token % 7] for token in range(vocab)], pairs, device)
    words.places[1::2, 0], words.places[::3, 1], words.said[:, 4::5] = 1, 1, True
    return kernel.Fuser(words)


def check(logits, judged, rows, rules, method="with_triton"):
    device = DEVICE if method == "with_triton" else torch.device("cpu")
    logits, judged, rows, rules = (each.to(device) for each in (logits, judged, rows, rules))
    fuser, out = fuser_for(len(rows), logits.shape[1], device), torch.full(logits.shape, 7.0, device=device)
    getattr(fuser, method)(logits, judged, out, rows, rules)
    for (primary, prior, slot), rule, stats in zip(rows.tolist(), rules.tolist(), fuser.stats, strict=True):
        m, u = logits[primary].float(), logits[prior].float()
        fused, divergence, alpha = fuse(m, u, Rule(*rule), judged[primary].float(), fuser.words.at(slot, len(m)))
        torch.testing.assert_close(out[primary], fused, atol=2e-3, rtol=1e-4)
        expected = [divergence, alpha, m.logsumexp(0), u.logsumexp(0), fused.max(), fused[m == m.max()].max()]
        torch.testing.assert_close(stats, torch.stack(expected), atol=2e-3, rtol=1e-4)
    assert (out[len(rows) :] == 7).all(), "only the primaries' rows are written"
    return fuser.stats


@pytest.mark.parametrize("vocab", [37, 2 * kernel.BLOCK + 1])
def test_the_floor_equals_the_rule_whether_or_not_the_top_choice_is_a_new_word(vocab):
    logits, judged, rows, rules = batch(vocab, pairs=16)
    rules[:] = torch.tensor(Rule(0.8, True, 0.1, floor=0.25))
    stats = check(logits, judged, rows, rules)
    assert 2 < (stats[:, kernel.ALPHA] == 0).sum() < 14
    assert (stats[:, kernel.BEST] > stats[:, kernel.TOP_CHOICE])[3:].any(), "no choice was changed"


@pytest.mark.parametrize("method", ["with_triton", "with_torch"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("vocab", [1, 37, kernel.BLOCK, 2 * kernel.BLOCK + 1])
def test_each_pair_equals_the_rule_with_its_own_settings(vocab, dtype, method):
    check(*batch(vocab, dtype=dtype), method)


@settings(max_examples=10)
@given(st.integers(2, 3 * kernel.BLOCK), st.floats(0, 0.99), st.integers(0, 1000))
@pytest.mark.parametrize("method", ["with_triton", "with_torch"])
def test_masked_entries_and_whole_masked_blocks_stay_out(method, vocab, share, seed):
    logits, judged, rows, rules = batch(vocab, seed=seed)
    logits[:, : int(vocab * share)] = -math.inf
    check(logits, judged, rows, rules, method)


def test_equal_logits_give_no_divergence():
    logits, judged, rows, rules = batch(5000)
    logits[4:8] = logits[:4]
    check(logits, judged, rows, rules)


def test_fusing_in_place_gives_the_same_logits():
    logits, judged, rows, rules = batch(5000)
    fuser, out = fuser_for(4, 5000), logits.clone()
    fuser.with_triton(logits, judged, out, rows, rules)
    fuser.with_triton(logits, judged, logits, rows, rules)
    assert torch.equal(logits, out)


COMPILE = """
import sys, triton
from triton.backends.compiler import GPUTarget
from nolan_vllm.method import kernel

assert "vllm" not in sys.modules
for arch in 80, 90:
    for write in False, True:
        constants = kernel.constants(151_936) | {"WRITE": write}
        types = dict.fromkeys(kernel._fusion_kernel.arg_names, "*fp32") | dict.fromkeys(constants, "constexpr")
        types |= {"stride": "i32", "vocab": "i32", "rows": "*i64", "word_stride": "i32"}
        types |= {"begins": "*u8", "places": "*i64", "said": "*u8"}
        source = triton.compiler.ASTSource(kernel._fusion_kernel, types, constants)
        binary = triton.compile(source, target=GPUTarget("cuda", arch, 32))
        print(arch, f"sm_{arch}" in binary.asm["ptx"] and len(binary.asm["cubin"]) > 0)
"""


def test_the_kernel_imports_without_vllm_and_compiles_for_a100_and_h100(tmp_path):
    env = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    result = subprocess.run([sys.executable, "-c", COMPILE], env=env, capture_output=True, text=True)
    assert result.stdout.splitlines() == ["80 True", "80 True", "90 True", "90 True"], result.stderr


@pytest.mark.gpu
@pytest.mark.parametrize("vocab", [32_064, 151_936, 262_208])
def test_real_vocabularies_equal_the_rule_on_a_gpu(vocab):
    check(*batch(vocab, pairs=64, dtype=torch.bfloat16))


@pytest.mark.gpu
def test_fusing_neither_syncs_nor_allocates_on_a_gpu():
    logits, judged, rows, rules = batch(151_936)
    fuser = fuser_for(4, 151_936)
    fuser(logits, judged, logits, rows, rules)
    before = torch.cuda.memory_stats()["allocation.all.allocated"]
    torch.cuda.set_sync_debug_mode("error")
    try:
        fuser(logits, judged, logits, rows, rules)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert torch.cuda.memory_stats()["allocation.all.allocated"] == before


@pytest.mark.gpu
def test_keeping_track_of_words_never_syncs_on_a_gpu():
    words, tokens = fuser_for(4, 5000).words, torch.tensor([7, 9], device=DEVICE)
    words.said.zero_()
    first, second = torch.tensor([[0], [1]], device=DEVICE)
    torch.cuda.set_sync_debug_mode("error")
    try:
        words.start(0, tokens)
        words.append(first, tokens[:1] + 7)
        words.copy(first, second)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert words.said[1, [7, 9, 14]].all() and not words.said[2:].any()
