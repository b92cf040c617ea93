"""Brings stored images to the devices."""

import functools
import math

import jax
import numpy as np
from jax.sharding import Mesh

from nmax.data.images.cache import Pixels
from nmax.system import devices


class Feed:
    """Images stay on the devices if they fit in `room` bytes. Otherwise each host reads its share as it is needed."""

    def __init__(self, pixels: Pixels, mesh: Mesh, room: int = 0) -> None:
        self.pixels, self.mesh = pixels, mesh
        self._resident = None
        if math.prod(pixels.shape) <= room:  # As rows of bytes, since accelerators pad a last axis of three.
            count = pixels.shape[0]
            self._resident = devices.replicate(pixels[np.arange(count)].reshape(count, -1), mesh)

    def take(self, rows: np.ndarray, valid: int | None = None) -> jax.Array:
        """The images at `rows`, split over the devices along its last axis. Only `rows[:valid]` need be right."""
        sharding = devices.split(self.mesh, rows.ndim - 1)
        if self._resident is not None:
            return _gather(self._resident, devices.place(rows.astype(np.int32), sharding), self.pixels.shape[1:])

        def read(share: np.ndarray) -> np.ndarray:
            images = np.zeros((*share.shape, *self.pixels.shape[1:]), np.uint8)
            images[:valid] = self.pixels[share[:valid]]
            return images

        return devices.place(rows, sharding, read)


@functools.partial(jax.jit, static_argnums=2)
def _gather(images: jax.Array, rows: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    return images[rows].reshape(*rows.shape, *shape)
