"""The Linen module that runs an architecture."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import flax.linen as nn
import jax
from flax import traverse_util
from jax import Array

from nmax import ops
from nmax.activations import Activation
from nmax.models.layers import Layers
from nmax.models.modules import Convention
from nmax.models.record import ACT, BACKBONE, PREPARED, Record, within
from nmax.ops.lowering import FLOAT32, widen
from nmax.system.errors import require

PREPARED_VALUES = 1 << 21


@dataclass(frozen=True)
class Blueprint:
    """All that decides a network. `architecture(layers, images, **options)` gives the logits."""

    name: str
    architecture: Callable[..., Array]
    options: tuple[tuple[str, object], ...]
    convention: Convention
    min_size: int
    multiple: int
    num_classes: int
    act: Activation
    mode: ops.Mode
    frozen: tuple[str, ...]


class Network(nn.Module):
    """NHWC floats in, logits out. Training needs `mutable=["batch_stats"]` and, with dropout, a `dropout` key."""

    blueprint: Blueprint

    def __call__(self, images: Array, train: bool = False) -> Array:
        return self.run(images, train)[0]

    def features(self, images: Array, train: bool = False) -> Array:
        """The head's input, of shape (batch, width): `model.apply(variables, images, method="features")`."""
        return self.run(images, train, head=False)[0]

    def prepared(self, images: Array) -> dict[str, Any]:
        """One more collection of variables, which spares a CPU's forward passes of this shape their work on kernels."""
        return {PREPARED: self.run(images, head=False, prepare=True)[1].prepared}

    @nn.compact
    def run(self, images: Array, train: bool = False, head: bool = True, prepare: bool = False) -> tuple[Array, Record]:
        """The logits, or without `head` the features, and the record of the layers that gave them."""
        plan = self.blueprint
        require(images.ndim == 4, f"{plan.name} takes a batch of images in NHWC order, not the shape {images.shape}.")
        require(
            min(images.shape[1:3]) >= plan.min_size,
            f"{plan.name} needs images of at least {plan.min_size} px, not {min(images.shape[1:3])}. "
            f"Use --size {plan.min_size} or more.",
        )
        for side in images.shape[1:3]:
            below = side - side % plan.multiple
            require(
                side == below,
                f"{plan.name} needs images whose side is a multiple of {plan.multiple} px, not {side}. "
                f"Use --size {below} or {below + plan.multiple}.",
            )
        assert self.scope is not None
        classes = plan.num_classes if head else None
        record = Record(prepared={} if prepare else None)
        net = Layers(self.scope, classes, plan.act, plan.convention, plan.mode, train, plan.frozen, record=record)
        result = plan.architecture(net, widen(images), **dict(plan.options))
        for place in plan.frozen:
            require(
                any(within(layer.path, place) for layer in net.record.layers),
                f"{plan.name} has no {place!r} to freeze. Name a place in its backbone, such as 'stage1'.",
            )
        return result, net.record


def gains_from_preparing(model: nn.Module, variables: Mapping[str, Any]) -> bool:
    """Whether `Network.prepared` saves more than it costs to compile: in float32 on a CPU, with large kernels."""
    if not isinstance(model, Network) or model.blueprint.mode != FLOAT32 or jax.default_backend() != "cpu":
        return False
    return sum(x.size for x in jax.tree.leaves(variables) if x.ndim == 4 and x.shape[:2] != (1, 1)) > PREPARED_VALUES


def for_inference(model: nn.Module, variables: Mapping[str, Any]) -> Mapping[str, Any]:
    """`variables` with the dense kernels already in the model's type, which spares each call their rounding.

    The results are the same. Do not train or store what this gives.
    """
    if not isinstance(model, Network):
        return variables

    def rounded(path: tuple[Any, ...], value: Any) -> Any:
        dense = path[1] == BACKBONE and path[-1] == "kernel" and value.ndim == 2 and ACT not in path
        return value.astype(model.blueprint.mode.dtype) if dense else value

    return traverse_util.path_aware_map(rounded, dict(variables))
