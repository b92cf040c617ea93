"""What `--help` says beyond each flag's own line: examples, the flags that come first, and defaults."""

from typing import Any

from nmax.config import recipes
from nmax.config.presets import PRESETS
from nmax.config.schema import SETTINGS

EXAMPLES = {
    "": {
        "train photos/": "a folder for each class; writes runs/photos",
        "predict runs/photos new/": "classify new images",
        "export runs/photos": "an ONNX file to deploy",
        "compare digits --act relu nmaf": "is one really better?",
    },
    "train": {
        "train photos/": "the same command again resumes it",
        "train labels.csv --group-by patient": "no patient in two splits",
        "train cifar10 --recipe fast --model speednet": "from scratch",
        "train --config runs/photos/config.json --seed 1": "a run again",
    },
    "compare": {
        "compare digits --act relu silu nmaf": "the first is the baseline",
        "compare digits --act relu nmaf --tune-lr": "each at its own best rate",
        "compare photos/ --model resnet18 resnet50 --folds 5": "cross-validate",
    },
    "inspect": {"inspect photos/": "classes, splits, sizes, copies and faults"},
    "evaluate": {
        "evaluate runs/photos --noise 0 0.1": "its own test split",
        "evaluate runs/photos other/ --json scores.json": "other images",
    },
    "predict": {
        "predict runs/photos a.jpg --top-k 3": "the three likeliest classes",
        "predict runs/photos new/ --csv answers.csv": "a whole folder",
    },
    "embed": {"embed runs/photos new/ --out features.npz": "for search or clustering"},
    "export": {"export runs/photos": "runs/photos/model.onnx", "export runs/photos --quantize int8": "a smaller file"},
    "finish": {
        "finish runs/cifar10": "score the best epoch so far",
        "finish runs/cifar10 --drop-state": "and keep only what predicting needs",
    },
    "runs": {"runs": "those in runs/", "runs runs/my-study": "those of one study"},
}
COMMON = {
    "train": ("out", "model", "recipe", "epochs", "size", "batch_size", "lr", "limit"),
    "compare": ("out", "act", "model", "recipe", "epochs", "size", "lr", "limit"),
}
SYNONYMS = {
    "--learning-rate": "--lr",
    "--activation": "--act",
    "--output": "--out",
    "--image-size": "--size",
    "--architecture": "--model",
}
"""What other tools call a flag. They are only suggestions."""
ORDER = (
    "A setting comes from its flag; else from the model, the recipe, or a built-in\n"
    "data set's preset, in that order. A run prints what they gave."
)
DERIVED = {
    "data_dir": "download it",
    "preset": "the data set's own",
    **dict.fromkeys(("file_column", "label_column", "image_dir", "encoding"), "found from the data"),
    "group_by": "copies, and groups that the data shows",
    "size": "from the model and the images, or the preset",
    **dict.fromkeys(("crop", "kernel"), "as the pretrained weights need; else {}"),
    "model": f"{recipes.PROBE_MODELS[0]} under auto, the preset's on a built-in set, else {recipes.OWN_MODEL}",
    **dict.fromkeys(("act", "width", "dropout"), "the model's own"),
    "pretrained": "yes on your own images, if the model has weights",
    "recipe": "paper on a built-in set; else auto, or finetune in a study or with a flag such as --epochs, or fast "
    "without pretrained weights",
    "weight_decay": ", ".join(f"{name} {value:g}" for name, value in recipes.WEIGHT_DECAYS.items()) + "; else {}",
    "warmup": "as the schedule has it",
    "report": "yes, but no for a study's runs",
    "out": "in runs/, named after the command",
}
"""The defaults that the tables of recipes and presets do not show."""


def examples(command: str) -> str:
    lines = EXAMPLES.get(command, {})
    width = max(map(len, lines), default=0)
    return "\n\nexamples:" * bool(lines) + "".join(f"\n  nmax {line:{width}}  # {why}" for line, why in lines.items())


def default(name: str) -> str:
    """A setting's default, and what can change it."""
    declared = shown(SETTINGS[name].default)
    if name in DERIVED:
        return DERIVED[name].format(declared)
    by_recipe = [
        f"{recipe} {shown(values[name])}"
        for recipe, values in recipes.RECIPES.items()
        if name in values and recipe not in recipes.PROBING
    ]
    parts = [f"{shown(recipes.OWN_IMAGES[name])} on your own images"] if name in recipes.OWN_IMAGES else []
    if by_recipe:
        fitted = ", fitted to the number of images" * (name in ("epochs", "batch_size"))
        parts.append(f"by recipe: {', '.join(by_recipe)}{fitted}")
    if any(name in {**preset.settings, **preset.protocol} for preset in PRESETS.values()):
        declared += ", or the preset's"
    note = "; another --optimizer has its own" * (name == "lr")
    return "; ".join([*parts, "else " * bool(parts) + declared]) + note


def shown(value: Any) -> str:
    """A setting's value, as a user would type it."""
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "none" if value is None else f"{value:g}" if isinstance(value, float) else str(value)
