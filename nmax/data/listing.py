"""What a source holds, before any image is decoded."""

import functools
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

SPLITS = ("train", "val", "test")
UNLABELLED = "unlabelled"
SPLIT_NAMES = {
    "train": "train|training|trainval",
    "val": "val|valid|validate|validation|dev|publictest",
    "test": "test|testing|eval|evaluation|holdout|privatetest",
    UNLABELLED: "pred|predict|prediction|predictions|singleprediction|unlabelled|unlabeled|test1",
}


class Item(NamedTuple):
    """An image's path below the source's root, its class, and the split that the source puts it in."""

    path: str
    label: str
    split: str = "train"
    group: str = ""
    """The patient, video or site, if there is one. Items that share it stay in one split."""


@dataclass
class Listing:
    """`items` are files below `root`, or the rows of `arrays`. Users see their paths below `shown`."""

    root: str
    shown: str
    items: list[Item]
    arrays: np.ndarray | None = None
    class_names: list[str] | None = None
    """The publisher's order of the classes, if there is one."""
    reading: str = ""
    """What gave the labels, the splits and the groups, in a sentence for the user."""
    ignored: Counter[str] = field(default_factory=Counter)
    unlabelled: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    """Faults that stop a run unless the user asks to skip them."""
    notes: list[str] = field(default_factory=list)
    limited: int | None = None
    """The `--limit` that thinned the items, if one did."""
    tolerant: bool = False
    """Whether the publisher is known to ship broken files, which are then skipped and counted."""


@functools.lru_cache(maxsize=1024)
def split_named(name: str) -> str | None:
    """The split that a folder or cell such as `Training_set` or `seg_test` names."""
    letters = re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name).casefold())
    for split, names in SPLIT_NAMES.items():
        if re.fullmatch(f"(seg)?({names})(set|data|dataset|images|imgs|split|list)?", letters):
            return split
    return None


def spelled(name: str) -> str:
    """One spelling for a name that file systems compose in different ways."""
    return unicodedata.normalize("NFC", name).strip()


def in_order(names: Iterable[str]) -> list[str]:
    """Distinct names in alphabetical order, whatever their case, with numbers by their value."""

    def key(name: str) -> tuple[list[str | int], str]:
        parts = ["", name] if re.fullmatch(r"-\d+", name) else re.split(r"(\d+)", name.casefold())
        return [int(part) if i % 2 else part for i, part in enumerate(parts)], name

    return sorted(set(names), key=key)
