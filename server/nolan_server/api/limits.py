"""What a request may ask of the engine, where `n` multiplies it."""

from typing import Any

import msgspec
from vllm import SamplingParams

from nolan_server.media.sending import Sender, pixel_bytes
from nolan_server.middleware.memory import claim
from nolan_vllm.errors import LARGE_SEED, Refusal

MOST_SETTINGS_BYTES = 32 * 2**20
MOST_GRAMMAR_BYTES = 128 * 2**10
MOST_LOGPROBS = 2_000_000
MOST_COPIED_PIXEL_BYTES = 512 * 2**20


def check_cost(prompt: Any, params: SamplingParams, choices: int, sender: Sender) -> None:
    """Each choice is a request of its own to the engine, with a copy of everything."""
    try:
        settings = len(msgspec.msgpack.encode(params))
    except (OverflowError, UnicodeError):
        raise Refusal("body", "a number in the request does not fit 64 bits, or a text is not Unicode") from None
    # The engine would refuse only the later choices, once the stream had begun.
    if (params.seed or 0) + params.n > 2**63:
        raise Refusal("seed", LARGE_SEED)
    if settings * choices > MOST_SETTINGS_BYTES:
        raise Refusal("n", f"stop strings and other settings are too long for {choices} choices; ask for fewer")
    if len(msgspec.msgpack.encode(params.structured_outputs)) > MOST_GRAMMAR_BYTES:
        raise Refusal("response_format", f"a schema or grammar may take {MOST_GRAMMAR_BYTES >> 10} KiB; simplify it")
    rows = ((params.num_logprobs, params.max_tokens), (params.prompt_logprobs, len(prompt.get("prompt_token_ids", ()))))
    if (choices - 1) * sum((width + 1) * (count or 0) for width, count in rows if width is not None) > MOST_LOGPROBS:
        raise Refusal("n", f"{choices} choices could have over {MOST_LOGPROBS} logprobs; lower n or max_tokens")
    copied = (size := pixel_bytes(prompt)) * (sender.copies(size, params.n) - 1)
    if copied > MOST_COPIED_PIXEL_BYTES:
        raise Refusal("n", f"the images are too large for {choices} choices; ask for fewer")
    claim.get().add_pixels(copied)
