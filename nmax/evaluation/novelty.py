"""Whether an image is unlike every class: by the distance from its features to the nearest training images'."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from nmax.data.dataset import Dataset
from nmax.evaluation.features import parts

MOST_IMAGES = {"train": 4000, "val": 1000}
NEIGHBOURS = 3
DECLINED = 0.04
"""The share of held-out images of the known classes that lie beyond the limit."""
LEAST_HELD_OUT = 50
"""With fewer validation images than this, the training images join them, each without its own group."""


@dataclass(frozen=True)
class Novelty:
    """Unit vectors of training images, and the greatest distance from them that still counts as known."""

    known: np.ndarray
    limit: float

    @classmethod
    def fit(cls, train: np.ndarray, groups: np.ndarray, held_out: np.ndarray) -> Self:
        """From the features of training images with their groups, and of validation images."""
        known = _unit(train).astype(np.float16)
        distances = _distances(held_out, known)
        if len(held_out) < LEAST_HELD_OUT:
            distances = np.concatenate([distances, _distances(train, known, groups[:, None] == groups[None])])
        return cls(known, float(np.quantile(distances, 1 - DECLINED)))

    def is_unknown(self, features: np.ndarray) -> np.ndarray:
        return np.asarray(_distances(features, self.known) > self.limit)


def learn(data: Dataset, features: Callable[[np.ndarray], np.ndarray]) -> Novelty:
    """From a sample of the training and validation images, whose rows `features` takes."""
    train, val = (data.sample(split, most) for split, most in MOST_IMAGES.items())
    found = features(np.concatenate([train, val]))
    return Novelty.fit(found[: len(train)], data.groups[train], found[len(train) :])


def _unit(features: np.ndarray) -> np.ndarray:
    return np.asarray(features / np.maximum(np.linalg.norm(features, axis=1, keepdims=True), 1e-12))


def _distances(features: np.ndarray, known: np.ndarray, hidden: np.ndarray | None = None) -> np.ndarray:
    """The mean cosine distance to the nearest of `known`, apart from the pairs that are `hidden`."""
    count, columns, found = min(NEIGHBOURS, len(known)), known.T.astype(np.float32), []
    for rows in parts(np.arange(len(features)), len(known)):
        gaps = 1 - _unit(features[rows]) @ columns
        gaps = gaps if hidden is None else np.where(hidden[rows], 1, gaps)
        found.append(np.partition(gaps, count - 1, axis=1)[:, :count].mean(1))
    return np.concatenate(found)
