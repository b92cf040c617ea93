"""The units that every architecture is written in."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Self

import flax.linen as nn
import jax.numpy as jnp
from jax import Array, lax
from jax.nn.initializers import Initializer

from nmax import ops
from nmax.activations import Activation
from nmax.models import initial
from nmax.models.activation import LearnedNMAF
from nmax.ops.lowering import widen

WHITENING = "whitening"
GENTLE_GAIN = 4.0
"""In a gentle start, kernels before BatchNorm are this much larger, which changes no output but shrinks each step's
effect. Residual branches and the head start at zero. A network without BatchNorm is left as it is."""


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


TORCH = Convention()
KERAS = Convention(True, True, 1e-3, initial.GLOROT, initial.GLOROT)


class Weights(nn.Module):
    """A kernel and, if asked, a bias."""

    @nn.compact
    def __call__(self, initializer: Initializer, shape: tuple[int, ...], bias: bool) -> tuple[Array, Array | None]:
        kernel = self.param("kernel", initializer, shape, jnp.float32)
        return kernel, self.param("bias", nn.initializers.zeros, shape[-1:], jnp.float32) if bias else None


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
                stored_mean.value = self.momentum * stored_mean.value + (1 - self.momentum) * (mean + shift)
                stored_var.value = self.momentum * stored_var.value + (1 - self.momentum) * var
        gain = lax.rsqrt(var + self.convention.epsilon)
        if self.convention.scale:
            gain *= self.param("scale", nn.initializers.constant(self.first_scale), (channels,), jnp.float32)
        return gain, self.param("bias", nn.initializers.zeros, (channels,), jnp.float32) - mean * gain


class FeatureMap(nn.Module):
    """Marks a network's last map, for Grad-CAM. It changes nothing."""

    def __call__(self, x: Array) -> Array:
        return x


@dataclass(frozen=True)
class Layers:
    """Adds layers to the network that is being called.

    Layers are numbered in the order of their use (`conv0`, `norm0`, `conv1`, ...), and the last is `head`.
    The first `frozen` of them use their stored statistics in training too.
    """

    num_classes: int
    activation: Activation
    convention: Convention
    mode: ops.Mode
    train: bool
    frozen: int = 0
    used: list[bool] = field(default_factory=list)
    """For each layer so far, whether it has BatchNorm."""

    def styled(self, **changes: object) -> Self:
        """The same network, continued under a changed convention."""
        return replace(self, convention=replace(self.convention, **changes))  # type: ignore[arg-type]

    def conv(
        self,
        x: Array,
        features: int,
        size: ops.Size = 1,
        stride: int = 1,
        padding: ops.Padding = "SAME",
        *,
        groups: int = 1,
        norm: bool = True,
        act: bool = True,
        residual: Array | None = None,
        pool: Callable[[Array], Array] = lambda x: x,
    ) -> Array:
        """Convolution, `pool` (which must be linear), BatchNorm, the sum with `residual`, and the activation."""
        index = self._next(norm)
        shape = (*((size, size) if isinstance(size, int) else size), x.shape[-1] // groups, features)
        gentle, draw = norm and self.convention.gentle, self.convention.conv_init
        initializer: Any = (lambda *arguments: GENTLE_GAIN * draw(*arguments)) if gentle else draw
        kernel, offset = Weights(name=f"conv{index}")(initializer, shape, self.convention.bias)
        normalise = Norm(
            self.convention, self.mode, first_scale=float(not gentle or residual is None), name=f"norm{index}"
        )
        gain = None
        if norm and not self._counts(index):  # Stored statistics fold into the kernel.
            folded, offset = normalise(features, None, offset)
            kernel = kernel * folded[None, None, None]
        x = widen(pool(ops.conv(x, kernel, stride, padding, groups, self.mode)))
        if norm and self._counts(index):
            gain, offset = normalise(features, x, offset)
        return ops.scale_and_activate(x, gain, offset, self._site(act), residual, self.mode)

    def norm(self, x: Array, *, act: bool = False) -> Array:
        index, x = self._next(True), widen(x)
        gain, offset = Norm(self.convention, self.mode, name=f"norm{index}")(
            x.shape[-1], x if self._counts(index) else None, None
        )
        return ops.scale_and_activate(x, gain, offset, self._site(act), mode=self.mode)

    def dense(self, x: Array, features: int) -> Array:
        """A dense layer on the flattened input, and the activation."""
        x = self._linear(f"dense{self._next(False)}", flatten(x), features, True, self.mode)
        return self.act(x)

    def head(self, x: Array, *, bias: bool = True) -> Array:
        """The logits, always from float32 products."""
        return self._linear("head", flatten(x), self.num_classes, bias, ops.Mode(lowering="plain"))

    def act(self, x: Array) -> Array:
        return ops.scale_and_activate(x, None, None, self._site(True), mode=self.mode)

    def max_pool(self, x: Array, size: ops.Size, stride: int, padding: ops.Padding = "VALID") -> Array:
        return ops.max_pool(x, size, stride, padding, self.mode)

    def avg_pool(self, x: Array, size: ops.Size, stride: int, padding: ops.Padding = "VALID") -> Array:
        return ops.avg_pool(x, size, stride, padding, self.mode)

    def dropout(self, x: Array, rate: float) -> Array:
        return nn.Dropout(rate, deterministic=not self.train)(x)

    def concat(self, *branches: Array) -> Array:
        return jnp.concatenate(branches, axis=-1)

    def shuffle(self, x: Array, groups: int) -> Array:
        return ops.shuffle(x, groups, self.mode)

    def whiten(self, x: Array) -> Array:
        """A 2x2 convolution whose kernel is set from the data and never trained, and the activation."""
        shape = (2, 2, x.shape[-1], 8 * x.shape[-1])
        kernel, bias = Weights(name=WHITENING)(initial.LECUN, shape, True)
        x = ops.conv(x, lax.stop_gradient(kernel), 1, "VALID", 1, self.mode)
        return ops.scale_and_activate(x, None, bias, self._site(True), mode=self.mode)

    def feature_map(self, x: Array) -> Array:
        return FeatureMap()(x)

    def pooled_head(self, x: Array) -> Array:
        """The usual end of a network: the mean over its last map, then the logits."""
        return self.head(widen(self.feature_map(x)).mean((1, 2)))

    def wide_head(self, x: Array) -> Array:
        """The end that Yahya et al. give two baselines: 1,024 units on the whole last map, BatchNorm, the logits."""
        return self.head(self.norm(self.dense(self.feature_map(x), 1024)))

    def _linear(self, name: str, x: Array, features: int, bias: bool, mode: ops.Mode) -> Array:
        silent = name == "head" and self.convention.gentle and any(self.used)
        initializer = nn.initializers.zeros if silent else self.convention.dense_init
        kernel, offset = Weights(name=name)(initializer, (x.shape[-1], features), bias)
        x = ops.dense(x, kernel, mode)
        return x if offset is None else x + offset[None]

    def _next(self, norm: bool) -> int:
        self.used.append(norm)
        return len(self.used) - 1

    def _counts(self, index: int) -> bool:
        return self.train and index >= self.frozen

    def _site(self, act: bool) -> Activation:
        if not act:
            return lambda x: x
        if isinstance(self.activation, LearnedNMAF):
            return LearnedNMAF(self.activation.alpha, self.activation.gamma).function()
        return self.activation


def flatten(x: Array) -> Array:
    return lax.collapse(x, 1)
