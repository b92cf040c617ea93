"""The search for a variant's learning rate, by validation accuracy. The test split is not touched."""

import math
from pathlib import Path
from typing import Any

from nmax.runs import fitting
from nmax.runs.folder import CONFIG, RunFolder
from nmax.runs.plan import Plan
from nmax.system import console
from nmax.training.loop import DivergedError

FACTOR, MOST_TRIALS = 3, 9
SEED = 2**31
"""Tuning has a seed of its own, so that the learning rate is not fitted to one of the runs that are compared."""


def tune(title: str, plan: Plan, trials: Path, runs: str) -> dict[str, Any]:
    """Try the rate and its neighbours, and go on outwards while the best lies at an edge.

    The trials' folders start with `trials`. Once one of the `runs` beside them has begun, its rate stands.
    """
    begun = sorted(trials.parent.glob(f"{runs}/{CONFIG}"))
    settled = RunFolder(begun[0].parent).record().specs.schedule.lr if begun else None
    tried: dict[int, dict[str, Any]] = {}
    steps = [-1, 0, 1]
    while steps and len(tried) < MOST_TRIALS:
        step = steps.pop(0)
        rate = plan.specs.schedule.lr * FACTOR**step
        trial = plan.changed(out=f"{trials}-{rate:.3g}", lr=rate, seed=SEED)
        if settled and len(tried) >= 3 and not trial.folder.result():
            break
        tried[step] = {"lr": rate, **_scores(title, trial)}
        best = max(sorted(tried), key=lambda each: _merit(tried[each]))  # Of equals, the lowest.
        steps = steps or [each for each in (best - 1, best + 1) if each not in tried]
    ordered = [tried[step] for step in sorted(tried)]
    rate = settled or tried[best]["lr"]
    at_edge = any(math.isclose(rate, trial["lr"]) for trial in (ordered[0], ordered[-1]))
    return {"lr": rate, "at_edge": at_edge, "trials": ordered}


def _merit(trial: dict[str, Any]) -> tuple[float, float]:
    return (-1, 0) if trial["val_accuracy"] is None else (trial["val_accuracy"], -trial["val_loss"])


def _scores(title: str, trial: Plan) -> dict[str, Any]:
    """They are `None` if it diverges."""
    if (scores := trial.folder.result()) is None:
        scores, title = dict.fromkeys(("val_accuracy", "val_loss")), f"{title}, rate {trial.specs.schedule.lr:.3g}"
        try:
            with console.in_background(title), fitting.fitted(trial) as progress:
                scores = {name: progress.best[name] for name in scores}
            outcome = f"validation accuracy {scores['val_accuracy']:.2%}"
        except DivergedError:
            outcome = "diverged"
        with trial.folder.held(trial.own.model):
            trial.folder.retire(scores)
        console.say(f"{title}: {outcome}")
    return scores
