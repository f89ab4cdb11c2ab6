"""The two errors: a request that is refused, and a server that cannot start."""

import re

from vllm.exceptions import VLLMValidationError

NOT_A_CHAT = "this interface cannot apply NoLan to an image; send it as a chat message"
NO_FILES = "this server stores no files, so it has no file_id; send the file itself, in base64"
NO_FIX = "fix cannot edit an answer that must follow a schema, a grammar or a tool; set nolan_check to flag"
LARGE_SEED = "seed, plus one for each further choice, must fit a signed 64-bit number"


class SetupError(RuntimeError):
    """The engine could not keep NoLan's promises as it is configured."""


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


def shown(value: object) -> str:
    """A client's value, short enough for an error message."""
    text = ascii(value)
    return text if len(text) <= 60 else text[:57] + "..."
