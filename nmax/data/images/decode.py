"""From a file of any format, mode and orientation to upright 8-bit RGB."""

import io
import math
import os
from pathlib import Path

import numpy as np
import pillow_heif
from PIL import Image, ImageOps

from nmax.data.images.framing import Framing
from nmax.system.errors import first_line

MAX_PIXELS = 250_000_000
MAX_BYTES = 2 << 30
DRAFT_MARGIN = 3
"""JPEG's cheap shrinking stops at this multiple of the stored size, which keeps it close to the true filter."""

pillow_heif.register_heif_opener()
Image.init()
Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS) if Image.MAX_IMAGE_PIXELS else None

# Pillow names these formats but cannot decode them, or (EPS) would run the file as a program.
FORMATS = [name for name in Image.ID if name not in {"BUFR", "EPS", "GRIB", "HDF5", "MPEG", "WMF"}]
PHOTO_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".gif", ".bmp", ".tif", ".tiff", ".webp", ".heic", ".heif", ".avif"}
    | {".jp2", ".jxl", ".ppm", ".pgm", ".pbm", ".pnm", ".tga", ".mpo"}
    | {".dng", ".cr2", ".cr3", ".nef", ".arw", ".orf", ".raf", ".rw2"}
)


class UnreadableError(Exception):
    """A file is no image, or a damaged one. The message says why."""


def named_like_a_photo(name: str) -> bool:
    return os.path.splitext(name)[1].lower() in PHOTO_SUFFIXES


def header_size(path: str | Path) -> tuple[int, int] | None:
    """An image's width and height from its header, or `None` if the file is no image."""
    try:
        with Image.open(path, formats=FORMATS) if os.path.isfile(path) else io.BytesIO() as image:
            return getattr(image, "size", None)
    except Exception:  # Decoders raise errors of every kind.
        return None


def read_bytes(path: str | Path) -> bytes:
    try:
        if not os.path.isfile(path):
            raise UnreadableError("not a file, or a broken link")
        if os.path.getsize(path) > MAX_BYTES:
            raise UnreadableError(f"larger than the limit of {MAX_BYTES >> 30} GiB")
        return Path(path).read_bytes()
    except OSError as error:
        raise UnreadableError(error.strerror) from error


def decode(content: bytes, framing: Framing | None = None) -> tuple[Image.Image, tuple[int, int]]:
    """The image, and its full width and height. With `framing`, a large JPEG is shrunk as it is decoded."""
    try:
        image: Image.Image = Image.open(io.BytesIO(content), formats=FORMATS)
        width, height = image.size
        if width * height > MAX_PIXELS:
            raise Image.DecompressionBombError
        if framing:
            scale = DRAFT_MARGIN / framing.shrinkage(height, width)
            image.draft(None, (math.ceil(width * scale), math.ceil(height * scale)))
        image.load()
        landscape = image.width > image.height
        ImageOps.exif_transpose(image, in_place=True)
        return true_colour(image), (width, height) if landscape == (image.width > image.height) else (height, width)
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        raise UnreadableError(f"larger than the limit of {MAX_PIXELS // 10**6} megapixels") from error
    except Image.UnidentifiedImageError as error:
        raise UnreadableError("not an image in a format that nmax reads" if content else "empty file") from error
    except Exception as error:  # Decoders raise errors of every kind.
        raise UnreadableError(first_line(error)) from error


def true_colour(image: Image.Image) -> Image.Image:
    """`image` in 8-bit RGB, with transparent parts on white."""
    if image.mode in ("I", "F") or image.mode.startswith("I;16"):  # Pillow would clip these instead of scaling them.
        values = np.nan_to_num(np.asarray(image, np.float32), posinf=0, neginf=0)
        sixteen = image.mode.startswith("I;16") or (image.mode == "I" and image.format in ("PPM", "PNG"))
        ranges = (65535,) if sixteen else (1, 255, 65535) if image.mode == "F" else (255, 65535)
        white = next((top for top in ranges if values.max() <= top), values.max())
        image = Image.fromarray(np.rint(values.clip(0) * (255 / white)).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")
