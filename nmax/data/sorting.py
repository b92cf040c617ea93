"""Copies images into a folder for each class."""

import itertools
import os
import re
from collections.abc import Iterable
from pathlib import Path

from nmax.system import storage
from nmax.system.errors import require

DECLINED = "(declined)"
"""The folder of the images that have no class."""


def copy_into(folder: str | os.PathLike[str], images: Iterable[tuple[Path, str | None]]) -> int:
    """Replaces nothing: a name that is taken gets a suffix. Gives how many images were not there already."""
    root, copied = Path(folder).expanduser(), 0
    require(not root.is_file(), f"--sort-into {root} is a file. Name a folder.")
    for file, label in images:
        home, content = root / (DECLINED if label is None else _folder_name(label)), file.read_bytes()
        home.mkdir(parents=True, exist_ok=True)
        others = (f"{file.stem}-{storage.digest(str(file), i)[:6]}{file.suffix}" for i in itertools.count())
        for target in (home / name for name in itertools.chain([file.name], others)):
            if not os.path.lexists(target):
                storage.write(target, content)
                copied += 1
            if target.is_file() and target.read_bytes() == content:
                break
    return copied


def _folder_name(label: str) -> str:
    """A class's name may hold anything, such as `../` or `AC/DC`, and must stay one folder of its own."""
    name = re.sub(r'[\x00-\x1f<>:"/\\|?*]|^[. ]|[. ]$', "_", label)[:60]
    return name if name == label != DECLINED else f"{name}-{storage.digest(label)[:6]}"
