"""Tunes glibc's allocator for XLA on a CPU."""

import ctypes
import platform

import numpy as np

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8  # From glibc's malloc.h.
_MAX_REUSED_BYTES = 2**29


def reuse_freed_memory() -> None:
    """Makes glibc reuse large freed blocks. Call it before XLA starts its threads.

    XLA allocates scratch space at every call. Past 32 MB, glibc would mmap it each time, and
    the page faults took a third of Rainbow's update on a CPU.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        if mallopt(_M_MMAP_THRESHOLD, _MAX_REUSED_BYTES):  # Old releases reject this size.
            mallopt(_M_TRIM_THRESHOLD, _MAX_REUSED_BYTES)
            mallopt(_M_ARENA_MAX, 1)  # Other arenas return each freed block to the OS.
            # NumPy sets MADV_HUGEPAGE on a large array, and the heap retains it after the free.
            np.empty(_MAX_REUSED_BYTES * 3 // 4, np.uint8)
