"""The images that a user wants classified: files, folders, archives, arrays or Pillow images."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from nmax.data.images import decode, tones
from nmax.data.images.cache import frame_array, in_parallel
from nmax.data.images.formats import UnreadableError
from nmax.data.images.framing import Framing
from nmax.data.sources import archives
from nmax.data.sources.arrays import as_pixels
from nmax.data.sources.folders import find_images
from nmax.system import console
from nmax.system.errors import listed, require


def read(
    images: Any, framing: Framing, skip_unreadable: bool, encoding: str | None = None
) -> Iterator[tuple[str, np.ndarray]]:
    """Each image's name and stored pixels. An array's name is its place in the input."""

    def framed(pair: tuple[str, Any]) -> tuple[str, np.ndarray | UnreadableError]:
        name, image = pair
        try:
            return name, _stored(image, framing)
        except UnreadableError as error:
            return name, error

    problems = []
    for name, result in in_parallel(framed, list(named(images, encoding))):
        if isinstance(result, UnreadableError):
            problems.append(f"{name}: {result}")
        elif skip_unreadable or not problems:
            yield name, result
    require(
        skip_unreadable or not problems,
        f"{len(problems):,} of the images cannot be read. Mend them, or add --skip-unreadable:{listed(problems)}",
    )
    if problems:
        console.say(f"Skipped {len(problems):,} unreadable images:{listed(problems)}")


def _stored(image: Any, framing: Framing) -> np.ndarray:
    if isinstance(image, Path):
        samples = decode.decode(decode.read_bytes(image), framing).samples
    elif isinstance(image, Image.Image):
        samples = decode.from_pillow(image, framing)
    else:
        samples = np.atleast_3d(image)
        measured = any(window.kind == tones.kind(samples) for window in framing.windows or ())
        # A run that was trained on deep images takes their values as they are, in any range.
        if not (measured and samples.itemsize > 1 and samples.shape[2:] in ((1,), (3,))):
            return frame_array(as_pixels(np.asarray(image)[None])[0], framing)
    return framing.apply(framing.shown(samples))


def named(images: Any, encoding: str | None = None) -> Iterator[tuple[str, Any]]:
    shape: tuple[int, ...] = getattr(images, "shape", ())
    single = len(shape) == 2 or (len(shape) == 3 and shape[-1] in (1, 3, 4))
    inputs = [images] if single or isinstance(images, str | os.PathLike | Image.Image) else list(images)
    require(inputs, "There are no images to classify.")
    for place, image in enumerate(inputs):
        if not isinstance(image, str | os.PathLike):
            yield str(place), image
            continue
        path = Path(image).expanduser()
        require(os.path.lexists(path), f"There is no file or folder {path}.")
        if path.is_dir() or archives.is_archive(path):
            root = path if path.is_dir() else archives.unpack(path, encoding)
            found = find_images(root)
            require(found, f"There are no images in {path}.")
            yield from ((str(path / name), root / name) for name in found)
        else:
            yield str(path), path
