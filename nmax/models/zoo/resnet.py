"""ResNets (He et al. 2016)."""

from jax import Array

from nmax.models.layers import Layers
from nmax.ops import Padding

WIDTHS = (64, 128, 256, 512)


def stem(net: Layers, x: Array, stride: int = 2, pool_padding: Padding = 1) -> Array:
    return net.max_pool(net.at("stem").conv(x, 64, 7, stride, 3), 3, 2, pool_padding)


def shortcut(net: Layers, x: Array, features: int, stride: int) -> Array:
    """The identity, or a projection where the shape changes."""
    same = stride == 1 and x.shape[-1] == features
    return x if same else net.conv(x, features, 1, stride, act=False, name="shortcut")


def basic(net: Layers, x: Array, width: int, stride: int) -> Array:
    skip = shortcut(net, x, width, stride)
    return net.conv(net.conv(x, width, 3, stride, 1), width, 3, residual=skip)


def bottleneck(net: Layers, x: Array, width: int, features: int, stride: int, v1: bool) -> Array:
    """Version 1 has the stride on the first 1x1; version 1.5 has it on the 3x3."""
    skip = shortcut(net, x, features, stride)
    x = net.conv(x, width, 1, stride if v1 else 1)
    x = net.conv(x, width, 3, 1 if v1 else stride, 1)
    return net.conv(x, features, residual=skip)


def stages(net: Layers, x: Array, depths: tuple[int, ...], bottlenecks: bool, v1: bool) -> Array:
    for stage, (width, depth) in enumerate(zip(WIDTHS, depths, strict=True), 1):
        for block in range(1, depth + 1):
            here, stride = net.block(stage, block), 2 if block == 1 and stage > 1 else 1
            x = bottleneck(here, x, width, 4 * width, stride, v1) if bottlenecks else basic(here, x, width, stride)
    return x


def resnet(net: Layers, x: Array, depths: tuple[int, ...], bottlenecks: bool = True, v1: bool = False) -> Array:
    return net.pooled_head(stages(net, stem(net, x), depths, bottlenecks, v1))


def yahya_head(net: Layers, x: Array) -> Array:
    """A 2x2 average in place of the global one, so the head grows with the input."""
    return net.head(net.avg_pool(net.feature_map(x), 2, 2))


def resnet50_yahya(net: Layers, x: Array) -> Array:
    return yahya_head(net, stages(net, stem(net, x, 2, "VALID"), (3, 4, 6, 3), bottlenecks=True, v1=True))
