"""nmax's cache: where it is, what it holds, and its bound."""

import contextlib
import os
import shutil
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import platformdirs

from nmax.system import storage
from nmax.system.errors import UserError, require

KINDS = {
    "pixels": "decoded images",
    "features": "features of images",
    "unpacked": "unpacked archives",
    "downloads": "built-in data sets",
    "tfds": "sets of the tfds catalogue",
    "programs": "compiled programs",
}
"""Nothing else in the cache's folder is nmax's, so nothing else is counted or deleted."""
DEFAULT_GB = 20
RECENT_SECONDS = 3600
"""An unpacked archive is read for a while after its lock is released, so trimming spares one used this recently."""


class Entry(NamedTuple):
    used: float
    size: int
    path: Path


def home() -> Path:
    return Path(os.environ.get("NMAX_CACHE") or platformdirs.user_cache_dir("nmax")).expanduser().absolute()


def limit() -> int:
    """The cache's bound in bytes, which `NMAX_CACHE_GB` sets."""
    text = os.environ.get("NMAX_CACHE_GB") or str(DEFAULT_GB)
    require(text.replace(".", "", 1).isdecimal(), f"NMAX_CACHE_GB is {text!r}. Give a number of gigabytes.")
    return int(float(text) * 1e9)


def folder(kind: str) -> Path:
    """The folder of one of `KINDS`."""
    path = home() / kind
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(f"Cannot make the cache {path} ({error.strerror}). Set NMAX_CACHE to a folder.") from error
    return path


@contextlib.contextmanager
def entry(kind: str, name: str) -> Iterator[Path]:
    """The path of a file or folder in the cache, held against other processes. The caller makes it if it is missing.

    If the block changes it, the entries that have gone unused for longest are deleted, down to the bound.
    """
    path = folder(kind) / name
    with storage.locked(_lock(path)):
        before = storage.stamp(path)
        yield path
        _lock(path).touch()
        if storage.stamp(path) != before:
            trim()


def entries(kind: str) -> list[Entry]:
    """What the cache holds of a kind."""

    def described(path: Path) -> Entry:
        used = max(storage.stamp(path)[1], storage.stamp(_lock(path))[1]) / 1e9
        return Entry(used, storage.size(path), path)

    return [described(path) for path in (home() / kind).glob("*") if path.suffix != ".lock"]


def trim() -> None:
    """Delete the entries that have gone unused for longest, until the rest fit the bound or are in use."""
    found = sorted(item for kind in KINDS for item in entries(kind))
    excess = sum(item.size for item in found) - limit()
    for item in found:
        read_later = item.path.parent.name not in ("pixels", "features") and time.time() - item.used < RECENT_SECONDS
        if excess > 0 and not read_later and remove(item.path):
            excess -= item.size


def remove(path: Path) -> bool:
    """Delete an entry, unless a command holds it."""
    with contextlib.suppress(UserError, OSError), storage.locked(_lock(path), busy="in use"):
        if not path.is_dir():
            path.unlink()
            return True
        doomed = path.with_name(path.name + storage.PARTIAL)  # So that half a folder never passes for the whole.
        shutil.rmtree(doomed, ignore_errors=True)
        shutil.rmtree(path.rename(doomed))
        return True
    return False


def _lock(path: Path) -> Path:
    return path.with_name(path.name + ".lock")
