"""Takes a batch a few images at a time, so that scratch memory is small and stays in the cache."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from nmax.ops.lowering import product, widen

LEAST_ROWS = 512


def joined(function: Callable[[Array], Array], most: int | None, x: Array) -> Array:
    """`function(x)`, from parts of at most this many images."""
    if not (parts := _split(most, x)):
        return function(x)
    function, (stack,) = jax.jit(function), parts
    one = _result(function, parts)

    def add(i: Array, whole: Array) -> Array:
        return lax.dynamic_update_index_in_dim(whole, function(lax.dynamic_index_in_dim(stack, i, 0, False)), i, 0)

    # `lax.map` starts from zeros, which XLA would share between layers, hold all step, and copy for each.
    start = jnp.full((len(stack), *one.shape), x[(0,) * x.ndim], one.dtype)
    return lax.collapse(lax.fori_loop(0, len(stack), add, start), 0, 2)


def summed(function: Callable[..., Array], most: int | None, *maps: Array) -> Array:
    """`function(*maps)`, which is a sum over the images."""
    if not (parts := _split(most, *maps)):
        return function(*maps)
    function = jax.jit(function)
    zero = jnp.zeros_like(_result(function, parts))
    return lax.scan(lambda total, part: (total + function(*part), None), zero, parts)[0]


def over_rows(a: Array, b: Array) -> Array:
    """`a.T @ b`. In float32, XLA takes tall, narrow matrices up to three times as fast in a stack of short parts."""
    left, right = a.shape[1], b.shape[1]
    most = 2 * max(LEAST_ROWS, 4 * left * right // (left + right))  # The parts' results stay smaller than their rows.
    if a.dtype == jnp.bfloat16 or not (parts := _split(most, a, b)) or parts[0].shape[1] < most // 4:
        return widen(product(a, b, (0, 0)))
    return lax.optimization_barrier(product(parts[0], parts[1], (1, 1))).sum(0)


def _result(function: Callable[..., Array], parts: list[Array]) -> Any:
    """The shape and type of its result for one part. If `function` is jitted, the loop reuses this trace."""
    return jax.eval_shape(function, *(jax.ShapeDtypeStruct(x.shape[1:], x.dtype) for x in parts))


def _split(most: int | None, *maps: Array) -> list[Array] | None:
    """The maps in equal parts of the batch, unless one part holds it all."""
    n = maps[0].shape[0]
    if most is None or not isinstance(n, int) or n <= max(most, 1):
        return None
    part = max(size for size in range(1, max(most, 1) + 1) if n % size == 0)
    return [x.reshape(n // part, part, *x.shape[1:]) for x in maps]
