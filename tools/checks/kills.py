"""Kills one run with SIGKILL again and again, and checks that it ends with the weights of an unbroken run.

    python tools/checks/kills.py --kills 30

Every other kill falls while a checkpoint is being written; the rest fall at random moments.
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import jax
import numpy as np

import nmax

FLAGS = ["digits", "--model=icnn", "--size=8", "--act=nmaf", "--checkpoint-minutes=0", "--no-report"]


def unfinished(run: Path) -> set[Path]:
    return {folder for folder in run.glob("checkpoints/*-*") if not (folder / "manifest.json").exists()}


def metrics(run: Path) -> list[dict[str, float]]:
    lines = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
    return [{name: value for name, value in line.items() if "second" not in name} for line in lines]


def kill(command: list[str], run: Path, in_a_save: bool, moments: random.Random) -> bool:
    """Start the run and kill it. Tells whether a checkpoint was left half written."""
    before = unfinished(run)
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        # Some kills fall in the start-up, which rewrites files too.
        awaited = "Epoch" if in_a_save or moments.random() < 0.7 else "Run folder"
        if not any(line.startswith(awaited) for line in process.stdout):
            sys.exit("The run ended before it could be killed. Raise --epochs.")
        while in_a_save and process.poll() is None and not unfinished(run) - before:
            time.sleep(0.001)
        time.sleep(moments.uniform(0, 0.01 if in_a_save else 0.3))
        process.kill()
    return bool(unfinished(run) - before)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--kills", type=int, default=30)
    parser.add_argument("--epochs", type=int, default=100)
    options, moments = parser.parse_args(), random.Random(0)
    command = [sys.executable, "-m", "nmax", "train", *FLAGS, f"--epochs={options.epochs}", "--out"]
    with tempfile.TemporaryDirectory() as scratch:
        killed, unbroken = Path(scratch, "killed"), Path(scratch, "unbroken")
        subprocess.run([*command, unbroken], check=True, stdout=subprocess.DEVNULL)
        in_saves = sum(kill([*command, str(killed)], killed, i % 2 == 0, moments) for i in range(options.kills))
        subprocess.run([*command, killed], check=True, stdout=subprocess.DEVNULL)
        weights = jax.tree.map(np.array_equal, nmax.load(killed).variables, nmax.load(unbroken).variables)
        same = jax.tree.all(weights) and metrics(killed) == metrics(unbroken)
    print(f"{options.kills} kills, {in_saves} in mid-save: weights and metrics {'are the same' if same else 'DIFFER'}.")
    sys.exit(not same)


if __name__ == "__main__":
    main()
