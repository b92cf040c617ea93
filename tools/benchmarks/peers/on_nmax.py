"""nmax's own training loop, with the batches, augmentation and bookkeeping of a real run, or its forward pass."""

import tempfile
from collections.abc import Callable
from typing import Any

import numpy as np

from nmax.evaluation.features import Extractor
from nmax.models import cost
from nmax.ops.compile import chosen_precision
from nmax.runs import fitting, plan, start
from nmax.system import console, scratch

EPOCH_STEPS = 4096
throughout = scratch.kept
"""The turns stand for parts of one epoch, or of one pass over the images."""


def forward(made: plan.Plan, images: np.ndarray, precision: str) -> tuple[Callable[[int], float], int]:
    """From stored pixels to features, in the batches that nmax chooses."""
    extractor = Extractor(made.scorer(precision), start.variables(made))

    def run(steps: int) -> float:
        rows = np.arange(steps * made.specs.order.batch_size) % len(images)
        return float(sum(part.sum() for part in extractor.compute(images, rows, None, 0)))

    return run, cost.count(extractor.variables["params"])


def prepare(job: dict[str, Any], setting: str) -> tuple[Callable[[int], float], int]:
    scratch.allow_keeping()  # As the commands do.
    count, size = 4 * job["batch"], job["size"]
    images = np.random.default_rng(0).integers(0, 256, (count, size, size, 3), np.uint8)
    flags = {"model": job["model"], "size": size, "batch_size": job["batch"], "precision": setting, "recipe": "paper"}
    quiet = {"val_fraction": 0, "test_fraction": 0, "checkpoint_minutes": 1e6}
    with tempfile.TemporaryDirectory() as folder, console.quiet():
        made = plan.for_run((images, np.arange(count) % job["classes"]), flags | quiet | {"out": folder})
        made.data.splits["train"] = np.resize(made.data.splits["train"], EPOCH_STEPS * job["batch"])
        if job["forward"]:
            return forward(made, images, chosen_precision(setting))
        loop = fitting.open_loop(made)

    def run(steps: int) -> float:
        loop.progress.step = EPOCH_STEPS - min(steps, EPOCH_STEPS)
        list(loop.epoch())
        return float(loop.state.totals[0])

    return run, cost.count(loop.state.variables()["params"])
