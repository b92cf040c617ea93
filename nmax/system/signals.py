"""SIGINT and SIGTERM, held back until the work can stop cleanly."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

_caught: list[int] = []


class Interrupted(KeyboardInterrupt):
    """A signal stopped the run, after a checkpoint."""

    def __init__(self, number: int) -> None:
        super().__init__("Stopped, with a checkpoint. The same command resumes the run.")
        self.number = number


@contextlib.contextmanager
def handled(numbers: Sequence[int], handler: Callable[[int, Any], None]) -> Iterator[None]:
    """Use `handler` for a while. Only the main thread gets signals, so in another this does nothing."""
    main = threading.current_thread() is threading.main_thread()
    before = {number: signal.signal(number, handler) for number in numbers if main}
    try:
        yield
    finally:
        for number, old in before.items():
            signal.signal(number, signal.SIG_DFL if old is None else old)


@contextlib.contextmanager
def caught() -> Iterator[list[int]]:
    """Collects the signals, to be acted on between steps, in any thread. A second Ctrl-C stops at once."""
    at_once = signal.getsignal(signal.SIGINT)

    def note(number: int, frame: Any) -> None:
        if number == signal.SIGINT and number in _caught:
            (at_once if callable(at_once) else signal.default_int_handler)(number, frame)
        _caught.append(number)

    try:
        with handled((signal.SIGINT, signal.SIGTERM), note):
            yield _caught
    finally:
        if threading.current_thread() is threading.main_thread():
            _caught.clear()
