"""Activations as pure functions, and their name table. This module imports JAX alone."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

Activation = Callable[[jax.Array], jax.Array]

ALPHA = math.pi / 2
GAMMA = 0.5


def nmaf(x: ArrayLike, alpha: ArrayLike = ALPHA, gamma: ArrayLike = GAMMA) -> jax.Array:
    """The non-monotonic activation of Yahya et al. 2023: `sin(alpha) x sigmoid(2x / (gamma + 1))`.

    >>> round(float(nmaf(1.0)), 5)
    0.79139
    """
    x, gain, beta = _operands(x, alpha, gamma)
    return gain * (x * jax.nn.sigmoid(beta * x))


def nmaf_derivative(x: ArrayLike, alpha: ArrayLike = ALPHA, gamma: ArrayLike = GAMMA) -> jax.Array:
    """The slope of `nmaf`, derived by hand: `sin(alpha) s (1 + b x (1 - s))`.

    Here `b = 2 / (gamma + 1)` and `s = sigmoid(b x)`.

    >>> float(nmaf_derivative(0.0))
    0.5
    """
    x, gain, beta = _operands(x, alpha, gamma)
    t = jnp.clip(beta * x, -1e3, 1e3)  # The slope is flat long before this, and `beta * x` may overflow.
    s = jax.nn.sigmoid(t)
    return gain * s * (1 + t * (1 - s))


def _operands(x: ArrayLike, alpha: ArrayLike, gamma: ArrayLike) -> tuple[jax.Array, jax.Array, jax.Array]:
    """`x`, `sin(alpha)` and `2 / (gamma + 1)`, all in the floating type of `x`."""
    x = jnp.asarray(x)
    x = x if jnp.issubdtype(x.dtype, jnp.floating) else x.astype(float)
    return x, jnp.sin(alpha).astype(x.dtype), (2 / (jnp.asarray(gamma) + 1)).astype(x.dtype)


def gelu(x: jax.Array) -> jax.Array:
    """The exact GELU, `x Phi(x)`, as Keras and PyTorch define it. JAX's default is an approximation."""
    return x * (0.5 + 0.5 * jax.lax.erf(x * math.sqrt(0.5)))


def hard_sigmoid(x: jax.Array) -> jax.Array:
    """`x / 6 + 1 / 2`, clipped to [0, 1]."""
    return jnp.clip(x / 6 + 0.5, 0, 1)


def hard_swish(x: jax.Array) -> jax.Array:
    """MobileNetV3's piecewise stand-in for SiLU."""
    return x * hard_sigmoid(x)


ACTIVATIONS: dict[str, Activation] = {
    "nmaf": nmaf,
    "relu": jax.nn.relu,
    "leaky-relu": jax.nn.leaky_relu,
    "elu": jax.nn.elu,
    "gelu": gelu,
    "silu": jax.nn.silu,
    "hard-swish": hard_swish,
    "mish": jax.nn.mish,
}
