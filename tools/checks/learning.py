"""Takes real training steps with every model, and checks that the loss falls.

python tools/checks/learning.py PHOTOS [MODEL ...] [--norm batch|group|none]
"""

import argparse
import sys
import tempfile

from nmax.models import MODELS
from nmax.runs import fitting, plan
from nmax.system import console
from nmax.training.loop import EpochEnded

EPOCHS = 8


def losses(data: str, model: str, norm: str) -> list[float]:
    size = max(32, MODELS[model].min_size)
    flags = {
        "model": model,
        "norm": norm,
        "size": size,
        "recipe": "paper",
        "limit": 64,
        "batch_size": 16,
        "lr": 3e-4,
        "augment": False,
        "schedule": "constant",
        "val_fraction": 0,
    }
    with tempfile.TemporaryDirectory() as folder, console.quiet():
        loop = fitting.open_loop(plan.for_run(data, flags | {"out": folder, "epochs": EPOCHS}))
        return [event.record["train_loss"] for event in loop.events() if isinstance(event, EpochEnded)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("models", nargs="*", default=list(MODELS))
    parser.add_argument("--norm", default="usual")
    options, stuck = parser.parse_args(), []
    for model in options.models:
        first, *_, last = losses(options.data, model, options.norm)
        print(f"{model:20}{first:.3f} -> {last:.3f}", flush=True)
        stuck += [] if last < first else [model]
    sys.exit(f"The loss did not fall: {', '.join(stuck)}" if stuck else 0)


if __name__ == "__main__":
    main()
