"""Settings for glibc's allocator."""

import ctypes
import mmap

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3


def keep_freed() -> None:
    """glibc returns each large tensor's pages to the system, and faulting them back in can double a step's time."""
    for threshold in (M_TRIM_THRESHOLD, M_MMAP_THRESHOLD):
        ctypes.CDLL(None).mallopt(threshold, 1 << 29)


def release_freed() -> None:
    ctypes.CDLL(None).malloc_trim(0)


def release_zeros(address: int, size: int) -> None:
    """For memory that holds only zeros. The system takes its pages back, and hands out zeros when one is used."""
    start = -(-address // mmap.PAGESIZE) * mmap.PAGESIZE
    length = max(0, address + size - start) // mmap.PAGESIZE * mmap.PAGESIZE
    ctypes.CDLL(None).madvise(ctypes.c_void_p(start), ctypes.c_size_t(length), mmap.MADV_DONTNEED)
