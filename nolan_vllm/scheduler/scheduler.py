"""The scheduler that keeps each primary and its prior in step. docs/architecture.md explains its rules."""

import bisect
import math
import time
from collections.abc import Iterable
from typing import Any

from msgspec.structs import replace
from vllm.config import VllmConfig
from vllm.outputs import RequestError
from vllm.utils.math_utils import cdiv
from vllm.v1.core.sched.async_scheduler import AsyncScheduler
from vllm.v1.core.sched.output import SchedulerOutput
from vllm.v1.core.sched.request_queue import FCFSRequestQueue, RequestQueue
from vllm.v1.core.sched.scheduler import Scheduler
from vllm.v1.request import Request, RequestStatus

from nolan_vllm.config import check_setup
from nolan_vllm.errors import NOT_A_CHAT, Refusal
from nolan_vllm.messages.roles import Plain, Primary, role_of, with_role
from nolan_vllm.method.modes import MODES
from nolan_vllm.scheduler import drafts
from nolan_vllm.scheduler.lifetime import exit_with_parent
from nolan_vllm.scheduler.limits import check_images_fit, check_limits
from nolan_vllm.scheduler.noise import Noise
from nolan_vllm.scheduler.pair import Pair, make_pair
from nolan_vllm.scheduler.sharing import GrammarLanes, Shares


class PairScheduler(Scheduler):
    def __new__(cls, *, vllm_config: VllmConfig, **_: Any) -> "PairScheduler":
        # vLLM takes one class name, and expects it to match its choice of sync or async scheduling.
        is_async = cls is PairScheduler and vllm_config.scheduler_config.async_scheduling
        return super().__new__(AsyncPairScheduler if is_async else cls)

    def __init__(self, *, vllm_config: VllmConfig, **kwargs: Any) -> None:
        check_setup(vllm_config)
        super().__init__(vllm_config=vllm_config, **kwargs)
        self.by_primary: dict[Request, Pair] = {}
        self.by_prior: dict[Request, Pair] = {}
        self.by_id: dict[str, Pair] = {}  # of either half
        self.questions: set[Request] = set()  # the object check's
        self.opening: Pair | None = None  # the pair whose prior was admitted last
        self.offered_at = -1  # the step in which its primary last had its chance to start
        self.orphans: list[Request] = []  # priors whose primary was preempted
        self.last_arrival = 0.0
        self.noise = Noise(vllm_config)
        self.kv_groups = self.kv_cache_manager.coordinator.single_type_managers
        self.most_blocks = [
            g.max_allocated_blocks_per_request(vllm_config) for g in self.kv_cache_config.kv_cache_groups
        ]
        self.return_sampling_mask = True  # the channel for the runner's per-token statistics
        self.was_idle = False  # whether the last step had nothing to do
        pool = self.kv_cache_config.num_blocks * self.block_size // max(1, len(self.kv_groups))
        self.shares = Shares(self.max_num_active_reqs, pool)
        self._watch_cache_manager()
        if not vllm_config.model_config.skip_tokenizer_init:
            self.structured_output_manager.executor = GrammarLanes(self.structured_output_manager.executor)  # type: ignore[assignment]
        exit_with_parent()

    def _watch_cache_manager(self) -> None:
        manager = self.kv_cache_manager
        allocate, record = manager.allocate_slots, manager.record_prefix_cache_stats

        # `allocate_slots` is where a prior's share of a step becomes final (rule 2).
        def allocate_slots(request: Request, num_new_tokens: int, num_new_computed_tokens: int = 0, **kw: Any) -> Any:
            blocks = allocate(request, num_new_tokens, num_new_computed_tokens, **kw)
            if blocks is not None and (pair := self.by_prior.get(request)):
                end = request.num_computed_tokens + num_new_computed_tokens + num_new_tokens
                pair.reached = min(end - request.num_prompt_tokens, pair.position)  # the rest are drafts
                if request.status != RequestStatus.RUNNING:
                    self.opening, self.offered_at = pair, -1
            return blocks

        # `record_prefix_cache_stats` feeds vLLM's metrics, which count requests alone (rule 5).
        def record_prefix_cache_stats(request: Request, num_hits: int) -> None:
            if request not in self.by_prior and request not in self.questions:
                record(request, num_hits)

        manager.allocate_slots = allocate_slots  # type: ignore[method-assign, assignment]
        manager.record_prefix_cache_stats = record_prefix_cache_stats  # type: ignore[method-assign]

    def add_request(self, request: Request) -> None:
        try:
            role = role_of(request.sampling_params)
            if request.sampling_params:
                check_limits(request.sampling_params)
            check_images_fit(request, self.scheduler_config)
            if isinstance(role, Plain | Primary) and role.family:
                self.shares.family[request] = role.family
            if isinstance(role, Plain) and role.hidden:
                self.questions.add(request)
            if isinstance(role, Primary):
                self._add_prior(request, role)
            elif role is None and any(feature.modality != "audio" for feature in request.mm_features):
                raise Refusal("messages", NOT_A_CHAT)
        except Refusal as refusal:
            # The scheduler's one way to fail a single request with a message.
            self.grammar_compile_error_reqs[request.request_id] = RequestError("validation_error", refusal.packed())
        self._arrive(request)

    def _add_prior(self, primary: Request, role: Primary) -> None:
        params = primary.sampling_params
        assert params is not None
        if MODES[role.mode].fading and self.num_spec_tokens and self.scheduler_config.async_scheduling:
            reason = "goes by each token's position, which speculation hides; serve with --no-async-scheduling"
            raise Refusal("nolan_mode", f"{role.mode} {reason}")
        if (room := self._room(primary, len(role.prior_prompt))) < (needed := max(1, params.min_tokens)):
            raise Refusal(
                "messages",
                f"the request is too long for NoLan: its prompt ({primary.num_prompt_tokens} tokens) and its prior "
                f"({len(role.prior_prompt)}) leave room for {room} output tokens in the context and the KV cache, "
                f"and it needs {needed}; shorten it, or set nolan_mode to off",
            )
        primary.max_tokens = min(primary.max_tokens, room)
        pair = make_pair(primary, role, self.noise)
        # vLLM logs a step's sampling parameters when it crashes, and logs hold no prompt.
        primary.sampling_params = with_role(params, replace(role, prior_prompt=[]))
        self.by_primary[primary] = self.by_prior[pair.prior] = pair
        self.by_id[primary.request_id] = self.by_id[pair.prior.request_id] = pair
        if role.family:
            self.shares.family[pair.prior] = role.family
        self._arrive(pair.prior)

    # Rule 1: a pair must fit when it is alone in the engine.

    def _room(self, primary: Request, prior_length: int) -> int:
        """The most tokens that the pair can generate."""
        manager = self.kv_cache_manager
        pool = manager.block_pool.num_gpu_blocks - manager.watermark_blocks - 1  # one is the null block

        def blocks_with(outputs: int) -> int:
            outputs += self.num_spec_tokens + self.num_lookahead_tokens
            return self._blocks(primary.num_prompt_tokens + outputs) + self._blocks(prior_length + outputs)

        # The last token is sampled but never computed, so `n` tokens need blocks for `n - 1`.
        return bisect.bisect_right(range(self.max_model_len - prior_length), pool, key=blocks_with)

    def _blocks(self, tokens: int) -> int:
        """The most blocks that a sequence of this length holds at once, over all KV groups."""
        return sum(
            min(most, cdiv(tokens, group.block_size)) if group.has_positionally_stable_blocks else most
            for group, most in zip(self.kv_groups, self.most_blocks, strict=True)
        )

    # Rule 2: the primary gets no tokens until its prior is level with it.

    def schedule(self, throttle_prefills: bool = False) -> SchedulerOutput:
        self._give_way_to_a_load()
        self._preempt_orphans()
        for request in self.running:
            if pair := self.by_prior.get(request):
                pair.follow()
        # A throttled step is for decodes alone. vLLM takes a prior that waits for its primary's prompt for one, and
        # keeps throttling until a step has run.
        output = super().schedule(throttle_prefills and not self.was_idle)
        self.was_idle = not output.total_num_scheduled_tokens
        return output

    def _clip_prefill_chunk_end(self, request: Request, num_computed_tokens: int, num_new_tokens: int) -> int:
        # The last word on a request's share before blocks are allocated. Trimming later corrupts the prefix cache.
        if (pair := self.by_primary.get(request)) and not pair.is_level:
            return 0
        return super()._clip_prefill_chunk_end(request, num_computed_tokens, num_new_tokens)

    def _needs_no_more_steps(self, request: Request) -> bool:
        # Async scheduling skips the step after the last token. The primary's count says when that is.
        pair = self.by_prior.get(request)
        return super()._needs_no_more_steps(pair.primary if pair else request)

    # Rule 3: admit one pair at a time, and a prior only if its primary could start.

    def _half_admitted(self) -> Pair | None:
        pair = self.opening
        if pair and pair.prior.status == RequestStatus.RUNNING and pair.primary.status != RequestStatus.RUNNING:
            return pair
        return None

    def _may_start(self, request: Request) -> bool:
        if (verdict := self._may_start_beside_a_load(request)) is not None:
            return verdict
        if pair := self._half_admitted():
            if request is pair.primary:
                self.offered_at = self.current_step
            return request is pair.primary
        pair = self.by_prior.get(request)
        return pair is None or self._can_start_waiting(pair.primary)

    def _handle_blocked_waiting_request(self, request: Request) -> bool:
        # Asked of each waiting request in turn. False passes over it for this step.
        if pair := self.by_prior.get(request):
            pair.follow()
        return (
            super()._handle_blocked_waiting_request(request)
            and request.request_id not in self.grammar_compile_error_reqs
            and self._may_start(request)
            and self._is_within_its_share(request)
        )

    def _next_waiting_queue(self, take_async_kv: bool) -> RequestQueue:
        # Once the only request that may start has been passed over, the rest of a long queue is not worth a walk.
        if self.offered_at == self.current_step and self._half_admitted():
            return FCFSRequestQueue()
        return super()._next_waiting_queue(take_async_kv)

    # Rule 4: preempt the two together.

    def _preempt_request(self, request: Request, timestamp: float, drop_stale_output: bool = False) -> None:
        self._evict_uncomputed_blocks(request)
        super()._preempt_request(request, timestamp, drop_stale_output)
        if pair := self.by_primary.get(request):
            self.orphans.append(pair.prior)  # it may be part of this step already, so it goes before the next
        elif pair := self.by_prior.get(request):
            pair.reached = -1
            self._num_preempted_reqs -= self.collect_stats  # rule 5

    def _preempt_orphans(self) -> None:
        while self.orphans:
            prior = self.orphans.pop()
            if prior.status == RequestStatus.RUNNING:
                self.running.remove(prior)
                self._preempt_request(prior, time.monotonic())

    # Rule 5: the prior ends with its primary, and stays hidden.

    def _free_request(self, request: Request, delay_free_blocks: bool = False) -> Any:
        result = super()._free_request(request, delay_free_blocks)
        self.shares.family.pop(request, None)
        self.questions.discard(request)
        self.by_id.pop(request.request_id, None)
        if pair := self.by_primary.pop(request, None):
            self._end_prior(pair.prior)
        return result

    def _end_prior(self, prior: Request) -> None:
        super().finish_requests(prior.request_id, RequestStatus.FINISHED_ABORTED)
        del self.by_prior[prior]
        if self.finished_req_ids_dict is not None:
            self.finished_req_ids_dict[prior.client_index].discard(prior.request_id)

    def finish_requests(self, request_ids: str | Iterable[str] | None, finished_status: RequestStatus) -> list[Request]:
        if request_ids is None:
            request_ids = [key for key, request in self.requests.items() if request not in self.by_prior]
        return super().finish_requests(request_ids, finished_status)

    def get_request_counts(self) -> tuple[int, int]:
        running, waiting = super().get_request_counts()
        running_priors = sum(request in self.by_prior for request in self.running)
        return running - running_priors, waiting - (len(self.by_prior) - running_priors)

    def make_stats(self, *args: Any, **kwargs: Any) -> Any:
        self.deferred_waiting -= self.deferred_waiting & (self.by_prior.keys() | self.questions)
        if stats := super().make_stats(*args, **kwargs):
            running = sum(request.status == RequestStatus.RUNNING for request in self.questions)
            stats.num_running_reqs -= running
            stats.num_waiting_reqs -= len(self.questions) - running
        return stats

    # Rule 6: arrival times increase strictly, prior first, so that the priority policy keeps a pair adjacent.

    def _arrive(self, request: Request) -> None:
        request.arrival_time = max(request.arrival_time, math.nextafter(self.last_arrival, math.inf))
        self.last_arrival = request.arrival_time
        super().add_request(request)

    # Rule 7: on preemption, evict blocks that were cached but never computed.

    def _evict_uncomputed_blocks(self, request: Request) -> None:
        # The priority policy can preempt a request that it has already put in this step. By then its new blocks
        # are in the prefix cache, and nothing will ever fill them.
        manager = self.kv_cache_manager
        for blocks, group in zip(manager.get_block_ids(request.request_id), self.kv_groups, strict=True):
            manager.evict_blocks(set(blocks[request.num_computed_tokens // group.block_size :]))

    # Rule 8: the choices of one request leave room for other requests.

    def _is_within_its_share(self, request: Request) -> bool:
        pair = self.by_primary.get(request) or self.by_prior.get(request)
        if pair and RequestStatus.RUNNING in (pair.primary.status, pair.prior.status):
            return True
        return not self.shares.is_full(request, self.running, (self.current_step, len(self.running)))

    # Rule 9: the two halves verify the same drafts.

    def _update_after_schedule(self, scheduler_output: SchedulerOutput) -> None:
        # The step is whole here, and nothing has been counted yet.
        drafts.equalize(scheduler_output, self.by_id)
        super()._update_after_schedule(scheduler_output)

    # Rule 10: and they roll back together.

    def update_from_output(self, scheduler_output: SchedulerOutput, model_runner_output: Any) -> Any:
        for pair, rejected in drafts.rejections(scheduler_output, model_runner_output, self.by_id):
            pair.roll_back(rejected)
        return super().update_from_output(scheduler_output, model_runner_output)

    # Rule 11: blocks that a connector loads cannot be preempted, so their owner goes before any new request.

    def _may_start_beside_a_load(self, request: Request) -> bool | None:
        """None leaves it to rule 3."""
        # A load takes blocks and no tokens, so rule 2 would not keep a primary from starting one before its prior.
        if self.connector and (pair := self.by_primary.get(request)) and pair.prior.status != RequestStatus.RUNNING:
            return False
        if self._holds_kv_blocks(request):
            return True
        pair = self.opening
        if pair and pair.primary in self.by_primary and self._waits_with_blocks(pair.primary):
            return request is pair.prior
        return None

    def _give_way_to_a_load(self) -> None:
        # vLLM may hold a loaded request back until others have ended, and a prior that runs alone never ends.
        if self.was_idle and len(self.running) == 1 and (pair := self._half_admitted()):
            others = (request for request in self.kv_holding_waiting if request is not pair.primary)
            if any(request.status != RequestStatus.WAITING_FOR_REMOTE_KVS for request in others):
                self.orphans.append(pair.prior)

    def _waits_with_blocks(self, request: Request) -> bool:
        return request.status != RequestStatus.RUNNING and self._holds_kv_blocks(request)

    # Rule 12: a failed load in a block that a prior shares counts against its primary, whose token is then dropped.

    def _update_requests_with_invalid_blocks(self, *args: Any, **kwargs: Any) -> Any:
        affected, tokens, blocks = super()._update_requests_with_invalid_blocks(*args, **kwargs)
        for pair in {self.by_id[key] for key in affected & self.by_id.keys()}:
            if pair.prior.request_id in affected:
                affected.remove(pair.prior.request_id)
                self.orphans.append(pair.prior)
                if pair.primary.status == RequestStatus.RUNNING:
                    affected.add(pair.primary.request_id)
        return affected, tokens, blocks

    # Rule 13: nothing that was computed from a failed load is used.

    def _handle_invalid_blocks(self, invalid_block_ids: set[int]) -> set[str]:
        # The news comes some steps late, and vLLM cleans up only after requests that are still running.
        for request in self.requests.values():
            request.drop_stale_output |= request.num_stale_output_tokens > 0
        pool = self.kv_cache_manager.block_pool
        if any(pool.blocks[index].block_hash for index in invalid_block_ids):
            self.kv_cache_manager.evict_blocks(set(range(pool.num_gpu_blocks)))  # no record says which follow them
        return super()._handle_invalid_blocks(invalid_block_ids)


class AsyncPairScheduler(PairScheduler, AsyncScheduler):
    pass
