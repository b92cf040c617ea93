"""The loop over epochs: steps, validation, the schedule and checkpoints."""

import contextlib
import math
import signal
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from nmax.config.schema import Config
from nmax.data.dataset import Dataset
from nmax.data.feed import Feed
from nmax.data.order import epoch_order, steps_per_epoch
from nmax.evaluation import calibration, metrics
from nmax.system import console, devices
from nmax.system.errors import UserError
from nmax.training import schedule
from nmax.training.progress import Keeper, Progress
from nmax.training.step import Batch, State, Trainer, compiled

CALL_SECONDS = 4.0
"""The length that a call of the compiled loop aims at: long enough to pay for itself, short enough to interrupt."""
CALL_BYTES, CALL_STEPS = 64 << 20, 256
RECOUNT_IMAGES, RECOUNT_PIXELS = (512, 2048), 1 << 24
"""BatchNorm is recounted on a sixteenth of the images, within these bounds, or on fewer if they are large."""
LONG_RUN_SECONDS = 3600

_caught: list[int] = []


class DivergedError(UserError):
    """The loss stopped being finite."""


class Interrupted(KeyboardInterrupt):
    """A signal stopped the run, after a checkpoint."""

    def __init__(self, number: int) -> None:
        super().__init__("Stopped, with a checkpoint. The same command resumes the run.")
        self.number = number


@contextlib.contextmanager
def caught_signals() -> Iterator[list[int]]:
    """Collects SIGINT and SIGTERM, to be acted on between steps. A second Ctrl-C stops at once.

    Only the main thread gets signals. Other threads see those that it is collecting.
    """
    if threading.current_thread() is not threading.main_thread():
        yield _caught
        return

    def note(number: int, _: object) -> None:
        if number == signal.SIGINT and number in _caught:
            raise KeyboardInterrupt
        _caught.append(number)

    before = {number: signal.signal(number, note) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield _caught
    finally:
        _caught.clear()
        for number, handler in before.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)


class Loop:
    """Trains from `state` and `progress`. How the steps are grouped into calls never changes the result."""

    def __init__(
        self, trainer: Trainer, config: Config, data: Dataset, state: State, progress: Progress, keeper: Keeper
    ) -> None:
        self.trainer, self.config, self.data, self.progress, self.keeper = trainer, config, data, progress, keeper
        self.state: State = devices.replicate(state, trainer.mesh)
        self.feed = Feed(data.decoded.pixels, trainer.mesh, devices.spare_memory())
        self.rows = data.splits["train"]
        self.steps = steps_per_epoch(len(self.rows), config.batch_size)
        batch_bytes = config.batch_size * math.prod(data.decoded.pixels.shape[1:])
        self.capacity = max(1, min(self.steps, CALL_STEPS, CALL_BYTES // batch_bytes))
        self._advance, self._recount = compiled(trainer)
        self._signals: list[int] = []
        self._val_logits: np.ndarray | None = None
        self._calls, self._step_seconds = 0, CALL_SECONDS

    @property
    def finished(self) -> bool:
        stalled = self.config.early_stop is not None and self.progress.plateau.stale >= self.config.early_stop
        return stalled or len(self.progress.history) >= self.config.epochs

    def run(self, on_epoch: Callable[[list[dict[str, Any]]], None]) -> None:
        with caught_signals() as self._signals:
            while not self.finished:
                record = self.train_epoch()
                started = time.monotonic()
                record |= self._validate()
                record["seconds"] += time.monotonic() - started
                self._close_epoch(record)
                self._pause(epoch_ended=True, then=lambda: on_epoch(self.progress.history))

    def train_epoch(self) -> dict[str, Any]:
        """Take the remaining steps of the epoch under way, and give its training scores."""
        progress, epoch = self.progress, len(self.progress.history)
        order, mirrored = epoch_order(self.data.labels[self.rows], epoch, self.config)
        rates = schedule.rates(self.config, progress.plateau, epoch, self.steps)

        def stack(start: int) -> tuple[Batch, int]:
            count = min(self.capacity, self.steps - start, math.ceil(CALL_SECONDS / self._step_seconds))
            window = np.arange(start, start + self.capacity).clip(max=self.steps - 1)
            rows, across = self.rows[order[window]], devices.split(self.trainer.mesh, 1)
            labels, flips = devices.place(self.data.labels[rows], across), devices.place(mirrored[window], across)
            return Batch(self.feed.take(rows, count), labels, flips, rates[window].astype(np.float32)), count  # type: ignore[arg-type]

        with console.bar(f"Epoch {epoch + 1}/{self.config.epochs}", self.steps) as show:
            batches, count = stack(progress.step)
            while count:
                started, done = time.monotonic(), count
                if not self._calls:  # A call of no steps compiles, and touches no scratch memory.
                    self.state = self._advance(self.state, batches, np.int32(0))
                    devices.release_freed_memory()
                self.state = self._advance(self.state, batches, np.int32(count))
                progress.step += count
                batches, count = stack(progress.step)  # While the devices work.
                self._require_finite(self.state.totals, "loss")
                seconds = time.monotonic() - started
                progress.seconds += seconds
                show(progress.step, self._pace(seconds / done))
                self._pause(epoch_ended=False)
        loss, accuracy = (np.asarray(self.state.totals) / self.steps).tolist()
        return {
            "epoch": epoch + 1,
            "train_loss": loss,
            "train_accuracy": accuracy,
            "learning_rate": float(rates[0] if self.config.schedule != "linear" else rates.mean()),
            "seconds": progress.seconds,
            "images_per_second": order.size / progress.seconds,
        }

    def _pace(self, step_seconds: float) -> str:
        """Note how long a step takes, and describe the speed and the time left."""
        self._calls += 1
        if self._calls == 1:  # That call compiled the step.
            self._step_seconds = CALL_SECONDS / 2
            return devices.label()
        (self._step_seconds,) = devices.agree(step_seconds)
        left = step_seconds * ((self.config.epochs - len(self.progress.history)) * self.steps - self.progress.step)
        if self._calls == 4 and left > LONG_RUN_SECONDS:
            console.say(
                f"This run will take about {left / 3600:.1f} hours on {devices.label()}. Quicker settings: "
                "--recipe fast, a smaller --size (such as 32), fewer --epochs, or --limit 2000 for a try."
            )
        return (
            f"{self.config.batch_size / step_seconds:,.0f} images/s on {devices.label()}, {console.duration(left)} left"
        )

    def _validate(self) -> dict[str, float | None]:
        if "batch_stats" in self.state.fixed and self.config.freeze < 1:
            size = self.config.batch_size // self.config.accumulate
            images = min(len(self.rows), int(np.clip(len(self.rows) // 16, *RECOUNT_IMAGES)))
            images = min(images, max(size, RECOUNT_PIXELS // self.config.size**2))
            rows = np.resize(np.random.default_rng(0).permutation(self.rows), (steps_per_epoch(images, size), size))
            ids = devices.place(self.data.ids[rows], devices.split(self.trainer.mesh, 1))
            self.state = self._recount(self.state, self.feed.take(rows), ids)
        variables, rows = self.state.variables(), self.data.splits["val"]
        self._require_finite(variables, "weights")
        if not len(rows):
            return {"val_loss": None, "val_accuracy": None, "val_balanced_accuracy": None}
        self._val_logits = logits = self.trainer.scorer.logits(
            variables, self.feed, rows, self.data.ids, self.config.noise
        )
        self._require_finite(logits, "validation loss")
        return {f"val_{name}": value for name, value in metrics.headline(logits, self.data.labels[rows]).items()}

    def _close_epoch(self, record: dict[str, Any]) -> None:
        progress, monitor = self.progress, self.config.monitor

        def merit(record: dict[str, Any]) -> tuple[float, float]:
            return record[f"val_{monitor}"] * (-1 if monitor == "loss" else 1), -record["val_loss"]

        validated = record["val_loss"] is not None
        if not validated or not progress.best_epoch or merit(record) > merit(progress.history[progress.best_epoch - 1]):
            progress.best_epoch = record["epoch"]
            self.keeper.unsaved_best = jax.tree.map(np.array, self.state.variables())
            if self._val_logits is not None:
                labels = self.data.labels[self.data.splits["val"]]
                progress.temperature = calibration.fit_temperature(self._val_logits, labels)
        # Without validation, the training loss is all that the schedule has to go by.
        progress.plateau = progress.plateau.after(merit(record)[0] if validated else -record["train_loss"], self.config)
        progress.history.append(record)
        progress.step, progress.seconds = 0, 0.0
        self.state = self.state._replace(totals=devices.replicate(np.zeros(2, np.float32), self.trainer.mesh))

    def _pause(self, epoch_ended: bool, then: Callable[[], None] = lambda: None) -> None:
        """Between calls: save a checkpoint if one is due, and stop if a signal asked for it."""
        due, number = devices.agree(self.keeper.is_due(epoch_ended), max(self._signals, default=0))
        if due or number or self.finished:
            if not epoch_ended:  # An epoch's end has checked them already.
                self._require_finite(self.state.params, "weights")
            self.keeper.save(self.state, self.progress)
        then()
        if number:
            raise Interrupted(int(number))

    def _require_finite(self, tree: Any, what: str) -> None:
        if not all(np.isfinite(np.asarray(leaf)).all() for leaf in jax.tree.leaves(tree)):
            raise DivergedError(
                f"Training diverged: non-finite {what} in epoch {len(self.progress.history) + 1}. "
                "The last good checkpoint is kept. Start a new run with a lower --lr."
            )
