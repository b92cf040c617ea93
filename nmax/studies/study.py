"""Runs a study. Each run is an ordinary run folder, so a study resumes wherever it stopped."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from nmax.config.recipes import PROBING
from nmax.config.schema import checked
from nmax.data import sources
from nmax.reports import study_tables
from nmax.runs import narration
from nmax.runs.folder import REPORT
from nmax.studies import growth, repeats, summary, together, variants
from nmax.system import console, programs
from nmax.system.errors import require

SEEDS = 5
TIMED_SEEDS = 2
"""These have the device to themselves: one to compile, and one to show what a run costs."""


def run(
    data: sources.Source,
    seeds: int | None = None,
    out: str | Path | None = None,
    test_noise: Sequence[float] = (),
    tune_lr: bool = False,
    at_once: int | None = None,
    folds: int | None = None,
    names: Sequence[str] | None = None,
    **keywords: Any,
) -> dict[str, Any]:
    for name, value, least in (("seeds", seeds, 1), ("folds", folds, 2), ("at-once", at_once, 1)):
        in_range = value is None or (isinstance(value, int) and value >= least)
        require(in_range, f"--{name} {value} is out of range. Use a whole number of {least} or more.")
    require(not folds or seeds in (None, 1), "Folds take the place of seeds. Leave out --seeds or --folds.")
    require(not (folds and keywords.get("test_fraction")), "Each fold is a test split. Leave out --test-fraction.")
    require(not keywords.get("fold"), "A study tests on every fold. Give --folds K in place of --fold.")
    require(not keywords.get("distributed"), "A study runs on one host. Leave out --distributed.")
    levels, count = sorted({checked({"noise": level})["noise"] for level in test_noise}), folds or seeds or SEEDS
    programs.keep()
    shared = {"report": False, **keywords, "out": ".", "fold": f"1/{folds}" if folds else None}
    folder, seen, chosen = growth.find(data, variants.expand(sources.name(data), shared, names), tune_lr, out)
    plans = {variant.name: variant.plan for variant in chosen}
    variants.require_same_splits(plans)
    first, side_effects = chosen[0].plan, variants.side_effects(plans, keywords)
    runs = {variant.name: repeats.planned(variant, count, folder.path) for variant in chosen}
    for counts in (repeat.plan.data.counts for repeat in runs[chosen[0].name]):
        fix = "Use fewer --folds." if folds else "Raise --test-fraction."
        require(counts["test"], f"Verdicts use the test split, and there is none. {fix}")
        require(not tune_lr or counts["val"], "--tune-lr needs a validation split. Raise --val-fraction.")
    probing = any(made.specs.recipe.recipe in PROBING for made in plans.values())
    require(not (tune_lr and probing), "The recipes auto and probe have no one learning rate. Leave out --tune-lr.")
    at_once = together.room(plans.values(), at_once) if count > TIMED_SEEDS else 1

    with folder.held(chosen, tune_lr, seen) as record:
        design = f"{summary.several(len(plans), 'variant')} by {summary.several(count, 'fold' if folds else 'seed')}"
        console.say(f"Study: {design}, in {folder.path}")
        narration.describe(first)
        for remark in summary.caveat(side_effects):
            console.say(remark)
        if tune_lr:
            runs = repeats.tuned(runs, at_once)
        jobs = [partial(repeats.result, group[i], levels) for i in range(count) for group in runs.values()]
        timed = len(plans) * (count if at_once == 1 else TIMED_SEEDS)
        found = [job() for job in jobs[:timed]] + together.run([partial(j, shared=True) for j in jobs[timed:]], at_once)
        scores = {name: found[place :: len(plans)] for place, name in enumerate(plans)}
        outcome = summary.summarise(runs, scores, levels, record, side_effects)
        folder.finish(outcome)
    header, *rows = study_tables.cells(outcome)
    console.table(header, rows)
    console.say("\n".join(["", *outcome["remarks"], f"Report: {folder.path / REPORT}"]))
    return outcome
