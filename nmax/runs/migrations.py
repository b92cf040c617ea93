"""Opens runs and studies of format 1. Nothing else knows of that format.

Format 1 numbered layers by call order, packed its best weights, kept its splits in `splits.csv` alone, and did not note
which settings had been given. Records are translated as they are read. A run's files are converted once: aside, and
then moved into place with `config.json` last, so that an interrupted migration loses nothing and starts again.
"""

import contextlib
import csv
import io
import json
import re
import shutil
import tempfile
from collections.abc import Container, Iterator, Mapping
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax import traverse_util

from nmax import models
from nmax.config.schema import FREE, SETTINGS
from nmax.data.listing import SPLITS
from nmax.models import cost, places
from nmax.runs import assembly, checkpoints
from nmax.runs.own import Own
from nmax.runs.record import Record
from nmax.runs.roll import Roll
from nmax.system import outputs, storage
from nmax.system.errors import UserError

STAGE = ".migration"

# Format 1's defaults, which tell the settings that a command gave from those that it left to nmax.
_LINEAR = {"schedule": "linear", "label_smoothing": 0.1, "flip": "alternate"}
_HUA = {"schedule": "constant", "batch_size": 32, "crop": 0.875, "flip": "random", "min_area": 0.08}
RECIPES: dict[str, dict[str, Any]] = {
    "paper": {"init": "gentle", "flip": "random", "shift": 0.1},
    "fast": _LINEAR | {"optimizer": "muon", "lr": 0.07, "standardise": True, "shift": 0.0625},
    "finetune": _LINEAR | {"pretrained": True, "lr": 5e-4, "freeze": 0.81, "min_area": 0.5},
}
BY_DATA: dict[str, dict[str, Container[Any]]] = {
    "fast": {"epochs": range(8, 41), "batch_size": (16, 32, 64, 128, 256)},
    "finetune": {"epochs": range(3, 11), "batch_size": (16, 32)},
}
_HUANG = {"epochs": 300, "lr": 5e-4, "monitor": "loss", "patience": 10, "lr_factor": 0.5, "min_lr": 1e-5}
_HUANG |= {"early_stop": 40, "weight_penalty": 1e-4, "standardise": True, "flip": "random", "rotation": 15.0}
_HUANG |= {"zoom": 0.1, "shift": 0.1, "brightness": 0.1, "train_noise": 0.02}
PRESETS: dict[str, tuple[dict[str, Any], dict[str, Any]]] = {
    "digits": ({"model": "huang", "size": 16, "grey": True}, {"epochs": 30, "shift": 0.07, "patience": 4}),
    "cifar10": ({"val_from": "test", "val_fraction": 0.5}, RECIPES["paper"]),
    "intel": ({"size": 150, "fit": "stretch", "val_fraction": 0.1}, RECIPES["paper"]),
    "sports": ({"size": 150, "fit": "stretch"}, RECIPES["paper"]),
    "flowers": ({"model": "shufflenet-g3", "size": 224}, _HUA | {"epochs": 30}),
    "hua-resnet": ({"model": "resnet18", "size": 224}, _HUA | {"epochs": 20}),
    "cats_dogs": (
        {"model": "sarraf3", "size": 32, "fit": "stretch", "val_fraction": 0.1, "test_fraction": 0.1},
        {"schedule": "constant", "epochs": 30, "grey": True},
    ),
    "ogundokun": (
        {"model": "icnn", "size": 32, "val_fraction": 0.1},
        {"schedule": "constant", "lr": 1e-4, "batch_size": 32},
    ),
    "huang": ({"model": "huang", "size": 32, "val_fraction": 0.1}, _HUANG),
}


def run_record(stored: Mapping[str, Any]) -> dict[str, Any]:
    """The contents of a run's `config.json`, as today's format has them."""
    if stored["format_version"] != 1:
        return dict(stored)
    code = {"activation": stored["activation_digest"]}
    return {**stored, "format_version": 2, "given": _given(stored), "frozen": _frozen(stored), "code": code}


def _given(stored: Mapping[str, Any]) -> list[str]:
    """The settings that no default explains, whatever the data was."""
    preset, recipe = PRESETS.get(stored["preset"] or stored["data"]), stored["recipe"]
    defaults: dict[str, Any] = {name: item.default for name, item in SETTINGS.items()} | (
        preset[0] if preset else {"model": "resnet50"}
    )
    defaults |= preset[1] if preset and recipe == "paper" else RECIPES[recipe]
    defaults["act"] = assembly.traits(stored["model"]).act
    defaults["recipe"] = "paper" if preset else "finetune" if stored["pretrained"] else None
    possible: dict[str, Container[Any]] = {name: [value] for name, value in defaults.items()}
    if recipe != "paper":
        possible |= BY_DATA[recipe]
    if stored["pretrained"]:
        possible |= {"size": range(96, 300), "crop": (0.875, 0.95, 1), "kernel": ("bilinear", "bicubic")}
    elif recipe == "fast" or not preset:
        possible["size"] = range(defaults["size"] + 1)
    return [name for name in SETTINGS if name in stored.keys() - FREE and stored[name] not in possible[name]]


def _frozen(stored: Mapping[str, Any]) -> list[str]:
    """Format 1 froze a number of layers, even if that ended inside a block."""
    if not stored["freeze"]:
        return []
    *layers, _ = places.layers(models.create(stored["model"], 2, lowering="plain"), stored["size"])
    return [layer.place for layer in layers[: round(stored["freeze"] * len(layers))]]


def run_roll(folder: Path) -> Roll | None:
    """The images of `splits.csv`, also as a spreadsheet saves it again; `None` if that has spoilt it."""
    try:
        names = json.loads((folder / "config.json").read_bytes())["class_names"]
        labels = {storage.inert(name): i for i, name in enumerate(names)} | {name: i for i, name in enumerate(names)}
        text = (folder / "splits.csv").read_text("utf-8-sig", "replace")
        separator = re.findall(r'path"?(.)"?label', text)[0]
        rows = [row for row in csv.DictReader(io.StringIO(text), delimiter=separator) if row["digest"]]
        return Roll(
            np.array([int(row["digest"], 16) for row in rows], np.uint64),
            np.array([labels[row["label"]] for row in rows], np.int32),
            np.array([SPLITS.index(row["split"]) for row in rows], np.uint8),
        )
    except (OSError, LookupError, ValueError, csv.Error):
        return None


def study_record(folder: Path, stored: Mapping[str, Any]) -> dict[str, Any]:
    """The contents of `study.json`, as today's format has them. A variant's runs tell what the study did not record."""
    if stored["format_version"] != 1:
        return dict(stored)
    identities = dict(stored["of"])
    tune_lr = identities.pop("")["tune_lr"]
    runs = {file: json.loads(file.read_bytes()) for file in sorted(folder.glob("variant-*/*/config.json"))}
    any_run: dict[str, Any] = next(iter(runs.values()), {})

    def variant(number: int, identity: Mapping[str, Any]) -> dict[str, Any]:
        views = (run["view"] for file, run in runs.items() if file.parents[1].name == f"variant-{number}")
        derived = {"class_names": any_run.get("class_names"), "view": next(views, None)}
        derived |= {"data_fingerprint": identity["data"] if runs else None, "activation_digest": identity["code"]}
        return run_record({**identity, **derived, "format_version": 1, "data": any_run.get("data", "")})

    variants = {name: variant(number, identity) for number, (name, identity) in enumerate(identities.items(), 1)}
    return {"nmax": "study", "format_version": 2, "variants": variants, "tune_lr": tune_lr, "looks": stored["looks"]}


@contextlib.contextmanager
def readable(folder: Path, model: nn.Module | None) -> Iterator[Path]:
    """`folder` in today's format; or, if it cannot be written to just now, a temporary copy of it that is."""
    if _is_old(folder):
        busy = f"{folder} is in use."
        try:
            with storage.locked(folder / f"{STAGE}.lock"), storage.locked(folder / ".lock", busy):
                upgrade(folder, model)
        except (OSError, UserError):  # A fault of the run itself comes back below.
            with tempfile.TemporaryDirectory() as scratch:
                for file in filter(Path.is_file, folder.rglob("*")):
                    (copy := Path(scratch, file.relative_to(folder))).parent.mkdir(parents=True, exist_ok=True)
                    shutil.copyfile(file, copy)
                upgrade(Path(scratch), model)
                yield Path(scratch)
                return
    yield folder


def upgrade(folder: Path, model: nn.Module | None) -> None:
    """Convert a run's files, if they need it. The caller holds the folder. `model` is the user's own, if it has one."""
    stage = folder / STAGE
    if _is_old(folder):
        if not (stage / "config.json").exists():
            storage.remove_tree(stage)
            _convert(folder, stage, model)
        if (stage / "checkpoints").exists() and (folder / "checkpoints").exists():
            storage.replace(folder / "checkpoints", stage / "replaced")
        for name in ("checkpoints", "images.npz", outputs.LEDGER, "summary.json", "config.json"):
            if (stage / name).exists():
                storage.replace(stage / name, folder / name)
    storage.remove_tree(stage)


def _is_old(folder: Path) -> bool:
    file = folder / "config.json"
    return file.exists() and json.loads(file.read_bytes())["format_version"] == 1


def _convert(folder: Path, stage: Path, model: nn.Module | None) -> None:
    stored = run_record(json.loads((folder / "config.json").read_bytes()))
    record = Record.stored_as(stored)
    assert record.view is not None
    learned = _mentions(folder, b"LearnedNMAF_")
    own = Own(model, models.LearnedNMAF(parent=None) if learned else jax.nn.relu)  # Only the names matter here.
    model = assembly.network(record.specs.model, len(record.class_names), own)
    names, like = (
        _names(model, record.view.size, record.view.channels),
        cost.shapes(model, record.view.size, record.view.channels),
    )

    summary, temperatures = {}, {}
    with contextlib.suppress(OSError, ValueError):
        summary = json.loads((folder / "summary.json").read_bytes())
        temperatures[summary["best_epoch"]] = summary["temperature"]
    (stage / "checkpoints").mkdir(parents=True)
    for old in sorted((folder / "checkpoints").glob("*"), reverse=True):  # States first: they have the temperatures.
        new = stage / "checkpoints" / old.name
        try:
            arrays, notes = _load(old)
        except checkpoints.DamagedError:  # It stays as it is, for whoever wants to mend it.
            (shutil.copytree if old.is_dir() else shutil.copyfile)(old, new)
            continue
        arrays = {_renamed(name, names): value for name, value in arrays.items()}
        if old.name.startswith("state-"):
            temperatures.setdefault(notes["best_epoch"], notes["temperature"])
            checkpoints.save(new, traverse_util.unflatten_dict(arrays, "/"), notes, packed=True)
        else:
            temperature = temperatures.get(int(old.name.removeprefix("best-")), 1.0)
            checkpoints.save(new, checkpoints.shaped(arrays, like, old), {"temperature": temperature})

    files: dict[str, str | bytes] = {"images.npz": roll.as_bytes()} if (roll := run_roll(folder)) else {}
    if summary:
        files["summary.json"] = storage.as_json(summary | {"weights": f"checkpoints/best-{summary['best_epoch']:06d}"})
    # A table may have been edited, and format 1 cannot tell. These are taken to be nmax's own.
    pages = {"report.html": (folder / "report.html").read_bytes()} if (folder / "report.html").exists() else {}
    files[outputs.LEDGER] = json.dumps({name: [outputs.checksum(x)] for name, x in (pages | files).items()})
    files["config.json"] = storage.as_json({"nmax": "run", "format_version": 2, **record.as_json()})
    storage.write_together({stage / name: content for name, content in files.items()})


def _mentions(folder: Path, text: bytes) -> bool:
    return any(text in file.read_bytes() for file in folder.glob(f"checkpoints/*/{checkpoints.MANIFEST}"))


def _load(checkpoint: Path) -> tuple[checkpoints.Arrays, Any]:
    """Below a path with brackets, Orbax wrote the arrays but never merged them into their folder."""
    unmerged = checkpoint / "arrays" / "ocdbt.process_0"
    if (checkpoint / "arrays" / "manifest.ocdbt").exists() or not unmerged.is_dir():
        return checkpoints.load(checkpoint, "arrays")
    with tempfile.TemporaryDirectory() as scratch:
        copy = shutil.copytree(checkpoint, Path(scratch, "checkpoint"))
        shutil.copytree(unmerged, copy / "arrays", dirs_exist_ok=True)
        return checkpoints.load(copy, "arrays")


def _names(model: nn.Module, size: int, channels: int) -> dict[str, str]:
    """Today's path for each numbered layer of the nmax networks that `model` is or holds."""
    calls = []

    def note(call: Any, args: Any, kwargs: Any, context: Any) -> Any:
        if isinstance(context.module, models.Network) and context.method_name == "__call__":
            calls.append((context.module.path, models.Network(context.module.blueprint, parent=None), args[0].shape))
        return call(*args, **kwargs)

    with nn.intercept_methods(note):
        jax.eval_shape(lambda: model.init(jax.random.key(0), jnp.zeros((1, size, size, channels)), train=False))
    names: dict[str, str] = {}
    for prefix, network, (_, side, _, depth) in calls:
        found = places.record(network, side, depth)
        layers = found.layers
        paths: dict[str, Any] = {layer.kind: layer.weights for layer in layers if layer.kind == "whitening"}
        for i, layer in enumerate(layer for layer in layers if layer.kind not in ("whitening", "head")):
            paths |= {f"{layer.kind}{i}": layer.weights, f"norm{i}": layer.norm}
        paths |= {f"LearnedNMAF_{i}": path for i, path in enumerate(found.activations)}
        names |= {"/".join((*prefix, old)): "/".join((*prefix, *new)) for old, new in paths.items() if new}
    return names


def _renamed(name: str, names: Mapping[str, str]) -> str:
    """An array's name is a collection or a part of the optimiser, then its layer, then its own."""
    *parts, leaf = name.split("/")
    for start in range(len(parts)):
        if new := names.get("/".join(parts[start:])):
            return "/".join((*parts[:start], new, leaf))
    return name
