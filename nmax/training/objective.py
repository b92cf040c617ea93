"""What the step minimises, and the parts of the step that can be the user's code."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any

import jax.numpy as jnp
import optax
from jax import Array

from nmax.system.errors import require


@dataclass(frozen=True)
class Code:
    """Each is `None` where nmax's own applies. A function can change behind its name, so `key` stands for them all."""

    optimizer: Any = field(default=None, compare=False)
    """From the rate to an Optax transformation."""
    loss: Any = field(default=None, compare=False)
    """Of logits and targets."""
    augment: Any = field(default=None, compare=False)
    """From a key, images and targets to images and targets."""
    key: Hashable = None


def mean_loss(function: Callable[[Array, Array], Array] | None, logits: Array, targets: Array) -> Array:
    """`function`, by default the cross-entropy, may give one loss, one for each image, or a term for each class."""
    loss = jnp.asarray((function or optax.softmax_cross_entropy)(logits, targets))
    require(loss.shape == logits.shape[: loss.ndim], f"it gave the shape {loss.shape} for logits of {logits.shape}")
    return (loss.sum(-1) if loss.ndim == 2 else loss).mean()
