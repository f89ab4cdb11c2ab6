"""Faster torch for the layers that take most of a CPU's time."""

import re
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_compiling
from vllm.multimodal.utils import group_and_batch_mm_kwargs
from vllm.triton_utils.dispatcher import register_kernels
from vllm.v1.attention.ops import vit_attn_wrappers

from nolan_vllm.cpu.kernels import products, rows

ENCODER = re.compile("vision|visual|connector|projector")
_linear = torch.ops.mkldnn._linear_pointwise.default
_stock_attention = partial(vit_attn_wrappers.apply_sdpa)  # a bare reference would be replaced too
# Between these lengths, one head's scores fill whole matrix kernels and still fit the processor's cache.
HEAD_BY_HEAD = range(256, 2049)


def _multiply(packed: Tensor, x: Tensor, bias: Tensor | None) -> Tensor:
    # oneDNN's kernel takes 15% longer over two rows than over four.
    if x.shape[:-1] == (2,):
        return _linear(torch.cat([x, x]), packed, bias, "none", [], "")[:2]
    return _linear(x, packed, bias, "none", [], "")


@torch.library.custom_op("nolan_cpu::multiply", mutates_args=())
def _opaque_multiply(packed: Tensor, x: Tensor, bias: Tensor | None) -> Tensor:
    """For `torch.compile`, which takes no packed weights but its own."""
    return _multiply(packed, x, bias)


_opaque_multiply.register_fake(lambda packed, x, bias: x.new_empty(*x.shape[:-1], len(packed)))


def pack_linear(layer: Any, remove_weight: bool, narrow: bool = False, in_8_bits: bool = False) -> None:
    """Lay a float32 weight out once, so that each call only multiplies. `narrow` tries 16 bits before oneDNN."""
    if layer.weight.ndim != 2 or layer.weight.dtype != torch.float32:
        layer.cpu_linear = torch.nn.functional.linear
        return
    # An image encoder's time goes to arithmetic, so it would gain nothing from 8 bits.
    in_8_bits = in_8_bits and not ENCODER.search(getattr(layer, "prefix", ""))
    if (narrow or in_8_bits) and (panels := products.pack(layer.weight.detach(), in_8_bits)):
        layer.packed, layer.cpu_linear = panels, lambda x, weight, bias: products.multiply(panels, x, bias)
    else:
        packed = torch.ops.mkldnn._reorder_linear_weight(layer.weight.detach(), 16)
        layer.cpu_linear = lambda x, weight, bias: (_opaque_multiply if is_compiling() else _multiply)(packed, x, bias)
    if remove_weight:
        layer.weight = torch.nn.Parameter(layer.weight.new_empty(0), requires_grad=False)


def head_by_head(q: Tensor, k: Tensor, v: Tensor, scale: float, mask: Tensor | None, out: Tensor) -> None:
    """One sequence's attention through oneDNN, whose float32 kernels beat torch's flash on a long one.

    The inputs are [heads, tokens, size], the additive mask is [queries, keys], and `out` is [tokens, heads, size].
    """
    queries, keys, values = q.contiguous().mul(scale), k.contiguous(), v.contiguous().mT
    for head, query in enumerate(queries):
        shared = head * len(keys) // len(queries)
        scores = _linear(query, keys[shared], None, "none", [], "")
        if mask is not None:
            scores += mask
        out[:, head] = _linear(torch.softmax(scores, -1, out=scores), values[shared], None, "none", [], "")


def encoder_attention(q: Tensor, k: Tensor, v: Tensor, scale: float | None = None, enable_gqa: bool = False) -> Tensor:
    """Attention over [images, patches, heads, size]."""
    if q.dtype != torch.float32 or q.shape[1] not in HEAD_BY_HEAD:
        return _stock_attention(q, k, v, scale, enable_gqa)
    out = torch.empty(q.shape)
    for image in range(len(q)):
        queries, keys, values = (each[image].transpose(0, 1) for each in (q, k, v))
        head_by_head(queries, keys, values, scale or q.shape[-1] ** -0.5, None, out[image])
    return out


def one_by_one(items: list[Any], **options: Any) -> Iterator[Any]:
    """One image already fills the cores, and several at once only spill the cache."""
    for item in items:
        yield from group_and_batch_mm_kwargs([item], **options)


def tile_by_tile(stock: Any) -> Any:
    """For the same reason. A page's 17 tiles at once would also take over half a gigabyte."""

    def process(self: Any, images: Any) -> Any:
        if images["type"] != "pixel_values":
            return stock(self, images)
        tiles = zip(images["pixel_values"].split(1), images["pixel_attention_mask"].split(1), strict=True)
        features = torch.cat([self.model.connector(self.model.image_pixels_to_features(*tile)) for tile in tiles])
        return [each.flatten(0, 1) for each in features.split(images["num_patches"].tolist())]

    return process


def install(is_eager: bool, in_8_bits: bool) -> None:
    """`torch.compile` cannot trace Numba's kernels, so they are for an eager model."""
    from vllm.model_executor.models.idefics3 import Idefics3ForConditionalGeneration as Idefics
    from vllm.v1.worker.gpu.mm import encoder_runner

    # In the encoder's runner alone: a processor in this process still needs a request's images in one batch.
    encoder_runner.group_and_batch_mm_kwargs = one_by_one  # type: ignore[assignment]
    if Idefics._process_image_input.__module__ != __name__:  # a script may load one model after another
        Idefics._process_image_input = tile_by_tile(Idefics._process_image_input)  # type: ignore[method-assign]
    if is_eager:
        rows.install()
    register_kernels(
        {
            "vllm.model_executor.layers.utils.dispatch_cpu_unquantized_gemm": partial(
                pack_linear, narrow=is_eager, in_8_bits=in_8_bits
            ),
            "vllm.v1.attention.ops.vit_attn_wrappers.apply_sdpa": encoder_attention,
        }
    )
