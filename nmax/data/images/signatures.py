"""A few bytes that stand for a picture, and the distance between two of them."""

import functools
from typing import Any

import numpy as np
from PIL import Image

SIDE, TINT_SIDE = 12, 4
GREYS, VALUES = SIDE**2, SIDE**2 + 2 * TINT_SIDE**2
DIGEST, REACH, WIDTH = slice(VALUES, VALUES + 8), VALUES + 8, VALUES + 9
"""A row has a grey thumbnail, two smaller ones of colour, the pixels' digest, and how far the image's copies reach."""

LEAST_CONTRAST = 2
EDGE_WEIGHT = 0.5
"""A shift or a crop brings in new content at the edges, so they count for less."""
# What it adds to a distance when the contrast grows e-fold, black becomes white, or the view moves a thumbnail's pixel.
GAIN_COST, BRIGHTNESS_COST, MOVE_COST = 0.12, 0.25, 0.06
MOVE_CREDIT = 10
"""A moved copy is never aligned exactly, so the more that moving explains, the more may remain."""
CHUNK = 2048


def thumbnail(image: Image.Image) -> np.ndarray:
    return np.asarray(image.resize((SIDE, SIDE), Image.Resampling.BILINEAR, reducing_gap=8))


def signed(thumbnails: np.ndarray, digests: np.ndarray) -> np.ndarray:
    """The signatures of RGB thumbnails, given the digests of the full pixels."""
    count, block = len(thumbnails), SIDE // TINT_SIDE
    planes = Image.fromarray(thumbnails.reshape(-1, SIDE, 3)).convert("YCbCr").split()
    parts: list[Any] = [
        planes[0],
        planes[1].reduce(block),
        planes[2].reduce(block),
        digests.astype("<u8").view(np.uint8),
    ]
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
    values[:, GREYS:] -= 128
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
        slopes = ((a + b) / 2 @ _moves()).reshape(len(a), -1, VALUES) * _weights()
        difference = (a - b) * _weights()
        pull = slopes @ difference[..., None]
        stiffness = slopes @ slopes.mT + MOVE_COST**2 * np.eye(slopes.shape[1], dtype=np.float32)
        explained = (pull * np.linalg.solve(stiffness, pull)).sum((1, 2))
        left = (np.square(difference).sum(1) - explained).clip(0) / (1 + MOVE_CREDIT * explained)
        result[part] = np.sqrt(left + np.square(exposure_a - exposure_b).sum(1))
    return result


@functools.cache
def _weights() -> np.ndarray:
    line = np.pad(np.ones(SIDE - 2), 1, constant_values=EDGE_WEIGHT)
    return np.concatenate([np.kron(line, line) / np.mean(line**2), np.ones(VALUES - GREYS)]).astype(np.float32)


@functools.cache
def _moves() -> np.ndarray:
    """The linear map from a signature's values to their change under two shifts, two stretches and a tilt."""
    moves = np.zeros((VALUES, 5, VALUES), np.float32)
    for start, side in ((0, SIDE), (GREYS, TINT_SIDE), (GREYS + TINT_SIDE**2, TINT_SIDE)):
        frequencies, centres = np.pi * np.arange(side)[:, None] / side, np.arange(side) + 0.5
        # Exact for each cosine, where a difference of neighbours would understate the fine ones.
        slope = np.linalg.solve(np.cos(frequencies * centres), -frequencies * np.sin(frequencies * centres))
        down, across = np.kron(slope, np.eye(side)) * side / SIDE, np.kron(np.eye(side), slope) * side / SIDE
        y, x = (grid.ravel() for grid in np.meshgrid(*[2 * centres / side - 1] * 2, indexing="ij"))
        plane = slice(start, start + side**2)
        moves[plane, :, plane] = np.stack([down, across, y * down, x * across, x * down - y * across], axis=1)
    return moves.reshape(VALUES, -1)
