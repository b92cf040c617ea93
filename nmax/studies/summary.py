"""A study's summary: each variant's scores, the verdicts, and what a reader must know to trust them."""

from collections.abc import Mapping, Sequence
from statistics import median_low
from typing import Any

from nmax.runs.plan import Plan
from nmax.studies import statistics
from nmax.system import devices


def caveat(side_effects: Mapping[str, list[Any]]) -> list[str]:
    """A sentence on what else differs between the variants, if anything does."""
    listed = "; ".join(f"{name} ({', '.join(map(str, values))})" for name, values in side_effects.items())
    return [f"The variants also differ in {listed}."] if listed else []


def summarise(
    plans: Mapping[str, Plan],
    results: Mapping[str, list[dict[str, Any]]],
    levels: Sequence[float],
    looks: list[int],
    side_effects: Mapping[str, list[Any]],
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
            "lr": plans[name].specs.schedule.lr,
            "trained_noise": plans[name].specs.augmentation.noise,
            "noise_curve": curve,
        }

    extended = any(look != seeds for look in looks)
    remarks = [
        f"Test accuracy in per cent, on {images:,} images, over {seeds} seed{'s' * (seeds > 1)}"
        f"{', with --tta' * first.specs.output.tta}.",
        "Differences are paired by seed"
        + (f", and their intervals are corrected for {len(others)} comparisons." if len(others) > 1 else "."),
        "Verdicts cover the variation between seeds, not between data sets.",
        *caveat(side_effects),
    ]
    if any(result["diverged"] for found in results.values() for result in found):
        remarks.append("A run that diverged counts at the accuracy of a guess.")
    if extended:
        remarks.append("This study was extended after a look at its result, which makes a false verdict likelier.")
    return {
        "data": first.specs.source.data,
        "seeds": seeds,
        "counts": first.data.counts,
        "devices": devices.names(),
        "extended": extended,
        "also_differ": dict(side_effects),
        "variants": [described(name) for name in plans],
        "comparisons": [
            {"variant": name, "baseline": baseline}
            | statistics.compare(accuracies[name], accuracies[baseline], len(others), images)
            for name, _ in others
        ],
        "remarks": remarks,
    }
