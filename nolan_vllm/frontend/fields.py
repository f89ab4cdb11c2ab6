"""What a request asks for, and the decoding that it resolves to. The server and the offline API share both."""

from typing import Any

from pydantic import BaseModel, Field, model_validator

from nolan_vllm.errors import Refusal, shown
from nolan_vllm.method.conversation import Message, count_images
from nolan_vllm.method.modes import CHECKS, DEFAULT_MODE, MAX_GAMMA, MODES


class Decoding(BaseModel, frozen=True):
    mode: str
    gamma: float
    cutoff: float

    def applied_to(self, messages: list[Message]) -> "Decoding":
        return self if count_images(messages) else OFF


OFF = Decoding(mode="off", gamma=0, cutoff=0)
CHOICES = {"nolan_mode": tuple(MODES), "nolan_check": CHECKS}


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
    nolan_check: str | None = Field(
        None,
        description="Check the answer's objects against the picture. flag lists them with a verdict. "
        "fix also holds back each sentence that names an unsupported one.",
        json_schema_extra={"enum": [*CHECKS, None]},
    )

    @model_validator(mode="before")
    @classmethod
    def _check_nolan_fields(cls, body: Any) -> Any:
        if not isinstance(body, dict):
            return body
        known = Fields.model_fields
        for name in body:
            if name.lower().startswith("nolan") and name not in known:
                raise Refusal(name[:60], f"unknown field {shown(name)}; NoLan's fields are {', '.join(known)}")
        for name, values in CHOICES.items():
            if body.get(name) not in (*values, None):
                raise Refusal(name, f"{name} must be one of {', '.join(values)}, got {shown(body[name])}")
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
