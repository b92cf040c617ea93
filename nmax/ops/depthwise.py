"""Depthwise convolution on the CPU, as shifted multiply-adds. XLA's own takes a hundred times as long."""

import functools
import operator

import jax.numpy as jnp
from jax import Array

from nmax.ops.lowering import widen
from nmax.ops.windows import Window


def convolve(window: Window, x: Array, kernel: Array) -> Array:
    terms = (widen(tap) * weight for tap, weight in zip(window.taps(x), _weights(kernel), strict=True))
    return functools.reduce(operator.add, terms)


def gradients(window: Window, gradient: Array, x: Array, kernel: Array) -> tuple[Array, Array]:
    if window.strides == (1, 1):
        dx = convolve(Window(window.rows.reversed(), window.columns.reversed()), gradient, kernel[::-1, ::-1])
    else:
        dx = window.spread([gradient * weight for weight in _weights(kernel)])
    sums = [(widen(tap) * gradient).sum((0, 1, 2)) for tap in window.taps(x)]
    return dx, jnp.stack(sums).reshape(kernel.shape)


def _weights(kernel: Array) -> list[Array]:
    return list(widen(kernel).reshape(-1, 1, 1, 1, kernel.shape[-1]))
