"""Every setting, declared once, in the small frozen spec that its readers take.

A field here is a flag of `nmax train`, a keyword of `nmax.train` and a key of a run's `config.json`. Its default must
mean what nmax did before the setting existed, because that is how stored runs and studies without it are read.
"""

import math
import re
from dataclasses import dataclass, field
from typing import Any, Literal

from nmax.system.errors import require, unknown

MAX_SIZE = 2048
SEEDS = "[0, 4294967295]"


def setting(default: Any, help: str, within: str | None = None, *, free: bool = False) -> Any:
    """A field. `within` is an interval such as `[0, 1)`. A `free` setting may change when a run resumes."""
    return field(default=default, metadata={"help": help, "within": within, "free": free})


def is_code(value: object) -> bool:
    """Whether this value of a setting that can name the user's code does so."""
    return isinstance(value, str) and ":" in value


def _require_known(flag: str, value: object, known: tuple[object, ...]) -> None:
    if value not in known and not is_code(value):
        raise unknown(flag, value, map(str, known), ", or give your own as module:name")


@dataclass(frozen=True, kw_only=True)
class SourceSpec:
    """Where the data is, and how to read it. A run is tied to what they give, not to these settings."""

    data: str = setting("", "the data's name or path", free=True)
    data_dir: str | None = setting(None, "a local copy of a built-in data set, packed or not", free=True)
    preset: str | None = setting(None, "which paper's protocol a built-in data set follows")
    skip_unreadable: bool = setting(False, "leave out unreadable images and bad label rows", free=True)
    file_column: str | None = setting(None, "a label file's column of file names: name or number", free=True)
    label_column: str | None = setting(
        None, "the column of labels (name or number), one-hot columns a,b,c, or folder", free=True
    )
    image_dir: str | None = setting(None, "the folder of a label file's images", free=True)
    encoding: str | None = setting(None, "the encoding of a label file and of an archive's names", free=True)
    group_by: str | None = setting(None, "a column, or folder, whose images stay in one split; none for no groups")


@dataclass(frozen=True, kw_only=True)
class ViewSpec:
    """How an image becomes the network's input."""

    size: int = setting(96, "the input's side in pixels", f"[1, {MAX_SIZE}]")
    fit: Literal["crop", "pad", "stretch"] = setting("crop", "how photos become square")
    crop: float = setting(1.0, "the central share of each side that evaluation sees", "[0.25, 1]")
    kernel: Literal["bilinear", "bicubic"] = setting("bilinear", "the filter that shrinks photos")
    grey: bool = setting(False, "give the network one grey channel")
    standardise: bool = setting(False, "scale pixels by the training images' mean and deviation")


@dataclass(frozen=True, kw_only=True)
class SplitSpec:
    """Which images are held out."""

    val_fraction: float = setting(0.15, "the share held out for validation; 0 for none", "[0, 1)")
    test_fraction: float = setting(0.15, "the share held out for testing, if there is no such split", "[0, 1)")
    val_from: Literal["train", "test"] = setting("train", "the split that gives up the validation images")
    split_seed: int = setting(0, "the seed of the splits that nmax makes", SEEDS)
    limit: int | None = setting(None, "at most this many images a split, for a quick try", "[1, inf)")
    fold: str | None = setting(None, "test on one fold of the training images, such as 2/5")

    def __post_init__(self) -> None:
        if self.fold is not None:
            number, count = self.which_fold() if re.fullmatch(r"\d+/\d+", self.fold) else (0, 0)
            require(1 <= number <= count > 1, f"--fold {self.fold} names no fold. Give one such as 2/5.")

    def which_fold(self) -> tuple[int, int]:
        """The fold's number, from 1, and how many there are."""
        number, count = map(int, str(self.fold).split("/"))
        return number, count


@dataclass(frozen=True, kw_only=True)
class ModelSpec:
    """The network and its first weights."""

    model: str = setting("nmafnet", "a name from `nmax models`, or module:name")
    act: str = setting(
        "nmaf", "nmaf, nmaf-learned, relu, leaky-relu, prelu, elu, gelu, silu, mish, hard-swish, module:name"
    )
    alpha: float = setting(math.pi / 2, "NMAF's alpha, in radians", "(-inf, inf)")
    gamma: float = setting(0.5, "NMAF's gamma", "(0, 1)")
    norm: Literal["usual", "batch", "group", "none"] = setting("usual", "the normalisation; by default the model's own")
    width: float | None = setting(None, "the width scale of ShuffleNet and speednet", "(0, 8]")
    dropout: float | None = setting(None, "the dropout rate of VGG16 and Sarraf's networks", "[0, 1)")
    channel_shuffle: bool = setting(True, "ShuffleNet's channel shuffle")
    init: Literal["usual", "gentle"] = setting("usual", "gentle initial weights make Adam's first steps safe")
    pretrained: bool | str = setting(False, "start from the hub's weights, a safetensors file, or a run")
    freeze: float = setting(0.0, "the share of pretrained layers that stay fixed; 1 trains the head", "[0, 1]")

    def __post_init__(self) -> None:
        require(
            abs(math.sin(self.alpha)) > 1e-3,
            f"--alpha {self.alpha:g} has a sine of zero, which makes NMAF zero everywhere. "
            "Use a value that is no multiple of pi, such as 1.5708.",
        )
        require(self.pretrained or not self.freeze, "--freeze would keep random weights. Add --pretrained, or drop it.")


@dataclass(frozen=True, kw_only=True)
class RecipeSpec:
    """These choose the defaults of other settings."""

    recipe: Literal["paper", "fast", "finetune", "auto", "probe"] = setting("paper", "the defaults for the flags below")
    augment: bool | str = setting(True, "no turns off every augmentation that has no flag; module:name adds your own")

    def __post_init__(self) -> None:
        _require_known("--augment", self.augment, (True, False))


@dataclass(frozen=True, kw_only=True)
class OptimizerSpec:
    """The loss, and how its gradient becomes an update."""

    optimizer: str = setting("adam", "adam, adamw, sgd, muon (with Adam for all but convolutions), module:name")
    momentum: float = setting(0.9, "SGD's momentum", "[0, 1)")
    weight_decay: float = setting(0.0, "of the kernels; adamw keeps it apart from the gradient", "[0, inf)")
    clip: float | None = setting(None, "the greatest norm of the whole gradient", "(0, inf)")
    loss: str = setting("cross-entropy", "cross-entropy, or module:name")
    accumulate: int = setting(1, "split each batch into this many parts, to save memory", "[1, inf)")
    weight_penalty: float = setting(0.0, "this times the squared convolution kernels is added", "[0, inf)")
    label_smoothing: float = setting(0.0, "the share of each label spread over all classes", "[0, 1)")
    ema: float = setting(0.0, "the decay of an average of the weights, which is what is validated and kept", "[0, 1)")
    precision: Literal["auto", "float32", "bfloat16"] = setting("auto", "of the matrix multiplications in training")

    def __post_init__(self) -> None:
        _require_known("--optimizer", self.optimizer, ("adam", "adamw", "sgd", "muon"))
        _require_known("--loss", self.loss, ("cross-entropy",))


@dataclass(frozen=True, kw_only=True)
class ScheduleSpec:
    """How long a run is, and its learning rate along the way."""

    epochs: int = setting(50, "passes over the training images", "[1, inf)")
    lr: float = setting(1e-3, "the learning rate", "(0, inf)")
    schedule: Literal["plateau", "constant", "linear", "cosine"] = setting("plateau", "how the learning rate changes")
    warmup: float | None = setting(None, "the epochs over which the learning rate first rises", "[0, inf)")
    monitor: Literal["accuracy", "balanced_accuracy", "loss"] = setting(
        "accuracy", "the validation score that picks the learning rate and the best epoch"
    )
    patience: int = setting(2, "epochs without improvement before the learning rate is cut", "[0, inf)")
    lr_factor: float = setting(0.3, "what a cut multiplies the learning rate by", "(0, 1)")
    min_lr: float = setting(1e-6, "the floor of the cuts", "[0, inf)")
    early_stop: int | None = setting(None, "stop after this many epochs without improvement", "[1, inf)")

    def __post_init__(self) -> None:
        require(
            not self.decays or (self.warmup or 0) < self.epochs,
            f"--warmup {self.warmup} leaves none of the {self.epochs} epochs to decay in. Give fewer, such as 0.5.",
        )

    @property
    def decays(self) -> bool:
        """Whether the learning rate is spent by the last epoch."""
        return self.schedule in ("linear", "cosine")


@dataclass(frozen=True, kw_only=True)
class OrderSpec:
    """Which images each step gets, and which way round."""

    batch_size: int = setting(64, "images a step, over all devices", "[1, inf)")
    balance: bool = setting(False, "draw every class equally often")
    seed: int = setting(0, "the seed of the weights, the order and the augmentation", SEEDS)
    flip: Literal["none", "random", "alternate"] = setting("none", "left-right mirroring")


@dataclass(frozen=True, kw_only=True)
class AugmentationSpec:
    """What the step does to its images."""

    shift: float = setting(0.0, "the greatest shift, as a share of the side", "[0, 1)")
    rotation: float = setting(0.0, "the greatest rotation, in degrees", "[0, 180]")
    zoom: float = setting(0.0, "the greatest zoom in or out, as a share", "[0, 1)")
    min_area: float = setting(1.0, "the least share of the area in a random resized crop", "(0, 1]")
    brightness: float = setting(0.0, "the greatest change of brightness, as a share", "[0, 1]")
    noise: float = setting(0.0, "deviation of Gaussian noise on every split, on pixels in [0, 1]", "[0, 1]")
    train_noise: float = setting(0.0, "deviation of Gaussian noise in training alone", "[0, 1]")
    randaugment: float = setting(0.0, "RandAugment's magnitude, such as 9", "[0, 30]")
    randaugment_ops: int = setting(2, "how many of RandAugment's operations each image gets", "[1, inf)")
    erase: float = setting(0.0, "the chance of random erasing, such as 0.25", "[0, 1]")
    mixup: float = setting(0.0, "Mixup's alpha, such as 0.2", "[0, inf)")
    cutmix: float = setting(0.0, "CutMix's alpha, such as 1", "[0, inf)")


@dataclass(frozen=True, kw_only=True)
class OutputSpec:
    """What a run scores and writes."""

    tta: bool = setting(False, "in the test, average the views of each image that training used", free=True)
    out: str | None = setting(None, "the run folder; the same command again resumes it", free=True)
    report: bool = setting(True, "write report.html", free=True)
    tensorboard: bool = setting(False, "log the metrics for TensorBoard too", free=True)
    on_epoch: str | None = setting(None, "module:name of a function to call with each epoch's scores", free=True)
    checkpoint_minutes: float = setting(10.0, "the longest time between checkpoints", "[0, inf)", free=True)
    distributed: bool = setting(False, "train across hosts, with jax.distributed", free=True)

    def __post_init__(self) -> None:
        require(
            self.on_epoch is None or is_code(self.on_epoch), f"--on-epoch takes module:name, not {self.on_epoch!r}."
        )
