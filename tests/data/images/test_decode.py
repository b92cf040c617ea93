import io
import struct
import sys
import zlib

import numpy as np
import pytest
from PIL import Image, PngImagePlugin

from nmax.data.images import decode
from nmax.data.images.framing import Framing
from nmax.export.deployed import frame
from tests.data.images.fixtures import picture, saved, tiff
from tests.helpers import python

COLOUR = (200, 100, 50)


def decoded(image, format, **options):
    return np.asarray(Framing(16).shown(decode.decode(saved(image, format, **options), Framing(16)).samples), int)


@pytest.mark.parametrize(
    "format", ["JPEG", "PNG", "GIF", "BMP", "TIFF", "WEBP", "HEIF", "AVIF", "PPM", "TGA", "JPEG2000"]
)
def test_formats(format):
    np.testing.assert_allclose(decoded(Image.new("RGB", (16, 16), COLOUR), format)[8, 8], COLOUR, atol=4)


@pytest.mark.parametrize(
    ("image", "format", "expected"),
    [
        (Image.new("L", (4, 4), 77), "PNG", (77, 77, 77)),
        (Image.new("1", (4, 4), 1), "PNG", (255, 255, 255)),
        (Image.new("RGB", (4, 4), COLOUR).quantize(), "PNG", COLOUR),
        (Image.new("RGB", (4, 4), COLOUR).convert("CMYK"), "JPEG", COLOUR),
        (Image.new("RGB", (4, 4), COLOUR).convert("LAB"), "TIFF", COLOUR),
        (Image.new("RGBA", (4, 4), (0, 0, 0, 0)), "PNG", (255, 255, 255)),
        (Image.new("LA", (4, 4), (0, 128)), "PNG", (127, 127, 127)),
        *(
            (Image.fromarray(np.full((4, 4), 32768, np.uint16)), format, (128,) * 3)
            for format in ("PNG", "TIFF", "PPM")
        ),
        (Image.fromarray(np.full((4, 4), 200, np.uint16)), "PPM", (1, 1, 1)),
        (Image.fromarray(np.full((4, 4), 32768, ">u2")), "TIFF", (128, 128, 128)),
        (Image.new("I", (4, 4), 77), "TIFF", (77, 77, 77)),
        (Image.new("F", (4, 4), 0.5), "TIFF", (128, 128, 128)),
    ],
    ids=lambda value: getattr(value, "mode", None),
)
def test_modes_and_depths_become_true_colour(image, format, expected):
    np.testing.assert_allclose(decoded(image, format)[1, 1], expected, atol=3)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF", "HEIF"])
@pytest.mark.parametrize(("orientation", "turns"), [(3, 2), (6, 1), (8, -1)])
def test_photos_come_out_upright(format, orientation, turns):
    upright, exif = np.asarray(picture(0, (64, 32))), Image.Exif()
    exif[0x0112] = orientation
    content = saved(Image.fromarray(np.rot90(upright, turns)), format, exif=exif.tobytes())
    image, size = decode.decode(content)
    assert image.size == size == (64, 32)
    assert np.abs(np.asarray(image).astype(int) - upright).mean() < 5


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"<html>404</html>", "not an image"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 4 4\n", "not an image"),
        (saved(picture(0, (200, 200)), "JPEG")[:1500], "truncated"),
        (b"P6 20000 20000 255 ", "250 megapixels"),
        (b"P6 90000 90000 255 ", "250 megapixels"),
    ],
    ids=range(6),
)
def test_unreadable_content_gives_its_cause(content, cause):
    with pytest.raises(decode.UnreadableError, match=cause):
        decode.decode(content)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        *((tiff(np.zeros((4, 4, n), np.uint16)), f"has {n} bands, and nmax needs 1 or 3") for n in (2, 4, 5, 13)),
        (tiff(np.zeros((4, 4, 4), np.uint8), colours=2), "has 4 bands"),
        (tiff(np.zeros((4, 4, 3), np.uint8)), "3 bands that are not marked as colours"),
        (tiff(np.zeros((4, 4, 3), np.float32), colours=2), "32-bit floats"),
        (saved(picture(0), "TIFF", tiffinfo={50706: b"\1\4\0\0"}), "camera RAW"),
    ],
    ids=range(8),
)
def test_a_sound_image_that_cannot_be_used_is_listed_and_refused_by_name(tmp_path, content, cause):
    (tmp_path / "no-suffix").write_bytes(content)
    assert decode.header_size(tmp_path / "no-suffix")
    with pytest.raises(decode.UnreadableError, match=cause):
        decode.decode(content)


def test_a_raw_file_is_known_by_its_suffix_too(tmp_path):
    picture(0).save(tmp_path / "a.NEF", "TIFF")
    with pytest.raises(decode.UnreadableError, match="camera RAW"):
        decode.read_bytes(tmp_path / "a.NEF")


def test_heic_without_its_extra_names_the_extra(monkeypatch):
    content = saved(picture(0), "HEIF")
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(decode.UnreadableError, match=r"nmax\[heic\]"):
        decode.decode(content)


def test_odd_metadata_costs_no_picture():
    image, notes = picture(0, (64, 32)), PngImagePlugin.PngInfo()
    notes.add_text("history", "a" * 3_000_000, zip=True)
    entries = struct.pack("<HHHIIHHI4sI", 2, 274, 3, 1, 8, 283, 2, 4, b"300", 0)  # The resolution is text.
    sideways = saved(image.rotate(-90, expand=True), "JPEG", exif=b"Exif\0\0II*\0\x08\0\0\0" + entries)
    plain = saved(image, "PNG")
    bad_sum = plain[:33] + struct.pack(">I4s3sI", 3, b"tEXt", b"a\0b", zlib.crc32(b"other")) + plain[33:]
    cut_exif = saved(image, "JPEG", exif=b"Exif\0\0II*\0\x08\0\0\0\x09\0abc")
    for content in (sideways, bad_sum, cut_exif, saved(image, "PNG", exif=b"junk"), saved(image, "PNG", pnginfo=notes)):
        assert np.abs(np.asarray(decode.decode(content).samples, int) - image).mean() < 5


@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF"])
def test_an_image_past_pillows_limit_is_read_without_a_warning(monkeypatch, recwarn, format):
    content = saved(picture(0, (60, 50)), format)
    expected = np.asarray(Image.open(io.BytesIO(content)))
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 2000)
    assert (np.asarray(decode.decode(content).samples) == expected).all()
    assert (Image.MAX_IMAGE_PIXELS, recwarn.list) == (2000, [])


def test_decoding_changes_nothing_in_pillow(tmp_path):
    (tmp_path / "a.heic").write_bytes(saved(picture(0), "HEIF"))
    script = """
import warnings, numpy
from PIL import Image
Image.init()
state = lambda: (Image.MAX_IMAGE_PIXELS, list(Image.OPEN), list(Image.EXTENSION), list(warnings.filters))
before = state()
from nmax.data.images import decode, fitting
print(decode.decode(decode.read_bytes("a.heic")).size, state() == before)
"""
    assert python("-c", script).strip() == "(24, 16) True"


def test_the_three_fits():
    image = Image.fromarray(np.tile(np.repeat(np.uint8([50, 150, 150, 250]), 40)[None, :, None], (80, 1, 3)))
    crop, pad, stretch = (Framing(16, fit).apply(image)[..., 0] for fit in ("crop", "pad", "stretch"))
    assert (crop[:, 1:-1] == 150).all()
    assert stretch[0, [0, 8, 15]].tolist() == pad[8, [0, 8, 15]].tolist() == [50, 150, 250]
    assert (pad.any(1) == (np.abs(np.arange(16) - 7.5) < 4)).all()


@pytest.mark.parametrize("fit", ["crop", "pad", "stretch"])
@pytest.mark.parametrize("kernel", ["bilinear", "bicubic"])
def test_the_exported_resizing_is_pillows(fit, kernel):
    checkerboard = np.tile(np.uint8(255) * (np.indices((61, 90)).sum(0) % 2).astype(np.uint8)[..., None], 3)
    for pixels in (checkerboard, np.random.default_rng(0).integers(0, 256, (9, 5, 3), np.uint8)):
        framing = Framing(12, fit, kernel)
        assert np.abs(frame(framing, pixels[None])[0] - framing.apply(Image.fromarray(pixels))).max() <= 1
    assert np.abs(Framing(12).apply(Image.fromarray(checkerboard)) - 127.5).max() < 4


def test_the_fast_decoding_of_a_large_jpeg_stays_close():
    grain = np.random.default_rng(0).integers(0, 100, (1203, 1605, 3), np.uint8)
    content, framing = saved(Image.fromarray(np.asarray(picture(0, (1605, 1203))) + grain), "JPEG"), Framing(48)
    (fast, size), (full, _) = decode.decode(content, framing), decode.decode(content)
    assert fast.width < 300 < size[0]
    assert np.abs(framing.apply(fast).astype(int) - framing.apply(full)).mean() < 1
