"""Question files, as CSV, JSONL or a JSON array, read into rows of image, question and answer."""

import csv
import io
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from bs4 import UnicodeDammit

from nolan_client.errors import Problem

# Each column's names, best first.
COLUMNS = {
    "image": ("image", "image path", "image file", "file name", "filename", "file"),
    "question": ("question", "text", "prompt"),
    "answer": ("answer", "label", "expected answer", "expected", "transcription"),
}

Records = Iterator[tuple[str, Any]]  # a place in the file, and its record or what is wrong with it


class Row(NamedTuple):
    place: str
    image: str
    question: str
    answer: str


def read_text(path: Path) -> str:
    text = UnicodeDammit(path.read_bytes(), user_encodings=["utf-8", "cp1252"]).unicode_markup  # a BOM wins
    if text is None or "\0" in text:
        raise Problem(f"{path} is not text; save it as UTF-8 (from a spreadsheet, as CSV)")
    return io.StringIO(text, newline=None).read()


def read_rows(path: Path, problems: list[str], question: str | None = None, objects: bool = False) -> list[Row]:
    """The good rows. Each bad one adds a line to `problems`.

    With a `question`, rows need none of their own. With `objects`, an answer may be a JSON object.
    """
    text = read_text(path)
    rows, known = [], len(problems)
    try:
        for place, record in _records(text, [name for name in COLUMNS if name != "question" or not question]):
            try:
                rows.append(Row(f"{path}, {place}", *_cells(record, question, objects)))
            except ValueError as error:
                problems.append(f"{path}, {place}: {error}")
    except (ValueError, csv.Error) as error:
        problems.append(f"{path}: {error}")
    if not rows and len(problems) == known:
        problems.append(f"{path} has no questions")
    return rows


def _records(text: str, columns: list[str]) -> Records:
    """The content tells the format, as POPE's own JSONL files are named .json."""
    if re.match(r"\s*\[\s*[{\]]", text):
        return _json_array(text)
    is_lines = not text.strip() or re.search(r'^ *{\s*".*":', text, re.MULTILINE)
    return _json_lines(text) if is_lines else _csv(text, columns)


def _name(header: str) -> str:
    return " ".join(header.replace("_", " ").lower().split())


def _cells(record: Any, question: str | None, objects: bool) -> Iterator[str]:
    if isinstance(record, ValueError):
        raise record
    if not isinstance(record, dict):
        raise ValueError("expected an object with image, question and answer")
    named = {_name(key): value for key, value in record.items()}
    for column, names in COLUMNS.items():
        value = next((named[name] for name in names if name in named), None)
        if column == "question":
            value = value or question
        if column == "answer" and objects and isinstance(value, dict):
            value = json.dumps(value, ensure_ascii=False)
        if isinstance(value, list | dict):
            raise ValueError(f"the {column} must be one value, got {value!r:.60}")
        if value is None or not str(value).strip():
            raise ValueError(f"no {column}")
        yield str(value).strip()


def _json_lines(text: str) -> Records:
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip():
            try:
                yield f"line {number}", json.loads(line)
            except json.JSONDecodeError as error:
                yield f"line {number}", ValueError(f"not one JSON object ({error.msg}, column {error.colno})")


def _json_array(text: str) -> Records:
    return ((f"item {number}", record) for number, record in enumerate(json.loads(text), 1))


def _is_header(cells: list[str], columns: list[str]) -> bool:
    return all({_name(cell) for cell in cells} & set(COLUMNS[column]) for column in columns)


def _csv(text: str, columns: list[str]) -> Records:
    """The header tells both the delimiter and where the table starts."""
    for delimiter in ",;\t|":
        table = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        if header := next((cells for cells in table if _is_header(cells, columns)), None):
            break
    else:
        raise ValueError(f"found no header row with the columns {', '.join(columns[:-1])} and answer")
    for cells in table:
        if any(cell.strip() for cell in cells[len(header) :]):
            yield f"line {table.line_num}", ValueError(f"more cells than the header; quote any that has {delimiter!r}")
        elif any(cell.strip() for cell in cells) and cells != header:
            yield f"line {table.line_num}", dict(zip(header, cells, strict=False))
