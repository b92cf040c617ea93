"""Writes results without replacing a file that is not nmax's, or that has been changed since nmax wrote it."""

import contextlib
import hashlib
import itertools
import json
import os
from collections.abc import Mapping
from pathlib import Path

from nmax.system import cache, console, storage
from nmax.system.errors import require

LEDGER = ".written.json"
"""In a run or a study: the checksums that nmax's own versions of each file have."""


def checksum(content: str | bytes) -> str:
    return hashlib.sha256(storage.encoded(content)).hexdigest()


def claim(name: str | os.PathLike[str], force: bool, content: str | bytes = b"") -> Path:
    """The path that a user names for an output, if writing `content` there would lose nothing."""
    path = Path(name).expanduser()
    require(not path.is_dir(), f"{path} is a folder. Name a file.")
    if not force and path.is_file() and path.stat().st_size:
        ours = [checksum(content)]
        with contextlib.suppress(OSError):
            ours.append(_receipt(path).read_text("ascii", "replace"))
        require(
            checksum(path.read_bytes()) in ours,
            f"{path} exists, and nmax did not write it or it has been changed since. "
            "Choose another name, or add --force to replace it.",
        )
    return path


def write(name: str | os.PathLike[str], content: str | bytes, force: bool) -> Path:
    """Write an output where a user asked for it. A link, a pipe or a device is written through."""
    path = claim(name, force, content)
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.is_symlink() or (path.exists() and not path.is_file()):
        path.write_bytes(storage.encoded(content))
    else:
        storage.write(path, content)
    with contextlib.suppress(OSError):  # Without a receipt, the next command asks for --force.
        _receipt(path).parent.mkdir(parents=True, exist_ok=True)
        _receipt(path).write_text(checksum(content), "ascii")
    return path


def _receipt(path: Path) -> Path:
    return cache.home() / "receipts" / storage.digest(os.path.realpath(path))


def publish(folder: Path, files: Mapping[str, str | bytes | None]) -> None:
    """Put files in a run or a study together, in order; `None` removes one. A user's edit moves to another name."""
    try:
        ledger = dict(json.loads((folder / LEDGER).read_bytes()))
    except (OSError, ValueError, TypeError):
        ledger = {}
    due = {}
    for name, content in files.items():
        path, new = folder / name, checksum(content or b"")
        old = checksum(path.read_bytes()) if path.is_file() else new
        ours = ledger.get(name, [])
        if ours[-1:] == [new] and old not in ours:  # Nothing is new, so the user's version stands.
            continue
        if old not in (*ours, new):
            _set_aside(path)
        ledger[name], due[path] = [old, new] if old in ours else [new], content
    written = {path: content for path, content in due.items() if content is not None}
    storage.write_together({folder / LEDGER: json.dumps(ledger), **written})
    for path in due.keys() - written.keys():
        path.unlink(missing_ok=True)


def _set_aside(path: Path) -> None:
    names = (path.with_stem(f"{path.stem}-yours-{number}") for number in itertools.count(1))
    free = next(name for name in names if not os.path.lexists(name))
    storage.write(free, path.read_bytes())
    console.say(f"{path} may hold changes of yours, so it is kept as {free.name}.")
