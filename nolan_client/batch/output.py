"""The file of answers. Each row is written as it arrives, so the file is also the record of what is done."""

import csv
import fcntl
import io
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from nolan_client.errors import Problem

FORMULA = ("=", "+", "-", "@", "'", "\uff1d")


def _cell(text: str) -> str:
    """A spreadsheet would run some texts. The mark that stops it is doubled too, so that no two texts become one."""
    text = text.encode(errors="backslashreplace").decode()
    return f"'{text}" if text.lstrip().startswith(FORMULA) or text.startswith(("\t", "\r")) else text


def _flat(row: dict[str, Any]) -> dict[str, Any]:
    if "response" not in row:
        found = [*row.get("objects", ()), *(each for gone in row.get("removed", ()) for each in gone["objects"])]
        absent = dict.fromkeys(each["name"] for each in found if each["supported"] is False)
        return row | {"unsupported": "; ".join([*absent, *["(not all checked)"] * bool(row.get("unchecked"))])}
    body = row["response"]["body"]
    texts = [each.get("text") or each.get("message", {}).get("content") for each in body.get("choices", ())]
    texts += [
        part.get("text") for item in body.get("output", ()) if item["type"] == "message" for part in item["content"]
    ]
    if row["error"]:
        return row | {"error": row["error"]["message"]}
    return row | {"text": texts[0] if len(texts) == 1 and texts[0] is not None else json.dumps(body)}


class Output:
    def __init__(self, path: Path, key: str, columns: Sequence[str], settings: Any) -> None:
        """`settings` is what shapes the answers. A file that holds others' is never added to."""
        self.path, self.key, self.columns, self.is_csv = path, key, columns, path.suffix.lower() == ".csv"
        path.parent.mkdir(parents=True, exist_ok=True)
        self.file = path.open("a+b")
        try:
            fcntl.flock(self.file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Problem(f"another run is writing {path}") from None
        note = path.with_name(f".{path.name}.settings")
        if not self.file.tell():
            note.write_text(json.dumps(settings))
        elif note.exists() and json.loads(note.read_text()) != settings:
            raise Problem(f"{path} holds answers to another question or other settings; name another --out")
        self.done: set[str] = set()
        end = 0
        for record in self._records():
            self._note(record, is_first=not end)
            end += len(record)
        if not end and self.file.tell() and not note.exists():
            raise self._foreign()
        self.file.truncate(end)  # a row that a kill cut short
        if self.is_csv and not end:
            self._write("\ufeff" + ",".join(columns) + "\r\n")  # the mark tells Excel that it is UTF-8

    def _records(self) -> Iterator[bytes]:
        self.file.seek(0)
        record = b""
        for line in self.file:
            record += line
            if record.endswith(b"\n") and not (self.is_csv and record.count(b'"') % 2):
                yield record
                record = b""

    def _foreign(self) -> Problem:
        return Problem(f"{self.path} holds something other than this job's answers; name another --out")

    def _note(self, record: bytes, is_first: bool) -> None:
        try:
            if not self.is_csv:
                row = json.loads(record)
                self.done.add(row[self.key if row.keys() & {"text", "error"} else ""])
                return
            csv.field_size_limit(2**31 - 1)
            cells = next(csv.reader(io.StringIO(record.decode("utf-8-sig"), newline="")))
            if not is_first:
                self.done.add(cells[0])
            elif cells != list(self.columns):
                raise self._foreign()
        except (ValueError, LookupError, AttributeError, TypeError, csv.Error):
            raise self._foreign() from None

    def has(self, name: str) -> bool:
        return (_cell(name) if self.is_csv else name) in self.done

    def add(self, row: dict[str, Any]) -> None:
        if self.is_csv:
            flat = _flat(row)
            csv.writer(line := io.StringIO()).writerow(_cell(flat.get(name) or "") for name in self.columns)
            self._write(line.getvalue())
        else:
            self._write(json.dumps(row) + "\n")

    def _write(self, text: str) -> None:
        self.file.write(text.encode())
        self.file.flush()
