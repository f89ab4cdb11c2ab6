"""The address rule is tested as a function. Every connection goes to a mock of our own, on loopback."""

import asyncio
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from hypothesis import given
from hypothesis import strategies as st
from vllm.connections import MediaRequestDownloadBudget

from benchmarks.support.photos import encoded, photo
from nolan_server.media.download import download, is_public
from nolan_server.options import Options
from nolan_vllm.errors import Refusal
from tests.server.media.test_guard import about
from tests.support.chat import refusal

PNG = encoded(photo("coffee").resize((96, 64)))
SIGNED = "/a%2Fb%7E%3a?key=x%2Fy%3D%3d&list=%2C+%20"
OPTIONS = Options(allow_hosts="localhost", max_download_mb=1)
PRIVATE = ["0.0.0.0/8", "10.0.0.0/8", "100.64.0.0/10", "127.0.0.0/8", "169.254.0.0/16", "172.16.0.0/12"]
PRIVATE += ["192.0.0.0/24", "192.168.0.0/16", "198.18.0.0/15", "224.0.0.0/3", "168.63.129.16/32"]


@given(st.one_of([st.ip_addresses(network=network) for network in PRIVATE]))
def test_a_private_address_is_private_however_ipv6_wraps_it(ip):
    groups = f"{ip.packed[:2].hex()}:{ip.packed[2:].hex()}"
    assert not any(map(is_public, [str(ip), f"::ffff:{ip}", f"::{ip}", f"64:ff9b::{ip}", f"2002:{groups}::"]))


@pytest.mark.parametrize("address", ["::", "::1", "fe80::1", "fd00:ec2::254", "fec0::1", "ff0e::1", "2001::1"])
def test_local_ipv6_is_private(address):
    assert not is_public(address)


@pytest.mark.parametrize("address", ["93.184.215.14", "2606:2800:21f::1", "64:ff9b::93.184.215.14"])
def test_a_public_address_is_public(address):
    assert is_public(address)


class Mock(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.seen.append(self.path)
        self.server.agent = self.headers["User-Agent"]
        port = self.server.server_port
        moves = {
            "/moved": "/photo",
            "/loop": "/loop",
            "/sign": SIGNED,
            "/inward": f"http://127.0.0.1:{port}/secret",
            "/file": "file:///x",
        }
        if self.path == "/slow":
            self.server.done.wait()
            return
        if self.path == "/down" or (self.path == "/busy" and self.server.seen.count(self.path) == 1):
            return self.send_error(503)
        self.send_response(302 if self.path in moves else 404 if self.path == "/gone" else 200)
        self.send_header("Location", moves.get(self.path, ""))
        self.end_headers()
        self.wfile.write(b"x" * (2**20 + 1) if self.path == "/huge" else PNG)

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def mock():
    with ThreadingHTTPServer(("127.0.0.1", 0), Mock) as server:
        server.seen, server.done = [], threading.Event()
        threading.Thread(target=server.serve_forever).start()
        yield server
        server.done.set()
        server.shutdown()


def fetch(mock, path, options=OPTIONS, budget=None):
    return asyncio.run(
        download(
            f"http://localhost:{mock.server_port}{path}",
            options,
            lambda _: None,
            budget or MediaRequestDownloadBudget(),
        )
    )


def test_a_named_host_is_fetched_through_a_redirect(mock):
    assert fetch(mock, "/moved") == PNG


@pytest.mark.parametrize(
    ("path", "reason"),
    [
        ("/inward", "not a public"),
        ("/file", "not http"),
        ("/loop", "more than 5"),
        ("/huge", "over 1 MiB"),
        ("/gone", "404"),
        ("/down", "503"),
    ],
)
def test_a_bad_download_names_its_cause(mock, path, reason):
    with pytest.raises(Refusal, match=reason):
        fetch(mock, path)
    assert "/secret" not in mock.seen


@pytest.mark.parametrize("path", [SIGNED, "/sign"])
def test_a_signed_url_arrives_as_it_was_written_from_a_named_program(mock, path):
    assert fetch(mock, path) == PNG and mock.seen[-1] == SIGNED and mock.agent.startswith("nolan-vllm/")


def test_spaces_and_accents_are_escaped(mock):
    assert fetch(mock, "/my café.png") == PNG and mock.seen[-1] == "/my%20caf%C3%A9.png"


def test_a_passing_fault_is_tried_again(mock):
    assert fetch(mock, "/busy") == PNG


def test_vllms_own_limits_hold(mock, monkeypatch):
    monkeypatch.setenv("VLLM_MEDIA_URL_ALLOW_REDIRECTS", "0")
    with pytest.raises(Refusal, match="ALLOW_REDIRECTS"):
        fetch(mock, "/moved")
    (budget := MediaRequestDownloadBudget()).charge(256 * 2**20 - len(PNG))
    assert fetch(mock, "/photo", budget=budget) == PNG
    with pytest.raises(Exception, match="downloads exceed"):
        fetch(mock, "/photo", budget=budget)


def test_a_download_that_stalls_is_given_up(mock):
    with pytest.raises(Refusal, match="took over"):
        fetch(mock, "/slow", OPTIONS.model_copy(update={"download_seconds": 0.2}))


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "[::ffff:127.0.0.1]"])
def test_by_default_the_server_connects_to_no_loopback_address(tiny, mock, host):
    error = refusal(tiny, about(f"http://{host}:{mock.server_port}/secret"))
    assert "--nolan-allow-hosts" in error["message"] and "/secret" not in mock.seen
