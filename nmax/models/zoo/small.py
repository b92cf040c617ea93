"""The small networks of Huang 2024, Ogundokun et al. 2022 and Sarraf 2020."""

from jax import Array

from nmax.models.layers import Layers


def huang(net: Layers, x: Array) -> Array:
    for stage, (width, dropout) in enumerate(((32, 0.2), (64, 0.3), (128, 0.4), (256, 0.5)), 1):
        here = net.at(f"stage{stage}")
        for _ in range(2):
            x = here.norm(here.conv(x, width, 3, norm=False))
        x = net.dropout(net.max_pool(net.feature_map(x) if width == 256 else x, 2, 2), dropout)
    return net.head(x)


def ogundokun(net: Layers, x: Array, regularised: bool) -> Array:
    """ICNN-BNDOA, or without its BatchNorm and dropout, CNN-A."""

    def regularise(net: Layers, x: Array) -> Array:
        return net.dropout(net.norm(x), 0.2) if regularised else x

    for stage, width in enumerate((32, 64, 128), 1):
        here = net.at(f"stage{stage}")
        x = regularise(here, net.max_pool(here.conv(x, width, 3, norm=False), 3, 2, "SAME"))
    x, neck = net.dropout(net.feature_map(x), 0.3 if regularised else 0.0), net.at("neck")
    for width in (128, 64):
        x = regularise(neck, neck.dense(x, width))
    return net.head(x)


def sarraf(net: Layers, x: Array, widths: tuple[int, ...], dropout: float = 0.2) -> Array:
    for stage, width in enumerate(widths, 1):
        x = net.max_pool(net.at(f"stage{stage}").conv(x, width, 3, norm=False), 2, 2, "SAME")
    return net.head(net.dropout(net.at("neck").dense(net.feature_map(x), 1024), dropout))
