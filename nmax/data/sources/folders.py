"""Reads class folders, with or without split folders around them."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from pathlib import Path

from nmax.data.images.decode import header_size, named_like_a_photo
from nmax.data.listing import UNLABELLED, Item, Listing, spelled, split_named
from nmax.system.errors import UserError, require

SYSTEM_FOLDERS = {"__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN", "System Volume Information"}
NUMBERED = re.compile(r"(.*[^\W\d])\.\d+\.\w+")
"""Kaggle's `cat.17.jpg`, which carries its class in its name."""
LAYOUT = "Put each class in a folder of its own, or train on a CSV file of file names and labels."


class NoClassesError(UserError):
    """No folder or file name says what the images are."""


def find_images(root: str | Path, ignored: Counter[str] | None = None) -> list[str]:
    """The images below `root`, as sorted relative paths. Other files are counted in `ignored`, by suffix."""
    return sorted(_walk(os.fspath(root), "", Counter() if ignored is None else ignored, frozenset()))


def _walk(folder: str, prefix: str, ignored: Counter[str], above: frozenset[str]) -> Iterator[str]:
    real = os.path.realpath(folder)
    if real in above:  # A link back to a parent.
        return
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.name.startswith(".") or entry.name in SYSTEM_FOLDERS:
                ignored["hidden"] += 1
            elif entry.is_dir():
                yield from _walk(entry.path, f"{prefix}{entry.name}/", ignored, above | {real})
            elif named_like_a_photo(entry.name) or header_size(entry.path):
                yield prefix + entry.name
            else:
                ignored[os.path.splitext(entry.name)[1].lower() or "no suffix"] += 1


class Tree:
    """Image paths, seen from the folder that their first `depth` parts name."""

    def __init__(self, paths: list[str], depth: int = 0) -> None:
        self.paths = paths
        self.loose: list[str] = []
        self.depth = depth
        self._below: dict[str, list[str]] = defaultdict(list)
        for path in paths:
            name, *rest = path.split("/", depth + 1)[depth:]
            (self._below[name] if rest else self.loose).append(path)

    @property
    def names(self) -> list[str]:
        return list(self._below)

    def __getitem__(self, name: str) -> "Tree":
        return Tree(self._below[name], self.depth + 1)


def read(root: Path, shown: str, known_classes: Collection[str] = ()) -> Listing:
    """List the labelled images of a folder. `known_classes` are never taken for anything but classes."""
    listing = Listing(str(root), shown, [])
    tree = Tree(find_images(root, listing.ignored))
    require(tree.paths, f"There are no images in {shown}. {LAYOUT}")
    known = {name.casefold() for name in known_classes}
    while len(tree.names) == 1 and spelled(tree.names[0]).casefold() not in known and not split_named(tree.names[0]):
        inner = tree[tree.names[0]]
        if not inner.names and not _numbered(inner):
            break
        listing.unlabelled += tree.loose
        tree = inner

    roles = {name: None if spelled(name).casefold() in known else split_named(name) for name in tree.names}
    if not _has_splits(tree, roles, shown):
        if not _add_classes(listing, tree, "train"):
            raise NoClassesError(f"The images in {shown} are not in class folders. {LAYOUT}")
        return listing

    listing.unlabelled += tree.loose
    for name, split in roles.items():
        part = tree[name]
        while len(part.names) == 1 and not part.loose and _is_wrapper(part, split):
            part = part[part.names[0]]
        if split in (None, UNLABELLED) or not _add_classes(listing, part, str(split)):
            require(
                split not in ("train", "val"),
                f"{os.path.join(shown, name)} holds images but no class folders, so they have no labels. {LAYOUT}",
            )
            listing.unlabelled += part.paths
    return listing


def _has_splits(tree: Tree, roles: dict[str, str | None], shown: str) -> bool:
    """Whether the top folders are splits. `train` beside `car` and `plane` is a class."""
    splits = [name for name, role in roles.items() if role]
    if not splits or len(splits) == len(roles):
        return bool(splits)
    nested = [name for name in splits if tree[name].names or _numbered(tree[name])]
    require(
        len(splits) > 1 or not nested or len(tree[nested[0]].names) < 2,
        f"{os.path.join(shown, splits[0])} could be a split or a class, because the folders beside it are no splits. "
        "Give its path to use it alone, or rename it if it is a class.",
    )
    return len(splits) > 1 and bool(nested)


def _is_wrapper(part: Tree, split: str | None) -> bool:
    """Whether the only folder in a split is no class, as in `seg_train/seg_train` or `train/images`."""
    name = part.names[0]
    return name.casefold() == "images" or split_named(name) == split


def _numbered(tree: Tree) -> list[str]:
    """The classes that the names of a flat folder's files give, if they all give one."""
    matches = [NUMBERED.fullmatch(path.rpartition("/")[2]) for path in tree.loose]
    labels = [match[1] for match in matches if match]
    return labels if not tree.names and len(labels) == len(matches) and len(set(labels)) > 1 else []


def _add_classes(listing: Listing, tree: Tree, split: str) -> bool:
    if labels := _numbered(tree):
        listing.items += [Item(path, spelled(label), split) for path, label in zip(tree.loose, labels, strict=True)]
    elif tree.names:
        for name in tree.names:
            label = spelled(name)
            listing.items += [Item(path, label, split) for path in tree[name].paths]
        listing.unlabelled += tree.loose
    return bool(labels or tree.names)
