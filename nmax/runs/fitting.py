"""Trains a plan in its run folder: follows the loop's events, and saves checkpoints."""

import contextlib
import time
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import numpy as np

from nmax.models import cost
from nmax.runs import narration, start, usercode
from nmax.runs.plan import Plan
from nmax.runs.record import OtherRunError
from nmax.system import console, devices, memory, signals
from nmax.system.errors import UserError, first_line
from nmax.training.loop import EpochEnded, Loop
from nmax.training.schedules import Plateau
from nmax.training.state import Progress

PATIENCE = 10
"""An epoch's end is saved only after this many times the last save's length, which bounds the cost on a slow drive."""


@contextlib.contextmanager
def held(plan: Plan, describe: bool = True) -> Iterator[None]:
    """Take the run folder, if it is new or holds this very run."""
    folder = plan.folder
    taken = folder.held(plan.own.model) if devices.is_leader() else contextlib.nullcontext()
    with taken, _advice(plan.specs.optimizer.accumulate):
        devices.agree(0)
        if folder.has_work() and (changes := folder.record().changes(plan.record)):
            raise OtherRunError(changes, folder.path)
        if describe:
            narration.describe(plan)
            console.say(f"Run folder: {folder.path}")
        yield


@contextlib.contextmanager
def fitted(plan: Plan, describe: bool = True) -> Iterator[Progress]:
    """Train to the end, with no look at the test split, and go on holding the run folder."""
    with held(plan, describe):
        loop = open_loop(plan)
        devices.agree(0)  # Every host has read the folder before it changes.
        if devices.is_leader():
            plan.folder.begin(plan.record, plan.data, loop.progress.history)
        follow(plan, loop)
        progress = loop.progress
        del loop  # Frees the optimiser's memory.
        yield progress


def open_loop(plan: Plan) -> Loop:
    """The loop at the folder's newest checkpoint, or at the start."""
    specs, trainer, resumed = plan.specs, plan.trainer(), None
    if plan.folder.has_work():
        shapes = cost.shapes(trainer.scorer.model, plan.view.size, plan.view.channels)
        resumed = plan.folder.state(trainer.state(shapes, specs.order.seed, specs.schedule.lr))
    if resumed:
        state, progress = resumed
        console.say(f"Resuming after {len(progress.history)} epochs and {progress.step} steps.")
    else:
        rate = specs.schedule.lr
        state, progress = trainer.state(start.variables(plan), specs.order.seed, rate), Progress(Plateau(rate))
    return Loop(trainer, specs.schedule, specs.order, plan.data, state, progress)


class Cadence:
    """When a checkpoint is due."""

    def __init__(self, minutes: float) -> None:
        self.minutes, self.saved_at, self.save_seconds = minutes, time.monotonic(), 0.0

    def is_due(self, epoch_ended: bool) -> bool:
        elapsed = time.monotonic() - self.saved_at
        return elapsed >= 60 * self.minutes or (epoch_ended and elapsed >= PATIENCE * self.save_seconds)

    @contextlib.contextmanager
    def saving(self) -> Iterator[None]:
        started = time.monotonic()
        yield
        self.saved_at = time.monotonic()
        self.save_seconds = self.saved_at - started


def follow(plan: Plan, loop: Loop) -> None:
    """At each event: save a checkpoint if one is due, report, and stop if a signal asked for it."""
    folder, output, leader = plan.folder, plan.specs.output, devices.is_leader()
    cadence, unsaved_best, failure = Cadence(output.checkpoint_minutes), None, None
    board = folder.tensorboard() if output.tensorboard and leader else contextlib.nullcontext(lambda *_: None)
    with signals.caught() as caught, board as plot, narration.Narrator(loop) as narrator:
        for event in loop.events():
            if isinstance(event, EpochEnded) and event.best:
                unsaved_best = jax.tree.map(np.array, loop.state.variables())
            if isinstance(event, EpochEnded) and leader:
                try:
                    call_hook(plan, event.record, loop.state.variables())
                except UserError as error:  # It stops the run, but only once the epoch is safe.
                    failure = error
            due = failure is not None or cadence.is_due(isinstance(event, EpochEnded))
            agreed, number = devices.agree(due, max(caught, default=0))
            if agreed or number or loop.finished:
                loop.require_finite(loop.state.params, "weights")
                memory.release_freed()  # Or the checkpoint's copies would come on top of the step's scratch memory.
                with cadence.saving():
                    if leader:
                        folder.save(jax.device_get(loop.state), loop.progress, unsaved_best)
                    devices.agree(0)  # No host goes on to read these files before they are written.
                unsaved_best = None
            if not isinstance(event, EpochEnded):
                narrator.stepped(event.seconds)
            elif leader:
                folder.write_history(loop.progress.history)
                narrator.epoch_ended(event.record)
                for name, value in event.record.items():
                    if value is not None and name != "epoch":
                        plot(name, value, event.record["epoch"])
            if failure:
                raise failure
            if number:
                raise signals.Interrupted(int(number))


def call_hook(plan: Plan, record: Mapping[str, Any], variables: Any) -> None:
    """Call `on_epoch`. It gets copies, so it cannot change the run."""
    if hook := plan.own.on_epoch:
        weights = [jax.tree.map(np.array, variables)] if usercode.needed(hook) > 1 else []
        with usercode.blamed("Your on_epoch fails", "The same command again goes on from this epoch.", hook):
            hook({**record, "run": str(plan.folder.path), "seed": plan.specs.order.seed}, *weights)


@contextlib.contextmanager
def _advice(accumulate: int) -> Iterator[None]:
    """Turn the devices' failures into what to do about them."""
    try:
        yield
    except UserError:
        raise
    except (MemoryError, RuntimeError, ValueError) as error:
        text = str(error).lower()
        if isinstance(error, MemoryError) or "resource_exhausted" in text or "out of memory" in text:
            raise UserError(
                f"Out of memory ({first_line(error)[:120]}). Add --accumulate {2 * accumulate} to take each batch in "
                "smaller parts, or lower --batch-size or --size."
            ) from error
        if jax.process_count() > 1 and any(word in text for word in ("gloo", "nccl", "connection", "coordination")):
            raise UserError("Another host was lost. Start the same command on every host to resume.") from error
        raise
