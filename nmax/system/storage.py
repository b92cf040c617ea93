"""Where the cache is, and how files are written and locked."""

import contextlib
import csv
import errno
import hashlib
import io
import json
import os
import re
from collections.abc import Iterable, Iterator, Sequence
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
            if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
                raise
        yield


def write(path: Path, content: str | bytes) -> None:
    """Replace `path` in one step, so that a kill or a full disk leaves the old file whole."""
    partial = path.with_name(path.name + PARTIAL)
    try:
        partial.write_bytes(content.encode(errors="backslashreplace") if isinstance(content, str) else content)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_json(path: Path, value: Any) -> None:
    write(path, json.dumps(value, indent=2, ensure_ascii=False) + "\n")


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write a table in which no text can run as a spreadsheet formula."""
    text = io.StringIO()
    csv.writer(text).writerows([header, *([_inert(cell) for cell in row] for row in rows)])
    write(path, text.getvalue())


def _inert(cell: object) -> object:
    if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) and not NUMBER.fullmatch(cell):
        return "'" + cell
    return cell
