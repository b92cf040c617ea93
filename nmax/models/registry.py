"""The table of models."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from nmax import ops
from nmax.activations import Activation
from nmax.config.schema import choices
from nmax.models import activation, initial
from nmax.models.modules import KERAS, TORCH, Convention
from nmax.models.network import Blueprint, Network
from nmax.models.zoo import (
    convnext,
    densenet,
    dinov2,
    inception,
    mobile,
    nmafnet,
    resnet,
    shufflenet,
    small,
    speednet,
    vgg,
    xception,
)
from nmax.system.errors import require, unknown


@dataclass(frozen=True)
class Entry:
    """An architecture with its fixed `options`, its own activation, and its usual and smallest input sides."""

    architecture: Callable[..., Array]
    convention: Convention
    size: int
    min_size: int
    options: Mapping[str, Any] = field(default_factory=dict)
    act: str = "relu"
    multiple: int = 1
    """Every input side is a multiple of this."""
    norm: str = "batch"
    """Its own normalisation: `batch`, `layer` or `none`."""

    def accepts(self, option: str) -> bool:
        return option in list(inspect.signature(self.architecture).parameters)[2:]


KERAS_UNBIASED = replace(KERAS, bias=False)
TFLEARN = replace(KERAS, conv_init=initial.LECUN, dense_init=nn.initializers.truncated_normal(0.02))
SPEEDRUN = replace(TORCH, scale=False, conv_init=speednet.partly_identity)
TRANSFORMER = Convention(True, True, 1e-6, initial.TRANSFORMER, initial.TRANSFORMER)
MOBILE = replace(TORCH, conv_init=initial.HE)  # By outputs, a depthwise kernel would start far too small.
YAHYA_INCEPTION = {"pool_widths": (32,) * 3, "inner_widths": (128,) * 4, "pool_padding": "SAME"}

MODELS: dict[str, Entry] = {
    "nmafnet": Entry(nmafnet.nmafnet, KERAS, 96, 17, act="nmaf"),
    "nmafnet-17m": Entry(nmafnet.nmafnet, KERAS, 96, 17, {"inception_1_blocks": 0}, "nmaf"),
    "resnet18": Entry(resnet.resnet, TORCH, 224, 8, {"depths": (2, 2, 2, 2), "bottlenecks": False}),
    "resnet34": Entry(resnet.resnet, TORCH, 224, 8, {"depths": (3, 4, 6, 3), "bottlenecks": False}),
    "resnet50": Entry(resnet.resnet, TORCH, 224, 8, {"depths": (3, 4, 6, 3)}),
    "resnet101": Entry(resnet.resnet, TORCH, 224, 8, {"depths": (3, 4, 23, 3)}),
    "resnet152": Entry(resnet.resnet, TORCH, 224, 8, {"depths": (3, 8, 36, 3)}),
    "vgg16": Entry(vgg.vgg16, replace(TORCH, bias=True), 224, 32, norm="none"),
    "inception-v3": Entry(inception.inception_v3, replace(TORCH, epsilon=1e-3), 299, 75),
    "xception": Entry(xception.xception, KERAS_UNBIASED, 299, 8),
    "densenet201": Entry(densenet.densenet201, TORCH, 224, 29),
    "dinov2-s": Entry(dinov2.dinov2, TRANSFORMER, 224, 28, {"features": 384}, "gelu", dinov2.PATCH, "layer"),
    "dinov2-b": Entry(dinov2.dinov2, TRANSFORMER, 224, 28, {"features": 768}, "gelu", dinov2.PATCH, "layer"),
    "convnext-t": Entry(convnext.convnext, TRANSFORMER, 224, 32, act="gelu", norm="layer"),
    "efficientnet-b0": Entry(mobile.efficientnet, MOBILE, 224, 8, act="silu"),
    "mobilenet-v3": Entry(mobile.mobilenet, MOBILE, 224, 8, act="hard-swish"),
    "resnet50-yahya": Entry(resnet.resnet50_yahya, KERAS, 96, 37),
    # From Glorot's kernels, thirteen convolutions without BatchNorm do not start to learn.
    "vgg16-yahya": Entry(vgg.vgg16, replace(KERAS, conv_init=initial.HE), 96, 32, norm="none"),
    "inception-v3-yahya": Entry(inception.inception_v3, replace(KERAS, scale=False), 96, 75, YAHYA_INCEPTION),
    "xception-yahya": Entry(xception.xception, KERAS_UNBIASED, 150, 8, {"wide_head": True}),
    "densenet201-yahya": Entry(densenet.densenet201, KERAS_UNBIASED, 150, 29, {"wide_head": True}),
    **{
        f"shufflenet-g{groups}": Entry(shufflenet.shufflenet, TORCH, 224, 8, {"groups": groups})
        for groups in shufflenet.FIRST_WIDTHS
    },
    "huang": Entry(small.huang, KERAS, 32, 16),
    "icnn": Entry(small.ogundokun, KERAS, 32, 8, {"regularised": True}, "leaky-relu"),
    "cnn-a": Entry(small.ogundokun, KERAS, 32, 8, {"regularised": False}, "leaky-relu", norm="none"),
    "sarraf2": Entry(small.sarraf, TFLEARN, 32, 8, {"widths": (32, 64)}, norm="none"),
    "sarraf3": Entry(small.sarraf, TFLEARN, 32, 8, {"widths": (32, 64, 128)}, norm="none"),
    "speednet": Entry(speednet.speednet, SPEEDRUN, 32, 9, act="gelu"),
}


def entry(name: str) -> Entry:
    if name not in MODELS:
        raise unknown("model", name, MODELS)
    return MODELS[name]


def create(
    name: str,
    num_classes: int,
    act: Activation | str | None = None,
    *,
    norm: str = "usual",
    dtype: DTypeLike = jnp.float32,
    lowering: str = "auto",
    frozen: Sequence[str] = (),
    gentle: bool = False,
    **options: Any,
) -> Network:
    """The model called `name`, as a Linen module.

    Args:
        act: The activation at every site: a function, a name, or a Linen module, whose parameters each site gets anew.
            By default, the model's own.
        norm: `batch`, `group` or `none`, in place of the model's own normalisation.
        dtype: The type of the operands of products, float32 or bfloat16. Weights and statistics are float32.
        lowering: `auto`, or `plain` for stock operations, which forward-mode derivatives need.
        frozen: Places in the backbone, such as `stem` or `stage3/block2`, whose layers use their stored statistics in
            training too. `places.frozen` gives those for a share of the layers.
        gentle: Start with larger kernels before BatchNorm, and with residual branches and the head at zero.
        options: The architecture's own, such as `width`, `channel_shuffle` or `dropout`.
    """
    found = entry(name)
    for option in options:
        require(found.accepts(option), f"{name} has no option {option!r}. Leave it out, or choose another model.")
    require(jnp.dtype(dtype) in (jnp.float32, jnp.bfloat16), f"Choose float32 or bfloat16 as the dtype, not {dtype}.")
    require(not isinstance(frozen, str | int), f"Give frozen a tuple of places, such as ('stem',), not {frozen!r}.")
    if norm not in choices("norm"):
        raise unknown("normalisation", norm, choices("norm"))
    norm = "usual" if norm == found.norm else norm
    act = found.act if act is None else act
    blueprint = Blueprint(
        name,
        found.architecture,
        tuple({**found.options, **options}.items()),
        replace(found.convention, gentle=gentle, norm=norm, adds_norm=found.norm == "none" and norm != "usual"),
        found.min_size,
        found.multiple,
        num_classes,
        activation.named(act) if isinstance(act, str) else act,
        ops.Mode(jnp.dtype(dtype), lowering),
        tuple(frozen),
    )
    return Network(blueprint)
