"""Matrix products in float32, on weights that stay as narrow as the checkpoint has them.

A token's time goes to reading the weights, so half the bytes are nearly twice the speed, with the same result.
"""

from typing import NamedTuple

import numba
import numpy as np
import torch
from torch import Tensor

from nolan_vllm.cpu import memory
from nolan_vllm.cpu.kernels.tile import ROWS, WIDTH, tile

BAND = 12 * ROWS  # rows that meet each panel in turn, while they are in the processor's cache


class Packed(NamedTuple):
    panels: np.ndarray  # [outputs / WIDTH, inputs, WIDTH weights]
    scales: np.ndarray  # of each output
    outputs: int


def pack(weight: Tensor, in_8_bits: bool = False) -> Packed | None:
    """None for a weight that 16 bits would change."""
    outputs, scales = len(weight), torch.ones(len(weight))
    if in_8_bits:
        scales = weight.abs().amax(1).clamp(min=1e-30) / 127
        narrow = weight.div(scales[:, None]).round_().to(torch.int8)
    elif not any(torch.equal((narrow := weight.to(kind)).float(), weight) for kind in (torch.bfloat16, torch.float16)):
        return None
    narrow = torch.nn.functional.pad(narrow, (0, 0, 0, -outputs % WIDTH)).unflatten(0, (-1, WIDTH)).mT
    if narrow.dtype == torch.bfloat16:
        narrow = narrow.unflatten(2, (2, -1)).mT.contiguous().view(torch.uint32)[..., 0]
    panels = narrow.contiguous() if in_8_bits or narrow.dtype == torch.uint32 else narrow.contiguous().view(torch.int16)
    return Packed(memory.on_huge_pages(panels.numpy()), scales.numpy(), outputs)


@numba.njit(parallel=True, cache=True, error_model="numpy", fastmath={"contract"})
def _multiply(x, panels, scales, out):  # type: ignore[no-untyped-def]
    for job in numba.prange((len(x) + BAND - 1) // BAND * len(panels)):
        band, index = divmod(np.int64(job), len(panels))
        row, end, left = band * BAND, min(len(x), (band + 1) * BAND), index * WIDTH
        sums, panel, scale = np.empty((ROWS, WIDTH), np.float32), panels[index], scales[left : left + WIDTH]
        while row < end:
            count = 6 if end - row >= 6 else 4 if end - row >= 4 else 2 if end - row >= 2 else 1
            if count == 6:
                tile(6, x, row, panel, sums)
            elif count == 4:
                tile(4, x, row, panel, sums)
            elif count == 2:
                tile(2, x, row, panel, sums)
            else:
                tile(1, x, row, panel, sums)
            for each in range(count):
                cells = out[row + each, left:]
                for column in range(len(scale)):
                    cells[column] = sums[each, column] * scale[column]
            row += count


def product(packed: Packed, x: np.ndarray) -> np.ndarray:
    _multiply(x, packed.panels, packed.scales, out := np.empty((len(x), packed.outputs), np.float32))
    return out


def multiply(packed: Packed, x: Tensor, bias: Tensor | None) -> Tensor:
    rows = np.ascontiguousarray(x.detach().numpy()).reshape(-1, x.shape[-1])
    out = torch.from_numpy(product(packed, rows).reshape(*x.shape[:-1], packed.outputs))
    return out if bias is None else out.add_(bias)
