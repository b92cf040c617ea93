import json
from pathlib import Path

import jax
import jax.export
import numpy as np
import onnx
import onnxruntime
import pytest

from nmax import UserError, export, models
from nmax.activations import ACTIVATIONS
from nmax.data.images.framing import Framing
from nmax.data.view import View
from nmax.evaluation.scorer import Scorer
from nmax.export import formats
from nmax.export.deployed import frame
from tests.helpers import ARCHITECTURES, Tiny, command, picture, python, random_variables

WITHOUT_JAX = """
import sys; sys.modules["jax"] = None
import json, numpy, onnxruntime
session = onnxruntime.InferenceSession("model.onnx")
names = json.loads(session.get_modelmeta().custom_metadata_map["class_names"])
print(json.dumps([names, session.run(None, {"pixels": numpy.load("pixels.npy")})[0].tolist()]))
"""


def check(model, view):
    """ONNX Runtime against Pillow's resizing and the model in JAX."""
    scorer, variables = Scorer(model, view), random_variables(model, view.size, view.channels)
    images = [picture(i, (view.size + 9, 2 * view.size)) for i in range(2)]
    stored = np.stack([view.framing.apply(image) for image in images])
    logits = np.asarray(jax.jit(lambda v, x: scorer.forward(v, scorer.inputs(x)))(variables, stored))
    temperature = float(np.ptp(logits))
    got = formats.FORMATS["onnx"](export.Deployed(scorer, variables, temperature, list("abc"))).run(np.stack(images))
    np.testing.assert_allclose(got, jax.nn.softmax(logits / temperature), atol=2e-3)


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_every_model_exports(name, shallow):
    size = max(models.MODELS[name].min_size, 20)
    check(models.create(name, 3, lowering="plain"), View(Framing(size), size))


@pytest.mark.parametrize("act", [*ACTIVATIONS, "nmaf-learned"])
def test_every_activation_exports(act):
    check(models.create("cnn-a", 3, act, lowering="plain"), View(Framing(8), 8))


@pytest.mark.parametrize(
    "view",
    [View(Framing(8, "pad"), 20, grey=True), View(Framing(12, "stretch", "bicubic"), 8, 2 / 3, mean=(0.1, 0.2, 0.3))],
)
def test_preprocessing_and_a_users_model_export(view):
    check(Tiny(), view)


@pytest.mark.core
def test_onnx_needs_no_jax(run):
    assert command("export", run.path, "--format", "onnx", "--out", "model.onnx") == 0
    np.save("pixels.npy", pixels := np.asarray(picture(0, (1200, 900), 0))[None])
    names, chances = json.loads(python("-c", WITHOUT_JAX))
    assert names == run.class_names
    np.testing.assert_allclose(chances, run.probabilities(pixels), atol=2e-3)
    assert onnxruntime.InferenceSession(run.export("model.onnx")).get_inputs()[0].shape == [
        "batch",
        "height",
        "width",
        3,
    ]


@pytest.mark.core
def test_stablehlo(run):
    exported = jax.export.deserialize(bytearray(run.export("model.stablehlo").read_bytes()))
    pixels = np.stack([picture(i, (31, 50)) for i in range(3)])
    np.testing.assert_allclose(exported.call(pixels), run.probabilities(pixels), atol=2e-3)
    about = json.loads(Path("model.stablehlo.json").read_text())
    assert (about["class_names"], about["jax"]) == (run.class_names, jax.__version__)


def test_a_wrong_export_is_not_written(run, monkeypatch):
    monkeypatch.setattr("nmax.export.deployed.frame", lambda framing, x: 255 - frame(framing, x))
    with pytest.raises(UserError, match="nothing was written"):
        run.export("model.onnx")
    assert not Path("model.onnx").exists()


def test_out_never_overwrites_a_users_file(run):
    Path("thesis.onnx").write_text("mine")
    assert command("export", run.path, "--out", "thesis.onnx") == 2
    assert Path("thesis.onnx").read_text() == "mine"
    assert command("export", run.path, "--out", "thesis.onnx", "--force") == 0
    nodes = onnx.load("thesis.onnx").graph.node
    assert {node.op_type for node in nodes if "pixels" in node.input} == {"Cast", "Shape"}  # As TensorRT requires.


@pytest.mark.parametrize(
    "flags", ["--out=m.tflite", "--out=m.bin", "--out=m.onnx --format=stablehlo", "--out=m.pt --format=onnx"]
)
def test_a_file_is_never_named_as_another_format(run, flags):
    assert command("export", run.path, *flags.split()) == 2
    assert not list(Path().iterdir())
