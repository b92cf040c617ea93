import pytest

from nmax.config.presets import PRESETS
from nmax.config.schema import Config
from nmax.runs.plan import resolved


@pytest.mark.parametrize(
    ("data", "flags", "expected"),
    [
        ("cifar10", {}, {"model": "nmafnet", "act": "nmaf", "size": 96, "lr": 1e-3, "batch_size": 64, "epochs": 50}),
        ("cifar10", {}, {"schedule": "plateau", "lr_factor": 0.3, "min_lr": 1e-6, "flip": "random", "shift": 0.1}),
        ("cifar10", {"recipe": "fast"}, {"size": 32, "optimizer": "muon", "val_from": "test"}),
        ("cifar10", {"model": "resnet18"}, {"act": "relu", "recipe": "paper", "pretrained": False}),
        ("cifar10", {"augment": False, "zoom": 0.2}, {"flip": "none", "shift": 0, "zoom": 0.2}),
        ("cifar10", {"preset": "ogundokun"}, {"act": "leaky-relu", "lr": 1e-4, "schedule": "constant", "flip": "none"}),
        ("digits", {"recipe": "fast"}, {"flip": "none"}),
        ("photos", {}, {"recipe": "auto", "model": "dinov2-s", "size": 168, "flip": "none", "fit": "stretch"}),
        ("photos", {"model": "resnet18"}, {"recipe": "auto", "size": 224}),
        ("photos", {"recipe": "finetune"}, {"model": "resnet50", "pretrained": True, "act": "relu", "size": 224}),
        ("photos", {"size": 128}, {"recipe": "auto", "model": "convnext-t"}),
        ("photos", {"size": 16}, {"recipe": "auto", "model": "resnet50"}),
        ("photos", {"epochs": 5}, {"recipe": "finetune", "model": "resnet50"}),
        ("photos", {"act": "relu"}, {"recipe": "finetune", "model": "resnet50"}),
        ("photos", {"pretrained": "w.safetensors"}, {"recipe": "finetune", "model": "resnet50"}),
        ("photos", {"model": "dinov2-s", "recipe": "fast"}, {"size": 98}),
        ("cifar10", {"recipe": "probe"}, {"model": "dinov2-s", "size": 112}),
        ("photos", {"recipe": "finetune"}, {"flip": "none", "fit": "stretch", "crop": 1, "min_area": 1}),
        ("photos", {"recipe": "finetune", "fit": "crop"}, {"crop": 0.95}),
        ("photos", {"recipe": "fast"}, {"flip": "none", "fit": "stretch"}),
        ("photos", {"recipe": "fast", "optimizer": "adam"}, {"lr": 1e-3}),
        ("photos", {"recipe": "fast", "optimizer": "adam", "lr": 0.2}, {"lr": 0.2}),
        ("cifar10", {"optimizer": "muon"}, {"lr": 0.07}),
        ("cifar10", {"preset": "huang", "optimizer": "adam"}, {"lr": 5e-4}),
        ("photos", {"fit": "pad"}, {"crop": 1}),
        ("photos", {"act": "nmaf"}, {"recipe": "fast", "pretrained": False, "freeze": 0}),
        ("photos", {"act": "nmaf", "pretrained": True}, {"recipe": "finetune", "freeze": 0}),
        ("photos", {"pretrained": False}, {"recipe": "fast"}),
        ("photos", {"model": "nmafnet"}, {"recipe": "fast", "act": "nmaf"}),
    ],
)
def test_where_settings_come_from(data, flags, expected):
    config = Config(**resolved(data, flags, 500 if data == "photos" else 32, 50_000).flat())
    assert {name: getattr(config, name) for name in expected} == expected


@pytest.mark.parametrize("name", PRESETS)
def test_a_preset_resolves_to_all_that_it_states(name):
    preset = PRESETS[name]
    config = Config(**resolved(preset.data, {"preset": name}, 500, 1000).flat())
    assert all(getattr(config, key) == value for key, value in {**preset.protocol, **preset.settings}.items())
