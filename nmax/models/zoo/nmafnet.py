"""The ResNet + Inception network of Yahya et al. 2023."""

from jax import Array

from nmax.models.layers import Layers
from nmax.models.zoo import inception, resnet

FULL_SIZE = 85
"""The smallest input of the network as published. Smaller ones get the native form, with the same parameters."""


def nmafnet(net: Layers, x: Array, inception_1_blocks: int = 3) -> Array:
    stride, padding = (2, "VALID") if min(x.shape[1:3]) >= FULL_SIZE else (1, "SAME")
    x = resnet.stem(net, x, stride, padding)
    for block in (1, 2, 3):
        x = resnet.bottleneck(net.block(1, block), x, 64, 256, 1, v1=True)
    for block in (1, 2, 3, 4):
        x = resnet.bottleneck(net.block(2, block), x, 128, 256, 2 if block == 1 else 1, v1=True)

    net = net.styled(scale=False)
    for block in range(1, inception_1_blocks + 1):
        x = inception.inception_1(net.block(3, block), x)
    x = inception.reduction_1(net.at("stage4", "reduction"), x, padding)
    for block in (1, 2):
        x = inception.inception_2(net.block(4, block), x)
    x = inception.reduction_2(net.at("stage5", "reduction"), x, padding)
    for block in (1, 2):
        x = inception.inception_3(net.block(5, block), x)
    return resnet.yahya_head(net, x)
