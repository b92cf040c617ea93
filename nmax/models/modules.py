"""The Linen modules that hold a network's variables, and the conventions that shape them."""

import math
from dataclasses import dataclass
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array, lax, random
from jax.nn.initializers import Initializer
from jax.typing import ArrayLike

from nmax import ops
from nmax.models import initial
from nmax.ops.lowering import widen

GENTLE_GAIN = 4.0
"""In a gentle start, kernels before BatchNorm are this much larger, which changes no output but shrinks each step's
effect. Residual branches and the head start at zero. A network without BatchNorm is left as it is."""
FIRST_LAYER_SCALE = 0.1
"""Where a `LayerScale` starts. The papers' 1e-6 suits 300 epochs, and would leave a short run with no depth."""
MOST_GROUPS, LEAST_GROUP = 32, 8
"""GroupNorm has as many groups as these allow. A small map, or a dense layer, needs several channels in each."""
RELU_GAIN = math.sqrt(2 / (1 - 1 / math.pi))
"""Makes up for the variance that ReLU, or an activation like it, takes from a normal input."""


@dataclass(frozen=True)
class Convention:
    """What a network's home framework leaves unsaid."""

    bias: bool = False
    scale: bool = True
    epsilon: float = 1e-5
    conv_init: Initializer = initial.HE_BY_OUTPUTS
    dense_init: Initializer = initial.TORCH_LINEAR
    gentle: bool = False
    """Start so that Adam's first steps do not wreck a deep network: see `GENTLE_GAIN`."""
    norm: str = "usual"
    """`batch`, `group` or `none` takes the place of the network's own normalisation."""
    adds_norm: bool = False
    """The network has none of its own, so each convolution gets one."""


TORCH = Convention()
KERAS = Convention(True, True, 1e-3, initial.GLOROT, initial.GLOROT)


def _param(module: nn.Module, name: str, initializer: Initializer, shape: tuple[int, ...]) -> Array:
    """As `module.param`, which on every call would trace the initializer, only to check the shape."""
    given: Any = None if module.is_initializing() else module.get_variable("params", name)
    return given if getattr(given, "shape", None) == shape else module.param(name, initializer, shape, jnp.float32)


class Weights(nn.Module):
    """A kernel and, if asked, a bias."""

    @nn.compact
    def __call__(self, initializer: Initializer, shape: tuple[int, ...], bias: bool) -> tuple[Array, Array | None]:
        kernel = _param(self, "kernel", initializer, shape)
        return kernel, _param(self, "bias", nn.initializers.zeros, shape[-1:]) if bias else None


class LayerScale(nn.Module):
    """The learned factor for each channel of a residual branch (Touvron et al. 2021)."""

    @nn.compact
    def __call__(self, channels: int, first: float) -> Array:
        return _param(self, "scale", nn.initializers.constant(first), (channels,))


class Tokens(nn.Module):
    """A map's pixels in a row, each plus its learned position, after a learned class token."""

    @nn.compact
    def __call__(self, x: Array) -> Array:
        batch, rows, columns, width = x.shape
        token = _param(self, "class_token", initial.TRANSFORMER, (1, width))
        positions = _param(self, "positions", initial.TRANSFORMER, (rows, columns, width))
        placed = (widen(x) + positions[None]).reshape(batch, rows * columns, width)
        return jnp.concatenate([jnp.broadcast_to(token, (batch, 1, width)), placed], axis=1)


class LayerNorm(nn.Module):
    epsilon: float
    mode: ops.Mode

    @nn.compact
    def __call__(self, x: Array) -> Array:
        scale = _param(self, "scale", nn.initializers.ones, x.shape[-1:])
        bias = _param(self, "bias", nn.initializers.zeros, x.shape[-1:])
        return ops.layer_norm(x, scale, bias, self.epsilon, self.mode)


class Dropout(nn.Dropout):
    """Each value takes 16 random bits. Flax's takes 32, and drawing them is a tenth of a small network's step."""

    @nn.compact
    def __call__(self, x: Array) -> Array:  # type: ignore[override]
        size = math.prod(x.shape[1:])
        pairs = random.bits(self.make_rng("dropout"), (x.shape[0], -(-size // 2)), jnp.uint32)
        draws = pairs.view(jnp.uint16)[:, :size].reshape(x.shape)
        return jnp.where(draws >= int(self.rate * 2**16), x / (1 - self.rate), 0)


class Affine(nn.Module):
    """A learned scale and bias for each channel."""

    @nn.compact
    def __call__(self, channels: int, first_scale: float) -> tuple[Array, Array]:
        scale = _param(self, "scale", nn.initializers.constant(first_scale), (channels,))
        return scale, _param(self, "bias", nn.initializers.zeros, (channels,))


def group_normalised(x: Array, epsilon: float) -> Array:
    """Give each group of an image's channels a mean of 0 and a variance of 1 (Wu and He 2018)."""
    batch, *positions, channels = x.shape
    groups = max(n for n in range(1, MOST_GROUPS + 1) if n == 1 or (channels % n == 0 and n * LEAST_GROUP <= channels))

    def mean(x: Array) -> Array:  # By channel first, so that the map keeps its layout.
        each = x.mean(range(1, x.ndim - 1)).reshape(batch, groups, channels // groups)
        return jnp.broadcast_to(each.mean(-1, keepdims=True), each.shape).reshape(
            batch, *[1] * len(positions), channels
        )

    centred = x - mean(x)
    return centred * lax.rsqrt(mean(centred * centred) + epsilon)


def standardised(kernel: Array) -> Array:
    """Each filter with a sum of 0 and a norm of 1, which keeps a signal's mean and variance (Brock et al. 2021).

    A filter of one channel or of colours keeps its sum, or it could not pass on a smooth input.
    """
    if kernel.shape[2] > 3:
        kernel = kernel - kernel.mean((0, 1, 2), keepdims=True)
    return kernel * lax.rsqrt((kernel * kernel).sum((0, 1, 2), keepdims=True) + 1e-12)


class Norm(nn.Module):
    """BatchNorm, as the gain and offset that normalise `x + bias` when applied to `x`."""

    convention: Convention
    mode: ops.Mode
    momentum: float = 0.9
    """The old statistic's weight in the running average. Keras's 0.99 leaves short runs far behind."""
    first_scale: float = 1.0

    @nn.compact
    def __call__(self, channels: int, x: Array | None, bias: Array | None) -> tuple[Array, Array]:
        """Use and record the statistics of `x`, or without it use the stored ones."""
        stored_mean = self.variable("batch_stats", "mean", jnp.zeros, channels, jnp.float32)
        stored_var = self.variable("batch_stats", "var", jnp.ones, channels, jnp.float32)
        shift = 0.0 if bias is None else bias
        if x is None:
            mean, var = stored_mean.value - shift, stored_var.value
        else:
            mean, var = ops.moments(x, self.mode)  # The bias would cancel, so only the record includes it.
            if not self.is_initializing():
                stored_mean.value = _blended(self.momentum, stored_mean.value, mean, shift)
                stored_var.value = _blended(self.momentum, stored_var.value, var)
        first = nn.initializers.constant(self.first_scale)
        scale = _param(self, "scale", first, (channels,)) if self.convention.scale else 1.0
        offset = _param(self, "bias", nn.initializers.zeros, (channels,))
        return _gain_and_offset(mean, var, self.convention.epsilon, scale, offset)


@jax.jit  # So that layers of one width are traced once.
def _blended(momentum: ArrayLike, old: Array, new: Array, shift: ArrayLike = 0.0) -> Array:
    return momentum * old + (1 - momentum) * (new + shift)


@jax.jit
def _gain_and_offset(mean: Array, var: Array, epsilon: float, scale: ArrayLike, bias: Array) -> tuple[Array, Array]:
    gain = lax.rsqrt(var + epsilon) * scale
    return gain, bias - mean * gain
