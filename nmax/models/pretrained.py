"""ImageNet weights from timm's safetensors, with the preprocessing that they were trained with."""

import functools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from nmax.models.registry import MODELS
from nmax.models.zoo.densenet import DEPTHS as DENSENET_DEPTHS
from nmax.models.zoo.vgg import GROUPS as VGG_GROUPS
from nmax.system.errors import UserError, first_line, require

Names = Iterator[tuple[str | None, str | None]]
"""For each of nmax's layers in turn: timm's name for its kernel, and for its BatchNorm."""


@dataclass(frozen=True)
class Source:
    repository: str
    names: Callable[[], Names]
    head: str = "fc"
    crop: float = 0.875
    kernel: str = "bicubic"
    mean: tuple[float, ...] = (0.485, 0.456, 0.406)
    std: tuple[float, ...] = (0.229, 0.224, 0.225)


def _resnet(model: str) -> Names:
    bottlenecks = MODELS[model].options.get("bottlenecks", True)
    yield "conv1", "bn1"
    for stage, depth in enumerate(MODELS[model].options["depths"], 1):
        for block in range(depth):
            prefix = f"layer{stage}.{block}"
            if block == 0 and (stage > 1 or bottlenecks):
                yield f"{prefix}.downsample.0", f"{prefix}.downsample.1"
            yield from ((f"{prefix}.conv{i}", f"{prefix}.bn{i}") for i in range(1, 4 if bottlenecks else 3))


def _vgg() -> Names:
    index = 0
    for _, depth in VGG_GROUPS:
        yield from ((f"features.{index + 2 * i}", None) for i in range(depth))
        index += 2 * depth + 1
    yield from (("pre_logits.fc1", None), ("pre_logits.fc2", None))


def _inception() -> Names:
    def numbered(branch: str, count: int) -> list[str]:
        return [f"{branch}_{i}" for i in range(1, count + 1)]

    forked = ["3x3_1", "3x3_2a", "3x3_2b", *numbered("3x3dbl", 2), "3x3dbl_3a", "3x3dbl_3b"]
    blocks = {
        "5b 5c 5d": ["1x1", *numbered("5x5", 2), *numbered("3x3dbl", 3), "_pool"],
        "6a": ["3x3", *numbered("3x3dbl", 3)],
        "6b 6c 6d 6e": ["1x1", *numbered("7x7", 3), *numbered("7x7dbl", 5), "_pool"],
        "7a": [*numbered("3x3", 2), *numbered("7x7x3", 4)],
        "7b 7c": ["1x1", *forked, "_pool"],
    }
    units = [f"Conv2d_{name}" for name in ("1a_3x3", "2a_3x3", "2b_3x3", "3b_1x1", "4a_3x3")]
    units += [f"Mixed_{block}.branch{unit}" for kind in blocks for block in kind.split() for unit in blocks[kind]]
    return ((f"{unit}.conv", f"{unit}.bn") for unit in units)


def _densenet() -> Names:
    yield "features.conv0", "features.norm0"
    for block, depth in enumerate(DENSENET_DEPTHS):
        if block:
            yield from ((None, f"features.transition{block}.norm"), (f"features.transition{block}.conv", None))
        for layer in range(1, depth + 1):
            at = f"features.denseblock{block + 1}.denselayer{layer}"
            yield from ((None, f"{at}.norm1"), (f"{at}.conv1", f"{at}.norm2"), (f"{at}.conv2", None))
    yield None, "features.norm5"


SOURCES = {
    **{
        model: Source(f"timm/{model}.a1_in1k", functools.partial(_resnet, model), crop=0.95)
        for model in ("resnet18", "resnet34", "resnet50", "resnet101", "resnet152")
    },
    "vgg16": Source("timm/vgg16.tv_in1k", _vgg, "head.fc", kernel="bilinear"),
    "inception-v3": Source("timm/inception_v3.tv_in1k", _inception, mean=(0.5,) * 3, std=(0.5,) * 3),
    "densenet201": Source("timm/densenet201.tv_in1k", _densenet, "classifier"),
}
TIMM_NAMES = {"kernel": "weight", "scale": "weight", "bias": "bias", "mean": "running_mean", "var": "running_var"}


def source(model: str) -> Source:
    require(
        model in SOURCES,
        f"{model} has no pretrained weights. Train it with --recipe fast, or choose from {', '.join(SOURCES)}.",
    )
    return SOURCES[model]


def read(model: str, file: str | bool = True) -> dict[str, np.ndarray]:
    """timm's tensors for `model`, from `file` or else from the Hugging Face hub."""
    from safetensors import SafetensorError
    from safetensors.numpy import load_file

    path = Path(file).expanduser() if isinstance(file, str) else _download(source(model).repository)
    try:
        return load_file(path)
    except (OSError, SafetensorError) as error:
        raise UserError(f"Cannot read {path} ({first_line(error)}). Give timm's model.safetensors.") from error


def _download(repository: str) -> Path:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    cached = try_to_load_from_cache(repository, "model.safetensors")
    try:
        return Path(cached if isinstance(cached, str) else hf_hub_download(repository, "model.safetensors"))
    except Exception as error:  # From the hub's client, its HTTP library or the disk.
        raise UserError(
            f"Could not get the pretrained weights {repository} from huggingface.co ({first_line(error)}). "
            "Give a copy of its model.safetensors with --pretrained FILE, or train from scratch with --recipe fast."
        ) from error


def port(model: str, tensors: Mapping[str, np.ndarray], variables: Mapping[str, Any], head: bool = False) -> Any:
    """`variables` with timm's `tensors` in every layer but the head, or with `head` in that too."""
    layers = {"head": source(model).head} if head else {}
    for i, (weights, norm) in enumerate(source(model).names()):
        layers |= {f"{kind}{i}": name for kind, name in (("conv", weights), ("dense", weights), ("norm", norm)) if name}
    unused = {key for key in tensors if not key.startswith((source(model).head, "AuxLogits")) and "batches" not in key}

    def ported(layer: str, name: str, old: Any) -> Any:
        if layer not in layers:
            return old
        key = f"{layers[layer]}.{TIMM_NAMES[name]}"
        require(key in tensors, f"These weights are not timm's {model}: they lack {key}. Check --model.")
        unused.discard(key)
        value = tensors[key].transpose(2, 3, 1, 0) if tensors[key].ndim == 4 else tensors[key].T
        value = value.reshape(-1, value.shape[-1]) if len(old.shape) == 2 else value
        require(
            value.shape == old.shape,
            f"The weights' {key} has shape {value.shape}, but {model} needs {old.shape} here. "
            f"Check --model, and use --size {MODELS[model].size}.",
        )
        return np.ascontiguousarray(value, np.float32)

    result = {
        collection: {layer: {name: ported(layer, name, old) for name, old in tree[layer].items()} for layer in tree}
        for collection, tree in variables.items()
    }
    require(not unused, f"These weights are not timm's {model}: it has no {min(unused, default='')}. Check --model.")
    return result
