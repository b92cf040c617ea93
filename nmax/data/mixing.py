"""Random erasing, Mixup and CutMix. A box is a mask made by comparisons, so each costs one pass over the batch."""

import math

import jax
import jax.numpy as jnp
from jax import Array

from nmax.config.specs import AugmentationSpec

ERASED_AREA, ERASED_ASPECT, ATTEMPTS = (0.02, 0.33), (0.3, 3.3), 10
"""As in torchvision."""


def erased(key: Array, images: Array, chance: float, fill: tuple[float, ...]) -> Array:
    """Random erasing (Zhong et al. 2020): with this `chance`, an image gets a box of the colour `fill`."""
    count, side = images.shape[:2]
    area_key, aspect_key, key = jax.random.split(key, 3)
    area = jax.random.uniform(area_key, (ATTEMPTS, count), jnp.float32, *ERASED_AREA)
    aspect = jnp.exp(jax.random.uniform(aspect_key, (ATTEMPTS, count), jnp.float32, *map(math.log, ERASED_ASPECT)))
    extents = jnp.round(side * jnp.sqrt(jnp.stack([area * aspect, area / aspect])))
    fits, draws = (extents < side).all(0), jax.random.uniform(key, (3, count))
    taken = fits & (fits.cumsum(0) == 1) & (draws[2:] < chance)
    extent = (extents * taken[None]).sum(1)
    box = _box(jnp.floor(draws[:2] * (side - extent + 1)), extent, side)
    return jnp.where(box, jnp.array(fill, jnp.float32).reshape(1, 1, 1, 3), images)


def mixed(spec: AugmentationSpec, key: Array, images: Array, targets: Array) -> tuple[Array, Array]:
    """Mixup (Zhang et al. 2018) or CutMix (Yun et al. 2019), with one draw a batch. With both, a coin decides."""
    coin_key, share_key, place_key = jax.random.split(key, 3)
    cuts = jax.random.bernoulli(coin_key) if spec.mixup and spec.cutmix else jnp.bool_(spec.cutmix)
    alpha = jnp.where(cuts, spec.cutmix, spec.mixup)
    centre = jax.random.randint(place_key, (2, 1), 0, images.shape[1])
    return blended(images, targets, jax.random.beta(share_key, alpha, alpha), cuts, centre)


def blended(images: Array, targets: Array, kept: Array, cuts: Array, centre: Array) -> tuple[Array, Array]:
    """Each image keeps about the share `kept`, and takes the rest from its opposite in the batch.

    It `cuts` a square round `centre`, or else blends. The targets follow the share that the border leaves.
    """
    side = images.shape[1]
    extent = jnp.floor(side * jnp.sqrt(1 - kept))
    box = _box(centre - extent // 2, extent, side)
    taken, share = (jnp.where(cuts, part, 1 - kept) for part in (box, box.mean()))
    return images + taken * (images[::-1] - images), targets + share * (targets[::-1] - targets)


def _box(start: Array, extent: Array, side: int) -> Array:
    """A mask for each image, from its box's first row and column, which `start` has on its first axis."""
    line = jnp.arange(side, dtype=jnp.float32)[None, None]
    rows, columns = (line >= start[..., None]) & (line < (start + extent)[..., None])
    return rows[:, :, None, None] & columns[:, None, :, None]
