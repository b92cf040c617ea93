"""Decodes a listing's images once, into a file of uint8 pixels that later runs map into memory."""

import hashlib
import itertools
import math
import mmap
import os
import zipfile
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from nmax.data.images import copies
from nmax.data.images.decode import UnreadableError, decode, read_bytes
from nmax.data.images.framing import Framing
from nmax.data.listing import Listing
from nmax.system import cache, console, storage

FORMAT = 1
WORKERS = min(os.cpu_count() or 1, 16)


class PixelFile:
    """Square RGB images in a file, indexed like an array. Only the rows asked for are ever held in memory."""

    def __init__(self, path: Path, count: int, side: int) -> None:
        self.shape = (count, side, side, 3)
        self._descriptor = os.open(path, os.O_RDONLY)  # Keeps this version, should another command replace the file.

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        with mmap.mmap(self._descriptor, math.prod(self.shape), access=mmap.ACCESS_READ) as mapped:
            return np.frombuffer(mapped, np.uint8).reshape(self.shape).take(rows, axis=0)

    def __del__(self, close: Callable[[int], None] = os.close) -> None:
        close(self._descriptor)


Pixels = PixelFile | np.ndarray


@dataclass(frozen=True)
class Decoded:
    """For each item of a listing: its pixels, a digest of its content, its copies' group and its width and height."""

    pixels: Pixels
    digests: np.ndarray
    groups: np.ndarray
    sizes: np.ndarray
    errors: dict[int, str]


class _Image(NamedTuple):
    pixels: np.ndarray
    thumbnail: np.ndarray
    digest: int
    size: tuple[int, int]


def in_parallel[T, R](function: Callable[[T], R], inputs: Iterable[T], ahead: int = 256) -> Iterator[R]:
    """`map` on a thread a core, holding a bounded number of results. Pillow decodes without the interpreter's lock."""
    remaining = iter(inputs)
    with ThreadPoolExecutor(WORKERS) as pool:
        while chunk := list(itertools.islice(remaining, ahead)):
            yield from pool.map(function, chunk)


def content_digest(content: bytes) -> int:
    return int.from_bytes(hashlib.sha256(content).digest()[:8])


def load(listing: Listing, framing: Framing) -> Decoded:
    if listing.arrays is not None:
        return _from_arrays(listing.arrays, framing)
    root = os.path.abspath(listing.root)
    paths = [os.path.join(root, item.path) for item in listing.items]
    state = storage.digest([(path, storage.stamp(path)) for path in paths])
    file = cache.folder("pixels") / storage.digest(FORMAT, root, framing, listing.limited)
    with storage.locked(file.with_suffix(".lock")):
        index = _valid_index(file, state) or _build(file, state, paths, framing)
        errors = dict(zip(index["failed"].tolist(), index["errors"].tolist(), strict=True))
        pixels = PixelFile(file, len(paths), framing.side)
    return Decoded(pixels, index["digests"], index["groups"], index["sizes"], errors)


def frame_arrays(images: np.ndarray, framing: Framing) -> np.ndarray:
    if images.shape[1:3] == (framing.side, framing.side):
        return images
    return np.stack(list(in_parallel(lambda image: framing.apply(Image.fromarray(image)), images)))


def _from_arrays(images: np.ndarray, framing: Framing) -> Decoded:
    digests = np.array([content_digest(image.tobytes()) for image in images], np.uint64)
    sizes = np.broadcast_to(images.shape[2:0:-1], (len(images), 2))
    return Decoded(frame_arrays(images, framing), digests, copies.groups([digests]), sizes, {})


def _valid_index(file: Path, state: str) -> dict[str, np.ndarray] | None:
    """The index, unless the user's files or the cache itself have changed since it was written."""
    try:
        with file.with_suffix(".npz").open("rb") as opened:
            index = dict(np.load(opened))
        return index if index["state"] == storage.digest(state, storage.stamp(file)) else None
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile):
        return None


def _read(path: str, framing: Framing) -> _Image | str:
    try:
        content = read_bytes(path)
        image, size = decode(content, framing)
    except UnreadableError as error:
        return str(error)
    thumbnail = np.asarray(image.resize((copies.THUMBNAIL,) * 2, Image.Resampling.BILINEAR, reducing_gap=4))
    return _Image(framing.apply(image), thumbnail, content_digest(content), size)


def _build(file: Path, state: str, paths: list[str], framing: Framing) -> dict[str, np.ndarray]:
    count, errors = len(paths), {}
    digests, stored = np.arange(count, dtype=np.uint64), np.arange(count, dtype=np.uint64)
    sizes, thumbnails = np.zeros((count, 2), int), np.zeros((count, copies.THUMBNAIL, copies.THUMBNAIL, 3), np.uint8)
    partial = file.with_suffix(storage.PARTIAL)
    try:
        with partial.open("wb") as out, console.bar("Decoding", count) as show:
            for i, image in enumerate(in_parallel(lambda path: _read(path, framing), paths)):
                if isinstance(image, str):
                    errors[i] = image
                    out.write(bytes(3 * framing.side**2))
                else:
                    thumbnails[i], digests[i], sizes[i] = image[1:]
                    stored[i] = content_digest(image.pixels.tobytes())
                    out.write(image.pixels.data)
                show(i + 1, f"{i + 1:,} of {count:,} images")
        partial.replace(file)
    finally:
        partial.unlink(missing_ok=True)
    good, groups = np.setdiff1d(np.arange(count), list(errors)), np.arange(count)
    groups[good] = good[copies.groups([digests[good], stored[good]], thumbnails[good])]
    index = {
        "state": np.array(storage.digest(state, storage.stamp(file))),
        "digests": digests,
        "groups": groups,
        "sizes": sizes,
        "failed": np.array(list(errors), int),
        "errors": np.array(list(errors.values()), str),
    }
    np.savez(file.with_suffix(".npz"), **index)  # type: ignore[arg-type]
    return index
