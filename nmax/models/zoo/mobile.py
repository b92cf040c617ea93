"""EfficientNet-B0 (Tan and Le 2019) and MobileNetV3-Large (Howard et al. 2019), which share their block."""

from dataclasses import replace

import jax
from jax import Array

from nmax.activations import Activation, hard_sigmoid, hard_swish
from nmax.models.layers import Layers
from nmax.ops.lowering import widen

EFFICIENTNET = (
    # Expansion, kernel, features, stride, blocks.
    (1, 3, 16, 1, 1),
    (6, 3, 24, 2, 2),
    (6, 5, 40, 2, 2),
    (6, 3, 80, 2, 3),
    (6, 5, 112, 1, 3),
    (6, 5, 192, 2, 4),
    (6, 3, 320, 1, 1),
)
MOBILENET = (
    # Kernel, features, stride, and for each block its expanded and its squeezed width.
    (3, 16, 1, ((16, 0),)),
    (3, 24, 2, ((64, 0), (72, 0))),
    (5, 40, 2, ((72, 24), (120, 32), (120, 32))),
    (3, 80, 2, ((240, 0), (200, 0), (184, 0), (184, 0))),
    (3, 112, 1, ((480, 120), (672, 168))),
    (5, 160, 2, ((672, 168), (960, 240), (960, 240))),
)


def inverted(net: Layers, x: Array, inner: int, size: int, stride: int) -> Array:
    """The wide half of a block."""
    x = x if inner == x.shape[-1] else net.conv(x, inner, name="expand")
    return net.conv(x, inner, size, stride, size // 2, groups=inner, name="depthwise")


def excite(net: Layers, x: Array, squeezed: int, gate: Activation) -> Array:
    """Squeeze-and-excitation. The gate is no activation site, since it has to stay between 0 and 1."""
    summary = net.linear(widen(x).mean((1, 2)), squeezed, act=True, name="squeeze")
    share = gate(widen(net.linear(summary, x.shape[-1], name="excite")))
    if net.convention.norm == "none":  # The gate starts at a half, and nothing after it would make up for that.
        share *= 2
    return net.mode.operand(widen(x) * share[:, None, None])


def project(net: Layers, y: Array, features: int, x: Array) -> Array:
    return net.conv(y, features, act=False, residual=x if x.shape[-1] == features else None, name="project")


def efficientnet(net: Layers, x: Array) -> Array:
    x = net.at("stem").conv(x, 32, 3, 2, 1)
    for stage, (expansion, size, features, stride, depth) in enumerate(EFFICIENTNET, 1):
        for block in range(1, depth + 1):
            here, width = net.block(stage, block), x.shape[-1]
            y = inverted(here, x, expansion * width, size, stride if block == 1 else 1)
            x = project(here, excite(here, y, width // 4, jax.nn.sigmoid), features, x)
    return net.pooled_head(net.at("neck").conv(x, 1280))


def mobilenet(net: Layers, x: Array) -> Array:
    """With its own hard-swish it has ReLU in three stages and in every squeeze. Another activation replaces both."""
    cheap = replace(net, activation=jax.nn.relu) if net.activation is hard_swish else net
    x = net.at("stem").conv(x, 16, 3, 2, 1)
    for stage, (size, features, stride, blocks) in enumerate(MOBILENET, 1):
        for block, (inner, squeezed) in enumerate(blocks, 1):
            here = (cheap if stage <= 3 else net).block(stage, block)
            y = inverted(here, x, inner, size, stride if block == 1 else 1)
            y = excite(cheap.block(stage, block), y, squeezed, hard_sigmoid) if squeezed else y
            x = project(here, y, features, x)
    neck = net.at("neck")
    return net.head(neck.dense(widen(net.feature_map(neck.conv(x, 960))).mean((1, 2)), 1280))
