"""Xception (Chollet 2017)."""

from jax import Array

from nmax.models.layers import Layers

MIDDLE_BLOCKS = 8


def separable(net: Layers, x: Array, features: int, act: bool = True, residual: Array | None = None) -> Array:
    x = net.conv(x, x.shape[-1], 3, groups=x.shape[-1], norm=False, act=False)
    return net.conv(x, features, act=act, residual=residual)


def down(net: Layers, x: Array, inner: int, features: int, first: bool = False) -> Array:
    skip = net.conv(x, features, 1, 2, act=False, name="shortcut")
    x = separable(net, separable(net, x if first else net.act(x), inner), features, act=False)
    return net.max_pool(x, 3, 2, "SAME") + skip


def middle(net: Layers, x: Array) -> Array:
    return separable(net, separable(net, separable(net, net.act(x), 728), 728), 728, act=False, residual=x)


def xception(net: Layers, x: Array, wide_head: bool = False) -> Array:
    """The three stages are the paper's entry, middle and exit flows."""
    stem, last = net.at("stem"), net.block(3, 2)
    x = stem.conv(stem.conv(x, 32, 3, 2, "VALID"), 64, 3, 1, "VALID")
    for block, width in enumerate((128, 256, 728), 1):
        x = down(net.block(1, block), x, width, width, first=block == 1)
    for block in range(1, MIDDLE_BLOCKS + 1):
        x = middle(net.block(2, block), x)
    x = down(net.block(3, 1), x, 728, 1024)
    x = separable(last, separable(last, x, 1536), 2048)
    return net.wide_head(x) if wide_head else net.pooled_head(x)
