"""The normalisation switch."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import nmax
from nmax import UserError, models
from nmax.models import cost, modules
from nmax.runs import plan
from tests.helpers import QUICK, history, tinted


@pytest.mark.parametrize(("shape", "groups"), [((2, 3, 3, 24), 3), ((2, 512), 32), ((2, 5, 6), 1)])
def test_group_norm_is_flaxs(shape, groups):
    x = np.random.default_rng(0).normal(3, 2, shape).astype(np.float32)
    expected = nn.GroupNorm(groups, epsilon=1e-5, use_bias=False, use_scale=False).apply({}, x)
    np.testing.assert_allclose(jax.jit(modules.group_normalised)(x, 1e-5), expected, atol=1e-4)


@pytest.mark.parametrize("name", ["resnet18", "convnext-t", "cnn-a"], ids=["batch", "layer", "none"])
def test_the_switch_replaces_a_models_own_normalisation(name):
    batch, group, none = (cost.shapes(models.create(name, 3, norm=norm), 32) for norm in ("batch", "group", "none"))
    assert (set(batch), set(group), set(none)) == ({"params", "batch_stats"}, {"params"}, {"params"})
    assert batch["params"] == group["params"]


def test_without_normalisation_a_deep_signal_keeps_its_size():
    random, x = np.random.default_rng(0), np.random.default_rng(1).standard_normal((64, 256))
    for _ in range(30):
        kernel = np.asarray(modules.standardised(jnp.asarray(random.uniform(0, 9, (1, 1, 256, 256)))))[0, 0]
        x = np.maximum(modules.RELU_GAIN * x @ kernel, 0)
    assert 0.3 < x.std() < 3


@pytest.mark.parametrize(("model", "norm", "act"), [("cnn-a", "group", "prelu"), ("icnn", "none", nn.PReLU)])
def test_it_trains_and_exports_with_an_activation_that_learns(model, norm, act):
    run = nmax.train(tinted(), **QUICK | {"model": model, "epochs": 6}, norm=norm, act=act, augment=False)
    assert history(run.path)[-1]["train_loss"] < 0.8
    slopes = [float(x) for path, x in jax.tree.leaves_with_path(run.variables) if path[-1].key == "negative_slope"]
    assert len(set(slopes)) == 5
    assert run.export().exists()  # It checks its own answers.


def test_pretrained_weights_keep_their_own():
    assert plan.resolved("photos", {"norm": "group"}).recipe.recipe == "fast"
    assert plan.resolved("photos", {"norm": "batch", "model": "resnet18"}).model.pretrained
    for flags in ({"norm": "none", "pretrained": True}, {"norm": "batch", "model": "dinov2-s", "recipe": "probe"}):
        with pytest.raises(UserError, match="need its own normalisation"):
            plan.resolved("photos", flags)


@pytest.mark.parametrize("norm", ["batch", "group", "none"])
def test_weights_that_are_numpys_are_not_written_to(norm):
    model, images = models.create("speednet", 3, norm=norm, width=0.1), jnp.ones((1, 9, 9, 3))
    read_only = jax.tree.map(lambda x: np.broadcast_to(np.float32(1), x.shape), cost.shapes(model, 9))
    assert jax.eval_shape(lambda: model.apply(read_only, images, train=False)).shape == (1, 3)
