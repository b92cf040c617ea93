"""`tools/checks/pretrained.py` compares with timm itself. Here a ResNet-18 in timm's layout is computed by hand."""

import jax
import numpy as np
import pytest
from flax import traverse_util
from jax import lax
from safetensors.numpy import save_file

import nmax
from nmax import UserError, models
from nmax.models import cost, pretrained, timm_names
from tests.helpers import command


@pytest.fixture(scope="module")
def tensors():
    random, found = np.random.default_rng(0), {}

    def add(conv, norm, inputs, outputs, size):
        found[f"{conv}.weight"] = random.standard_normal((outputs, inputs, size, size)) / (size * inputs**0.5)
        for name, middle in {"weight": 1, "bias": 0, "running_mean": 0, "running_var": 1}.items():
            found[f"{norm}.{name}"] = middle + random.uniform(-0.2, 0.2, outputs)

    add("conv1", "bn1", 3, 64, 7)
    for stage, width in enumerate((64, 128, 256, 512), 1):
        for block in (0, 1):
            at, inputs = f"layer{stage}.{block}", width // 2 if stage > 1 and not block else width
            add(f"{at}.conv1", f"{at}.bn1", inputs, width, 3)
            add(f"{at}.conv2", f"{at}.bn2", width, width, 3)
            if inputs != width:
                add(f"{at}.downsample.0", f"{at}.downsample.1", inputs, width, 1)
    found |= {"fc.weight": random.standard_normal((9, 512)) / 20, "fc.bias": random.standard_normal(9)}
    return {name: value.astype(np.float32) for name, value in found.items()}


def channels_first_resnet18(t, x):
    def unit(x, conv, norm, stride):
        kernel = t[f"{conv}.weight"]
        x = lax.conv_with_general_padding(x, kernel, (stride, stride), [(kernel.shape[-1] // 2,) * 2] * 2, None, None)
        scale, bias, mean, var = (
            t[f"{norm}.{n}"][None, :, None, None] for n in ("weight", "bias", "running_mean", "running_var")
        )
        return (x - mean) * lax.rsqrt(var + 1e-5) * scale + bias

    x = jax.nn.relu(unit(x, "conv1", "bn1", 2))
    x = lax.reduce_window(x, -np.inf, lax.max, (1, 1, 3, 3), (1, 1, 2, 2), [(0, 0), (0, 0), (1, 1), (1, 1)])
    for at in (f"layer{stage}.{block}" for stage in (1, 2, 3, 4) for block in (0, 1)):
        down = f"{at}.downsample.0.weight" in t
        y = unit(jax.nn.relu(unit(x, f"{at}.conv1", f"{at}.bn1", 1 + down)), f"{at}.conv2", f"{at}.bn2", 1)
        x = jax.nn.relu(y + (unit(x, f"{at}.downsample.0", f"{at}.downsample.1", 2) if down else x))
    return x.mean((2, 3)) @ t["fc.weight"].T + t["fc.bias"][None]


def test_ported_weights_give_the_same_logits(tensors):
    model, images = models.create("resnet18", 9), np.random.default_rng(1).random((2, 40, 40, 3), np.float32)
    variables = pretrained.port("resnet18", tensors, cost.shapes(model, 40), head=True)
    expected = jax.jit(channels_first_resnet18)(tensors, images.transpose(0, 3, 1, 2))
    np.testing.assert_allclose(jax.jit(model.apply)(variables, images), expected, atol=1e-3)


@pytest.mark.parametrize("name", pretrained.SOURCES)
def test_every_layer_has_its_own_name_in_timm(name):
    shapes = traverse_util.flatten_dict(cost.shapes(models.create(name, 2, lowering="plain"), 112))
    keys = [timm_names.key(pretrained.SOURCES[name].names, path[1:]) for path in shapes if "tokens" not in path]
    assert len(set(keys)) == len(keys)


def test_another_models_weights_are_refused(tensors):
    with pytest.raises(UserError, match="not timm's resnet34"):
        pretrained.port("resnet34", tensors, cost.shapes(models.create("resnet34", 9), 32))
    with pytest.raises(UserError, match="it has no layer1.2"):
        extra = tensors | {"layer1.2.conv1.weight": np.zeros(1)}
        pretrained.port("resnet18", extra, cost.shapes(models.create("resnet18", 9), 32))


def test_frozen_layers_keep_their_weights_and_statistics(tensors, photos):
    save_file(tensors, "weights.safetensors")
    run = nmax.train(
        photos, model="resnet18", pretrained="weights.safetensors", freeze=0.9, size=16, epochs=1, report=False
    )
    assert (run.config.model, run.config.recipe, run.view.mean) == ("resnet18", "finetune", (0.485, 0.456, 0.406))
    before = pretrained.port("resnet18", tensors, cost.shapes(run.classifier.scorer.model, 16))
    same = traverse_util.flatten_dict(jax.tree.map(np.array_equal, dict(run.variables), before), sep="/")
    backbone = {name for name in same if "/backbone/" in name}
    assert {name for name in backbone if not same[name]} == {name for name in backbone if "stage4/block2" in name}


def test_no_silent_fallback_when_the_weights_cannot_be_had(photos, capsys, monkeypatch, tmp_path):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    assert command("train", photos) == 2
    message = capsys.readouterr().err
    assert all(part in message for part in ("timm/vit_small", "--pretrained FILE", "--recipe fast"))
