import jax
import numpy as np
import pytest

from nmax.config.specs import AugmentationSpec, OrderSpec
from nmax.data import augment
from nmax.data.images.framing import Framing
from nmax.data.order import epoch_order
from nmax.data.view import View, add_fixed_noise

pytestmark = pytest.mark.core
SIDE, COUNT = 21, 300
VIEW = View(Framing(SIDE), SIDE)
# The first two channels hold each pixel's row and column, so the output shows where it was read from.
PLACES = np.broadcast_to(
    np.stack([*np.indices((SIDE, SIDE)), np.full((SIDE, SIDE), 10)], -1) / 20, (COUNT, SIDE, SIDE, 3)
)
GREY = np.full((COUNT, SIDE, SIDE, 3), 0.5, np.float32)


def augmented(images=PLACES, mirrored=False, view=VIEW, **settings):
    flips = np.full(COUNT, mirrored)
    return np.asarray(
        jax.jit(lambda x: augment.augmented(AugmentationSpec(**settings), jax.random.key(0), x, flips, view))(images)
    )


def geometry(**settings):
    """Where the middle pixel was read from, and how far the reading moves for a step down and a step right."""
    places = 20 * augmented(**settings)[..., :2]
    return places[:, 10, 10] - 10, places[:, 11, 10] - places[:, 10, 10], places[:, 10, 11] - places[:, 10, 10]


def assert_spans(values, low, high):
    slack = 0.05 * (high - low)
    assert low - 1e-3 <= values.min() < low + slack
    assert high - slack < values.max() <= high + 1e-3


def test_nothing_and_the_flip():
    np.testing.assert_allclose(augmented(), PLACES, atol=1e-6)
    np.testing.assert_allclose(augmented(mirrored=True), PLACES[:, :, ::-1], atol=1e-6)
    np.testing.assert_allclose(augmented(mirrored=True, rotation=1e-6), PLACES[:, :, ::-1], atol=1e-5)


def test_shift_moves_whole_pixels_and_repeats_the_edge():
    centre, _, _ = geometry(shift=0.1)
    assert len(set(map(tuple, centre.round(3)))) == 25
    expected = np.clip(np.arange(SIDE)[None] + centre[:, :1], 0, 20)
    np.testing.assert_allclose(20 * augmented(shift=0.1)[:, :, 0, 0], expected, atol=1e-4)
    assert_spans(centre, -2, 2)


def test_rotation_is_rigid_and_about_the_middle():
    centre, down, right = geometry(rotation=15)
    assert_spans(np.degrees(np.arctan2(*right.T)), -15, 15)
    np.testing.assert_allclose([np.hypot(*down.T) - 1, (down * right).sum(1), *centre.T], 0, atol=1e-4)


def test_zoom_keeps_the_aspect():
    _, down, right = geometry(zoom=0.1)
    assert_spans(down[:, 0], 0.9, 1.1)
    np.testing.assert_allclose(down[:, 0], right[:, 1], atol=1e-4)


def test_a_random_resized_crop_stays_inside():
    centre, down, right = geometry(min_area=0.3)
    extent = np.stack([down[:, 0], right[:, 1]], 1)
    assert_spans(extent.prod(1), 0.3, 1)
    assert_spans(extent[:, 0] / extent[:, 1], 3 / 4, 4 / 3)
    assert (np.abs(centre) + extent * SIDE / 2 <= SIDE / 2 + 1e-3).all()
    assert centre.std() > 0.5


def test_brightness_scales_each_image():
    images = augmented(GREY, brightness=0.2)
    assert_spans(images[:, 0, 0, 0], 0.4, 0.6)
    assert images.std((1, 2, 3)).max() < 1e-5


def test_noise_has_its_deviation_is_clipped_and_comes_before_enlarging():
    assert augmented(GREY, noise=0.1).std() == pytest.approx(0.1, rel=0.01)
    assert (augmented(0 * GREY, noise=0.1) == 0).mean() == pytest.approx(0.5, abs=0.01)
    enlarged = augmented(GREY, view=View(Framing(SIDE), 3 * SIDE), noise=0.1)
    assert enlarged[:, 1::3, 1::3].std() == pytest.approx(0.1, rel=0.01)
    assert np.corrcoef(enlarged[:, :, :-1].ravel(), enlarged[:, :, 1:].ravel())[0, 1] > 0.8


def test_evaluation_noise_is_one_draw_for_each_image():
    ids = np.arange(COUNT, dtype=np.uint32)
    whole = np.asarray(add_fixed_noise(ids, GREY, 0.05))
    assert whole.std() == pytest.approx(0.05, rel=0.01)
    assert (add_fixed_noise(ids[[7, 3]], GREY[:2], 0.05) == whole[[7, 3]]).all()
    assert (whole[0] != whole[1]).mean() > 0.99


def test_evaluations_view():
    images = np.random.default_rng(0).random((2, 8, 8, 3), np.float32)
    np.testing.assert_allclose(
        View(Framing(8), 24).central(images), jax.image.resize(images, (2, 24, 24, 3), "linear"), atol=1e-5
    )
    assert (View(Framing(8), 6, 0.75).central(images) == images[:, 1:7, 1:7]).all()
    grey = View(Framing(8), 8, grey=True, mean=(0.5,) * 3, std=(0.25,) * 3).scaled(images)
    np.testing.assert_allclose(grey[..., 0], (images @ [0.299, 0.587, 0.114] - 0.5) * 4, atol=1e-5)


@pytest.mark.parametrize("count", [3, 10, 12])
def test_an_epoch_has_every_image_and_only_real_ones(count):
    order, mirrored = epoch_order(np.zeros(count, int), 0, OrderSpec(batch_size=4))
    assert order.shape == (-(-count // 4), 4)
    assert set(order.ravel()) == set(range(count))
    assert not mirrored.any()


def test_flips():
    labels = np.zeros(400, int)
    epochs = [epoch_order(labels, epoch, OrderSpec(batch_size=8, flip="alternate")) for epoch in (0, 1)]
    first, second = (mirrored.ravel()[np.argsort(order.ravel())] for order, mirrored in epochs)
    assert (first != second).all()
    assert (epochs[0][0] != epochs[1][0]).any()
    assert epoch_order(labels, 0, OrderSpec(flip="random"))[1].mean() == pytest.approx(0.5, abs=0.08)


def test_balancing_draws_the_classes_equally():
    labels = np.repeat([0, 1, 2], [100, 15, 5])
    assert (
        np.bincount(labels[epoch_order(labels, 0, OrderSpec(batch_size=8, balance=True))[0].ravel()]).tolist()
        == [40] * 3
    )
