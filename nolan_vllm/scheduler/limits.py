"""Requests that pass vLLM's own checks, and then end its engine or wait in it for ever."""

from vllm import SamplingParams
from vllm.config import SchedulerConfig
from vllm.v1.request import Request
from vllm.v1.worker.gpu.sample.logit_bias import (
    MAX_NUM_ALLOWED_TOKEN_IDS,
    MAX_NUM_LOGIT_BIAS_TOKENS,
    MAX_NUM_STOP_TOKEN_IDS,
)

from nolan_vllm.errors import LARGE_SEED, Refusal

MOST_PENALTY = 1e6  # the runner holds it as a float32, and divides by it


def check_limits(params: SamplingParams) -> None:
    """`params` are final here: they have the model's own stop tokens, and each choice's own seed."""
    lists = {
        "logit_bias": (params.logit_bias, MAX_NUM_LOGIT_BIAS_TOKENS, ""),
        "allowed_token_ids": (params.allowed_token_ids, MAX_NUM_ALLOWED_TOKEN_IDS, ""),
        "stop_token_ids": (
            params.all_stop_token_ids if params.min_tokens else None,
            MAX_NUM_STOP_TOKEN_IDS,
            " beside min_tokens, the model's own included",
        ),
    }
    for name, (tokens, most, when) in lists.items():
        if tokens and len(tokens) > most:
            raise Refusal(name, f"{name} may hold {most} tokens{when}, got {len(tokens)}")
    if not -(2**63) <= (params.seed or 0) < 2**63:
        raise Refusal("seed", LARGE_SEED)
    if not 1 / MOST_PENALTY <= params.repetition_penalty <= MOST_PENALTY:
        raise Refusal("repetition_penalty", f"repetition_penalty must be from {1 / MOST_PENALTY:g} to {MOST_PENALTY:g}")


def check_images_fit(request: Request, config: SchedulerConfig) -> None:
    """An image that may not be split needs a step that holds it whole."""
    steps = (config.long_prefill_token_threshold, config.max_num_scheduled_tokens, config.max_num_batched_tokens)
    longest = max((image.mm_position.length for image in request.mm_features), default=0)
    if config.disable_chunked_mm_input and longest > (most := min(filter(None, steps))):
        flags = "--long-prefill-token-threshold, --max-num-scheduled-tokens"
        raise Refusal("messages", f"an image takes {longest} tokens, and this server reads {most} at once ({flags})")
