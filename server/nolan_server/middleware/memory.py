"""The memory that open requests hold: their files while they wait, and their pixels once the engine has them."""

import asyncio
from contextvars import ContextVar

import psutil
from vllm.exceptions import RetryableRequestError
from vllm.utils.cpu_resource_utils import get_cgroup_memory_limit

from nolan_server.options import Options

# A body is held as bytes and as parsed, and pixels are held here and in the engine.
COPIES = 2


class Memory:
    """Half is for files, and a request that finds no room is turned away. Half is for pixels, and requests wait."""

    def __init__(self, options: Options) -> None:
        machine = min(psutil.virtual_memory().total, get_cgroup_memory_limit() or 2**63)
        total = options.max_pending_mb * 2**20 if options.max_pending_mb else max(2**30, machine / 24)
        self.limit = int(total / 2 / COPIES)
        self.files = self.pixels = 0
        self.freed = asyncio.Event()


class Claim:
    """What one request holds, until its answer has been sent."""

    def __init__(self, memory: Memory) -> None:
        self.memory, self.files, self.pixels = memory, 0, 0
        self.downloads: dict[str, bytes] = {}  # so that the prior and the check see the files that the primary does
        self.holders = 1

    def check_room(self, size: int) -> None:
        """A request that is alone always fits."""
        if self.memory.files > self.files and self.memory.files + size > self.memory.limit:
            raise RetryableRequestError("the server has no memory for more images just now; try again shortly")

    def add_file(self, size: int) -> None:
        self.check_room(size)
        self.files += size
        self.memory.files += size

    async def room_for_pixels(self) -> None:
        # One that holds pixels already must not wait for others that do.
        while not self.pixels and self.memory.pixels >= self.memory.limit:
            self.memory.freed.clear()
            await self.memory.freed.wait()

    def add_pixels(self, size: int) -> None:
        size = min(size, self.memory.limit // 2 - self.pixels)  # no one request may shut the others out
        self.pixels += size
        self.memory.pixels += size

    def hold_until_done(self, task: asyncio.Task[None]) -> None:
        self.holders += 1
        task.add_done_callback(lambda _: self.release())

    def release(self) -> None:
        self.holders -= 1
        if self.holders:
            return
        self.downloads.clear()
        self.memory.files -= self.files
        self.memory.pixels -= self.pixels
        if self.pixels:
            self.memory.freed.set()
        self.files = self.pixels = 0


claim: ContextVar[Claim] = ContextVar("claim")
