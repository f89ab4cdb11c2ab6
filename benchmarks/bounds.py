"""What the heaviest requests cost a server. It fails if one is over the bounds in docs/security.md.

uv run python -m benchmarks.bounds [MODEL] [nolan serve flags]
"""

import argparse
import asyncio
import json
import random
import sys
import time
from collections import Counter
from collections.abc import AsyncIterator

import aiohttp

from benchmarks.support.heavy import CHAT, HEAVY, downloads
from benchmarks.support.photos import fresh_jpeg, question
from benchmarks.support.server import SMOL, Server, processor
from benchmarks.support.site import ALLOWED, site

MOST_DELAY, MOST_GIB, MOST_GIB_FOR_A_CROWD, CROWD = 0.5, 1, 2, 1000


async def measure(server: Server, path: str, body: bytes, copies: int) -> tuple[Counter[int], float, float]:
    """The statuses, the most memory added in GiB, and the longest wait for /health."""
    family = server.family()

    def resident() -> float:
        return sum(process.memory_info().rss for process in family) / 2**30

    async def pieces() -> AsyncIterator[memoryview]:  # so that this process holds one copy
        for start in range(0, len(body), 2**18):
            yield memoryview(body)[start : start + 2**18]

    async def post() -> int:
        headers = {"Content-Type": "application/json", "Content-Length": str(len(body))}
        async with session.post(path, data=pieces(), headers=headers) as reply:
            return reply.status

    patience = aiohttp.ClientTimeout(total=1800)
    async with aiohttp.ClientSession(server.url, connector=aiohttp.TCPConnector(limit=0), timeout=patience) as session:
        before, peak, delay = resident(), 0.0, 0.0
        posts = asyncio.gather(*(post() for _ in range(copies)))
        while not posts.done():
            started = time.perf_counter()
            async with session.get("/health", raise_for_status=True):
                delay, peak = max(delay, time.perf_counter() - started), max(peak, resident() - before)
            await asyncio.sleep(0.02)
        return Counter(await posts), peak, delay


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", nargs="?", default=SMOL)
    args, flags = parser.parse_known_args()
    rng, failed = random.Random(0), False
    photograph = {"messages": question(fresh_jpeg(rng, (4000, 3000)))}
    print(processor())
    with site() as address:
        cases = [(name, *make(rng), 1) for name, make in (HEAVY | downloads(address)).items()]
        for name, path, body, copies in [*cases, (f"{CROWD} photographs of 12 megapixels", CHAT, photograph, CROWD)]:
            # A server of its own, or a case could hide in the memory that an earlier one has freed.
            with Server(args.model, *ALLOWED, *flags) as server:
                server.http.post(CHAT, json={"messages": question(fresh_jpeg(rng)), "max_tokens": 2}).raise_for_status()
                encoded = json.dumps(body | {"max_tokens": 2}).encode()
                statuses, gib, delay = asyncio.run(measure(server, path, encoded, copies))
            is_over = gib > MOST_GIB_FOR_A_CROWD if copies > 1 else gib > MOST_GIB or delay > MOST_DELAY
            failed |= (is_over := is_over or not statuses.keys() <= {200, 400, 503})
            print(f"{name:39}{dict(statuses)!s:22}+{gib:.2f} GiB, /health {delay:.2f} s", "OVER" * is_over, flush=True)
    sys.exit(failed)


if __name__ == "__main__":
    main()
