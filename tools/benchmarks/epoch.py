"""Times a whole epoch of a real run against its bare step, and the scoring of images. It takes `nmax train`'s flags.

    python tools/benchmarks/epoch.py cifar10 --preset huang

The epoch has its batching, augmentation, BatchNorm's recount, validation and checkpoint. The bare step has one batch
that is already on the device, and no augmentation. It takes turns with the epoch, off the epoch's clock.
"""

import math
import sys
import tempfile
import time
from dataclasses import replace
from unittest import mock

import jax
import numpy as np

from nmax import cli
from nmax.config.specs import AugmentationSpec
from nmax.runs import fitting, narration, plan
from nmax.system import console, scratch
from nmax.training.loop import Loop
from nmax.training.step import Batch, compiled

TURNS, TURN_SECONDS = 8, 3.0


class Bare:
    def __init__(self, loop: Loop) -> None:
        trainer = replace(loop.trainer, augmentation=AugmentationSpec())
        rows = np.resize(loop.rows[: loop.order.batch_size], (loop.capacity, loop.order.batch_size))
        rates = np.full(loop.capacity, loop.schedule.lr / 100, np.float32)
        batches = Batch(loop.feed.take(rows), loop.data.labels[rows], np.zeros(rows.shape, bool), rates)
        self._advance, self._batches = compiled(trainer)[0], jax.device_put(batches)
        self._state = jax.tree.map(lambda x: x.copy(), loop.state)
        self.take(1)
        self.turn = min(loop.capacity, math.ceil(TURN_SECONDS / self.take(4) * 4))

    def take(self, steps: int) -> float:
        started = time.perf_counter()
        self._state = jax.block_until_ready(self._advance(self._state, self._batches, np.int32(steps)))
        return time.perf_counter() - started


def measure(made: plan.Plan, loop: Loop) -> tuple[float, float]:
    """The seconds of the second epoch, and of as many bare steps. The first is cut short, since it only compiles."""
    bare, turns, ends = Bare(loop), [], []

    def take_a_turn(*_: object) -> None:
        if ends and len(turns) < TURNS * loop.progress.step / loop.steps:
            turns.append(bare.take(bare.turn))

    loop.progress.step = max(0, loop.steps - 8)
    with mock.patch.multiple(
        narration.Narrator, stepped=take_a_turn, epoch_ended=lambda *_: ends.append(time.perf_counter())
    ):
        fitting.follow(made, loop)
    return ends[1] - ends[0] - sum(turns), np.mean(turns) / bare.turn * loop.steps


def main() -> None:
    scratch.allow_keeping()
    flags = vars(cli.parser().parse_args(["train", *sys.argv[1:]]))
    data, _ = flags.pop("data"), flags.pop("command")
    with tempfile.TemporaryDirectory() as folder, console.quiet():
        made = plan.for_run(data, flags | {"epochs": 2, "out": folder})
        whole, bare = measure(made, loop := fitting.open_loop(made))
    print(f"An epoch takes {whole:.1f} s, and its {loop.steps} bare steps {bare:.1f} s: {bare / whole:.0%} of it.")
    if len(rows := loop.data.splits["val"]):
        started = time.perf_counter()
        list(loop.trainer.scorer.batches(loop.state.variables(), loop.feed, rows))
        print(f"Validation scores {len(rows) / (time.perf_counter() - started):,.0f} images a second.")


if __name__ == "__main__":
    main()
