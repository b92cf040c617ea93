"""Batch normalisation with its activation, in two passes over the map each way, and LayerNorm.

The arithmetic is in float32 at least. Each pass reads and writes maps in the operands' type.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from nmax.ops.lowering import Mode, apart, widen


@partial(jax.jit, static_argnames="mode")
def moments(x: Array, mode: Mode = Mode()) -> tuple[Array, Array]:
    """Each channel's mean and biased variance. Rounding never makes the variance negative."""
    sums = _sums(x, mode) if mode.lowering == "plain" else _sums_by_rule(x, mode)
    mean, square = (total / math.prod(x.shape[:-1]) for total in sums)
    return mean, jnp.maximum(square - mean * mean, 0)


def scale_and_activate(
    x: Array,
    gain: Array | None,
    offset: Array | None,
    act: Callable[[Array], Array],
    residual: Array | None = None,
    mode: Mode = Mode(),
) -> Array:
    """`act(x * gain + offset + residual)`, with a gain and an offset for each channel.

    The backward pass recomputes this from `x`, which is faster than storing its steps and works for any activation.
    """
    if mode.lowering == "plain":
        return mode.operand(act(_scaled(x, gain, offset, residual)))
    pure, learned = jax.closure_convert(act, widen(x))
    return _shared(pure, mode, widen(x), gain, offset, residual, learned)


@partial(jax.jit, static_argnames=("epsilon", "mode"))
def layer_norm(x: Array, scale: Array, bias: Array, epsilon: float, mode: Mode = Mode()) -> Array:
    """Give the last axis a mean of 0 and a variance of 1, and then each channel its scale and bias."""
    centred = widen(x) - widen(x).mean(-1, keepdims=True)
    return mode.operand(
        _scaled(centred * lax.rsqrt((centred * centred).mean(-1, keepdims=True) + epsilon), scale, bias)
    )


def _sums(x: Array, mode: Mode) -> tuple[Array, Array]:
    x = mode.operand(x)
    return _total(x), _total(x, x)


def _sums_backward(mode: Mode, x: Array, gradients: tuple[Array, Array]) -> tuple[Array]:
    return (_scaled(x, 2 * gradients[1], gradients[0]),)


_sums_by_rule = jax.custom_vjp(_sums, nondiff_argnums=(1,))
_sums_by_rule.defvjp(lambda x, mode: (_sums(x, mode), mode.operand(x)), _sums_backward)


def _forward(
    act: Callable[..., Array], mode: Mode, x: Array, gain: Any, offset: Any, residual: Any, learned: list[Array]
) -> tuple[Array, Any]:
    x = mode.operand(x)
    return apart(mode.operand(act(_scaled(x, gain, offset, residual), *learned))), (x, gain, offset, residual, learned)


def _backward(act: Callable[..., Array], mode: Mode, saved: Any, gradient: Array) -> tuple[Any, ...]:
    x, gain, offset, residual, learned = saved
    inner, *dlearned = jax.vjp(act, _scaled(*apart(saved[:4])), *learned)[1](widen(gradient))
    inner = apart(mode.operand(inner))
    dgain, doffset = None if gain is None else _total(inner, x), None if offset is None else _total(inner)
    return _scaled(inner, gain), dgain, doffset, None if residual is None else inner.astype(residual.dtype), dlearned


_by_rule = jax.custom_vjp(lambda *arguments: _forward(*arguments)[0], nondiff_argnums=(0, 1))
_by_rule.defvjp(_forward, _backward)
_shared = jax.jit(_by_rule, static_argnums=(0, 1))  # So that layers of one shape are traced once.


def _scaled(x: Array, gain: Array | None, offset: Array | None = None, residual: Array | None = None) -> Array:
    x = widen(x)
    x = x if gain is None else x * jnp.broadcast_to(gain, x.shape)
    x = x if offset is None else x + jnp.broadcast_to(offset, x.shape)
    return x if residual is None else x + residual


def _total(*factors: Array) -> Array:
    """Each channel's sum of the product of `factors`."""
    first, *others = map(widen, apart(factors))
    return math.prod(others, start=first).sum(tuple(range(first.ndim - 1)))
