"""Augmentation inside the compiled step. All the geometry is done in one resampling."""

import math

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.ndimage import map_coordinates

from nmax.config.specs import AugmentationSpec
from nmax.data.mixing import erased
from nmax.data.randaugment import randaugmented
from nmax.data.view import View, add_noise, interpolation, resample

MAX_ASPECT = 4 / 3


def augmented(spec: AugmentationSpec, key: Array, images: Array, mirrored: Array, view: View) -> Array:
    """Stored images in [0, 1] as the network will see them, before scaling. Those marked are `mirrored`."""
    operations_key, erase_key = jax.random.split(jax.random.fold_in(key, 2))  # Apart from the two that it splits into.
    images = _resampled(spec, key, images, mirrored, view)
    if spec.randaugment:
        images = randaugmented(operations_key, images, spec.randaugment, spec.randaugment_ops)
    return erased(erase_key, images, spec.erase, view.mean) if spec.erase else images


def _resampled(spec: AugmentationSpec, key: Array, images: Array, mirrored: Array, view: View) -> Array:
    noise_key, key = jax.random.split(key)
    draws = jax.random.uniform(key, (9, len(images), 1), jnp.float32, -1, 1)
    if spec.brightness:
        images = jnp.clip(images * (1 + spec.brightness * draws[0, :, :, None, None]), 0, 1)
    if noise := math.hypot(spec.noise, spec.train_noise):  # Before enlarging, or it could be averaged away.
        images = add_noise(noise_key, images, noise)

    side = view.framing.side
    if spec.min_area < 1:
        area = spec.min_area + (1 - spec.min_area) * (draws[1] + 1) / 2
        aspect = jnp.exp(math.log(MAX_ASPECT) * draws[2])
        extent = side * jnp.minimum(jnp.sqrt(jnp.stack([area / aspect, area * aspect])), 1)
        step, centre = extent / view.size, draws[3:5] * (side - extent) / 2
    else:
        step, centre = jnp.full_like(draws[3:5], view.step), jnp.zeros_like(draws[3:5])
    step *= 1 + spec.zoom * draws[5:6]
    # Shifts are whole pixels of the input. Fractions would blur training images, and evaluation's are sharp.
    reach = round(spec.shift * view.size)
    shift = jnp.clip(jnp.round(draws[6:8] * (reach + 0.5)), -reach, reach)
    centre += (side - 1) / 2 + shift * step
    y = step[0] * view.grid()[None]
    x = step[1] * view.grid()[None] * jnp.where(mirrored, -1.0, 1.0)[:, None]

    if not spec.rotation:  # Rows and columns stay apart, so two matrix products do it.
        return resample(images, interpolation(centre[0] + y, side), interpolation(centre[1] + x, side))
    angle = math.radians(spec.rotation) * draws[8, :, :, None]
    y, x, cos, sin = y[:, :, None], x[:, None, :], jnp.cos(angle), jnp.sin(angle)
    return _sample(images, centre[0, :, :, None] + cos * y + sin * x, centre[1, :, :, None] + cos * x - sin * y)


@jax.vmap
def _sample(image: Array, y: Array, x: Array) -> Array:
    return jax.vmap(lambda plane: map_coordinates(plane, [y, x], order=1, mode="nearest"), -1, -1)(image)
