"""Sliding windows as shifted slices, which XLA's CPU back end vectorises where its window operations crawl."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import DTypeLike

from nmax.system.errors import require

Size = int | tuple[int, int]
Padding = str | int
"""`SAME`, `VALID`, or a number of zeros on every side."""


@dataclass(frozen=True)
class Axis:
    """A window's path along one axis of `length` pixels. Negative padding crops."""

    length: int
    size: int
    stride: int
    before: int
    after: int

    @property
    def outputs(self) -> int:
        return (self.length + self.before + self.after - self.size) // self.stride + 1

    @property
    def live(self) -> slice:
        """The taps that meet data. On a small map the outer ones only ever see padding."""
        stop = min(self.size, self.before + self.length)
        return slice(max(0, min(self.before - (self.outputs - 1) * self.stride, stop - 1)), stop)

    def trimmed(self) -> Self:
        """The same path with the live taps alone."""
        first, stop = self.live.start, self.live.stop
        return replace(self, size=stop - first, before=self.before - first, after=self.after - (self.size - stop))

    def reversed(self) -> "Axis":
        """At stride 1, the path over the outputs that visits those which each input feeds, last tap first."""
        return Axis(self.outputs, self.size, 1, self.size - 1 - self.before, self.size - 1 - self.after)

    @staticmethod
    def still(length: int) -> "Axis":
        """A path that leaves `length` pixels as they are."""
        return Axis(length, 1, 1, 0, 0)


@dataclass(frozen=True)
class Window:
    """A window's path over a map."""

    rows: Axis
    columns: Axis

    @classmethod
    def over(cls, x: Array, size: Size, stride: int, padding: Padding) -> Self:
        sides, sizes = x.shape[1:3], (size, size) if isinstance(size, int) else size
        if isinstance(padding, str):
            pads = lax.padtype_to_pads(sides, sizes, (stride, stride), padding)
        else:
            pads = [(padding, padding)] * 2
        window = cls(*(Axis(sides[i], sizes[i], stride, *map(int, pads[i])) for i in (0, 1)))
        require(min(window.outputs) > 0, f"A {sizes} window does not fit a {sides} map. Use a larger input.")
        return window

    @property
    def size(self) -> tuple[int, int]:
        return self.rows.size, self.columns.size

    @property
    def area(self) -> int:
        return self.rows.size * self.columns.size

    @property
    def strides(self) -> tuple[int, int]:
        return self.rows.stride, self.columns.stride

    @property
    def pads(self) -> tuple[tuple[int, int], tuple[int, int]]:
        return (self.rows.before, self.rows.after), (self.columns.before, self.columns.after)

    @property
    def outputs(self) -> tuple[int, int]:
        return self.rows.outputs, self.columns.outputs

    def padded(self, x: Array, fill: float = 0) -> Array:
        return _pad(x, *self.pads, fill)

    def taps(self, x: Array, fill: float = 0) -> list[Array]:
        """For each tap, in row order, what it reads at every position."""
        x = self.padded(x, fill)
        n, height, width, channels = x.shape
        return [
            lax.slice(
                x,
                (0, i, j, 0),
                (n, height - self.rows.size + i + 1, width - self.columns.size + j + 1, channels),
                (1, *self.strides, 1),
            )
            for i, j in self._offsets()
        ]

    def spread(self, taps: Sequence[Array], dtype: DTypeLike) -> Array:
        """The transpose of `taps`: add each value to the pixel that it was read from, and give the sums as `dtype`.

        The pixels that share a remainder by the stride are summed apart and then interleaved, because XLA does not
        vectorise padding between pixels.
        """
        (down, across), (n, rows, columns, channels) = self.strides, taps[0].shape
        height, width = -(-self.rows.length // down), -(-self.columns.length // across)
        phases = [[jnp.zeros((n, height, width, channels), taps[0].dtype)] * across for _ in range(down)]
        for tap, (i, j) in zip(taps, self._offsets(), strict=True):
            (top, u), (left, v) = divmod(i - self.rows.before, down), divmod(j - self.columns.before, across)
            phases[u][v] += _pad(tap, (top, height - rows - top), (left, width - columns - left))
        woven = jnp.concatenate([jnp.concatenate(row, axis=3, dtype=dtype) for row in phases], axis=2)
        return woven.reshape(n, height * down, width * across, channels)[:, : self.rows.length, : self.columns.length]

    def _offsets(self) -> list[tuple[int, int]]:
        return list(itertools.product(range(self.rows.size), range(self.columns.size)))


def _pad(x: Array, rows: tuple[int, int], columns: tuple[int, int], fill: float = 0) -> Array:
    if not any(rows + columns):
        return x
    return lax.pad(x, jnp.array(fill, x.dtype), ((0, 0, 0), (*rows, 0), (*columns, 0), (0, 0, 0)))
