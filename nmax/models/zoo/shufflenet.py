"""ShuffleNet v1 (Zhang et al. 2018), as Hua et al. 2024 use it."""

from jax import Array

from nmax.models.layers import Layers

FIRST_WIDTHS = {1: 144, 2: 200, 3: 240, 4: 272, 8: 384}
"""The first stage's width for each number of groups. Each later stage doubles it."""
STEM, DEPTHS = 24, (4, 8, 4)


def unit(net: Layers, x: Array, features: int, stride: int, groups: int, channel_shuffle: bool) -> Array:
    inner = features // 4
    y = net.conv(x, inner, groups=1 if x.shape[-1] == STEM and stride == 2 else groups)
    y = net.conv(net.shuffle(y, groups) if channel_shuffle else y, inner, 3, stride, 1, groups=inner, act=False)
    if stride == 1:
        return net.conv(y, features, groups=groups, residual=x)
    return net.concat(net.act(net.avg_pool(x, 3, 2, 1)), net.conv(y, features - x.shape[-1], groups=groups))


def shufflenet(net: Layers, x: Array, groups: int, width: float = 1.0, channel_shuffle: bool = True) -> Array:
    step = 4 * groups  # Every bottleneck must divide into the groups.
    first = max(round(FIRST_WIDTHS[groups] * width / step), STEM // step + 1) * step
    x = net.max_pool(net.at("stem").conv(x, STEM, 3, 2, 1), 3, 2, 1)
    for stage, depth in enumerate(DEPTHS, 1):
        for block in range(1, depth + 1):
            x = unit(
                net.block(stage, block), x, first * 2 ** (stage - 1), 2 if block == 1 else 1, groups, channel_shuffle
            )
    return net.pooled_head(x)
