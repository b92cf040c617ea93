"""The commands that take data. The keywords are their flags."""

from typing import Any

import numpy as np

import nmax
import nmax.runs.train
from nmax.data import audit
from nmax.runs import plan, replay
from nmax.system import console
from nmax.system.errors import require


def train(data: str | None = None, **flags: Any) -> None:
    nmax.runs.train.train(_data(data, flags), flags)


def compare(data: str | None = None, **flags: Any) -> None:
    nmax.compare(_data(data, flags), **{name: True if value == [] else value for name, value in flags.items()})


def _data(given: str | None, flags: dict[str, Any]) -> str:
    if given is not None:
        return given
    require("config" in flags, "Name the DATA, before any flag that takes a list, or give --config. See --help.")
    return replay.data(flags["config"])


def inspect(data: str, **flags: Any) -> None:
    _, found, _ = plan.survey(data, flags)
    sizes, classes = audit.sizes(found), len(found.class_names)
    console.say(
        f"{data}: {sizes.total():,} labelled images in {classes} classes\n{found.listing.reading}".strip() + "\n"
    )
    counts = np.array([np.bincount(found.labels[rows], minlength=classes) for rows in found.splits.values()]).T
    rows = [*zip(found.class_names, counts, strict=True), ("(all)", counts.sum(0))]
    console.table(
        ["class", *found.splits, "total"], ([name, *(f"{n:,}" for n in (*row, row.sum()))] for name, row in rows)
    )
    given = {item.split for item in found.listing.items}
    if made := [split for split, count in found.counts.items() if count and split not in given]:
        console.say(f"\nnmax holds out: {', '.join(made)}.")
    if sizes:
        (usual, count), *_ = sizes.most_common(1)
        small, large = (pick(sizes, key=lambda size: size[0] * size[1]) for pick in (min, max))
        spans = ["{}x{}".format(*size) for size in (small, large, usual)]
        console.say(
            f"\nSizes: {spans[0]} to {spans[1]}. {count:,} are {spans[2]}, and {sizes.total() - count:,} are not."
        )
    for text in [finding.text() for finding in audit.findings(found)] or ["Nothing looks wrong."]:
        console.say("\n" + text)
