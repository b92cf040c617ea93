"""A study's summary: each variant's scores, the verdicts, and what a reader must know to trust them."""

from collections.abc import Mapping, Sequence
from statistics import median_low
from typing import Any

import numpy as np

from nmax.studies import statistics
from nmax.studies.repeats import Repeat
from nmax.system import devices

CURVES = ("train_loss", "train_accuracy", "val_loss", "val_accuracy")

type Results = Sequence[Mapping[str, Any]]


def several(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def caveat(side_effects: Mapping[str, list[Any]]) -> list[str]:
    """A sentence on what else differs between the variants, if anything does."""
    listed = "; ".join(f"{name} ({', '.join(map(str, values))})" for name, values in side_effects.items())
    return [f"The variants also differ in {listed}."] if listed else []


def summarise(
    runs: Mapping[str, Sequence[Repeat]],
    results: Mapping[str, Results],
    levels: Sequence[float],
    record: Mapping[str, Any],
    side_effects: Mapping[str, list[Any]],
) -> dict[str, Any]:
    """`record` is the study's. All its variants count in the correction, also those that this command left out."""
    repeats = next(iter(runs.values()))
    first, count, comparisons = repeats[0].plan, len(repeats), len(record["variants"]) - 1
    folds, tested = bool(first.specs.split.fold), [repeat.plan.data.counts["test"] for repeat in repeats]
    baseline, *others = described = [_described(name, runs[name], results[name], levels, folds) for name in runs]
    summary = {
        "data": first.specs.source.data,
        "seeds": count,
        "folds": count if folds else None,
        "runs": [repeat.plan.folder.path.name for repeat in repeats],
        "counts": first.data.counts,
        "devices": devices.names(),
        "extended": any(look != count for look in record["looks"]),
        "also_differ": dict(side_effects),
        "variants": described,
        "comparisons": [
            {"variant": other["name"], "baseline": baseline["name"]}
            | statistics.compare(other["accuracies"], baseline["accuracies"], comparisons, min(tested), folds)
            for other in others
        ],
    }
    images = sum(tested) if folds else tested[0]
    return summary | {"remarks": _remarks(summary, images, comparisons, first.specs.output.tta)}


def _described(
    name: str, runs: Sequence[Repeat], results: Results, levels: Sequence[float], folds: bool
) -> dict[str, Any]:
    accuracies, first = [result["accuracy"] for result in results], runs[0].plan
    timed = [result for result in results if "seconds" in result]
    sound = [run.plan.folder for run, result in zip(runs, results, strict=True) if not result["diverged"]]
    return {
        "name": name,
        "folder": first.folder.path.parent.name,
        **statistics.estimate(accuracies, folds),
        "accuracies": accuracies,
        "diverged": len(runs) - len(sound),
        "parameters": sound[0].summary().get("parameters") if sound else None,
        # The low median leaves out the run that compiled.
        **{key: median_low([result[key] for result in timed] or [0.0]) for key in ("seconds", "seconds_per_epoch")},
        "lr": median_low(run.plan.specs.schedule.lr for run in runs),
        "tuning": [run.search for run in (runs if folds else runs[:1]) if run.search],
        "trained_noise": first.specs.augmentation.noise,
        "noise_curve": [
            {"noise": x, **statistics.estimate([result["at"][str(x)] for result in results], folds)} for x in levels
        ],
        "learning_curves": _curves([history for folder in sound if (history := folder.history())]),
    }


def _curves(histories: Sequence[Results]) -> dict[str, Any]:
    """Each score's mean and deviation over the runs, for the epochs that all of them reached."""
    found = {}
    for score in CURVES:
        table = np.array([[record[score] for record in epoch] for epoch in zip(*histories, strict=False)], float)
        if table.size and np.isfinite(table).all():
            spread = table.std(1, ddof=1).tolist() if len(histories) > 1 else None
            found[score] = {"mean": table.mean(1).tolist(), "std": spread}
    return found


def _remarks(summary: Mapping[str, Any], images: int, comparisons: int, tta: bool) -> list[str]:
    variants, count, unit = summary["variants"], summary["seeds"], "fold" if summary["folds"] else "seed"
    judged, left_out = len(variants) > 1 and count > 1, comparisons + 1 - len(variants)
    corrected = f", and their intervals and p-values are corrected for {comparisons} comparisons" * (comparisons > 1)
    at_edge = [variant["name"] for variant in variants if any(search["at_edge"] for search in variant["tuning"])]
    sentences = [
        (True, f"Test accuracy in per cent, on {images:,} images, over {several(count, unit)}{', with --tta' * tta}."),
        (judged, f"Differences are paired by {unit}{corrected}."),
        (judged and left_out, f"That counts {several(left_out, 'variant')} of this study that the table leaves out."),
        (summary["folds"], "Intervals allow for the folds' overlap, by Nadeau and Bengio's correction."),
        (judged, f"Verdicts cover the variation between {unit}s, not between data sets."),
        *((True, sentence) for sentence in caveat(summary["also_differ"])),
        (
            variants[0]["tuning"],
            "Each variant's learning rate was chosen on validation data"
            + (" within each fold, and the table has the median." if summary["folds"] else "."),
        ),
        (at_edge, f"The rate is at an edge of those tried for {', '.join(at_edge)}, so another may do better."),
        (any(variant["diverged"] for variant in variants), "A run that diverged counts at the accuracy of a guess."),
        (
            summary["extended"],
            "This study was extended after a look at its result, which makes a false verdict likelier.",
        ),
    ]
    return [sentence for applies, sentence in sentences if applies]
