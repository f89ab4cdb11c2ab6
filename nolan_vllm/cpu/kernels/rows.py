"""The small steps between a decoder's products. In torch each takes several calls, which cost more than its work."""

from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor

from nolan_vllm.cpu.kernels.decode import FAST, exp

compiled = numba.njit(cache=True, fastmath=FAST, error_model="numpy")


@compiled
def _add_and_norm(x, residual, weight, epsilon, total, out):  # type: ignore[no-untyped-def]
    for row in range(len(x)):
        squares = np.float32(0)
        for i in range(len(weight)):
            total[row, i] = value = x[row, i] + residual[row, i]
            squares += value * value
        scale = np.float32(1 / np.sqrt(squares / len(weight) + epsilon))
        for i in range(len(weight)):
            out[row, i] = total[row, i] * scale * weight[i]


@compiled
def _gate(x, out):  # type: ignore[no-untyped-def]
    for row in range(len(x)):
        gates, values, cells = x[row], x[row, out.shape[1] :], out[row]
        for i in range(len(cells)):
            cells[i] = gates[i] * values[i] / (np.float32(1) + exp(-gates[i]))


@compiled
def _rotate(positions, x, table):  # type: ignore[no-untyped-def]
    size, half = table.shape[1], table.shape[1] // 2
    for row in range(len(x)):
        cos, sin = table[positions[row]], table[positions[row], half:]
        for start in range(0, x.shape[1], size):
            first, second = x[row, start:], x[row, start + half :]
            for i in range(half):
                first[i], second[i] = first[i] * cos[i] - second[i] * sin[i], second[i] * cos[i] + first[i] * sin[i]


def _is_plain(x: Tensor | None) -> bool:
    return x is not None and x.dtype == torch.float32 and x.ndim == 2


def add_and_norm(x: np.ndarray, residual: np.ndarray, weight: np.ndarray, epsilon: float) -> tuple[np.ndarray, ...]:
    """The sum's RMS norm, and the sum."""
    total, out = np.empty(x.shape, np.float32), np.empty(x.shape, np.float32)
    _add_and_norm(np.ascontiguousarray(x), np.ascontiguousarray(residual), weight, epsilon, total, out)
    return out, total


def gate(x: np.ndarray) -> np.ndarray:
    _gate(np.ascontiguousarray(x), out := np.empty((len(x), x.shape[1] // 2), np.float32))
    return out


def rotated(positions: np.ndarray, x: np.ndarray, table: np.ndarray) -> np.ndarray:
    _rotate(positions, x := x.copy(), table)
    return x


def can_rotate(layer: Any) -> bool:
    return layer.is_neox_style and layer.rotary_dim == layer.head_size and _is_plain(layer.cos_sin_cache)


def install() -> None:
    """Each layer keeps vLLM's own code for the cases that are not covered here."""
    from vllm.model_executor.layers.activation import SiluAndMul
    from vllm.model_executor.layers.layernorm import RMSNorm
    from vllm.model_executor.layers.rotary_embedding import RotaryEmbedding

    stock_norm, stock_gate = RMSNorm.forward_native, SiluAndMul.forward_native
    stock_rotary = RotaryEmbedding.forward_native

    def norm(self: Any, x: Tensor, residual: Any = None) -> Any:
        if not (_is_plain(x) and _is_plain(residual)) or self.variance_size_override:
            return stock_norm(self, x, residual)
        results = add_and_norm(x.numpy(), residual.numpy(), self.weight.data.numpy(), self.variance_epsilon)
        return tuple(map(torch.from_numpy, results))

    def activation(x: Tensor) -> Tensor:
        return torch.from_numpy(gate(x.numpy())) if _is_plain(x) else stock_gate(x)

    def rotary(self: Any, positions: Tensor, query: Tensor, key: Any = None) -> Any:
        if not (can_rotate(self) and positions.ndim == 1 and _is_plain(query) and _is_plain(key)):
            return stock_rotary(self, positions, query, key)
        places, table = positions.numpy(), self.cos_sin_cache.numpy()
        return tuple(torch.from_numpy(rotated(places, each.numpy(), table)) for each in (query, key))

    RMSNorm.forward_native, RotaryEmbedding.forward_native = norm, rotary  # type: ignore[method-assign]
    SiluAndMul.forward_native = staticmethod(activation)  # type: ignore[method-assign]
