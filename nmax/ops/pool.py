"""Pooling. On the CPU it is made of slices, because XLA's window reductions and their gradients are not vectorised."""

import functools
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from nmax.ops.lowering import Mode, lower, widen
from nmax.ops.windows import Axis, Padding, Size, Window


@partial(jax.jit, static_argnames=("size", "stride", "padding", "mode"))
def max_pool(x: Array, size: Size, stride: int, padding: Padding = "VALID", mode: Mode = Mode()) -> Array:
    """The greatest value in each window. Of tied values, the first in row order gets the gradient."""
    window = Window.over(x, size, stride, padding)

    def stock(x: Array) -> Array:
        return lax.reduce_window(x, -np.inf, lax.max, *_geometry(window))

    def cpu(x: Array) -> Array:
        return functools.reduce(jnp.maximum, map(widen, window.taps(x, -np.inf)))

    def gradients(gradient: Array, x: Array) -> tuple[Array]:
        greatest, winner = cpu(x), jnp.zeros(gradient.shape, jnp.int16)
        for i, tap in reversed(list(enumerate(window.taps(x, -np.inf)))):
            winner = jnp.where(widen(tap) == greatest, i, winner)
        winner = lax.optimization_barrier(winner)
        return (window.spread([jnp.where(winner == i, widen(gradient), 0) for i in range(window.area)], x.dtype),)

    return lower(mode, stock, cpu, gradients, x)


@partial(jax.jit, static_argnames=("size", "stride", "padding", "mode"))
def avg_pool(x: Array, size: Size, stride: int, padding: Padding = "VALID", mode: Mode = Mode()) -> Array:
    """The mean of each window. It leaves out `SAME` padding, like Keras, and counts numbered zeros, like PyTorch."""
    window = Window.over(x, size, stride, padding)

    def stock(x: Array) -> Array:
        return lax.reduce_window(widen(x), 0.0, lax.add, *_geometry(window))

    def cpu(x: Array) -> Array:
        return functools.reduce(jnp.add, map(widen, window.taps(x)))

    def gradients(gradient: Array, x: Array) -> tuple[Array]:
        return (window.spread([widen(gradient)] * window.area, x.dtype),)

    total = lower(mode, stock, cpu, gradients, x)
    covered = np.outer(_covered(window.rows), _covered(window.columns))[None, :, :, None]
    return mode.operand(widen(total) / (covered.astype(np.float32) if padding == "SAME" else window.area))


def _covered(axis: Axis) -> np.ndarray:
    """How many pixels the window covers at each position."""
    starts = np.arange(axis.outputs) * axis.stride - axis.before
    return np.minimum(starts + axis.size, axis.length) - np.maximum(starts, 0)


def _geometry(window: Window) -> tuple[tuple[int, ...], tuple[int, ...], tuple[tuple[int, int], ...]]:
    return (1, *window.size, 1), (1, *window.strides, 1), ((0, 0), *window.pads, (0, 0))
