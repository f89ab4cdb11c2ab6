"""The memory of `nolan batch` on 1,000 and 10,000 images, and its speed over a bare client's.

uv run python -m benchmarks.batch [MODEL] [--images 1000 10000]

With no model it serves a tiny random one, whose answers are so quick that the client's own cost shows most.
"""

import argparse
import random
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks.support.photos import fresh_jpeg, question
from benchmarks.support.server import Server, processor
from tests.support.tiny import save_model

TOKENS, SIZE = 2, (320, 240)


def folder(scratch: str, rng: random.Random, count: int) -> Path:
    place = Path(tempfile.mkdtemp(dir=scratch))
    for index in range(count):
        (place / f"{index}.jpg").write_bytes(fresh_jpeg(rng, SIZE))
    return place


def by_command(server: Server, images: Path) -> int:
    """Its peak memory, in MiB."""
    flags = [f"--out={images}.jsonl", f"--url={server.url}", f"--max-tokens={TOKENS}"]
    command, peak = [Path(sys.executable).with_name("nolan"), "batch", f"{images}", *flags], 0
    with psutil.Popen(command, stderr=subprocess.DEVNULL) as process, suppress(psutil.NoSuchProcess):
        while process.poll() is None:
            peak = max(peak, process.memory_info().rss)
            time.sleep(0.1)
    assert process.wait() == 0
    return peak >> 20


def by_bare_client(server: Server, images: Path) -> None:
    def ask(image: Path) -> None:
        body = {"messages": question(image.read_bytes()), "max_tokens": TOKENS, "temperature": 0}
        server.http.post("/v1/chat/completions", json=body).raise_for_status()

    with ThreadPoolExecutor(64) as pool:
        list(pool.map(ask, images.iterdir()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", nargs="?")
    parser.add_argument("--images", type=int, nargs="+", default=[1000, 10_000])
    args, rng = parser.parse_args(), random.Random(0)
    with tempfile.TemporaryDirectory() as scratch, Server(args.model or save_model(Path(scratch))) as server:
        print(processor())
        by_bare_client(server, folder(scratch, rng, 4))  # warm-up
        for side, count in [(by_bare_client, args.images[0]), *((by_command, count) for count in args.images)]:
            images, started = folder(scratch, rng, count), time.perf_counter()
            mib = side(server, images)
            rate = count / (time.perf_counter() - started)
            print(f"{side.__name__:15}{count:6} images: {rate:.2f} a second", f"in {mib} MiB" * bool(mib), flush=True)


if __name__ == "__main__":
    main()
