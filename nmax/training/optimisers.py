"""From gradients to new weights. nmax's optimisers give a direction, which the step multiplies by the rate."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from nmax import ops
from nmax.config.specs import OptimizerSpec
from nmax.models import places
from nmax.models.record import ACT, BACKBONE
from nmax.ops.lowering import product
from nmax.training.state import Params

NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
BESIDE_MUON = {"vector": 4e-3 / 0.07, "matrix": 1e-3 / 0.07, "head": 1e-3 / 0.07}
"""The rates of what Adam trains beside Muon, as multiples of `--lr`."""
NEW_HEAD = 10.0
"""The rate of a new head on pretrained weights, as a multiple of `--lr`."""
USUAL_WEIGHT = 0.025
"""A pretrained kernel with this root mean square moves at `--lr`, and others in proportion. timm's span tenfold."""
AVERAGE_WARM_UP = 9


def adam(b1: float = 0.9, b2: float = 0.999, epsilon: float = 1e-7) -> optax.GradientTransformation:
    """Keras adds epsilon before the bias correction and Optax after it, which changes the early steps."""

    @jax.jit  # So that parameters of one shape are traced once.
    def moved(gradient: Array, mu: Array, nu: Array, correction: Array) -> tuple[Array, Array, Array]:
        mu, nu = optax.tree.update_moment(gradient, mu, b1, 1), optax.tree.update_moment(gradient, nu, b2, 2)
        return correction * mu / (jnp.sqrt(nu) + epsilon), mu, nu

    def update(gradients: Params, state: Any, params: Params | None = None) -> tuple[Params, Any]:
        count = state.count + 1
        steps = count.astype(jnp.float32)
        correction = jnp.sqrt(-jnp.expm1(steps * math.log(b2))) / -jnp.expm1(steps * math.log(b1))
        triples = jax.tree.map(lambda *leaves: moved(*leaves, correction), gradients, state.mu, state.nu)
        direction, mu, nu = (jax.tree.map(lambda _, triple, i=i: triple[i], gradients, triples) for i in range(3))
        return direction, optax.ScaleByAdamState(count, mu, nu)

    return optax.GradientTransformation(optax.scale_by_adam().init, update)


def orthogonalise(kernel: Array, mode: ops.Mode, steps: int = 3) -> Array:
    """Push the singular values of a kernel, flattened to inputs by outputs, towards 1."""
    x = kernel.reshape(-1, kernel.shape[-1])
    wide = x.shape[0] < x.shape[1]
    x = (x.T if wide else x) / (jnp.linalg.norm(x) + 1e-7)
    # A tall matrix is read once for all the steps. In bfloat16, each step would magnify its Gram matrix's rounding.
    together = steps if 2 * x.shape[0] > 3 * x.shape[1] and mode.operand(x).dtype != jnp.bfloat16 else 1
    for _ in range(steps // together):
        x = mode.operand(x)
        x = product(x, mode.operand(_newton_schulz(product(x, x, (0, 0)), together, mode)))
    return (x.T if wide else x).reshape(kernel.shape)


def _newton_schulz(gram: Array, steps: int, mode: ops.Mode) -> Array:
    """The matrix by which these steps multiply `x`, from `gram = x.T @ x` alone."""
    a, b, c = NEWTON_SCHULZ
    first = a * jnp.eye(len(gram)) + b * gram + c * product(mode.operand(gram), mode.operand(gram))
    return (
        first if steps == 1 else product(first, _newton_schulz(product(product(gram, first), first), steps - 1, mode))
    )


def muon(mode: ops.Mode, momentum: float = 0.8) -> optax.GradientTransformation:
    orthogonal = optax.stateless_with_tree_map(lambda gradient, _: orthogonalise(gradient, mode))
    return optax.chain(optax.trace(momentum, nesterov=True), orthogonal)


def averaged(average: Params, params: Params, decay: float, step: Array) -> Params:
    """`average` after one more step. Until `decay` binds it spans the last tenth of the steps, so short runs gain."""
    ema = optax.ema(jnp.minimum(decay, step / (step + AVERAGE_WARM_UP)), debias=False)
    return ema.update(params, optax.EmaState(step, average))[0]


def prepared(spec: OptimizerSpec, gradients: Params, params: Params) -> Params:
    """The gradients as any optimiser gets them: clipped, and then with the weight decay, unless that is AdamW's."""
    if spec.clip:
        gradients, _ = optax.clip_by_global_norm(spec.clip).update(gradients, optax.EmptyState())
    return gradients if spec.optimizer == "adamw" else _decayed(gradients, params, spec.weight_decay)


def _decayed(updates: Params, params: Params, decay: float) -> Params:
    """Biases, scales and the activations' parameters do not decay."""
    if not decay:
        return updates
    mask = jax.tree.map_with_path(lambda path, value: value.ndim > 1 and _role(path, value) != "vector", params)
    transformation = optax.add_decayed_weights(decay, mask)
    return transformation.update(updates, transformation.init(params), params)[0]


def _role(keys: tuple[Any, ...], value: Any) -> str:
    """`head`, the `kernel` of a convolution that mixes channels, another `matrix`, or a `vector`."""
    path = tuple(str(getattr(key, "key", "")) for key in keys)
    if path[0] == "head":
        return "head"
    if value.ndim < 2 or (path[0] == BACKBONE and ACT in path):
        return "vector"
    return "kernel" if value.ndim == 4 and (value.shape[2] > 1 or places.is_first_conv(path)) else "matrix"


@dataclass(frozen=True)
class Optimiser:
    """Treats each parameter by its role."""

    spec: OptimizerSpec
    pretrained: bool

    def init(self, params: Params, rate: float) -> Any:
        """The state is all zeros, so it needs no compilation."""
        return jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), jax.eval_shape(self._direction().init, params))

    def step(self, gradients: Params, state: Any, params: Params, rate: Array) -> tuple[Params, Any]:
        """Under Muon a kernel first returns to the norm `sqrt(outputs)`, which fixes its pace."""

        def moved(path: tuple[Any, ...], value: Array, step: Array) -> Array:
            if self.spec.optimizer == "muon" and not self.pretrained and _role(path, value) == "kernel":
                value *= math.sqrt(value.shape[-1]) / (jnp.linalg.norm(value.ravel()) + 1e-12)
            return value - rate * step

        direction, state = self._direction().update(gradients, state, params)
        if self.spec.optimizer == "adamw":
            direction = _decayed(direction, params, self.spec.weight_decay)
        return jax.tree.map_with_path(moved, params, direction), state

    def _direction(self) -> optax.GradientTransformation:
        if self.spec.optimizer == "sgd":
            return optax.trace(self.spec.momentum)
        base = optax.scale_by_adam() if self.spec.optimizer == "adamw" else adam()
        if self.spec.optimizer == "muon":
            by_role = {name: optax.chain(base, optax.scale(rate)) for name, rate in BESIDE_MUON.items()}
            by_role["kernel"] = muon(ops.Mode(jnp.dtype(self.spec.precision)))
        elif self.pretrained:
            by_size = optax.chain(base, optax.scale_by_param_block_rms(), optax.scale(1 / USUAL_WEIGHT))
            head = optax.chain(base, optax.scale(NEW_HEAD))
            by_role = {"kernel": by_size, "matrix": by_size, "vector": base, "head": head}
        else:
            return base
        return optax.multi_transform(by_role, lambda params: jax.tree.map_with_path(_role, params))


@dataclass(frozen=True)
class Given:
    """The user's optimiser. It is made anew inside the step, from that step's rate."""

    make: Callable[[Any], optax.GradientTransformation]

    def init(self, params: Params, rate: float) -> Any:
        def first(params: Params) -> Any:
            return _storable(self.make(rate).init(params))

        only_shapes = isinstance(jax.tree.leaves(params)[0], jax.ShapeDtypeStruct)
        return jax.eval_shape(first, params) if only_shapes else jax.device_get(jax.jit(first)(params))

    def step(self, gradients: Params, state: Any, params: Params, rate: Array) -> tuple[Params, Any]:
        transformation = self.make(rate)
        like = jax.eval_shape(transformation.init, params)
        state = jax.tree.map(lambda x, kind: jax.random.wrap_key_data(x) if _is_key(kind) else x, state, like)
        updates, state = transformation.update(gradients, state, params)
        return optax.apply_updates(params, updates), _storable(state)  # type: ignore[return-value]


def _storable(state: Any) -> Any:
    """A checkpoint holds plain arrays, and a random key is none."""
    return jax.tree.map(lambda x: jax.random.key_data(x) if _is_key(x) else jnp.asarray(x), state)


def _is_key(x: Any) -> bool:
    return hasattr(x, "dtype") and jnp.issubdtype(x.dtype, jax.dtypes.prng_key)
