"""From settings with several values to the variants that they stand for."""

import itertools
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from nmax.config.schema import FREE, SETTINGS, flag
from nmax.runs import own
from nmax.runs.plan import Plan, resolved
from nmax.system.errors import require

SAME_TEST = ("val_fraction", "test_fraction", "val_from", "split_seed", "limit", "seed", "preset", "group_by")
"""These decide which images or seeds are compared, so they cannot vary."""


def expand(data: str, keywords: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """Each combination's settings under its name, in the order given. The first is the baseline."""
    lists = {name: list(value) if isinstance(value, list | tuple) else [value] for name, value in keywords.items()}
    axes = [name for name, values in lists.items() if len(values) > 1]
    for name in axes:
        fixed = name in SAME_TEST or name in FREE
        require(not fixed, f"{flag(name)} cannot vary within a study. Give it one value.")

    variants, seen, places = {}, Counter[str](), set()
    for picks in itertools.product(*(range(len(values)) for values in lists.values())):
        chosen = dict(zip(lists, picks, strict=True))
        names = own.separate({name: lists[name][i] for name, i in chosen.items()})[0]
        if "act" in axes and not names["act"].startswith("nmaf"):  # NMAF's parameters mean nothing to the others.
            chosen = {name: i for name, i in chosen.items() if name not in ("alpha", "gamma")}
        if (place := tuple(chosen.items())) in places:
            continue
        places.add(place)
        bare = axes in (["act"], ["model"])
        title = " ".join(str(names[name]) if bare else f"{name}={names.get(name)}" for name in axes if name in chosen)
        title = title or data
        seen[title] += 1
        variants[title if seen[title] == 1 else f"{title} ({seen[title]})"] = {
            n: lists[n][i] for n, i in chosen.items()
        }

    for name, flags in variants.items():  # `auto` would treat each variant in another way, so it must be asked for.
        if "recipe" not in flags and resolved(data, own.separate(flags)[0]).recipe.recipe == "auto":
            variants[name] = {**flags, "recipe": "finetune"}
    # Pretrained weights for only some of the variants would decide the study by themselves, unless it is about them.
    recipes = {resolved(data, own.separate(flags)[0]).recipe.recipe for flags in variants.values()}
    if len(recipes) > 1 and not {"recipe", "pretrained"} & set(axes):
        return {name: {**flags, "recipe": "fast"} for name, flags in variants.items()}
    return variants


def require_same_splits(plans: Mapping[str, Plan]) -> None:
    (baseline, first), *others = plans.items()
    for name, plan in others:
        require(
            plan.record.data_fingerprint == first.record.data_fingerprint,
            f"The variants {baseline!r} and {name!r} have different splits, so their scores cannot be paired. "
            "Vary only what leaves the images, their labels and their splits alone.",
        )


def side_effects(plans: Mapping[str, Plan], keywords: Mapping[str, Any]) -> dict[str, list[Any]]:
    """Each resolved setting that differs between the variants without being one of the study's lists."""
    asked = {name for name, value in keywords.items() if isinstance(value, list | tuple) and len(value) > 1}
    flat = [plan.specs.flat() | {"frozen": _span(plan.record.frozen or ())} for plan in plans.values()]
    values = {name: [settings[name] for settings in flat] for name in (*SETTINGS, "frozen")}
    hidden = {*FREE, *asked, *["frozen"] * ("freeze" in asked)}
    return {name: each for name, each in values.items() if name not in hidden and len(set(each)) > 1}


def _span(places: Sequence[str]) -> str:
    return f"{places[0]} to {places[-1]}" if places else "nothing"
