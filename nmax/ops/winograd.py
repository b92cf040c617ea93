"""Convolution with fewer multiplications, by Winograd's method with Cook and Toom's matrices.

A tile of the map and the kernel are taken as polynomials, and evaluated at a few points. There the convolution is one
matrix product for each point. For a 3x3 kernel, a 4x4 tile of outputs needs 36 products in place of 144.
"""

import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from nmax.ops import parts
from nmax.ops.lowering import product, widen
from nmax.ops.windows import Axis, Window

MOST_POINTS = 8
"""Along one axis. Rounding errors grow with their number, and reach about 1e-5 of the largest value at this one."""
TILE_COST, KERNEL_COST = 45, 120
"""Transforming one value of a tile, or of the kernel, takes as long as this many multiply-adds in a product."""
PREPARED_COST = 40
"""A value of a kernel that was transformed beforehand need only be read."""
PART_BYTES, PART_TILES = 3 << 20, 128
"""A part of the batch stays in the cache, unless that would leave its products fewer rows than this."""


class Matrices(NamedTuple):
    """Along one axis, a tile's outputs are `output.T @ ((kernel @ taps) * (input @ pixels))`."""

    input: np.ndarray
    kernel: np.ndarray
    output: np.ndarray


@functools.cache
def matrices(tile: int, taps: int) -> Matrices:
    """The points are infinity, pairs of opposite sign a factor of two apart, and zero if one more is needed."""
    count = tile + taps - 1
    pairs, zero = divmod(count - 1, 2)
    sizes = 2 ** (np.arange(pairs) - (pairs - 1) / 2)
    points = np.concatenate([np.zeros(zero), sizes, -sizes])

    def evaluation(terms: int) -> np.ndarray:
        return np.vstack([np.vander(points, terms, increasing=True), np.eye(terms)[-1]])

    return Matrices(np.linalg.inv(evaluation(count)).T.round(14), evaluation(taps), evaluation(tile))


@dataclass(frozen=True)
class Tiling:
    """A window's path at stride 1, cut into tiles of this many outputs."""

    window: Window
    tile: tuple[int, ...]

    @property
    def counts(self) -> tuple[int, ...]:
        return tuple(-(-outputs // tile) for outputs, tile in zip(self.window.outputs, self.tile, strict=True))

    @property
    def points(self) -> tuple[int, ...]:
        return tuple(tile + taps - 1 for tile, taps in zip(self.tile, self.window.size, strict=True))

    @property
    def matrices(self) -> list[Matrices]:
        return list(map(matrices, self.tile, self.window.size))

    def cost(self, images: int, inputs: int, outputs: int, prepared: bool) -> int:
        """In multiply-adds."""
        each_tile = inputs * outputs + TILE_COST * (inputs + outputs)
        kernel = (PREPARED_COST if prepared else KERNEL_COST) * inputs * outputs
        return math.prod(self.points) * (images * math.prod(self.counts) * each_tile + kernel)

    def part(self, x: Array, channels: int) -> int:
        """The most images to take at a time."""
        tiles = math.prod(self.counts)
        return max(PART_BYTES // (math.prod(self.points) * channels * x.dtype.itemsize), PART_TILES) // tiles


def tiling(window: Window, x: Array, outputs: int, prepared: bool = False) -> Tiling | None:
    """The cheapest tiling, if it is cheaper than the direct convolution."""
    images, inputs = x.shape[0], x.shape[3]
    if window.strides != (1, 1) or x.dtype == jnp.bfloat16 or not isinstance(images, int):
        return None
    tiles = [range(2, MOST_POINTS + 2 - taps) if taps > 1 else [1] for taps in window.size]
    tilings = (Tiling(window, tile) for tile in itertools.product(*tiles))
    costs = {found: found.cost(images, inputs, outputs, prepared) for found in tilings}
    direct = images * math.prod(window.outputs) * window.area * inputs * outputs
    return min((found for found in costs if costs[found] < direct), key=costs.__getitem__, default=None)


def transformed(tiling: Tiling, kernel: Array) -> Array:
    """The kernel's matrix at each point."""
    rows, columns = tiling.matrices
    return _applied(np.kron(rows.kernel, columns.kernel), lax.collapse(kernel, 0, 2))


def convolve(tiling: Tiling, x: Array, kernel: Array, prepared: Array | None = None) -> Array:
    rows, columns = tiling.matrices
    lifted = transformed(tiling, kernel) if prepared is None else prepared

    def part(x: Array) -> Array:
        y = product(_input_tiles(tiling, x), lifted, (2, 1)).reshape(*tiling.points, len(x), *tiling.counts, -1)
        y = _mixed(columns.output.T, jnp.unstack(y, axis=1), 4)
        y = _mixed(rows.output.T, jnp.unstack(y), 2).astype(x.dtype)
        height, width = tiling.window.outputs
        return lax.collapse(lax.collapse(y, 3, 5), 1, 3)[:, :height, :width]

    return parts.joined(part, tiling.part(x, max(kernel.shape[2:])), x)


def kernel_gradient(tiling: Tiling, gradient: Array, x: Array) -> Array:
    rows, columns = tiling.matrices

    def part(x: Array, gradient: Array) -> Array:
        tiles = _tiles(tiling, gradient, (rows.output, columns.output), (0, 0))
        return widen(product(_input_tiles(tiling, x), tiles, (1, 1)))

    total = parts.summed(part, tiling.part(x, max(x.shape[3], gradient.shape[3])), x, gradient)
    return _applied(np.kron(rows.kernel, columns.kernel).T, total).reshape(*tiling.window.size, *total.shape[1:])


@functools.partial(jax.jit, static_argnums=0)
def _input_tiles(tiling: Tiling, x: Array) -> Array:
    return _tiles(tiling, x, [axis.input for axis in tiling.matrices], [before for before, _ in tiling.window.pads])


def _tiles(tiling: Tiling, x: Array, transforms: Sequence[np.ndarray], befores: Sequence[int]) -> Array:
    """For each point, a row of channels for each tile. The first tile starts `befores` pixels outside the map."""

    def path(axis: int) -> Axis:
        length, size, step = x.shape[1 + axis], transforms[axis].shape[1], tiling.tile[axis]
        return Axis(length, size, step, befores[axis], (tiling.counts[axis] - 1) * step + size - befores[axis] - length)

    y = _mixed(transforms[0], Window(path(0), Axis.still(x.shape[2])).taps(x), 0)
    taps = Window(Axis.still(tiling.counts[0]), path(1)).taps(lax.collapse(y, 0, 2))
    y = _mixed(transforms[1], [tap.reshape(len(y), -1, x.shape[3]) for tap in taps], 1)
    return lax.collapse(y, 0, 2)


def _mixed(matrix: np.ndarray, terms: Sequence[Array], axis: int) -> Array:
    """Each row's combination of `terms`, along a new axis. The barrier keeps XLA from merging the two directions."""

    def scaled(weight: float, term: Array) -> Array:  # With `lax`, since operators take far longer to trace.
        return term if weight == 1 else lax.mul(np.asarray(weight, term.dtype), term)

    sums = [functools.reduce(lax.add, [scaled(w, t) for w, t in zip(row, terms, strict=True) if w]) for row in matrix]
    return lax.optimization_barrier(jnp.stack(sums, axis)) if matrix.size > 1 else jnp.expand_dims(terms[0], axis)


def _applied(matrix: np.ndarray, stack: Array) -> Array:
    return product(jnp.asarray(matrix, stack.dtype), lax.collapse(stack, 1)).reshape(-1, *stack.shape[1:])
