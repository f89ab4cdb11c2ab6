"""The outside programs that these tests drive."""

import os
import shutil
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import pytest

from tests.support.chat import eventually

ROOT = Path(__file__).resolve().parents[3]
PATH = os.pathsep.join([str(ROOT / ".tools/bin"), str(Path(sys.executable).parent), os.environ["PATH"]])


def program(name):
    if not (found := shutil.which(name, path=PATH)):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"needs {name}: uv run .ci/install-tools.py")
    return found


class Failed(Exception):
    """Its message is the program's output."""


def run(name, *args, **options):
    done = subprocess.run([program(name), *args], capture_output=True, text=True, **options)
    if done.returncode:
        raise Failed(done.stdout + done.stderr)
    return done.stdout


@contextmanager
def running(command, log, is_ready, **options):
    """A server, from when `is_ready()` holds to the end of the block."""

    def has_started():
        assert process.poll() is None, log.read_text()
        with suppress(httpx.TransportError):
            return is_ready()

    with log.open("a") as output:
        process = subprocess.Popen([program(command[0]), *command[1:]], stdout=output, stderr=output, **options)
    try:
        eventually(has_started, 600)
        yield process
    finally:
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(10)
        process.kill()
        process.wait()
