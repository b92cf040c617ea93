"""Temperature scaling, so that a confidence of 0.9 is right nine times in ten."""

from typing import NamedTuple

import numpy as np

from nmax.evaluation.metrics import log_softmax

BINS = 10
MOST_LOGITS = 1 << 22
"""A sample of this many logits is enough to fit one number."""


class Reliability(NamedTuple):
    """For each occupied band of confidence: its mean confidence, its accuracy and its number of images."""

    confidence: np.ndarray
    accuracy: np.ndarray
    images: np.ndarray

    @property
    def error(self) -> float:
        """The expected calibration error."""
        return float(np.average(np.abs(self.confidence - self.accuracy), weights=self.images))


def probabilities(logits: np.ndarray, temperature: float) -> np.ndarray:
    return np.exp(log_softmax(logits / temperature))


def stride(images: int, classes: int) -> int:
    """Every this many images' logits make the sample."""
    return -(-images * classes // MOST_LOGITS)


def fit_temperature(logits: np.ndarray, labels: np.ndarray) -> float:
    """The divisor of the logits with the least loss.

    As in Platt's scaling, the labels are softened by about one image in all. Otherwise a small validation split with no
    mistake would make every answer certain.
    """
    from scipy.optimize import minimize_scalar

    doubt = 1 / (len(labels) + 2)

    def loss(log_temperature: float) -> float:
        logs = log_softmax(logits / np.exp(log_temperature))
        return float(-(1 - doubt) * logs[np.arange(len(labels)), labels].mean() - doubt * logs.mean())

    return float(np.exp(minimize_scalar(loss, bounds=(-4, 6), method="bounded").x))


def reliability(confidence: np.ndarray, right: np.ndarray) -> Reliability:
    _, band, count = np.unique(np.minimum(confidence * BINS, BINS - 1) // 1, return_inverse=True, return_counts=True)
    return Reliability(np.bincount(band, confidence) / count, np.bincount(band, right) / count, count)
