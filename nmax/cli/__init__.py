"""The command line: which function a command calls, and how errors and Ctrl-C end it."""

import atexit
import contextlib
import functools
import gc
import importlib
import io
import os
import signal
import sys
from collections.abc import Iterator, Sequence
from types import ModuleType
from typing import NoReturn

from nmax.cli.parser import parser
from nmax.system import signals
from nmax.system.errors import UserError

MODULES = {
    "training": ("train", "compare", "inspect"),
    "trained": ("evaluate", "predict", "embed", "export", "finish"),
    "overview": ("runs",),
}
"""The commands in each module of this package. The rest are in `listings`."""


def main(arguments: Sequence[str] | None = None) -> None:
    atexit.register(gc.freeze)  # A last collection of all that JAX has made would add a tenth to a short command.
    with clear_errors():
        options = vars(parser().parse_args(arguments))
        command = options.pop("command")
        module = next((name for name, commands in MODULES.items() if command in commands), "listings")
        if module in ("training", "trained"):
            _imported("nmax.system.scratch").allow_keeping()
        getattr(_imported(f"nmax.cli.{module}"), command)(**options)


def experiment(data: str) -> None:
    """`nmax train` on a built-in data set, with the flags of this process."""
    main(["train", data, f"--preset={data}", *sys.argv[1:]])


@contextlib.contextmanager
def clear_errors() -> Iterator[None]:
    """A user's mistake ends the program with status 2 and no traceback."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # Class names may be in a script that the terminal lacks.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with signals.handled([signal.SIGINT], _stop):
            yield
    except BrokenPipeError:  # The reader, such as `head`, has all that it wants.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (UserError, OSError) as error:
        _fail(f"error: {error}", 2)
    except MemoryError:
        _fail("error: Out of memory. Lower --size, or use --limit.", 2)
    except signals.Interrupted as stop:
        _fail(str(stop), 128 + stop.number)


@functools.cache
def _imported(name: str) -> ModuleType:
    """What imports make lives to the end, so the garbage collector need never visit it."""
    gc.disable()
    try:
        return importlib.import_module(name)
    finally:
        gc.freeze()
        gc.enable()


def _stop(number: int, _: object) -> NoReturn:
    """End at once, which every file survives. An exception inside an import or the compiler would abort the process."""
    os.write(2, b"\x1b[?25h" * os.isatty(2) + b"nmax: Stopped.\n")  # A progress bar may have hidden the cursor.
    os._exit(128 + number)


def _fail(message: str, status: int) -> NoReturn:
    from nmax.system.console import printable

    print(f"nmax: {printable(message)}", file=sys.stderr, flush=True)
    if status == 2 and "jax" in sys.modules and sys.modules["jax"].distributed.is_initialized():
        os._exit(status)  # JAX's own exit would wait minutes for the other hosts.
    sys.exit(status)
