"""A network of the CIFAR-10 speedrun kind (Jordan 2024): a whitening stem and three groups of two convolutions."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from nmax.models import initial
from nmax.models.layers import Layers


def partly_identity(key: Array, shape: Sequence[int], dtype: Any = jnp.float32, out_sharding: Any = None) -> Array:
    """A kernel whose first filters pass their input through, and whose others are random."""
    height, width, inputs, outputs = shape
    identity = np.zeros(shape, np.float32)
    identity[height // 2, width // 2] = np.eye(inputs, outputs)
    random = initial.TORCH_LINEAR(key, shape, dtype)
    return jnp.where(np.arange(outputs) < inputs, identity, random)


def whitening_kernel(images: np.ndarray, regulariser: float = 5e-4) -> np.ndarray:
    """The filters that whiten the 2x2 patches of `images`, and their negatives."""
    patches = np.lib.stride_tricks.sliding_window_view(images, (2, 2), axis=(1, 2)).transpose(0, 1, 2, 4, 5, 3)
    rows = patches.reshape(-1, 4 * images.shape[-1]).astype(np.float64)
    variances, directions = np.linalg.eigh(rows.T @ rows / len(rows))
    filters = (directions / np.sqrt(variances + regulariser)).reshape(2, 2, images.shape[-1], -1)
    return np.concatenate([filters, -filters], axis=-1).astype(np.float32)


def speednet(net: Layers, x: Array, width: float = 1.0) -> Array:
    x = net.whiten(x)
    for stage, base in enumerate((64, 256, 256), 1):
        here, features = net.at(f"stage{stage}"), max(8, round(base * width))
        x = here.norm(net.max_pool(here.conv(x, features, 3, norm=False, act=False), 2, 2), act=True)
        x = here.conv(x, features, 3)
    x = net.feature_map(x)
    return net.head(net.max_pool(x, (x.shape[1], x.shape[2]), 1), bias=False)
