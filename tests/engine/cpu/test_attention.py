import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st

from nolan_vllm.cpu.kernels import layers
from nolan_vllm.cpu.kernels.attention import LONG_RUN, RUN, Builder, Impl

KV_HEADS, SIZE, SCALE = 2, 8, 0.7


@st.composite
def sequence(draw):
    """Its cached tokens, its new tokens, and the range of an image that attends both ways, if it has one."""
    cached = draw(st.sampled_from([0, 1, 15, 16, 17, 300]))
    new = draw(st.sampled_from([1, 1, 1, 2, 40, LONG_RUN, RUN + 1, 2 * RUN + LONG_RUN]))
    places = st.integers(0, cached + new - 1)
    return cached, new, draw(st.lists(st.tuples(places, places).map(sorted), max_size=1))


def dense(query, key, value, window, images):
    keys = torch.arange(len(key))
    queries = keys[-len(query) :, None]
    visible = (keys <= queries) & (queries - keys < (window or len(key)))
    for first, last in images:
        visible |= (first <= queries) & (queries <= last) & (first <= keys) & (keys <= last)
    key, value = (each.double().repeat_interleave(query.shape[1] // KV_HEADS, 1) for each in (key, value))
    scores = SCALE * torch.einsum("qhd,khd->hqk", query.double(), key)
    return torch.einsum("hqk,khd->qhd", scores.masked_fill(~visible, -torch.inf).softmax(-1), value)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.bfloat16, 0.1)])
@given(
    sequences=st.lists(sequence(), min_size=1, max_size=5),
    window=st.sampled_from([None, 1, 20]),
    block=st.sampled_from([1, 16, 32]),
    group=st.sampled_from([1, 3]),
)
@example(sequences=[(0, RUN + 40, [[RUN - 5, RUN + 20]]), (300, 1, [[0, 300]])], window=20, block=16, group=3)
def test_paged_attention_equals_dense_attention(dtype, tolerance, sequences, window, block, group):
    torch.manual_seed(0)
    lengths = [cached + new for cached, new, _ in sequences]
    table = torch.randperm(len(lengths) * (max(lengths) // block + 1), dtype=torch.int32).view(len(lengths), -1)
    # A cell that no token has written must never be read.
    cache = torch.full((table.numel(), KV_HEADS, block, 2 * SIZE), torch.nan, dtype=dtype)
    inputs, slots, expected = [], [], []
    for blocks, (cached, new, images) in zip(table, sequences, strict=True):
        query = torch.randn(new, KV_HEADS * group, SIZE, dtype=dtype)
        key, value = torch.randn(2, cached + new, KV_HEADS, SIZE, dtype=dtype)
        positions = torch.arange(cached + new)
        pages, offsets = blocks[positions // block].long(), positions % block
        cache[pages[:cached], :, offsets[:cached]] = torch.cat([key, value], -1)[:cached]
        inputs.append((query, key[cached:], value[cached:]))
        slots.append((pages * block + offsets)[cached:])
        expected.append(dense(query, key, value, window, images))

    spec = SimpleNamespace(block_size=block, num_kv_heads=KV_HEADS, head_size=SIZE, dtype=dtype)
    config = SimpleNamespace(model_config=SimpleNamespace(is_mm_prefix_lm=False, is_hybrid=False))
    batch = SimpleNamespace(
        causal=True,
        rswa_prefix_lens=None,
        num_reqs=len(sequences),
        query_start_loc=torch.tensor(np.cumsum([0, *(new for _, new, _ in sequences)]), dtype=torch.int32),
        seq_lens=torch.tensor(lengths, dtype=torch.int32),
        block_table_tensor=table,
        slot_mapping=torch.cat(slots),
        mm_req_doc_ranges={row: images for row, (*_, images) in enumerate(sequences)},
    )
    step = Builder(spec, [], config, torch.device("cpu")).build(0, batch)
    query, key, value = map(torch.cat, zip(*inputs, strict=True))
    layer = Impl(KV_HEADS * group, SIZE, SCALE, KV_HEADS, None, window, "auto")
    output = layer.forward(None, query, key, value, cache, step, torch.empty_like(query))
    torch.testing.assert_close(output.double(), torch.cat(expected), atol=tolerance, rtol=0)


@pytest.mark.parametrize("shape", [(1,), (2,), (3,), (2, 1), (1, 2)])
def test_a_packed_layer_equals_the_plain_one(shape):
    layer, x = torch.nn.Linear(24, 40).requires_grad_(False), torch.randn(*shape, 24)
    expected = layer(x)
    layers.pack_linear(layer, remove_weight=True)
    torch.testing.assert_close(layer.cpu_linear(x, layer.weight, layer.bias), expected)


def test_starting_numbas_threads_leaves_torchs_as_they_were():
    script = """
import ctypes, numba, torch
from nolan_vllm.cpu.kernels import decode
torch.set_num_threads(1)
torch.set_num_threads = print  # vLLM's worker disables it
decode.share_threads()
openmp = ctypes.CDLL(None)
print(numba.get_num_threads(), openmp.omp_get_max_threads(), openmp.omp_get_max_active_levels())
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split()[-3:] == ["1", "1", "1"]
