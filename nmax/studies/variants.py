"""From settings with several values to the variants that they stand for."""

import itertools
from collections import Counter
from collections.abc import Mapping
from typing import Any

from nmax.config.schema import SETTINGS, flag
from nmax.runs import assembly, settings
from nmax.system.errors import require

SAME_TEST = ("val_fraction", "test_fraction", "val_from", "split_seed", "limit", "seed", "preset")
"""These decide which images or seeds are compared, so they cannot vary."""


def expand(data: str, keywords: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """Each combination's settings under its name, in the order given. The first is the baseline."""
    lists = {name: list(value) if isinstance(value, list | tuple) else [value] for name, value in keywords.items()}
    axes = [name for name, values in lists.items() if len(values) > 1]
    for name in axes:
        fixed = name in SAME_TEST or (name in SETTINGS and SETTINGS[name].metadata["free"])
        require(not fixed, f"{flag(name)} cannot vary within a study. Give it one value.")

    variants, seen, places = {}, Counter[str](), set()
    for picks in itertools.product(*(range(len(values)) for values in lists.values())):
        chosen = dict(zip(lists, picks, strict=True))
        names = assembly.separate({name: lists[name][i] for name, i in chosen.items()})[0]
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

    # Pretrained weights for only some of the variants would decide the study by themselves.
    resolved = [settings.resolve(data, assembly.separate(flags)[0], 1, 1) for flags in variants.values()]
    if "recipe" not in axes and len({config.recipe for config in resolved}) > 1:
        return {name: {**flags, "recipe": "fast"} for name, flags in variants.items()}
    return variants
