"""How the command's process allocates. A program that embeds the engine keeps its own settings."""

import ctypes
import os
import platform

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -3, -8  # from glibc's malloc.h
_MIB = 2**20


def share_heaps() -> None:
    """Blocks of rows pass from thread to thread. With a heap each, a read holds a third more."""
    if platform.system() != "Linux" or not hasattr(libc := ctypes.CDLL(None), "mallopt"):
        return
    libc.mallopt(_ARENA_MAX, 1)
    # Or each block is handed back to the kernel, and the next one is faulted in.
    libc.mallopt(_MMAP_THRESHOLD, 8 * _MIB)
    libc.mallopt(_TRIM_THRESHOLD, 16 * _MIB)
    if platform.machine() == "x86_64":  # where pyarrow has it
        os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "jemalloc")
        # Otherwise pages that were given back would count as ours for another second.
        os.environ.setdefault("JE_ARROW_MALLOC_CONF", "narenas:1,muzzy_decay_ms:0")
