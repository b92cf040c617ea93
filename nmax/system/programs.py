"""JAX's persistent cache of compiled programs: the one global setting that nmax makes."""

import contextlib
import platform
from pathlib import Path

import jax

from nmax.system import cache, devices, storage
from nmax.system.errors import UserError

SHARE = 10
"""Programs take at most one part in this many of the cache's bound."""
CHECKED = ".checked"


def keep() -> None:
    """Turn the cache on, unless the user has one or there is nowhere to write.

    Several hosts go without. Only the first would fill it, and a GPU's autotuning hangs unless all compile.
    """
    if jax.config.jax_compilation_cache_dir is not None or jax.distributed.is_initialized():  # type: ignore[attr-defined]
        return
    # Entries are machine code, and their compression depends on the version of Python.
    machine = platform.machine(), platform.processor(), sorted(devices.cpu_features()), platform.python_version()
    with contextlib.suppress(UserError, OSError), cache.entry("programs", storage.digest(*machine)) as folder:
        folder.mkdir(exist_ok=True)
        sweep(folder)
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def sweep(folder: Path) -> None:
    """Delete the oldest programs beyond the bound, and any that a kill cut short, which JAX would never replace."""
    checked, room = storage.stamp(folder / CHECKED)[2], cache.limit() // SHARE
    stamps = {file: storage.stamp(file) for file in folder.glob("*-cache")}
    for file in sorted(stamps, key=lambda file: -stamps[file][1]):
        room -= stamps[file][0]
        if room < 0 or (stamps[file][2] >= checked and not _is_whole(file)):
            file.unlink(missing_ok=True)
    (folder / CHECKED).touch()


def _is_whole(file: Path) -> bool:
    """JAX has no public way to ask."""
    from jax._src.compilation_cache import decompress_executable

    try:
        return bool(decompress_executable(file.read_bytes()))
    except Exception:  # From whichever compressor JAX found.
        return False
