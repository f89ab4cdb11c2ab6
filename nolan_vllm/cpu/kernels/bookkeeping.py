"""Numpy for the runner's per-step kernels, which cost milliseconds a request in Triton's interpreter.

Each function keeps the signature of the one that it replaces.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from vllm.triton_utils.dispatcher import register_kernels
from vllm.v1.attention.backends.utils import PAD_SLOT_ID
from vllm.v1.worker.gpu.block_table import BlockTables
from vllm.v1.worker.gpu.buffer_utils import FusedStagedWriter, StagedWriteTensor
from vllm.v1.worker.gpu.mm.rope import RopeState


def _tokens(idx_mapping: Tensor, query_start_loc: Tensor) -> tuple[np.ndarray, np.ndarray]:
    """For each token of the batch: its request's slot, and its offset in that request's share of the step."""
    starts = query_start_loc.numpy()[: len(idx_mapping) + 1]
    counts = np.diff(starts)
    return idx_mapping.numpy().repeat(counts), np.arange(starts[-1]) - starts[:-1].repeat(counts)


def prepare_prefill_inputs(
    input_ids: Tensor,
    next_prefill_tokens: Tensor,
    idx_mapping: Tensor,
    query_start_loc: Tensor,
    all_token_ids: Tensor,
    prefill_len: Tensor,
    num_computed_tokens: Tensor,
) -> None:
    slots, offsets = _tokens(idx_mapping, query_start_loc)
    input_ids.numpy()[: len(slots)] = all_token_ids.numpy()[slots, num_computed_tokens.numpy()[slots] + offsets]
    # A drafter reads ahead in a prompt that is cut into chunks.
    own = idx_mapping.numpy()
    ends = num_computed_tokens.numpy()[own] + np.diff(query_start_loc.numpy()[: len(own) + 1])
    for ahead, out in enumerate(next_prefill_tokens.numpy()):
        inside = ends + ahead < prefill_len.numpy()[own]
        out[own] = all_token_ids.numpy()[own, (ends + ahead) * inside] * inside


def prepare_pos_seq_lens(
    idx_mapping: Tensor, query_start_loc: Tensor, num_computed_tokens: Tensor, pos: Tensor, seq_lens: Tensor
) -> None:
    slots, offsets = _tokens(idx_mapping, query_start_loc)
    computed, count = num_computed_tokens.numpy(), len(idx_mapping)
    pos.numpy()[: len(slots)] = computed[slots] + offsets
    seq_lens.numpy()[:count] = computed[idx_mapping.numpy()] + np.diff(query_start_loc.numpy()[: count + 1])
    seq_lens.numpy()[count:] = 0


def combine_sampled_and_draft_tokens(
    input_ids: Tensor,
    idx_mapping: Tensor,
    last_sampled_tokens: Tensor,
    query_start_loc: Tensor,
    seq_lens: Tensor,
    prefill_len: Tensor,
    draft_tokens: Tensor,
    cu_num_logits: Tensor,
    num_logits: int,
    num_new_sampled_tokens: int = 1,
) -> Tensor:
    slots, depths = _tokens(idx_mapping, cu_num_logits)
    counts = np.diff(cu_num_logits.numpy()[: len(idx_mapping) + 1])
    places = (query_start_loc.numpy()[1 : len(counts) + 1] - counts).repeat(counts) + depths
    decodes = (seq_lens.numpy()[: len(counts)] - counts).repeat(counts) + depths >= prefill_len.numpy()[slots]
    tokens = np.hstack([last_sampled_tokens.numpy(), draft_tokens.numpy()])[slots, depths]
    input_ids.numpy()[places[decodes]] = tokens[decodes]
    return torch.from_numpy(places)


def expand_idx_mapping(
    idx_mapping: Tensor, total_num_logits: int, cu_num_logits: Tensor, max_expand_len: int
) -> tuple[Tensor, Tensor]:
    slots, depths = _tokens(idx_mapping, cu_num_logits)
    return torch.from_numpy(slots), torch.from_numpy(depths.astype(np.int32))


def get_num_sampled_and_rejected(
    num_sampled: Tensor,
    seq_lens: Tensor,
    cu_num_logits: Tensor,
    idx_mapping: Tensor,
    prefill_len: Tensor,
    single_token: bool = False,
) -> tuple[Tensor, Tensor]:
    predicts = seq_lens.numpy()[: len(idx_mapping)] >= prefill_len.numpy()[idx_mapping.numpy()]
    counts = num_sampled.numpy()
    counts[:] = predicts * (1 if single_token else counts)
    rejected = predicts * (np.diff(cu_num_logits.numpy()[: len(counts) + 1]) - counts)
    return num_sampled, torch.from_numpy(rejected.astype(counts.dtype))


def post_update(
    idx_mapping: Tensor,
    num_computed_tokens: Tensor,
    last_sampled_tokens: Tensor,
    output_bin_counts: Tensor | None,
    sampled_tokens: Tensor,
    num_sampled: Tensor,
    num_rejected: Tensor,
    query_start_loc: Tensor | None,
    all_token_ids: Tensor,
    total_len: Tensor,
    draft_tokens: Tensor | None = None,
    draft_tokens_out: Any = None,
) -> None:
    known, counts = idx_mapping.numpy() >= 0, num_sampled.numpy()
    lengths = 0 if query_start_loc is None else np.diff(query_start_loc.numpy()[: len(known) + 1])
    num_computed_tokens.numpy()[idx_mapping.numpy()[known]] += (lengths - num_rejected.numpy())[known]
    if draft_tokens is not None:
        draft_tokens_out.numpy()[idx_mapping.numpy()[known]] = draft_tokens.numpy()[known]
    for depth in range(counts[known].max(initial=0)):
        rows = known & (counts > depth)
        slots, tokens = idx_mapping.numpy()[rows], sampled_tokens.numpy()[rows, depth]
        last_sampled_tokens.numpy()[slots, 0] = tokens
        all_token_ids.numpy()[slots, total_len.numpy()[slots]] = tokens
        total_len.numpy()[slots] += 1
        if output_bin_counts is not None:
            output_bin_counts.numpy()[slots, tokens] += 1


def gather_block_tables(
    self: BlockTables, idx_mapping: Tensor, num_reqs_padded: int, out: Any = None, *_: Any, **__: Any
) -> tuple[Tensor, ...]:
    out = self.input_block_tables if out is None else out
    for table, rows in zip(self.block_tables, out, strict=True):
        rows.numpy()[: len(idx_mapping)] = table.gpu.numpy()[idx_mapping.numpy()]
    return tuple(rows[:num_reqs_padded] for rows in out)


def compute_slot_mappings(
    self: BlockTables,
    idx_mapping: Tensor,
    query_start_loc: Tensor,
    positions: Tensor,
    num_tokens_padded: int,
    out: Tensor | None = None,
) -> Tensor:
    (slots, _), out = _tokens(idx_mapping, query_start_loc), self.slot_mappings if out is None else out
    for table, size, cells in zip(self.block_tables, self.block_sizes, out.numpy(), strict=True):
        blocks, offsets = np.divmod(positions.numpy()[: len(slots)], size)
        cells[: len(slots)] = table.gpu.numpy()[slots, blocks] * size + offsets
        cells[len(slots) : num_tokens_padded] = PAD_SLOT_ID
    return out[:, :num_tokens_padded]


def prepare_positions(
    self: RopeState, idx_mapping: Tensor, query_start_loc: Tensor, prefill_lens: Tensor, input_positions: Tensor
) -> None:
    """For models whose positions have several dimensions, as Qwen's do."""
    slots, offsets = _tokens(idx_mapping, query_start_loc)
    plain, out = input_positions.numpy()[: len(slots)], self.positions.numpy()[:, : len(slots)]
    in_prompt = plain - offsets < prefill_lens.numpy()[slots]
    table = self.prefill_positions.gpu.numpy().reshape(-1, self.num_dims, self.max_model_len)
    out[:] = plain + self.prefill_delta.gpu.numpy()[slots]
    out[:, in_prompt] = table[slots[in_prompt], :, plain[in_prompt]].T


def apply_writes(
    out: Tensor,
    stride: int,
    rows: Tensor,
    starts: Tensor,
    values: Tensor,
    ends: Tensor,
    groups: None,
    BLOCK_SIZE: int,
    MULTI_GROUP: bool,
) -> None:
    flat, begin = out.view(-1).numpy(), 0
    for row, start, end in zip(rows.tolist(), starts.tolist(), ends.tolist(), strict=True):
        flat[row * stride + start :][: end - begin] = values.numpy()[begin:end]
        begin = end


def apply_writes_of_groups(
    self: FusedStagedWriter, tensors: list[StagedWriteTensor], pointers: Tensor, strides: Tensor
) -> None:
    for tensor in tensors:
        tensor.apply_write()


def install() -> None:
    BlockTables.gather_block_tables = gather_block_tables  # type: ignore[method-assign]
    BlockTables.compute_slot_mappings = compute_slot_mappings  # type: ignore[method-assign]
    RopeState.prepare_positions = prepare_positions  # type: ignore[method-assign]
    FusedStagedWriter.apply = apply_writes_of_groups  # type: ignore[method-assign, assignment]
    functions = (
        prepare_prefill_inputs,
        prepare_pos_seq_lens,
        combine_sampled_and_draft_tokens,
        expand_idx_mapping,
        get_num_sampled_and_rejected,
        post_update,
    )
    register_kernels(
        {f"vllm.v1.worker.gpu.input_batch.{function.__name__}": function for function in functions}
        | {"vllm.v1.worker.gpu.buffer_utils._apply_write_kernel": apply_writes}
    )
