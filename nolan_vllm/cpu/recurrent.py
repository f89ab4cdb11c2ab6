"""Torch for linear attention by the gated delta rule, as in Qwen3.5. It takes one token at a time."""

from itertools import pairwise
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from vllm.utils.torch_utils import LayerNameType, _resolve_layer_name


def gated_delta(mixed_qkv: Tensor, b: Tensor, a: Tensor, core_attn_out: Tensor, layer_name: LayerNameType) -> None:
    from vllm.forward_context import get_forward_context
    from vllm.model_executor.layers.mamba.mamba_utils import is_conv_state_dim_first

    context: Any = get_forward_context()
    if context.attn_metadata is None:  # a profiling run
        return
    layer = context.no_compile_layers[_resolve_layer_name(layer_name)]
    step, (windows, memories) = context.attn_metadata[layer.prefix], layer.kv_cache
    windows = windows if is_conv_state_dim_first() else windows.mT
    decay = (-layer.A_log.float().exp() * functional.softplus(a.float() + layer.dt_bias)).exp()
    for row, (start, end) in enumerate(pairwise(step.non_spec_query_start_loc.tolist())):
        if start == end:
            continue
        slot = step.non_spec_state_indices_tensor[row].item()
        window, memory = windows[slot], memories[slot]  # the latest inputs, and [heads, value size, key size]
        if row >= step.num_decodes and not step.has_initial_state[row]:
            window.zero_(), memory.zero_()
        inputs = torch.cat([window, mixed_qkv[start:end].T], 1)
        window.copy_(inputs[:, end - start :])
        mixed = functional.silu(functional.conv1d(inputs, layer.conv1d.weight, layer.conv1d.bias, groups=len(inputs)))
        query, key, value = (each[0].to(memory.dtype) for each in layer.rearrange_mixed_qkv(mixed.T.contiguous()))
        query, key = (
            (each * (each.square().sum(-1, keepdim=True) + 1e-6).rsqrt()).repeat_interleave(
                len(memory) // each.shape[1], 1
            )
            for each in (query, key)
        )
        for token, q, k, v in zip(range(start, end), query * query.shape[-1] ** -0.5, key, value, strict=True):
            memory *= decay[token, :, None, None]
            correction = (v - (memory @ k[..., None])[..., 0]) * b[token, :, None].sigmoid()
            memory += correction[..., None] * k[:, None]
            core_attn_out[token] = (memory @ q[..., None])[..., 0]


def install() -> None:
    from vllm.model_executor.layers.mamba.ops.cpu import gdn_attention

    gdn_attention.cpu_gdn_attention_core = gated_delta  # before the first such layer registers it as an operator
