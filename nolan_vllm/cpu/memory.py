"""Settings for glibc's allocator."""

import ctypes

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3


def keep_freed() -> None:
    """glibc returns each large tensor's pages to the system, and faulting them back in can double a step's time."""
    for threshold in (M_TRIM_THRESHOLD, M_MMAP_THRESHOLD):
        ctypes.CDLL(None).mallopt(threshold, 1 << 29)


def release_freed() -> None:
    ctypes.CDLL(None).malloc_trim(0)
