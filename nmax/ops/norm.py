"""Batch normalisation with its activation, in two passes over the map each way."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array


def moments(x: Array) -> tuple[Array, Array]:
    """Each channel's mean and biased variance. Rounding never makes the variance negative."""
    rows = x.reshape(-1, x.shape[-1])
    mean = rows.mean(0)
    return mean, jnp.maximum((rows * rows).mean(0) - mean * mean, 0)


def scale_and_activate(
    x: Array, gain: Array | None, offset: Array | None, act: Callable[[Array], Array], residual: Array | None = None
) -> Array:
    """`act(x * gain + offset + residual)`, with a gain and an offset for each channel.

    The backward pass recomputes this from `x`, which is faster than storing its steps and works for any activation.
    """

    @jax.checkpoint
    def apply(x: Array, gain: Array | None, offset: Array | None, residual: Array | None) -> Array:
        x = x if gain is None else x * jnp.broadcast_to(gain, x.shape)
        x = x if offset is None else x + jnp.broadcast_to(offset, x.shape)
        return act(x if residual is None else x + residual)

    return apply(x, gain, offset, residual)
