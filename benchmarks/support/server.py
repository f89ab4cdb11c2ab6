"""A real server in a child process, on a free loopback port. The benchmarks and the tests both use it."""

import os
import platform
import re
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Self

import httpx
import openai
import psutil
from prometheus_client.parser import text_string_to_metric_families

SMOL = "HuggingFaceTB/SmolVLM-256M-Instruct"


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def processor() -> str:
    names = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()) or [platform.machine()]
    return f"{os.cpu_count()} cores of {names[0]}"


class StartupError(RuntimeError):
    """Its message is the server's log."""


class Server:
    def __init__(
        self, model: str, *flags: str, command: str = "nolan", env: dict[str, str] | None = None, key: str = "none"
    ) -> None:
        """Starts the process. Entering the `with` block waits for it, so that several can start side by side."""
        self.model, self.port = model, free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self._log = tempfile.NamedTemporaryFile(suffix=".log")  # noqa: SIM115
        self.process = subprocess.Popen(
            [Path(sys.executable).with_name(command), "serve", model, "--port", str(self.port), *flags],
            env=os.environ | (env or {}),
            stdout=self._log,
            stderr=subprocess.STDOUT,
        )
        self.client = openai.OpenAI(base_url=f"{self.url}/v1", api_key=key, max_retries=0, timeout=600)
        self.http = httpx.Client(base_url=self.url, headers={"Authorization": f"Bearer {key}"}, timeout=600)

    def __enter__(self) -> Self:
        deadline = time.monotonic() + 900
        while self.process.poll() is None and time.monotonic() < deadline:
            with suppress(httpx.TransportError):
                if self.http.get("/health", timeout=5).is_success:
                    return self
            time.sleep(0.2)
        self.__exit__()
        raise StartupError(self.log())

    def __exit__(self, *_: object) -> None:
        family = self.family()
        self.process.terminate()
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(30)
        for process in family:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self.process.wait()

    def family(self) -> list[psutil.Process]:
        if self.process.poll() is not None:
            return []
        parent = psutil.Process(self.process.pid)
        return [parent, *parent.children(recursive=True)]

    def peak_gib(self) -> float:
        """The sum of its processes' peak resident memory."""
        statuses = (Path(f"/proc/{process.pid}/status").read_text() for process in self.family())
        return sum(int(status.partition("VmHWM:")[2].split()[0]) for status in statuses) / 2**20

    def log(self) -> str:
        return Path(self._log.name).read_text(errors="replace")

    def metric(self, name: str, **labels: str) -> float:
        """The sum of a series over the samples that have these labels. It fails if the series does not exist."""
        families = text_string_to_metric_families(self.http.get("/metrics").text)
        samples = [sample for family in families for sample in family.samples if sample.name == name]
        if not samples:
            raise KeyError(name)
        return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())
