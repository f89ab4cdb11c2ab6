"""A loopback site for image URLs that are huge, slow, or busy at first."""

import random
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from typing import Any

from benchmarks.support.photos import fresh_jpeg

ALLOWED = ("--nolan-allow-hosts", "127.0.0.1")
PHOTO = fresh_jpeg(random.Random(0))
HUGE = PHOTO.ljust(47 << 20, b"\0")
_seen: set[str] = set()


class Files(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        kind, is_first = self.path.split("/")[1], self.path not in _seen
        _seen.add(self.path)
        if kind == "busy" and is_first:
            return self.send_error(503)
        with suppress(ConnectionError):
            self.send_response(200)
            self.end_headers()
            while kind == "slow":
                self.wfile.write(b"\0")
                time.sleep(1)
            self.wfile.write(HUGE if kind == "huge" else PHOTO)

    def log_message(self, *_: Any, **__: Any) -> None:
        pass


class Site(ThreadingHTTPServer):
    request_queue_size = 128


@contextmanager
def site() -> Iterator[str]:
    """Its address. Paths begin with /huge/, /slow/ or /busy/."""
    with Site(("127.0.0.1", 0), Files) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()
