"""Resolves the user's flags into a whole configuration.

A setting comes from its flag; else from the model; else from the recipe; else from the data set's preset.
"""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from nmax.runs import folder as runs
from nmax.system import storage
from nmax.config.schema import SETTINGS
from nmax.config.schema import Config
from nmax.config.schema import checked
from nmax.config.schema import flag
from nmax.system.errors import require
from nmax.system.errors import unknown
from nmax.models import activation
from nmax.models import pretrained
from nmax.models import registry
from nmax.config.presets import AUGMENTATIONS
from nmax.config.presets import BUILT_IN
from nmax.config.presets import OWN_MODEL
from nmax.config.presets import PRESETS
from nmax.config.presets import RECIPES
from nmax.config.presets import Preset

SCRATCH_SIZE = 96
"""A user's photos shrink to this for training from scratch, and grow to at least this for pretrained weights."""
SMALL_DATA = {"fast": (60_000, 40), "finetune": (7500, 10)}
"""On few images, a recipe takes enough epochs to see about this many, up to this number of epochs."""
MIN_STEPS, MIN_BATCH = 16, 16
"""Its batch also shrinks towards this many steps an epoch, down to this size."""


def preset_for(data: str, name: str | None) -> Preset | None:
    known = [key for key, preset in PRESETS.items() if preset.data == data]
    require(known or not name, f"--preset is for the built-in data sets ({', '.join(BUILT_IN)}). Leave it out.")
    if name and name not in known:
        raise unknown(f"preset for {data}", name, known)
    return PRESETS[name or data] if known else None


def resolve(data: str, flags: Mapping[str, Any], native: int, count: int) -> Config:
    """The settings for `count` images of about `native` pixels a side."""
    flags = checked(flags)
    preset = preset_for(data, flags.get("preset"))
    known = dict(preset.settings) if preset else {}
    name = flags.get("model", known.get("model", OWN_MODEL))
    model = None if name.startswith(runs.CUSTOM) else registry.entry(name)
    act = flags.get("act", model.act if model else "relu")
    # Weights that were trained with one activation would bias the comparison with another.
    has_weights = model and name in pretrained.SOURCES and act == model.act
    wanted = flags.get("pretrained", bool(has_weights and not preset))
    recipe = flags.get("recipe", "finetune" if wanted else "paper" if preset else "fast")

    values: dict[str, Any] = {**known, **(preset.protocol if preset and recipe == "paper" else RECIPES[recipe])}
    if known.get("flip") == "none":  # A mirrored digit is no digit, whatever the recipe.
        values["flip"] = "none"
    if not flags.get("augment", True):
        values = {key: value for key, value in values.items() if key not in AUGMENTATIONS}
    if "val_fraction" in flags:
        values.pop("val_from", None)
    if flags.get("balance"):
        values["monitor"] = "balanced_accuracy"
    if recipe in SMALL_DATA:
        seen, most = SMALL_DATA[recipe]
        values["epochs"] = max(values["epochs"], min(most, seen // max(count, 1)))
        share = min(count, flags.get("limit", count)) // MIN_STEPS
        values["batch_size"] = min(values["batch_size"], max(MIN_BATCH, 2 ** share.bit_length() // 2))

    if flags.get("pretrained", values.get("pretrained")):
        source = pretrained.source(name)
        require(not flags.get("grey"), "Pretrained weights take colour. Drop --grey, or use --recipe fast.")
        usual = registry.entry(name).size
        size = usual if name == "vgg16" else min(usual, max(native, SCRATCH_SIZE))  # VGG16's dense layers fix its size.
        values |= {"size": size, "crop": source.crop, "kernel": source.kernel, "grey": False, "standardise": False}
        if not has_weights:  # Under another activation, every layer has to adapt.
            values.pop("freeze", None)
    else:
        values.pop("freeze", None)
        if not preset or recipe == "fast":
            values["size"] = min(values.get("size", SCRATCH_SIZE), native)
    values["size"] = max(values["size"], model.min_size if model else 1)
    if flags.get("fit", values.get("fit", "crop")) != "crop":  # These keep the whole photo in view.
        values["crop"] = 1.0

    config = Config(**{**values, "data": data, "model": name, "act": act, "recipe": recipe, **flags})
    _check(config, flags, model)
    return config


def _check(config: Config, flags: Mapping[str, Any], model: registry.Entry | None) -> None:
    if not config.act.startswith(runs.CUSTOM):
        activation.named(config.act)
    for name in ("alpha", "gamma"):
        require(
            name not in flags or config.act.startswith("nmaf"),
            f"{flag(name)} belongs to NMAF, but the activation is {config.act}. Add --act nmaf, or leave it out.",
        )
    for name in model_options(config):
        require(model and model.accepts(name), f"{config.model} has no {flag(name)}. Leave it out.")
    require(model or "act" not in flags, "Your own model chooses its activation. Leave out act.")
    smallest = model.min_size if model else 1
    require(
        config.size >= smallest,
        f"{config.model} needs images of at least {smallest} px, not {config.size}. Use --size {smallest} or more.",
    )


def model_options(config: Config) -> dict[str, Any]:
    """The settings that go to the architecture itself."""
    names = ("width", "dropout", "channel_shuffle")
    return {name: getattr(config, name) for name in names if getattr(config, name) != SETTINGS[name].default}


def default_folder(config: Config, flags: Mapping[str, Any], usual: Config) -> Path:
    """`runs/`, the data's name, and each flag that departs from the `usual` settings. More epochs keep the name."""
    path = Path(config.data)
    stem = config.data if config.data.startswith("tfds:") else (path.stem if path.is_file() else path.resolve().name)
    changed = [
        f"{name}={getattr(config, name)}"
        for name, item in SETTINGS.items()
        if name in flags and name != "epochs" and not item.metadata["free"]
        if getattr(config, name) != getattr(usual, name) and (name, flags[name]) != ("preset", config.data)
    ]
    name = re.sub(r"[^\w.=-]+", "_", "-".join([stem, *changed]))
    return Path("runs") / (name if len(name.encode()) <= 120 else f"{name[:30]}-{storage.digest(name)[:8]}")
