"""RandAugment against Pillow, and the mixtures and random erasing against their definitions."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from PIL import Image, ImageEnhance, ImageOps

from nmax.config.specs import AugmentationSpec
from nmax.data import mixing, randaugment
from tests.helpers import picture

pytestmark = pytest.mark.core


def by_pillow(image, sign):
    """At magnitude 15, on 24 px."""

    def moved(*matrix):
        return image.transform(image.size, Image.Transform.AFFINE, matrix)

    enhancers = ("Brightness", "Color", "Contrast", "Sharpness")
    return {name: getattr(ImageEnhance, name)(image).enhance(1 + 0.45 * sign) for name in enhancers} | {
        "Identity": image,
        "ShearX": moved(1, 0.15 * sign, 0, 0, 1, 0),
        "ShearY": moved(1, 0, 0, 0.15 * sign, 1, 0),
        "TranslateX": moved(1, 0, -5 * sign, 0, 1, 0),
        "TranslateY": moved(1, 0, 0, 0, 1, -5 * sign),
        "Rotate": image.rotate(15 * sign),
        "Posterize": ImageOps.posterize(image, 6),
        "Solarize": ImageOps.solarize(image, 128),
        "AutoContrast": ImageOps.autocontrast(image),
        "Equalize": ImageOps.equalize(image),
    }


def test_each_image_gets_one_of_pillows_operations_and_all_are_as_likely():
    image = picture(0, (24, 24), channel=1)
    known = [(name, np.asarray(done, int)) for sign in (1, -1) for name, done in by_pillow(image, sign).items()]
    images = np.stack([np.asarray(image, np.float32) / 255] * 140)
    results = 255 * np.asarray(jax.jit(lambda x: randaugment.randaugmented(jax.random.key(0), x, 15, 1))(images))
    gaps = np.array([[np.abs(result - done).mean() for _, done in known] for result in results])
    assert gaps.min(1).max() < 1  # Of 255 levels: Pillow rounds its greys otherwise.
    assert sorted(known[i][0] for i in gaps.argmin(1)) == sorted([*randaugment.OPERATIONS] * 10)
    assert len(set(gaps.argmin(1))) == 14 + 9  # Nine have two signs.


def test_randaugment_keeps_each_image_in_its_place():
    colours = np.eye(3, dtype=np.float32)
    images = np.tile(colours[:, None, None], (1, 8, 8, 1))
    draw = jax.jit(lambda seed: randaugment.randaugmented(jax.random.key(seed), images, 3, 2))
    means = np.mean([np.asarray(draw(seed)) for seed in range(100)], (0, 2, 3))
    np.testing.assert_allclose(means, colours, atol=0.25)


def test_the_targets_follow_the_pixels_in_a_mixture():
    spec, colours = AugmentationSpec(mixup=1, cutmix=1), np.eye(3, dtype=np.float32)
    images = np.tile(colours[:, None, None], (1, 12, 12, 1))
    draw = jax.jit(lambda seed: mixing.mixed(spec, jax.random.key(seed), images, colours))
    pixels, targets = map(np.stack, zip(*map(draw, range(400)), strict=True))
    np.testing.assert_allclose(pixels.mean((2, 3)), targets, atol=1e-4)
    cut = np.isin(pixels, (0, 1)).all((1, 2, 3, 4))
    assert cut.mean() == pytest.approx(0.5, abs=0.08)
    np.testing.assert_allclose(np.quantile(targets[~cut, 0, 0], [0.2, 0.5, 0.8]), [0.2, 0.5, 0.8], atol=0.1)


def test_erasing_takes_one_box_from_its_share_of_the_images():
    images = np.asarray(
        jax.jit(lambda: mixing.erased(jax.random.key(0), jnp.ones((1000, 24, 24, 3)), 0.25, (0, 0.5, 0)))()
    )
    boxes = (images == (0, 0.5, 0)).all(-1)
    areas = boxes.sum((1, 2))
    assert (images[~boxes] == 1).all()
    assert (areas == boxes.any(1).sum(1) * boxes.any(2).sum(1)).all()
    assert (areas > 0).mean() == pytest.approx(0.25, abs=0.04)
    assert areas[areas > 0].mean() / 24**2 == pytest.approx((0.02 + 0.33) / 2, abs=0.02)
