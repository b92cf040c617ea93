"""RandAugment (Cubuk et al. 2020) on a batch, with torchvision's fourteen operations and its magnitudes.

An operation takes uint8 images, and a strength in [0, 1] with a sign for each image. Geometry takes the nearest pixel,
and fills with black.
"""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from nmax.data.view import LUMA, unit_range

GREATEST = 30
"""The magnitude at which the strength is 1."""

type Operation = Callable[[Array, float, Array], Array]


def randaugmented(key: Array, images: Array, magnitude: float, count: int) -> Array:
    """Put each image, in [0, 1], through `count` operations.

    To compute every operation for every image and then choose would cost fourteen times the work. So the images are
    dealt at random into equal heaps, one for each operation.
    """
    size, kinds = len(images), len(OPERATIONS)
    places = kinds * -(-size // kinds)

    def once(pixels: Array, key: Array) -> tuple[Array, None]:
        order_key, sign_key = jax.random.split(key)
        order = jax.random.permutation(order_key, places)  # Places beyond the batch repeat an image, and are dropped.
        signs = jax.random.rademacher(sign_key, (places, 1, 1, 1), jnp.float32)
        heaps = zip(OPERATIONS.values(), jnp.split(order % size, kinds), jnp.split(signs, kinds), strict=True)
        done = [operation(pixels[rows], magnitude / GREATEST, sign) for operation, rows, sign in heaps]
        return jnp.concatenate(lax.optimization_barrier(done))[jnp.argsort(order)[:size]], None

    return unit_range(lax.scan(once, jnp.round(255 * images).astype(jnp.uint8), jax.random.split(key, count))[0])


def _moved(source: Callable[[Array, Array, float, Array, int], tuple[Array, Array]]) -> Operation:
    """`source(y, x, strength, sign, side)` says where each pixel comes from, measured from the image's centre."""

    def operation(pixels: Array, strength: float, sign: Array) -> Array:
        count, side = pixels.shape[:2]
        line = jnp.arange(side, dtype=jnp.float32) - (middle := (side - 1) / 2)
        places = source(line[None, :, None], line[None, None, :], strength, sign[..., 0], side)
        y, x = (jnp.round(place + middle).astype(jnp.int32) for place in places)
        inside = (y >= 0) & (y < side) & (x >= 0) & (x < side)
        rows = (jnp.arange(count)[:, None, None] * side + y) * side + x
        return jnp.where(inside[..., None], jnp.take(pixels.reshape(-1, 3), rows, 0, mode="clip"), 0)

    return operation


def _turned(y: Array, x: Array, strength: float, sign: Array, _: int) -> tuple[Array, Array]:
    cos, sin = math.cos(strength * math.pi / 6), sign * math.sin(strength * math.pi / 6)
    return cos * y + sin * x, cos * x - sin * y


def _reach(strength: float, side: int) -> int:
    return int(150 / 331 * side * strength)


def _blended(plain: Callable[[Array], Array]) -> Operation:
    """Move towards a `plain` form of the image, or away from it."""

    def operation(pixels: Array, strength: float, sign: Array) -> Array:
        x, factor = pixels.astype(jnp.float32), 1 + 0.9 * strength * sign
        return jnp.clip(factor * x + (1 - factor) * plain(x), 0, 255).astype(jnp.uint8)

    return operation


def _grey(x: Array) -> Array:
    return jnp.floor(sum(x[..., i : i + 1] * weight for i, weight in enumerate(LUMA)))


def _smooth(x: Array) -> Array:
    """Pillow's filter of that name, which leaves the border alone."""
    if x.shape[1] < 3:
        return x
    rows = x[:, :-2] + x[:, 1:-1] + x[:, 2:]
    inner = (rows[:, :, :-2] + rows[:, :, 1:-1] + rows[:, :, 2:] + 4 * x[:, 1:-1, 1:-1]) / 13
    return x.at[:, 1:-1, 1:-1].set(jnp.round(inner))


def _autocontrast(pixels: Array, *_: object) -> Array:
    low, high = (extreme(pixels, (1, 2), keepdims=True).astype(jnp.float32) for extreme in (jnp.min, jnp.max))
    stretched = (pixels - low + 1e-3) * (255 / jnp.maximum(high - low, 1))  # Rounding must not make white 254.
    return jnp.where(high > low, jnp.minimum(stretched, 255).astype(jnp.uint8), pixels)


def _equalize(pixels: Array, *_: object) -> Array:
    """Flatten each channel's histogram, in Pillow's integer arithmetic."""
    count = len(pixels)
    bins = 256 * jnp.arange(3 * count).reshape(count, 1, 1, 3) + pixels
    counts = jnp.zeros(3 * count * 256, jnp.int32).at[bins].add(1, mode="promise_in_bounds").reshape(-1, 256)
    below = counts.cumsum(1) - counts
    step = jnp.where(counts > 0, below, 0).max(1, keepdims=True) // 255
    table = jnp.where(step > 0, (below + step // 2) // jnp.maximum(step, 1), jnp.arange(256)[None])
    return lax.optimization_barrier(jnp.minimum(table, 255).astype(jnp.uint8)).ravel()[bins]


OPERATIONS: dict[str, Operation] = {
    "Identity": lambda pixels, *_: pixels,
    "ShearX": _moved(lambda y, x, strength, sign, side: (y, x + sign * 0.3 * strength * (y + side / 2))),
    "ShearY": _moved(lambda y, x, strength, sign, side: (y + sign * 0.3 * strength * (x + side / 2), x)),
    "TranslateX": _moved(lambda y, x, strength, sign, side: (y, x - sign * _reach(strength, side))),
    "TranslateY": _moved(lambda y, x, strength, sign, side: (y - sign * _reach(strength, side), x)),
    "Rotate": _moved(_turned),
    "Brightness": _blended(jnp.zeros_like),
    "Color": _blended(_grey),
    "Contrast": _blended(lambda x: _grey(x).mean((1, 2), keepdims=True)),
    "Sharpness": _blended(_smooth),
    "Posterize": lambda pixels, strength, _: pixels & np.uint8(256 - 2 ** round(4 * strength)),
    "Solarize": lambda pixels, strength, _: jnp.where(pixels >= 255 * (1 - strength), 255 - pixels, pixels),
    "AutoContrast": _autocontrast,
    "Equalize": _equalize,
}
