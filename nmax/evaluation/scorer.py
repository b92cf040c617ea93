"""Logits for stored images, each counted exactly once."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh

from nmax.data.feed import Feed
from nmax.data.view import View, add_fixed_noise, unit_range
from nmax.system import devices

Variables = Mapping[str, Any]
PIXELS_A_BATCH = {"cpu": 1 << 17}
"""Input pixels for each device. On a CPU, small batches stay in the cache."""
VIEWS = ((0, 0.25), (-1, 0.125), (1, 0.125))
"""The diagonal shifts of test-time augmentation and their weights. Each is also mirrored."""


@dataclass(frozen=True)
class Scorer:
    """A model with the way that it sees stored images."""

    model: nn.Module
    view: View

    def inputs(self, pixels: Array, ids: Array | None = None, noise: Array | None = None) -> Array:
        images = unit_range(pixels)
        if ids is not None and noise is not None:
            images = add_fixed_noise(ids, images, noise)
        return self.view.scaled(self.view.central(images))

    def forward(self, variables: Variables, inputs: Array) -> Array:
        with jax.default_matmul_precision("highest"):  # For a user's own layers; nmax's state their precision.
            return jnp.asarray(self.model.apply(variables, inputs, train=False), jnp.float32)

    def batch_size(self, mesh: Mesh) -> int:
        pixels = PIXELS_A_BATCH.get(jax.default_backend(), 1 << 21)
        return int(mesh.size * np.clip(pixels // self.view.size**2, 4, 512))

    def logits(
        self,
        variables: Variables,
        feed: Feed,
        rows: np.ndarray,
        ids: np.ndarray | None = None,
        noise: float = 0.0,
        tta: bool = False,
        batch_size: int | None = None,
    ) -> np.ndarray:
        """A row of logits for each of `rows`. `ids` key the noise. The last batch's padding is dropped."""
        size = batch_size or self.batch_size(feed.mesh)
        score, outputs = _compiled(self, feed.mesh, tta), []
        for batch in np.resize(rows, (-(-len(rows) // size), size)):
            noisy = ids is not None and noise
            keys = (devices.place(ids[batch], devices.split(feed.mesh)), np.float32(noise)) if noisy else ()  # type: ignore[index]
            outputs.append(score(variables, feed.take(batch), *keys))
            jax.block_until_ready(outputs[-2:-1])  # Reads one batch ahead, and no further.
        return np.concatenate(jax.device_get(outputs))[: len(rows)]


@functools.lru_cache(maxsize=16)
def _compiled(scorer: Scorer, mesh: Mesh, tta: bool) -> Any:
    def score(variables: Variables, pixels: Array, *noise: Array) -> Array:
        inputs = scorer.inputs(pixels, *noise)
        if not tta:
            return scorer.forward(variables, inputs)
        padded, size = jnp.pad(inputs, ((0, 0), (1, 1), (1, 1), (0, 0)), "edge"), scorer.view.size
        shifted = [padded[:, 1 + shift : 1 + shift + size, 1 + shift : 1 + shift + size] for shift, _ in VIEWS]
        views = jnp.stack([view for images in shifted for view in (images, images[:, :, ::-1])])
        weights = np.repeat(np.array([weight for _, weight in VIEWS], np.float32), 2)[:, None, None]
        return (weights * jax.lax.map(functools.partial(scorer.forward, variables), views)).sum(0)

    return devices.jit(score, mesh)
