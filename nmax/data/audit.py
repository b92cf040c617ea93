"""What is worth knowing about a data set before it is trusted."""

import os
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from nmax.data.dataset import Dataset
from nmax.system.errors import listed

TINY = 10
IMBALANCE = 5


@dataclass(frozen=True)
class Finding:
    """One kind of trouble, with a line for each case of it."""

    kind: str
    message: str
    cases: list[str]

    def text(self, most: int | None = None) -> str:
        return self.message + (":" if self.cases else ".") + listed(self.cases, most)


def findings(data: Dataset) -> list[Finding]:
    listing = data.listing
    split_of = {row: split for split, rows in data.splits.items() for row in rows.tolist()}
    found_copies = data.decoded.copies

    def sharing(keys: Sequence[Hashable]) -> list[list[int]]:
        members = defaultdict(list)
        for row in sorted(split_of):
            members[keys[row]].append(row)
        return [rows for rows in members.values() if len(rows) > 1]

    def spanning(groups: list[list[int]]) -> list[list[int]]:
        return [rows for rows in groups if len({split_of[row] for row in rows}) > 1]

    duplicates = sharing(found_copies.duplicates.tolist())
    conflicting = [rows for rows in duplicates if len(set(data.labels[rows])) > 1]
    harmless = [rows for rows in duplicates if len({(data.labels[row], split_of[row]) for row in rows}) == 1]
    leaking = spanning(sharing(found_copies.likely.tolist()))
    shared = [
        f"{listing.items[rows[0]].group}: "
        + ", ".join(f"{n:,} in {s}" for s, n in Counter(map(split_of.get, rows)).items())
        for rows in spanning(sharing([item.group or row for row, item in enumerate(listing.items)]))
    ]

    def lines(groups: list[list[int]]) -> list[str]:
        return [
            (" = " if len(set(data.decoded.digests[rows])) == 1 else " ~ ").join(map(named, rows)) for rows in groups
        ]

    def named(row: int) -> str:
        return f"{data.path(row)} ({data.class_names[data.labels[row]]}, {split_of[row]})"

    trained = np.bincount(data.labels[data.splits["train"]], minlength=len(data.class_names))
    tiny = [f"{name}: {count}" for name, count in zip(data.class_names, trained, strict=True) if count < TINY]
    unlabelled = [os.path.join(listing.shown, path) for path in listing.unlabelled]
    cases = [
        ("unreadable", "Images that cannot be used", data.problems),
        ("conflicting labels", "Duplicate groups with one image under two labels", lines(conflicting)),
        ("duplicates across splits", "Duplicate groups that span splits, which flatters the score", lines(leaking)),
        ("groups across splits", "Groups that span the data's own splits, which flatters the score", shared),
        ("duplicates", "Duplicate groups within one class and split", lines(harmless)),
        ("tiny classes", f"Tiny classes, with fewer than {TINY} training images", tiny),
        ("unlabelled", "Images that have no label and are not used", unlabelled),
        ("notes", "Notes on the reading", listing.notes),
    ]
    found = [Finding(kind, f"{message} ({len(items):,})", items) for kind, message, items in cases if items]
    if len(trained) and trained.max() >= IMBALANCE * max(int(trained.min()), 1):
        message = f"Classes are imbalanced, from {trained.min():,} to {trained.max():,} training images. See --balance"
        found.append(Finding("imbalance", message, []))
    alike = int(found_copies.in_series[list(split_of)].sum())
    made = {split for split, count in data.counts.items() if count} - {item.split for item in listing.items}
    if made and 2 * alike > len(split_of) and listing.arrays is None and not any(item.group for item in listing.items):
        message = f"{alike:,} images look alike, and are split as different ones. If they are frames, see --group-by"
        found.append(Finding("series", message, []))
    if listing.ignored:
        counts = ", ".join(f"{count:,} {suffix}" for suffix, count in listing.ignored.most_common())
        found.append(Finding("ignored", f"Ignored {listing.ignored.total():,} other files: {counts}", []))
    return found


def sizes(data: Dataset) -> Counter[tuple[int, int]]:
    """How many images have each width and height."""
    return Counter((width, height) for width, height in data.decoded.sizes[data.labels >= 0].tolist())
