"""Every setting of a run. The command's flags and the keywords of `nmax.train` are these fields."""

import math
import numbers
import typing
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Literal

from nmax.errors import require, unknown

MAX_SIZE = 2048


def setting(default: Any, group: str, help: str, within: str | None = None, *, free: bool = False) -> Any:
    """A field. `within` is an interval such as `[0, 1)`. A `free` setting may change when a run resumes."""
    return field(default=default, metadata={"group": group, "help": help, "within": within, "free": free})


@dataclass(frozen=True, kw_only=True)
class Config:
    """Resolved settings, checked on construction. The defaults here are those of the `paper` recipe."""

    data: str = setting("", "", "the data's name or path", free=True)

    data_dir: str | None = setting(None, "data", "a local copy of a built-in data set, packed or not", free=True)
    preset: str | None = setting(None, "data", "which paper's protocol a built-in data set follows")
    size: int = setting(96, "data", "the input's side in pixels", f"[1, {MAX_SIZE}]")
    fit: Literal["crop", "pad", "stretch"] = setting("crop", "data", "how photos become square")
    crop: float = setting(1.0, "data", "the central share of each side that evaluation sees", "[0.25, 1]")
    kernel: Literal["bilinear", "bicubic"] = setting("bilinear", "data", "the filter that shrinks photos")
    grey: bool = setting(False, "data", "give the network one grey channel")
    standardise: bool = setting(False, "data", "scale pixels by the training images' mean and deviation")
    val_fraction: float = setting(0.15, "data", "the share held out for validation; 0 for none", "[0, 1)")
    test_fraction: float = setting(0.15, "data", "the share held out for testing, if there is no such split", "[0, 1)")
    val_from: Literal["train", "test"] = setting("train", "data", "the split that gives up the validation images")
    split_seed: int = setting(0, "data", "the seed of the splits that nmax makes", "[0, 4294967295]")
    limit: int | None = setting(None, "data", "at most this many images a split, for a quick try", "[1, inf)")
    noise: float = setting(0.0, "data", "deviation of Gaussian noise on every split, on pixels in [0, 1]", "[0, 1]")
    skip_unreadable: bool = setting(False, "data", "leave out unreadable images and bad label rows", free=True)
    file_column: str | None = setting(None, "data", "a label file's column of file names: name or number", free=True)
    label_column: str | None = setting(None, "data", "a label file's column of labels: name or number", free=True)
    image_dir: str | None = setting(None, "data", "the folder of a label file's images", free=True)

    model: str = setting("nmafnet", "model", "a name from `nmax models`")
    act: str = setting("nmaf", "model", "nmaf, nmaf-learned, relu, leaky-relu, elu, gelu, silu, mish, module:function")
    alpha: float = setting(math.pi / 2, "model", "NMAF's alpha, in radians", "(-inf, inf)")
    gamma: float = setting(0.5, "model", "NMAF's gamma", "(0, 1)")
    width: float | None = setting(None, "model", "the width scale of ShuffleNet and speednet", "(0, 8]")
    dropout: float | None = setting(None, "model", "the dropout rate of VGG16 and Sarraf's networks", "[0, 1)")
    channel_shuffle: bool = setting(True, "model", "ShuffleNet's channel shuffle")
    init: Literal["usual", "gentle"] = setting("usual", "model", "gentle initial weights make Adam's first steps safe")
    pretrained: bool | str = setting(False, "model", "start from the hub's weights, or from this safetensors file")
    freeze: float = setting(0.0, "model", "the share of pretrained layers that stay fixed; 1 trains the head", "[0, 1]")

    recipe: Literal["paper", "fast", "finetune"] = setting("paper", "training", "the defaults for the flags below")
    epochs: int = setting(50, "training", "passes over the training images", "[1, inf)")
    batch_size: int = setting(64, "training", "images a step, over all devices", "[1, inf)")
    accumulate: int = setting(1, "training", "split each batch into this many parts, to save memory", "[1, inf)")
    optimizer: Literal["adam", "muon"] = setting("adam", "training", "muon leaves all but convolutions to Adam")
    lr: float = setting(1e-3, "training", "the learning rate", "(0, inf)")
    schedule: Literal["plateau", "constant", "linear"] = setting("plateau", "training", "how the rate changes")
    monitor: Literal["accuracy", "balanced_accuracy", "loss"] = setting(
        "accuracy", "training", "the validation score that picks the rate and the best epoch"
    )
    patience: int = setting(2, "training", "epochs without improvement before the rate is cut", "[0, inf)")
    lr_factor: float = setting(0.3, "training", "what a cut multiplies the rate by", "(0, 1)")
    min_lr: float = setting(1e-6, "training", "the floor of the cuts", "[0, inf)")
    early_stop: int | None = setting(None, "training", "stop after this many epochs without improvement", "[1, inf)")
    weight_penalty: float = setting(0.0, "training", "this times the squared convolution kernels is added", "[0, inf)")
    label_smoothing: float = setting(0.0, "training", "the share of each label spread over all classes", "[0, 1)")
    balance: bool = setting(False, "training", "draw every class equally often")
    seed: int = setting(0, "training", "the seed of the weights, the order and the augmentation", "[0, 4294967295]")
    precision: Literal["auto", "float32", "bfloat16"] = setting("auto", "training", "of the products in training")

    flip: Literal["none", "random", "alternate"] = setting("none", "augmentation", "left-right mirroring")
    shift: float = setting(0.0, "augmentation", "the greatest shift, as a share of the side", "[0, 1)")
    rotation: float = setting(0.0, "augmentation", "the greatest rotation, in degrees", "[0, 180]")
    zoom: float = setting(0.0, "augmentation", "the greatest zoom in or out, as a share", "[0, 1)")
    min_area: float = setting(1.0, "augmentation", "the least share of the area in a random resized crop", "(0, 1]")
    brightness: float = setting(0.0, "augmentation", "the greatest change of brightness, as a share", "[0, 1]")
    train_noise: float = setting(0.0, "augmentation", "deviation of Gaussian noise in training alone", "[0, 1]")
    augment: bool = setting(True, "augmentation", "--no-augment turns off every augmentation that has no flag")

    tta: bool = setting(False, "output", "average six views of each image in the test", free=True)
    out: str | None = setting(None, "output", "the run folder; the same command again resumes it", free=True)
    report: bool = setting(True, "output", "write report.html", free=True)
    tensorboard: bool = setting(False, "output", "log the metrics for TensorBoard too", free=True)
    checkpoint_minutes: float = setting(10.0, "output", "the longest time between checkpoints", "[0, inf)", free=True)
    distributed: bool = setting(False, "output", "train across hosts, with jax.distributed", free=True)

    def __post_init__(self) -> None:
        for name, value in checked({item.name: getattr(self, item.name) for item in fields(self)}).items():
            object.__setattr__(self, name, value)
        require(
            abs(math.sin(self.alpha)) > 1e-3,
            f"--alpha {self.alpha:g} has a sine of zero, which makes NMAF zero everywhere. "
            "Use a value that is no multiple of pi, such as 1.5708.",
        )
        require(
            self.batch_size % self.accumulate == 0,
            f"--accumulate {self.accumulate} does not divide --batch-size {self.batch_size}. Change one of them.",
        )
        require(self.pretrained or not self.freeze, "--freeze would keep random weights. Add --pretrained, or drop it.")


SETTINGS = {item.name: item for item in fields(Config)}


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def choices(name: str) -> tuple[str, ...]:
    """The values that a setting allows, if it lists them."""
    annotation = SETTINGS[name].type
    return typing.get_args(annotation) if typing.get_origin(annotation) is Literal else ()


def kinds(name: str) -> tuple[type, ...]:
    """The types that a setting allows."""
    annotation: Any = SETTINGS[name].type
    return (str,) if choices(name) else typing.get_args(annotation) or (annotation,)


def checked(settings: Mapping[str, Any]) -> dict[str, Any]:
    """`settings` in their plain Python types, each checked on its own."""
    return {name: _checked(name, value) for name, value in settings.items()}


def _checked(name: str, value: Any) -> Any:
    if name not in SETTINGS:
        raise unknown("setting", name, SETTINGS)
    kind, within = kinds(name)[0], SETTINGS[name].metadata["within"]
    if within and isinstance(value, numbers.Integral if kind is int else numbers.Real):
        value = kind(value)
        low, high = map(float, within[1:-1].split(","))
        inside = (low < value or (low == value and within[0] == "[")) and (
            value < high or (value == high and within[-1] == "]")
        )
        require(inside, f"{flag(name)} {value:g} is out of range. Use a value in {within}.")
    require(isinstance(value, kinds(name)), f"{flag(name)} takes a value of type {kind.__name__}, not {value!r}.")
    if choices(name) and value not in choices(name):
        raise unknown(flag(name), value, choices(name))
    return value
