"""NoLan decoding for vLLM. Importing the package loads neither torch nor vLLM."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nolan_vllm.frontend.offline import LLM

__all__ = ["LLM"]


def __getattr__(name: str) -> Any:
    if name == "LLM":
        return import_module("nolan_vllm.frontend.offline").LLM
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
