"""Checkpoints that survive a kill at any moment. Only this module knows Orbax.

A checkpoint is a folder of Orbax arrays with a manifest. The manifest is written last and holds the arrays' checksum,
so nothing depends on renaming a folder in one step, which mounted drives may not do.
"""

import contextlib
import json
import logging
import shutil
import threading
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp

from nmax.system import storage
from nmax.system.errors import UserError, first_line

MANIFEST = "manifest.json"

_orbax = threading.Lock()
"""Orbax numbers its operations with a counter that all threads share."""


class DamagedError(UserError):
    """A checkpoint does not hold what was written to it."""


def save(folder: Path, tree: Any, notes: Any = None) -> None:
    """Write the arrays of `tree`, which are on the host, with `notes` that JSON can hold."""
    arrays = _named(tree)
    # One flat array for each type: Orbax spends far longer on each array than on its bytes.
    joined = {
        dtype: np.concatenate([value.ravel() for value in arrays.values() if value.dtype.name == dtype])
        for dtype in {value.dtype.name for value in arrays.values()}
    }
    layout = [[name, value.dtype.name, value.shape] for name, value in arrays.items()]
    remove([folder])
    folder.mkdir(parents=True)
    try:
        with _checkpointer() as checkpointer:
            checkpointer.save(folder.absolute() / "arrays", args=ocp.args.PyTreeSave(joined))
        contents = {"layout": layout, "notes": notes}
        storage.write_json(folder / MANIFEST, {**contents, "checksum": _checksum(joined, contents)})
    except Exception as error:  # TensorStore reports a full disk as a ValueError.
        remove([folder])
        raise UserError(
            f"Could not write the checkpoint {folder} ({first_line(error)[:200]}). "
            "Earlier ones are intact: free some space and run the same command again."
        ) from error


def restore(folder: Path, like: Any) -> tuple[Any, Any]:
    """The tree that was saved, on the host, and its notes. It must have the names and shapes of `like`."""
    try:
        contents = json.loads((folder / MANIFEST).read_text("utf-8"))
        expected = contents.pop("checksum")
        wanted = {dtype: ocp.RestoreArgs(restore_type=np.ndarray) for _, dtype, _ in contents["layout"]}
        with _checkpointer() as checkpointer:
            joined = checkpointer.restore(
                folder.absolute() / "arrays", args=ocp.args.PyTreeRestore(restore_args=wanted)
            )
        if _checksum(joined, contents) != expected:
            raise ValueError("its checksum is wrong")
    except Exception as error:  # From JSON, Orbax or TensorStore.
        raise DamagedError(f"The checkpoint {folder} is damaged ({first_line(error)[:200]}).") from error

    arrays = {}
    for name, dtype, shape in contents["layout"]:
        values, joined[dtype] = np.split(joined[dtype], [int(np.prod(shape))])
        arrays[name] = values.reshape(shape)
    shapes = {name: leaf.shape for name, leaf in _paths(like)}
    if shapes != {name: value.shape for name, value in arrays.items()}:
        raise UserError(f"The checkpoint {folder} belongs to another model. Give the model that the run was made with.")
    return jax.tree.unflatten(jax.tree.structure(like), [arrays[name] for name in shapes]), contents["notes"]


def complete(parent: Path, kind: str) -> list[Path]:
    """The finished checkpoints of a kind, newest first."""
    return sorted((path.parent for path in parent.glob(f"{kind}-*/{MANIFEST}")), reverse=True)


def remove(folders: Iterable[Path]) -> None:
    for folder in folders:
        (folder / MANIFEST).unlink(missing_ok=True)
        shutil.rmtree(folder, ignore_errors=True)


@contextlib.contextmanager
def _checkpointer() -> Iterator[ocp.Checkpointer]:
    """One that acts for this process alone, since every process holds the whole state."""
    logging.getLogger("absl").setLevel(logging.CRITICAL)  # It logs the errors that it also raises.
    me = jax.process_index()
    alone = ocp.options.MultiprocessingOptions(me, {me}, f"process{me}")
    handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=alone, use_compression=False)
    with _orbax, ocp.Checkpointer(handler, multiprocessing_options=alone) as checkpointer:
        yield checkpointer


def _paths(tree: Any) -> list[tuple[str, Any]]:
    return [(jax.tree_util.keystr(path, simple=True, separator="/"), x) for path, x in jax.tree.leaves_with_path(tree)]


def _named(tree: Any) -> dict[str, np.ndarray]:
    return {name: np.asarray(leaf) for name, leaf in _paths(tree)}


def _checksum(joined: dict[str, np.ndarray], contents: Any) -> int:
    checksum = zlib.crc32(json.dumps(contents).encode())
    for dtype in sorted(joined):
        checksum = zlib.crc32(joined[dtype].view(np.uint8).data, checksum)
    return checksum
