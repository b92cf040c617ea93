"""Runs a study. Each run is an ordinary run folder, so a study resumes wherever it stopped."""

import contextlib
import re
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from nmax.config.recipes import PROBING
from nmax.config.schema import checked
from nmax.data import sources
from nmax.reports import study as report
from nmax.runs import fitting, narration, plan, results, train
from nmax.runs.folder import REPORT
from nmax.runs.naming import HOME
from nmax.runs.plan import Plan
from nmax.runs.record import OtherRunError
from nmax.studies import summary, together, variants
from nmax.studies.folder import StudyFolder
from nmax.system import console, programs, storage
from nmax.system.errors import UserError, require
from nmax.training.loop import DivergedError

RATE_FACTORS = (1 / 3, 1, 3)
TUNING_SEED = 2**31
"""Tuning has a seed of its own, so that the learning rate is not fitted to one of the runs that are compared."""
TIMED_SEEDS = 2
"""These have the device to themselves: one to compile, and one to show what a run costs."""

type Variants = Mapping[str, Mapping[str, Any]]


def run(
    data: sources.Source,
    seeds: int,
    out: str | Path | None = None,
    test_noise: Sequence[float] = (),
    tune_lr: bool = False,
    at_once: int | None = None,
    **keywords: Any,
) -> dict[str, Any]:
    require(seeds >= 1, f"--seeds {seeds} is out of range. Use 1 or more.")
    require(at_once is None or at_once >= 1, f"--at-once {at_once} is out of range. Use 1 or more.")
    require(not keywords.get("distributed"), "A study runs on one host. Leave out --distributed.")
    levels = sorted({checked({"noise": level})["noise"] for level in test_noise})
    programs.keep()
    chosen = variants.expand(sources.name(data), {"report": False, **keywords, "out": "."})
    folder, plans = _open(data, chosen, tune_lr, out)
    variants.require_same_splits(plans)
    first, side_effects = next(iter(plans.values())), variants.side_effects(plans, keywords)
    require(first.data.counts["test"], "Verdicts use the test split, and there is none. Raise --test-fraction.")
    require(not tune_lr or first.data.counts["val"], "--tune-lr needs a validation split. Raise --val-fraction.")
    probing = any(made.specs.recipe.recipe in PROBING for made in plans.values())
    require(not (tune_lr and probing), "The recipes auto and probe have no one learning rate. Leave out --tune-lr.")
    at_once = together.room(plans.values(), at_once) if seeds > TIMED_SEEDS else 1

    with folder.held(plans, tune_lr) as looks:
        console.say(f"Study: {len(plans)} variants by {seeds} seeds, in {folder.path}")
        narration.describe(first)
        for remark in summary.caveat(side_effects):
            console.say(remark)
        if tune_lr:
            plans = {name: _tuned(name, plans[name], folder, number) for number, name in enumerate(plans, 1)}
        jobs = [
            partial(_result, name, plans[name].changed(out=folder.run(number, f"seed-{seed}"), seed=seed), levels)
            for seed in range(first.specs.order.seed, first.specs.order.seed + seeds)
            for number, name in enumerate(plans, 1)
        ]
        timed = len(plans) * (seeds if at_once == 1 else TIMED_SEEDS)
        found = [job() for job in jobs[:timed]] + together.run([partial(j, shared=True) for j in jobs[timed:]], at_once)
        scores = {name: found[place :: len(plans)] for place, name in enumerate(plans)}
        outcome = summary.summarise(plans, scores, levels, looks, side_effects)
        folder.finish(outcome)
    console.table(report.HEADER, report.rows(outcome))
    console.say("\n".join(["", *outcome["remarks"], f"Report: {folder.path / REPORT}"]))
    return outcome


def _open(
    data: sources.Source, chosen: Variants, tune_lr: bool, out: str | Path | None
) -> tuple[StudyFolder, dict[str, Plan]]:
    """The study that this command made, or else a new one."""
    stem = f"compare-{Path(sources.name(data)).stem}-"
    if out and (folder := StudyFolder(Path(out).expanduser())).record():
        return folder, _resumed(data, chosen, tune_lr, folder)
    for path in [] if out else sorted(HOME.glob("compare-*")):
        with contextlib.suppress(UserError):
            if re.fullmatch(re.escape(stem) + "[0-9a-f]{8}", path.name) and StudyFolder(path).record():
                return StudyFolder(path), _resumed(data, chosen, tune_lr, StudyFolder(path))
    plans = {name: plan.make(data, flags) for name, flags in chosen.items()}
    identity = storage.digest(tune_lr, {name: made.record.as_json(brief=True) for name, made in plans.items()})
    return StudyFolder(Path(out).expanduser() if out else HOME / (stem + identity[:8])), plans


def _resumed(data: sources.Source, chosen: Variants, tune_lr: bool, folder: StudyFolder) -> dict[str, Plan]:
    pasts = folder.pasts()
    try:
        if list(pasts) != list(chosen) or folder.record()["tune_lr"] != tune_lr:
            tuned = " with --tune-lr" * folder.record()["tune_lr"]
            raise OtherRunError([f"its variants were {', '.join(pasts)}{tuned}"])
        plans = {name: plan.make(data, flags, pasts[name]) for name, flags in chosen.items()}
        for name, made in plans.items():  # A run may change these, but a study's stored scores would then mislead.
            before, now = pasts[name].record.specs.flat(), made.specs.flat()
            if changed := [
                f"--{key} was {before[key]}" for key in ("epochs", "precision", "tta") if before[key] != now[key]
            ]:
                raise OtherRunError(changed)
    except OtherRunError as error:
        raise OtherRunError(error.changes, folder.path, "study") from None
    return plans


def _tuned(name: str, variant: Plan, folder: StudyFolder, number: int) -> Plan:
    """`variant` at the best of three learning rates, by validation accuracy. The test split is not touched."""
    scores = {}
    for rate in (variant.specs.schedule.lr * factor for factor in RATE_FACTORS):
        trial = variant.changed(out=folder.run(number, f"rate-{rate:.3g}"), lr=rate, seed=TUNING_SEED)
        try:
            with console.quiet(), fitting.fitted(trial) as progress:
                scores[rate] = progress.best["val_accuracy"]
        except DivergedError:
            scores[rate] = 0.0
        console.say(f"{name}, rate {rate:.3g}: validation accuracy {scores[rate]:.2%}")
    return variant.changed(lr=max(scores, key=scores.__getitem__))


def _result(name: str, run: Plan, levels: Sequence[float], shared: bool = False) -> dict[str, Any]:
    """One run's test accuracy at its own noise and at `levels`. A run that diverges scores as a guess would.

    A run that `shared` the device records no time.
    """
    folder, data, guess = run.folder, run.data, 1 / len(run.data.class_names)
    if (result := folder.result()) is None:
        try:
            with console.quiet():
                train.carry_out(run)
            scores = folder.summary()
            result = {"accuracy": scores["test_accuracy"], "diverged": False, "at": {}}
            if not shared:
                result |= {"seconds": scores["seconds"], "seconds_per_epoch": scores["seconds"] / scores["epochs"]}
        except DivergedError:
            result = {"accuracy": guess, "diverged": True, "at": {}}
        console.say(f"{name}, seed {run.specs.order.seed}: " + ("diverged" if result["diverged"] else "done"))
    missing = [level for level in levels if str(level) not in result["at"]]
    with folder.held(run.own.model):
        best = results.classifier(run) if missing and not result["diverged"] else None
        for level in missing:
            answers = best and best.answers(data, data.splits["test"], level, run.specs.output.tta)
            result["at"][str(level)] = float(answers.right.mean()) if answers else guess
        folder.retire(result)
    return result
