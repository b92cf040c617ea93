"""DenseNet201 (Huang et al. 2017)."""

from jax import Array

from nmax.models.layers import Layers
from nmax.models.zoo import resnet

DEPTHS = (6, 12, 48, 32)


def transition(net: Layers, x: Array) -> Array:
    return net.avg_pool(net.conv(net.norm(x, act=True), x.shape[-1] // 2, norm=False, act=False), 2, 2)


def grow(net: Layers, x: Array) -> Array:
    return net.concat(x, net.conv(net.conv(net.norm(x, act=True), 128), 32, 3, norm=False, act=False))


def densenet201(net: Layers, x: Array, wide_head: bool = False) -> Array:
    x = resnet.stem(net, x)
    for stage, depth in enumerate(DEPTHS, 1):
        if stage > 1:
            x = transition(net.at(f"stage{stage}", "transition"), x)
        for block in range(1, depth + 1):
            x = grow(net.block(stage, block), x)
    x = net.at("neck").norm(x, act=True)
    return net.wide_head(x) if wide_head else net.pooled_head(x)
