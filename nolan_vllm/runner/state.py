"""Fusing the logits of each pair at each step, on the stage that samples.

The host decides everything from numpy arrays that it already has, so nothing here waits for the device.
A sequence has one row of logits, and one more for each draft that it verifies.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from vllm.utils import torch_utils
from vllm.v1.core.sched.output import GrammarOutput, NewRequestData
from vllm.v1.worker.gpu.input_batch import InputBatch
from vllm.v1.worker.gpu.sample.output import SamplerOutput

from nolan_vllm.messages.roles import Primary, Prior, Role
from nolan_vllm.messages.statistics import StepStatistics
from nolan_vllm.method import kernel
from nolan_vllm.method.modes import MODES
from nolan_vllm.method.rule import Rule, rule_at
from nolan_vllm.method.words import WordState, respelled, token_texts
from nolan_vllm.runner.constraints import Constraints
from nolan_vllm.runner.twins import NONE, Twins


class Layer(NamedTuple):
    """The rows of one depth: each primary's first, then that after its first draft, and so on."""

    pairs: np.ndarray  # which of the step's have such a row
    rows: torch.Tensor  # as `Fuser` takes them
    stats: torch.Tensor


class Step(NamedTuple):
    """What `fuse` leaves for `feed`."""

    logits: torch.Tensor  # as the model gave them
    bank: torch.Tensor
    primaries: np.ndarray  # their places in the batch
    layers: list[Layer]


class FusionState:
    def __init__(self, twins: Twins, sampler: Any, tokenizer: Any, most_drafts: int, knows_positions: bool) -> None:
        """Where drafts are in flight, the host knows a position only as an upper bound."""
        requests = self.requests = twins.requests
        slots, self.device = requests.max_num_reqs, requests.device
        self.twins, self.tokenizer, self.knows_positions = twins, tokenizer, knows_positions
        self.constraints = Constraints(sampler, requests.vocab_size, most_drafts + 1)

        # By a primary's slot.
        self.roles: dict[int, Primary] = {}
        # By a prior's slot.
        self.position = np.full(slots, NONE)  # the output position that its unused logits predict
        self.bank_row = np.full(slots, NONE)  # where they are
        self.computed = np.zeros(slots, int)  # tokens computed since its primary last sampled

        # Float32 logits. The rows before `stash` are this step's. In the rest, a prior's logits wait when it runs a
        # step before its primary.
        self.stash = slots * (most_drafts + 1)
        self.bank = torch.zeros((self.stash + slots) * requests.vocab_size, device=self.device)
        self.words = WordState(token_texts(tokenizer, requests.vocab_size), slots, self.device)
        self.fuser = kernel.Fuser(self.words)
        self.step: Step | None = None

        # vLLM's warm-up has no pairs, and the first request should not wait for the compiler.
        bank, rules = self.bank.view(self.stash + slots, -1), torch.zeros(1, len(Rule._fields), device=self.device)
        self.fuser(bank, bank, bank, self._upload(np.zeros((1, 3), int)), rules)

    def _upload(self, values: np.ndarray) -> torch.Tensor:
        return torch_utils.async_tensor_h2d(
            values.astype(np.int64) if values.dtype.kind == "i" else values, self.device
        )

    def add_request(self, new: NewRequestData, role: Role | None) -> None:
        slot = self.requests.req_id_to_index[new.req_id]
        if isinstance(role, Prior):
            self.position[slot], self.computed[slot] = NONE, 0
        elif isinstance(role, Primary) and (tokens := new.prefill_token_ids):
            self.roles[slot] = role
            if MODES[role.mode].floor:
                said = [*respelled(self.tokenizer, tokens[: new.prompt_len - role.answered]), *tokens]
                self.words.start(slot, self._upload(np.array(said)))

    def fuse(self, logits: torch.Tensor, batch: InputBatch, grammar: GrammarOutput | None) -> torch.Tensor:
        """The logits to sample from: fused for each primary, and the model's own for every other row."""
        slots, is_primary, is_prior = batch.idx_mapping_np, self.twins.is_primary, self.twins.is_prior
        self.step = None
        if not (is_primary[slots] | is_prior[slots]).any():
            return logits
        first, drafts = batch.cu_num_logits_np[:-1], np.diff(batch.cu_num_logits_np) - 1
        lengths = batch.num_computed_tokens_np + batch.num_scheduled_tokens - drafts
        positions = lengths - self.requests.prompt_len.np[slots]
        predicts = lengths >= batch.prefill_len_np  # false in the middle of a chunked prefill

        priors = np.flatnonzero(is_prior[slots] & predicts)
        self.position[slots[priors]], self.bank_row[slots[priors]] = positions[priors], first[priors]
        self.computed[slots] += batch.num_scheduled_tokens
        primaries = np.flatnonzero(is_primary[slots] & predicts)
        twins, verified = self.twins.other[slots[primaries]], np.zeros(len(is_prior), int)
        verified[slots] = drafts
        wrong = self.position[twins] != positions[primaries] if self.knows_positions else self.position[twins] == NONE
        if (wrong | (twins == NONE) | (verified[twins] != drafts[primaries])).any():
            raise RuntimeError("a primary is about to sample without its prior's logits for that position")
        self.position[twins] = NONE

        bank = self.bank[: (self.stash + len(is_prior)) * logits.shape[1]].view(-1, logits.shape[1])
        for slot in np.setdiff1d(slots[priors], twins, assume_unique=True):
            bank[self.stash + slot].copy_(logits[self.bank_row[slot]])
            self.bank_row[slot] = self.stash + slot
        if not len(primaries):
            return logits

        fused = bank[: len(logits)].copy_(logits)
        judged, layers = self.constraints.applied(logits, batch, grammar), []
        for depth in range(drafts[primaries].max() + 1):
            pairs = np.flatnonzero(drafts[primaries] >= depth)
            places, own = primaries[pairs], slots[primaries[pairs]]
            # A draft may yet be rejected, so it is said in a copy of the words: the prior's row, which is free.
            where = [first[places] + depth, self.bank_row[twins[pairs]] + depth, twins[pairs] if depth else own]
            rows = self._upload(np.column_stack(where))
            if depth == 1:
                self.words.copy(self._upload(own), rows[:, kernel.SLOT])
            if depth:
                draft = batch.input_ids[batch.logits_indices[rows[:, kernel.PRIMARY]]]
                self.words.append(rows[:, kernel.SLOT], draft.clamp(min=0).long())
            rules = np.array([*map(self._rule, own.tolist(), (positions[places] + depth).tolist())], np.float32)
            stats = self.fuser(bank, bank if judged is None else judged, bank, rows, self._upload(rules))
            layers.append(Layer(pairs, rows, stats.clone()))
        self.step = Step(logits, bank, primaries, layers)
        return fused

    def _rule(self, slot: int, position: int) -> Rule:
        role = self.roles[slot]
        return rule_at(role.answered + position, MODES[role.mode], role.gamma, role.cutoff)

    def feed(self, output: SamplerOutput, batch: InputBatch) -> None:
        """Drop what the priors sampled, have them reject what their primaries did, and attach the statistics."""
        slots, step, self.step = batch.idx_mapping_np, self.step, None
        if len(priors := np.flatnonzero(self.twins.is_prior[slots])):
            output.num_sampled.index_fill_(0, self._upload(priors), 0)
        if step is None:
            return
        twins, places = self.twins.other[slots[step.primaries]], self._upload(step.primaries)
        if len(step.layers) > 1:
            place_of, drafting = np.zeros(len(self.position), int), step.layers[1].pairs
            place_of[slots] = np.arange(len(slots))
            rejected = output.num_rejected[self._upload(step.primaries[drafting])]
            output.num_rejected.index_copy_(0, self._upload(place_of[twins[drafting]]), rejected)

        # Past a primary's last token, this repeats that one. Saying it again changes nothing.
        depths = torch.arange(len(step.layers), device=self.device).minimum(output.num_sampled[places, None] - 1)
        tokens, values = output.sampled_token_ids[places].gather(1, depths.clamp(min=0)).long(), []
        for layer, column in zip(step.layers, tokens.unbind(1), strict=True):
            self.words.append(step.layers[0].rows[:, kernel.SLOT], column)
            values.append(_statistics(step, layer, column[self._upload(layer.pairs)]))
        first = batch.cu_num_logits_np[step.primaries]
        rows = np.concatenate([first[layer.pairs] + depth for depth, layer in enumerate(step.layers)])
        prior_tokens = np.concatenate([self.computed[twins], np.zeros(len(rows) - len(twins), int)])
        statistics = StepStatistics(torch.cat(values), prior_tokens, rows, batch.cu_num_logits_np.tolist())
        output.sampling_mask_tensors = statistics  # type: ignore[assignment]
        self.computed[twins] = 0

    def share_drafts(self, batch: InputBatch) -> None:
        """Each prior verifies its primary's drafts, not those that were made for itself."""
        primaries = batch.idx_mapping_np[self.twins.is_primary[batch.idx_mapping_np]]
        if len(primaries := primaries[self.twins.other[primaries] != NONE]):
            drafts = self.requests.draft_tokens
            drafts.index_copy_(0, self._upload(self.twins.other[primaries]), drafts[self._upload(primaries)])


def _statistics(step: Step, layer: Layer, tokens: torch.Tensor) -> torch.Tensor:
    stats = layer.stats.unbind(1)
    with_image = step.logits[layer.rows[:, kernel.PRIMARY], tokens] - stats[kernel.PRIMARY_LOGSUMEXP]
    without_image = step.bank[layer.rows[:, kernel.PRIOR], tokens] - stats[kernel.PRIOR_LOGSUMEXP]
    changed = (stats[kernel.BEST] > stats[kernel.TOP_CHOICE]).float()
    return torch.stack([stats[kernel.DIVERGENCE], stats[kernel.ALPHA], with_image, without_image, changed], 1)
