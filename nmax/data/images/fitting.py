"""Measures, on a sample of a data set, how its deep and transparent images are best shown."""

import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nmax.data.images import cache, decode, formats, tones
from nmax.data.images.framing import Framing
from nmax.data.listing import Listing
from nmax.system import storage

SAMPLE = 128
GAP = 4
"""Images this many times brighter than the rest, with none between, have another depth."""


class _Deep(NamedTuple):
    level: float
    low: float
    high: float
    label: str


def fitted(listing: Listing, side: int, fit: str = "crop", kernel: str = "bilinear") -> Framing:
    """The framing of a new run. Its images share windows and a ground, so that they keep their relative brightness."""
    plain = Framing(side, fit, kernel, windows=())
    paths = cache.paths(listing)

    def measured(row: int) -> tuple[str, _Deep | None, float | None]:
        samples = _special(paths[row]) if listing.arrays is None else cache.samples_of(listing.arrays[row])
        if not isinstance(samples, np.ndarray):
            return "", None, None if samples is None else tones.ink(samples)
        deep = _Deep(tones.level(samples), *tones.extent(samples), listing.items[row].label)
        return tones.kind(samples), deep, tones.ink(samples)

    if listing.arrays is None:
        rows = list(_sample(paths))
    elif cache.is_plain(listing.arrays):
        return plain
    else:
        rows = np.argsort([zlib.crc32(image.tobytes()) for image in listing.arrays])[:SAMPLE].tolist()
    found = list(cache.in_parallel(measured, rows))
    windows = [
        window
        for kind in tones.WHITES
        for window in _windows(kind, sorted(deep for its, deep, _ in found if deep and its == kind))
    ]
    return replace(plain, windows=tuple(windows), ground=tones.ground_for([i for *_, i in found if i is not None]))


def _sample(paths: list[str]) -> Iterator[int]:
    """Rows spread over the files' sizes, which tell depths and formats apart. Content settles ties, and never names."""
    by_size = defaultdict(list)
    sizes = [storage.stamp(path)[0] for path in paths]
    for row, size in enumerate(sizes):
        by_size[size].append(row)
    places = np.linspace(0, len(paths) - 1, min(SAMPLE, len(paths))).round().astype(int)
    for size, count in Counter(np.sort(sizes)[places].tolist()).items():
        rows = by_size[size]
        yield from rows if len(rows) == count else sorted(rows, key=lambda row: _middle(paths[row], size))[:count]


def _middle(path: str, size: int) -> int:
    if not size:  # A pipe has no size, and opening it would wait.
        return 0
    try:
        with open(path, "rb") as file:
            file.seek(max(0, size // 2 - 4096))
            return zlib.crc32(file.read(8192))
    except OSError:
        return 0


def _special(path: str) -> tones.Samples | None:
    """A file's samples, unless its header shows an ordinary photo."""
    try:
        if not decode.header_size(path):
            return None
        with open(path, "rb") as file:
            image = formats.opened(file)
            if not (decode.is_deep(image) or decode.is_halved(image) or image.has_transparency_data):
                return None
        return decode.decode(decode.read_bytes(path)).samples
    except (formats.UnreadableError, *decode.PAST_PILLOWS_LIMIT):  # The decoding of every image reports faults.
        return None


def _windows(kind: str, images: list[_Deep]) -> Iterator[tones.Window]:
    """A window for each depth among `images`, which are in order of their level."""
    start = 0
    for end in range(1, len(images) + 1):
        ceiling = tones.LARGEST
        if end < len(images):
            below, above = images[end - 1].level, images[end].level
            if not 0 < GAP * below <= above or _parts_classes(images, end):
                continue
            ceiling = (below * above) ** 0.5
        depth, start = images[start:end], end
        yield tones.covering(kind, min(i.low for i in depth), max(i.high for i in depth), ceiling)


def _parts_classes(images: list[_Deep], cut: int) -> bool:
    """Whether brightness tells the classes apart here. Separate windows would then hide what is to be learned."""
    dim, every = Counter(image.label for image in images[:cut]), Counter(image.label for image in images)
    return bool(np.ptp([dim[label] / count for label, count in every.items()]) > 0.5)
