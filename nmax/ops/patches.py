"""Convolution on the CPU, as matrix products over gathered patches.

XLA's own CPU convolution ignores bfloat16 hardware, and is many times slower on small maps, with groups, for kernel
gradients and inside loops.
"""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from nmax.ops.lowering import product
from nmax.ops.windows import Axis, Window

WHOLE_BYTES = 24 << 20
"""Patches larger than this are gathered a few images at a time, which caps scratch memory."""
CHUNK_BYTES = 6 << 20
"""The size of such a part: small enough to be in the cache still when the product reads it."""
SLICES = 8


def convolve(window: Window, groups: int, x: Array, kernel: Array) -> Array:
    matrix = _rows(_ungroup(kernel, groups))

    def part(x: Array) -> tuple[Array, Array]:
        return product(_gather(window, x), matrix).reshape(len(x), *window.outputs, -1), jnp.zeros(())

    return _in_parts(part, window, x)[0]


def gradients(window: Window, groups: int, gradient: Array, x: Array, kernel: Array) -> tuple[Array, Array]:
    inputs, outputs = x.shape[-1], kernel.shape[-1]
    # Gathering the gradient moves less data than spreading it, but costs a transposed copy of the kernel.
    large = math.prod(x.shape[:3]) > 2 * outputs
    gathered = window.strides == (1, 1) and window.area > 1 and outputs <= 4 * inputs and large
    method = _by_gathering if gathered else _by_spreading
    dx, dkernel = method(window, gradient.astype(x.dtype), x, _ungroup(kernel, groups))
    blocks = [jnp.split(block, groups, axis=3)[i] for i, block in enumerate(jnp.split(dkernel, groups, axis=2))]
    return dx, jnp.concatenate(blocks, axis=3)


def _by_gathering(window: Window, gradient: Array, x: Array, kernel: Array) -> tuple[Array, Array]:
    """At stride 1, one gathered copy of the output's gradient serves both gradients."""
    back = Window(window.rows.reversed(), window.columns.reversed())
    inputs = x.shape[-1]
    matrix = kernel.reshape(window.area, inputs, -1).swapaxes(0, 1).reshape(inputs, -1)

    def part(gradient: Array, x: Array) -> tuple[Array, Array]:
        patches = _gather(back, gradient, order=-1)
        return product(patches, matrix, (1, 1)).reshape(x.shape), _over_rows(_rows(x), patches)

    dx, dmatrix = _in_parts(part, back, gradient, x)
    return dx, dmatrix.reshape(inputs, window.area, -1).swapaxes(0, 1).reshape(kernel.shape)


def _by_spreading(window: Window, gradient: Array, x: Array, kernel: Array) -> tuple[Array, Array]:
    def part(x: Array, gradient: Array) -> tuple[Array, Array]:
        dpatches = product(_rows(gradient), _rows(kernel), (1, 1)).reshape(*gradient.shape[:3], -1)
        width = x.shape[-1]
        dx = window.spread([dpatches[..., i * width : (i + 1) * width] for i in range(window.area)])
        return dx, _over_rows(_gather(window, x), _rows(gradient))

    dx, dmatrix = _in_parts(part, window, x, gradient)
    return dx, dmatrix.reshape(kernel.shape)


def _gather(window: Window, x: Array, order: int = 1) -> Array:
    """A row for each position of the window, holding all that it covers; with `order` -1, last tap first.

    Gathering across and then down copies longer runs of bytes, and fewer of them, than going tap by tap.
    """
    if min(window.size) > 1:
        across = Window(Axis.still(x.shape[1]), window.columns)
        x = lax.optimization_barrier(jnp.concatenate(across.taps(x)[::order], axis=-1))
        window = Window(window.rows, Axis.still(x.shape[2]))
    return _rows(jnp.concatenate(window.taps(x)[::order], axis=-1))


def _over_rows(a: Array, b: Array) -> Array:
    """`a.T @ b`. A small result gives the cores too little to share out, so many rows are summed in slices."""
    if len(a) % SLICES or len(a) < 8192 or min(a.shape[1], b.shape[1]) > 64:
        return product(a, b, (0, 0))
    a, b = (x.reshape(SLICES, -1, x.shape[1]) for x in (a, b))
    return jax.vmap(lambda a, b: product(a, b, (0, 0)))(a, b).sum(0)


def _in_parts(function: Callable[..., tuple[Array, Array]], window: Window, *maps: Array) -> tuple[Array, Array]:
    """Apply `function` to parts of the batch, sized by the first map's patches. Join first results, sum second ones."""
    n, channels = maps[0].shape[0], maps[0].shape[-1]
    per_image = math.prod(window.outputs) * window.area * channels * maps[0].dtype.itemsize
    if window.area == 1 or not isinstance(n, int) or n * per_image <= WHOLE_BYTES:
        return function(*maps)
    part = max(size for size in range(1, n + 1) if size == 1 or (n % size == 0 and size * per_image <= CHUNK_BYTES))
    parts = [x.reshape(n // part, part, *x.shape[1:]) for x in maps]

    def advance(total: Array, part: list[Array]) -> tuple[Array, Array]:
        joined, summed = function(*part)
        return total + summed, joined

    zero = jnp.zeros_like(jax.eval_shape(function, *maps)[1])
    total, joined = lax.scan(advance, zero, parts)
    return joined.reshape(n, *joined.shape[2:]), total


def _ungroup(kernel: Array, groups: int) -> Array:
    """The block-diagonal kernel of a grouped convolution. One wide product beats several narrow ones."""
    group = np.arange(kernel.shape[3]) * groups // kernel.shape[3]
    return jnp.concatenate([jnp.where(group == i, kernel, 0) for i in range(groups)], axis=2) if groups > 1 else kernel


def _rows(x: Array) -> Array:
    return x.reshape(-1, x.shape[-1])
