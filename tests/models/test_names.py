"""Stored runs depend on every name and shape here, and on the order of the layers. A change needs a migration."""

import zlib

import pytest
from flax import traverse_util

from nmax import models
from nmax.models import cost, places

DIGESTS = {
    "nmafnet": (94, "b8af0459", "1b0fcf73"),
    "nmafnet-17m": (73, "7bd58bb1", "4c83b72e"),
    "resnet18": (21, "6aa65ed7", "ff0ff216"),
    "resnet34": (37, "16399e12", "3a2cdab3"),
    "resnet50": (54, "b2443192", "94886aec"),
    "resnet101": (105, "a41d91a7", "70bf1334"),
    "resnet152": (156, "358d65ab", "f2134414"),
    "vgg16": (16, "a614f080", "267e7120"),
    "inception-v3": (95, "1a4cc036", "d247458c"),
    "xception": (75, "55b4c1bc", "020d368c"),
    "densenet201": (303, "4fa15fd8", "d6faa8e1"),
    "dinov2-s": (76, "80c17a54", "6c5d1bfb"),
    "dinov2-b": (76, "8a837695", "6c5d1bfb"),
    "convnext-t": (82, "3c011d34", "1dfcf1dd"),
    "efficientnet-b0": (82, "60133784", "8de457b7"),
    "mobilenet-v3": (64, "0a31fc12", "0f33137e"),
    "resnet50-yahya": (54, "0017fb01", "94886aec"),
    "vgg16-yahya": (16, "a614f080", "267e7120"),
    "inception-v3-yahya": (95, "c7a5d91f", "d247458c"),
    "xception-yahya": (77, "a38e7e5f", "be1b86c0"),
    "densenet201-yahya": (305, "fee5fd1b", "b653d97e"),
    "shufflenet-g1": (50, "f5ab166d", "c0d6094f"),
    "shufflenet-g2": (50, "5d3f45bb", "c0d6094f"),
    "shufflenet-g3": (50, "f162ba4e", "c0d6094f"),
    "shufflenet-g4": (50, "6806a580", "c0d6094f"),
    "shufflenet-g8": (50, "164e07db", "c0d6094f"),
    "huang": (17, "18255268", "f726ed99"),
    "icnn": (11, "0f121848", "695c8ce6"),
    "cnn-a": (6, "cc9ef1cd", "4c3703fc"),
    "sarraf2": (4, "7fcd45c1", "be3ec0eb"),
    "sarraf3": (5, "132f4ce7", "944d13f5"),
    "speednet": (11, "c0600e49", "b3c40a7c"),
}
"""For each model: its number of layers, and checksums of its variables' names and shapes and of the order of use."""


def stored(model, size):
    shapes = traverse_util.flatten_dict(cost.shapes(model, size), sep="/")
    return {name: leaf.shape for name, leaf in sorted(shapes.items())}


def digests(name):
    model, size = models.create(name, 10, "nmaf-learned", lowering="plain"), models.MODELS[name].min_size
    found = places.record(model, size)
    order = [(layer.kind, layer.weights, layer.norm) for layer in found.layers], found.activations
    return len(found.layers), *(f"{zlib.crc32(repr(part).encode()):08x}" for part in (stored(model, size), order))


@pytest.mark.parametrize("name", models.MODELS)
def test_no_stored_name_shape_or_order_has_changed(name):
    assert digests(name) == DIGESTS[name]


@pytest.mark.core
def test_a_block_spelled_out():
    model = models.create("resnet18", 10, "nmaf-learned", lowering="plain")
    names = stored(model, 8)
    assert {name: shape for name, shape in names.items() if "stage3/block1/conv1" in name or "head" in name} == {
        "batch_stats/backbone/stage3/block1/conv1/norm/mean": (256,),
        "batch_stats/backbone/stage3/block1/conv1/norm/var": (256,),
        "params/backbone/stage3/block1/conv1/act/gamma_logit": (),
        "params/backbone/stage3/block1/conv1/kernel": (3, 3, 128, 256),
        "params/backbone/stage3/block1/conv1/norm/bias": (256,),
        "params/backbone/stage3/block1/conv1/norm/scale": (256,),
        "params/head/bias": (10,),
        "params/head/kernel": (512, 10),
    }
    order = [layer.place for layer in places.layers(model, 8) if layer.place.startswith("stage3/block1")]
    assert order == ["stage3/block1/shortcut", "stage3/block1/conv1", "stage3/block1/conv2"]


def test_a_network_spelled_out():
    layers = places.layers(models.create("speednet", 10, lowering="plain"), 32)
    stages = [f"stage{stage}/{layer}" for stage in (1, 2, 3) for layer in ("conv1", "norm1", "conv2")]
    assert [layer.place for layer in layers] == ["stem/whitening", *stages, "head"]
    assert [layer.kind for layer in layers] == ["whitening", *["conv", "norm", "conv"] * 3, "head"]
    assert layers[0].weights == places.WHITENING
