"""Finds the images below a folder, and arranges them as a tree."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

from nmax.data.images.decode import header_size, named_like_a_photo

SYSTEM_FOLDERS = {"__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN", "System Volume Information"}
RUN_FILES = ("config.json", "splits.csv")
"""A folder with both is a run, whose tables and charts are no data."""


def find_images(root: str | Path, ignored: Counter[str] | None = None, others: list[str] | None = None) -> list[str]:
    """The images below `root`, as sorted relative paths. Other files are counted in `ignored`, and join `others`."""
    ignored, others = Counter() if ignored is None else ignored, [] if others is None else others

    def walk(folder: str, prefix: str, above: tuple[str, ...]) -> Iterator[str]:
        """`above` are the real paths of the folders on the way here, and last that of `folder`."""
        with os.scandir(folder) as entries:
            for entry in entries:
                if entry.name.startswith(".") or entry.name in SYSTEM_FOLDERS:
                    ignored["hidden"] += 1
                elif os.path.isdir(entry) if entry.is_symlink() else entry.is_dir():  # `is_dir` raises on a loop.
                    real = os.path.realpath(entry) if entry.is_symlink() else os.path.join(above[-1], entry.name)
                    leads_back = entry.is_symlink() and any(Path(seen).is_relative_to(real) for seen in above)
                    if not leads_back and not _is_run(real):
                        yield from walk(entry.path, f"{prefix}{entry.name}/", (*above, real))
                elif named_like_a_photo(entry.name) or header_size(entry.path):
                    yield prefix + entry.name
                else:
                    ignored[os.path.splitext(entry.name)[1].lower() or "no suffix"] += 1
                    others.append(prefix + entry.name)

    return sorted(walk(os.fspath(root), "", (os.path.realpath(root),)))


def _is_run(folder: str) -> bool:
    return all(os.path.isfile(os.path.join(folder, name)) for name in RUN_FILES)


class Tree:
    """Image paths, seen from the folder that their first `depth` parts name."""

    def __init__(self, paths: list[str], depth: int = 0) -> None:
        self.paths, self.depth = paths, depth
        self.loose: list[str] = []
        below: dict[str, list[str]] = defaultdict(list)
        for path in paths:
            name, *rest = path.split("/", depth + 1)[depth:]
            (below[name] if rest else self.loose).append(path)
        self.folders: dict[str, Tree] = {name: Tree(inside, depth + 1) for name, inside in below.items()}

    @property
    def place(self) -> str:
        """The folder's own path."""
        return "/".join(self.paths[0].split("/")[: self.depth])
