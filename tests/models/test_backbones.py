"""The modern backbones, against features that timm 1.1.0 computed from the same seeded tensors and images."""

import zlib

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import traverse_util
from PIL import Image

from nmax import UserError, models
from nmax.data.images.framing import Framing
from nmax.data.view import View
from nmax.evaluation.saliency import grad_cam
from nmax.evaluation.scorer import Scorer
from nmax.models import cost, places, pretrained, timm_names
from tests.helpers import random_variables

SIZE = 42
IMAGES = np.random.default_rng(0).standard_normal((2, SIZE, SIZE, 3), np.float32)
TIMMS = {
    "dinov2-s": [-9.3113, -1.5882, 7.7619, -2.7109, -4.1523, 3.9324],
    "convnext-t": [12.023, -34.7578, 19.5697, 5.1125, 0.1019, -2.9796],
    "efficientnet-b0": [12.7393, 17.8818, 10.7517, 12.7582, 17.8089, 10.7819],
    "mobilenet-v3": [10551.5039, 11914.4688, 11678.5791, 9102.7305, 10273.9746, 9189.1426],
}
"""The two images' features, each summed in three parts."""


def drawn(key, shape):
    """Kernels are large enough that the images, and so the first layers, still show in the features."""
    values = np.random.default_rng(zlib.crc32(key.encode())).random(shape, np.float32) - np.float32(0.5)
    if len(shape) > 1:
        return values * np.float32(5.2 * np.prod(shape[1:]) ** -0.5 if key.endswith("weight") else 2)
    return values * np.float32(0.4) + key.endswith(("weight", "var"))


def seeded(name, shapes):
    """Tensors with timm's names and layout. DINOv2's positions are for 37 x 37 patches, as in its checkpoint."""
    found = {}
    for (_, *path), leaf in traverse_util.flatten_dict(shapes).items():
        if path[-1] == "positions":
            found |= {"cls_token": (1, 1, leaf.shape[-1]), "pos_embed": (1, 1 + 37 * 37, leaf.shape[-1])}
        elif path[0] == "backbone" and path[-1] != "class_token":
            found[timm_names.key(pretrained.SOURCES[name].names, path)] = leaf.shape[:-3:-1] + leaf.shape[:-2]
    return {key: drawn(key, shape) for key, shape in found.items()}


def summed(features):
    return np.stack([part.sum(1) for part in np.array_split(np.asarray(features), 3, axis=1)], 1).ravel()


def features(model, variables):
    return jax.jit(lambda v, images: model.apply(v, images, method="features"))(variables, IMAGES)


def tiny_dinov2(**keywords):
    return models.create("dinov2-s", 3, features=128, depth=2, **keywords)


@pytest.mark.parametrize("name", TIMMS)
def test_ported_weights_give_timms_features(name):
    model = models.create(name, 2, lowering="plain")
    shapes = cost.shapes(model, SIZE)
    del shapes["params"]["head"]
    found = features(model, pretrained.port(name, seeded(name, shapes), shapes))
    np.testing.assert_allclose(summed(found), TIMMS[name], rtol=1e-4, atol=2e-3)


@pytest.mark.parametrize(
    ("name", "size", "timms"),
    [
        ("dinov2-s", 518, 22_056_192 - 384 + 385_000),  # Less the class token's position, and with a head.
        ("dinov2-b", 518, 86_579_712 - 768 + 769_000),
        ("convnext-t", 224, 28_589_128),
        ("efficientnet-b0", 224, 5_288_548),
        ("mobilenet-v3", 224, 5_483_032),
    ],
)
def test_counts_as_timm_counts_them(name, size, timms):
    assert cost.count(cost.shapes(models.create(name, 1000, lowering="plain"), size)["params"]) == timms


@pytest.mark.parametrize("sides", [(8, 8), (5, 50)])
def test_positions_are_resampled_as_pillow_and_pytorch_do_it(sides):
    grid = drawn("grid", (37, 37, 1))
    expected = Image.fromarray(grid[..., 0]).resize(sides[::-1], Image.Resampling.BICUBIC)
    np.testing.assert_allclose(pretrained.resample(grid, *sides)[..., 0], expected, atol=1e-5)


def test_a_side_that_the_patches_do_not_fill_is_refused():
    with pytest.raises(UserError, match="multiple of 14 px, not 96. Use --size 84 or 98"):
        cost.shapes(tiny_dinov2(), 96)


def test_a_transformer_freezes_by_block():
    assert places.frozen("dinov2-s", 0.81) == ("stem", *(f"stage1/block{block}" for block in range(1, 11)))


@pytest.mark.core
def test_bfloat16_is_close_and_kernels_rounded_beforehand_change_nothing():
    exact, rounded = tiny_dinov2(), tiny_dinov2(dtype="bfloat16")
    variables = random_variables(exact, SIZE)
    ready = models.for_inference(rounded, variables)
    assert ready["params"]["backbone"]["stage1"]["block1"]["qkv"]["kernel"].dtype == jnp.bfloat16
    np.testing.assert_array_equal(found := features(rounded, variables), features(rounded, ready))
    np.testing.assert_allclose(found, features(exact, variables), atol=0.1)


def test_grad_cam_reaches_the_patches_through_the_class_token():
    model = tiny_dinov2(lowering="plain")
    heat = grad_cam(Scorer(model, View(Framing(SIZE), SIZE)), random_variables(model, SIZE), IMAGES, np.array([0, 1]))
    assert heat.shape == (2, 3, 3)
    assert heat.max() == 1
