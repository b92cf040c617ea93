"""nmax's own training loop, with the batches, the augmentation and the bookkeeping of a real run."""

import tempfile
from collections.abc import Callable
from typing import Any

import numpy as np

from nmax.models import cost
from nmax.runs import fitting, plan
from nmax.system import console

EPOCH_STEPS = 4096


def prepare(job: dict[str, Any], setting: str) -> tuple[Callable[[int], float], int]:
    count, size = 4 * job["batch"], job["size"]
    images = np.random.default_rng(0).integers(0, 256, (count, size, size, 3), np.uint8)
    flags = {"model": job["model"], "size": size, "batch_size": job["batch"], "precision": setting, "recipe": "paper"}
    quiet = {"val_fraction": 0, "test_fraction": 0, "checkpoint_minutes": 1e6}
    with tempfile.TemporaryDirectory() as folder, console.quiet():
        made = plan.for_run((images, np.arange(count) % job["classes"]), flags | quiet | {"out": folder})
        made.data.splits["train"] = np.resize(made.data.splits["train"], EPOCH_STEPS * job["batch"])
        loop = fitting.open_loop(made)

    def run(steps: int) -> float:
        loop.progress.step = EPOCH_STEPS - min(steps, EPOCH_STEPS)
        list(loop.epoch())
        return float(loop.state.totals[0])

    return run, cost.count(loop.state.variables()["params"])
