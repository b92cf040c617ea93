"""Convolutions, dense layers, and the joining and shuffling of channels."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax

from nmax.ops import depthwise, patches, winograd
from nmax.ops.lowering import Mode, apart, lower, precision, product
from nmax.ops.windows import Padding, Window


@partial(jax.jit, static_argnames=("stride", "padding", "groups", "mode"))
def conv(
    x: Array,
    kernel: Array,
    stride: int = 1,
    padding: Padding = "SAME",
    groups: int = 1,
    mode: Mode = Mode(),
    prepared: Array | None = None,
) -> Array:
    """Convolve `x` with `kernel`, whose shape is (height, width, inputs / groups, outputs).

    A forward pass may bring what `prepare` gave for the same arguments.
    """
    window, kernel = _live(x, kernel, stride, padding, mode)

    def stock(x: Array, kernel: Array) -> Array:
        layout = ("NHWC", "HWIO", "NHWC")
        return lax.conv_general_dilated(
            x, kernel, window.strides, window.pads, None, None, layout, groups, precision=precision(x)
        )

    if groups == x.shape[-1] == kernel.shape[-1]:
        cpu, gradients = partial(depthwise.convolve, window), partial(depthwise.gradients, window)
        return lower(mode, stock, cpu, gradients, x, kernel)
    cpu = partial(patches.convolve, window, groups, prepared=prepared)
    return lower(mode, stock, cpu, partial(patches.gradients, window, groups), x, kernel)


@partial(jax.jit, static_argnames=("stride", "padding", "groups", "mode"))
def prepare(x: Array, kernel: Array, stride: int, padding: Padding, groups: int, mode: Mode) -> Array | None:
    """The part of a CPU's `conv` that needs only the shape of `x`, if there is one."""
    window, kernel = _live(x, kernel, stride, padding, mode)
    if groups > 1 or mode.lowering == "plain":
        return None
    tiling = winograd.tiling(window, mode.operand(x), kernel.shape[3], prepared=True)
    return winograd.transformed(tiling, kernel) if tiling else None


def _live(x: Array, kernel: Array, stride: int, padding: Padding, mode: Mode) -> tuple[Window, Array]:
    """The window and its kernel, without the taps that only meet padding."""
    window = Window.over(x, (kernel.shape[0], kernel.shape[1]), stride, padding)
    if mode.lowering == "plain":
        return window, kernel
    return Window(window.rows.trimmed(), window.columns.trimmed()), kernel[window.rows.live, window.columns.live]


@partial(jax.jit, static_argnames="mode")
def dense(x: Array, kernel: Array, mode: Mode = Mode()) -> Array:
    """Multiply rows of features by a matrix."""

    def gradients(gradient: Array, x: Array, kernel: Array) -> tuple[Array, Array]:
        return product(gradient, kernel, (1, 1)), product(x, gradient, (0, 0))

    return lower(mode, product, product, gradients, x, kernel)


def concat(*maps: Array, mode: Mode = Mode()) -> Array:
    """Join the maps' channels. In a chain of these, a CPU would sum the later gradients again for each earlier map."""
    joined = jnp.concatenate(maps, axis=-1)
    return joined if mode.lowering == "plain" else apart(joined)


def shuffle(x: Array, groups: int, mode: Mode = Mode()) -> Array:
    """Deal the channels out, so that each group gets some from every group. A CPU does that fastest as a product."""

    def stock(x: Array) -> Array:
        return x.reshape(*x.shape[:-1], groups, -1).swapaxes(-2, -1).reshape(x.shape)

    def permute(axis: int, x: Array) -> Array:
        return product(lax.collapse(x, 0, -1), stock(jnp.eye(x.shape[-1], dtype=x.dtype)), (1, axis)).reshape(x.shape)

    return lower(mode, stock, partial(permute, 0), lambda gradient, _: (permute(1, gradient),), x)
