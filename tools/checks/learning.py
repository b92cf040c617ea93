"""Takes real training steps with every model, and checks that the loss falls.

python tools/checks/learning.py PHOTOS [MODEL ...]
"""

import argparse
import itertools
import sys
import tempfile
from pathlib import Path

from nmax.models import MODELS
from nmax.runs import folder as runs
from nmax.runs import train as pipeline
from nmax.system import console

EPOCHS = 8


def losses(data: str, model: str) -> list[float]:
    size = max(32, MODELS[model].min_size)
    flags = {
        "model": model,
        "size": size,
        "recipe": "paper",
        "limit": 64,
        "batch_size": 16,
        "lr": 3e-4,
        "augment": False,
    }
    with tempfile.TemporaryDirectory() as folder, console.quiet():
        loop = pipeline.open_loop(pipeline.plan(data, flags | {"out": folder}), runs.RunFolder(Path(folder)))
        totals = [0.0]
        for _ in range(EPOCHS):  # The loop's sum of losses runs on until an epoch is closed.
            loop.progress.step = 0
            totals.append(loop.train_epoch()["train_loss"])
    return [after - before for before, after in itertools.pairwise(totals)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("models", nargs="*", default=list(MODELS))
    options, stuck = parser.parse_args(), []
    for model in options.models:
        first, *_, last = losses(options.data, model)
        print(f"{model:20}{first:.3f} -> {last:.3f}", flush=True)
        stuck += [] if last < first else [model]
    sys.exit(f"The loss did not fall: {', '.join(stuck)}" if stuck else 0)


if __name__ == "__main__":
    main()
