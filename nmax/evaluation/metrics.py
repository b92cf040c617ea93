"""Scores of predictions against labels."""

import math
from collections.abc import Sequence
from statistics import NormalDist
from typing import Any

import numpy as np

TOP = 5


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


def headline(logits: np.ndarray, labels: np.ndarray) -> dict[str, float]:
    """Loss, accuracy, and balanced accuracy, which is the mean recall of the classes that are present."""
    right, support = logits.argmax(-1) == labels, np.bincount(labels)
    return {
        "loss": float(-log_softmax(logits)[np.arange(len(labels)), labels].mean()),
        "accuracy": float(right.mean()),
        "balanced_accuracy": float((np.bincount(labels, right)[support > 0] / support[support > 0]).mean()),
    }


def scores(logits: np.ndarray, labels: np.ndarray, class_names: Sequence[str]) -> dict[str, Any]:
    """Every score, from one set of logits. The confusion matrix has a row for each true class."""
    classes = len(class_names)
    confusion = np.bincount(labels * classes + logits.argmax(-1), minlength=classes**2).reshape(classes, classes)
    right, support, predicted = confusion.diagonal(), confusion.sum(1), confusion.sum(0)
    each = {
        "precision": right / np.maximum(predicted, 1),
        "recall": right / np.maximum(support, 1),
        "f1": 2 * right / np.maximum(support + predicted, 1),
    }
    result: dict[str, Any] = {"count": len(labels), **headline(logits, labels)}
    result["accuracy_interval"] = list(interval(result["accuracy"], len(labels)))
    if classes > TOP:
        top = np.argsort(-logits, axis=-1, kind="stable")[:, :TOP]
        result["top5_accuracy"] = float((top == labels[:, None]).any(-1).mean())
    for mean, weights in {"macro": np.sign(support + predicted), "weighted": support}.items():
        result[mean] = {name: float(np.average(values, weights=weights)) for name, values in each.items()}
    result["per_class"] = {
        name: {**{score: float(values[i]) for score, values in each.items()}, "support": int(support[i])}
        for i, name in enumerate(class_names)
    }
    result["confusion_matrix"] = confusion.tolist()
    return result
