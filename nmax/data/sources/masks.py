"""Tells segmentation masks from the photos that they belong to."""

import bisect
import posixpath
import re
from collections import defaultdict
from pathlib import Path

from PIL import Image

from nmax.data.images import formats
from nmax.data.sources.names import is_storage, words

MASK = r"masks?|trimaps?|seg|segmentations?|segmaps?|annotations?|labels?|gt|ground ?truths?"
AFFIX = re.compile(rf"[ _.-]({MASK})([ _.-]?\d)?$|^({MASK})[ _.-]", re.IGNORECASE)
SAMPLE = 5
SHADES = 8
NEAR = 20


def find(root: Path, paths: list[str]) -> set[str]:
    """The images that share a photo's name, and show two of three signs.

    The signs are a name such as `masks/` or `1_mask.png`, a photo in a folder such as `images/`, and far fewer colours
    than the photo. One is too few: `mask/1.jpg` beside `no_mask/1.jpg` is a class.
    """
    kinds: dict[tuple[str, str, bool], dict[str, str]] = defaultdict(dict)
    for path in paths:
        folder, _, name = path.rpartition("/")
        stem, suffix = posixpath.splitext(name)
        bare, affixed = AFFIX.subn("", stem)
        kinds[folder, suffix, bool(affixed)][path] = bare
    named = {kind for kind in kinds if kind[2] or named_for_masks(kind[0])}
    stored = {kind for kind in kinds if kind not in named and any(map(is_storage, kind[0].split("/")))}
    if not named and len(stored) in (0, len(kinds)):
        return set()
    photos = defaultdict(list)
    for path, stem in sorted(pair for kind in kinds.keys() - named for pair in kinds[kind].items()):
        photos[stem].append(path)

    masks: set[str] = set()
    for kind, stems in kinds.items():
        if kind not in named and (kind in stored or not stored):
            continue
        twinned = [path for path, stem in stems.items() if photos.get(stem, [path]) != [path]]
        if len(twinned) > len(stems) / 2:
            some = twinned[:SAMPLE]
            twins = [_nearest(path, photos[stems[path]]) for path in some]
            apart = set(twins[0].split("/")[:-1]) - set(kind[0].split("/"))
            signs = (kind in named) + any(map(is_storage, apart))
            if signs == 2 or (signs and flat(root, some) and not flat(root, twins)):
                masks.update(stems)
    return masks


def named_for_masks(folder: str) -> bool:
    return any(
        re.fullmatch(rf"(?!no |without )(.* )?({MASK})( class| object)?", words(part)) for part in folder.split("/")
    )


def flat(root: Path, paths: list[str]) -> bool:
    """Whether a few shades cover nearly all of each of the first images."""

    def is_flat(path: str) -> bool:
        try:
            with (root / path).open("rb") as file, formats.opened(file) as image:
                counts = image.resize((64, 64), Image.Resampling.NEAREST).convert("L").histogram()
        except Exception:  # Decoders raise errors of every kind, and a broken file is reported when it is decoded.
            return False
        return sum(sorted(counts)[-SHADES:]) > 0.85 * sum(counts)

    return all(map(is_flat, paths[:SAMPLE]))


def _nearest(path: str, others: list[str]) -> str:
    """The photo that shares most of a path, and for choice lies in a folder such as `images/`. `others` are sorted."""

    def closeness(other: str) -> tuple[int, bool]:
        parts = set(other.split("/"))
        return len(parts & own), any(map(is_storage, parts - own))

    own, place = set(path.split("/")), bisect.bisect(others, path)
    return max((other for other in others[max(0, place - NEAR) : place + NEAR] if other != path), key=closeness)
