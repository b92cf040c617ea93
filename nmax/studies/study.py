"""Runs a study. Each run is an ordinary run folder, so a study resumes wherever it stopped."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from statistics import median_low
from typing import Any

from nmax.config.schema import SETTINGS, Config
from nmax.data import sources
from nmax.reports import study as report
from nmax.runs import folder as runs
from nmax.runs import train as pipeline
from nmax.studies import statistics, together, variants
from nmax.system import console, devices, storage
from nmax.system.errors import require
from nmax.training import checkpoints
from nmax.training.loop import DivergedError

FORMAT = 1
RECORD, RESULT = "study.json", "result.json"
RATE_FACTORS = (1 / 3, 1, 3)
TUNING_SEED = 2**31
"""Tuning has a seed of its own, so that the rate is not fitted to one of the runs that are compared."""
TIMED_SEEDS = 2
"""These have the device to themselves: one to compile, and one to show what a run costs."""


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
    levels = sorted({Config(noise=level).noise for level in test_noise})
    devices.keep_compiled_programs()
    chosen = variants.expand(sources.name(data), {"report": False, **keywords})
    plans = {name: pipeline.plan(data, flags) for name, flags in chosen.items()}
    first = next(iter(plans.values()))
    require(first.data.counts["test"], "Verdicts use the test split, and there is none. Raise --test-fraction.")
    require(not tune_lr or first.data.counts["val"], "--tune-lr needs a validation split. Raise --val-fraction.")
    at_once = together.room(plans.values(), at_once) if seeds > TIMED_SEEDS else 1
    identity = {name: _identity(plan) for name, plan in plans.items()} | {"": {"tune_lr": tune_lr}}
    folder = Path(out or f"runs/compare-{Path(first.config.data).stem}-{storage.digest(identity)[:8]}").expanduser()

    with runs.claimed(folder, RECORD):
        record = _open(folder, identity)
        console.say(f"Study: {len(plans)} variants by {seeds} seeds, in {folder}")
        pipeline.describe(first)
        homes = {name: folder / f"variant-{number}" for number, name in enumerate(plans, 1)}
        if tune_lr:
            plans = {name: _tuned(name, plan, homes[name]) for name, plan in plans.items()}
        jobs = [
            partial(_result, name, _at(plan, homes[name] / f"seed-{seed}", seed=seed), levels)
            for seed in range(first.config.seed, first.config.seed + seeds)
            for name, plan in plans.items()
        ]
        timed = len(plans) * (seeds if at_once == 1 else TIMED_SEEDS)
        found = [job() for job in jobs[:timed]] + together.run([partial(j, shared=True) for j in jobs[timed:]], at_once)
        results = {name: found[place :: len(plans)] for place, name in enumerate(plans)}
        summary = _summary(plans, results, levels, record["looks"])
        record["looks"] = sorted({*record["looks"], seeds})
        storage.write_json(folder / RECORD, record)
        storage.write_json(folder / runs.SUMMARY, summary)
        for file, write in {runs.REPORT: report.page, "table.md": report.markdown, "table.tex": report.latex}.items():
            storage.write(folder / file, write(summary))
    console.table(report.HEADER, report.rows(summary))
    console.say("\n".join(["", *summary["remarks"], f"Report: {folder / runs.REPORT}"]))
    return summary


def _identity(plan: pipeline.Plan) -> dict[str, Any]:
    fixed = {name: value for name, value in asdict(plan.config).items() if not SETTINGS[name].metadata["free"]}
    derived = plan.derived()
    return fixed | {"tta": plan.config.tta, "data": derived["data_fingerprint"], "code": derived["activation_digest"]}


def _open(folder: Path, identity: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    """The study's record. `looks` lists the numbers of seeds at which its result has been shown."""
    if not (folder / RECORD).exists():
        storage.write_json(folder / RECORD, {"nmax": "study", "format_version": FORMAT, "of": identity, "looks": []})
    record = runs.read_record(folder / RECORD, "study", FORMAT)
    before = record["of"]
    changed = ["variants"] if list(before) != list(identity) else []
    changed = changed or sorted({k for name, now in identity.items() for k in now if before[name].get(k) != now[k]})
    require(not changed, f"{folder} holds a study with other {', '.join(changed)}. Choose another --out.")
    return record


def _at(plan: pipeline.Plan, folder: Path, **changes: Any) -> pipeline.Plan:
    return replace(plan, config=replace(plan.config, out=str(folder), **changes))


def _tuned(name: str, plan: pipeline.Plan, home: Path) -> pipeline.Plan:
    """`plan` at the best of three rates, by validation accuracy. The test split is not touched."""
    scores = {}
    for rate in (plan.config.lr * factor for factor in RATE_FACTORS):
        trial = _at(plan, home / f"rate-{rate:.3g}", lr=rate, seed=TUNING_SEED)
        try:
            with console.quiet():
                scores[rate] = pipeline.validation_accuracy(trial)
        except DivergedError:
            scores[rate] = 0.0
        console.say(f"{name}, rate {rate:.3g}: validation accuracy {scores[rate]:.2%}")
    return replace(plan, config=replace(plan.config, lr=max(scores, key=scores.__getitem__)))


def _result(name: str, plan: pipeline.Plan, levels: Sequence[float], shared: bool = False) -> dict[str, Any]:
    """One run's test accuracy at its own noise and at `levels`. A run that diverges scores as a guess would.

    A run that `shared` the device records no time.
    """
    folder, data = Path(str(plan.config.out)), plan.data
    result = json.loads((folder / RESULT).read_text("utf-8")) if (folder / RESULT).exists() else None
    guess, test = 1 / len(data.class_names), data.splits["test"]
    if result is None:
        try:
            with console.quiet():
                summary = pipeline.carry_out(plan).summary
            result = {"accuracy": summary["test_accuracy"], "diverged": False, "at": {}}
            if not shared:
                result |= {"seconds": summary["seconds"], "seconds_per_epoch": summary["seconds"] / summary["epochs"]}
        except DivergedError:
            result = {"accuracy": guess, "diverged": True, "at": {}}
        console.say(f"{name}, seed {plan.config.seed}: " + ("diverged" if result["diverged"] else "done"))
    missing = [level for level in levels if str(level) not in result["at"]]
    trained = plan.trained() if missing and not result["diverged"] else None
    for level in missing:
        right = trained and trained.logits(data, test, level, plan.config.tta).argmax(-1) == data.labels[test]
        result["at"][str(level)] = guess if right is None else float(right.mean())  # type: ignore[union-attr]
    storage.write_json(folder / RESULT, result)
    checkpoints.remove((folder / "checkpoints").glob("state-*"))  # Most of a run's size, and no longer needed.
    return dict(result)


def _summary(
    plans: Mapping[str, pipeline.Plan],
    results: Mapping[str, list[dict[str, Any]]],
    levels: Sequence[float],
    looks: list[int],
) -> dict[str, Any]:
    (baseline, first), *others = plans.items()
    accuracies = {name: [result["accuracy"] for result in found] for name, found in results.items()}
    seeds, images = len(accuracies[baseline]), first.data.counts["test"]

    def described(name: str) -> dict[str, Any]:
        timed = [result for result in results[name] if "seconds" in result]
        curve = [
            {"noise": x, **statistics.estimate([result["at"][str(x)] for result in results[name]])} for x in levels
        ]
        return {
            "name": name,
            **statistics.estimate(accuracies[name]),
            "accuracies": accuracies[name],
            "diverged": sum(result["diverged"] for result in results[name]),
            # The low median leaves out the run that compiled.
            **{key: median_low([result[key] for result in timed] or [0.0]) for key in ("seconds", "seconds_per_epoch")},
            "lr": plans[name].config.lr,
            "trained_noise": plans[name].config.noise,
            "noise_curve": curve,
        }

    extended = any(look != seeds for look in looks)
    remarks = [
        f"Test accuracy in per cent, on {images:,} images, over {seeds} seed{'s' * (seeds > 1)}"
        f"{', with --tta' * first.config.tta}.",
        "Differences are paired by seed"
        + (f", and their intervals are corrected for {len(others)} comparisons." if len(others) > 1 else "."),
        "Verdicts cover the variation between seeds, not between data sets.",
    ]
    if any(result["diverged"] for found in results.values() for result in found):
        remarks.append("A run that diverged counts at the accuracy of a guess.")
    if extended:
        remarks.append("This study was extended after a look at its result, which makes a false verdict likelier.")
    return {
        "data": first.config.data,
        "seeds": seeds,
        "counts": first.data.counts,
        "devices": devices.names(),
        "extended": extended,
        "variants": [described(name) for name in plans],
        "comparisons": [
            {"variant": name, "baseline": baseline}
            | statistics.compare(accuracies[name], accuracies[baseline], len(others), images)
            for name, _ in others
        ],
        "remarks": remarks,
    }
