"""InceptionV3 (Szegedy et al. 2016), and the blocks that NMAFNet shares with it."""

from jax import Array

from nmax.models.layers import Layers
from nmax.ops import Padding, Size

ROW, COLUMN = (1, 7), (7, 1)


def chain(net: Layers, x: Array, *steps: tuple[int, Size], shrink: Padding | None = None) -> Array:
    """Convolutions in a row, each given as its features and size. With the padding `shrink`, the last has stride 2."""
    for i, (features, size) in enumerate(steps, 1):
        x = (
            net.conv(x, features, size, 2, shrink)
            if shrink is not None and i == len(steps)
            else net.conv(x, features, size)
        )
    return x


def pooled(net: Layers, x: Array, features: int, padding: Padding) -> Array:
    """A 3x3 average and a 1x1. The two commute, so the average runs second, on far fewer channels."""
    return net.at("branch_pool").conv(x, features, pool=lambda x: net.avg_pool(x, 3, 1, padding))


def inception_1(net: Layers, x: Array, pool_width: int = 32, pool_padding: Padding = "SAME") -> Array:
    return net.concat(
        chain(net.at("branch1x1"), x, (64, 1)),
        chain(net.at("branch5x5"), x, (48, 1), (64, 5)),
        chain(net.at("branch3x3dbl"), x, (64, 1), (96, 3), (96, 3)),
        pooled(net, x, pool_width, pool_padding),
    )


def reduction_1(net: Layers, x: Array, padding: Padding = "VALID") -> Array:
    return net.concat(
        chain(net.at("branch3x3"), x, (384, 3), shrink=padding),
        chain(net.at("branch3x3dbl"), x, (64, 1), (96, 3), (96, 3), shrink=padding),
        net.max_pool(x, 3, 2, padding),
    )


def inception_2(net: Layers, x: Array, inner: int = 128, pool_padding: Padding = "SAME") -> Array:
    return net.concat(
        chain(net.at("branch1x1"), x, (192, 1)),
        chain(net.at("branch7x7"), x, (inner, 1), (inner, ROW), (192, COLUMN)),
        chain(net.at("branch7x7dbl"), x, (inner, 1), (inner, COLUMN), (inner, ROW), (inner, COLUMN), (192, ROW)),
        pooled(net, x, 192, pool_padding),
    )


def reduction_2(net: Layers, x: Array, padding: Padding = "VALID") -> Array:
    return net.concat(
        chain(net.at("branch3x3"), x, (192, 1), (320, 3), shrink=padding),
        chain(net.at("branch7x7x3"), x, (192, 1), (192, ROW), (192, COLUMN), (192, 3), shrink=padding),
        net.max_pool(x, 3, 2, padding),
    )


def inception_3(net: Layers, x: Array, pool_padding: Padding = "SAME") -> Array:
    def forked(net: Layers, *steps: tuple[int, Size]) -> tuple[Array, Array]:
        y = chain(net, x, *steps)
        return net.conv(y, 384, (1, 3), name="row"), net.conv(y, 384, (3, 1), name="column")

    return net.concat(
        chain(net.at("branch1x1"), x, (320, 1)),
        *forked(net.at("branch3x3"), (384, 1)),
        *forked(net.at("branch3x3dbl"), (448, 1), (384, 3)),
        pooled(net, x, 192, pool_padding),
    )


def stem(net: Layers, x: Array) -> Array:
    x = net.conv(net.conv(net.conv(x, 32, 3, 2, "VALID"), 32, 3, 1, "VALID"), 64, 3)
    x = net.conv(net.conv(net.max_pool(x, 3, 2), 80), 192, 3, 1, "VALID")
    return net.max_pool(x, 3, 2)


def inception_v3(
    net: Layers,
    x: Array,
    pool_widths: tuple[int, ...] = (32, 64, 64),
    inner_widths: tuple[int, ...] = (128, 160, 160, 192),
    pool_padding: Padding = 1,
) -> Array:
    x = stem(net.at("stem"), x)
    for block, width in enumerate(pool_widths, 1):
        x = inception_1(net.block(1, block), x, width, pool_padding)
    x = reduction_1(net.at("stage2", "reduction"), x)
    for block, width in enumerate(inner_widths, 1):
        x = inception_2(net.block(2, block), x, width, pool_padding)
    x = reduction_2(net.at("stage3", "reduction"), x)
    for block in (1, 2):
        x = inception_3(net.block(3, block), x, pool_padding)
    return net.pooled_head(x)
