"""Writes `format-1.tar.xz`: small runs and a study in format 1, with what the release that wrote them went on to give.

Run it with commit 6b57724 first on the path: PYTHONPATH=that/checkout python tests/stored/make_format_1.py
"""

import contextlib
import json
import os
import shutil
import signal
import tarfile
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
from PIL import Image, ImageOps
from safetensors.numpy import save_file

import nmax

COMMON = {"size": 12, "batch_size": 8, "precision": "float32", "report": False}
SMALL = COMMON | {"model": "speednet", "width": 0.03}
RUNS = {
    # It freezes all but the last convolution, which cuts a block in two.
    "fine-tuned": COMMON | {"model": "resnet18", "pretrained": "w.safetensors", "freeze": 0.95, "epochs": 3},
    "learned": SMALL | {"act": "nmaf-learned", "recipe": "paper", "patience": 0, "lr": 0.01, "epochs": 6},
    "muon": SMALL | {"flip": "none", "grey": True, "epochs": 3},
    "brackets": SMALL | {"recipe": "paper", "epochs": 3, "out": "survey[b]"},
}
STUDY = SMALL | {"act": ["relu", "nmaf-learned"], "epochs": 2}


def write_photos():
    """Some are mirrored copies, which format 1 did not keep in one split."""
    for i in range(48):
        coarse = np.random.default_rng(i).integers(0, 140, (4, 4, 3), np.uint8)
        coarse[..., i % 3] += 60
        image = Image.fromarray(coarse).resize((24, 16), Image.Resampling.BICUBIC)
        (folder := Path("photos", "rgb"[i % 3])).mkdir(parents=True, exist_ok=True)
        image.save(folder / f"{i}.png")
        if i < 18:
            ImageOps.mirror(image).save(folder / f"{i}-mirrored.png")


def write_weights():
    """A ResNet-18 under timm's names with only four live channels, so that its checkpoints compress to little."""
    from nmax.models import cost, pretrained

    random, tensors = np.random.default_rng(0), {}
    kernels = cost.shapes(nmax.models.create("resnet18", 3), 12)["params"]
    for i, (conv, norm) in enumerate(pretrained.source("resnet18").names()):
        kernel = np.zeros(kernels[f"conv{i}"]["kernel"].shape[::-1], np.float32)
        kernel[:4, :4] = random.normal(0.03, 0.3, kernel[:4, :4].shape)
        live = np.float32(np.arange(len(kernel)) < 4)
        parts = {"weight": live, "bias": live / 4, "running_mean": live / 8, "running_var": 1 + live}
        tensors |= {f"{conv}.weight": kernel} | {f"{norm}.{name}": value for name, value in parts.items()}
    save_file(tensors, "w.safetensors")


def stopped(settings):
    """Train until two steps into the last epoch but one."""
    from nmax.training import loop

    pace = loop.Loop._pace

    def interrupt(self, seconds):
        if (len(self.progress.history), self.progress.step) == (settings["epochs"] - 2, 2):
            os.kill(os.getpid(), signal.SIGTERM)
        return pace(self, seconds)

    patches = mock.patch.object(loop, "CALL_SECONDS", 1e-9), mock.patch.object(loop.Loop, "_pace", interrupt)
    with patches[0], patches[1], contextlib.suppress(KeyboardInterrupt):
        nmax.train("photos", **settings)


def lines(folder):
    return [json.loads(line) for line in (Path(folder) / "metrics.jsonl").read_text().splitlines()]


def main(archive):
    write_photos()
    write_weights()
    expected = {"study": {"settings": STUDY}}
    for name, settings in RUNS.items():
        before = set(Path().rglob("config.json"))
        nmax.train("photos", **settings | {"epochs": 4}) if name == "learned" else stopped(settings)
        (config,) = set(Path().rglob("config.json")) - before
        expected[name] = {"settings": settings, "folder": str(config.parent)}
        if name != "brackets":  # That release could not read its own checkpoints there.
            run = nmax.load(config.parent)
            chances = run.probabilities("photos")
            expected[name] |= {"probabilities": chances.tolist(), "accuracy": run.evaluate()[0]["accuracy"]}
    nmax.compare("photos", 1, **STUDY)
    os.remove("w.safetensors")
    for file in Path().rglob("config.json"):
        file.write_text(file.read_text().replace(os.getcwd() + os.sep, ""))
    stored = shutil.copytree(".", "../stored")

    for name, settings in RUNS.items():
        settings = settings | {"out": "plain"} if name == "brackets" else settings
        expected[name]["history"] = lines(nmax.train("photos", **settings).path)
    expected["study"]["summary"] = nmax.compare("photos", 2, **STUDY)
    Path(stored, "expected.json").write_text(json.dumps(expected))
    with tarfile.open(archive, "w:xz") as packed:
        packed.add(stored, ".", filter=lambda member: member.replace(uid=0, gid=0, uname="", gname="", deep=False))


if __name__ == "__main__":
    target = Path(__file__).absolute().with_name("format-1.tar.xz")
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "work").mkdir()
        with contextlib.chdir(Path(scratch, "work")):
            main(target)
