"""What a request asks for, and the decoding that it resolves to. The server and the offline API share both."""

import re
from typing import Any

from pydantic import BaseModel, Field, model_validator
from vllm.exceptions import VLLMValidationError

from nolan_vllm.modes import DEFAULT_MODE, MAX_GAMMA, MODES


class Refusal(VLLMValidationError):
    """Bad input. `parameter` names the field, and the server answers 400."""

    def __init__(self, parameter: str, message: str) -> None:
        super().__init__(message, parameter=parameter)

    def __str__(self) -> str:
        return str(self.args[0])

    def packed(self) -> str:
        """Only an error's text gets from the engine to the front end, so the parameter travels in it."""
        return f"[{self.parameter}] {self}"


def unpacked(error: Exception) -> Exception:
    """The refusal that the engine packed into `error`, or else `error`."""
    match = isinstance(error, VLLMValidationError) and re.fullmatch(r"\[(\w+)\] (.*)", str(error))
    return Refusal(*match.groups()) if match else error


class Decoding(BaseModel, frozen=True):
    """What is really applied."""

    mode: str
    gamma: float
    cutoff: float


OFF = Decoding(mode="off", gamma=0, cutoff=0)


def shown(value: object) -> str:
    """A client's value, short enough for an error message."""
    text = ascii(value)
    return text if len(text) <= 60 else text[:57] + "..."


def _check_range(name: str, value: object, top: float) -> None:
    if isinstance(value, bool) or not isinstance(value, int | float | None):
        raise Refusal(name, f"{name} must be a number between 0 and {top:g}, got {shown(value)}")
    if value is not None and not 0 <= value <= top:
        raise Refusal(name, f"{name} must be between 0 and {top:g}, got {shown(value)}")


class Fields(BaseModel):
    """NoLan's request fields. Null means the default."""

    nolan_mode: str | None = Field(
        None, description="How to decode a request that has an image.", json_schema_extra={"enum": [*MODES, None]}
    )
    gamma: float | None = Field(
        None, ge=0, le=MAX_GAMMA, description="How hard to push away from the text-only prediction. 0 means off."
    )
    nolan_cutoff: float | None = Field(
        None,
        ge=0,
        le=1,
        description="A token under this share of the likeliest one's probability, with the image, is not chosen. "
        "0 gives the paper's exact rule.",
    )
    nolan_trace: bool | None = Field(None, description="Report how much the image mattered to each token.")

    @model_validator(mode="before")
    @classmethod
    def _check_nolan_fields(cls, body: Any) -> Any:
        if not isinstance(body, dict):
            return body
        known = Fields.model_fields
        for name in body:
            if name.lower().startswith("nolan") and name not in known:
                raise Refusal(name[:60], f"unknown field {shown(name)}; NoLan's fields are {', '.join(known)}")
        if (mode := body.get("nolan_mode")) not in (*MODES, None):
            raise Refusal("nolan_mode", f"nolan_mode must be one of {', '.join(MODES)}, got {shown(mode)}")
        _check_range("gamma", body.get("gamma"), MAX_GAMMA)
        _check_range("nolan_cutoff", body.get("nolan_cutoff"), 1)
        if not isinstance(trace := body.get("nolan_trace"), bool | None):
            raise Refusal("nolan_trace", f"nolan_trace must be true or false, got {shown(trace)}")
        return body

    def decoding(self, defaults: "Fields | None" = None) -> Decoding:
        """The decoding for a request with an image. A server's `defaults` never turn off what a request asks for."""
        given = defaults or Fields.model_validate({})
        server_is_off = given.nolan_mode == "off" or given.gamma == 0
        if self.nolan_mode == "off" or self.gamma == 0 or (server_is_off and not (self.nolan_mode or self.gamma)):
            return OFF
        mode = self.nolan_mode or (given.nolan_mode if given.nolan_mode != "off" else None) or DEFAULT_MODE
        cutoff = next(c for c in (self.nolan_cutoff, given.nolan_cutoff, MODES[mode].cutoff) if c is not None)
        return Decoding(mode=mode, gamma=self.gamma or given.gamma or MODES[mode].gamma, cutoff=cutoff)
