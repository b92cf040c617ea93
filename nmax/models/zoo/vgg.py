"""VGG16 (Simonyan and Zisserman 2015)."""

from jax import Array

from nmax.models.layers import Layers

GROUPS = ((64, 2), (128, 2), (256, 3), (512, 3), (512, 3))


def vgg16(net: Layers, x: Array, dropout: float = 0.5) -> Array:
    for stage, (width, depth) in enumerate(GROUPS, 1):
        for _ in range(depth):
            x = net.at(f"stage{stage}").conv(x, width, 3, norm=False)
        x = net.max_pool(x, 2, 2)
    x = net.feature_map(x)
    for _ in range(2):
        x = net.dropout(net.at("neck").dense(x, 4096), dropout)
    return net.head(x)
