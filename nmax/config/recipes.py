"""The recipes: sets of defaults for training. All of it is data."""

from collections.abc import Mapping
from typing import Any

RECIPES: dict[str, Mapping[str, Any]] = {
    "paper": {"init": "gentle", "flip": "random", "shift": 0.1},
    "fast": {
        "optimizer": "muon",
        "lr": 0.07,
        "schedule": "linear",
        "epochs": 8,
        "batch_size": 256,
        "label_smoothing": 0.1,
        "standardise": True,
        "flip": "alternate",
        "shift": 0.0625,
    },
    "finetune": {
        "pretrained": True,
        "lr": 5e-4,
        "schedule": "linear",
        "freeze": 0.81,  # All of ResNet-50 but its last stage.
        "epochs": 3,
        "batch_size": 32,
        "label_smoothing": 0.1,
        "flip": "alternate",
        "min_area": 0.5,
    },
    **{name: {"pretrained": True, "freeze": 1.0, "epochs": 1, "schedule": "linear"} for name in ("auto", "probe")},
}
PROBING = ("auto", "probe")
"""The recipes that start by fitting a head to a frozen backbone."""
PROBE_MODELS = ("dinov2-s", "convnext-t", "resnet50")
"""The backbone is the first of these that takes the `--size`, if one is given."""
PROBE_SIZES = {"dinov2-s": 168, "dinov2-b": 168}
"""A first look costs half as much at this size as at the usual one."""
LEAST_PROBE_SIZE = 112
TRAINING_FLAGS = frozenset(
    {"epochs", "lr", "schedule", "patience", "lr_factor", "min_lr", "early_stop", "optimizer", "accumulate", "freeze"}
    | {"weight_penalty", "label_smoothing", "ema", "distributed", "loss", "momentum", "weight_decay", "clip", "warmup"}
    | {"randaugment", "erase", "mixup", "cutmix"}
)
"""One of these asks for gradient descent, so it makes the default `finetune` where it would be `auto`."""
SCRATCH_STAGE = {"recipe": "fast", "model": "speednet", "width": 0.5}
TUNING_STAGE = {"recipe": "finetune", "freeze": 0.66, "lr": 1e-4, "shift": 0.03}
TUNING_IMAGES, TUNING_EPOCHS = 4000, 5
"""That stage sees about this many images, in at least one epoch and at most this many."""
LEARNING_RATES = {"adam": (1e-3, 5e-4), "adamw": (1e-3, 5e-4), "sgd": (0.05, 0.01), "muon": (0.07, 0.07)}
"""For an optimiser that is not the recipe's own: from scratch, and from pretrained weights."""
OWN_LEARNING_RATES = (1e-3, 1e-4)
"""The user's own optimiser gets those that suit plain Adam."""
WEIGHT_DECAYS = {"adamw": 0.05, "sgd": 5e-4}
AUGMENTATIONS = ("flip", "shift", "rotation", "zoom", "min_area", "brightness", "train_noise")

OWN_MODEL = "resnet50"
OWN_IMAGES = {"flip": "none", "fit": "stretch", "min_area": 1.0}
"""A user's labels may depend on left and right, or on an image's edge, so no recipe mirrors or crops their images."""
SCRATCH_SIZE = 96
"""A user's photos shrink to this for training from scratch, and grow to at least this for pretrained weights."""
SMALL_DATA = {"fast": (60_000, 40), "finetune": (7500, 10)}
"""On few images, a recipe takes enough epochs to see about this many, up to this number of epochs."""
MIN_STEPS, MIN_BATCH = 16, 16
"""Its batch also shrinks towards this many steps an epoch, down to this size."""
