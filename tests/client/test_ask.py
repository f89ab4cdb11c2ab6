"""`nolan ask`, against a real server."""

import io
import json
import os
import pty
import re
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.support.photos import encoded, photo, question
from benchmarks.support.server import free_port
from nolan_client.ask import Answer, main
from tests.support.chat import ask

NOLAN = Path(sys.executable).with_name("nolan")
PICTURE = encoded(photo("chelsea").resize((90, 60)))
MESSAGES = question(PICTURE, "Whose cat?")
UNRULY = "[red]a\x1b]0;title\x07 b\rc"


@pytest.fixture
def arguments(tmp_path, monkeypatch):
    for name in ("FORCE_COLOR", "NO_COLOR", "TTY_COMPATIBLE", "VLLM_API_KEY"):
        monkeypatch.delenv(name, raising=False)
    (picture := tmp_path / "cat.png").write_bytes(PICTURE)
    return [str(picture), "Whose cat?", "--max-tokens", "6"]


@contextmanager
def gateway(reply):
    """The address of a server that answers with `reply(headers, body)`: a status and a text."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            status, text = reply(self.headers, json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(status)
            self.end_headers()
            self.wfile.write(text.encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def relayed(server, body):
    response = server.http.post("/v1/chat/completions", json=body)
    return response.status_code, response.text


def failure(*argv):
    with pytest.raises(SystemExit) as caught:
        main(list(argv))
    return caught.value.code


def on_a_terminal(*argv):
    ours, theirs = pty.openpty()
    env, output = os.environ | {"TERM": "xterm-256color", "COLUMNS": "120"}, b""
    with subprocess.Popen([NOLAN, "ask", *argv], stdout=theirs, env=env) as process:
        os.close(theirs)
        with os.fdopen(ours, "rb", buffering=0) as screen, suppress(OSError):  # Linux ends a terminal with EIO
            while data := screen.read(4096):
                output += data
    assert process.returncode == 0
    return output.decode()


def test_a_pipe_gets_the_answer_alone_and_no_heavy_import(tiny, arguments):
    command = [sys.executable, "-X", "importtime", NOLAN, "ask", *arguments, "--url", tiny.url]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert result.stdout == ask(tiny, MESSAGES, max_tokens=6)["text"].strip() + "\n"
    assert "cut off at the token limit" in result.stderr
    imported = set(re.findall(r"\| +(\w+)$", result.stderr, re.MULTILINE))
    assert "openai" in imported
    assert not imported & {"vllm", "torch"}


@pytest.mark.lora
def test_json_has_both_sides_with_what_the_flags_asked_for(tiny, arguments, capsys, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(PICTURE)))
    flags = ["--json", "--compare", "--model", "adapter", "--mode", "base", "--gamma", "2", "--cutoff", "0"]
    main(["-", *arguments[1:], "--url", f"{tiny.url}/v1/", *flags])
    printed = json.loads(capsys.readouterr().out)
    fields = {"model": "adapter", "gamma": 2, "nolan_cutoff": 0, "max_tokens": 6, "nolan_trace": True}
    for side, mode in {"off": "off", "nolan": "base"}.items():
        expected = ask(tiny, MESSAGES, nolan_mode=mode, **fields)
        tokens = [pytest.approx(entry, abs=1e-3) for entry in expected["trace"]]
        assert printed[side] == expected["nolan"] | {
            "text": expected["text"],
            "finish_reason": "length",
            "tokens": tokens,
            "check": None,
            **{name: [] for name in ("objects", "removed", "unchecked")},
        }


def test_a_terminal_gets_both_sides_in_colour_and_obeys_nothing_that_the_model_says(tiny, arguments, capsys):
    forced = {"structured_outputs": {"regex": re.escape(UNRULY)}, "max_tokens": 99}
    with gateway(lambda _, body: relayed(tiny, body | forced)) as url:
        output = on_a_terminal(*arguments, "--url", url)
        main([*arguments, "--url", url])
    escaped = r"[red]a\x1b]0;title\x07 b\rc"
    assert capsys.readouterr().out == escaped + "\n"
    *_, titles, texts, _, legend, hint = output.splitlines()
    assert re.search("Plain decoding.*With NoLan", titles)
    assert re.sub(r"\x1b\[[\d;]*m", "", texts).split() == escaped.split() * 2
    assert texts.startswith(escaped)
    shades = set(re.findall(r"48;5;\d+", texts))
    assert shades
    assert shades <= set(re.findall(r"48;5;\d+", legend))
    assert "a hint, not a verdict" in hint


@given(st.lists(st.tuples(st.text(" \nab<", max_size=3), st.booleans())))
def test_shading_never_changes_the_text(tokens):
    text = "".join(token for token, in_text in tokens if in_text)
    answer = Answer(text, tokens=[{"token": token, "divergence": 1} for token, _ in tokens])
    assert "".join(piece for piece, _ in answer.pieces()) == text.strip()


def test_the_key_comes_from_the_flag_or_the_environment(tiny, arguments, capsys, monkeypatch):
    def guard(headers, body):
        return relayed(tiny, body) if headers["Authorization"] == "Bearer s3cret" else (401, "")

    with gateway(guard) as url:
        assert "Set VLLM_API_KEY" in failure(*arguments, "--url", url)
        monkeypatch.setenv("VLLM_API_KEY", "s3cret")
        main([*arguments, "--url", url])
        assert capsys.readouterr().out.strip()
        assert "valid API key" in failure(*arguments, "--url", url, "--api-key", "wrong")
        assert "ASCII" in failure(*arguments, "--url", url, "--api-key", "s3cret…")


def test_the_servers_refusal_is_passed_on(tiny, arguments):
    assert "gamma must be between 0 and 10, got 11" in failure(*arguments, "--url", tiny.url, "--gamma", "11")


def test_a_missing_server_or_picture_is_named(arguments, tmp_path):
    url = f"http://127.0.0.1:{free_port()}"
    assert re.search(f"no server answers at {url}.*nolan serve", failure(*arguments, "--url", url))
    for wrong in (url.removeprefix("http://"), f"{url}000", f"{url}x"):
        assert "--url must look like" in failure(*arguments, "--url", wrong)
    assert "nowhere.png: No such file" in failure(str(tmp_path / "nowhere.png"), "Why?", "--url", url)
    (tmp_path / "empty.png").touch()
    assert "empty.png is empty" in failure(str(tmp_path / "empty.png"), "Why?", "--url", url)


@pytest.mark.parametrize(
    ("status", "text", "words"),
    [
        (502, "<h1>Bad Gateway</h1>", "answered 502 Bad Gateway"),
        (200, ": keep-alive\n\n", "broke off"),
        (200, 'data: {"error": {"message": "it \\u001b died"}}\n\n', r"failed: it \x1b died"),
        (200, 'data: {"choices": [{"delta": {"content": "a"}}]}\n\n', "does not decode with NoLan"),
    ],
)
def test_a_broken_answer_is_a_failure(arguments, status, text, words):
    with gateway(lambda *_: (status, text)) as url:
        assert words in failure(*arguments, "--url", url)
