"""The memory that this machine offers."""

import ctypes
from pathlib import Path

import psutil
import pyarrow as pa

CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def memory_bytes() -> int:
    """Return the machine's memory, or the container's limit if that is lower."""
    limits = [path.read_text().strip() for path in map(Path, CONTAINER_LIMITS) if path.exists()]
    return min([psutil.virtual_memory().total, *(int(each) for each in limits if each != "max")])


def release_freed_memory() -> None:
    """Return freed memory to the system. glibc would keep the peak of every thread that has ever run."""
    pa.default_memory_pool().release_unused()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
