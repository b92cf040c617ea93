"""Convolutions and dense layers."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax

from nmax.ops import depthwise, patches
from nmax.ops.lowering import Mode, lower, precision, product, widen
from nmax.ops.windows import Padding, Window


@partial(jax.jit, static_argnames=("stride", "padding", "groups", "mode"))
def conv(
    x: Array, kernel: Array, stride: int = 1, padding: Padding = "SAME", groups: int = 1, mode: Mode = Mode()
) -> Array:
    """Convolve `x` with `kernel`, whose shape is (height, width, inputs / groups, outputs)."""
    window = Window.over(x, (kernel.shape[0], kernel.shape[1]), stride, padding)
    if mode.lowering != "plain":
        kernel = kernel[window.rows.live, window.columns.live]
        window = Window(window.rows.trimmed(), window.columns.trimmed())

    def stock(x: Array, kernel: Array) -> Array:
        layout = ("NHWC", "HWIO", "NHWC")
        return widen(
            lax.conv_general_dilated(
                x, kernel, window.strides, window.pads, None, None, layout, groups, precision=precision(x)
            )
        )

    if groups == x.shape[-1] == kernel.shape[-1]:
        cpu, gradients = partial(depthwise.convolve, window), partial(depthwise.gradients, window)
        return lower(Mode(lowering=mode.lowering), stock, cpu, gradients, x, kernel)  # It has no products to speed up.
    cpu, gradients = partial(patches.convolve, window, groups), partial(patches.gradients, window, groups)
    return lower(mode, stock, cpu, gradients, x, kernel)


def dense(x: Array, kernel: Array, mode: Mode = Mode()) -> Array:
    """Multiply rows of features by a matrix."""

    def gradients(gradient: Array, x: Array, kernel: Array) -> tuple[Array, Array]:
        gradient = jnp.asarray(gradient, x.dtype)
        return product(gradient, kernel, (1, 1)), product(x, gradient, (0, 0))

    return lower(mode, product, product, gradients, x, kernel)
