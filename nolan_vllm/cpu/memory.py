"""Where memory comes from, and when it goes back to the system."""

import ctypes
import mmap
import threading
import time
from functools import cache

import numpy as np

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
STRETCH = 1 << 28  # bytes of address space that weights share. Only what they fill is memory
CACHE_LINE = 64
RELEASE_SECONDS = 10

_free = np.empty(0, np.uint8)


def keep_freed() -> None:
    """glibc returns each large tensor's pages to the system, and faulting them back in can double a step's time."""
    for threshold in (M_TRIM_THRESHOLD, M_MMAP_THRESHOLD):
        ctypes.CDLL(None).mallopt(threshold, 1 << 29)


def release_freed() -> None:
    ctypes.CDLL(None).malloc_trim(0)


@cache
def keep_releasing() -> None:
    """glibc's heaps fill with freed pieces that it does not use again: gigabytes, after a few large requests."""

    def release() -> None:
        while True:
            time.sleep(RELEASE_SECONDS)
            release_freed()

    threading.Thread(target=release, daemon=True).start()


def _advise(address: int, size: int, advice: int) -> None:
    start = -(-address // mmap.PAGESIZE) * mmap.PAGESIZE
    length = max(0, address + size - start) // mmap.PAGESIZE * mmap.PAGESIZE
    ctypes.CDLL(None).madvise(ctypes.c_void_p(start), ctypes.c_size_t(length), advice)


def release_zeros(address: int, size: int) -> None:
    """For memory that holds only zeros. The system takes its pages back, and hands out huge ones as they are used."""
    for advice in (mmap.MADV_DONTNEED, mmap.MADV_HUGEPAGE):
        _advise(address, size, advice)


def on_huge_pages(weight: np.ndarray) -> np.ndarray:
    """A copy. Each step reads every weight once, which is faster from huge pages."""
    global _free
    if len(_free) < weight.nbytes:
        _free = np.frombuffer(mmap.mmap(-1, max(STRETCH, weight.nbytes), mmap.MAP_PRIVATE), np.uint8)
        _advise(_free.ctypes.data, len(_free), mmap.MADV_HUGEPAGE)
    copy = _free[: weight.nbytes].view(weight.dtype).reshape(weight.shape)
    _free = _free[-(-weight.nbytes // CACHE_LINE) * CACHE_LINE :]
    copy[:] = weight
    return copy
