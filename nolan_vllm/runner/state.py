"""The runner's side of the pairs: which slots belong together, and fusing their logits at each step.

The host decides everything from numpy arrays that it already has, so nothing here waits for the device.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from vllm.utils import torch_utils
from vllm.v1.core.sched.output import GrammarOutput, NewRequestData
from vllm.v1.worker.gpu import input_batch
from vllm.v1.worker.gpu.sample.output import SamplerOutput
from vllm.v1.worker.gpu.states import RequestState

from nolan_vllm.messages.roles import Primary, Prior, role_of
from nolan_vllm.messages.statistics import StepStatistics
from nolan_vllm.method import kernel
from nolan_vllm.method.modes import MODES
from nolan_vllm.method.rule import Rule, rule_at
from nolan_vllm.method.words import WordState, respelled, token_texts
from nolan_vllm.runner.constraints import Constraints

NONE = -1


class Step(NamedTuple):
    """What `fuse` leaves for `feed`."""

    logits: torch.Tensor  # as the model gave them
    bank: torch.Tensor
    stats: torch.Tensor
    rows: torch.Tensor  # as `Fuser` takes them
    rows_np: np.ndarray  # the primaries' alone
    twins_np: np.ndarray


class FusionState:
    def __init__(self, requests: RequestState, sampler: Any, tokenizer: Any) -> None:
        slots, device = requests.max_num_reqs, requests.device
        self.requests, self.tokenizer = requests, tokenizer
        self.constraints = Constraints(sampler, requests.vocab_size)
        self.is_primary, self.is_prior = np.zeros((2, slots), bool)
        self.prior_slots: dict[str, int] = {}  # by the primary's id
        self.twin = np.full(slots, NONE)  # the slot of the pair's other half

        # By a primary's slot.
        self.roles: dict[int, Primary] = {}
        # By a prior's slot.
        self.position = np.full(slots, NONE)  # the output position that its latest logits predict
        self.bank_row = np.full(slots, NONE)  # where they are
        self.computed = np.zeros(slots, int)  # tokens computed since its primary last sampled

        # Float32 logits. The first half holds this step's rows. In the second, a prior's logits wait when it runs a
        # step before its primary.
        self.bank = torch.zeros(2 * slots * requests.vocab_size, device=device)
        self.words = WordState(token_texts(tokenizer, requests.vocab_size), slots, device)
        self.fuser = kernel.Fuser(self.words)
        self.rows_gpu = torch.zeros(slots, 3, dtype=torch.int64, device=device)
        self.rules_gpu = torch.zeros(slots, len(Rule._fields), device=device)
        self.twins_gpu = torch.zeros(slots, dtype=torch.int64, device=device)
        self.priors_gpu = torch.zeros(slots, dtype=torch.int64, device=device)
        self.ones = torch.ones(slots, dtype=torch.int32, device=device)
        self.zeros = torch.zeros(slots, dtype=torch.int32, device=device)
        self.step: Step | None = None

        # vLLM's warm-up has no pairs, and the first request should not wait for the compiler.
        bank = self.bank.view(2 * slots, -1)
        self.fuser(bank, bank, bank, self.rows_gpu[:1], self.rules_gpu[:1])
        self._append(self.twins_gpu[:1], self.twins_gpu[:1, None], self.zeros)

    def add_request(self, new: NewRequestData) -> None:
        slot, role = self.requests.req_id_to_index[new.req_id], role_of(new.sampling_params)
        if isinstance(role, Prior):
            self.is_prior[slot], self.position[slot], self.computed[slot] = True, NONE, 0
            self.prior_slots[role.primary_id] = slot
        elif isinstance(role, Primary) and (tokens := new.prefill_token_ids):
            twin = self.prior_slots.pop(new.req_id)
            self.is_primary[slot], self.twin[slot], self.twin[twin] = True, twin, slot
            self.roles[slot] = role
            if MODES[role.mode].floor:
                prompt = tokens[: new.prompt_len - role.answered]
                said = [*respelled(self.tokenizer, prompt), *tokens]
                self.words.start(slot, torch_utils.async_tensor_h2d(said, self.bank.device, torch.int64))

    def remove_request(self, request_id: str) -> None:
        if (slot := self.requests.req_id_to_index.get(request_id)) is None:
            return
        if (twin := self.twin[slot]) != NONE:
            self.twin[slot] = self.twin[twin] = NONE
        elif self.is_prior[slot]:
            self.prior_slots = {key: other for key, other in self.prior_slots.items() if other != slot}
        self.is_primary[slot] = self.is_prior[slot] = False
        self.roles.pop(slot, None)

    def fuse(self, logits: torch.Tensor, batch: input_batch.InputBatch, grammar: GrammarOutput | None) -> torch.Tensor:
        """The logits to sample from: fused for each primary, and the model's own for every other row."""
        slots = batch.idx_mapping_np
        self.step = None
        if not (self.is_primary[slots] | self.is_prior[slots]).any():
            return logits
        lengths = batch.num_computed_tokens_np + batch.num_scheduled_tokens
        positions = lengths - self.requests.prompt_len.np[slots]
        predicts = lengths >= batch.prefill_len_np  # false in the middle of a chunked prefill

        priors = np.flatnonzero(self.is_prior[slots] & predicts)
        self.position[slots[priors]], self.bank_row[slots[priors]] = positions[priors], priors
        self.computed[slots] += batch.num_scheduled_tokens
        primaries = np.flatnonzero(self.is_primary[slots] & predicts)
        twins = self.twin[slots[primaries]]
        if (twins == NONE).any() or (self.position[twins] != positions[primaries]).any():
            raise RuntimeError("a primary is about to sample without its prior's logits for that position")

        stash = self.requests.max_num_reqs
        bank = self.bank[: 2 * stash * logits.shape[1]].view(2 * stash, -1)
        for slot in np.setdiff1d(slots[priors], twins, assume_unique=True):
            bank[stash + slot].copy_(logits[self.bank_row[slot]])
            self.bank_row[slot] = stash + slot
        if not len(primaries):
            return logits

        fused = bank[: len(logits)].copy_(logits)
        judged = self.constraints.applied(logits, batch, grammar)
        rows = _upload(np.column_stack([primaries, self.bank_row[twins], slots[primaries]]), self.rows_gpu)
        rules = np.array([*map(self._rule, slots[primaries].tolist(), positions[primaries].tolist())], np.float32)
        stats = self.fuser(bank, bank if judged is None else judged, bank, rows, _upload(rules, self.rules_gpu))
        self.step = Step(logits, bank, stats, rows, primaries, twins)
        return fused

    def _rule(self, slot: int, position: int) -> Rule:
        role = self.roles[slot]
        return rule_at(role.answered + position, MODES[role.mode], role.gamma, role.cutoff)

    def feed(self, output: SamplerOutput, batch: input_batch.InputBatch) -> None:
        """Drop what the priors sampled, give them their primaries' tokens, and attach the statistics."""
        if len(priors := np.flatnonzero(self.is_prior[batch.idx_mapping_np])):
            output.num_sampled.index_fill_(0, _upload(priors, self.priors_gpu), 0)
        if (step := self.step) is None:
            return
        self.step = None
        tokens = output.sampled_token_ids[step.rows[:, kernel.PRIMARY]]
        self._append(_upload(step.twins_np, self.twins_gpu), tokens, self.ones)
        self.words.append(step.rows[:, kernel.SLOT], tokens[:, 0].long())
        statistics = StepStatistics(_statistics(step, tokens[:, 0]), self.computed[step.twins_np], step.rows_np)
        output.sampling_mask_tensors = statistics  # type: ignore[assignment]
        self.computed[step.twins_np] = 0

    def _append(self, slots: torch.Tensor, tokens: torch.Tensor, counts: torch.Tensor) -> None:
        input_batch.post_update(
            idx_mapping=slots,
            num_computed_tokens=self.requests.num_computed_tokens.gpu,
            last_sampled_tokens=self.requests.last_sampled_tokens,
            output_bin_counts=None,
            sampled_tokens=tokens,
            num_sampled=counts[: len(slots)],
            num_rejected=self.zeros[: len(slots)],
            query_start_loc=None,
            all_token_ids=self.requests.all_token_ids.gpu,
            total_len=self.requests.total_len.gpu,
        )


def _upload(values: np.ndarray, buffer: torch.Tensor) -> torch.Tensor:
    return torch_utils.async_tensor_h2d(values, out=buffer[: len(values)])


def _statistics(step: Step, tokens: torch.Tensor) -> torch.Tensor:
    stats = step.stats.unbind(1)
    with_image = step.logits[step.rows[:, kernel.PRIMARY], tokens] - stats[kernel.PRIMARY_LOGSUMEXP]
    without_image = step.bank[step.rows[:, kernel.PRIOR], tokens] - stats[kernel.PRIOR_LOGSUMEXP]
    changed = (stats[kernel.BEST] > stats[kernel.TOP_CHOICE]).float()
    return torch.stack([stats[kernel.DIVERGENCE], stats[kernel.ALPHA], with_image, without_image, changed], 1)
