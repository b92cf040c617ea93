"""Stratified, seeded splits that keep each group together: an image's copies, or a patient's images."""

import operator
from collections import Counter, defaultdict
from collections.abc import Callable

import numpy as np

from nmax.config.specs import SplitSpec
from nmax.data.listing import SPLITS
from nmax.system.errors import UserError, require

SWAMPED = 2.5
"""A split grows to at most this many times its size, so as to have every class. Three equal groups need 2.2."""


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
    rank = ranks(digests, spec.split_seed)
    wanted = {"test": spec.test_fraction, "val": spec.val_fraction}
    if spec.fold:  # It takes the place of the test split. The source's own stays unseen, for a final model.
        number, count = spec.which_fold()
        pool = np.flatnonzero(given == "train")
        given, wanted["test"] = given.astype("U5"), 0
        given[pool[folds(labels[pool], groups[pool], rank[pool], count) == number - 1]] = "fold"
    missing = {split: share for split, share in wanted.items() if share and split not in given}
    pools = {"test": "train", "val": spec.val_from if "test" in given else "train"}
    require(
        sum(share for split, share in missing.items() if pools[split] == "train") < 1,
        "--val-fraction and --test-fraction leave no training images. Lower them.",
    )
    quotas = {split: share * np.bincount(labels[given == pools[split]]) for split, share in missing.items()}

    def attempt(*rounds: tuple[Callable[[_Draw, list[list[int]]], None], ...]) -> tuple[tuple[int, int], np.ndarray]:
        """How many splits and classes go without images, and each row's split."""
        part, draws = given.astype("U5"), {}
        for steps in rounds:
            for split in missing:
                draws[split] = _Draw(part, pools[split], split, quotas[split], labels)
                free = _free_groups(part, pools[split], split, groups, rank)
                for step in steps:
                    step(draws[split], free)
        return (sum(split not in part for split in draws), sum(draw.lacking() for draw in draws.values())), part

    lacking, part = attempt((_Draw.fill, _Draw.cover))
    if any(lacking):  # One split may have taken the few groups that the other needed.
        _, part = min((lacking, part), attempt((_Draw.cover,), (_Draw.fill,)), key=lambda tried: tried[0])
    for split in missing:
        pool = labels[given == pools[split]]
        # Too few images to hold any out is no fault of the groups.
        if split not in part and np.bincount(pool).max(initial=0) >= 3:
            raise UserError(
                f"No {split} split can be held out: the images form {len(np.unique(groups)):,} groups, such as a "
                "patient's images or the copies of one, each must stay in one split, and each class needs one to "
                f"train on. Add groups, use a finer --group-by, give your own splits, or set --{split}-fraction 0."
            )
    rows = {split: np.flatnonzero(part == split) for split in SPLITS}
    if spec.fold:
        rows["test"] = np.flatnonzero(part == "fold")
    if not spec.val_fraction:
        rows["val"] = rows["val"][:0]
    return {split: stratified(found, labels, rank, spec.limit) for split, found in rows.items()}


def folds(labels: np.ndarray, groups: np.ndarray, rank: np.ndarray, count: int) -> np.ndarray:
    """Each row's fold. The groups go in whole, the largest first, each to the fold that has least of its classes."""
    members = _members(np.argsort(rank, kind="stable"), groups)
    require(
        len(members) >= count,
        f"There cannot be {count} folds: the training images form {len(members):,} groups, such as a patient's images "
        "or the copies of one, and each must stay in one fold. Use fewer folds, or a finer --group-by.",
    )
    totals, found = np.bincount(labels), np.empty(len(labels), int)
    held, sizes = np.zeros((count, len(totals)), int), np.zeros(count, int)
    for rows in sorted(members, key=len, reverse=True):
        classes = labels[rows]
        found[rows] = fold = np.lexsort((sizes, (held[:, classes] / totals[classes]).sum(1)))[0]
        np.add.at(held[fold], classes, 1)
        sizes[fold] += len(rows)
    return found


def stratified(rows: np.ndarray, labels: np.ndarray, rank: np.ndarray, limit: int | None) -> np.ndarray:
    """At most `limit` of `rows`, with the classes in proportion and, if there is room, one of each."""
    if limit is None or len(rows) <= limit:
        return rows
    rows = rows[np.lexsort((rank[rows], labels[rows]))]
    _, starts, counts = np.unique(labels[rows], return_index=True, return_counts=True)
    place = (np.arange(len(rows)) - starts.repeat(counts)) / counts.repeat(counts)
    return np.sort(rows[np.argsort(place, kind="stable")[:limit]])


class _Draw:
    """The moving of whole groups from `pool` to `split`, towards `quotas[class]` images. `part` changes in place."""

    def __init__(self, part: np.ndarray, pool: str, split: str, quotas: np.ndarray, labels: np.ndarray) -> None:
        self.part, self.split, self.labels = part, split, labels
        left = np.bincount(labels[part == pool], minlength=len(quotas))
        taken = np.bincount(labels[part == split], minlength=len(quotas))
        # Rounding the running total keeps the split's size right when there are many small classes.
        due = np.diff(np.rint(np.cumsum(quotas)), prepend=0).clip(left + taken >= 3)
        self.left, self.due, self.taken = left.tolist(), due.tolist(), taken.tolist()

    def fill(self, groups: list[list[int]]) -> None:
        """Take each group that fits its classes' quotas, and then each that at least brings them nearer."""
        for overshoot in (False, True):
            for rows in groups if any(map(operator.gt, self.due, self.taken)) else ():
                counts = Counter(self.labels[rows].tolist())
                rooms = [(self.due[c] - self.taken[c], n) for c, n in counts.items()]
                nearer = overshoot and sum(abs(room) - abs(room - n) for room, n in rooms) > 0
                if nearer or all(n <= room for room, n in rooms):
                    self._take(rows, counts)

    def cover(self, groups: list[list[int]]) -> None:
        """Give each class that has no image yet its smallest group, unless that would swamp the split."""
        size, most = sum(self.taken), SWAMPED * sum(self.due)
        for rows in sorted(groups, key=len) if self.lacking() else ():
            counts = Counter(self.labels[rows].tolist())
            needed = any(self.due[c] and not self.taken[c] for c in counts)
            if needed and (not size or size + len(rows) <= most) and self._take(rows, counts):
                size += len(rows)

    def lacking(self) -> int:
        return sum(due > 0 and not taken for due, taken in zip(self.due, self.taken, strict=True))

    def _take(self, rows: list[int], counts: Counter[int]) -> bool:
        if self.part[rows[0]] == self.split or any(self.left[c] <= n for c, n in counts.items()):
            return False
        self.part[rows] = self.split
        for c, n in counts.items():
            self.left[c] -= n
            self.taken[c] += n
        return True


def _free_groups(part: np.ndarray, pool: str, split: str, groups: np.ndarray, rank: np.ndarray) -> list[list[int]]:
    """The rows of each group that may leave `pool`, in the seeded order."""
    rows = np.flatnonzero(part == pool)
    rows = rows[np.argsort(rank[rows], kind="stable")]
    # A group that is also in another split stays where it is, or the new split would share it too. But where the
    # source's test split shares every group, validation can still be kept apart from training.
    free = ~np.isin(groups[rows], groups[part != pool])
    if free.any() or (pool, split) != ("train", "val"):
        rows = rows[free]
    return _members(rows, groups)


def _members(rows: np.ndarray, groups: np.ndarray) -> list[list[int]]:
    """`rows`, group by group, in the order in which the groups first appear."""
    members = defaultdict(list)
    for row, group in zip(rows.tolist(), groups[rows].tolist(), strict=True):
        members[group].append(row)
    return list(members.values())
