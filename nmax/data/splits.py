"""Stratified, seeded splits that keep the copies of an image together."""

from collections import defaultdict

import numpy as np

from nmax.config.specs import SplitSpec
from nmax.data.listing import SPLITS
from nmax.system.errors import require


def ranks(digests: np.ndarray, seed: int) -> np.ndarray:
    """A seeded order that depends on each image's content alone, so renaming or adding files moves few images."""
    mixed = digests ^ np.random.default_rng(seed).integers(2**64, dtype=np.uint64)
    for multiplier in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):  # SplitMix64's finaliser.
        mixed = (mixed ^ (mixed >> np.uint64(31))) * np.uint64(multiplier)
    return np.asarray(mixed)


def make(
    given: np.ndarray, labels: np.ndarray, digests: np.ndarray, groups: np.ndarray, spec: SplitSpec
) -> dict[str, np.ndarray]:
    """The rows of each split. `given` names the split that the source puts each row in; missing ones are held out."""
    rank, part = ranks(digests, spec.split_seed), given.astype("U5")
    wanted = {"test": spec.test_fraction, "val": spec.val_fraction}
    missing = {split: share for split, share in wanted.items() if share and split not in given}
    pools = {"test": "train", "val": spec.val_from if "test" in given else "train"}
    require(
        sum(share for split, share in missing.items() if pools[split] == "train") < 1,
        "--val-fraction and --test-fraction leave no training images. Lower them.",
    )
    for split, share in missing.items():
        _hold_out(part, pools[split], split, share * np.bincount(labels[given == pools[split]]), labels, groups, rank)
    rows = {split: np.flatnonzero(part == split) for split in SPLITS}
    if not spec.val_fraction:
        rows["val"] = rows["val"][:0]
    return {split: stratified(found, labels, rank, spec.limit) for split, found in rows.items()}


def stratified(rows: np.ndarray, labels: np.ndarray, rank: np.ndarray, limit: int | None) -> np.ndarray:
    """At most `limit` of `rows`, with the classes in proportion and, if there is room, one of each."""
    if limit is None or len(rows) <= limit:
        return rows
    rows = rows[np.lexsort((rank[rows], labels[rows]))]
    _, starts, counts = np.unique(labels[rows], return_index=True, return_counts=True)
    place = (np.arange(len(rows)) - starts.repeat(counts)) / counts.repeat(counts)
    return np.sort(rows[np.argsort(place, kind="stable")[:limit]])


def _hold_out(
    part: np.ndarray,
    pool: str,
    split: str,
    quotas: np.ndarray,
    labels: np.ndarray,
    groups: np.ndarray,
    rank: np.ndarray,
) -> None:
    """Move about `quotas[class]` images from `pool` to `split`, in whole groups, leaving one of each class behind."""
    rows = np.flatnonzero(part == pool)
    left = np.bincount(labels[rows], minlength=len(quotas)).tolist()
    # Rounding the running total keeps the split's size right when there are many small classes.
    room = np.diff(np.rint(np.cumsum(quotas)), prepend=0).clip(np.greater_equal(left, 3)).tolist()
    members = defaultdict(list)
    for row in rows[np.argsort(rank[rows], kind="stable")].tolist():
        members[int(groups[row])].append(row)
    # A copy of an image in another split stays where it is, or the new split would share it too.
    pinned = set(groups[part != pool].tolist())
    for group, together in members.items():
        classes = labels[together].tolist()
        if group not in pinned and all(room[c] > 0 and left[c] > classes.count(c) for c in set(classes)):
            part[together] = split
            for c in classes:
                room[c] -= 1
                left[c] -= 1
