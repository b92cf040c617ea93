"""Each paper's protocol with its published result. All of it is data."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from nmax.config.recipes import RECIPES


@dataclass(frozen=True)
class Preset:
    """A data set's `settings`, and the `protocol` that stands for the `paper` recipe on it."""

    data: str
    settings: Mapping[str, Any]
    protocol: Mapping[str, Any]
    source: str = ""
    published: float | None = None


YAHYA = "Yahya et al. 2023"
HUA = "Hua et al. 2024"
HUA_PROTOCOL = {"schedule": "constant", "batch_size": 32, "crop": 0.875, "flip": "random", "min_area": 0.08}

PRESETS = {
    "digits": Preset(
        "digits",
        {"model": "huang", "size": 16, "grey": True, "flip": "none"},
        {"epochs": 30, "shift": 0.07, "patience": 4},
    ),
    "cifar10": Preset(
        "cifar10",
        {"model": "nmafnet", "size": 96, "val_from": "test", "val_fraction": 0.5},
        RECIPES["paper"],
        YAHYA,
        0.9200,
    ),
    "intel": Preset(
        "intel",
        {"model": "nmafnet", "size": 150, "fit": "stretch", "val_fraction": 0.1},
        RECIPES["paper"],
        YAHYA,
        0.9020,
    ),
    "sports": Preset("sports", {"model": "nmafnet", "size": 150, "fit": "stretch"}, RECIPES["paper"], YAHYA, 0.7820),
    "flowers": Preset("flowers", {"model": "shufflenet-g3", "size": 224}, {**HUA_PROTOCOL, "epochs": 30}, HUA, 0.9433),
    "hua-resnet": Preset("flowers", {"model": "resnet18", "size": 224}, {**HUA_PROTOCOL, "epochs": 20}, HUA, 0.9322),
    "cats_dogs": Preset(
        "cats_dogs",
        {"model": "sarraf3", "size": 32, "fit": "stretch", "val_fraction": 0.1, "test_fraction": 0.1},
        {"schedule": "constant", "epochs": 30, "grey": True},
        "Sarraf 2020",
        0.9926,
    ),
    "ogundokun": Preset(
        "cifar10",
        {"model": "icnn", "size": 32, "val_fraction": 0.1},
        {"schedule": "constant", "lr": 1e-4, "batch_size": 32},
        "Ogundokun et al. 2022",
        0.6861,
    ),
    "huang": Preset(
        "cifar10",
        {"model": "huang", "size": 32, "val_fraction": 0.1},
        {
            "epochs": 300,
            "lr": 5e-4,
            "monitor": "loss",
            "patience": 10,
            "lr_factor": 0.5,
            "min_lr": 1e-5,
            "early_stop": 40,
            "weight_penalty": 1e-4,
            "standardise": True,
            "flip": "random",
            "rotation": 15.0,
            "zoom": 0.1,
            "shift": 0.1,
            "brightness": 0.1,
            "train_noise": 0.02,
        },
        "Huang 2024",
        0.912,
    ),
}
BUILT_IN = tuple(dict.fromkeys(preset.data for preset in PRESETS.values()))
