"""A few bytes that stand for a picture, and the distance between two of them."""

import functools

import numpy as np
from PIL import Image

from nmax.data.images.framing import Framing

SIDE, TINT_SIDE = 12, 4
GREYS, VALUES = SIDE**2, SIDE**2 + 2 * TINT_SIDE**2
DIGEST, REACH, WIDTH = slice(VALUES, VALUES + 8), VALUES + 8, VALUES + 9
"""A row has a grey thumbnail, two smaller ones of colour, the pixels' digest, and how far the image's copies reach."""
FRAMING = Framing(16, "stretch", windows=())
"""Files are decoded with this for their signature, whatever the run's own framing."""

LEAST_CONTRAST = 2
TINT_WEIGHT = 1.5
# What it adds to a distance when the contrast grows e-fold, black becomes white, or the view moves a thumbnail's pixel.
GAIN_COST, BRIGHTNESS_COST, MOVE_COST = 0.12, 0.25, 0.08
CHUNK = 2048


def thumbnail(image: Image.Image) -> np.ndarray:
    return np.asarray(image.resize((SIDE, SIDE), Image.Resampling.BILINEAR, reducing_gap=8))


def signed(thumbnails: np.ndarray, digests: np.ndarray) -> np.ndarray:
    """The signatures of RGB thumbnails, given the digests of the full pixels."""
    count, block = len(thumbnails), SIDE // TINT_SIDE
    planes = Image.fromarray(thumbnails.reshape(-1, SIDE, 3)).convert("YCbCr").split()
    parts = [planes[0], planes[1].reduce(block), planes[2].reduce(block), digests.astype("<u8").view(np.uint8)]
    return np.hstack([np.reshape(part, (count, -1)) for part in [*parts, np.zeros(count, np.uint8)]])


def digests(signatures: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(signatures[:, DIGEST]).view("<u8")[:, 0]


@functools.cache
def turns() -> np.ndarray:
    """The order of a signature's values under each of the square's eight symmetries. The first changes nothing."""
    planes = np.arange(GREYS).reshape(1, SIDE, SIDE), np.arange(GREYS, VALUES).reshape(2, TINT_SIDE, TINT_SIDE)
    return np.array(
        [
            np.concatenate([np.rot90(plane[..., ::mirror], quarters, (1, 2)).ravel() for plane in planes])
            for mirror in (1, -1)
            for quarters in range(4)
        ]
    )


def normalised(signatures: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Vectors in units of each picture's contrast, and the exposure that this leaves out."""
    values = signatures[:, :VALUES].astype(np.float32)
    mean = values[:, :GREYS].mean(1, keepdims=True)
    values[:, :GREYS] -= mean
    values[:, GREYS:] = (values[:, GREYS:] - 128) * TINT_WEIGHT
    contrast = np.maximum(np.linalg.norm(values[:, :GREYS], axis=1, keepdims=True), LEAST_CONTRAST * SIDE)
    return values / contrast, np.hstack([GAIN_COST * np.log(contrast), BRIGHTNESS_COST / 255 * mean])


def is_flat(signatures: np.ndarray) -> np.ndarray:
    """Such a thumbnail is no evidence: noise and fine patterns all shrink to it."""
    return np.asarray(np.ptp(signatures[:, :GREYS], axis=1) <= 2 * LEAST_CONTRAST)


def distances(signatures: np.ndarray, first: np.ndarray, second: np.ndarray, turn: np.ndarray) -> np.ndarray:
    """How much each pair of rows differs, as a share of their contrast, once the second is turned and aligned."""
    result = np.empty(len(first), np.float32)
    for start in range(0, len(first), CHUNK):
        part = slice(start, start + CHUNK)
        a, exposure_a = normalised(signatures[first[part]])
        b, exposure_b = normalised(signatures[second[part, None], turns()[turn[part]]])
        # A small shift, zoom or tilt changes a picture by a sum of these slopes. Least squares finds how much of each.
        slopes = (((a + b)[:, :GREYS] / 2) @ _moves()).reshape(len(a), -1, GREYS)
        pull = slopes @ (a - b)[:, :GREYS, None]
        stiffness = slopes @ slopes.mT + MOVE_COST**2 * np.eye(slopes.shape[1], dtype=np.float32)
        explained = (pull * np.linalg.solve(stiffness, pull)).sum((1, 2))
        squared = np.square(a - b).sum(1) - explained + np.square(exposure_a - exposure_b).sum(1)
        result[part] = np.sqrt(squared.clip(0))
    return result


@functools.cache
def _moves() -> np.ndarray:
    """The linear map from a grey thumbnail to its change under two shifts, two stretches and a tilt."""
    down, across = np.gradient(np.eye(GREYS).reshape(GREYS, SIDE, SIDE), axis=(1, 2))
    y, x = np.meshgrid(*[np.linspace(-1, 1, SIDE)] * 2, indexing="ij")
    moves = np.stack([down, across, y * down, x * across, x * down - y * across], axis=1)
    return moves.reshape(GREYS, -1).astype(np.float32)
