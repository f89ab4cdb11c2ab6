"""Speculative decoding: both halves of a pair verify the same drafts in one step, and roll back together."""

from collections.abc import Iterator, Mapping

from vllm.v1.core.sched.output import SchedulerOutput
from vllm.v1.outputs import ModelRunnerOutput

from nolan_vllm.scheduler.pair import Pair


def equalize(step: SchedulerOutput, pairs: Mapping[str, Pair]) -> None:
    """The budget clips each half alone. Taking drafts back is safe this late, as they are never in the prefix cache."""
    drafts, admitted = step.scheduled_spec_decode_tokens, {new.req_id for new in step.scheduled_new_reqs}
    for pair in {pairs[key] for key in drafts if key in pairs}:
        halves = pair.primary.request_id, pair.prior.request_id
        # On admission vLLM only pads with drafts that it is sure to reject.
        kept = min(len(drafts.get(key, ())) for key in halves) if admitted.isdisjoint(halves) else 0
        for key in drafts.keys() & halves:
            step.num_scheduled_tokens[key] -= len(drafts[key]) - kept
            step.total_num_scheduled_tokens -= len(drafts[key]) - kept
            drafts[key] = drafts[key][:kept]
            if not kept:
                del drafts[key]


def rejections(
    step: SchedulerOutput, result: ModelRunnerOutput, pairs: Mapping[str, Pair]
) -> Iterator[tuple[Pair, int]]:
    """vLLM counts a sequence's rejected drafts from its new tokens, and a prior has none."""
    if drafts := step.scheduled_spec_decode_tokens:
        for key, tokens in zip(result.req_ids, result.sampled_token_ids, strict=False):
            # A prior that was preempted since that step has nothing left to roll back.
            if tokens and key in drafts and (pair := pairs.get(key)) and not pair.prior.num_stale_output_tokens:
                yield pair, len(drafts[key]) + 1 - len(tokens)
