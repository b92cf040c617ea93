"""The ResNet + Inception network of Yahya et al. 2023."""

from jax import Array

from nmax.models.layers import Layers
from nmax.models.zoo import inception, resnet

FULL_SIZE = 85
"""The smallest input of the network as published. Smaller ones get the native form, with the same parameters."""


def nmafnet(net: Layers, x: Array, inception_1_blocks: int = 3) -> Array:
    stride, padding = (2, "VALID") if min(x.shape[1:3]) >= FULL_SIZE else (1, "SAME")
    x = resnet.stem(net, x, stride, padding)
    for width, step in [(64, 1)] * 3 + [(128, 2)] + [(128, 1)] * 3:
        x = resnet.bottleneck(net, x, width, 256, step, v1=True)

    net = net.styled(scale=False)
    for _ in range(inception_1_blocks):
        x = inception.inception_1(net, x)
    x = inception.reduction_1(net, x, padding)
    for _ in range(2):
        x = inception.inception_2(net, x)
    x = inception.reduction_2(net, x, padding)
    for _ in range(2):
        x = inception.inception_3(net, x)
    return resnet.yahya_head(net, x)
