"""The vision transformer of DINOv2 (Oquab et al. 2023)."""

import jax.numpy as jnp
from jax import Array, lax

from nmax import ops
from nmax.models.layers import Layers

PATCH, HEAD_WIDTH = 14, 64


def span(x: Array, start: int, stop: int | None) -> Array:
    """`x[:, start:stop]`, which with a symbolic batch size would be exported as a gather."""
    return lax.slice_in_dim(x, start, stop, axis=1)


def block(net: Layers, x: Array, last: bool) -> Array:
    """Only the class token leaves the last block, so the other tokens' results are not computed there."""
    width, kept = x.shape[-1], 1 if last else x.shape[1]
    qkv = net.linear(net.layer_norm(x), 3 * width, name="qkv")
    query, key, value = (lax.slice_in_dim(qkv, i * width, (i + 1) * width, axis=2) for i in range(3))
    mixed = ops.attention(span(query, 0, kept), key, value, width // HEAD_WIDTH, net.mode)
    x = net.linear(mixed, width, residual=span(x, 0, kept), name="projection")
    return net.linear(net.linear(net.layer_norm(x), 4 * width, act=True), width, residual=x)


def dinov2(net: Layers, x: Array, features: int, depth: int = 12) -> Array:
    stem = net.at("stem")
    patches = stem.conv(x, features, PATCH, PATCH, "VALID", norm=False, act=False)
    x = stem.tokens(patches)
    for number in range(1, depth + 1):
        if number == depth:  # The last map that the class token reads.
            marked = net.feature_map(span(x, 1, None).reshape(patches.shape))
            x = jnp.concatenate([span(x, 0, 1), lax.collapse(marked, 1, 3)], axis=1)
        x = block(net.block(1, number), x, last=number == depth)
    return net.head(net.at("neck").layer_norm(x))
