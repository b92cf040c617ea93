"""A data set that is ready to use: decoded, labelled by one list of classes, and split."""

import functools
import os
import zlib
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from nmax.config.specs import SplitSpec
from nmax.data import splits
from nmax.data.images import cache, copies
from nmax.data.images.framing import Framing
from nmax.data.listing import SPLITS, Listing, in_order
from nmax.system import storage
from nmax.system.errors import listed, require

OVERSAMPLE = 10
"""Under `--limit`, this many times the limit are decoded, so that the splits held out of them can fill it too."""


@dataclass(frozen=True)
class Dataset:
    """Rows number the listing's items. An unreadable one has the label -1 and is in no split."""

    listing: Listing
    decoded: cache.Decoded
    class_names: list[str]
    labels: np.ndarray
    splits: dict[str, np.ndarray]

    def path(self, row: int) -> str:
        return os.path.join(self.listing.shown, self.listing.items[row].path)

    @property
    def counts(self) -> dict[str, int]:
        return {split: len(rows) for split, rows in self.splits.items()}

    @property
    def listed(self) -> np.ndarray:
        """The rows of all the splits, in an order that does not depend on the files' names."""
        return np.concatenate([self.splits[split] for split in SPLITS])

    @functools.cached_property
    def groups(self) -> np.ndarray:
        """A number for each image, which it shares with those that must stay in one split with it."""
        return _together(self.listing, self.decoded)

    @property
    def ids(self) -> np.ndarray:
        """A number for each image, from its content. It keys the image's noise in evaluation."""
        return self.decoded.digests.astype(np.uint32)

    @property
    def problems(self) -> list[str]:
        return self.listing.problems + _faults(self.listing, self.decoded)

    def sample(self, split: str, most: int | None) -> np.ndarray:
        """At most this many rows of a split, with the classes in proportion."""
        return splits.stratified(self.splits[split], self.labels, splits.ranks(self.decoded.digests, 0), most)

    def fingerprint(self) -> str:
        """Stands for the images, their labels and their splits, wherever the files lie and whatever they are called."""
        parts = [(self.decoded.digests[rows].tobytes(), self.labels[rows].tobytes()) for rows in self.splits.values()]
        return storage.digest(self.class_names, parts)

    def require_readable(self, skip: bool) -> None:
        problems = self.problems
        require(
            skip or self.listing.tolerant or not problems,
            f"{len(problems):,} of the images cannot be used. Mend or remove them, or add --skip-unreadable:"
            + listed(problems),
        )


def load(listing: Listing, framing: Framing, spec: SplitSpec, class_names: Sequence[str] | None = None) -> Dataset:
    """Decode and split. The classes are `class_names`, by default those of the training images."""
    return divided(*decoded(listing, framing, spec.limit), spec, class_names)


def divided(listing: Listing, images: cache.Decoded, spec: SplitSpec, class_names: Sequence[str] | None) -> Dataset:
    """Split images that are already decoded."""
    good = np.setdiff1d(np.arange(len(listing.items)), list(images.errors))
    items = [listing.items[row] for row in good]
    if class_names is None:
        present = {item.label for item in items if item.split == "train"} or {item.label for item in items}
        class_names = [name for name in dict.fromkeys(listing.class_names or in_order(present)) if name in present]

    labels = np.full(len(listing.items), -1, np.int32)
    labels[good] = _indices([(item.label, item.split) for item in items], class_names)
    given = np.array([item.split for item in items], str)
    rows = splits.make(given, labels[good], images.digests[good], _together(listing, images)[good], spec)
    return assembled(listing, images, class_names, labels, {split: good[found] for split, found in rows.items()})


def decoded(listing: Listing, framing: Framing, limit: int | None) -> tuple[Listing, cache.Decoded]:
    """The items that a run with this `limit` draws on, and their images."""
    if limit and listing.arrays is None:
        listing = _thinned(listing, limit)
    require(listing.items, f"No labelled image was found.{listed(listing.problems, 20)}")
    images = cache.load(listing, framing)
    require(
        len(images.errors) < len(listing.items),
        "None of the images can be used:" + listed(_faults(listing, images), 20),
    )
    return listing, images


def assembled(
    listing: Listing,
    images: cache.Decoded,
    class_names: Sequence[str],
    labels: np.ndarray,
    rows_by_split: Mapping[str, np.ndarray],
) -> Dataset:
    """The rows go in order of content, so that a run depends neither on files' names nor on a label file's order."""
    found = {split: np.asarray(rows_by_split.get(split, ()), int) for split in SPLITS}
    ordered = {split: rows[np.lexsort((images.digests[rows], labels[rows]))] for split, rows in found.items()}
    return Dataset(listing, images, list(class_names), labels, ordered)


def limited(data: Dataset, limit: int | None) -> Dataset:
    """`data` with at most `limit` images a split."""
    return replace(data, splits={split: data.sample(split, limit) for split in data.splits})


def _faults(listing: Listing, images: cache.Decoded) -> list[str]:
    return [f"{os.path.join(listing.shown, listing.items[row].path)}: {why}" for row, why in images.errors.items()]


def _together(listing: Listing, images: cache.Decoded) -> np.ndarray:
    """A number for each image, which it shares with its copies, with its group, and so with the groups of those."""
    first: dict[str, int] = {}
    mates = [first.setdefault(item.group, row) if item.group else row for row, item in enumerate(listing.items)]
    rows = np.arange(len(mates))
    return copies.components(len(rows), np.tile(rows, 2), np.concatenate([mates, images.copies.groups]))


def _indices(labelled: list[tuple[str, str]], class_names: Sequence[str]) -> list[int]:
    """Each label's place among the classes. Letter case may differ, where that leaves no doubt."""
    exact, folded = {name: i for i, name in enumerate(class_names)}, defaultdict(list)
    for name, i in exact.items():
        folded[name.casefold()].append(i)
    matches = {label: [exact[label]] if label in exact else folded[label.casefold()] for label, _ in set(labelled)}
    strays = Counter(pair for pair in labelled if len(matches[pair[0]]) != 1)
    require(
        not strays,
        "These classes have no readable training images, so a model cannot know them. Rename, remove or fill them:"
        + listed((f"{label!r} ({count:,} images in {split})" for (label, split), count in strays.items()), 20),
    )
    return [matches[label][0] for label, _ in labelled]


def _thinned(listing: Listing, limit: int) -> Listing:
    """A quick try should not wait for every image to be decoded.

    It draws images and not whole groups, which leaves the most groups to split.
    """
    _, labels = np.unique([item.label for item in listing.items], return_inverse=True)
    rank = np.array([zlib.crc32(os.fsencode(item.path)) for item in listing.items])
    given = np.array([item.split for item in listing.items])
    most = OVERSAMPLE * max(limit, int(labels.max(initial=0)) + 1)
    kept = sorted(row for s in set(given) for row in splits.stratified(np.flatnonzero(given == s), labels, rank, most))
    return replace(listing, items=[listing.items[row] for row in kept], limited=limit)
