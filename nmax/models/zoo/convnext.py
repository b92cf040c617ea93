"""ConvNeXt-T (Liu et al. 2022)."""

from jax import Array

from nmax.models.layers import Layers
from nmax.ops.lowering import widen

STAGES = ((96, 3), (192, 3), (384, 9), (768, 3))


def block(net: Layers, x: Array) -> Array:
    width = x.shape[-1]
    y = net.layer_norm(net.conv(x, width, 7, groups=width, norm=False, act=False))
    return net.linear(net.linear(y, 4 * width, act=True), width, residual=x)


def convnext(net: Layers, x: Array) -> Array:
    for stage, (width, depth) in enumerate(STAGES, 1):
        if stage == 1:
            stem = net.at("stem")
            x = stem.layer_norm(stem.conv(x, width, 4, 4, "VALID", norm=False, act=False))
        else:
            down = net.at(f"stage{stage}", "downsample")
            x = down.conv(down.layer_norm(x), width, 2, 2, "VALID", norm=False, act=False)
        for number in range(1, depth + 1):
            x = block(net.block(stage, number), x)
    return net.head(net.at("neck").layer_norm(widen(net.feature_map(x)).mean((1, 2))))
