import json
import re
import shutil
import struct
from dataclasses import asdict
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

from nmax.data import unlabelled
from nmax.data.images import cache, fitting
from nmax.data.images.framing import Framing
from tests.data.images.fixtures import bars, deep_png, listing, loaded, picture, saved, stored, tiff, write

SIDE = 24


def grey(values, dtype=np.uint16, **options):
    return tiff(np.asarray(values).astype(dtype)[..., None], **options)


def colour(values):
    return np.stack([values] * 3, axis=-1).astype(np.uint16)


def strokes(values, ink):
    return saved(Image.fromarray(np.uint8(np.stack([0 * values + ink, 255 * values], axis=-1))), "PNG")


def hot(values):
    values[3, 4], values[9, 9] = 65535, 0
    return values


GREYS = {
    "twelve bits": lambda v: grey(4095 * v),
    "dim": lambda v: grey(500 + 150 * v),
    "offset": lambda v: saved(Image.fromarray(np.uint16(32000 + 1500 * v)), "PNG"),
    "full range": lambda v: grey(65535 * v),
    "hot pixel": lambda v: grey(hot(500 + 150 * v)),
    "signed": lambda v: grey(-1000 + 1400 * v, np.int16),
    "float": lambda v: grey(-0.02 + 0.05 * v, np.float32),
    "white is zero": lambda v: grey(65535 - 65535 * v, colours=0),
    "black strokes": lambda v: strokes(1 - v, 0),
    "white strokes": lambda v: strokes(v, 255),
}
COLOURS = {
    "colour PNG": lambda v: deep_png(colour(4095 * v)),
    "colour PNG with alpha": lambda v: deep_png(np.dstack([colour(4095 * v), colour(0 * v + 65535)[..., 0]])),
    "colour TIFF": lambda v: tiff(colour(500 + 150 * v), colours=2),
    "packed colour TIFF": lambda v: tiff(colour(500 + 150 * v), colours=2, deflated=True),
}


def scans(encode, count=6):
    return write("d", {f"{'ab'[i % 2]}/{i}.tif": encode(bars(i)) for i in range(count)})


def predicted(image, framing):
    return next(unlabelled.read(image, framing, False))[1]


def snippet(path, framing):
    """The pixels that the code in the docs gives to an export."""
    given = onnx.helper.make_tensor_value_info("pixels", onnx.TensorProto.UINT8, [1, None, None, 3])
    out = onnx.helper.make_tensor_value_info("out", onnx.TensorProto.UINT8, [1, 1, 1, 1])
    graph = onnx.helper.make_graph([onnx.helper.make_node("ReduceMax", ["pixels"], ["out"])], "g", [given], [out])
    model = onnx.helper.make_model_gen_version(graph, opset_imports=[onnx.helper.make_opsetid("", 18)])
    onnx.helper.set_model_props(model, {"class_names": '["a"]', **framing.metadata()})
    onnx.save(model, "model.onnx")
    shutil.copy(path, "a.jpg")
    page, names = (Path(__file__).parents[3] / "docs/deployment.md").read_text(), {}
    exec(re.search(r"```python\n(import .*?onnxruntime.*?)```", page, re.DOTALL)[1], names)
    return names["pixels"]


@pytest.mark.parametrize("kind", GREYS | COLOURS)
def test_the_picture_survives_in_training_prediction_and_export(kind):
    root = scans((GREYS | COLOURS)[kind])
    framing, path = fitting.fitted(listing(root), SIDE), root / "b/1.tif"
    pixels = stored(loaded(root, SIDE))["b/1.tif"]
    assert np.percentile(np.abs(pixels - 255 * bars(1)[..., None]), 99) < 8
    assert Framing.stored_as(json.loads(json.dumps(asdict(framing)))) in {framing}
    with Image.open(path) as image:
        assert (predicted(path, framing) == pixels).all()
        assert (predicted(image, framing) == pixels).all()
        if kind in GREYS:
            assert (snippet(path, framing) == pixels).all()
        if kind in ("twelve bits", "dim", "signed", "float"):
            assert (predicted(np.asarray(image), framing) == pixels).all()


def test_the_snippet_agrees_on_photos_and_odd_exif():
    entries = struct.pack("<HHHIIHHI4sI", 2, 274, 3, 1, 6, 282, 2, 4, b"300", 0)
    image, framing = picture(0, (SIDE, SIDE)), Framing(SIDE, windows=())
    files = {
        "plain": saved(image, "JPEG"),
        "sideways": saved(image, "JPEG", exif=b"Exif\0\0II*\0\x08\0\0\0" + entries),
        "junk": saved(image, "PNG", exif=b"junk"),
        "deep": grey(4095 * bars(0)),
    }
    for name in files:
        assert (snippet(write("d", files) / name, framing) == predicted(Path("d", name), framing)).all()


def test_classes_that_differ_in_brightness_still_do():
    files = {f"{top}/{i}.tif": grey(top * bars(i)) for top in (3000, 30000) for i in range(4)}
    pixels = stored(loaded(write("d", files), SIDE))
    assert pixels["30000/0.tif"].mean() == pytest.approx(10 * pixels["3000/0.tif"].mean(), rel=0.05)


def test_one_folder_may_mix_depths():
    depths = {255: np.uint8, 4095: np.uint16, 65535: np.uint16, 1: np.float32}
    files = {f"{'ab'[i % 2]}/{top}-{i}.tif": grey(top * bars(i), depths[top]) for top in depths for i in range(4)}
    pixels = stored(loaded(write("d", files), SIDE))
    for top in depths:
        assert np.abs(pixels[f"a/{top}-0.tif"][..., 0] - 255 * bars(0)).max() < 2


def test_mid_grey_of_sixteen_bits_stays_mid_grey():
    root = write("d", {"a/0.png": picture(0), "b/1.tif": grey(np.full((8, 8), 32768))})
    assert (stored(loaded(root))["b/1.tif"] == 128).all()


def test_black_and_white_strokes_share_a_grey_ground():
    root = write("d", {f"{ink}/0.png": strokes(bars(0), ink) for ink in (0, 255)})
    assert all(np.ptp(image) > 120 for image in stored(loaded(root, SIDE)).values())


def test_the_window_does_not_depend_on_names(monkeypatch):
    monkeypatch.setattr(fitting, "SAMPLE", 3)
    found = {
        fitting.fitted(
            listing(write(root, {f"{i % 2}/{sign * i}.tif": grey(500 + 9 * i * bars(i)) for i in range(12)})), 8
        )
        for root, sign in (("d", 1), ("e", -7))
    }
    assert len(found) == 1


@pytest.mark.parametrize(
    "encode",
    [lambda v: np.uint16(500 + 150 * v), lambda v: np.uint8(np.stack([0 * v + 255] * 3 + [255 * v], axis=-1))],
    ids=["dim", "white strokes"],
)
def test_arrays_survive_too(encode):
    source = np.stack([encode(bars(i)) for i in range(6)]), np.arange(6) % 2
    pixels = stored(loaded(source, SIDE))["train/1"]
    assert np.abs(pixels[..., 0] - 255 * bars(1)).max() < 8
    assert (predicted(source[0][1], fitting.fitted(listing(source), SIDE)) == pixels).all()


def test_a_framing_without_windows_scales_from_the_types_range():
    values = colour(60000 * bars(0))
    write("d", {"grey": grey(values[..., 0], colours=0), "colour": deep_png(values), "ink": strokes(bars(0), 255)})
    assert (predicted("d/grey", Framing(SIDE)) == np.rint(values / 257)).all()
    assert (predicted("d/colour", Framing(SIDE)) == values >> 8).all()
    assert (predicted("d/ink", Framing(SIDE)) == 255).all()
    found = cache.load(listing((values[None], [0])), Framing(SIDE))
    assert (found.pixels[0] == np.rint(values / 257)).all()
    assert found.digests[0] == cache.content_digest(found.pixels[0].tobytes())
