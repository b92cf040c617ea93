"""Finds the image that a cell of a label file names, in a time that does not grow with the number of images."""

import functools
import os
import posixpath
import re
import urllib.parse
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from nmax.data.images.decode import header_size, named_like_a_photo
from nmax.data.listing import spelled, split_named
from nmax.data.sources.names import folder_split, loosely, split_within

UPLOAD_PREFIX = re.compile(r"(?<![^/])[0-9a-f]{8}(-[0-9a-f-]{27})?[-_](?=[^/]+$)")
"""Labelling tools put a random id before the name of each upload."""
ELSEWHERE = re.compile(r"/|\w+:/")
"""Starts a path on another machine, or a web address."""
LONGEST_PATH = 4096


class Files:
    """The images below `root`, found by any end of their path, with or without the suffix."""

    def __init__(self, root: Path, paths: list[str]) -> None:
        self.root, self.paths = root, paths
        self._exact = set(paths)
        self._marked: dict[tuple[str, ...], dict[str, list[str]]] = {}

    @functools.cached_property
    def _by_end(self) -> dict[str, list[str]]:
        """Each path under all its ends, less the suffix. The whole of it is also there with a leading slash."""
        index = defaultdict(list)
        for path in self.paths:
            *folders, name = spelled(path).casefold().split("/")
            parts = ["", *folders, loosely(posixpath.splitext(name)[0])]
            for start in range(len(parts)):
                index["/".join(parts[start:])].append(path)
        return dict(index)

    @functools.cached_property
    def _folders(self) -> set[str]:
        return {name for folder in set(map(posixpath.dirname, self.paths)) for name in folder.casefold().split("/")}

    def find(self, cell: str, near: str = "", hints: Iterable[str] = ()) -> list[str]:
        """The files that a cell names best: none, one, or several if it is ambiguous.

        Among several, those below the folder `near` win, and then those whose folder or split is one of `hints`.
        """
        wanted = cell.replace("\\", "/").removeprefix("./")
        if not wanted or len(wanted) > LONGEST_PATH:
            return []
        for path in (f"{near}/{wanted}", wanted) if "/" in wanted or not near else (f"{near}/{wanted}",):
            if path in self._exact:
                return [path]
        if "/" in wanted and os.path.isfile(full := os.path.normpath(os.path.join(self.root, near, wanted))):
            path = Path(os.path.relpath(full, self.root)).as_posix()
            if path in self._exact or (path.startswith("../") and (named_like_a_photo(path) or header_size(full))):
                return [path]
        found = self._by_name(wanted, near, hints)
        if not found and (plain := UPLOAD_PREFIX.sub("", _unquoted(wanted))) != wanted:
            return self._by_name(plain, near, hints)
        return found

    def _by_name(self, wanted: str, near: str, hints: Iterable[str]) -> list[str]:
        *folders, name = wanted.casefold().split("/")
        for stem, suffix in ((name, ""), posixpath.splitext(name)):
            end = self._longest_end(folders, loosely(stem), bool(ELSEWHERE.match(wanted)))
            key: tuple[str, ...] = (end,)
            found = self._by_end.get(end, [])
            if suffix:
                key, found = self._narrowed(key, found, f"suffix {suffix}")
            if len(found) > 1:
                marks = [f"below {near}", f"name {wanted.rpartition('/')[2]}"]
                for mark in marks + [f"in {split_within(hint) or loosely(hint)}" for hint in hints]:
                    narrowed = self._narrowed(key, found, mark)
                    key, found = narrowed if narrowed[1] else (key, found)
            if found:
                return found
        return []

    def _longest_end(self, folders: list[str], stem: str, elsewhere: bool) -> str:
        """The cell's folders must agree with the image's, as far as they are ones that this data has or could have."""
        ends = ["/".join([*folders[start:], stem]) for start in range(len(folders) + 1)]
        start = next((start for start, end in enumerate(ends) if end in self._by_end), 0)
        if not start:
            return ends[0]
        dropped, bare = folders[start - 1], start == len(folders)
        ours = split_named(dropped) or (dropped in self._folders and (bare or not elsewhere))
        return f"/{ends[start]}" if ours or (bare and not elsewhere) else ends[start]

    def _narrowed(self, key: tuple[str, ...], found: list[str], mark: str) -> tuple[tuple[str, ...], list[str]]:
        """Those of `found` that bear a mark. Long lists are sorted by mark once, or a shared name would be slow."""
        if len(found) < 2:
            return key, [path for path in found if mark in _marks(path)]
        if key not in self._marked:
            self._marked[key] = defaultdict(list)
            for path in found:
                for borne in _marks(path):
                    self._marked[key][borne].append(path)
        return (*key, mark), self._marked[key].get(mark, [])


def _marks(path: str) -> set[str]:
    folder, _, name = spelled(path).rpartition("/")
    stem, suffix = posixpath.splitext(name)
    return {f"suffix {suffix.casefold()}", f"name {name}", f"name {stem}", *_folder_marks(folder)}


@functools.lru_cache(maxsize=1024)
def _folder_marks(folder: str) -> list[str]:
    parts = folder.split("/") if folder else []
    below = [f"below {'/'.join(parts[:end])}" for end in range(1, len(parts) + 1)]
    return [*below, *(f"in {loosely(part)}" for part in parts), f"in {folder_split(folder + '/')}"]


def _unquoted(address: str) -> str:
    """The path in a web address, whether it comes before the query or, as in `?d=photos/1.jpg`, within it."""
    path, _, query = urllib.parse.unquote(address).partition("?")
    return f"/{query.rpartition('=')[2]}" if query and not named_like_a_photo(path) else path
