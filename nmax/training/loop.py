"""The loop over epochs: steps, validation and the schedule. It yields events, and writes and prints nothing."""

import math
import time
from collections.abc import Generator, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from nmax.config.specs import OrderSpec, ScheduleSpec
from nmax.data.dataset import Dataset
from nmax.data.feed import Feed
from nmax.data.order import epoch_order, steps_per_epoch
from nmax.evaluation import calibration, metrics
from nmax.system import devices, memory, scratch
from nmax.system.errors import UserError
from nmax.training import schedules
from nmax.training.state import Progress, State
from nmax.training.step import Batch, Trainer, compiled

CALL_SECONDS = 4.0
"""The length that a call of the compiled loop aims at: long enough to pay for itself, short enough to interrupt."""
CALL_BYTES, CALL_STEPS = 64 << 20, 256
RECOUNT_IMAGES, RECOUNT_PIXELS = (512, 2048), 1 << 24
"""BatchNorm is recounted on a sixteenth of the images, within these bounds, or on fewer if they are large."""


class DivergedError(UserError):
    """The loss stopped being finite."""


class Stepped(NamedTuple):
    """Some steps were taken, at `seconds` each. The first call compiles, so it has no time."""

    seconds: float | None


class EpochEnded(NamedTuple):
    """An epoch was validated and added to the history. If it is the `best` so far, its weights are worth keeping."""

    record: dict[str, Any]
    best: bool


class Loop:
    """Trains from `state` and `progress`, which at each event are fit to resume from.

    How the steps are grouped into calls never changes the result.
    """

    def __init__(
        self, trainer: Trainer, schedule: ScheduleSpec, order: OrderSpec, data: Dataset, state: State, at: Progress
    ) -> None:
        self.trainer, self.schedule, self.order, self.data, self.progress = trainer, schedule, order, data, at
        self.state: State = devices.replicate(jax.tree.map(np.array, state), trainer.mesh)
        self.feed = Feed(data.decoded.pixels, trainer.mesh, devices.spare_memory())
        self.rows = data.splits["train"]
        self.steps = steps_per_epoch(len(self.rows), order.batch_size)
        batch_bytes = order.batch_size * math.prod(data.decoded.pixels.shape[1:])
        self.capacity = max(1, min(self.steps, CALL_STEPS, CALL_BYTES // batch_bytes))
        self._advance, self._recount = compiled(trainer)
        self._step_seconds: float | None = None
        self._scratch = 0

    @property
    def finished(self) -> bool:
        stalled = self.schedule.early_stop is not None and self.progress.plateau.stale >= self.schedule.early_stop
        return stalled or len(self.progress.history) >= self.schedule.epochs

    @property
    def steps_left(self) -> int:
        return (self.schedule.epochs - len(self.progress.history)) * self.steps - self.progress.step

    def events(self) -> Iterator[Stepped | EpochEnded]:
        while not self.finished:
            record = yield from self.epoch()
            started = time.monotonic()
            scores, sample = self._validate()
            record |= scores | {"seconds": record["seconds"] + time.monotonic() - started}
            yield self._close_epoch(record, sample)

    def epoch(self) -> Generator[Stepped, None, dict[str, Any]]:
        """Take the remaining steps of the epoch under way, and give its training scores."""
        progress, epoch = self.progress, len(self.progress.history)
        order, mirrored = epoch_order(self.data.labels[self.rows], epoch, self.order)
        rates = schedules.rates(self.schedule, progress.plateau, epoch, self.steps)

        def stack(start: int) -> tuple[Batch, int]:
            wanted = math.ceil(CALL_SECONDS / self._step_seconds) if self._step_seconds else 1
            count = min(self.capacity, self.steps - start, wanted)
            window = np.arange(start, start + self.capacity).clip(max=self.steps - 1)
            rows, across = self.rows[order[window]], devices.split(self.trainer.mesh, 1)
            labels, flips = devices.place(self.data.labels[rows], across), devices.place(mirrored[window], across)
            return Batch(self.feed.take(rows, count), labels, flips, rates[window].astype(np.float32)), count  # type: ignore[arg-type]

        batches, count = stack(progress.step)
        if count and self._step_seconds is None:
            started = time.monotonic()
            self._compile(batches)
            progress.seconds += time.monotonic() - started
        with scratch.kept(self._scratch):
            while count:
                started, done, first = time.monotonic(), count, self._step_seconds is None
                scratch.expect(self._scratch)
                self.state = self._advance(self.state, batches, np.int32(count))
                progress.step += count
                batches, count = stack(progress.step)  # While the devices work.
                self.require_finite(self.state.totals, "loss")
                seconds = time.monotonic() - started
                progress.seconds += seconds
                (self._step_seconds,) = devices.agree(CALL_SECONDS / 2 if first else seconds / done)
                yield Stepped(None if first else self._step_seconds)
        loss, accuracy = (np.asarray(self.state.totals) / self.steps).tolist()
        return {
            "epoch": epoch + 1,
            "train_loss": loss,
            "train_accuracy": accuracy,
            "learning_rate": float(rates.mean() if np.ptp(rates) else rates[0]),
            "seconds": progress.seconds,
            "images_per_second": order.size / progress.seconds,
        }

    def _compile(self, batches: Batch) -> None:
        """An accelerator reports a lack of memory. A CPU's process would be killed, so ask before the first step."""
        self._scratch = scratch.needed(self._advance, self.state, batches, np.int32(0))
        memory.release_freed()
        if jax.default_backend() == "cpu" and self._scratch > (room := memory.room()):
            raise MemoryError(f"a step needs {self._scratch / 1e9:.1f} GB, and there are {room / 1e9:.1f}")

    def _validate(self) -> tuple[dict[str, float | None], np.ndarray]:
        """The scores on the validation split, and the logits of a sample of it."""
        if self.trainer.counts_statistics(self.state):
            size = self.order.batch_size // self.trainer.spec.accumulate
            images = min(len(self.rows), int(np.clip(len(self.rows) // 16, *RECOUNT_IMAGES)))
            images = min(images, max(size, RECOUNT_PIXELS // self.trainer.scorer.view.size**2))
            rows = np.resize(np.random.default_rng(0).permutation(self.rows), (steps_per_epoch(images, size), size))
            ids = devices.place(self.data.ids[rows], devices.split(self.trainer.mesh, 1))
            self.state = self._recount(self.state, self.feed.take(rows), ids)
        variables, rows, sample = self.state.variables(), self.data.splits["val"], []
        self.require_finite(variables, "weights")
        if not len(rows):
            return {"val_loss": None, "val_accuracy": None, "val_balanced_accuracy": None}, np.zeros(0)

        def batches() -> Iterator[np.ndarray]:
            done, noise = 0, self.trainer.augmentation.noise
            for logits in self.trainer.scorer.batches(variables, self.feed, rows, self.data.ids, noise):
                self.require_finite(logits, "validation loss")
                sample.append(logits[-done % self._stride :: self._stride].copy())
                done += len(logits)
                yield logits

        scores = metrics.headline(metrics.Answers.of(batches(), self.data.labels[rows]))
        return {f"val_{name}": value for name, value in scores.items()}, np.concatenate(sample)

    @property
    def _stride(self) -> int:
        return calibration.stride(self.data.counts["val"], len(self.data.class_names))

    def _close_epoch(self, record: dict[str, Any], sample: np.ndarray) -> EpochEnded:
        progress, monitor, validated = self.progress, self.schedule.monitor, bool(len(sample))

        def merit(record: dict[str, Any]) -> tuple[float, float]:
            return record[f"val_{monitor}"] * (-1 if monitor == "loss" else 1), -record["val_loss"]

        best = not (validated and progress.best_epoch) or merit(record) > merit(progress.best)
        if best:
            progress.best_epoch = record["epoch"]
            if validated:
                labels = self.data.labels[self.data.splits["val"][:: self._stride]]
                progress.temperature = calibration.fit_temperature(sample, labels)
        # Without validation, the training loss is all that the schedule has to go by.
        score = merit(record)[0] if validated else -record["train_loss"]
        progress.plateau = progress.plateau.after(score, self.schedule)
        progress.history.append(record)
        progress.step, progress.seconds = 0, 0.0
        self.state = self.state._replace(totals=devices.replicate(np.zeros(2, np.float32), self.trainer.mesh))
        return EpochEnded(record, best)

    def require_finite(self, tree: Any, what: str) -> None:
        if not all(np.isfinite(np.asarray(leaf)).all() for leaf in jax.tree.leaves(tree)):
            raise DivergedError(
                f"Training diverged: non-finite {what} in epoch {len(self.progress.history) + 1}. "
                "The last good checkpoint is kept. Start a new run with a lower --lr."
            )
