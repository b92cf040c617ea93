"""Depthwise convolution on the CPU, as shifted multiply-adds. XLA's own takes a hundred times as long."""

import functools
import operator

import jax.numpy as jnp
from jax import Array, lax

from nmax.ops.lowering import widen
from nmax.ops.windows import Window


def convolve(window: Window, x: Array, kernel: Array) -> Array:
    terms = (widen(tap) * weight for tap, weight in zip(window.taps(x), _weights(kernel), strict=True))
    return functools.reduce(operator.add, terms)


def gradients(window: Window, gradient: Array, x: Array, kernel: Array) -> tuple[Array, Array]:
    if window.strides == (1, 1):
        dx = convolve(Window(window.rows.reversed(), window.columns.reversed()), gradient, kernel[::-1, ::-1])
    else:
        dx = window.spread([widen(gradient) * weight for weight in _weights(kernel)], x.dtype)

    # XLA would hold every tap's products for the whole batch. One image at a time, they stay in the cache.
    def add(sums: list[Array], image: list[Array]) -> tuple[list[Array], None]:
        return [total + widen(tap) * image[1] for total, tap in zip(sums, window.taps(image[0]), strict=True)], None

    sums, _ = lax.scan(add, [jnp.zeros_like(widen(gradient[:1]))] * window.area, [x[:, None], gradient[:, None]])
    return dx, jnp.stack([total.sum((0, 1, 2)) for total in sums]).reshape(kernel.shape)


def _weights(kernel: Array) -> list[Array]:
    return list(kernel.reshape(-1, 1, 1, 1, kernel.shape[-1]))
