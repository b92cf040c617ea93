"""Chooses the images that `evaluate` scores, so that the score is of images that the run has not seen."""

import contextlib
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from nmax.config.presets import BUILT_IN
from nmax.config.specs import SourceSpec, SplitSpec
from nmax.data import dataset, sources
from nmax.data.dataset import Dataset
from nmax.data.images.framing import Framing
from nmax.data.listing import SPLITS, Listing
from nmax.runs import roll
from nmax.runs.record import OtherRunError, Record
from nmax.runs.roll import Roll
from nmax.system import console
from nmax.system.errors import UserError, require


class Selection(NamedTuple):
    """Of the copies of training and validation images, `left_out` were dropped and `seen` were not."""

    data: Dataset
    split: str
    left_out: int = 0
    seen: int = 0


def select(
    source: sources.Source | None, where: Mapping[str, Any], record: Record, known: Roll | None, framing: Framing
) -> Selection:
    """The run's own test split, if `source` is its own data or `None`; otherwise what is new in `source`."""
    where = dict(where)
    limit = where.pop("limit", None)
    specs = record.specs.changed(limit=limit, **where)  # Checks them.
    if source is None:
        chosen = Selection(own_data(record, known, framing, where), "test")
    else:
        same = sources.name(source) == specs.source.data  # Other data has its own columns and folders.
        spec = specs.source if same else SourceSpec(**{"skip_unreadable": specs.source.skip_unreadable, **where})
        listing = sources.read(source, replace(spec, group_by=spec.group_by or "none"), record.class_names)
        own = known and roll.matched(listing, record, known, framing)
        chosen = Selection(own, "test") if own else _new(listing, record, known, framing)
    chosen.data.require_readable(specs.source.skip_unreadable)
    require(len(chosen.data.splits[chosen.split]), "There are no test images. Name the labelled images to evaluate on.")
    return chosen._replace(data=dataset.limited(chosen.data, specs.split.limit))


def own_data(record: Record, known: Roll | None, framing: Framing, where: Mapping[str, Any]) -> Dataset:
    spec = replace(record.specs.source, **{**record.places, **where})
    require(spec.data != sources.ARRAYS, "This run was trained on arrays. Give the data to evaluate on.")
    spec = replace(spec, preset=spec.preset or (spec.data if spec.data in BUILT_IN else None))
    with contextlib.suppress(OtherRunError):
        if known:
            return roll.restore(spec.data, spec, record, known, framing)
        data = dataset.load(sources.read(spec.data, spec), framing, record.specs.split)
        if data.fingerprint() == record.data_fingerprint:
            return data
    raise UserError(
        f"The data at {spec.data} has changed since the run was trained, or the run's list of its images is damaged, "
        "so its test split is lost. Name the labelled images to evaluate on."
    )


def _new(listing: Listing, record: Record, known: Roll | None, framing: Framing) -> Selection:
    if known is None or known.signatures is None:  # The run's own data can still give them, if it is there.
        with contextlib.suppress(UserError), console.quiet():
            known = Roll.of(own_data(record, known, framing, {}))
    if known is None:
        raise UserError("The run's list of its images is missing or damaged, so new images cannot be told from them.")
    if known.signatures is None:
        console.say("The run's own data is gone, so only identical files can be told from its images.")
    given = any(item.split == "val" for item in listing.items)
    data = dataset.load(listing, framing, SplitSpec(test_fraction=0, val_fraction=0.5 * given), record.class_names)
    split = next((name for name in reversed(SPLITS) if len(data.splits[name])), "test")
    rows = data.splits[split]
    seen = known.has_seen(data, rows, known.splits != SPLITS.index("test"))
    count = int(np.sum(seen))
    if count and count == len(rows):
        console.say(
            f"The run was trained or validated on all {count:,} of these, so the score says nothing of new ones."
        )
        return Selection(data, split, seen=count)
    if count:
        console.say(f"Leaving out {count:,} images that the run was trained or validated on, or copies of them.")
    return Selection(replace(data, splits=data.splits | {split: rows[~seen]}), split, left_out=count)
