"""Means with intervals, and paired comparisons, over seeds."""

import bisect
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import stats

LEVEL, POWER, MAX_SEEDS = 0.05, 0.8, 10_000
UNDECIDED = "no detectable difference"


def estimate(values: Sequence[float], level: float = LEVEL, least_spread: float = 0.0) -> dict[str, Any]:
    """The mean, with Student's interval. One value has no interval."""
    mean = float(np.mean(values))
    if len(values) < 2:
        return {"mean": mean, "interval": None}
    error = max(float(np.std(values, ddof=1)), least_spread) / math.sqrt(len(values))
    reach = float(stats.t.ppf(1 - level / 2, len(values) - 1)) * error
    return {"mean": mean, "interval": [mean - reach, mean + reach]}


def compare(variant: Sequence[float], baseline: Sequence[float], comparisons: int, images: int) -> dict[str, Any]:
    """A paired t interval, widened by Bonferroni's rule, so that a study's chance of any false verdict is 5%.

    Accuracies move in steps of one of the `images`, so a few seeds can agree exactly by luck. The spread is therefore
    never taken to be less than that of the rounding.
    """
    gaps, level, rounding = np.subtract(variant, baseline).tolist(), LEVEL / comparisons, 1 / (images * math.sqrt(6))
    found = estimate(gaps, level, rounding)
    low, high = found["interval"] or (0, 0)
    verdict = "better" if low > 0 else "worse" if high < 0 else UNDECIDED
    needed = None
    if verdict == UNDECIDED and found["interval"]:
        needed = seeds_needed(abs(found["mean"]) / max(float(np.std(gaps, ddof=1)), rounding), level, len(gaps) + 1)
    return {"difference": found["mean"], "interval": found["interval"], "verdict": verdict, "seeds_needed": needed}


def seeds_needed(effect: float, level: float, least: int = 2) -> int | None:
    """How many seeds would find a true gap of `effect` deviations four times in five; `None` if it is too many."""

    def enough(seeds: int) -> bool:
        return bool(stats.nct.sf(stats.t.ppf(1 - level / 2, seeds - 1), seeds - 1, effect * math.sqrt(seeds)) >= POWER)

    seeds = least + bisect.bisect_left(range(least, MAX_SEEDS + 1), True, key=enough)
    return seeds if seeds <= MAX_SEEDS else None
