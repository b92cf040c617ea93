"""A linear head on fixed features: logistic regression, with its penalty chosen by cross-validation."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from nmax.evaluation.features import Head, parts
from nmax.evaluation.metrics import Answers

PENALTIES = 0.05 / 4.0 ** np.arange(8)
"""On the sum of the losses, for features of unit length. The search stops at the first that does no better."""
FOLDS, MANY_IMAGES = (5, 3), 5000
ITERATIONS = 60


class Probe(NamedTuple):
    """The head fitted to all the images, and for each image the answer of a head that had not seen it."""

    head: Head
    penalty: float
    held_out: Answers
    fair: np.ndarray
    """False for an image whose class was in no other fold, so that its answer could not be right."""


def folds_for(labels: np.ndarray, groups: np.ndarray, rank: np.ndarray) -> np.ndarray:
    """Deals whole groups out in turn, class by class and in the order of `rank`."""
    _, first, group = np.unique(groups, return_index=True, return_inverse=True)
    turn = np.lexsort((rank[first], labels[first])).argsort()
    return np.asarray(turn[group] % FOLDS[len(labels) > MANY_IMAGES])


def fit(features: np.ndarray, labels: np.ndarray, classes: int, folds: np.ndarray, balance: bool = False) -> Probe:
    """With `balance`, every class weighs the same."""
    mean = features.mean(0)
    length = max(float(np.sqrt(np.square(features - mean).sum(1).mean())), 1e-12)
    x = np.column_stack([(features - mean) / length, np.ones(len(features))]).astype(np.float32)
    counts, names = np.bincount(labels, minlength=classes), np.unique(folds)
    weights = np.float32(len(labels) / classes / counts[labels] if balance else np.ones(len(labels)))
    _, pair, alike = np.unique(labels * (folds.max() + 1) + folds, return_inverse=True, return_counts=True)
    fair, order = alike[pair] < counts[labels], np.argsort(folds, kind="stable")

    def batches(solutions: list[np.ndarray]) -> Iterator[np.ndarray]:
        for fold, solution in zip(names, solutions, strict=True):
            yield from (part @ solution for part in parts(x[folds == fold], classes))

    solutions, best = [np.zeros((x.shape[1], classes), np.float32)] * len(names), None
    for penalty in PENALTIES:  # Each starts from the last one's solutions.
        keeps = (folds != fold for fold in names)
        solutions = [_solve(x[k], labels[k], weights[k], penalty, w) for k, w in zip(keeps, solutions, strict=True)]
        answers = Answers(*(values[order.argsort()] for values in Answers.of(batches(solutions), labels[order])))
        loss = float((answers.losses * weights)[fair].sum())
        if best and loss >= best[0]:
            break
        best = loss, float(penalty), answers, np.mean(solutions, 0)
    assert best is not None
    _, chosen, answers, start = best
    solution = _solve(x, labels, weights, chosen, start)
    kernel = solution[:-1] / np.float32(length)
    return Probe(Head(kernel, solution[-1] - mean @ kernel), chosen, answers, fair)


def _solve(x: np.ndarray, labels: np.ndarray, weights: np.ndarray, penalty: float, start: np.ndarray) -> np.ndarray:
    from scipy.optimize import minimize

    # The curvature differs a thousandfold between directions, which this evens out.
    scale = np.float32(1 / np.sqrt(np.square(x).sum(0) / start.shape[1] + penalty))[:, None]

    def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
        kernel = scale * flat.reshape(start.shape).astype(np.float32)
        total, slope = penalty / 2 * float(np.square(kernel).sum()), np.float32(penalty) * kernel
        for part, truth, weight in zip(*(parts(a, start.shape[1]) for a in (x, labels, weights)), strict=True):
            logits, own = part @ kernel, (np.arange(len(part)), truth)
            logits -= logits.max(1, keepdims=True)
            chances = np.exp(logits)
            sums = chances.sum(1)
            total += float((weight * (np.log(sums) - logits[own])).sum(dtype=np.float64))
            chances *= (weight / sums)[:, None]
            chances[own] -= weight
            slope += part.T @ chances
        return total, (scale * slope).ravel().astype(np.float64)

    found = minimize(
        loss, (start / scale).ravel(), jac=True, method="L-BFGS-B", options={"maxiter": ITERATIONS, "ftol": 1e-4}
    )
    return np.asarray(scale * found.x.reshape(start.shape), np.float32)
