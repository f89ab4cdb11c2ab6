"""Torch for linear attention by the gated delta rule, as in Qwen3.5. It takes one token at a time."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional
from vllm.utils.torch_utils import LayerNameType, _resolve_layer_name


class Span(NamedTuple):
    tokens: Tensor  # its places in the batch
    slots: list[int]  # where its state goes: after each token if it may have drafts, and otherwise after the last
    kept: int  # which of the slots has its state now, by how many drafts were accepted
    is_new: bool


def _spans(step: Any) -> Iterator[Span]:
    if step.non_spec_query_start_loc is not None:
        places = step.non_spec_token_indx if step.num_spec_decodes else torch.arange(step.num_actual_tokens)
        for row, (start, end) in enumerate(pairwise(step.non_spec_query_start_loc.tolist())):
            if start < end:
                is_new = row >= step.num_decodes and not step.has_initial_state[row]
                yield Span(places[start:end], [int(step.non_spec_state_indices_tensor[row])], 0, is_new)
    for row in range(step.num_spec_decodes):
        start, end = step.spec_query_start_loc[row : row + 2]
        slots, accepted = step.spec_state_indices_tensor[row].tolist(), int(step.num_accepted_tokens[row])
        yield Span(step.spec_token_indx[start:end], slots, accepted - 1, False)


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
    width = layer.conv1d.weight.shape[-1] - 1
    for tokens, slots, kept, is_new in _spans(step):
        # The latest inputs, and [heads, value size, key size].
        window, memory = windows[slots[0], :, kept : kept + width], memories[slots[kept]]
        if is_new:
            window.zero_(), memory.zero_()
        inputs, memory = torch.cat([window, mixed_qkv[tokens].T], 1), memory.clone()
        saved = min(len(slots), len(tokens))  # for how many of its last tokens the state is saved
        windows[slots[0], :, : width + saved - 1] = inputs[:, len(tokens) - saved + 1 :]
        mixed = functional.silu(functional.conv1d(inputs, layer.conv1d.weight, layer.conv1d.bias, groups=len(inputs)))
        query, key, value = (each[0].to(memory.dtype) for each in layer.rearrange_mixed_qkv(mixed.T.contiguous()))
        query, key = (
            (each * (each.square().sum(-1, keepdim=True) + 1e-6).rsqrt()).repeat_interleave(
                len(memory) // each.shape[1], 1
            )
            for each in (query, key)
        )
        each_token = zip(tokens.tolist(), query * query.shape[-1] ** -0.5, key, value, strict=True)
        for index, (token, q, k, v) in enumerate(each_token, saved - len(tokens)):
            memory *= decay[token, :, None, None]
            correction = (v - (memory @ k[..., None])[..., 0]) * b[token, :, None].sigmoid()
            memory += correction[..., None] * k[:, None]
            core_attn_out[token] = (memory @ q[..., None])[..., 0]
            if index >= 0:
                memories[slots[index]] = memory


def install() -> None:
    from vllm.model_executor.layers.mamba.ops.cpu import gdn_attention

    gdn_attention.cpu_gdn_attention_core = gated_delta  # before the first such layer registers it as an operator
