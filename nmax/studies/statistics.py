"""Means with intervals, and paired comparisons, over seeds or folds."""

import bisect
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import stats

LEVEL, POWER, MAX_SEEDS = 0.05, 0.8, 10_000
UNDECIDED, ONE_SEED = "no detectable difference", "one seed cannot tell"


def estimate(accuracies: Sequence[float], folds: bool = False) -> dict[str, Any]:
    """The mean, with the standard deviation and Student's interval, which one value does not have."""
    mean, count = float(np.mean(accuracies)), len(accuracies)
    if count < 2:
        return {"mean": mean, "std": None, "interval": None}
    spread = float(np.std(accuracies, ddof=1))
    return {"mean": mean, "std": spread, "interval": _interval(mean, _error(spread, count, folds), count, LEVEL, 0)}


def compare(
    variant: Sequence[float], baseline: Sequence[float], comparisons: int, images: int, folds: bool = False
) -> dict[str, Any]:
    """A paired t test under Bonferroni's rule, so that a study's chance of any false verdict is at most 5%.

    Accuracies move in steps of one of the `images`, so a few seeds can agree exactly by luck. The spread is therefore
    never taken to be less than that of the rounding.
    """
    gaps, level = np.subtract(variant, baseline), LEVEL / comparisons
    mean, count = float(gaps.mean()), len(gaps)
    if count < 2:
        return {"difference": mean, "interval": None, "p_value": None, "verdict": ONE_SEED, "seeds_needed": None}
    spread = max(float(gaps.std(ddof=1)), 1 / (images * math.sqrt(6)))
    error = _error(spread, count, folds)
    low, high = _interval(mean, error, count, level, -1)
    verdict = "better" if low > 0 else "worse" if high < 0 else UNDECIDED
    open_to_seeds = verdict == UNDECIDED and not folds  # More folds bring no more images.
    return {
        "difference": mean,
        "interval": [low, high],
        "p_value": min(1.0, comparisons * 2 * float(stats.t.sf(abs(mean) / error, count - 1))),
        "verdict": verdict,
        "seeds_needed": seeds_needed(abs(mean) / spread, level, count + 1) if open_to_seeds else None,
    }


def seeds_needed(effect: float, level: float, least: int = 2) -> int | None:
    """How many seeds would find a true gap of `effect` deviations four times in five; `None` if it is too many."""

    def enough(seeds: int) -> bool:
        return bool(stats.nct.sf(stats.t.ppf(1 - level / 2, seeds - 1), seeds - 1, effect * math.sqrt(seeds)) >= POWER)

    seeds = least + bisect.bisect_left(range(least, MAX_SEEDS + 1), True, key=enough)
    return seeds if seeds <= MAX_SEEDS else None


def _error(spread: float, count: int, folds: bool) -> float:
    """The standard error of a mean. Folds share most of their training images, so their scores vary too little.

    Nadeau and Bengio's correction allows for that, by adding the ratio of the test images to the others.
    """
    return spread * math.sqrt(1 / count + (1 / (count - 1) if folds else 0))


def _interval(mean: float, error: float, count: int, level: float, least: float) -> list[float]:
    reach = float(stats.t.ppf(1 - level / 2, count - 1)) * error
    return [max(least, mean - reach), min(1, mean + reach)]
