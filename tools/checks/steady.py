"""Checks that a long run compiles nothing after its first epoch, and that its resident memory stays flat. For Linux.

python tools/checks/steady.py --epochs 200
"""

import argparse
import mmap
import statistics
import sys
import tempfile
from pathlib import Path
from typing import Any
from unittest import mock

import jax

from nmax.runs import fitting, narration, plan
from nmax.system import console

FLAGS = {"model": "icnn", "size": 8, "act": "nmaf", "checkpoint_minutes": 0}
GROWTH = 0.03
"""The last tenth of the epochs may take this much more memory than the second tenth."""


def watch(data: Any, **flags: Any) -> list[tuple[int, float]]:
    """After each epoch, the number of compilations so far and the resident MiB."""
    events, readings = [], []
    jax.monitoring.register_event_duration_secs_listener(lambda event, *_, **__: events.append(event))

    def read(*_: object) -> None:
        pages = int(Path("/proc/self/statm").read_text().split()[1])
        readings.append((sum("backend_compile" in event for event in events), pages * mmap.PAGESIZE / 2**20))

    with (
        tempfile.TemporaryDirectory() as folder,
        console.quiet(),
        mock.patch.object(narration.Narrator, "epoch_ended", read),
    ):
        made = plan.for_run(data, flags | {"out": folder})
        fitting.follow(made, fitting.open_loop(made))
    return readings


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--epochs", type=int, default=200)
    compilations, memory = zip(*watch("digits", **FLAGS, epochs=parser.parse_args().epochs), strict=True)
    tenth = max(1, len(memory) // 10)
    early, late = statistics.median(memory[tenth : 2 * tenth]), statistics.median(memory[-tenth:])
    again = compilations[-1] - compilations[0]
    print(f"{compilations[0]} compilations in the first epoch, and {again} in the other {len(memory) - 1}.")
    print(f"{early:.0f} MiB resident in the second tenth of the run, and {late:.0f} in the last.")
    sys.exit(again > 0 or late > early * (1 + GROWTH))


if __name__ == "__main__":
    main()
