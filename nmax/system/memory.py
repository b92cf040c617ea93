"""The host's memory. A process that takes too much of it is killed, with no error that could be caught."""

import ctypes
import platform
import sys
from pathlib import Path

import psutil

CONTAINER_LIMITS = (Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"))
GLIBC = platform.libc_ver()[0] == "glibc"


def room() -> int:
    """The most bytes that this process could still take: of the machine's, its container's and its own limit."""
    used = psutil.Process().memory_info()
    texts = [path.read_text().strip() for path in CONTAINER_LIMITS if path.exists()]
    totals = [psutil.virtual_memory().total + psutil.swap_memory().total, *map(int, filter(str.isdecimal, texts))]
    left = min(totals) - used.rss
    if sys.platform == "linux" and (limit := psutil.Process().rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
        left = min(left, limit - used.vms)
    return int(left)


def release_freed() -> None:
    """Hand back what has been freed. glibc would keep some: 0.6 GiB after compiling NMAFNet's step."""
    if GLIBC:
        ctypes.CDLL(None).malloc_trim(0)
