"""What `nolan eval` asks of the server."""

from typing import Any

import openai
from pydantic import BaseModel, Field, ValidationError

from nolan_client.connection import Connection, question
from nolan_client.errors import Problem
from nolan_eval.arms import Arm
from nolan_eval.tasks import Checked, Verdict


class Failure(Exception):
    """A request that gave no answer."""


class Refused(Failure):
    """The fault is in this request, so others may still succeed."""


class _Message(BaseModel):
    content: str | None = None


class _Removed(BaseModel):
    text: str
    objects: list[Verdict]


class _Report(Arm, frozen=True):
    objects: list[Verdict] = Field([])
    removed: list[_Removed] = Field([])


class _Choice(BaseModel):
    message: _Message
    finish_reason: str
    nolan: _Report


class _Completion(BaseModel):
    choices: list[_Choice] = Field(min_length=1)


class Model(BaseModel):
    id: str
    root: str | None = None  # where its weights came from
    fingerprint: str | None = None  # of all that decides its answers


class _Models(BaseModel):
    data: list[Model] = Field(min_length=1)


class Client(Connection):
    async def model(self, name: str | None) -> Model:
        """The first contact, so a wrong address or key fails at once."""
        try:
            listing = await self.sdk.with_options(max_retries=0, timeout=30).get("/models", cast_to=object)
            models = _Models.model_validate(listing).data
        except openai.APIError as error:
            raise Problem(self.describe(error)) from None
        except ValueError:
            raise Problem(f"{self.url} lists no models; give the address of `nolan serve` with --url") from None
        names = {model.id for model in models}
        plain = [model for model in models if model.id.rpartition(":")[0] not in names]  # not MODEL:mode
        if found := next((model for model in plain if name in (None, model.id)), None):
            return found
        raise Problem(f"--model must be one of {', '.join(model.id for model in plain)}, got {name!r}")

    async def _choice(self, image_url: str, prompt: str, fields: dict[str, Any]) -> _Choice:
        try:
            completion = await self.chat({"nolan_check": "off", **fields, "messages": question(image_url, prompt)})
            return _Completion.model_validate(completion).choices[0]
        except openai.APIError as error:
            refused = isinstance(error, openai.APIStatusError) and error.status_code in (400, 413, 422)
            raise (Refused if refused else Failure)(self.describe(error)) from None
        except ValueError as error:
            stock = isinstance(error, ValidationError) and error.errors()[0]["loc"][-1:] == ("nolan",)
            raise Failure("the server is not `nolan serve`" if stock else "the reply is no chat completion") from None

    async def applied(self, image_url: str, fields: dict[str, Any]) -> Arm:
        """What the server makes of these fields, with its defaults filled in."""
        report = (await self._choice(image_url, "Describe this image.", fields | {"max_tokens": 1})).nolan
        return Arm(mode=report.mode, gamma=report.gamma, cutoff=report.cutoff)

    async def answer(self, image_url: str, prompt: str, fields: dict[str, Any]) -> tuple[str, Checked | None]:
        choice = await self._choice(image_url, prompt, fields)
        if choice.finish_reason not in ("stop", "length"):
            raise Failure(f"the answer ended with {choice.finish_reason!r}")
        if choice.nolan.mode != fields["nolan_mode"]:
            raise Failure(f"asked for mode {fields['nolan_mode']}, and the server applied {choice.nolan.mode}")
        text, removed = choice.message.content or "", choice.nolan.removed
        verdicts = [*choice.nolan.objects, *(verdict for each in removed for verdict in each.objects)]
        checked = Checked(removed=[each.text for each in removed], verdicts=verdicts)
        return text, checked if "nolan_check" in fields else None
