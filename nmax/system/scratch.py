"""Keeps a CPU program's scratch memory from call to call.

XLA allocates it anew on each call, and glibc maps fresh pages for a large block, which takes about 0.6 s for each GiB.
glibc can take the block from its heap instead, but only for the main thread.
"""

import contextlib
import ctypes
import threading
from collections.abc import Iterator
from typing import Any

import jax

from nmax.system import memory

ASYNCHRONOUS = "jax_cpu_enable_async_dispatch"
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_MMAP_MAX = -1, -3, -4
KEEPING = {M_TRIM_THRESHOLD: -1, M_MMAP_MAX: 0}
USUAL = {M_TRIM_THRESHOLD: 64 << 20, M_MMAP_THRESHOLD: 32 << 20, M_MMAP_MAX: 1 << 16}
"""Where glibc's own settings come to rest, once a process has used large arrays."""
ALIGNING = 112
"""The bytes that glibc adds to a request for XLA's alignment of 64."""

_keeping, _last_address = threading.Lock(), 0


def allow_keeping() -> None:
    """Have JAX compute on the calling thread. It holds for the whole process, if it comes before any computation."""
    if memory.GLIBC:
        jax.config.update(ASYNCHRONOUS, False)


def is_allowed() -> bool:
    return memory.GLIBC and not jax.config.read(ASYNCHRONOUS) and jax.default_backend() == "cpu"


@contextlib.contextmanager
def kept(size: int = 0) -> Iterator[None]:
    """Keep scratch memory until the outermost of these blocks ends, if there is room for twice its `size`."""
    if not (is_allowed() and 2 * size < memory.room() and _keeping.acquire(blocking=False)):
        yield
        return
    _configure(KEEPING)
    try:
        yield
    finally:
        _configure(USUAL)
        memory.release_freed()
        _keeping.release()


def needed(program: Any, *arguments: Any) -> int:
    """The bytes of scratch memory that a jitted `program` takes, or 0 on an accelerator. It is compiled to find out."""
    compiled = program.lower(*arguments).compile()
    return int(compiled.memory_analysis().temp_size_in_bytes) if jax.default_backend() == "cpu" else 0


def expect(size: int) -> None:
    """Before a call that takes `size` bytes: if it will not get the block that is kept, hand that back.

    One small allocation at the block's edge makes it too tight, and the call would take a second block beside it.
    That can still happen, rarely, between this check and the call.
    """
    global _last_address
    if not (size and _keeping.locked()):
        return
    libc = ctypes.CDLL(None)
    libc.malloc.restype = ctypes.c_void_p
    address = libc.malloc(ctypes.c_size_t(size + ALIGNING)) or 0
    libc.free(ctypes.c_void_p(address))
    if abs(address - _last_address) > size // 4:
        memory.release_freed()
    _last_address = address


def _configure(settings: dict[int, int]) -> None:
    for setting in settings.items():
        ctypes.CDLL(None).mallopt(*setting)
