"""Opens a file by its content, with none of Pillow's settings changed, and says why where nmax cannot use it."""

import contextlib
import functools
import io
import os
import struct
from collections.abc import Callable, Iterator, Mapping
from typing import IO, Any

from PIL import ExifTags, Image, ImageFile, TiffImagePlugin

Tag = ExifTags.Base

# Pillow names these formats but cannot decode them, or (EPS) would run the file as a program.
UNUSED = frozenset({"BUFR", "EPS", "GRIB", "HDF5", "MPEG", "WMF"})
RAW_SUFFIXES = frozenset(
    {".dng", ".cr2", ".cr3", ".crw", ".nef", ".nrw", ".arw", ".sr2", ".orf", ".raf", ".rw2", ".pef", ".srw", ".3fr"}
)
RAW = "a camera RAW file, of which only a preview could be read. Export it as JPEG or TIFF"
GREYS, CMYK = (0, 1), 5
"""Values of a TIFF's photometric interpretation."""
HEIC_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
JPEG = b"\xff\xd8\xff"
JPEG_FRAMES = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
JPEG_NOTES = frozenset(range(0xE1, 0xEE))
PNG = b"\x89PNG\r\n\x1a\n"
PNG_PIXEL_CHUNKS = (b"IHDR", b"PLTE", b"tRNS", b"IDAT", b"IEND")


class UnreadableError(Exception):
    """A file is no image, or a damaged one. The message says why."""


class UnusableError(UnreadableError):
    """A file is a sound image, of a kind that nmax cannot use."""


def opened(file: IO[bytes]) -> ImageFile.ImageFile:
    """Like `Image.open`, whose limit on pixels is lower than nmax's and can only be raised for the whole process."""
    start = file.read(16)
    tags = _tiff_tags(file, start) if start.startswith(tuple(TiffImagePlugin.PREFIXES)) else {}
    if tags:
        _require_usable(tags, start)
        _require_within_pillows_limit(tags.get(Tag.ImageWidth, 0), tags.get(Tag.ImageLength, 0))
    elif start.startswith(JPEG):
        for marker, at, _ in _segments(file):
            if marker in JPEG_FRAMES:
                file.seek(at + 5)
                _require_within_pillows_limit(int.from_bytes(file.read(2)), int.from_bytes(file.read(2)))
    for reader in _readers(start):
        with contextlib.suppress(SyntaxError, IndexError, TypeError, struct.error):  # How a reader declines a file.
            file.seek(0)
            return reader(file, "")
    if Tag.BitsPerSample in tags:
        number = "floats" if 3 in tags.get(Tag.SampleFormat, ()) else "integers"
        raise UnusableError(
            f"a TIFF of {tags[Tag.BitsPerSample][0]}-bit {number} that Pillow cannot decode. "
            "Save it as RGB of 8 or 16 bits, or as grey of up to 32"
        )
    raise UnreadableError("not an image in a format that nmax reads" if start else "empty file")


def without_metadata(content: bytes) -> bytes:
    """A JPEG or PNG file with only what its pixels need. Pillow refuses a file for one huge or damaged note."""
    if content.startswith(JPEG):
        for marker, at, end in reversed(list(_segments(io.BytesIO(content)))):
            if marker in JPEG_NOTES:
                content = content[:at] + content[end:]
        return content
    parts, at = [PNG], len(PNG)
    while at < len(content):
        end = at + 12 + int.from_bytes(content[at : at + 4])
        if content[at + 4 : at + 8] in PNG_PIXEL_CHUNKS:
            parts.append(content[at:end])
        at = end
    return b"".join(parts)


def suffix(name: str | os.PathLike[str]) -> str:
    return os.path.splitext(name)[1].lower()


def _readers(start: bytes) -> Iterator[Callable[..., ImageFile.ImageFile]]:
    for name in _names():
        reader, accepts = Image.OPEN[name]
        with contextlib.suppress(IndexError, struct.error):  # The file is shorter than this format's mark.
            answer = accepts is None or accepts(start)
            if answer and not isinstance(answer, str):  # A text says that this build lacks the decoder.
                yield reader
    if start[4:8] == b"ftyp" and start[8:12] in HEIC_BRANDS:
        try:
            from pillow_heif import HeifImageFile
        except ImportError:
            raise UnusableError('a HEIC photo, which needs the extra "heic": pip install "nmax[heic]"') from None
        yield HeifImageFile


@functools.cache
def _names() -> list[str]:
    Image.preinit()  # Puts the common formats first.
    Image.init()
    return [name for name in Image.ID if name not in UNUSED]


def _tiff_tags(file: IO[bytes], start: bytes) -> Mapping[int, Any]:
    try:
        tags = TiffImagePlugin.ImageFileDirectory_v2(start if 43 in start[2:4] else start[:8])
        file.seek(tags.next)
        tags.load(file)
    except (SyntaxError, struct.error):
        return {}
    return tags


def _require_usable(tags: Mapping[int, Any], start: bytes) -> None:
    """Refuse a TIFF of which Pillow would give a preview, some of the bands, or no reason."""
    preview_first = tags.get(Tag.NewSubfileType, 0) & 1 and Tag.SubIFDs in tags
    if Tag.DNGVersion in tags or preview_first or start[8:10] == b"CR":
        raise UnusableError(RAW)
    bands, extra = tags.get(Tag.SamplesPerPixel, 1), tags.get(Tag.ExtraSamples, ())
    # Alpha is marked 1 or 2 (999 by Corel Draw), or is the unmarked fourth band of RGB.
    alpha = any(extra) or (bands == 4 and not extra)
    colours = tags.get(Tag.PhotometricInterpretation)
    if bands - alpha not in (1, 3) and (colours, bands) != (CMYK, 4):
        raise UnusableError(f"has {bands} bands, and nmax needs 1 or 3. Save the bands that matter as grey or RGB")
    if bands - alpha == 3 and colours in GREYS:
        raise UnusableError("has 3 bands that are not marked as colours. Save it as RGB (in GDAL, PHOTOMETRIC=RGB)")


def _require_within_pillows_limit(width: int, height: int) -> None:
    """Pillow's JPEG and TIFF readers check the limit themselves, and up to twice that they would print a warning."""
    if Image.MAX_IMAGE_PIXELS and width * height > Image.MAX_IMAGE_PIXELS:
        raise Image.DecompressionBombError


def _segments(file: IO[bytes]) -> Iterator[tuple[int, int, int]]:
    """The marker, start and end of each part of a JPEG's header."""
    at = file.seek(2)
    while len(head := file.read(4)) == 4 and head[0] == 0xFF and head[1] != 0xDA:
        end = at + 2 + int.from_bytes(head[2:])
        yield head[1], at, end
        at = file.seek(end)
