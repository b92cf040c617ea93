"""The host's memory. A process that takes too much of it is killed, with no error that could be caught."""

import contextlib
import ctypes
import platform
import sys
import threading
from collections.abc import Iterator
from pathlib import Path

import jax
import psutil

CONTAINER_LIMITS = (Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"))
ASYNCHRONOUS = "jax_cpu_enable_async_dispatch"
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_MMAP_MAX = -1, -3, -4
KEEPING = {M_TRIM_THRESHOLD: -1, M_MMAP_MAX: 0}
USUAL = {M_TRIM_THRESHOLD: 64 << 20, M_MMAP_THRESHOLD: 32 << 20, M_MMAP_MAX: 1 << 16}
"""Where glibc's own settings come to rest, once a process has used large arrays."""

_reusing = threading.Lock()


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
    if _has_glibc():
        ctypes.CDLL(None).malloc_trim(0)


def allow_reuse() -> None:
    """Have JAX compute on the calling thread, since glibc can keep a large block for the main thread alone.

    It holds for the whole process, and only if it comes before JAX's first computation.
    """
    if _has_glibc():
        jax.config.update(ASYNCHRONOUS, False)


@contextlib.contextmanager
def reused() -> Iterator[None]:
    """Keep a CPU program's scratch memory from call to call. Mapping it anew takes about 0.6 s for each GiB.

    It is handed back when the outermost of these blocks ends.
    """
    possible = not jax.config.read(ASYNCHRONOUS) and jax.default_backend() == "cpu" and _has_glibc()
    if not (possible and _reusing.acquire(blocking=False)):
        yield
        return
    _configure(KEEPING)
    try:
        yield
    finally:
        _configure(USUAL)
        release_freed()
        _reusing.release()


def _configure(settings: dict[int, int]) -> None:
    for setting in settings.items():
        ctypes.CDLL(None).mallopt(*setting)


def _has_glibc() -> bool:
    return platform.libc_ver()[0] == "glibc"
