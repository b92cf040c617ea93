"""From a file of any format, mode and orientation to its upright samples."""

import contextlib
import io
import math
import os
import pickle
import re
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageFile

from nmax.data.images import formats
from nmax.data.images.formats import Tag, UnreadableError, UnusableError
from nmax.data.images.framing import Framing
from nmax.data.images.tones import Samples
from nmax.system.errors import first_line

MAX_PIXELS = 250_000_000
MAX_BYTES = 2 << 30
DRAFT_MARGIN = 3
"""JPEG's cheap shrinking stops at this multiple of the stored size, which keeps it close to the true filter."""
SMALL = 6 * 96
"""A JPEG with a shorter side is decoded whole for its signature, as it is for most runs, which saves a second pass."""

PHOTO_SUFFIXES = formats.RAW_SUFFIXES.union(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".gif", ".bmp", ".tif", ".tiff", ".webp", ".heic", ".heif", ".avif"},
    {".jp2", ".jxl", ".ppm", ".pgm", ".pbm", ".pnm", ".tga", ".mpo"},
)
UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
PAST_PILLOWS_LIMIT = (Image.DecompressionBombError, Image.DecompressionBombWarning)


class Picture(NamedTuple):
    """Upright samples, which may have been shrunk, and the full width and height."""

    samples: Samples
    size: tuple[int, int]


def named_like_a_photo(name: str) -> bool:
    return formats.suffix(name) in PHOTO_SUFFIXES


def header_size(path: str | Path) -> tuple[int, int] | None:
    """An image's width and height from its header, or `None` if the file is no image.

    An image that is going to be refused by name counts as one pixel.
    """
    if not os.path.isfile(path):
        return None
    try:
        with open(path, "rb") as file:
            return formats.opened(file).size
    except PAST_PILLOWS_LIMIT:  # Pillow does not give the size, so the limit stands for it.
        return (math.isqrt(MAX_PIXELS),) * 2
    except UnusableError:
        return 1, 1
    except Exception:  # Decoders raise errors of every kind.
        return None


def read_bytes(path: str | Path) -> bytes:
    try:
        if not os.path.isfile(path):
            raise UnreadableError("not a file, or a broken link")
        if formats.suffix(path) in formats.RAW_SUFFIXES:
            raise UnusableError(formats.RAW)
        if os.path.getsize(path) > MAX_BYTES:
            raise UnreadableError(f"larger than the limit of {MAX_BYTES >> 30} GiB")
        return Path(path).read_bytes()
    except OSError as error:
        raise UnreadableError(error.strerror) from error


def decode(content: bytes, framing: Framing | None = None) -> Picture:
    """A file's picture. A large JPEG is shrunk towards `framing` as it is decoded, or else for its signature."""
    try:
        return _decode(content, framing)
    except UnreadableError:
        raise
    except PAST_PILLOWS_LIMIT:
        return _in_a_child(content, framing)
    except Exception as error:  # Decoders raise errors of every kind.
        raise UnreadableError(first_line(error)) from error


def reduction(framing: Framing | None, width: int, height: int) -> int:
    """The factor by which a JPEG's decoder shrinks it."""
    if framing is None:
        return 1 if min(width, height) < SMALL else 8
    scale = DRAFT_MARGIN / framing.shrinkage(height, width)
    most = min(length // math.ceil(length * scale) for length in (width, height))
    return next((factor for factor in (8, 4, 2) if factor <= most), 1)


def from_pillow(image: Image.Image, framing: Framing) -> Samples:
    """The upright samples of a Pillow image, which is left as it is."""
    name = getattr(image, "filename", "")
    if framing.windows and image.format in ("PNG", "TIFF") and image.mode in ("RGB", "RGBA") and os.path.isfile(name):
        # Pillow keeps only the upper half of 16-bit colours. The file has both, if the image was not edited since.
        with contextlib.suppress(*PAST_PILLOWS_LIMIT), open(name, "rb") as file:
            original = formats.opened(file)
            if is_halved(original) and original.tobytes() == image.tobytes():
                return decode(read_bytes(name), framing).samples
    return _samples(image, framing.windows is not None)


def _decode(content: bytes, framing: Framing | None) -> Picture:
    try:
        return _loaded(content, framing)
    except (UnreadableError, SyntaxError, ValueError, OSError, UserWarning):
        if not content.startswith((formats.PNG, formats.JPEG)):
            raise
        return _loaded(formats.without_metadata(content), framing)


def _loaded(content: bytes, framing: Framing | None) -> Picture:
    image = formats.opened(io.BytesIO(content))
    width, height = image.size
    if width * height > MAX_PIXELS:
        raise UnusableError(f"larger than the limit of {MAX_PIXELS // 10**6} megapixels")
    factor = reduction(framing, width, height)
    image.draft(None, (width // factor, height // factor))
    faithful = framing is None or framing.windows is not None
    halved = faithful and is_halved(image)
    samples = _samples(image, faithful)
    if halved:
        lower = formats.opened(io.BytesIO(content))
        lower.tile = [tile._replace(args=_other_half(tile.args)) for tile in lower.tile]
        samples = np.asarray(samples).astype(np.uint16) << 8 | np.asarray(_samples(lower, faithful))
    columns, rows = samples.size if isinstance(samples, Image.Image) else samples.shape[1::-1]
    return Picture(samples, (width, height) if (width > height) == (columns > rows) else (height, width))


def is_deep(image: Image.Image) -> bool:
    return image.mode in ("I", "F") or image.mode.startswith("I;16")


def is_halved(image: ImageFile.ImageFile) -> bool:
    """Whether this file, not yet loaded, has 16-bit colours, of which Pillow keeps the upper bytes."""
    return any(re.fullmatch("(R|RGB|RGBA);16[BLN]", str(_raw_mode(tile.args))) for tile in image.tile[:1])


def _raw_mode(arguments: object) -> object:
    return arguments[0] if isinstance(arguments, tuple) and arguments else arguments


def _other_half(arguments: object) -> str | tuple[object, ...]:
    """Told the opposite byte order, the same decoder keeps the lower bytes."""
    mode = str(_raw_mode(arguments))
    big = mode.endswith("B") or (mode.endswith("N") and sys.byteorder == "big")
    swapped = mode[:-1] + ("L" if big else "B")
    return (swapped, *arguments[1:]) if isinstance(arguments, tuple) else swapped


def _samples(image: Image.Image, faithful: bool) -> Samples:
    image.load()
    try:
        turn = UPRIGHT.get(image.getexif().get(Tag.Orientation, 1))
    except Exception:  # Damaged EXIF says nothing about the pixels.
        turn = None
    upright = image if turn is None else image.transpose(turn)
    if not is_deep(image):
        return upright
    values = np.asarray(upright)[..., None]
    if image.mode.startswith("I;16") or (image.mode == "I" and image.format in ("PPM", "PNG")):
        values = values.astype(np.uint16)
    # Pillow turns these round only at 8 bits.
    if faithful and getattr(image, "tag_v2", {}).get(Tag.PhotometricInterpretation) == 0:
        values = (1 if image.mode == "F" else 65535) - values
    return values


def _in_a_child(content: bytes, framing: Framing | None) -> Picture:
    """Some of Pillow's readers check its limit themselves. A process of our own may lift it."""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    command, question = [sys.executable, "-P", "-m", __name__], pickle.dumps((content, framing))
    child = subprocess.run(command, input=question, capture_output=True, env=environment)
    answer = "too large to decode in this much memory" if child.returncode else pickle.loads(child.stdout)
    if isinstance(answer, str):
        raise UnreadableError(answer)
    return Picture(*answer)


def _answer_the_parent() -> None:
    Image.MAX_IMAGE_PIXELS = None
    answer: tuple[Samples, tuple[int, int]] | str
    try:
        samples, size = decode(*pickle.load(sys.stdin.buffer))
        answer = samples.copy(), size  # The copy is free of its file.
    except UnreadableError as error:
        answer = str(error)
    pickle.dump(answer, sys.stdout.buffer)


if __name__ == "__main__":
    _answer_the_parent()
