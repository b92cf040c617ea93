"""Pictures and files for the tests of decoding, copies and splits."""

import io
import struct
import zlib
from pathlib import Path

import numpy as np
from PIL import Image

from nmax.config.specs import SourceSpec, SplitSpec
from nmax.data import dataset, sources
from nmax.data.images import fitting
from nmax.data.listing import Listing


def picture(seed, size=(24, 16)):
    """A smooth picture that no other seed gives."""
    coarse = np.random.default_rng(zlib.crc32(str(seed).encode())).integers(0, 156, (6, 6, 3), np.uint8)
    return Image.fromarray(coarse).resize(size, Image.Resampling.BICUBIC)


def bars(seed, side=24):
    """Noisy bars in [0, 1], upright for odd seeds."""
    random = np.random.default_rng(seed)
    lit = (np.indices((side, side))[seed % 2] + random.integers(8)) // random.integers(3, 6) % 2
    return 0.7 * lit + 0.3 * random.random((side, side))


def part(seed):
    """One part under a fixed camera. Odd seeds have a small defect."""
    random = np.random.default_rng(seed)
    pixels = np.asarray(picture("part", (48, 48))) + random.integers(0, 12, (48, 48, 3), np.uint8)
    y, x = random.integers(4, 40, 2)
    pixels[y : y + 3 * (seed % 2), x : x + 3] = 255
    return Image.fromarray(pixels)


def saved(image, format, **options):
    content = io.BytesIO()
    if format == "HEIF":
        import pillow_heif

        pillow_heif.from_pillow(image).save(content, **options)
    else:
        image.save(content, format, **options)
    return content.getvalue()


def tiff(values, colours=1, deflated=False):
    """Any (height, width, bands) array as a TIFF. Pillow writes few of them."""
    height, width, bands = values.shape
    data = zlib.compress(values.tobytes()) if deflated else values.tobytes()
    tags = {256: [width], 257: [height], 258: [8 * values.itemsize] * bands, 259: [8 if deflated else 1]}
    tags |= {262: [colours], 273: [8], 277: [bands], 279: [len(data)], 338: [0] * (bands - (3 if colours == 2 else 1))}
    tags |= {339: ["uif".index(values.dtype.kind) + 1] * bands}
    entries = []
    for tag, numbers in tags.items():
        packed = np.array(numbers, "<u2").tobytes()
        if len(packed) > 4:
            packed, data = struct.pack("<I", 8 + len(data)), data + packed
        entries += [struct.pack("<HHI4s", tag, 3, len(numbers), packed)] if numbers else []
    return (
        b"II*\0"
        + struct.pack("<I", 8 + len(data))
        + data
        + struct.pack("<H", len(entries))
        + b"".join(entries)
        + bytes(4)
    )


def deep_png(values):
    """A PNG of 16-bit RGB or RGBA."""
    height, width, bands = values.shape
    header = struct.pack(">IIBB3x", width, height, 16, 2 if bands == 3 else 6)
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in values))
    chunks = (b"IHDR" + header, b"IDAT" + rows, b"IEND")
    return b"\x89PNG\r\n\x1a\n" + b"".join((len(c) - 4).to_bytes(4) + c + zlib.crc32(c).to_bytes(4) for c in chunks)


def write(root, files):
    """Save images, or bytes, under their names."""
    for name, content in files.items():
        (path := Path(root, name)).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content) if isinstance(content, bytes) else content.save(path)
    return Path(root)


def listing(source):
    return sources.read(source, SourceSpec())


def loaded(source, side=8, fit="crop", **spec):
    found = source if isinstance(source, Listing) else listing(source)
    return dataset.load(found, fitting.fitted(found, side, fit), SplitSpec(**spec))


def places(data):
    """Each usable image's split, by its name below the root."""
    return {data.listing.items[row].path: split for split, rows in data.splits.items() for row in rows}


def stored(data):
    """Each image's stored pixels, by its name below the root."""
    pixels = data.decoded.pixels[np.arange(len(data.labels))].astype(int)
    return {item.path: image for item, image in zip(data.listing.items, pixels, strict=True)}
