"""InceptionV3 (Szegedy et al. 2016), and the blocks that NMAFNet shares with it."""

from jax import Array

from nmax.models.layers import Layers
from nmax.ops import Padding, Size

ROW, COLUMN = (1, 7), (7, 1)


def chain(net: Layers, x: Array, *steps: tuple[int, Size]) -> Array:
    """Convolutions in a row, each given as its features and size."""
    for features, size in steps:
        x = net.conv(x, features, size)
    return x


def pooled(net: Layers, x: Array, features: int, padding: Padding) -> Array:
    """A 3x3 average and a 1x1. The two commute, so the average runs second, on far fewer channels."""
    return net.conv(x, features, pool=lambda x: net.avg_pool(x, 3, 1, padding))


def inception_1(net: Layers, x: Array, pool_width: int = 32, pool_padding: Padding = "SAME") -> Array:
    return net.concat(
        net.conv(x, 64),
        chain(net, x, (48, 1), (64, 5)),
        chain(net, x, (64, 1), (96, 3), (96, 3)),
        pooled(net, x, pool_width, pool_padding),
    )


def reduction_1(net: Layers, x: Array, padding: Padding = "VALID") -> Array:
    return net.concat(
        net.conv(x, 384, 3, 2, padding),
        net.conv(chain(net, x, (64, 1), (96, 3)), 96, 3, 2, padding),
        net.max_pool(x, 3, 2, padding),
    )


def inception_2(net: Layers, x: Array, inner: int = 128, pool_padding: Padding = "SAME") -> Array:
    return net.concat(
        net.conv(x, 192),
        chain(net, x, (inner, 1), (inner, ROW), (192, COLUMN)),
        chain(net, x, (inner, 1), (inner, COLUMN), (inner, ROW), (inner, COLUMN), (192, ROW)),
        pooled(net, x, 192, pool_padding),
    )


def reduction_2(net: Layers, x: Array, padding: Padding = "VALID") -> Array:
    return net.concat(
        net.conv(net.conv(x, 192), 320, 3, 2, padding),
        net.conv(chain(net, x, (192, 1), (192, ROW), (192, COLUMN)), 192, 3, 2, padding),
        net.max_pool(x, 3, 2, padding),
    )


def inception_3(net: Layers, x: Array, pool_padding: Padding = "SAME") -> Array:
    def fork(x: Array) -> tuple[Array, Array]:
        return net.conv(x, 384, (1, 3)), net.conv(x, 384, (3, 1))

    return net.concat(
        net.conv(x, 320),
        *fork(net.conv(x, 384)),
        *fork(chain(net, x, (448, 1), (384, 3))),
        pooled(net, x, 192, pool_padding),
    )


def inception_v3(
    net: Layers,
    x: Array,
    pool_widths: tuple[int, ...] = (32, 64, 64),
    inner_widths: tuple[int, ...] = (128, 160, 160, 192),
    pool_padding: Padding = 1,
) -> Array:
    x = net.conv(net.conv(net.conv(x, 32, 3, 2, "VALID"), 32, 3, 1, "VALID"), 64, 3)
    x = net.conv(net.conv(net.max_pool(x, 3, 2), 80), 192, 3, 1, "VALID")
    x = net.max_pool(x, 3, 2)
    for width in pool_widths:
        x = inception_1(net, x, width, pool_padding)
    x = reduction_1(net, x)
    for width in inner_widths:
        x = inception_2(net, x, width, pool_padding)
    x = reduction_2(net, x)
    for _ in range(2):
        x = inception_3(net, x, pool_padding)
    return net.pooled_head(x)
