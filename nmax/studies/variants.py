"""From settings with several values to the variants that they stand for."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields
from pathlib import PurePath
from typing import Any

import numpy as np

from nmax.config import resolve
from nmax.config.schema import FREE, SETTINGS, Specs, flag
from nmax.config.specs import SplitSpec
from nmax.runs import own, replay
from nmax.runs.plan import Plan, resolved
from nmax.system.errors import require

SAME_TEST = frozenset({*(item.name for item in fields(SplitSpec)), "seed", "preset", "group_by"})
"""These decide which images or seeds are compared, so they cannot vary."""
SELF_EVIDENT = ("model", "act", "optimizer", "loss")
"""A value of one of these says which setting it belongs to."""

type Variants = Mapping[str, Mapping[str, Any]]


def expand(data: str, keywords: Mapping[str, Any], names: Sequence[str] | None = None) -> Variants:
    """Each combination's settings under its name, in the order given. The first is the baseline."""
    lists, axes = {name: _values(value) for name, value in keywords.items()}, _axes(keywords)
    for name, values in lists.items():
        require(values, f"The list for {name} is empty. Give it a value, or leave it out.")
        fixed = name in SAME_TEST or name in FREE or name == "config"
        require(len(values) == 1 or not fixed, f"{flag(name)} cannot vary within a study. Give it one value.")

    found: dict[tuple[Any, ...], tuple[str, dict[str, Any]]] = {}
    for picks in itertools.product(*(range(len(values)) for values in lists.values())):
        chosen = dict(zip(lists, picks, strict=True))
        plain = own.separate({name: lists[name][i] for name, i in chosen.items()})[0]
        strays = resolve.meaningless({name: plain[name] for name in axes if name in plain})
        chosen = {name: i for name, i in chosen.items() if name not in strays}
        title = " ".join(_label(name, plain.get(name)) for name in axes if name in chosen)
        flags = _trained(data, replay.flags(data, {name: lists[name][i] for name, i in chosen.items()}))
        title = title or _label("model", _resolved(data, flags).model.model)
        found[tuple(chosen.items())] = title, flags
    titles, settings = zip(*found.values(), strict=True)
    variants = dict(zip(distinct(titles) if names is None else _checked(names, titles), settings, strict=True))

    # Pretrained weights for only some of the variants would decide the study by themselves, unless it is about them.
    recipes = {_resolved(data, flags).recipe.recipe for flags in variants.values()}
    if len(recipes) > 1 and not {"recipe", "pretrained"} & set(axes):
        return {name: {**flags, "recipe": "fast"} for name, flags in variants.items()}
    return variants


def distinct(names: Iterable[str]) -> list[str]:
    """`names`, with a number after each that repeats an earlier one."""
    found: list[str] = []
    for name in names:
        options = itertools.chain([name], (f"{name} ({number})" for number in itertools.count(2)))
        found.append(next(option for option in options if option not in found))
    return found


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
    asked = _axes(keywords)
    flat = [plan.specs.flat() | {"frozen": _span(plan.record.frozen or ())} for plan in plans.values()]
    values = {name: [settings[name] for settings in flat] for name in (*SETTINGS, "frozen")}
    hidden = {*FREE, *asked, *["frozen"] * ("freeze" in asked)}
    return {name: each for name, each in values.items() if name not in hidden and len(set(each)) > 1}


def _values(value: Any) -> list[Any]:
    """A named tuple, such as an Optax transformation, is one value."""
    return list(value) if isinstance(value, list | range | np.ndarray) or type(value) is tuple else [value]


def _axes(keywords: Mapping[str, Any]) -> list[str]:
    return [name for name, value in keywords.items() if len(_values(value)) > 1]


def _resolved(data: str, flags: Mapping[str, Any]) -> Specs:
    return resolved(data, own.separate(flags)[0])


def _trained(data: str, flags: dict[str, Any]) -> dict[str, Any]:
    """`auto` would treat each variant in another way, so it must be asked for."""
    unasked = "recipe" not in flags and _resolved(data, flags).recipe.recipe == "auto"
    return {**flags, "recipe": "finetune"} if unasked else flags


def _label(setting: str, value: Any) -> str:
    match value:
        case None:
            return f"{setting}=default"
        case bool():
            return f"{setting}={'yes' if value else 'no'}"
        case float():
            return f"{setting}={value:g}"
    text = PurePath(str(value)).name.rpartition(":")[2]  # Without its folder or its module.
    return text if setting in SELF_EVIDENT else f"{setting}={text}"


def _checked(names: Sequence[str], titles: Sequence[str]) -> list[str]:
    given = _values(names)
    require(
        len(given) == len(titles),
        f"--names has {len(given)}, for {len(titles)} variants. Give one for each of: {', '.join(titles)}.",
    )
    for name in given:
        require(isinstance(name, str) and name.strip() and name.isprintable(), f"The name {name!r} is no line of text.")
        require(given.count(name) == 1, f"--names has {name!r} twice. Give each variant its own.")
    return given


def _span(places: Sequence[str]) -> str:
    return f"{places[0]} to {places[-1]}" if places else "nothing"
