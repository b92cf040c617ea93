"""Convolution on the CPU, as matrix products over gathered patches where oneDNN does not take it.

XLA's own CPU convolution ignores bfloat16 hardware, and is many times slower on small maps, with groups, for kernel
gradients and inside loops.
"""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from nmax.ops import onednn, parts, winograd
from nmax.ops.lowering import product, widen
from nmax.ops.windows import Axis, Window

WHOLE_BYTES = 24 << 20
"""Patches larger than this are gathered a few images at a time, which caps scratch memory."""
CHUNK_BYTES = 6 << 20
"""The size of such a part: small enough to be in the cache still when the product reads it."""
NARROWEST_GROUP = 8
MOST_WIDENING = 4
"""With more outputs than this for each input, patches of the input cost less than shifts of the output's gradient."""


def convolve(window: Window, groups: int, x: Array, kernel: Array, prepared: Array | None = None) -> Array:
    if _goes_by_group(groups, x):
        each = zip(jnp.split(x, groups, 3), jnp.split(kernel, groups, 3), strict=True)
        return jnp.concatenate([convolve(window, 1, *group) for group in each], 3)
    kernel = _ungroup(kernel, groups)
    if tiling := winograd.tiling(window, x, kernel.shape[3], prepared is not None):
        return winograd.convolve(tiling, x, kernel, prepared)
    if onednn.enabled.value and _is_large(window, len(x), kernel.shape[3]):
        return onednn.convolve(window, x, kernel)

    def part(x: Array) -> Array:
        return product(_gather(window, x), _rows(kernel)).reshape(len(x), *window.outputs, -1).astype(x.dtype)

    return parts.joined(part, _part(_patch_bytes(window, x), x), x)


def gradients(window: Window, groups: int, gradient: Array, x: Array, kernel: Array) -> tuple[Array, Array]:
    if _goes_by_group(groups, x):
        # The barrier has both gradients share one copy of each group.
        splits = (lax.optimization_barrier(jnp.split(whole, groups, 3)) for whole in (gradient, x, kernel))
        each = zip(*splits, strict=True)
        dmaps, dkernels = zip(*(gradients(window, 1, *group) for group in each), strict=True)
        return jnp.concatenate(dmaps, 3), jnp.concatenate(dkernels, 3)
    dkernel = _kernel_gradient(window, gradient, x)
    blocks = [jnp.split(block, groups, axis=3)[i] for i, block in enumerate(jnp.split(dkernel, groups, axis=2))]
    return _input_gradient(window, gradient, _ungroup(kernel, groups)), jnp.concatenate(blocks, axis=3)


def _goes_by_group(groups: int, x: Array) -> bool:
    """Whether the arithmetic that a block-diagonal kernel wastes costs more than copying the groups apart."""
    return groups > 1 and x.dtype != jnp.bfloat16 and x.shape[3] // groups >= NARROWEST_GROUP


def _is_large(window: Window, images: int, outputs: int) -> bool:
    """Whether gathering patches costs more than a rearranged copy of the kernel, which avoids it."""
    return window.area > 1 and images * math.prod(window.outputs) > 2 * outputs


def _input_gradient(window: Window, gradient: Array, kernel: Array) -> Array:
    if window.strides == (1, 1) and _is_large(window, len(gradient), gradient.shape[3]):
        back = Window(window.rows.reversed(), window.columns.reversed())
        return convolve(back, 1, gradient, kernel[::-1, ::-1].swapaxes(2, 3))

    def part(gradient: Array) -> Array:
        dpatches = product(_rows(gradient), _rows(kernel), (1, 1)).reshape(*gradient.shape[:3], -1)
        return window.spread([widen(tap) for tap in jnp.split(dpatches, window.area, axis=3)], gradient.dtype)

    return parts.joined(part, _part(_patch_bytes(window, kernel[..., 0]), gradient), gradient)


def _kernel_gradient(window: Window, gradient: Array, x: Array) -> Array:
    """One product, of the input shifted across and the output's gradient shifted down, pairs them at every tap.

    That copies a 3x3's maps six times where whole patches would take nine. It needs a stride of 1.
    """
    if tiling := winograd.tiling(window, x, gradient.shape[3]):
        return winograd.kernel_gradient(tiling, gradient, x)
    rows, columns = map(Axis.still, window.outputs)
    across, down = window, Window(rows, columns)
    few_inputs = x.shape[3] * MOST_WIDENING < gradient.shape[3]
    if window.strides == (1, 1) and _is_large(window, len(gradient), gradient.shape[3]) and not few_inputs:
        across, down = Window(Axis.still(x.shape[1]), window.columns), Window(window.rows.reversed(), columns)

    def part(x: Array, gradient: Array) -> Array:
        return parts.over_rows(_gather(across, x), _gather(down, gradient, order=-1))

    total = parts.summed(part, _part(_patch_bytes(across, x) + _patch_bytes(down, gradient), x), x, gradient)
    total = total.reshape(-1, down.area, gradient.shape[3]).swapaxes(0, 1)
    return total.reshape(*window.size, x.shape[3], -1)


def _gather(window: Window, x: Array, order: int = 1) -> Array:
    """A row for each position of the window, holding all that it covers; with `order` -1, last tap first.

    Gathering across and then down copies longer runs of bytes, and fewer of them, than going tap by tap.
    """
    if window.size == window.strides and min(window.size) > 3 and window.pads == ((0, 0), (0, 0)):
        # A transformer's patches lie side by side, so one transposition gathers them.
        (rows, columns), (height, width) = window.outputs, window.size
        tiles = x[:, : rows * height, : columns * width].reshape(-1, height, columns, width, x.shape[-1])
        return tiles.swapaxes(1, 2).reshape(-1, window.area * x.shape[-1])
    if min(window.size) > 1:
        across = Window(Axis.still(x.shape[1]), window.columns)
        x = lax.optimization_barrier(jnp.concatenate(across.taps(x)[::order], axis=-1))
        window = Window(window.rows, Axis.still(x.shape[2]))
    return _rows(jnp.concatenate(window.taps(x)[::order], axis=-1))


def _patch_bytes(window: Window, x: Array) -> int:
    """The size of one image's gathered copy. A 1x1 window needs none."""
    return (window.area > 1) * math.prod(window.outputs) * window.area * x.shape[-1] * x.dtype.itemsize


def _part(image_bytes: int, x: Array) -> int | None:
    """The most images to take at a time, unless their patches are small enough to gather whole."""
    return CHUNK_BYTES // image_bytes if isinstance(x.shape[0], int) and len(x) * image_bytes > WHOLE_BYTES else None


def _ungroup(kernel: Array, groups: int) -> Array:
    """The block-diagonal kernel of a grouped convolution. One wide product beats several narrow ones."""
    group = np.arange(kernel.shape[3]) * groups // kernel.shape[3]
    return jnp.concatenate([jnp.where(group == i, kernel, 0) for i in range(groups)], axis=2) if groups > 1 else kernel


def _rows(x: Array) -> Array:
    return x.reshape(-1, x.shape[-1])
