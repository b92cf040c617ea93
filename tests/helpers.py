import csv
import json
import os
import subprocess
import sys
import zlib
from pathlib import Path

import flax.linen as nn
import jax
import numpy as np
from PIL import Image

from nmax import cli
from nmax.models import MODELS, cost
from nmax.runs import plan

ROOT = Path(__file__).parents[1]
REPEATS = {"resnet34", "resnet101", "resnet152", "densenet201-yahya", "dinov2-b", "nmafnet-17m", "inception-v3-yahya"}
REPEATS |= {"shufflenet-g2", "shufflenet-g4", "resnet50-yahya", "xception", "sarraf2"}
"""These are other models' code at another depth or width, or with another head. The slowest tests leave them out."""
ARCHITECTURES = sorted(MODELS.keys() - REPEATS)
CLASSES = ("blue", "green", "red")
QUICK = {"model": "icnn", "size": 8, "recipe": "paper", "epochs": 2, "batch_size": 8, "precision": "float32"}
QUICK["report"] = False
QUICK_FLAGS = ["--model=icnn", "--size=8", "--recipe=paper", "--batch-size=8", "--precision=float32", "--no-report"]


class Tiny(nn.Module):
    """A user's own model."""

    classes: int = 3

    @nn.compact
    def __call__(self, x, train):
        x = nn.relu(nn.BatchNorm(not train)(nn.Conv(6, (3, 3), use_bias=False)(x)))
        return nn.Dense(self.classes)(nn.Dropout(0.1, deterministic=not train)(x.mean((1, 2))))


def picture(seed, size=(24, 16), channel=None):
    """A smooth picture that no other seed gives, tinted in one channel."""
    coarse = np.random.default_rng(zlib.crc32(str(seed).encode())).integers(0, 140, (4, 4, 3), np.uint8)
    if channel is not None:
        coarse[..., channel] += 110
    return Image.fromarray(coarse).resize(size, Image.Resampling.BICUBIC)


def put(root, *names, **options):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        picture(name, **options).save(root / name)
    return root


def make_photos(root, classes=CLASSES, count=20):
    for i, name in enumerate(classes):
        put(root, *(f"{name}/{i}-{n:02d}.png" for n in range(count)), channel=(2 - i) % 3)
    return root


def tinted(count=60):
    labels = np.arange(count) % 3
    return np.stack([picture(i, (8, 8), label) for i, label in enumerate(labels)]), labels


def surveyed(source, **flags):
    return plan.survey(source, {"model": "icnn", "size": 8, **flags})[1]


def contents(data):
    """Each usable image's name below the root, with its class and split."""
    items = data.listing.items
    return {
        items[r].path: (data.class_names[data.labels[r]], split) for split, rows in data.splits.items() for r in rows
    }


def command(*arguments):
    """Run the command line in this process, and give its exit status."""
    try:
        cli.main(list(map(str, arguments)))
    except SystemExit as stop:
        return stop.code
    return 0


def spawn(*arguments, **environment):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.Popen([sys.executable, *map(str, arguments)], env=os.environ | environment, **pipes)


def python(*arguments, **environment):
    """Run Python to a clean end, and give its output."""
    process = spawn(*arguments, **environment)
    output, _ = process.communicate(timeout=400)
    assert process.returncode == 0, output
    return output


def history(folder):
    """A run's metrics, less the timings."""
    lines = map(json.loads, (Path(folder) / "metrics.jsonl").read_text().splitlines())
    return [{name: value for name, value in line.items() if "second" not in name} for line in lines]


def table(path):
    with open(path, encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def random_variables(model, size, channels=3):
    """Weights that keep signals of order one, with statistics and offsets that are not neutral."""
    random = np.random.default_rng(0)

    def draw(path, leaf):
        values = np.resize(random.random(min(leaf.size, 100_003), np.float32) - 0.5, leaf.shape)
        if path[-1].key == "kernel":
            return values * np.float32(3.5 * np.sqrt(leaf.shape[-1] / leaf.size))
        return values * np.float32(0.4) + (path[-1].key in ("var", "scale"))

    return jax.tree.map_with_path(draw, cost.shapes(model, size, channels))
