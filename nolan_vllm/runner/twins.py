"""Which slots of the runner belong together, and giving each prior its primary's tokens. Every stage has one."""

import numpy as np
import torch
from vllm.v1.core.sched.output import NewRequestData
from vllm.v1.worker.gpu import input_batch
from vllm.v1.worker.gpu.states import RequestState

from nolan_vllm.messages.roles import Primary, Prior, Role

NONE = -1


class Twins:
    def __init__(self, requests: RequestState) -> None:
        slots, device = requests.max_num_reqs, requests.device
        self.requests = requests
        self.is_primary, self.is_prior = np.zeros((2, slots), bool)
        self.waiting: dict[str, int] = {}  # a prior's slot by its primary's id, until that has one too
        self.other = np.full(slots, NONE)  # the slot of the pair's other half
        # The same on the device, for primaries alone. Its last entry is for a slot of NONE.
        self.prior_of = torch.full((slots + 1,), NONE, device=device)
        self.zeros = torch.zeros(slots, dtype=torch.int32, device=device)

    def add(self, new: NewRequestData, role: Role | None) -> None:
        slot = self.requests.req_id_to_index[new.req_id]
        if isinstance(role, Prior):
            self.is_prior[slot], self.waiting[role.primary_id] = True, slot
        elif isinstance(role, Primary):
            twin = self.waiting.pop(new.req_id)
            self.is_primary[slot], self.other[slot], self.other[twin] = True, twin, slot
            self.prior_of[slot].fill_(twin)

    def remove(self, request_id: str) -> None:
        if (slot := self.requests.req_id_to_index.get(request_id)) is None:
            return
        if (twin := self.other[slot]) != NONE:
            self.other[slot] = self.other[twin] = NONE
            self.prior_of[slot if self.is_primary[slot] else twin].fill_(NONE)
        elif self.is_prior[slot]:
            self.waiting = {key: other for key, other in self.waiting.items() if other != slot}
        self.is_primary[slot] = self.is_prior[slot] = False

    def pass_on(
        self, slots: torch.Tensor, tokens: torch.Tensor, counts: torch.Tensor, drafts: torch.Tensor | None
    ) -> None:
        """Give the priors of these slots their tokens, and any drafts. vLLM's kernel skips a slot of NONE."""
        input_batch.post_update(
            idx_mapping=self.prior_of[slots].to(slots.dtype),
            num_computed_tokens=self.requests.num_computed_tokens.gpu,
            last_sampled_tokens=self.requests.last_sampled_tokens,
            output_bin_counts=None,
            sampled_tokens=tokens,
            num_sampled=counts,
            num_rejected=self.zeros[: len(slots)],
            query_start_loc=None,
            all_token_ids=self.requests.all_token_ids.gpu,
            total_len=self.requests.total_len.gpu,
            draft_tokens=drafts,
            draft_tokens_out=self.requests.draft_tokens,
        )

    def accepted(self, slots: torch.Tensor, counts: torch.Tensor) -> torch.Tensor:
        """How many tokens each of these slots gains. A prior samples none, and gains its primary's."""
        gains = counts.new_zeros(len(self.prior_of)).index_put_((self.prior_of[slots],), counts)
        return counts + gains[slots]
