"""From deep or transparent samples to the 8-bit RGB picture that a person would look at."""

from typing import NamedTuple

import numpy as np
from PIL import Image

Samples = Image.Image | np.ndarray
"""A Pillow image of 8 bits, or deeper values of shape (height, width, 1, 3 or 4)."""

WHITE = 255
LARGEST = float(np.finfo(np.float32).max)
WHITES = {"integer": (255, 4095, 65535), "float": (1, 255, 4095, 65535)}
"""The values that commonly mean white."""


class Window(NamedTuple):
    """`low` becomes black and `high` white, in an image of this `kind` whose `level` is at most `ceiling`."""

    kind: str
    ceiling: float
    low: float
    high: float


UNMEASURED = tuple(
    Window(kind, LARGEST if white == whites[-1] else white, 0, white)
    for kind, whites in WHITES.items()
    for white in whites
)
"""For a kind of image that the training data lacked."""


def kind(values: np.ndarray) -> str:
    return "float" if values.dtype.kind == "f" else "integer"


def level(values: np.ndarray) -> float:
    """How bright an image gets, whatever its hot pixels."""
    return float(np.percentile(_finite(values[..., :3]), 99))


def extent(values: np.ndarray) -> tuple[float, float]:
    """An image's darkest and brightest values. Each must have a neighbour like it, which a hot or dead pixel lacks."""
    colours, ends = values[..., :3], []
    pairs = [(colours[1:], colours[:-1]), (colours[:, 1:], colours[:, :-1])]
    for milder, percent in ((np.maximum, 0.05), (np.minimum, 99.95)):
        shared = np.concatenate([milder(*pair).ravel() for pair in pairs])
        shared = shared[np.isfinite(shared)]
        ends.append(float(np.percentile(shared, percent)) if shared.size else 0.0)
    return min(ends), max(ends)


def covering(kind: str, low: float, high: float, ceiling: float = LARGEST) -> Window:
    """The window for values from `low` to `high`: their depth's whole range, unless they would use little of it."""
    for white in WHITES[kind]:
        if low >= 0 and high <= white and (high == low or high - low >= white / 4):
            return Window(kind, ceiling, 0, white)
    return Window(kind, ceiling, low, high if high > low else low + 1)


def ink(samples: Samples) -> float | None:
    """How light the visible parts of a transparent image are, from 0 to 1. An opaque image has `None`."""
    if isinstance(samples, np.ndarray):
        if samples.shape[-1] != 4:
            return None
        samples = _eight_bit(samples, (covering(kind(samples), *extent(samples)),))
    if not samples.has_transparency_data:
        return None
    rgba = samples.convert("RGBA")
    alpha = np.asarray(rgba.getchannel("A"))
    if alpha.min() == WHITE or not alpha.any():
        return None
    return float((np.asarray(rgba.convert("L")) * alpha.astype(np.uint16)).sum() / alpha.sum() / WHITE)


def ground_for(inks: list[float]) -> int:
    """White, or else the grey on which none of these inks vanishes."""
    if max(inks, default=0) < 0.85:
        return WHITE
    return 0 if min(inks) > 0.15 else 128


def shown(samples: Samples, windows: tuple[Window, ...] | None, ground: int) -> Image.Image:
    """`samples` in 8-bit RGB, with transparent parts on the grey `ground`."""
    image = _eight_bit(samples, windows) if isinstance(samples, np.ndarray) else samples
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, (ground,) * 3), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def shown_alone(samples: Samples) -> Image.Image:
    """The picture by its own evidence, and so the same in every run."""
    own = (covering(kind(samples), *extent(samples)),) if isinstance(samples, np.ndarray) else ()
    light = ink(samples)
    return shown(samples, own, ground_for([] if light is None else [light]))


def _finite(values: np.ndarray) -> np.ndarray:
    return np.nan_to_num(values.astype(np.float32), copy=False, posinf=0, neginf=0)


def _eight_bit(values: np.ndarray, windows: tuple[Window, ...] | None) -> Image.Image:
    numbers = _finite(values)
    if windows is None:
        whites = (65535,) if values.dtype == np.uint16 else (1, 255, 65535) if kind(values) == "float" else (255, 65535)
        low, high = 0.0, next((white for white in whites if numbers.max() <= white), numbers.max())
    else:
        fitting, bright = [w for w in windows + UNMEASURED if w.kind == kind(values)], level(values)
        _, _, low, high = next(window for window in fitting if bright <= window.ceiling)
    pixels = np.rint((numbers.clip(low, high) - low) * (WHITE / (high - low))).astype(np.uint8)
    if values.shape[-1] == 4:
        pixels[..., 3] = np.rint(numbers[..., 3].clip(0) * (WHITE / (1 if kind(values) == "float" else 65535)))
    return Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)
