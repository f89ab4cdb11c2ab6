"""Every answer, written as it arrives, under a key for all that shaped it. So no request is ever sent twice."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from nolan_client.errors import Problem

FORMAT, VERSION = "nolan-eval-answers", 1


def check_format(path: Path, text: bytes, name: str, version: int) -> None:
    """`text` is the JSON object that carries a stored file's format and version."""
    try:
        header = json.loads(text)
        found = header["version"] if header["format"] == name else None
    except (ValueError, LookupError, TypeError):
        found = None
    if found is None:
        raise Problem(f"{path} is not a {name} file")
    if found != version:
        raise Problem(f"{path} has format version {found!r}, and this release reads {version}; upgrade nolan-vllm")


class Journal:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.answers: dict[str, str] = {}
        self.checked: dict[str, Any] = {}  # what the object check found
        lines = path.read_bytes().splitlines(keepends=True) if path.exists() else []
        if not lines:
            self._append(json.dumps({"format": FORMAT, "version": VERSION}))
            return
        check_format(path, lines[0], FORMAT, VERSION)
        for line in lines[1:]:
            with suppress(ValueError, LookupError, TypeError):  # cut short by a kill: that request is sent again
                entry = json.loads(line)
                self.answers[entry["key"]] = entry["text"]
                self.checked[entry["key"]] = entry.get("checked")
        if not lines[-1].endswith(b"\n"):
            self._append("")

    def _append(self, line: str) -> None:
        with self.path.open("a", encoding="utf-8") as file:
            file.write(line + "\n")

    def add(self, key: str, text: str, **about: Any) -> None:
        self._append(json.dumps({"key": key, **about, "text": text}))
        self.answers[key], self.checked[key] = text, about.get("checked")
