"""DenseNet201 (Huang et al. 2017)."""

from jax import Array

from nmax.models.layers import Layers
from nmax.models.zoo import resnet

DEPTHS = (6, 12, 48, 32)


def densenet201(net: Layers, x: Array, wide_head: bool = False) -> Array:
    x = resnet.stem(net, x)
    for block, depth in enumerate(DEPTHS):
        if block:
            x = net.avg_pool(net.conv(net.norm(x, act=True), x.shape[-1] // 2, norm=False, act=False), 2, 2)
        for _ in range(depth):
            x = net.concat(x, net.conv(net.conv(net.norm(x, act=True), 128), 32, 3, norm=False, act=False))
    x = net.norm(x, act=True)
    return net.wide_head(x) if wide_head else net.pooled_head(x)
