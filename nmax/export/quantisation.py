"""Chooses an int8 scheme on training images, and checks the result on the validation split."""

import contextlib
import statistics
import timeit

import numpy as np
import onnxruntime

from nmax.export import int8
from nmax.export.samples import Report, Samples
from nmax.system.errors import require

FLOOR, GOAL = 0.95, 0.99
"""The agreement below which nothing is written, and that which integer arithmetic must reach to be chosen."""
DRIFT = 0.05
"""How far integer arithmetic may move the logits, relative to their spread."""
IMAGES = 128
"""At most this many training images calibrate, and as many others choose."""


def quantised(content: bytes, samples: Samples) -> tuple[bytes, Report]:
    """The ONNX model `content` in int8, if it still gives the same answers."""
    original = _Model(content)
    scheme, small = _chosen(original, samples.train)
    equal = _equal(small.probabilities(samples.val), original.probabilities(samples.val))
    sizes, seconds = (len(small.content), len(content)), (model.seconds(samples.val[0]) for model in (small, original))
    report = Report(scheme, int(equal.sum()), len(equal), *sizes, *seconds)
    require(
        report.agreement >= FLOOR,
        f"The int8 model agrees with the float one on under {FLOOR:.0%} of the images, so nothing was written. "
        f"{report.text()} Export it without --quantize.",
    )
    return small.content, report


class _Model:
    def __init__(self, content: bytes) -> None:
        self.content = content
        self._session = onnxruntime.InferenceSession(content, int8.options(), providers=["CPUExecutionProvider"])

    def probabilities(self, images: np.ndarray) -> np.ndarray:
        return np.concatenate([self._session.run(None, {"pixels": image[None]})[0] for image in images])

    def seconds(self, image: np.ndarray) -> float:
        return statistics.median(timeit.repeat(lambda: self.probabilities(image[None]), number=1, repeat=15))


def _chosen(original: _Model, train: np.ndarray) -> tuple[str, _Model]:
    """Integer arithmetic where it changes next to nothing, since it is faster; otherwise int8 weights alone."""
    rows = np.random.default_rng(0).permutation(len(train))[: 2 * IMAGES]
    calibration, trial = train[rows[::2]], train[rows[1::2]]
    with contextlib.suppress(Exception):  # ONNX Runtime's quantiser fails on some graphs, with any kind of error.
        integer = _Model(int8.weights_and_activations(original.content, calibration))
        got, expected = integer.probabilities(trial), original.probabilities(trial)
        # A model is surer of its training images than of new ones, so equal answers alone would flatter the scheme.
        if _equal(got, expected).mean() >= GOAL and _drift(got, expected) <= DRIFT:
            return "weights and activations", integer
    return "weights and float arithmetic", _Model(int8.weights_alone(original.content))


def _equal(got: np.ndarray, expected: np.ndarray) -> np.ndarray:
    return np.asarray((got.argmax(1) == expected.argmax(1)) & np.isfinite(got).all(1))


def _drift(got: np.ndarray, expected: np.ndarray) -> float:
    moved, logits = (np.log(np.maximum(chances, 1e-30)) for chances in (got, expected))
    return float(np.sqrt((moved - logits).var(1).sum() / max(logits.var(1).sum(), 1e-12)))
