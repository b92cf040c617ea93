"""Keeps a CPU program's scratch memory from call to call.

XLA allocates it anew on each call, and glibc maps fresh pages for a large block, which takes about 0.6 s for each GiB.
glibc can take the block from its heap instead, but only for the main thread.
"""

import contextlib
import ctypes
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

import jax

from nmax.system import memory

ASYNCHRONOUS = "jax_cpu_enable_async_dispatch"
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_MMAP_MAX = -1, -3, -4
KEEPING = {M_TRIM_THRESHOLD: -1, M_MMAP_MAX: 0}
USUAL = {M_TRIM_THRESHOLD: 64 << 20, M_MMAP_THRESHOLD: 32 << 20, M_MMAP_MAX: 1 << 16}
"""Where glibc's own settings come to rest, once a process has used large arrays."""
LARGE = 16 << 20

_keeping = threading.Lock()


def allow_keeping() -> None:
    """Have JAX compute on the calling thread. It holds for the whole process, if it comes before any computation."""
    if memory.GLIBC:
        jax.config.update(ASYNCHRONOUS, False)


@contextlib.contextmanager
def kept(size: int = 0) -> Iterator[None]:
    """Keep scratch memory until the outermost of these blocks ends, if there is room for twice its `size`."""
    allowed = memory.GLIBC and not jax.config.read(ASYNCHRONOUS) and jax.default_backend() == "cpu"
    if not (allowed and (not size or 2 * size < memory.room()) and _keeping.acquire(blocking=False)):
        yield
        return
    _configure(KEEPING)
    try:
        yield
    finally:
        _configure(USUAL)
        memory.release_freed()
        _keeping.release()


def call(program: Callable[..., Any], *arguments: Any) -> Any:
    """`program(*arguments)`. If that grows the heap, only the free memory at the heap's end is kept.

    Anything that lands behind a new block leaves a gap that is too tight for it, and the next call would take another.
    """
    if not _keeping.locked():
        return program(*arguments)
    end, result = _heap_end(), program(*arguments)
    if _heap_end() - end > LARGE:
        ctypes.CDLL(None).malloc_trim(ctypes.c_size_t(sys.maxsize))
    return result


def _heap_end() -> int:
    return int(ctypes.CFUNCTYPE(ctypes.c_size_t, ctypes.c_ssize_t)(("sbrk", ctypes.CDLL(None)))(0))


def _configure(settings: dict[int, int]) -> None:
    for setting in settings.items():
        ctypes.CDLL(None).mallopt(*setting)
