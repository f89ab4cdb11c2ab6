import csv
import json
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.support.photos import NAMES, photo, question
from benchmarks.support.server import free_port
from nolan_client.batch import own_server
from nolan_client.batch.cli import main
from nolan_client.batch.jobs import Folder
from nolan_client.batch.output import Output
from tests.support.chat import ask, eventually


@pytest.fixture
def folder(tmp_path):
    (path := tmp_path / "photos" / "more").mkdir(parents=True)
    for name in NAMES:
        photo(name).resize((48, 32)).save(path / f"{name}.PNG")
    for name in ("broken.jpg", "notes.txt", "._hidden.jpg"):
        (path.parent / name).write_text("not an image")
    return path.parent


def rows(path):
    if path.suffix == ".csv":
        return list(csv.DictReader(path.read_bytes().decode("utf-8-sig").splitlines(keepends=True)))
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_a_folder_gets_a_row_an_image_and_a_killed_run_loses_and_doubles_none(tiny, folder, tmp_path):
    arguments = [str(folder), "What?", "--out", str(out := tmp_path / "out.jsonl"), "--url", tiny.url]
    arguments += ["--max-tokens", "30", "--mode", "plus"]
    with subprocess.Popen([Path(sys.executable).with_name("nolan"), "batch", *arguments, "--concurrency", "1"]) as run:
        eventually(lambda: out.exists() and out.read_text().count("\n") > 1)
        run.kill()
    out.write_bytes(out.read_bytes()[:-5])
    main(arguments)
    found = {row["image"]: row for row in rows(out)}
    assert len(found) == len(rows(out)) == len(NAMES) + 1 and "not an image" in found["broken.jpg"]["error"]
    expected = ask(tiny, question(photo("coffee").resize((48, 32)), "What?"), max_tokens=30, nolan_mode="plus")
    assert found["more/coffee.PNG"]["text"] == expected["text"]
    with pytest.raises(SystemExit, match="other settings"):
        main([*arguments, "--gamma", "2"])


def test_a_fault_of_the_whole_job_writes_no_row_and_no_other_file_is_harmed(tiny, folder, tmp_path):
    with pytest.raises(SystemExit, match="gamma must be"):
        main([str(folder), "--out", str(out := tmp_path / "out.jsonl"), "--url", tiny.url, "--gamma", "99"])
    assert not out.read_text()
    with pytest.raises(SystemExit, match="holds something other"):
        main([str(folder), "--out", str(folder / "notes.txt"), "--url", tiny.url])
    assert (folder / "notes.txt").read_text() == "not an image"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_openais_batch_file(tiny, tmp_path, encoding):
    bodies = {
        "/v1/chat/completions": {"messages": [{"role": "user", "content": "Caf\u00e9?"}], "temperature": 0},
        "/v1/responses": {"input": "Caf\u00e9?", "temperature": 0},
        "/v1/completions": {"prompt": "a", "top_p": 7},
    }
    lines = (
        json.dumps({"custom_id": url, "url": url, "body": body}, ensure_ascii=False) for url, body in bodies.items()
    )
    (source := tmp_path / "in.jsonl").write_text("\r\n".join(lines), encoding)
    for name in ("out.jsonl", "out.csv"):
        main([str(source), "--out", str(tmp_path / name), "--url", tiny.url, "--max-tokens", "4"])
    statuses = {row["custom_id"]: row["response"]["status_code"] for row in rows(tmp_path / "out.jsonl")}
    chat, _, response = sorted(rows(tmp_path / "out.csv"), key=lambda row: row["custom_id"])
    assert statuses == dict(zip(bodies, (200, 200, 400), strict=True))
    assert chat["text"] == response["text"] == ask(tiny, bodies[chat["custom_id"]]["messages"], max_tokens=4)["text"]


def test_in_csv_text_stays_text_wherever_a_kill_cuts_the_file(tmp_path):
    texts = {"=a.png": '=HYPERLINK("x")', "b.png": 'two\r\n"lines", \u732b', "'=a.png": " -1"}

    def resume(path):
        output = Output(path, Folder.key, Folder.columns, [])
        for name, text in texts.items():
            if not output.has(name):
                output.add({"image": name, "text": text})
        output.file.close()
        return path.read_bytes()

    whole = resume(path := tmp_path / "out.csv")
    assert [row["text"] for row in rows(path)] == ['\'=HYPERLINK("x")', texts["b.png"], "' -1"]
    for length in range(len(whole)):
        path.write_bytes(whole[:length])
        assert resume(path) == whole


def test_with_no_server_it_starts_one(tiny_model, folder, tmp_path, monkeypatch):
    monkeypatch.setattr(own_server, "DEFAULT_URL", url := f"http://127.0.0.1:{free_port()}")
    main(
        [
            str(folder),
            "--out",
            str(out := tmp_path / "out.csv"),
            "--url",
            url,
            "--model",
            tiny_model,
            "--max-tokens",
            "2",
        ]
    )
    assert sum(bool(row["finish_reason"]) for row in rows(out)) == len(NAMES)
