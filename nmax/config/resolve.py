"""Resolves the user's flags into specs.

A setting comes from its flag; else from the model; else from the recipe; else from the data set's preset. When a run
resumes, what it stored comes before all but the flags.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

from nmax.config import recipes
from nmax.config.presets import BUILT_IN, PRESETS, Preset
from nmax.config.schema import FREE, SETTINGS, Specs, checked, departures, flag
from nmax.config.specs import is_code
from nmax.system.errors import require, unknown

MODEL_OPTIONS = ("width", "dropout", "channel_shuffle")
"""The settings that go to the architecture itself."""


@dataclass(frozen=True)
class Traits:
    """What the defaults depend on in a model. `weights` is the preprocessing of its pretrained weights, if any."""

    act: str = "relu"
    sizes: tuple[int, int] = (1, 1)
    """The least input side, and the usual one."""
    multiple: int = 1
    options: Collection[str] = ()
    weights: Mapping[str, Any] | None = None
    norm: str = "batch"

    def takes(self, size: int | None) -> bool:
        return size is None or (size >= self.sizes[0] and size % self.multiple == 0)


def preset_for(data: str, name: str | None) -> Preset | None:
    known = [key for key, preset in PRESETS.items() if preset.data == data]
    require(known or not name, f"--preset is for the built-in data sets ({', '.join(BUILT_IN)}). Leave it out.")
    if name and name not in known:
        raise unknown(f"preset for {data}", name, known)
    return PRESETS[name or data] if known else None


def resolve(data: str, flags: Mapping[str, Any], traits: Callable[[str], Traits], native: int, count: int) -> Specs:
    """The settings for `count` images of about `native` pixels a side."""
    flags = checked(flags)
    preset = preset_for(data, flags.get("preset"))
    known = dict(preset.settings) if preset else {}
    may_probe = not preset and not flags.keys() & recipes.TRAINING_FLAGS and not is_code(flags.get("augment"))
    # Given alone, a change of layers, a file of weights or their absence is meant for the other recipes' network.
    norm = flags.get("norm", "usual")
    plain = may_probe and "act" not in flags and norm == "usual" and flags.get("pretrained", True) is True
    probes = flags["recipe"] in recipes.PROBING if "recipe" in flags else plain
    fitting = (name for name in recipes.PROBE_MODELS if probes and traits(name).takes(flags.get("size")))
    name = flags.get("model") or next(fitting, known.get("model", recipes.OWN_MODEL))
    model = traits(name)
    act, (smallest, usual) = flags.get("act", model.act), model.sizes
    # Weights that were trained with one activation would bias the comparison with another.
    has_weights = model.weights is not None and act == model.act and norm in ("usual", model.norm)
    wanted = flags.get("pretrained", has_weights and not preset)
    automatic = may_probe and has_weights and (plain or "model" in flags)
    recipe = flags.get("recipe", ("auto" if automatic else "finetune") if wanted else "paper" if preset else "fast")
    require(
        wanted or "pretrained" not in flags or recipe not in recipes.PROBING, f"--recipe {recipe} needs --pretrained."
    )
    values = _defaults(recipe, preset, flags, count)

    if flags.get("pretrained", values.get("pretrained")):
        require(
            model.weights is not None,
            f"{name} has no pretrained weights. Train it with --recipe fast, or choose another from `nmax models`.",
        )
        require(
            norm in ("usual", model.norm),
            f"The pretrained weights of {name} need its own normalisation, and do not fit --norm {norm}. "
            "Leave that out, or train from scratch with --recipe fast and no --pretrained.",
        )
        if recipe in recipes.PROBING:
            size = min(recipes.PROBE_SIZES.get(name, usual), max(native, recipes.LEAST_PROBE_SIZE))
        else:
            size = min(usual, max(native, recipes.SCRATCH_SIZE))
        values |= {"size": size, "standardise": False, **(model.weights or {})}
        require(
            values["grey"] or not flags.get("grey"), "These weights take colour. Drop --grey, or use --recipe fast."
        )
        if not has_weights and recipe not in recipes.PROBING:  # Under another activation, every layer has to adapt.
            values.pop("freeze", None)
    else:
        values.pop("freeze", None)
        if not preset or recipe == "fast":
            values["size"] = min(values.get("size", recipes.SCRATCH_SIZE), native)
    values["size"] = max(round(values["size"] / model.multiple) * model.multiple, smallest)
    if flags.get("fit", values.get("fit", "crop")) != "crop":  # These keep the whole photo in view.
        values["crop"] = 1.0

    specs = Specs.of({**values, "data": data, "model": name, "act": act, "recipe": recipe, **flags})
    _check(specs, flags, model)
    return specs


def _defaults(recipe: str, preset: Preset | None, flags: Mapping[str, Any], count: int) -> dict[str, Any]:
    """What the recipe and the data set say, whatever the model."""
    if preset is None:
        values = {**recipes.RECIPES[recipe], **recipes.OWN_IMAGES}
    else:
        values = {**preset.settings, **(preset.protocol if recipe == "paper" else recipes.RECIPES[recipe])}
        if preset.settings.get("flip") == "none":  # A mirrored digit is no digit, whatever the recipe.
            values["flip"] = "none"
    if not flags.get("augment", True):
        values = {key: value for key, value in values.items() if key not in recipes.AUGMENTATIONS}
    if flags.get("optimizer", own := values.get("optimizer", SETTINGS["optimizer"].default)) != own:
        rates = recipes.LEARNING_RATES.get(flags["optimizer"], recipes.OWN_LEARNING_RATES)
        values["lr"] = rates[bool(flags.get("pretrained", values.get("pretrained")))]
        values["weight_decay"] = recipes.WEIGHT_DECAYS.get(flags["optimizer"], 0.0)
    if "val_fraction" in flags:
        values.pop("val_from", None)
    if flags.get("balance"):
        values["monitor"] = "balanced_accuracy"
    if recipe in recipes.SMALL_DATA:
        seen, most = recipes.SMALL_DATA[recipe]
        values["epochs"] = max(values["epochs"], min(most, seen // max(count, 1)))
        share = min(count, flags.get("limit", count)) // recipes.MIN_STEPS
        values["batch_size"] = min(values["batch_size"], max(recipes.MIN_BATCH, 2 ** share.bit_length() // 2))
    return values


def _check(specs: Specs, flags: Mapping[str, Any], model: Traits) -> None:
    name, act, size, smallest = specs.model.model, specs.model.act, specs.view.size, model.sizes[0]
    for option in ("alpha", "gamma"):
        require(
            option not in flags or act.startswith("nmaf"),
            f"{flag(option)} belongs to NMAF, but the activation is {act}. Add --act nmaf, or leave it out.",
        )
    require(
        "momentum" not in flags or specs.optimizer.optimizer == "sgd",
        f"--momentum belongs to SGD, but the optimiser is {specs.optimizer.optimizer}. Use --optimizer sgd.",
    )
    require(
        "randaugment_ops" not in flags or "randaugment" in flags,
        "--randaugment-ops needs a magnitude. Add --randaugment 9, or leave it out.",
    )
    for option in departures({option: getattr(specs.model, option) for option in MODEL_OPTIONS}):
        require(option in model.options, f"{name} has no {flag(option)}. Leave it out.")
    require(
        size >= smallest, f"{name} needs images of at least {smallest} px, not {size}. Use --size {smallest} or more."
    )


def meaningless(flags: Mapping[str, Any]) -> set[str]:
    """The settings that belong to another activation or optimiser than the one that these flags choose."""
    nmaf, sgd = flags.get("act", "nmaf").startswith("nmaf"), flags.get("optimizer", "sgd") == "sgd"
    return {name for name, applies in (("alpha", nmaf), ("gamma", nmaf), ("momentum", sgd)) if not applies}


def named(flags: Collection[str]) -> set[str]:
    """The settings that these flags decide."""
    return {*flags, *["recipe"] * bool(recipes.TRAINING_FLAGS - FREE & {*flags})} - FREE


def resumed(stored: Specs, now: Specs, named: Collection[str]) -> Specs:
    """`now`, with the `stored` value of each setting that is not `named` by this command or by the one that stored it.

    So a default that has changed since leaves a run as it was, while a flag that is added or dropped shows as a change.
    """
    return now.changed(**{name: value for name, value in stored.flat().items() if name not in {*named, *FREE}})


def changes(stored: Specs, now: Specs) -> dict[str, str]:
    """The settings that make `now` another run than `stored`, each with a description."""
    before, after = stored.flat(), now.flat()

    def allowed(name: str, old: Any, new: Any) -> bool:
        if name == "epochs" and new > old:  # A decaying learning rate is spent by the end, so it cannot go on.
            return not now.schedule.decays
        alike = (name == "precision" and "auto" in (old, new)) or (name == "pretrained" and bool(old and new))
        return old == new or alike or name in FREE or name == "preset"

    return {
        name: f"{flag(name)} was {before[name]} and is now {after[name]}"
        for name in SETTINGS
        if not allowed(name, before[name], after[name])
    }
