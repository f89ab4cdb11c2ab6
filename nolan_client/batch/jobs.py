"""What a batch asks: a folder of images, or a file in OpenAI's batch format."""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from bs4.dammit import EncodingDetector, UnicodeDammit

from nolan_client.connection import USUAL, data_url, question
from nolan_client.errors import Problem, raise_all

SUFFIXES = "jpg jpeg jpe jfif png webp gif heic heif hif avif tif tiff bmp ppm pgm pbm jp2 pdf"
ROUTES = ("/v1/chat/completions", "/v1/responses", "/v1/completions", "/v1/check")


class Job(NamedTuple):
    name: str
    path: str  # the route
    source: Any  # an image's file, or a request's body


class Folder:
    key, columns = "image", ("image", "text", "error", "finish_reason", "unsupported")

    def __init__(self, folder: Path, text: str, fields: dict[str, Any]) -> None:
        self.folder, self.text, self.fields = folder, text, USUAL | fields

    def __iter__(self) -> Iterator[Job]:
        def fail(error: OSError) -> None:
            raise error

        for parent, folders, names in os.walk(self.folder, onerror=fail):
            folders[:] = sorted(name for name in folders if not name.startswith((".", "__MACOSX")))
            for file in (Path(parent, name) for name in sorted(names) if not name.startswith(".")):
                if file.suffix[1:].lower() in SUFFIXES.split():
                    name = os.fsencode(file.relative_to(self.folder)).decode(errors="backslashreplace")
                    yield Job(name, ROUTES[0], file)

    def body(self, job: Job) -> dict[str, Any]:
        return self.fields | {"messages": question(data_url(job.source.read_bytes(), job.name), self.text)}

    def row(self, job: Job, status: int, reply: Any) -> dict[str, Any]:
        if status != 200:
            return {"image": job.name, "error": reply["error"]["message"]}
        choice = reply["choices"][0]
        found = {name: choice["nolan"][name] for name in ("objects", "removed", "unchecked") if name in choice["nolan"]}
        text = choice["message"]["content"] or ""
        return {"image": job.name, "text": text, "finish_reason": choice["finish_reason"], **found}


class BatchFile:
    key, columns = "custom_id", ("custom_id", "text", "error")

    def __init__(self, path: Path, fields: dict[str, Any]) -> None:
        self.path, self.fields = path, fields

    def _lines(self) -> Iterator[str]:
        with self.path.open("rb") as file:
            _, marked = EncodingDetector.strip_byte_order_mark(file.read(4))
        with self.path.open(encoding=marked or "utf-8", errors="surrogateescape") as file:
            for line in file:
                data = line.removeprefix("\ufeff").encode(errors="surrogateescape")
                yield UnicodeDammit(data, ["utf-8", "cp1252"]).unicode_markup or ""

    def __iter__(self) -> Iterator[Job]:
        """It names every bad line once it has read them all."""
        problems, seen = [], set[str]()
        for number, line in enumerate(self._lines(), 1):
            try:
                if line.strip():
                    job = _job(json.loads(line), seen)
                    seen.add(job.name)
                    yield job
            except (ValueError, RecursionError) as error:
                problems.append(f"{self.path}, line {number}: {error}")
        raise_all(problems)

    def body(self, job: Job) -> dict[str, Any]:
        fields = dict(self.fields)
        if job.path == "/v1/responses" and "max_tokens" in fields:
            fields["max_output_tokens"] = fields.pop("max_tokens")
        return {name: value for name, value in (job.source | fields).items() if not name.startswith("stream")}

    def row(self, job: Job, status: int, reply: Any) -> dict[str, Any]:
        error = (
            None if status == 200 else {"code": str(reply["error"].get("code")), "message": reply["error"]["message"]}
        )
        response = {"status_code": status, "request_id": reply.get("id"), "body": reply}
        return {"id": f"batch_req_{job.name}", "custom_id": job.name, "response": response, "error": error}


def _job(line: Any, seen: set[str]) -> Job:
    if not (
        isinstance(line, dict) and isinstance(line.get("body"), dict) and type(line.get("custom_id")) in (str, int)
    ):
        raise ValueError("expected an object with custom_id, url and body")
    if (name := str(line["custom_id"])) in seen:
        raise ValueError(f"custom_id {name!r} is on an earlier line too")
    if (path := line.get("url", ROUTES[0])) not in ROUTES:
        raise ValueError(f"url must be one of {', '.join(ROUTES)}")
    return Job(name, path, line["body"])


def open_input(path: Path, text: str | None, fields: dict[str, Any]) -> Folder | BatchFile:
    if path.is_dir():
        return Folder(path, text or "Describe this image in detail.", fields)
    if not path.is_file():
        raise Problem(f"there is no folder or file at {path}")
    if text or path.suffix[1:].lower() in SUFFIXES.split():
        raise Problem("INPUT must be a folder of images, or a batch file with no QUESTION; for one image use nolan ask")
    return BatchFile(path, fields)
