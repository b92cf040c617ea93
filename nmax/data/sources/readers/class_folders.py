"""Labels from the names of folders, or from numbered file names such as `cat.17.jpg`."""

import os
import re
from collections import Counter

from nmax.data.listing import SPLITS, Item, spelled, split_named
from nmax.data.sources import layout
from nmax.data.sources.evidence import Evidence
from nmax.data.sources.folders import Tree
from nmax.data.sources.names import is_series, is_storage, is_subject, words
from nmax.data.sources.reading import Reading

FLAG = re.compile(r"folder([1-9]?)")


def asked_level(evidence: Evidence) -> int | None:
    """The level that `--label-column folder` or `folder2` asks for, unless a column has that heading."""
    given = evidence.spec.label_column or ""
    asked = FLAG.fullmatch(given)
    if not asked or evidence.named or any(table.column(given) is not None for table in evidence.tables):
        return None
    return int(asked[1] or 1)


def propose(evidence: Evidence) -> list[Reading]:
    level = asked_level(evidence)
    if evidence.named or (evidence.spec.label_column and not level and evidence.tables):
        return []
    found = layout.find(evidence.images, evidence.known)
    readings = [_at_level(found, level)] if level else weighed(evidence, found)
    for reading in readings:
        reading.forced = bool(level)
        if evidence.spec.label_column and not level:
            reading.objections.append("No label file names these images, so --label-column has no column to pick.")
        for split, tree in found.parts:
            if split != "test" and not any(path in reading.items for path in tree.paths):
                place = os.path.join(evidence.shown, tree.place) if tree.paths and tree.depth else evidence.shown
                reading.objections.append(f"{place} holds images but no class folders, so they have no labels.")
                reading.pick = ""
    return readings


def weighed(evidence: Evidence, found: layout.Layout) -> list[Reading]:
    """The outer folders as classes, and the inner ones too where they may be. Objections are to their names."""
    outer = _at_level(found, 1)
    folders = [(name, tree) for _, part in found.parts for name, tree in part.folders.items()]
    names = {item.label for item in outer.items.values()}
    if not folders or {name.casefold() for name in names} <= {name.casefold() for name in evidence.known}:
        return [outer]
    outer.objections += _doubts(outer, evidence, folders)
    if found.undecided:
        outer.objections.append(
            f"{os.path.join(evidence.shown, found.undecided)} could be a split or a class, because the folders beside "
            "it are no splits. Give its path to use it alone."
        )
    parents = Counter(inner for inner, _ in {(inner, name) for name, tree in folders for inner, _ in _inside(tree)})
    inner_names = {name for name in parents if not is_subject(name)}
    if len(inner_names) < 2:
        return [outer]

    inner = _at_level(found, 2)
    if all(
        len(name) == 1 and all(n.startswith(name) for n in tree.folders) and not tree.loose for name, tree in folders
    ):
        return [inner]  # An index by first letter.
    # `site/class` and `class/site` look alike, so only their names can tell them apart.
    crossed = sum(parents[name] > max(1, len(names) / 2) for name in inner_names) > len(inner_names) / 2
    if crossed and all(is_storage(name) or is_subject(name) for name in names):
        return [inner]
    # Years and takes are numbered, but only classes are numbered from 0.
    dated = is_series(inner_names) and not is_series(names) and "0" not in inner_names
    if outer.objections or (crossed and not dated):
        (inner if outer.objections else outer).objections.append("The classes could be the outer or the inner folders.")
        inner.objections = inner.objections or ["The same folders recur within the outer ones."]
        return [outer, inner]
    return [outer]


def _at_level(found: layout.Layout, level: int) -> Reading:
    number = str(level) if level > 1 else ""
    reading = Reading(f"the folders' names{number and f' at level {level}'}", f"add --label-column folder{number}")
    trained = {name.casefold() for split, tree in found.parts if split == "train" for name in tree.folders}
    within: dict[str, str | None] = {}
    for split, tree in found.parts:
        if labels := layout.numbered(tree):
            reading.labels = "the first part of each file's name"
            reading.items |= {p: Item(p, spelled(c), split or "train") for p, c in zip(tree.loose, labels, strict=True)}
        folders = list(tree.folders.items())
        # Loaders that need a class folder make people put unlabelled test images in one, such as `test/unknown`.
        if (
            split == "test"
            and trained
            and len(folders) == 1
            and spelled(folders[0][0]).casefold() not in map(spelled, trained)
        ):
            continue
        for _ in range(level - 1):
            folders = [pair for _, outer in folders for pair in _inside(outer)]
        for name, inner in folders:
            label = spelled(name)
            reading.items |= {path: Item(path, label, split or "train") for path in inner.paths}
            within |= {} if split else {path: _split_in(path.split("/")[tree.depth + 1 : -1]) for path in inner.paths}
    if {"train"} < set(within.values()) <= set(SPLITS):  # As in `cat/train` and `cat/test`.
        reading.items = {path: item._replace(split=str(within[path])) for path, item in reading.items.items()}
    if any(split for split, _ in found.parts) or any(item.split != "train" for item in reading.items.values()):
        reading.splits = "the folders"
    return reading


def _split_in(folders: list[str]) -> str | None:
    return next(filter(None, map(split_named, folders)), None)


def _inside(tree: Tree) -> list[tuple[str, Tree]]:
    """The folders within a folder, seen through those such as `images` and `train`."""
    pairs = tree.folders.items()
    return [
        pair
        for name, inner in pairs
        for pair in (_inside(inner) if is_storage(name) or split_named(name) else [(name, inner)])
    ]


def _doubts(reading: Reading, evidence: Evidence, folders: list[tuple[str, Tree]]) -> list[str]:
    """The signs that these folders are no classes."""
    names = {name for name, _ in folders}
    trained = {item.label.casefold() for item in reading.items.values() if item.split == "train"}
    held = {item.label.casefold() for item in reading.items.values() if item.split != "train"}
    largest, tree = max(folders, key=lambda pair: len(pair[1].paths))
    stores = [
        name for name, tree in folders if is_storage(name) or (tree.folders and words(name).startswith("images "))
    ]

    if stores and (len(stores) > len(folders) / 2 or len(names) < 5 or largest in stores):
        return [f"{stores[0]} is named like a store of files, not like a class."]
    if len(names) > 1 and all(map(is_subject, names)):
        return ["The folders are named like patients or recordings, not like classes."]
    if trained and held and trained.isdisjoint(held):
        return ["The splits have no class in common."]
    if len(names) > 1 and len(tree.folders) > 1 and len(tree.paths) - len(tree.loose) > 0.9 * len(reading.items):
        return [f"Nearly all images lie in the folders within {tree.place}. Give its path to use it alone."]
    lettered = len({re.sub(r" [a-z]$", "", words(name)) for name in names}) == 1
    if evidence.unread and (lettered or is_series(names)):
        return ["The folders' names say little, and there are files that may hold the labels."]
    return []
