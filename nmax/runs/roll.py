"""The images that a run was made from. A resumed run keeps these splits, whatever today's rules would give."""

import zipfile
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from nmax.config.specs import SourceSpec
from nmax.data import dataset, sources
from nmax.data.dataset import Dataset
from nmax.data.images import copies
from nmax.data.images.cache import Decoded
from nmax.data.images.framing import Framing
from nmax.data.listing import SPLITS, Listing
from nmax.runs.record import DATA_CHANGED, OtherRunError, Record
from nmax.system import console, storage
from nmax.system.errors import UserError


@dataclass(frozen=True)
class Roll:
    """For each image: its content's digest, its class, its place in `SPLITS`, and what its copies are known by."""

    digests: np.ndarray
    labels: np.ndarray
    splits: np.ndarray
    signatures: np.ndarray | None = None

    @classmethod
    def of(cls, data: Dataset) -> Self:
        rows, counts = data.listed, [data.counts[s] for s in SPLITS]
        splits = np.arange(len(SPLITS), dtype=np.uint8).repeat(counts)
        return cls(data.decoded.digests[rows], data.labels[rows], splits, data.decoded.signatures[rows])

    @classmethod
    def read(cls, path: Path) -> Self | None:
        """`None` if the file is lost. The splits are then made again, and must give the stored fingerprint."""
        try:
            with path.open("rb") as file:
                return cls(**np.load(file))
        except (OSError, ValueError, TypeError, EOFError, zipfile.BadZipFile):
            return None

    def has_seen(self, data: Dataset, rows: np.ndarray, among: np.ndarray) -> np.ndarray:
        """Whether each of `rows` is, or is a copy of, one of this roll's images `among`."""
        signatures = None if self.signatures is None else self.signatures[among]
        return copies.seen(data.decoded.signatures[rows], data.decoded.digests[rows], signatures, self.digests[among])

    def as_bytes(self) -> bytes:
        return storage.as_npz(**{name: x for name, x in vars(self).items() if x is not None})


def source_fingerprint(listing: Listing, decoded: Decoded) -> str:
    pairs = enumerate(zip(listing.items, decoded.digests.tolist(), strict=True))
    return storage.digest(sorted((digest, x.label, x.split) for i, (x, digest) in pairs if i not in decoded.errors))


def matched(listing: Listing, record: Record, roll: Roll, framing: Framing) -> Dataset | None:
    """The run's own data set, if that is what `listing` holds."""
    spec = record.specs.split
    listing, decoded = dataset.decoded(listing, framing, spec.limit)
    if record.source_fingerprint:
        same = record.source_fingerprint == source_fingerprint(listing, decoded)
        return _assembled(listing, decoded, record, roll, by_label=True) if same else None
    data = _assembled(listing, decoded, record, roll, by_label=True)
    if data is None or spec.limit or record.specs.source.skip_unreadable:  # These leave images out by design.
        return data
    added = set(np.flatnonzero(data.labels < 0).tolist()) - set(decoded.errors)
    return None if any(listing.items[row].split == "train" for row in added) else data


def restore(source: sources.Source, spec: SourceSpec, record: Record, roll: Roll, framing: Framing) -> Dataset:
    """The run's own data set, from where `source` says that it lies now.

    Without a source fingerprint, a reading that has changed cannot be held against the user. If the data now reads as
    something else altogether, or not at all, the images are found by their content and keep their stored labels.
    """
    try:
        listing = sources.read(source, spec, record.class_names)
    except UserError:
        if record.source_fingerprint:
            raise
    else:
        if data := matched(listing, record, roll, framing):
            return data
        decoded = dataset.decoded(listing, framing, record.specs.split.limit)[1]
        alike = {item.label for item in listing.items} >= set(record.class_names)
        if record.source_fingerprint or (alike and np.isin(roll.digests, decoded.digests).all()):
            raise OtherRunError([DATA_CHANGED])
    listing, decoded = dataset.decoded(replace(sources.every_image(source, spec), tolerant=True), framing, None)
    if not (data := _assembled(listing, decoded, record, roll, by_label=False)):
        raise OtherRunError([DATA_CHANGED])
    console.say("This run keeps its stored labels and splits. A new run would read the data otherwise: see `inspect`.")
    return data


def _assembled(listing: Listing, decoded: Decoded, record: Record, roll: Roll, by_label: bool) -> Dataset | None:
    """Find each image of the roll. Of identical files, one that the source puts in the same split comes first."""
    free: dict[tuple[int, str], dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for row, (item, digest) in enumerate(zip(listing.items, decoded.digests.tolist(), strict=True)):
        free[digest, item.label.casefold() * by_label][item.split].append(row)
    labels, rows = np.full(len(listing.items), -1, np.int32), defaultdict(list)
    for digest, label, place in zip(roll.digests.tolist(), roll.labels.tolist(), roll.splits.tolist(), strict=True):
        found, split = free[digest, record.class_names[label].casefold() * by_label], SPLITS[place]
        if not (pool := found[split] or max(found.values(), key=len)):
            return None
        labels[pool[-1]] = label
        rows[split].append(pool.pop())
    splits = {split: np.array(rows[split], int) for split in SPLITS}
    return dataset.assembled(listing, decoded, record.class_names, labels, splits)
