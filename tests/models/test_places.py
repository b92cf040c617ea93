import flax.linen as nn
import jax
import numpy as np
import pytest
from flax import traverse_util

from nmax import UserError, models
from nmax.models import cost, places
from tests.helpers import random_variables

IMAGES = np.random.default_rng(0).random((4, 16, 16, 3), np.float32)


@pytest.mark.parametrize(
    ("name", "share", "expected"),
    [
        ("resnet50", 0.81, "stem stage1 stage2 stage3"),
        ("resnet18", 0, ""),
        ("resnet18", 0.6, "stem stage1 stage2 stage3/block1"),
        ("resnet18", 1, "stem stage1 stage2 stage3 stage4"),
        ("vgg16", 0.3, "stage1 stage2"),
        ("vgg16", 1, "stage1 stage2 stage3 stage4 stage5 neck"),
    ],
)
def test_a_share_rounds_to_whole_blocks(name, share, expected):
    assert places.frozen(name, share) == tuple(expected.split())


def test_frozen_layers_are_fixed_and_keep_their_statistics():
    frozen = ("stem", "stage1/block1", "stage1/block2/conv1")
    model = models.create("resnet18", 3, "nmaf-learned", lowering="plain", frozen=frozen, depths=(11, 0, 0, 0))
    variables = random_variables(model, 16)
    _, changed = jax.jit(lambda v: model.apply(v, IMAGES, train=True, mutable=["batch_stats"]))(variables)
    kept = traverse_util.flatten_dict(jax.tree.map(np.array_equal, changed["batch_stats"], variables["batch_stats"]))
    fixed = [path for path in traverse_util.flatten_dict(variables["params"]) if places.is_fixed(model, path)]
    layers = {"stem/conv1", "stage1/block1/conv1", "stage1/block1/conv2", "stage1/block2/conv1"}
    assert {"/".join(path[1:-2]) for path, same in kept.items() if same} == layers
    parts = ("kernel", "norm/scale", "norm/bias")
    assert {"/".join(path[1:]) for path in fixed} == {f"{layer}/{part}" for layer in layers for part in parts}


def test_only_the_whitening_kernel_is_fixed_unasked():
    model = models.create("speednet", 3, lowering="plain")
    paths = traverse_util.flatten_dict(cost.shapes(model, 16)["params"])
    assert [path for path in paths if places.is_fixed(model, path)] == [(*places.WHITENING, "kernel")]
    assert not places.is_fixed(nn.Dense(3), (*places.WHITENING, "kernel"))


def test_what_cannot_be_frozen_is_refused():
    with pytest.raises(UserError, match="has no 'stage9'"):
        cost.shapes(models.create("huang", 3, frozen=("stage9",)), 16)
    with pytest.raises(UserError, match="a tuple of places"):
        models.create("huang", 3, frozen="stage1")
    with pytest.raises(UserError, match="from 0 to 1"):
        places.frozen("huang", 2)


@pytest.mark.parametrize("name", ["huang", "speednet", "xception", "shufflenet-g3"])
def test_the_first_convolution_is_known_by_its_path(name):
    layers = places.layers(models.create(name, 3, lowering="plain"), 16)
    convs = [layer.weights for layer in layers if layer.kind == "conv"]
    assert [path for path in convs if places.is_first_conv((*path, "kernel"))] == convs[:1]


@pytest.mark.core
def test_the_features_are_the_heads_input():
    model = models.create("icnn", 3)
    variables = random_variables(model, 16)
    logits, head = jax.jit(model.apply)(variables, IMAGES), variables["params"].pop("head")
    features = jax.jit(lambda v: model.apply(v, IMAGES, method="features"))(variables)
    assert features.shape == (4, 64)
    np.testing.assert_allclose(np.asarray(features) @ head["kernel"] + head["bias"], logits, atol=1e-5)


@pytest.mark.core
def test_a_module_as_the_activation_learns_at_each_site():
    model, plain = (models.create("cnn-a", 3, nn.PReLU(), lowering=lowering) for lowering in ("auto", "plain"))
    variables = random_variables(model, 16)
    ours, stock = (
        traverse_util.flatten_dict(jax.jit(jax.grad(lambda v, m=m: m.apply(v, IMAGES).sum()))(variables)["params"])
        for m in (model, plain)
    )
    slopes = [(*path, "negative_slope") for path in places.record(model, 16).activations]
    assert len({float(ours[path]) for path in slopes}) == 5
    np.testing.assert_allclose([ours[path] for path in slopes], [stock[path] for path in slopes], rtol=1e-3)
