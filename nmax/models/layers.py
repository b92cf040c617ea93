"""The units that every architecture is written in."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.core import Scope
from jax import Array, lax

from nmax import ops
from nmax.activations import Activation
from nmax.models import initial, modules
from nmax.models.activation import LearnedNMAF
from nmax.models.modules import FIRST_LAYER_SCALE, GENTLE_GAIN, Convention, LayerNorm, LayerScale, Norm, Tokens, Weights
from nmax.models.record import ACT, BACKBONE, HEAD, LAYER_SCALE, NORM, PREPARED, Layer, Path, Record, within
from nmax.ops.lowering import FLOAT32, widen
from nmax.system.errors import require

WHITENING: Path = (BACKBONE, "stem", "whitening")
"""The layer, in the networks that have one, whose kernel is set from the data."""


class FeatureMap(nn.Module):
    """Marks a network's last map, for Grad-CAM. It changes nothing."""

    def __call__(self, x: Array) -> Array:
        return x


@dataclass(frozen=True)
class Layers:
    """Adds layers at one place in the network that is being called.

    A layer without a `name` is numbered within its place: `conv1`, `conv2`, `norm1`. Its normalisation is `norm`
    inside it, and its learned activation `act`. Layers in the `frozen` places always use their stored statistics.
    """

    root: Scope
    num_classes: int | None
    """Without it, the head passes its input on."""
    activation: Activation
    convention: Convention
    mode: ops.Mode
    train: bool
    frozen: tuple[str, ...] = ()
    path: Path = (BACKBONE,)
    record: Record = field(default_factory=Record)

    def at(self, *names: str) -> Self:
        """The same network, continued at a place inside this one."""
        return replace(self, path=(*self.path, *names))

    def block(self, stage: int, block: int) -> Self:
        return self.at(f"stage{stage}", f"block{block}")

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
        name: str | None = None,
    ) -> Array:
        """Convolution, `pool` (which must be linear), normalisation, the sum with `residual`, and the activation."""
        path, norm = self._next("conv", name), norm or self.convention.adds_norm
        shape = (*((size, size) if isinstance(size, int) else size), x.shape[-1] // groups, features)
        gentle, draw = norm and self.convention.gentle, self.convention.conv_init
        initializer: Any = (lambda *arguments: GENTLE_GAIN * draw(*arguments)) if gentle else draw
        kernel, offset = Weights(parent=self._scope(path))(initializer, shape, self.convention.bias)
        bare, gain, restores = self.convention.norm == "none", None, act and residual is None
        if bare:
            kernel = modules.standardised(kernel) * (modules.RELU_GAIN if restores else 1.0)
        first_scale = float(residual is None or not (gentle or bare))
        folds = norm and self.convention.norm != "group" and (bare or not self._counts(path))
        # What does not depend on the map goes into the kernel, unless it is free in the activation's float32 pass.
        if folds := folds and self.mode != FLOAT32:
            _, folded, offset = self._normalised((*path, NORM), None, features, offset, first_scale)
            kernel = kernel * folded[None, None, None]
        x = widen(pool(self._convolved(path, x, kernel, stride, padding, groups)))
        if norm and not folds:
            x, gain, offset = self._normalised((*path, NORM), x, features, offset, first_scale)
        self.record.layers.append(Layer("conv", path, (*path, NORM) if norm else None, x.shape[1:]))
        return ops.scale_and_activate(x, gain, offset, self._site(path, x, act), residual, self.mode)

    def norm(self, x: Array, *, act: bool = False) -> Array:
        path = self._next("norm")
        x, gain, offset = self._normalised(path, widen(x), x.shape[-1])
        if act and self.convention.norm == "none":
            gain = gain * modules.RELU_GAIN
        self.record.layers.append(Layer("norm", None, path, x.shape[1:]))
        return ops.scale_and_activate(x, gain, offset, self._site(path, x, act), mode=self.mode)

    def layer_norm(self, x: Array) -> Array:
        if self.convention.norm != "usual":
            return self.norm(x)
        path = self._next("norm")
        self.record.layers.append(Layer("norm", None, path, x.shape[1:]))
        return LayerNorm(self.convention.epsilon, self.mode, parent=self._scope(path))(x)

    def dense(self, x: Array, features: int) -> Array:
        """A dense layer on the flattened input, and the activation."""
        return self.linear(flatten(x), features, act=True)

    def linear(
        self, x: Array, features: int, *, act: bool = False, residual: Array | None = None, name: str | None = None
    ) -> Array:
        """A dense layer on the last axis. With `residual`, it is scaled by a `LayerScale` and added, in float32."""
        path, shape = self._next("dense", name), (*x.shape[:-1], features)
        self.record.layers.append(Layer("dense", path, None, shape[1:]))
        x = self._product(path, lax.collapse(x, 0, -1), features, True, self.mode).reshape(shape)
        if residual is None and not act:  # The bias joins the next pass.
            return self.mode.operand(x)
        if residual is None:
            return ops.scale_and_activate(x, None, None, self._site(path, x), mode=self.mode)
        first = 0.0 if self.convention.gentle or self.convention.norm == "none" else FIRST_LAYER_SCALE
        gain = LayerScale(parent=self._scope((*path, LAYER_SCALE)))(features, first)
        wide = replace(self.mode, dtype=jnp.float32)
        return ops.scale_and_activate(x, gain, None, self._site(path, x, act), widen(residual), wide)

    def tokens(self, x: Array) -> Array:
        path = (*self.path, "tokens")
        x = Tokens(parent=self._scope(path))(x)
        self.record.layers.append(Layer("tokens", path, None, x.shape[1:]))
        return x

    def head(self, x: Array, *, bias: bool = True) -> Array:
        """The logits, always from float32 products."""
        if self.num_classes is None:
            return widen(flatten(x))
        gentle = self.convention.gentle and any(layer.norm for layer in self.record.layers)
        silent = gentle or self.convention.norm == "none"
        net = self.styled(dense_init=nn.initializers.zeros) if silent else self
        self.record.layers.append(Layer("head", (HEAD,), None, (self.num_classes,)))
        return net._product((HEAD,), flatten(x), self.num_classes, bias, ops.Mode(lowering="plain"))

    def act(self, x: Array) -> Array:
        """The activation alone, once in a place."""
        return ops.scale_and_activate(x, None, None, self._site(self.path, x), mode=self.mode)

    def max_pool(self, x: Array, size: ops.Size, stride: int, padding: ops.Padding = "VALID") -> Array:
        return ops.max_pool(x, size, stride, padding, self.mode)

    def avg_pool(self, x: Array, size: ops.Size, stride: int, padding: ops.Padding = "VALID") -> Array:
        return ops.avg_pool(x, size, stride, padding, self.mode)

    def dropout(self, x: Array, rate: float) -> Array:
        require(0 <= rate < 1, f"A dropout rate is at least 0 and below 1, not {rate}.")
        return modules.Dropout(rate)(x) if self.train and rate else x

    def concat(self, *branches: Array) -> Array:
        return ops.concat(*branches, mode=self.mode)

    def shuffle(self, x: Array, groups: int) -> Array:
        return ops.shuffle(x, groups, self.mode)

    def whiten(self, x: Array) -> Array:
        """A 2x2 convolution whose kernel is set from the data and never trained, and the activation."""
        path, shape = WHITENING, (2, 2, x.shape[-1], 8 * x.shape[-1])
        kernel, bias = Weights(parent=self._scope(path))(initial.LECUN, shape, True)
        x = ops.conv(x, lax.stop_gradient(kernel), 1, "VALID", 1, self.mode)
        self.record.layers.append(Layer("whitening", path, None, x.shape[1:]))
        return ops.scale_and_activate(x, None, bias, self._site(path, x), mode=self.mode)

    def feature_map(self, x: Array) -> Array:
        return FeatureMap()(x)

    def pooled_head(self, x: Array) -> Array:
        """The usual end of a network: the mean over its last map, then the logits."""
        return self.head(widen(self.feature_map(x)).mean((1, 2)))

    def wide_head(self, x: Array) -> Array:
        """The end that Yahya et al. give two baselines: 1,024 units on the whole last map, BatchNorm, the logits."""
        neck = self.at("neck")
        return self.head(neck.norm(neck.dense(self.feature_map(x), 1024)))

    def _normalised(
        self, path: Path, x: Any, channels: int, bias: Array | None = None, first_scale: float = 1.0
    ) -> tuple[Any, Array, Array]:
        """`x + bias` normalised, as a map with the gain and the offset that are still to be applied to it."""
        if self.convention.norm in ("usual", "batch"):
            normalise = Norm(self.convention, self.mode, first_scale=first_scale, parent=self._scope(path))
            return x, *normalise(channels, x if self._counts(path) else None, bias)
        gain, offset = modules.Affine(parent=self._scope(path))(channels, first_scale)
        if self.convention.norm == "none":
            return x, gain, offset if bias is None else offset + gain * bias
        x = x if bias is None else x + jnp.broadcast_to(bias, x.shape)
        return modules.group_normalised(x, self.convention.epsilon), gain, offset

    def _convolved(self, path: Path, x: Array, kernel: Array, stride: int, padding: ops.Padding, groups: int) -> Array:
        arguments = x, kernel, stride, padding, groups, self.mode
        if self.record.prepared is not None:
            self.record.prepared["/".join(path)] = ops.prepare(*arguments)
        return ops.conv(*arguments, self.root.get_variable(PREPARED, "/".join(path)))

    def _product(self, path: Path, x: Array, features: int, bias: bool, mode: ops.Mode) -> Array:
        kernel, offset = Weights(parent=self._scope(path))(self.convention.dense_init, (x.shape[-1], features), bias)
        x = ops.dense(x, kernel, mode)
        return x if offset is None else x + offset[None]

    def _next(self, kind: str, name: str | None = None) -> Path:
        if name is None:
            key = (*self.path, kind)
            self.record.numbers[key] = self.record.numbers.get(key, 0) + 1
            name = f"{kind}{self.record.numbers[key]}"
        return (*self.path, name)

    def _scope(self, path: Path) -> Any:
        """A module whose parent is this scope keeps its variables at `path`, with no module for each level above."""
        return functools.reduce(lambda scope, name: scope.push(name, reuse=True), path, self.root)

    def _counts(self, path: Path) -> bool:
        return self.train and not within(path, *self.frozen)

    def _site(self, path: Path, x: Array, act: bool = True) -> Activation:
        """The activation for `x` as a pure function, since the backward pass computes it again."""
        if not act:
            return jax.nn.identity
        if not isinstance(self.activation, nn.Module):
            return self.activation
        self.record.activations.append((*path, ACT))
        site = self.activation.clone(parent=self._scope((*path, ACT)))
        if isinstance(site, LearnedNMAF):  # Its gamma is worked out once, outside the pass over the map.
            return site.function()
        if site.is_initializing():
            site(widen(x))
        return functools.partial(self.activation.apply, site.variables)  # type: ignore[return-value]


def flatten(x: Array) -> Array:
    return lax.collapse(x, 1)
