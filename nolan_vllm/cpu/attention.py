"""Paged attention in torch. A feature that it lacks stops the engine; none is ignored."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from vllm.v1.attention.backend import (
    AttentionImpl,
    AttentionMetadataBuilder,
    AttentionType,
    CommonAttentionMetadata,
    MultipleOf,
)
from vllm.v1.attention.backends.cpu_attn import CPUAttentionBackend

from nolan_vllm.cpu.layers import head_by_head

# A long prompt attends in runs of this many tokens, each of which skips the keys after it.
RUN = 256
# From this many tokens on, a run is faster head by head.
LONG_RUN = 128
# Runs attend together, padded to the longest. Past this many padded tokens, a second call is cheaper.
MAX_PADDING = 256
# And past this many tokens, their keys and values no longer fit the processor's cache.
MAX_GROUP_TOKENS = 4096


class Run(NamedTuple):
    """Consecutive new tokens of one sequence."""

    row: int
    start: int  # in the batch
    position: int  # in the sequence
    size: int
    keys: int  # how many of the sequence's tokens it may read


@dataclass
class Group:
    """Runs of the same size."""

    tokens: Tensor | slice  # in the batch
    pages: Tensor  # [runs * KV heads * blocks], into the cache seen as [blocks * KV heads, ...]
    positions: Tensor  # [runs, size]
    width: int
    images: list[list[tuple[int, int]]]  # for each run, the ranges that attend both ways
    masks: dict[int | None, Tensor] = field(default_factory=dict)

    def mask(self, window: int | None, dtype: torch.dtype) -> Tensor:
        if window not in self.masks:
            keys, queries = torch.arange(self.width), self.positions[:, :, None]
            visible = (keys <= queries) & (keys > queries - (window or self.width))
            for row, ranges in enumerate(self.images):
                for first, last in ranges:
                    visible[row, :, first : last + 1] |= (first <= queries[row]) & (queries[row] <= last)
            self.masks[window] = torch.zeros(visible.shape, dtype=dtype).masked_fill_(~visible, -torch.inf)[:, None]
        return self.masks[window]


@dataclass
class Metadata:
    groups: list[Group]
    cells: Tensor  # [new tokens * KV heads], into the cache seen as [cells, key | value]


def _runs(starts: list[int], lengths: list[int], images: dict[int, list[tuple[int, int]]]) -> Iterator[Run]:
    for row, ((begin, end), length) in enumerate(zip(pairwise(starts), lengths, strict=True)):
        for start in range(begin, end, RUN):
            position, size = length - (end - start), min(RUN, end - start)
            reach = [last + 1 for first, last in images.get(row, ()) if first < position + size]
            yield Run(row, start, position, size, min(length, max([position + size, *reach])))


def _grouped(runs: Iterable[Run]) -> list[list[Run]]:
    groups: list[list[Run]] = []
    padding = 0
    for run in sorted(runs, key=lambda run: (run.size, -run.keys)):
        if groups and (first := groups[-1][0]).size == run.size < LONG_RUN:
            padding += first.keys - run.keys
            if padding <= MAX_PADDING and first.keys * len(groups[-1]) < MAX_GROUP_TOKENS:
                groups[-1].append(run)
                continue
        groups.append([run])
        padding = 0
    return groups


class Builder(AttentionMetadataBuilder[Any]):
    def __init__(self, kv_cache_spec: Any, layer_names: list[str], vllm_config: Any, device: torch.device) -> None:
        super().__init__(kv_cache_spec, layer_names, vllm_config, device)
        self.size, self.heads = kv_cache_spec.block_size, np.arange(kv_cache_spec.num_kv_heads)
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
        table, images = batch.block_table_tensor.numpy(), batch.mm_req_doc_ranges or {}
        groups = []
        for runs in _grouped(_runs(starts.tolist(), lengths.tolist(), images)):
            runs.sort()
            rows, firsts, positions, sizes, keys = np.array(runs).T
            offsets = np.arange(sizes[0])
            tokens = (firsts[:, None] + offsets).ravel()
            blocks = table[rows, : -(-keys.max() // self.size)]
            adjacent = tokens[-1] - tokens[0] + 1 == len(tokens)
            group = Group(
                tokens=slice(int(tokens[0]), int(tokens[-1]) + 1) if adjacent else torch.from_numpy(tokens),
                pages=torch.from_numpy((blocks[:, None] * len(self.heads) + self.heads[:, None]).ravel()),
                positions=torch.from_numpy(positions[:, None] + offsets),
                width=blocks.shape[1] * self.size,
                images=[[(first, min(last, run.keys - 1)) for first, last in images.get(run.row, ())] for run in runs],
            )
            groups.append(group)
        blocks, offsets = np.divmod(batch.slot_mapping.numpy()[: starts[-1], None], self.size)
        return Metadata(
            groups, torch.from_numpy(((blocks * len(self.heads) + self.heads) * self.size + offsets).ravel())
        )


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
        self.window = sliding_window

    def forward(  # type: ignore[override]
        self,
        layer: Any,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        cache: Tensor,
        step: Metadata | None,
        output: Tensor,
        **_: Any,
    ) -> Tensor:
        if step is None:  # a profiling run
            return output.zero_()
        size, heads = self.head_size, self.num_kv_heads
        cache.view(-1, 2 * size).index_copy_(0, step.cells, torch.cat([key, value], -1).view(-1, 2 * size))
        pages = cache.view(-1, cache.shape[2] * 2 * size)
        for group in step.groups:
            rows, new = group.positions.shape
            keys, values = pages.index_select(0, group.pages).view(rows, heads, -1, 2 * size).chunk(2, -1)
            mask = group.mask(self.window, query.dtype)
            if new >= LONG_RUN and query.dtype == torch.float32:
                keys, values = keys[0].transpose(0, 1), values[0].transpose(0, 1)
                head_by_head(query[group.tokens], keys, values, self.scale, mask[0, 0], output[group.tokens])
                continue
            if new == 1:
                # The heads that share a key pose as a run of queries, so that it is read once.
                queries = query[group.tokens].view(rows, heads, -1, size)
                result = scaled_dot_product_attention(queries, keys, values, mask, scale=self.scale)
            else:
                queries = query[group.tokens].view(rows, new, -1, size).transpose(1, 2)
                result = scaled_dot_product_attention(queries, keys, values, mask, scale=self.scale, enable_gqa=True)
                result = result.transpose(1, 2)
            output[group.tokens] = result.reshape(rows * new, -1, size)
        return output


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
