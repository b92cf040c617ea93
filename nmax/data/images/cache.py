"""Decodes a listing's images once, into a file of uint8 pixels that later runs map into memory."""

import contextlib
import hashlib
import itertools
import math
import mmap
import os
import shutil
import zipfile
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from nmax.data.images import copies, decode, formats, neighbours, tones
from nmax.data.images import signatures as signing
from nmax.data.images.framing import Framing
from nmax.data.listing import Listing
from nmax.system import cache, console, storage
from nmax.system.errors import UserError

FORMAT = 2
WORKERS = min(os.cpu_count() or 1, 16)
INDEX = "index.npz"
WORTH_CACHING = 1000
"""Fewer arrays than this are searched for copies again each time."""

Index = dict[str, np.ndarray]


class PixelFile:
    """Square RGB images in a file, indexed like an array. Only the rows asked for are ever held in memory."""

    def __init__(self, path: Path, count: int, side: int) -> None:
        self.shape = (count, side, side, 3)
        self._descriptor = os.open(path, os.O_RDONLY)  # Keeps the pixels, should another command delete the file.

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        with mmap.mmap(self._descriptor, math.prod(self.shape), access=mmap.ACCESS_READ) as mapped:
            return np.frombuffer(mapped, np.uint8).reshape(self.shape).take(rows, axis=0)

    def __del__(self, close: Callable[[int], None] = os.close) -> None:
        close(self._descriptor)


Pixels = PixelFile | np.ndarray


@dataclass(frozen=True)
class Decoded:
    """For each item of a listing: its pixels, a digest of its content, its copies and its width and height."""

    pixels: Pixels
    digests: np.ndarray
    signatures: np.ndarray
    """A row of bytes, by which `copies.seen` knows the image's copies. It does not depend on the framing."""
    copies: copies.Copies
    sizes: np.ndarray
    errors: dict[int, str]


class _Image(NamedTuple):
    pixels: np.ndarray
    digest: int
    size: tuple[int, int]
    thumbnail: np.ndarray
    pixel_digest: int


def in_parallel[T, R](function: Callable[[T], R], inputs: Iterable[T], ahead: int = 256) -> Iterator[R]:
    """`map` on a thread a core, holding a bounded number of results. Pillow decodes without the interpreter's lock."""
    with ThreadPoolExecutor(WORKERS) as pool:
        for chunk in itertools.batched(inputs, ahead, strict=False):
            yield from pool.map(function, chunk)


def content_digest(content: bytes) -> int:
    return int.from_bytes(hashlib.sha256(content).digest()[:8])


def paths(listing: Listing) -> list[str]:
    root = os.path.abspath(listing.root)
    return [os.path.join(root, item.path) for item in listing.items]


def load(listing: Listing, framing: Framing) -> Decoded:
    pixels, index = _from_files(listing, framing) if listing.arrays is None else _from_arrays(listing, framing)
    signatures, links = index["signatures"], neighbours.Links(*(index[name] for name in neighbours.Links._fields))
    numbers: dict[str, int] = {}
    labels = np.array([numbers.setdefault(item.label, len(numbers)) for item in listing.items])
    found = copies.find(signatures, links, labels)
    signatures[:, signing.REACH] = found.reach if _is_searched(listing) else found.reach // 4  # No links, no evidence.
    errors = dict(zip(index["failed"].tolist(), index["errors"].tolist(), strict=True))
    return Decoded(pixels, index["digests"], signatures, found, index["sizes"], errors)


def is_plain(images: np.ndarray) -> bool:
    """Whether arrays are 8-bit RGB as they stand."""
    return bool(images.dtype == np.uint8 and images.shape[-1] == 3)


def samples_of(image: np.ndarray) -> tones.Samples:
    return Image.fromarray(image) if image.dtype == np.uint8 else image


def frame_array(image: np.ndarray, framing: Framing) -> np.ndarray:
    """The stored pixels of one image from `as_pixels`."""
    if framing.windows is None:
        image = _by_type(image)
    return framing.apply(framing.shown(samples_of(image)))


def _by_type(image: np.ndarray) -> np.ndarray:
    """An array in 8-bit RGB, scaled from its type's range and on white. Digests are of this, whatever the framing."""
    if image.dtype == np.uint16:
        image = np.rint(image * np.float32(255 / 65535)).astype(np.uint8)
    if image.shape[-1] == 4:
        image = 255 - np.rint((255 - image[..., :3]) * (image[..., 3:] / np.float32(255))).astype(np.uint8)
    return image


def _is_searched(listing: Listing) -> bool:
    """Arrays smaller than a thumbnail all look alike, and a published set of them keeps its comparable splits."""
    return listing.arrays is None or (min(listing.arrays.shape[1:3]) >= signing.SIDE and not listing.class_names)


def _from_arrays(listing: Listing, framing: Framing) -> tuple[Pixels, Index]:
    images, search = np.asarray(listing.arrays), _is_searched(listing)
    digests = exact = np.array([content_digest(_by_type(image).tobytes()) for image in images], np.uint64)
    if not is_plain(images):
        exact = np.array([content_digest(image.tobytes()) for image in images], np.uint64)

    def searched() -> Index:
        thumbnails = np.stack([signing.thumbnail(tones.shown_alone(samples_of(image))) for image in images])
        return _searched(thumbnails, exact, search)

    index = None
    if len(images) >= WORTH_CACHING:
        name = storage.digest(FORMAT, images.shape, search, content_digest(exact.tobytes()))
        with contextlib.suppress(UserError, OSError), cache.entry("pixels", name) as folder:  # Arrays need no cache.
            index = _stored(folder) or _store(folder, searched())
    index = (index or searched()) | {"digests": digests, "failed": np.zeros(0, int), "errors": np.zeros(0, str)}
    index["sizes"] = np.broadcast_to(images.shape[2:0:-1], (len(images), 2))
    if is_plain(images) and images.shape[1:3] == (framing.side, framing.side):
        return images, index
    return np.stack(list(in_parallel(lambda image: frame_array(image, framing), images))), index


def _from_files(listing: Listing, framing: Framing) -> tuple[Pixels, Index]:
    files = paths(listing)
    # Changed files get an entry of their own, since Windows cannot replace one that another run has open.
    name = storage.digest(FORMAT, framing, _decoders(), [(path, storage.stamp(path)) for path in files])
    with cache.entry("pixels", name) as folder:
        file, index = folder / "pixels", _stored(folder)
        if not index or index["stamp"] != storage.digest(storage.stamp(file)):
            shutil.rmtree(folder, ignore_errors=True)
            index = _store(folder, _build(file, files, framing))
        return PixelFile(file, len(files), framing.side), index


def _decoders() -> object:
    """What was unreadable may become readable when these change."""
    return Image.__version__, find_spec("pillow_heif") is not None


def _stored(folder: Path) -> Index | None:
    """An entry's index, unless it is missing or damaged. It is written last, so it vouches for the rest."""
    try:
        with (folder / INDEX).open("rb") as opened:
            return dict(np.load(opened))
    except (OSError, ValueError, EOFError, zipfile.BadZipFile):
        return None


def _store(folder: Path, index: Index) -> Index:
    folder.mkdir(exist_ok=True)
    np.savez(folder / INDEX, **index)  # type: ignore[arg-type]
    return index


def _searched(thumbnails: np.ndarray, pixel_digests: np.ndarray, search: bool = True) -> Index:
    signatures = signing.signed(thumbnails, pixel_digests)
    return {"signatures": signatures, **neighbours.links(signatures if search else signatures[:0])._asdict()}


def _read(path: str, framing: Framing) -> _Image | str:
    try:
        content = decode.read_bytes(path)
        samples, size = decode.decode(content, framing)
        digest, pixels = content_digest(content), framing.apply(framing.shown(samples))
        jpeg = content.startswith(formats.JPEG)
        factor = decode.reduction(None, *size) if jpeg else 1
        if factor != decode.reduction(framing, *size) if jpeg else framing.windows is None:
            samples = decode.decode(content).samples  # Else the splits would depend on the size.
        picture = tones.shown_alone(samples)
    except (formats.UnreadableError, ValueError) as error:  # Pillow reads some modes that it cannot convert.
        return str(error)
    whole = samples if isinstance(samples, np.ndarray) else picture
    exact = digest if factor > 1 else content_digest(whole.tobytes())
    return _Image(pixels, digest, size, signing.thumbnail(picture), exact)


def _build(file: Path, files: list[str], framing: Framing) -> Index:
    count, errors = len(files), {}
    digests, exact = np.arange(count, dtype=np.uint64), np.arange(count, dtype=np.uint64)
    sizes, thumbnails = np.zeros((count, 2), int), np.zeros((count, signing.SIDE, signing.SIDE, 3), np.uint8)
    file.parent.mkdir(exist_ok=True)
    try:
        with file.open("wb") as out, console.bar("Decoding", count) as show:
            for i, image in enumerate(in_parallel(lambda path: _read(path, framing), files)):
                if isinstance(image, str):
                    errors[i] = image
                    out.write(bytes(3 * framing.side**2))
                else:
                    digests[i], sizes[i], thumbnails[i], exact[i] = image[1:]
                    out.write(image.pixels.data)
                show(i + 1, f"{i + 1:,} of {count:,} images")
    except BaseException:
        shutil.rmtree(file.parent, ignore_errors=True)  # A full disk gets its room back.
        raise
    return _searched(thumbnails, exact) | {
        "stamp": np.array(storage.digest(storage.stamp(file))),
        "digests": digests,
        "sizes": sizes,
        "failed": np.array(list(errors), int),
        "errors": np.array(list(errors.values()), str),
    }
