"""Checkpoints that survive a kill at any moment. Only this module knows Orbax.

A checkpoint is an Orbax folder with a manifest in it. The manifest has the arrays' checksum, and is written last, once
they have been read back. So nothing depends on renaming a folder in one step, which mounted drives may not do.
"""

import contextlib
import json
import logging
import re
import shutil
import sys
import tempfile
import threading
import zlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp

from nmax.system import storage
from nmax.system.errors import UserError, first_line, require

MANIFEST = "manifest.json"
Arrays = Mapping[str, np.ndarray]
"""A tree's leaves, under paths such as `params/head/kernel`."""

_orbax = threading.Lock()
"""Orbax numbers its operations with a counter that all threads share."""


class DamagedError(UserError):
    """A checkpoint does not hold what was written to it."""


def save(folder: Path, tree: Any, notes: Any, *, packed: bool = False) -> None:
    """Write the arrays of `tree`, with `notes` that JSON can hold.

    A `packed` checkpoint has one flat array for each type, since Orbax spends far longer on an array than on its bytes.
    """
    tree, layout = jax.tree.map(np.asarray, tree), None
    if packed:
        arrays = named(tree)
        layout = [[name, value.dtype.name, value.shape] for name, value in arrays.items()]
        tree = {
            dtype: np.concatenate([value.ravel() for value in arrays.values() if value.dtype.name == dtype])
            for dtype in {value.dtype.name for value in arrays.values()}
        }
    contents = {"layout": layout, "notes": notes}
    expected = checksum(tree, contents)
    remove([folder])
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with _checkpointer() as checkpointer, _reachable(folder) as path:
            checkpointer.save(path, args=ocp.args.PyTreeSave(tree))
        del tree
        if checksum(read(folder), contents) != expected:
            raise ValueError("it reads back as something else")
        storage.write_json(folder / MANIFEST, {**contents, "checksum": expected})
    except Exception as error:  # TensorStore reports a full disk as a ValueError.
        remove([folder])
        raise UserError(
            f"Could not write the checkpoint {folder} ({first_line(error)[:200]}). "
            "Earlier ones are intact: free some space and run the same command again."
        ) from error


def load(folder: Path, inside: str = "") -> tuple[Arrays, Any]:
    """The arrays that were saved, and their notes. Orbax's files are `inside` the folder."""
    try:
        contents = json.loads((folder / MANIFEST).read_text("utf-8"))
        expected, tree = contents.pop("checksum"), read(folder / inside)
        if checksum(tree, contents) != expected:
            raise ValueError("its checksum is wrong")
    except Exception as error:  # From JSON, Orbax or TensorStore.
        raise DamagedError(f"The checkpoint {folder} is damaged ({first_line(error)[:200]}).") from error
    if contents["layout"] is None:
        return named(tree), contents["notes"]
    arrays = {}
    for name, dtype, shape in contents["layout"]:
        values, tree[dtype] = np.split(tree[dtype], [int(np.prod(shape))])
        arrays[name] = values.reshape(shape)
    return arrays, contents["notes"]


def restore(folder: Path, like: Any) -> tuple[Any, Any]:
    """The tree that was saved, on the host, and its notes. It must have the names and shapes of `like`."""
    arrays, notes = load(folder)
    return shaped(arrays, like, folder), notes


def shaped(arrays: Arrays, like: Any, folder: Path) -> Any:
    shapes = {name: leaf.shape for name, leaf in named(like).items()}
    require(
        shapes == {name: value.shape for name, value in arrays.items()},
        f"The checkpoint {folder} belongs to another model. Give the model that the run was made with.",
    )
    return jax.tree.unflatten(jax.tree.structure(like), [arrays[name] for name in shapes])


def complete(parent: Path, kind: str) -> list[Path]:
    """The finished checkpoints of a kind, newest first."""
    return sorted((path.parent for path in parent.glob(f"{kind}-*/{MANIFEST}")), reverse=True)


def remove(folders: Iterable[Path]) -> None:
    for folder in folders:
        (folder / MANIFEST).unlink(missing_ok=True)
        storage.remove_tree(folder)


def named(tree: Any) -> dict[str, Any]:
    return {jax.tree_util.keystr(path, simple=True, separator="/"): x for path, x in jax.tree.leaves_with_path(tree)}


def checksum(tree: Any, contents: Any) -> int:
    total = zlib.crc32(json.dumps(contents).encode())
    for leaf in jax.tree.leaves(tree):
        total = zlib.crc32(np.ravel(leaf).view(np.uint8).data, total)
    return total


def read(folder: Path) -> Any:
    with _checkpointer() as checkpointer, _reachable(folder) as path:
        return checkpointer.restore(path)


@contextlib.contextmanager
def _reachable(folder: Path) -> Iterator[Path]:
    """`folder` if Orbax can work there, or else a temporary stand-in for it.

    Orbax takes brackets and stars as patterns, its temporary names pass Windows's 260 characters, and some of macOS's
    drives refuse its syncs.
    """
    if sys.platform == "linux" and re.fullmatch(r"(?!.*\.__lock)[\w /.,=+@()-]+", str(folder.absolute())):
        yield folder.absolute()
        return
    with tempfile.TemporaryDirectory() as scratch:
        stand_in, exists = Path(scratch, "checkpoint"), folder.exists()
        if exists:
            shutil.copytree(folder, stand_in, copy_function=shutil.copyfile)
        yield stand_in
        if not exists:
            shutil.copytree(stand_in, folder, copy_function=shutil.copyfile)


@contextlib.contextmanager
def _checkpointer() -> Iterator[ocp.Checkpointer]:
    """One that acts for this process alone, since every process holds the whole state."""

    def is_news(record: logging.LogRecord) -> bool:  # Orbax logs the errors that it also raises.
        return record.levelno < logging.ERROR

    me, log = jax.process_index(), logging.getLogger("absl")
    alone = ocp.options.MultiprocessingOptions(me, {me}, f"process{me}")
    handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=alone, use_compression=False)
    with _orbax, ocp.Checkpointer(handler, multiprocessing_options=alone) as checkpointer:
        log.addFilter(is_news)
        try:
            yield checkpointer
        finally:
            log.removeFilter(is_news)
