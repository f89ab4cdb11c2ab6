"""Paged attention on a CPU. A feature that it lacks stops the engine; none is ignored."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from vllm.utils.math_utils import cdiv
from vllm.v1.attention.backend import (
    AttentionImpl,
    AttentionMetadataBuilder,
    AttentionType,
    CommonAttentionMetadata,
    MultipleOf,
)
from vllm.v1.attention.backends.cpu_attn import CPUAttentionBackend

from nolan_vllm.cpu.kernels import decode
from nolan_vllm.cpu.kernels.layers import head_by_head

# A long prompt attends in runs of this many tokens, each of which skips the keys after it.
RUN = 256
# From this many tokens on, a run is faster head by head.
LONG_RUN = 128
# Up to this many pairs of a new token and a key, as in a step with drafts, each token attends as a decode does.
FEW_SCORES = 4096
NO_WINDOW = 1 << 31

Ranges = list[tuple[int, int]]  # the first and last positions of images that attend both ways


@dataclass
class Run:
    """Consecutive new tokens of one sequence. They attend to a copy of its keys and values."""

    tokens: slice  # in the batch
    positions: Tensor  # in the sequence
    width: int  # how many keys it reads
    pages: Tensor  # its blocks
    images: Ranges
    masks: dict[int, Tensor] = field(default_factory=dict)

    def mask(self, window: int, dtype: torch.dtype) -> Tensor:
        if window not in self.masks:
            keys, queries = torch.arange(self.width), self.positions[:, None]
            visible = (keys <= queries) & (keys > queries - window)
            for first, last in self.images:
                visible[:, first : last + 1] |= (first <= queries) & (queries <= last)
            self.masks[window] = torch.zeros(visible.shape, dtype=dtype).masked_fill_(~visible, -torch.inf)
        return self.masks[window]


@dataclass
class Metadata:
    runs: list[Run]
    decode: Callable[..., None] | None  # `decode.kernel`, bound to the sequences that are in no run
    cells: tuple[np.ndarray, slice, np.ndarray]  # where in the cache this step's tokens go


class Builder(AttentionMetadataBuilder[Any]):
    def __init__(self, kv_cache_spec: Any, layer_names: list[str], vllm_config: Any, device: torch.device) -> None:
        super().__init__(kv_cache_spec, layer_names, vllm_config, device)
        self.size = kv_cache_spec.block_size
        # A hybrid model's pages have gaps between them, which the kernel does not expect.
        is_usual = kv_cache_spec.dtype == torch.float32 and not vllm_config.model_config.is_hybrid
        self.kernel = decode.kernel(kv_cache_spec.head_size) if is_usual else None
        layers = [vllm_config.compilation_config.static_forward_context[name] for name in layer_names]
        if vllm_config.model_config.is_mm_prefix_lm and any(
            layer.mm_prefix_clamp_sliding_window or not layer.use_mm_prefix for layer in layers
        ):
            raise NotImplementedError("this model needs a GPU: attention on a CPU lacks image masks that vary by layer")

    def build(
        self, common_prefix_len: int, common_attn_metadata: CommonAttentionMetadata, fast_build: bool = False
    ) -> Metadata:
        batch = common_attn_metadata
        if batch.causal is not True or batch.rswa_prefix_lens is not None:
            raise NotImplementedError("this model's attention pattern needs a GPU")
        starts, lengths = batch.query_start_loc.numpy()[: batch.num_reqs + 1], batch.seq_lens.numpy()[: batch.num_reqs]
        table, images = batch.block_table_tensor.numpy()[: batch.num_reqs], batch.mm_req_doc_ranges or {}
        new = np.diff(starts)
        decodes = ((new == 1) | (new * lengths <= FEW_SCORES)) & (self.kernel is not None)
        for row, ranges in images.items():
            decodes[row] &= all(not first < lengths[row] <= last + new[row] for first, last in ranges)
        runs = [
            run
            for row in np.flatnonzero(~decodes).tolist()
            for run in self._runs(
                int(starts[row]), int(starts[row + 1]), int(lengths[row]), table[row], images.get(row, [])
            )
        ]
        bound = None
        if self.kernel and decodes.any():
            tokens = np.flatnonzero(decodes.repeat(new)).astype(np.int32)
            rows = np.flatnonzero(decodes).repeat(new[decodes])
            bound = partial(self.kernel, table[rows], tokens, lengths[rows] - (starts[rows + 1] - tokens - 1))
        blocks, offsets = np.divmod(batch.slot_mapping.numpy()[: starts[-1]], self.size)
        return Metadata(runs, bound, (blocks, slice(None), offsets))

    def _runs(self, begin: int, end: int, length: int, blocks: np.ndarray, images: Ranges) -> Iterator[Run]:
        """For the sequence whose last tokens are `begin` to `end` of the batch."""
        for start in range(begin, end, RUN):
            stop = min(start + RUN, end)
            reached = length - (end - stop)
            width = min(length, max([reached, *(last + 1 for first, last in images if first < reached)]))
            pages = blocks[: cdiv(width, self.size)]
            positions = torch.arange(reached - (stop - start), reached)
            yield Run(slice(start, stop), positions, width, torch.from_numpy(pages), images)


class Impl(AttentionImpl[Any]):
    """The cache is [blocks, KV heads, block size, key | value]."""

    def __init__(
        self,
        num_heads: int,
        head_size: int,
        scale: float,
        num_kv_heads: int,
        alibi_slopes: list[float] | None,
        sliding_window: int | None,
        kv_cache_dtype: str,
        logits_soft_cap: float | None = None,
        attn_type: str = AttentionType.DECODER,
        kv_sharing_target_layer_name: str | None = None,
        **extras: Any,
    ) -> None:
        lacking = {
            "ALiBi": alibi_slopes,
            "a quantized KV cache": kv_cache_dtype != "auto",
            "soft-capped attention scores": logits_soft_cap,
            f"{attn_type} attention": attn_type != AttentionType.DECODER,
            "a KV cache shared between layers": kv_sharing_target_layer_name,
        } | {name: value is not None for name, value in extras.items()}
        if needed := [name for name, used in lacking.items() if used]:
            raise NotImplementedError(f"this model needs a GPU: attention on a CPU lacks {', '.join(needed)}")
        self.num_heads, self.head_size, self.scale, self.num_kv_heads = num_heads, head_size, scale, num_kv_heads
        self.window = sliding_window or NO_WINDOW

    def forward(  # type: ignore[override]
        self,
        layer: Any,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        cache: Tensor,
        step: Metadata | None,
        output: Tensor,
        output_scale: None = None,
        output_block_scale: None = None,
    ) -> Tensor:
        if step is None:  # a profiling run
            return output.zero_()
        cache[step.cells] = torch.cat([key, value], -1)
        if step.decode:
            step.decode(query.contiguous().numpy(), cache.numpy(), self.window, self.scale, output.numpy())
        self.attend_in_runs(query, cache, step, output)
        return output

    def attend_in_runs(self, query: Tensor, cache: Tensor, step: Metadata, output: Tensor) -> None:
        for run in step.runs:
            pages = cache.index_select(0, run.pages).transpose(0, 1).flatten(1, 2)
            keys, values = pages[:, : run.width].chunk(2, -1)
            queries, mask = query[run.tokens].transpose(0, 1), run.mask(self.window, query.dtype)
            if len(mask) >= LONG_RUN and query.dtype == torch.float32:
                head_by_head(queries, keys, values, self.scale, mask, output[run.tokens])
            else:
                output[run.tokens] = scaled_dot_product_attention(
                    queries[None], keys[None], values[None], mask, scale=self.scale, enable_gqa=True
                )[0].transpose(0, 1)


class Backend(CPUAttentionBackend):
    forward_includes_kv_cache_update = True

    @staticmethod
    def get_impl_cls() -> Any:
        return Impl

    @staticmethod
    def get_builder_cls() -> Any:
        return Builder

    @staticmethod
    def get_supported_kernel_block_sizes(kv_cache_spec: Any = None) -> list[int | MultipleOf]:
        return [MultipleOf(1)]

    @classmethod
    def supports_mm_prefix(cls) -> bool:
        return True
