import json
import tracemalloc
from dataclasses import replace

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats
from sklearn import metrics as oracle

from nmax import models, ops
from nmax.data.feed import Feed
from nmax.data.images.framing import Framing
from nmax.data.view import View
from nmax.evaluation import calibration, metrics, saliency
from nmax.evaluation.scorer import PIXELS_A_BATCH, Scorer, Views
from nmax.models import network
from nmax.models.layers import FeatureMap
from nmax.ops import prepare
from nmax.system import devices
from tests.helpers import random_variables

pytestmark = pytest.mark.core


class Means(nn.Module):
    def __call__(self, x, train):
        return x[:, :, :2].mean((1, 2))


def logits_of(scorer, feed, *arguments, **options):
    return np.concatenate(list(scorer.batches({}, feed, np.arange(len(feed.pixels)), *arguments, **options)))


def sampled(count, classes):
    """Logits, and labels drawn with exactly their probabilities."""
    random = np.random.default_rng(0)
    logits = 2 * random.standard_normal((count, classes))
    return logits, (logits + random.gumbel(size=logits.shape)).argmax(-1)


def test_scores_against_scikit_learn():
    logits, labels = sampled(300, 8)
    logits[:, 3] = -50  # A class that is never predicted.
    guesses, ours = logits.argmax(-1), metrics.scores(metrics.Answers.of(np.split(logits, 3), labels), list("abcdefgh"))
    assert ours["confusion_matrix"] == oracle.confusion_matrix(labels, guesses).tolist()
    assert ours["balanced_accuracy"] == pytest.approx(oracle.balanced_accuracy_score(labels, guesses))
    assert ours["top5_accuracy"] == pytest.approx(oracle.top_k_accuracy_score(labels, logits, k=5))
    assert ours["loss"] == pytest.approx(-special.log_softmax(logits, 1)[range(300), labels].mean())
    for mean in ("macro", "weighted"):
        expected = oracle.precision_recall_fscore_support(labels, guesses, average=mean, zero_division=0)
        assert list(ours[mean].values()) == pytest.approx(expected[:3])
    each = np.transpose(oracle.precision_recall_fscore_support(labels, guesses, average=None, zero_division=0))
    np.testing.assert_allclose([list(row.values()) for row in ours["per_class"].values()], each)
    assert "top5_accuracy" not in metrics.scores(metrics.Answers.of([logits[:, :2]], labels % 2), "ab")


@pytest.mark.parametrize(("right", "count"), [(0, 5), (540, 600), (7, 7)])
def test_the_interval_against_scipy(right, count):
    expected = stats.binomtest(right, count).proportion_ci(method="wilson")
    assert metrics.interval(right / count, count) == pytest.approx(tuple(expected), abs=1e-9)


def test_calibration_undoes_overconfidence():
    logits, labels = sampled(5000, 4)
    temperature = calibration.fit_temperature(3 * logits, labels)
    assert temperature == pytest.approx(3, rel=0.05)
    answers = metrics.Answers.of([3 * logits], labels, temperature)
    errors = [calibration.reliability(x, answers.right).error for x in (answers.raw_confidence, answers.confidence)]
    assert errors[0] > 0.15 > 0.03 > errors[1]


def test_a_few_right_answers_do_not_make_the_model_certain():
    logits = np.array([[4.0, 0], [0, 4.0]] * 4)
    assert 0.9 < calibration.probabilities(logits, calibration.fit_temperature(logits, logits.argmax(1))).max() < 0.96


@pytest.mark.parametrize("room", [0, 10**6])
def test_every_image_counts_once_with_the_same_noise_at_any_batch_size(room):
    labels, ids = np.array([0, 1, 2] * 3 + [0]), np.arange(10, dtype=np.uint32)
    shown = np.concatenate([labels[:8], [0, 1]])
    pixels = np.broadcast_to(np.uint8(200) * np.eye(3, dtype=np.uint8)[shown][:, None, None], (10, 4, 4, 3))
    scorer, feed = Scorer(Means(), View(Framing(4), 4)), Feed(pixels, devices.mesh(), room)
    results = [logits_of(scorer, feed, ids, 0.05, batch_size=size) for size in (1, 4, 64)]
    for logits in results:
        assert metrics.headline(metrics.Answers.of([logits], labels))["accuracy"] == 0.8
        np.testing.assert_allclose(logits, results[0], atol=1e-6)
    assert np.abs(results[0] - logits_of(scorer, feed)).max() > 0.01


def test_grad_cam_points_at_the_evidence():
    class Marked(nn.Module):
        @nn.compact
        def __call__(self, x, train):
            return FeatureMap()(x).mean((1, 2))

    inputs, view = jnp.zeros((2, 4, 4, 3)).at[:, 0, 1, 0].set(1).at[:, 3, 2, 1].set(1), View(Framing(4), 4)
    heat = saliency.grad_cam(Scorer(Marked(), view), {}, inputs, np.array([0, 1]))
    assert np.argwhere(heat).tolist() == [[0, 0, 1], [1, 3, 2]]
    assert saliency.grad_cam(Scorer(Means(), view), {}, inputs, np.array([0, 1])) is None


@pytest.mark.parametrize(
    ("views", "columns"),
    [
        (Views(), [0, 40]),
        (Views(mirrored=True), [0, 40, 100, 240]),
        (Views(shifted=True), [0, 40] * 2 + [0, 0] + [40, 100]),
        (Views(True, True), [0, 40, 100, 240] * 2 + [0, 0, 40, 100] + [40, 100, 240, 240]),
    ],
)
def test_each_set_of_views(views, columns):
    """The model reads the two left columns, and in the mirror the two right ones."""
    pixels = np.tile(np.uint8([0, 40, 100, 240])[None, None, :, None], (1, 4, 1, 3))
    logits = logits_of(Scorer(Means(), View(Framing(4), 4)), Feed(pixels, devices.mesh()), views=views)
    np.testing.assert_allclose(logits, np.mean(columns) / 255, rtol=1e-5)


def test_scores_grow_with_the_classes_and_not_with_their_square():
    classes = 4000
    labels = np.arange(classes)
    batches = (np.float32(labels[None] == rows[:, None] // 2) for rows in np.split(labels, 40))
    tracemalloc.start()
    scores = metrics.scores(metrics.Answers.of(batches, labels), list(map(str, labels)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert scores["confusion_cells"] == [[i, i // 2, 1] for i in range(classes)]
    assert peak < 2 * classes**2
    assert len(json.dumps(scores)) < 150 * classes


def test_kernels_are_prepared_once_and_anew_for_other_weights(monkeypatch):
    monkeypatch.setattr(network, "PREPARED_VALUES", 0)
    monkeypatch.setitem(PIXELS_A_BATCH, "cpu", 16 * 32**2)
    model, stock = (models.create("speednet", 3, width=0.5, lowering=name) for name in ("auto", "plain"))
    pixels = np.random.default_rng(0).integers(0, 256, (20, 32, 32, 3), np.uint8)
    ours, feed = Scorer(model, View(Framing(32), 32)), Feed(pixels, devices.mesh())
    first, inputs = random_variables(model, 32), ours.inputs(pixels)
    for variables in (first, jax.tree.map(lambda x: -x if x.ndim == 4 else x, first)):
        found = np.concatenate(list(ours.batches(variables, feed, np.arange(20))))
        np.testing.assert_allclose(found, jax.jit(stock.apply)(variables, inputs), atol=1e-3)

    monkeypatch.setattr(ops, "prepare", lambda *arguments: jax.tree.map(jnp.zeros_like, prepare(*arguments)))
    blinded = np.concatenate(list(replace(ours, key="blinded").batches(first, feed, np.arange(20))))
    assert np.ptp(blinded, axis=0).max() < 1e-5 < np.ptp(found, axis=0).min()
