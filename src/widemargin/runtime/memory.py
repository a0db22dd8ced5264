"""How much memory a job may take, and working space that is reused."""

import threading
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from widemargin.runtime.arrays import Array

MEGABYTE = 2**20
_CACHE_LINE = 64
_LARGEST_KEPT = 128 * MEGABYTE
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


@cache
def _usable_memory() -> int:
    import psutil

    limits = [Path(name).read_text().strip() for name in _CONTAINER_LIMITS if Path(name).exists()]
    return min([psutil.virtual_memory().total, *map(int, filter(str.isdigit, limits))])


def memory_budget(megabytes: float | None) -> int:
    """In bytes. The default is a quarter of what this process, or its container, may use."""
    if megabytes is None:
        return _usable_memory() // 4
    return int(min(megabytes * MEGABYTE, _usable_memory()))


def aligned(size: int, dtype: Any) -> Array:
    """An uninitialised array that starts on a cache line."""
    length = size * np.dtype(dtype).itemsize
    raw = np.empty(length + _CACHE_LINE, np.uint8)
    start = -raw.ctypes.data % _CACHE_LINE
    return raw[start : start + length].view(dtype)


_kept = threading.local()


def scratch(name: str, size: int, dtype: Any) -> Array:
    """Uninitialised space, valid until this thread next asks for the same name.

    The first touch of fresh memory costs more than a small job, so modest buffers are kept.
    """
    length = size * np.dtype(dtype).itemsize
    space = getattr(_kept, name, None)
    if space is None or len(space) < length:
        if length > _LARGEST_KEPT:
            return aligned(size, dtype)
        space = aligned(min(2 * length, _LARGEST_KEPT), np.uint8)
        setattr(_kept, name, space)
    return space[:length].view(dtype)
