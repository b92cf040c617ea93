"""How files are written, locked and removed, so that a kill or a full disk loses nothing."""

import contextlib
import csv
import errno
import hashlib
import io
import json
import os
import re
import secrets
import shutil
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import filelock

from nmax.system.errors import UserError

PARTIAL = ".partial"
NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?", re.IGNORECASE)


def digest(*parts: object) -> str:
    """A short name that stands for `parts`."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:20]


def stamp(path: str | Path) -> tuple[int, int, int]:
    """Changes whenever the file does, even if a tool puts its modification time back."""
    try:
        status = os.stat(path)
    except OSError:
        return 0, 0, 0
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def size(path: Path) -> int:
    """The bytes of a file, or of all those below a folder."""
    files = [top / name for top, _, names in path.walk() for name in names] if path.is_dir() else [path]
    return sum(stamp(file)[0] for file in files)


@contextlib.contextmanager
def locked(path: Path, busy: str | None = None) -> Iterator[None]:
    """Hold the lock file `path`. If another process has it, wait, or with a `busy` message refuse.

    A drive without locks goes unguarded. A marker file in their place would outlive a machine that vanishes.
    """
    with contextlib.ExitStack() as held:
        try:
            held.enter_context(filelock.FileLock(path, timeout=-1 if busy is None else 0, fallback_to_soft=False))
        except filelock.Timeout:
            raise UserError(busy) from None
        except OSError as error:
            if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOTSUP):
                raise
        yield


def encoded(content: str | bytes) -> bytes:
    return content.encode(errors="backslashreplace") if isinstance(content, str) else content


def write(path: Path, content: str | bytes) -> None:
    """Replace `path` in one step, so that a kill or a full disk leaves the old file whole."""
    write_together({path: content})


def write_together(files: Mapping[Path, str | bytes]) -> None:
    """Write them all aside, and only then put them in place, in order."""
    partials = {path: path.with_name(f".nmax-{secrets.token_hex(4)}{PARTIAL}") for path in files}
    try:
        for path, content in files.items():
            partials[path].write_bytes(encoded(content))
            with contextlib.suppress(OSError):  # A private file stays private.
                shutil.copymode(path, partials[path])
        for path, partial in partials.items():
            replace(partial, path)
    finally:
        for partial in partials.values():
            partial.unlink(missing_ok=True)


def replace(source: Path, target: Path) -> None:
    """Rename. Windows refuses for as long as a virus scanner or an indexer holds either file."""
    for pause in (0.05, 0.2, 1, 3):
        with contextlib.suppress(PermissionError):
            source.replace(target)
            return
        time.sleep(pause)
    source.replace(target)


def remove_tree(folder: Path) -> None:
    """Delete a folder. Its files are emptied first, since Google Drive keeps deleted ones and counts their size."""
    for file in folder.rglob("*") if not folder.is_symlink() else ():
        with contextlib.suppress(OSError):
            if file.is_file(follow_symlinks=False) and file.stat().st_nlink == 1:  # A backup may share the file.
                os.truncate(file, 0)
    shutil.rmtree(folder, ignore_errors=True)


def as_json(value: Any) -> str:
    return json.dumps(value, indent=2, ensure_ascii=False) + "\n"


def write_json(path: Path, value: Any) -> None:
    write(path, as_json(value))


def as_npz(**arrays: Any) -> bytes:
    import numpy as np

    np.savez(content := io.BytesIO(), **arrays)
    return content.getvalue()


def as_csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """A table in which no text can run as a spreadsheet formula."""
    text = io.StringIO()
    csv.writer(text).writerows([header, *([inert(cell) for cell in row] for row in rows)])
    return text.getvalue()


def inert(cell: object) -> object:
    if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) and not NUMBER.fullmatch(cell):
        return "'" + cell
    return cell
