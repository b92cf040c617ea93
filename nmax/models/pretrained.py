"""Pretrained weights from timm's safetensors, with the preprocessing that they were trained with."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax import traverse_util

from nmax.models import timm_names
from nmax.models.record import ACT, HEAD
from nmax.models.registry import MODELS
from nmax.system.errors import UserError, first_line, require


@dataclass(frozen=True)
class Source:
    repository: str
    names: timm_names.Names
    crop: float = 0.875
    kernel: str = "bicubic"
    mean: tuple[float, ...] = (0.485, 0.456, 0.406)
    std: tuple[float, ...] = (0.229, 0.224, 0.225)


SOURCES = {
    **{
        model: Source(f"timm/{model}.a1_in1k", timm_names.RESNET, crop=0.95)
        for model in ("resnet18", "resnet34", "resnet50", "resnet101", "resnet152")
    },
    "vgg16": Source("timm/vgg16.tv_in1k", timm_names.VGG, kernel="bilinear"),
    "inception-v3": Source("timm/inception_v3.tv_in1k", timm_names.INCEPTION, mean=(0.5,) * 3, std=(0.5,) * 3),
    "densenet201": Source("timm/densenet201.tv_in1k", timm_names.DENSENET),
    "dinov2-s": Source("timm/vit_small_patch14_dinov2.lvd142m", timm_names.DINOV2, crop=1.0),
    "dinov2-b": Source("timm/vit_base_patch14_dinov2.lvd142m", timm_names.DINOV2, crop=1.0),
    "convnext-t": Source("timm/convnext_tiny.fb_in22k_ft_in1k", timm_names.CONVNEXT),
    "efficientnet-b0": Source("timm/efficientnet_b0.ra_in1k", timm_names.EFFICIENTNET),
    "mobilenet-v3": Source("timm/mobilenetv3_large_100.ra_in1k", timm_names.MOBILENET),
}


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
    names = source(model).names
    spare = (timm_names.translate(names, HEAD), "AuxLogits")
    unused = {key for key in tensors if not key.startswith(spare) and "batches" not in key}

    def take(key: str) -> np.ndarray:
        require(key in tensors, f"These weights are not timm's {model}: they lack {key}. Check --model.")
        unused.discard(key)
        return tensors[key]

    def ported(path: tuple[Any, ...], old: Any) -> Any:
        _, *module, name = path
        if ACT in module or (module == [HEAD] and not head):
            return old
        if name == "class_token":  # It never moves, so it takes its position in.
            key, value = "cls_token", take("cls_token")[0] + take("pos_embed")[0, :1]
        elif name == "positions":
            key, rows = "pos_embed", take("pos_embed")[0, 1:]
            value = resample(rows.reshape(math.isqrt(len(rows)), -1, rows.shape[-1]), *old.shape[:2])
        else:
            key = timm_names.key(names, path[1:])
            value = take(key)
            value = value.transpose(2, 3, 1, 0) if value.ndim == 4 else value.T
            value = value.reshape(-1, value.shape[-1]) if len(old.shape) == 2 else value
        require(
            value.shape == old.shape,
            f"The weights' {key} has shape {value.shape}, but {model} needs {old.shape} here. "
            f"Check --model, and use --size {MODELS[model].size}.",
        )
        return np.ascontiguousarray(value, np.float32)

    result = traverse_util.path_aware_map(ported, dict(variables))
    require(not unused, f"These weights are not timm's {model}: it has no {min(unused, default='')}. Check --model.")
    return result


def resample(positions: np.ndarray, rows: int, columns: int) -> np.ndarray:
    """A grid of position embeddings for another input size: bicubic and antialiased, as timm resamples it."""
    return np.asarray(jax.image.resize(np.float32(positions), (rows, columns, positions.shape[-1]), "cubic"))
