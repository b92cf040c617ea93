import logging
import re
import tempfile
from collections import Counter
from pathlib import Path

import flax.linen as nn
import jax
import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper

from nmax import UserError, export, models
from nmax.data.images.framing import Framing
from nmax.data.view import View
from nmax.evaluation.scorer import Scorer
from nmax.export import formats, int8, quantisation
from tests.helpers import Tiny, picture, random_variables

SIDE, OUT = 16, Path("small.onnx")
PIXELS = np.stack([picture(i, (SIDE, SIDE), i % 3) for i in range(100)])
SAMPLES = export.Samples(PIXELS[:60], PIXELS[60:])


class Wide(nn.Module):
    """A user's own model. `outlier` adds a channel that no layer reads, and that stretches its tensor's range."""

    outlier: float = 0.0

    @nn.compact
    def __call__(self, x, train):
        x = nn.relu(nn.Conv(32, (3, 3), 2)(x))
        x = x + nn.relu(nn.BatchNorm(not train)(nn.Conv(32, (3, 3), use_bias=False)(x)))
        x = nn.relu(nn.Conv(64, (3, 3))(x)).mean((1, 2))
        if self.outlier:
            x = nn.Dense(64, use_bias=False, name="blind")(x + self.outlier * np.eye(1, 64, dtype=np.float32))
        self.sow("intermediates", "features", x)
        return nn.Dense(3, name="head")(x)


def deployed(model, side=SIDE):
    """With random weights, and the reference for its answers."""
    scorer, variables = Scorer(model, View(Framing(side), side)), random_variables(model, side)
    if "blind" in variables["params"]:
        variables["params"]["blind"]["kernel"][0] = 0
    result = export.Deployed(scorer, variables, 1.0, list("abc"))
    return result, jax.jit(result.nmax_classifier)


def fitted(model):
    """With a head that tells the tints apart."""
    result, _ = deployed(model)
    _, seen = model.apply(result.variables, result.scorer.inputs(SAMPLES.train), False, mutable="intermediates")
    features = np.asarray(seen["intermediates"]["features"][0])
    centred = features - features.mean(0)
    kernel = np.linalg.solve(centred.T @ centred + 0.1 * np.eye(64), centred.T @ np.eye(3)[np.arange(60) % 3])
    result.variables["params"]["head"] = {"kernel": np.float32(kernel), "bias": np.float32(-features.mean(0) @ kernel)}
    return result, jax.jit(result.nmax_classifier)


def write(pair, samples=SAMPLES, format="onnx"):
    return export.write(pair[0], format, OUT, pair[1], quantize=samples)


def answers(content, pixels):
    return onnxruntime.InferenceSession(content).run(None, {"pixels": pixels})[0]


@pytest.fixture(scope="module")
def wide():
    return fitted(Wide())


@pytest.fixture(scope="module")
def original(wide):
    return formats.FORMATS["onnx"](wide[0]).content


@pytest.mark.core
def test_the_file_is_smaller_and_used_in_the_same_way(wide, original):
    report = write(wide)
    small, large = onnx.load(OUT), onnx.load_from_string(original)
    assert report.scheme == "weights and activations"
    assert (report.size, report.float_size) == (OUT.stat().st_size, len(original))
    assert report.size < 0.5 * report.float_size
    assert (small.graph.input, small.graph.output) == (large.graph.input, large.graph.output)
    assert (small.metadata_props, small.opset_import) == (large.metadata_props, large.opset_import)
    assert re.fullmatch(r".* MB .* ms an image .* 40 of 40 validation images \(100.0%\)\.", report.text())
    photos = np.stack([picture(i, (700, 450), i % 3) for i in range(6)])  # A size that calibration never saw.
    assert answers(OUT, photos).argmax(1).tolist() == [0, 1, 2] * 2
    np.testing.assert_allclose(answers(OUT, photos), answers(original, photos), atol=0.02)


def test_integer_layers_fuse_and_cannot_saturate_without_vnni(original):
    content, options = int8.weights_and_activations(original, SAMPLES.train), int8.options()
    constants = map(numpy_helper.to_array, onnx.load_from_string(content).graph.initializer)
    assert max(np.abs(each.astype(int)).max() for each in constants if each.dtype == np.int8) * 255 * 2 < 2**15
    options.optimized_model_filepath = "fused.onnx"
    onnxruntime.InferenceSession(content, options)
    assert Counter(node.op_type for node in onnx.load("fused.onnx").graph.node)["QLinearConv"] == 2


def test_activations_stay_in_float_where_they_would_lose_too_much():
    report = write(fitted(Wide(outlier=1000.0)))
    assert (report.scheme, report.agreement) == ("weights and float arithmetic", 1)
    assert report.size < 0.5 * report.float_size


def test_a_graph_that_the_quantiser_fails_on_gets_int8_weights(wide, monkeypatch):
    monkeypatch.setattr(int8.quantization, "quantize_static", lambda *_, **__: 1 / 0)
    assert write(wide).scheme == "weights and float arithmetic"


def test_calibration_choice_and_check_see_different_images(original, monkeypatch):
    calibrate, score, seen = int8.weights_and_activations, quantisation._Model.probabilities, []
    monkeypatch.setattr(int8, "weights_and_activations", lambda c, x: seen.append(x) or calibrate(c, x))
    monkeypatch.setattr(quantisation._Model, "probabilities", lambda m, x: seen.append(x) or score(m, x))
    monkeypatch.setattr(quantisation, "IMAGES", 10)
    quantisation.quantised(original, SAMPLES)
    calibration, trial, train = ({image.tobytes() for image in part} for part in (*seen[:2], SAMPLES.train))
    assert len(calibration) == len(trial) == len((calibration | trial) & train) / 2 == 10


@pytest.mark.parametrize(
    ("shape", "axis", "summed"), [((8, 16, 3, 3), 0, (2, 3)), ((8, 99, 1, 1), 0, 1), ((99, 8), 1, 0)]
)
def test_rounding_errors_cancel(shape, axis, summed):
    kernel = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    np.moveaxis(kernel, axis, 0)[0] = 0  # A dead channel.
    steps, scale = int8.in_steps(kernel, axis)
    error = steps - kernel / scale
    assert (steps.dtype, scale.size, np.abs(steps).max()) == (np.int8, 8, 127)
    assert np.abs(error).max() < 1
    assert np.abs(error.sum(summed)).max() <= 0.501


def test_poor_agreement_writes_nothing():
    """The classes differ by far less than one step of the head's weights, so rounding makes them equal."""
    model, reference = deployed(Wide())
    kernel = np.zeros((64, 3), np.float32) + np.float32([[0, 2e-6, 4e-6]])
    kernel[0] = 0.1
    model.variables["params"]["head"] = {"kernel": kernel, "bias": np.zeros(3, np.float32)}
    with pytest.raises(UserError, match=r"under 95%.*nothing was written.* 0 of 40 validation images"):
        write((model, reference))
    assert not list(Path().iterdir())


def test_stablehlo_is_refused(wide):
    with pytest.raises(UserError, match="--format onnx"):
        write(wide, format="stablehlo")


@pytest.mark.parametrize(("train", "val"), [(1, 5), (5, 0)])
def test_too_few_images_are_refused(train, val):
    with pytest.raises(UserError, match="validation split"):
        export.Samples(PIXELS[:train], PIXELS[:val])


def test_nothing_is_printed_changed_or_left_behind(wide, tmp_path_factory, monkeypatch, capfd):
    root, temporary = logging.getLogger(), tmp_path_factory.mktemp("temporary")
    with monkeypatch.context() as patch:
        patch.setattr(tempfile, "tempdir", str(temporary))
        patch.setattr(root, "handlers", [])
        write(wide)
        assert (root.handlers, root.filters) == ([], [])
    assert capfd.readouterr() == ("", "")
    assert not list(temporary.iterdir())
    assert [path.suffix for path in Path().iterdir()] == [".onnx"]


def test_the_users_log_gets_no_advice(wide, caplog):
    write(wide)
    assert not [record for record in caplog.records if "onnxruntime" in record.pathname]


@pytest.mark.parametrize("name", ["own", "icnn", "cnn-a"])
def test_small_models_take_both_schemes(name):
    model, _ = deployed(Tiny() if name == "own" else models.create(name, 3, lowering="plain"))
    content = formats.FORMATS["onnx"](model).content
    for small in (int8.weights_alone(content), int8.weights_and_activations(content, PIXELS)):
        assert onnx.TensorProto.INT8 in {each.data_type for each in onnx.load_from_string(small).graph.initializer}
        np.testing.assert_allclose(answers(small, PIXELS), answers(content, PIXELS), atol=0.03)
