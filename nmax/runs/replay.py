"""`--config`: the flags that make a stored run again, under those that the user gives now."""

import os
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from nmax.config.presets import PRESETS
from nmax.config.recipes import PROBING
from nmax.config.resolve import MODEL_OPTIONS, meaningless
from nmax.config.schema import FREE, flag
from nmax.config.specs import is_code
from nmax.data import sources
from nmax.runs import assembly, own, trials
from nmax.runs.folder import CONFIG, read_record
from nmax.runs.plan import resolved
from nmax.runs.record import Record
from nmax.system.errors import require

BY_DATA = ("size", "epochs", "batch_size")
"""Their defaults depend on the images, so a first look cannot tell whether they would come out as stored."""
NOT_REPLAYED = ("data", "out", "distributed", "on_epoch")


def data(file: str | os.PathLike[str]) -> str:
    """The data that the run was trained on."""
    record = _record(file)
    require(record.specs.source.data != sources.ARRAYS, f"{file} is of a run on arrays. Name the data to train on.")
    return str(_located(record)["data"])


def flags(name: str, keywords: Mapping[str, Any]) -> dict[str, Any]:
    """`keywords` for the data called `name`, with the settings of the file under `config` filled in.

    A stored setting stands, also where nmax's default has changed. But one that was only a default follows a flag
    that decides it, as the learning rate follows `--optimizer`.
    """
    asked = {key: value for key, value in keywords.items() if key != "config"}
    if not (file := keywords.get("config")):
        return asked
    record, plain = _record(file), own.separate(asked)[0]
    stored = _applicable(record, name, plain)
    # A config is only data: code that it names runs only if the user names it too.
    for key in [key for key in trials.CONTRACTS if is_code(stored.get(key))]:
        how = f"{key}=... in Python" if stored[key].startswith(own.CUSTOM) else f"{flag(key)} {stored[key]}"
        require(key in plain, f"{file} names the {key} {stored[key]}. If you trust it, give {how}.")

    given = {key: value for key, value in stored.items() if key in {*record.given, *FREE}}
    if stored["recipe"] in PROBING:  # The rest is what its stages chose, and they choose again.
        lasting = {*asdict(record.specs.source), *asdict(record.specs.split), "seed"}
        stored = {key: value for key, value in stored.items() if key in lasting}
    elif "pretrained" not in plain:
        given["recipe"] = stored["recipe"]
    before, after = resolved(name, given).flat(), resolved(name, given | plain).flat()
    same_recipe = before["recipe"] == after["recipe"] == record.specs.recipe.recipe
    standing = {
        key: value
        for key, value in stored.items()
        if before[key] == after[key] and (value != after[key] or (key in BY_DATA and same_recipe))
    }
    return standing | given | asked


def _record(file: str | os.PathLike[str]) -> Record:
    path = Path(file).expanduser()
    require(path.exists(), f"There is no file {path}. Give --config a run's {CONFIG}.")
    return read_record(path / CONFIG if path.is_dir() else path)


def _located(record: Record) -> dict[str, Any]:
    """The settings, with the absolute paths of the data if the run was made from another working folder."""
    flat = record.specs.flat()
    return flat | {
        key: place
        for key, place in record.places.items()
        if key in ("data", "data_dir", "image_dir") and os.path.exists(place) and os.path.abspath(flat[key]) != place
    }


def _applicable(record: Record, name: str, asked: Mapping[str, Any]) -> dict[str, Any]:
    """The stored settings, less those that belong to something that the user has replaced."""
    stored, gone = _located(record), {*NOT_REPLAYED, *meaningless(asked)}
    if os.path.abspath(name) != os.path.abspath(stored["data"]):
        gone |= {"data_dir", "image_dir"}
    if stored["preset"] not in [key for key, preset in PRESETS.items() if preset.data == name]:
        gone.add("preset")
    if asked.get("model", stored["model"]) != stored["model"]:
        gone |= set(MODEL_OPTIONS) - set(assembly.traits(asked["model"]).options)
    if asked.get("pretrained") is False:
        gone.add("freeze")
    return {key: value for key, value in stored.items() if key not in gone and value is not None}
