"""A short name for all that decides a model's answers, so that `nolan eval` knows when stored ones are stale."""

import json
from contextlib import suppress
from hashlib import sha256
from importlib.metadata import version
from pathlib import Path
from typing import Any

from huggingface_hub import try_to_load_from_cache
from vllm.platforms import current_platform

import nolan_vllm

LIBRARIES = ("vllm", "torch", "transformers", "pillow", "xgrammar")
# Flags that only place, guard or log the server. Any other may change an answer, as may those that vLLM adds later.
HARMLESS = ("host", "port", "uds", "api_key", "hf_token", "ssl_", "allow", "root_path", "shutdown_", "max_num_queued_")


def _digest(*values: Any) -> str:
    return sha256(json.dumps(values, sort_keys=True, default=str).encode()).hexdigest()[:16]


def _files(source: str, revision: str | None = None) -> Any:
    """A folder's files by size and time, or the commit of a model from the hub."""
    if (folder := Path(source)).exists():
        files = [folder] if folder.is_file() else sorted(path for path in folder.iterdir() if path.is_file())
        return [(path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in files]
    with suppress(ValueError):  # not a name of the hub's
        for name in ("config.json", "params.json"):
            if isinstance(cached := try_to_load_from_cache(source, name, revision=revision), str):
                return Path(cached).parent.name
    return source


class Fingerprints:
    """Files are looked at as they are loaded, since they may change later."""

    def __init__(self, state: Any) -> None:
        model, self.models = state.engine_client.model_config, state.openai_serving_models
        flags = {
            name: value
            for name, value in vars(state.args).items()
            if isinstance(value, str | int | float | list | dict)
            and not (name.startswith(HARMLESS) or "log" in name.split("_"))
        }
        code = sorted(path for path in Path(nolan_vllm.__file__).parent.rglob("*") if path.suffix in (".py", ".jinja"))
        self.base = _digest(
            flags,
            _files(model.model, model.revision),
            _files(model.tokenizer, model.tokenizer_revision),
            state.engine_client.renderer.chat_template_config.chat_template,
            [path.read_text() for path in code],
            [current_platform.device_type, model.dtype, *map(version, LIBRARIES)],
        )
        self.adapters: dict[str, tuple[Any, str]] = {}
        for name in self.models.lora_requests:
            self.of(name)

    def of(self, name: str) -> str:
        if (adapter := self.models.lora_requests.get(name)) is None:
            return self.base
        if name not in self.adapters or self.adapters[name][0] is not adapter:
            self.adapters[name] = adapter, _digest(self.base, _files(adapter.path))
        return self.adapters[name][1]
