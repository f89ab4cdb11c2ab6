"""A scripted server, for the faults that a real one will not show on demand, and a way to run the command."""

import json
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from types import SimpleNamespace

import pytest
from PIL import Image

from nolan_eval.cli import main

NAMES = ("model", "model:plus", "model:off")


class Handler(BaseHTTPRequestHandler):
    def reply(self, status, body):
        data = json.dumps(body).encode()
        self.send_response(status)
        for header in (("Content-Type", "application/json"), ("Content-Length", len(data)), ("Retry-After", 0.001)):
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(data)

    def do_GET(self):
        if self.server.key and self.headers["Authorization"] != f"Bearer {self.server.key}":
            return self.reply(401, {"error": "Unauthorized"})
        self.reply(200, {"data": [{"id": name, "fingerprint": self.server.fingerprint} for name in NAMES]})

    def do_POST(self):
        server, body = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        image, text = body.pop("messages")[0]["content"]
        request = SimpleNamespace(image=image["image_url"]["url"], prompt=text["text"], **body)
        answer = ""
        if request.max_tokens > 1:  # not a trial request
            server.requests.append(request)
            answer = server.script(request)
        if isinstance(answer, int):
            return self.reply(answer, {"error": {"message": "scripted \x1b[2J<b>fault</b>"}})
        mode, gamma = request.nolan_mode or server.mode, body.get("gamma") or server.gamma
        choice = {"message": {"content": answer}, "finish_reason": "abort" if answer is None else "stop"}
        if server.is_ours:
            choice["nolan"] = {"mode": mode, "gamma": 0 if mode == "off" else gamma, "cutoff": 0.1}
        self.reply(200, {"choices": [choice]})

    def log_message(self, *_):
        pass


class Scripted(ThreadingHTTPServer):
    """`script` maps a request to its answer, to an HTTP status, or to None for an aborted answer."""

    mode, gamma, key, is_ours, fingerprint = "plus", 0.8, None, True, None
    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url, self.requests, self.script = f"http://127.0.0.1:{self.server_port}", [], lambda request: "Yes."


@pytest.fixture
def scripted():
    with Scripted() as server:
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def images(tmp_path):
    """Eight small pictures, 0.png to 7.png, in the test's folder."""
    for index in range(8):
        Image.new("RGB", (32, 24), (index * 35, 200 - index * 25, 90)).save(tmp_path / f"{index}.png")
    return tmp_path


@pytest.fixture
def questions(images):
    """A cat in every picture and a dog in none."""
    rows = [f"{index}.png,Is there a {row}" for row in ("cat?,yes", "dog?,no") for index in range(8)]
    (images / "pets.csv").write_text("\n".join(["image,question,answer", *rows]))
    return images / "pets.csv"


@pytest.fixture
def nolan_eval(tmp_path, capsys, monkeypatch):
    """Runs the command in the test's folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("VLLM_API_KEY", raising=False)

    def run(command, *arguments):
        with pytest.raises(SystemExit) as stop:
            main([command, *map(str, arguments)])
        path = tmp_path / "nolan-eval" / f"{command}.json"
        results = json.loads(path.read_bytes()) if path.exists() else None
        out, err = capsys.readouterr()
        return SimpleNamespace(status=stop.value.code, out=out, err=err, results=results)

    return run
