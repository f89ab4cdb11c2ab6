import csv
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nolan_client.errors import Problem
from nolan_eval.inputs.rows import read_rows

ROWS = [("a.jpg", "Is the café open, or “closed”?", "yes"), ("b.jpg", "How many?", "2")]
CSV = 'image,question,answer\na.jpg,"Is the café open, or “closed”?",yes\nb.jpg,How many?,2\n'
RECORDS = [
    {"id": 1, "image": "a.jpg", "text": ROWS[0][1], "label": "yes"},
    {"Image": "b.jpg", "question": "How many?", "answer": 2},
]
JSONL = "\n".join(json.dumps(record, ensure_ascii=False) for record in RECORDS)
SPREADSHEET = (
    "sep=;\n[Draft] questions;;\n;;\n;Answer ;File_Name;Question\n;yes;a.jpg;"
    + ROWS[0][1]
    + "\n;;;\n;2;b.jpg; How many?"
)


def read(folder, data):
    (folder / "q").write_bytes(data)
    problems = []
    return [row[1:] for row in read_rows(folder / "q", problems)], problems


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    "text",
    [CSV, SPREADSHEET, SPREADSHEET.replace(";", "\t"), JSONL, f"\n{JSONL}\n\n", json.dumps(RECORDS, indent=2)],
    ids=["csv", "spreadsheet", "tabs", "jsonl", "blank lines", "array"],
)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, text, newline, encoding):
    assert read(tmp_path, text.replace("\n", newline).encode(encoding)) == (ROWS, [])


@given(st.text(st.characters(categories=["L", "N", "P", "S", "Zs"]) | st.sampled_from(',;"\n'), min_size=1))
def test_any_question_survives_csv_and_jsonl(tmp_path_factory, text):
    row = {"image": "a.jpg", "question": f"Is {text}?", "answer": "no"}
    csv.writer(table := io.StringIO()).writerows([row.keys(), row.values()])
    for saved in (table.getvalue(), json.dumps(row, ensure_ascii=False)):
        assert read(tmp_path_factory.getbasetemp(), saved.encode()) == ([tuple(row.values())], [])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "has no questions"),
        ("image,question\na.jpg,Cat?", "no header row"),
        (CSV + "c.jpg,Red, or blue?,red", "line 4: more cells than the header"),
        (CSV + "c.jpg,Cat?", "line 4: no answer"),
        (CSV + 'c.jpg,"Cat?,yes\nd.jpg,Dog?,no', "no answer"),
        (f"# a note\n{JSONL}", "line 1: not one JSON object"),
        (f"{JSONL}\n3", "line 3: expected an object"),
        ('{"image": ["a", "b"], "text": "Cat?", "label": "no"}', "the image must be one value"),
        ('[{"image": ', "Expecting value"),
    ],
)
def test_a_fault_is_named(tmp_path, text, message):
    [problem] = read(tmp_path, text.encode())[1]
    assert message in problem


def test_a_workbook_is_not_taken_for_text(tmp_path):
    with pytest.raises(Problem, match="from a spreadsheet, as CSV"):
        read(tmp_path, b"PK\x03\x04\x14\x00\x06\x00")
