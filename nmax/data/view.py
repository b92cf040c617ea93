"""From stored pixels to the network's input, on the device: noise, then resampling, then scaling."""

from dataclasses import dataclass, replace
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from nmax.data.images.framing import Framing

LUMA = (0.299, 0.587, 0.114)
NOISE_SEED = 2023
"""Evaluation noise has a seed of its own, so that every model meets the same noisy pixels."""


@dataclass(frozen=True)
class View:
    """The network sees the central share `crop` of a stored image at `size` pixels a side, less `mean`, over `std`."""

    framing: Framing
    size: int
    crop: float = 1.0
    grey: bool = False
    mean: tuple[float, ...] = (0.0, 0.0, 0.0)
    std: tuple[float, ...] = (1.0, 1.0, 1.0)

    @classmethod
    def stored_as(cls, record: dict[str, Any]) -> Self:
        """The view whose `asdict` went through JSON."""
        plain = cls(**record)
        return replace(
            plain, framing=Framing.stored_as(record["framing"]), mean=tuple(plain.mean), std=tuple(plain.std)
        )

    @property
    def channels(self) -> int:
        return 1 if self.grey else 3

    @property
    def step(self) -> float:
        """The distance between the input's pixels, in stored pixels."""
        return self.framing.side * self.crop / self.size

    def central(self, images: Array) -> Array:
        """What evaluation sees of stored images."""
        margin = (self.framing.side - self.size) // 2
        if np.isclose(self.step, 1) and self.framing.side == self.size + 2 * margin:
            return lax.slice(images, (0, margin, margin, 0), (images.shape[0], *(margin + self.size,) * 2, 3))
        weights = interpolation(jnp.asarray(self.grid() * self.step + (self.framing.side - 1) / 2), self.framing.side)
        return resample(images, weights, weights)

    def grid(self) -> np.ndarray:
        """The input's pixel centres along one side, measured from its middle."""
        return np.arange(self.size, dtype=np.float32) - (self.size - 1) / 2

    def scaled(self, images: Array) -> Array:
        images = (images - _per_channel(self.mean)) * (1 / _per_channel(self.std))
        return (images * _per_channel(LUMA)).sum(-1, keepdims=True) if self.grey else images


def unit_range(pixels: Array) -> Array:
    return pixels.astype(jnp.float32) * np.float32(1 / 255)


def add_noise(key: Array, images: Array, deviation: float | Array) -> Array:
    return jnp.clip(images + deviation * jax.random.normal(key, images.shape, images.dtype), 0, 1)


def add_fixed_noise(ids: Array, images: Array, deviation: float | Array) -> Array:
    """One draw for each image, decided by its id alone."""
    keys = jax.vmap(jax.random.fold_in, (None, 0))(jax.random.key(NOISE_SEED), ids)
    return jax.vmap(add_noise, (0, 0, None))(keys, images, deviation)


def interpolation(positions: Array, length: int) -> Array:
    """The weights, on a new last axis, that read `length` pixels at `positions`: bilinear, with the edge repeated."""
    pixels = jnp.arange(length, dtype=positions.dtype).reshape((1,) * positions.ndim + (length,))
    return jnp.maximum(1 - jnp.abs(positions.clip(0, length - 1)[..., None] - pixels), 0)


def resample(images: Array, rows: Array, columns: Array) -> Array:
    """Apply a matrix of weights to the rows and one to the columns: the same for all images, or one for each."""
    each = "n" if rows.ndim == 3 else ""
    images = jnp.einsum(f"{each}yh,nhwc->nywc", rows, images, precision=lax.Precision.HIGHEST)
    return jnp.einsum(f"{each}xw,nywc->nyxc", columns, images, precision=lax.Precision.HIGHEST)


def _per_channel(values: tuple[float, ...]) -> np.ndarray:
    return np.array(values, np.float32).reshape(1, 1, 1, -1)
