"""Numpy for the runner's per-step kernels, which cost milliseconds a request in Triton's interpreter.

Each function keeps the signature of the one that it replaces. None handles draft tokens: the worker has none.
"""

import numpy as np
import torch
from torch import Tensor
from vllm.triton_utils.dispatcher import register_kernels
from vllm.v1.attention.backends.utils import PAD_SLOT_ID
from vllm.v1.worker.gpu.block_table import BlockTables
from vllm.v1.worker.gpu.buffer_utils import FusedStagedWriter, StagedWriteTensor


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
    slots = idx_mapping.numpy()
    last = query_start_loc.numpy()[1 : len(slots) + 1].astype(np.int64) - 1
    decodes = seq_lens.numpy()[: len(slots)] > prefill_len.numpy()[slots]
    input_ids.numpy()[last[decodes]] = last_sampled_tokens.numpy()[slots[decodes], 0]
    return torch.from_numpy(last)


def get_num_sampled_and_rejected(
    num_sampled: Tensor,
    seq_lens: Tensor,
    cu_num_logits: Tensor,
    idx_mapping: Tensor,
    prefill_len: Tensor,
    single_token: bool = False,
) -> tuple[Tensor, Tensor]:
    num_sampled.numpy()[:] = seq_lens.numpy()[: len(idx_mapping)] >= prefill_len.numpy()[idx_mapping.numpy()]
    return num_sampled, torch.zeros_like(num_sampled)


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
    draft_tokens: None = None,
    draft_tokens_out: Tensor | None = None,
) -> None:
    slots, sampled = idx_mapping.numpy(), num_sampled.numpy() > 0
    if query_start_loc is not None:
        num_computed_tokens.numpy()[slots] += np.diff(query_start_loc.numpy()[: len(slots) + 1])
    slots, tokens = slots[sampled], sampled_tokens.numpy()[sampled, 0]
    last_sampled_tokens.numpy()[slots, 0] = tokens
    all_token_ids.numpy()[slots, total_len.numpy()[slots]] = tokens
    total_len.numpy()[slots] += 1
    if output_bin_counts is not None:
        output_bin_counts.numpy()[slots, tokens] += 1


def gather_block_tables(
    self: BlockTables, idx_mapping: Tensor, num_reqs_padded: int, num_computed_tokens: Tensor | None = None
) -> tuple[Tensor, ...]:
    for table, out in zip(self.block_tables, self.input_block_tables, strict=True):
        out.numpy()[: len(idx_mapping)] = table.gpu.numpy()[idx_mapping.numpy()]
    return tuple(out[:num_reqs_padded] for out in self.input_block_tables)


def compute_slot_mappings(
    self: BlockTables, idx_mapping: Tensor, query_start_loc: Tensor, positions: Tensor, num_tokens_padded: int
) -> Tensor:
    slots, _ = _tokens(idx_mapping, query_start_loc)
    for table, size, out in zip(self.block_tables, self.block_sizes, self.slot_mappings.numpy(), strict=True):
        blocks, offsets = np.divmod(positions.numpy()[: len(slots)], size)
        out[: len(slots)] = table.gpu.numpy()[slots, blocks] * size + offsets
        out[len(slots) : num_tokens_padded] = PAD_SLOT_ID
    return self.slot_mappings[:, :num_tokens_padded]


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
    BlockTables.gather_block_tables = gather_block_tables  # type: ignore[method-assign, assignment]
    BlockTables.compute_slot_mappings = compute_slot_mappings  # type: ignore[method-assign, assignment]
    FusedStagedWriter.apply = apply_writes_of_groups  # type: ignore[method-assign, assignment]
    functions = (
        prepare_prefill_inputs,
        prepare_pos_seq_lens,
        combine_sampled_and_draft_tokens,
        get_num_sampled_and_rejected,
        post_update,
    )
    register_kernels(
        {f"vllm.v1.worker.gpu.input_batch.{function.__name__}": function for function in functions}
        | {"vllm.v1.worker.gpu.buffer_utils._apply_write_kernel": apply_writes}
    )
