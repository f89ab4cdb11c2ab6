"""Llama's decoder as one loop over our kernels.

The products push Python's own data out of the processor's cache, so torch's modules take a fifth of a token's time.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from vllm.forward_context import get_forward_context
from vllm.model_executor.layers.rotary_embedding import RotaryEmbedding
from vllm.model_executor.models.llama import LlamaDecoderLayer, LlamaModel

from nolan_vllm.cpu.kernels import rows
from nolan_vllm.cpu.kernels.products import product


@rows.compiled
def _store(rotated, qkv, blocks, offsets, pages, query):  # type: ignore[no-untyped-def]
    """From `rotated`, which has each row's queries and then its keys, and from `qkv`, which ends with its values."""
    _, heads, size = query.shape
    for row in range(len(query)):
        for head in range(heads):
            for i in range(size):
                query[row, head, i] = rotated[row, head * size + i]
        for head in range(pages.shape[1]):
            cell, key = pages[blocks[row], head, offsets[row]], (heads + head) * size
            for i in range(size):
                cell[i], cell[size + i] = rotated[row, key + i], qkv[row, rotated.shape[1] + head * size + i]


def _linears(layer: Any) -> tuple[Any, ...]:
    return layer.self_attn.qkv_proj, layer.self_attn.o_proj, layer.mlp.gate_up_proj, layer.mlp.down_proj


def _is_covered(layer: Any) -> bool:
    """It is not if LoRA has wrapped its products, or if other workers hold a part of it."""
    if type(layer) is not LlamaDecoderLayer:
        return False
    rotary: Any = layer.self_attn.rotary_emb
    is_plain = all("packed" in vars(each) and each.bias is None and each.tp_size == 1 for each in _linears(layer))
    return is_plain and type(rotary).forward_native is RotaryEmbedding.forward_native and rows.can_rotate(rotary)


def _norm(layer: Any) -> tuple[np.ndarray, float]:
    return layer.weight.data.numpy(), layer.variance_epsilon


class Layer:
    def __init__(self, stock: Any) -> None:
        self.qkv, self.out, self.up, self.down = (each.packed for each in _linears(stock))
        self.norms = _norm(stock.input_layernorm), _norm(stock.post_attention_layernorm)
        self.attention, self.table = stock.self_attn.attn, stock.self_attn.rotary_emb.cos_sin_cache.numpy()

    def __call__(self, positions: np.ndarray, x: np.ndarray, residual: np.ndarray, steps: Any) -> tuple[Any, Any]:
        x, residual = rows.add_and_norm(x, residual, *self.norms[0])
        x = self._attend(positions, product(self.qkv, x), steps[self.attention.layer_name])
        x, residual = rows.add_and_norm(product(self.out, x), residual, *self.norms[1])
        return product(self.down, rows.gate(product(self.up, x))), residual

    def _attend(self, positions: np.ndarray, qkv: np.ndarray, step: Any) -> np.ndarray:
        impl, cache = self.attention.impl, self.attention.kv_cache
        query, out = np.empty((2, len(qkv), impl.num_heads, impl.head_size), np.float32)
        rotated = rows.rotated(positions, qkv[:, : -impl.num_kv_heads * impl.head_size], self.table)
        _store(rotated, qkv, step.cells[0], step.cells[2], pages := cache.numpy(), query)
        if step.decode:
            step.decode(query, pages, impl.window, impl.scale, out)
        if step.runs:
            impl.attend_in_runs(torch.from_numpy(query), cache, step, torch.from_numpy(out))
        return out.reshape(len(qkv), -1)


def _replace_forward(model: Any) -> None:
    stock, layers, norm = model.forward, [*map(Layer, model.layers)], _norm(model.norm)

    def forward(input_ids: Any, positions: Tensor, intermediate_tensors: Any, inputs_embeds: Any = None) -> Any:
        steps = get_forward_context().attn_metadata
        if not isinstance(steps, dict) or model.aux_hidden_state_layers:  # a profiling run, or one for EAGLE-3
            return stock(input_ids, positions, intermediate_tensors, inputs_embeds)
        x = (model.embed_input_ids(input_ids) if inputs_embeds is None else inputs_embeds).numpy()
        places, residual = positions.numpy(), np.zeros_like(x)
        for layer in layers:
            x, residual = layer(places, x, residual, steps)
        return torch.from_numpy(rows.add_and_norm(x, residual, *norm)[0])

    model.forward = forward


def install(model: torch.nn.Module) -> None:
    """For a loaded model. One that this does not cover keeps vLLM's code."""
    for each in model.modules():
        if type(each) is LlamaModel and all(map(_is_covered, each.layers)):
            _replace_forward(each)
