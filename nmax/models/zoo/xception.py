"""Xception (Chollet 2017)."""

from jax import Array

from nmax.models.layers import Layers


def separable(net: Layers, x: Array, features: int, act: bool = True, residual: Array | None = None) -> Array:
    x = net.conv(x, x.shape[-1], 3, groups=x.shape[-1], norm=False, act=False)
    return net.conv(x, features, act=act, residual=residual)


def down(net: Layers, x: Array, inner: int, features: int, first: bool = False) -> Array:
    skip = net.conv(x, features, 1, 2, act=False)
    x = separable(net, separable(net, x if first else net.act(x), inner), features, act=False)
    return net.max_pool(x, 3, 2, "SAME") + skip


def xception(net: Layers, x: Array, wide_head: bool = False) -> Array:
    x = net.conv(net.conv(x, 32, 3, 2, "VALID"), 64, 3, 1, "VALID")
    for width in (128, 256, 728):
        x = down(net, x, width, width, first=width == 128)
    for _ in range(8):
        x = separable(net, separable(net, separable(net, net.act(x), 728), 728), 728, act=False, residual=x)
    x = separable(net, separable(net, down(net, x, 728, 1024), 1536), 2048)
    return net.wide_head(x) if wide_head else net.pooled_head(x)
