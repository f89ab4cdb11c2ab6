"""How a sequence's role travels from the front end, through the scheduler, to the runner."""

from copy import copy

import msgspec
from vllm import SamplingParams

KEY = "nolan"  # in `SamplingParams.extra_args`


class Plain(msgspec.Struct, tag=True):
    """The request chose `off`. An image with no role at all is refused, so nothing decodes plainly by accident."""

    family: str = ""  # the same for all choices of a request that has several
    hidden: bool = False  # a question of the object check, which no metric counts


class Primary(msgspec.Struct, tag=True):
    mode: str
    gamma: float
    cutoff: float
    prior_prompt: list[int]
    prior_images: list[int] = []  # for a prior that sees the primary's images: where each starts in its prompt
    answered: int = 0  # how many tokens at the end of both prompts are a beam's answer so far
    family: str = ""


class Prior(msgspec.Struct, tag=True):
    primary_id: str


Role = Plain | Primary | Prior


def with_role(params: SamplingParams, role: Role) -> SamplingParams:
    params = copy(params)
    params.extra_args = {**(params.extra_args or {}), KEY: msgspec.json.encode(role)}
    return params


def role_of(params: SamplingParams | None) -> Role | None:
    """A role is bytes, which no JSON body can hold: a client cannot forge one, whatever route it finds."""
    value = (params.extra_args or {}).get(KEY) if params else None
    return msgspec.json.decode(value, type=Role) if isinstance(value, bytes) else None
