"""Which folders only wrap the data, and which are its splits."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field

from nmax.data.listing import SPLITS, UNLABELLED, spelled, split_named
from nmax.data.sources.folders import Tree
from nmax.data.sources.names import is_storage, split_within, without_split

NUMBERED = re.compile(r"(.*[^\W\d])\.\d+\.\w+")
"""Kaggle's `cat.17.jpg`, which carries its class in its name."""


@dataclass
class Layout:
    """`parts` are the folders that hold the classes, each with its split, or an empty one if there are no splits."""

    parts: list[tuple[str, Tree]] = field(default_factory=list)
    undecided: str = ""
    """A folder that could be a split or a class."""

    @property
    def splits(self) -> dict[str, str]:
        return {path: split for split, tree in self.parts if split for path in tree.paths}


def find(images: list[str], known: Collection[str] = ()) -> Layout:
    """`known` classes are never taken for anything else."""
    classes = {name.casefold() for name in known}

    def is_class(name: str, parent: Tree) -> bool:
        """Even where `train` is a class, it is a split if it holds classes or has only splits beside it."""
        among_splits = len(parent.folders) > 1 and all(map(split_named, parent.folders))
        holds_classes = any(spelled(inner).casefold() in classes for inner in parent.folders[name].folders)
        return spelled(name).casefold() in classes and not (split_named(name) and (among_splits or holds_classes))

    def unwrapped(tree: Tree, within_split: bool) -> Tree:
        while len(tree.folders) == 1:
            ((name, inner),) = tree.folders.items()
            if is_class(name, tree) or (split_named(name) and not within_split):
                break
            if not (inner.folders or numbered(inner) or is_storage(name) or split_within(name)):
                break
            tree = inner
        return tree

    tree = unwrapped(Tree(images), within_split=False)
    free = {name: inner for name, inner in tree.folders.items() if not is_class(name, tree)}
    roles = {name: role for name in free if (role := split_named(name) or split_within(name))}
    plain = {name: role for name, role in roles.items() if split_named(name)}
    if "train" not in roles.values() or len(set(roles.values())) < 2:
        roles = plain
    nested = [name for name in roles if free[name].folders or numbered(free[name])]
    shared = {without_split(name) for name in roles}
    # `train` beside `car` and `plane` is a class, and so are `toy_train` and `test_tube`.
    if roles and (
        len(roles) == len(tree.folders)
        or (len(roles) > 1 and (nested or (len(shared) == 1 and shared != {""})))
        or set(plain.values()) >= set(SPLITS)
    ):
        parts = [(role, unwrapped(free[name], within_split=True)) for name, role in roles.items()]
        return Layout([(role, part) for role, part in parts if role != UNLABELLED])
    return Layout([("", tree)], next((free[name].place for name in nested if len(free[name].folders) > 1), ""))


def numbered(tree: Tree) -> list[str]:
    """The classes that the names of a flat folder's files give, if they all give one."""
    matches = [] if tree.folders else [NUMBERED.fullmatch(path.rpartition("/")[2]) for path in tree.loose]
    labels = [match[1] for match in matches if match]
    return labels if len(labels) == len(matches) and len(set(labels)) > 1 else []
