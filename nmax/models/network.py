"""The Linen module that runs an architecture."""

from collections.abc import Callable
from dataclasses import dataclass

import flax.linen as nn
from jax import Array

from nmax import ops
from nmax.activations import Activation
from nmax.models.layers import Convention, Layers
from nmax.ops.lowering import widen
from nmax.system.errors import require


@dataclass(frozen=True)
class Blueprint:
    """All that decides a network. `architecture(layers, images, **options)` gives the logits."""

    name: str
    architecture: Callable[..., Array]
    options: tuple[tuple[str, object], ...]
    convention: Convention
    min_size: int
    num_classes: int
    act: Activation
    mode: ops.Mode
    frozen: int


class Network(nn.Module):
    """NHWC floats in, logits out. Training needs `mutable=["batch_stats"]` and, with dropout, a `dropout` key."""

    blueprint: Blueprint

    @nn.compact
    def __call__(self, images: Array, train: bool = False) -> Array:
        plan = self.blueprint
        require(images.ndim == 4, f"{plan.name} takes a batch of images in NHWC order, not the shape {images.shape}.")
        require(
            min(images.shape[1:3]) >= plan.min_size,
            f"{plan.name} needs images of at least {plan.min_size} px, not {min(images.shape[1:3])}. "
            f"Use --size {plan.min_size} or more.",
        )
        layers = Layers(plan.num_classes, plan.act, plan.convention, plan.mode, train, plan.frozen)
        return plan.architecture(layers, widen(images), **dict(plan.options))
