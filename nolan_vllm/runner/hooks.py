"""The hooks in vLLM's model runner. They are the same on CUDA and on a CPU."""

from typing import TYPE_CHECKING, Any

import torch
from vllm.tokenizers import cached_tokenizer_from_config
from vllm.v1.core.sched.output import GrammarOutput, SchedulerOutput

from nolan_vllm.config import check_setup
from nolan_vllm.errors import SetupError
from nolan_vllm.messages.roles import role_of

if TYPE_CHECKING:
    from vllm.v1.worker.gpu.input_batch import InputBatch
    from vllm.v1.worker.gpu.model_runner import GPUModelRunner as Runner
else:
    Runner = object


class FusingRunner(Runner):
    def _init_runtime_state(self, **kwargs: Any) -> None:
        # It runs before memory is profiled, so the KV pool is sized around our buffers.
        from vllm.v1.worker.gpu.model_states.interface import ModelState

        from nolan_vllm.runner.state import FusionState
        from nolan_vllm.runner.twins import Twins

        super()._init_runtime_state(**kwargs)
        if type(self.model_state).custom_sampler is not ModelState.custom_sampler:
            raise SetupError(f"NoLan cannot run {type(self.model).__name__}, which has a sampler of its own.")
        self.twins = Twins(self.req_states)
        if self.num_speculative_steps:
            self._roll_priors_states_back()
        if not self.is_last_pp_rank:
            return
        tokenizer, drafts = cached_tokenizer_from_config(self.model_config), self.num_speculative_steps
        knows_positions = not (drafts and self.scheduler_config.async_scheduling)
        self.fusion = FusionState(self.twins, self.sampler, tokenizer, drafts, knows_positions)
        self.sampling: tuple[InputBatch, GrammarOutput | None] | None = None
        project = self.model_state.compute_sample_logits

        # The one point between the model's logits and the grammar mask. A logits processor would run too late.
        def compute_sample_logits(hidden_states: torch.Tensor) -> torch.Tensor:
            logits = project(hidden_states)
            if self.masked_token_ids is not None:
                logits.index_fill_(-1, self.masked_token_ids, -torch.inf)
            # Always float32, as fused logits are: the sampler's kernels would compile again for a second type.
            return (logits if self.sampling is None else self.fusion.fuse(logits, *self.sampling)).float()

        self.model_state.compute_sample_logits = compute_sample_logits  # type: ignore[method-assign]

    def _roll_priors_states_back(self) -> None:
        # Mamba and linear attention keep a state for each draft, and go on from that of the last one accepted.
        stock: Any = self.model_state.postprocess_state

        def postprocess_state(slots: torch.Tensor, counts: torch.Tensor | int, *args: Any) -> None:
            stock(slots, counts if isinstance(counts, int) else self.twins.accepted(slots, counts), *args)

        self.model_state.postprocess_state = postprocess_state  # type: ignore[method-assign, assignment]

    def add_requests(self, scheduler_output: SchedulerOutput) -> None:
        # New and resumed requests get their slots here.
        super().add_requests(scheduler_output)
        for new in scheduler_output.scheduled_new_reqs:
            self.twins.add(new, role := role_of(new.sampling_params))
            if self.is_last_pp_rank:
                self.fusion.add_request(new, role)

    def _remove_request(self, req_id: str) -> bool:
        # Finished and preempted requests lose them here.
        self.twins.remove(req_id)
        return super()._remove_request(req_id)

    def sample(
        self, hidden_states: torch.Tensor, input_batch: "InputBatch", grammar_output: GrammarOutput | None
    ) -> Any:
        # Sampling runs outside CUDA graphs, so the graphs need no change.
        self.sampling = input_batch, grammar_output
        result = super().sample(hidden_states, input_batch, grammar_output)
        self.sampling = None
        self.fusion.feed(result[0], input_batch)
        return result

    def postprocess_sampled(
        self,
        idx_mapping: torch.Tensor,
        sampled_tokens: torch.Tensor,
        num_sampled: torch.Tensor,
        num_rejected: torch.Tensor,
        query_start_loc: torch.Tensor | None = None,
        draft_tokens: torch.Tensor | None = None,
    ) -> None:
        # Every stage learns of new tokens here: the last at once, and the others later, with the next drafts.
        super().postprocess_sampled(
            idx_mapping, sampled_tokens, num_sampled, num_rejected, query_start_loc, draft_tokens
        )
        self.twins.pass_on(idx_mapping, sampled_tokens, num_sampled, draft_tokens)

    def sample_tokens(self, grammar_output: GrammarOutput | None) -> Any:
        # The next step's drafts are made near its end.
        state, result = self.execute_model_state, super().sample_tokens(grammar_output)
        if state is not None and self.num_speculative_steps and self.is_last_pp_rank:
            self.fusion.share_drafts(state.input_batch)
        return result


class WorkerExtension:
    """Named by `--worker-extension-cls`."""

    def init_worker_extension(self: Any) -> None:
        # vLLM calls this once the worker has built its runner, whose class depends on the platform.
        from vllm.v1.worker.gpu.model_runner import GPUModelRunner

        check_setup(self.vllm_config)
        runner = type(self.model_runner)
        if not issubclass(runner, GPUModelRunner):
            raise SetupError(f"NoLan needs vLLM's GPUModelRunner, and this platform uses {runner.__name__}.")
        self.model_runner.__class__ = type(f"Fusing{runner.__name__}", (FusingRunner, runner), {})
