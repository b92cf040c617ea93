"""Scores of predictions against labels."""

import math
from collections.abc import Iterable, Sequence
from statistics import NormalDist
from typing import Any, NamedTuple, Self

import numpy as np

TOP = 5
MATRIX_CLASSES = 1000
"""Beyond this many classes, the confusion matrix is given by its occupied cells alone."""


def log_softmax(logits: np.ndarray) -> np.ndarray:
    shifted = logits.astype(np.float64) - logits.max(-1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(-1, keepdims=True)))


def interval(accuracy: float, count: int, level: float = 0.95) -> tuple[float, float]:
    """Wilson's interval for an accuracy that was measured on `count` images."""
    z = NormalDist().inv_cdf((1 + level) / 2)
    centre = accuracy + z**2 / (2 * count)
    reach = z * math.sqrt(accuracy * (1 - accuracy) / count + z**2 / (4 * count**2))
    low, high = ((centre + sign * reach) / (1 + z**2 / count) for sign in (-1, 1))
    return min(max(low, 0.0), accuracy), max(min(high, 1.0), accuracy)


class Answers(NamedTuple):
    """What the scores need of each image's logits, so that memory does not grow with images times classes."""

    labels: np.ndarray
    guesses: np.ndarray
    losses: np.ndarray
    in_top: np.ndarray
    raw_confidence: np.ndarray
    confidence: np.ndarray
    """Calibrated."""

    @classmethod
    def of(cls, batches: Iterable[np.ndarray], labels: np.ndarray, temperature: float = 1.0) -> Self:
        parts, done = [], 0
        for logits in batches:
            truth, logs = labels[done : (done := done + len(logits))], log_softmax(logits)
            own = np.take_along_axis(logs, truth[:, None], 1)
            ahead = (logs > own) | ((logs == own) & (np.arange(logs.shape[1]) < truth[:, None]))
            confidences = (np.exp(x.max(-1)) for x in (logs, log_softmax(logits / temperature)))
            parts.append((truth, logits.argmax(-1), -own[:, 0], ahead.sum(-1) < TOP, *confidences))
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    @property
    def right(self) -> np.ndarray:
        return np.asarray(self.guesses == self.labels)


def headline(answers: Answers) -> dict[str, float]:
    """Loss, accuracy, and balanced accuracy, which is the mean recall of the classes that are present."""
    right, support = np.bincount(answers.labels, answers.right), np.bincount(answers.labels)
    return {
        "loss": float(answers.losses.mean()),
        "accuracy": float(answers.right.mean()),
        "balanced_accuracy": float((right[support > 0] / support[support > 0]).mean()),
    }


def confusions(answers: Answers) -> list[list[int]]:
    """The occupied cells of the confusion matrix: the true class, the answer and the count."""
    cells, counts = np.unique(np.column_stack([answers.labels, answers.guesses]), axis=0, return_counts=True)
    return list(np.column_stack([cells, counts]).tolist())


def scores(answers: Answers, class_names: Sequence[str]) -> dict[str, Any]:
    """Every score, from one set of answers. The confusion matrix has a row for each true class."""
    classes, labels, guesses = len(class_names), answers.labels, answers.guesses
    right, support, predicted = (np.bincount(x, minlength=classes) for x in (labels[answers.right], labels, guesses))
    each = {
        "precision": right / np.maximum(predicted, 1),
        "recall": right / np.maximum(support, 1),
        "f1": 2 * right / np.maximum(support + predicted, 1),
    }
    result: dict[str, Any] = {"count": len(labels), **headline(answers)}
    result["accuracy_interval"] = list(interval(result["accuracy"], len(labels)))
    if classes > TOP:
        result["top5_accuracy"] = float(answers.in_top.mean())
    for mean, weights in {"macro": np.sign(support + predicted), "weighted": support}.items():
        result[mean] = {name: float(np.average(values, weights=weights)) for name, values in each.items()}
    result["per_class"] = {
        name: {**{score: float(values[i]) for score, values in each.items()}, "support": int(support[i])}
        for i, name in enumerate(class_names)
    }
    if classes > MATRIX_CLASSES:
        return result | {"confusion_cells": confusions(answers)}
    matrix = np.bincount(labels * classes + guesses, minlength=classes**2).reshape(classes, classes)
    return result | {"confusion_matrix": matrix.tolist()}
