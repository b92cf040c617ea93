"""What nmax shows while it works: bars on a terminal or in a notebook, plain lines in a log."""

import contextlib
import contextvars
import html
import re
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from rich import box, progress
from rich.console import Console
from rich.table import Table

LOG_SECONDS = 30
CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]")

console = Console(markup=False, highlight=False, emoji=False)
_quiet = contextvars.ContextVar("quiet", default=False)
_log: contextvars.ContextVar[Callable[[str], None] | None] = contextvars.ContextVar("log", default=None)


def printable(text: object) -> str:
    """`text` without the characters through which a file's name could steer a terminal."""
    return CONTROL.sub(lambda match: ascii(match[0])[1:-1], str(text))


def say(text: str) -> None:
    if not _quiet.get():
        console.print(printable(text), soft_wrap=True)


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    grid = Table(*map(printable, header), box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for row in rows:
        grid.add_row(*map(printable, row))
    # A log has no width to fit, and cutting a cell would lose a name.
    grid.width = console.measure(grid, options=console.options.update_width(10_000)).maximum
    if not _quiet.get():
        console.print(grid, crop=False, width=None if console.is_terminal else grid.width)


@contextlib.contextmanager
def quiet(silent: bool = True) -> Iterator[None]:
    """Silences this thread alone."""
    token = _quiet.set(_quiet.get() or silent)
    try:
        yield
    finally:
        _quiet.reset(token)


@contextlib.contextmanager
def in_background(title: str) -> Iterator[None]:
    """Like `quiet`, except that this thread's progress shows now and then, in a line under `title`."""
    token = _log.set(_now_and_then(f"{title}: "))
    try:
        with quiet():
            yield
    finally:
        _log.reset(token)


def embedded(page: Path) -> str:
    """HTML that shows a report in a notebook, with its styles kept to itself."""
    content = html.escape(page.read_text("utf-8"))
    return f'<div><iframe sandbox srcdoc="{content}" style="width: 100%; height: 800px; border: 0"></iframe></div>'


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


@contextlib.contextmanager
def bar(title: str, total: int) -> Iterator[Callable[[int, str], None]]:
    """Gives `show(done, note)`."""
    if (console.is_terminal or console.is_jupyter) and not _quiet.get():
        note_column = progress.TextColumn("{task.fields[note]}", markup=False)
        columns = (title, progress.BarColumn(20), progress.TaskProgressColumn(), note_column)
        with progress.Progress(*columns, console=console, transient=True, refresh_per_second=2) as live:
            task = live.add_task(title, total=total, note="")
            yield lambda done, note: live.update(task, completed=done, note=note)
        return
    log = _log.get() or _now_and_then()
    yield lambda done, note: log(f"{title} {done / total:.0%}  {note}")


def _now_and_then(prefix: str = "") -> Callable[[str], None]:
    """Like `say` as it is now, but for one line in each `LOG_SECONDS`."""
    shown, here = time.monotonic(), contextvars.copy_context()

    def log(text: str) -> None:
        nonlocal shown
        if time.monotonic() - shown >= LOG_SECONDS:
            shown = time.monotonic()
            here.run(say, prefix + text)

    return log
