"""Multi-head attention."""

import math
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax

from nmax.ops.lowering import Mode, product, widen


@partial(jax.jit, static_argnames=("heads", "mode"))
def attention(query: Array, key: Array, value: Array, heads: int, mode: Mode = Mode()) -> Array:
    """`softmax(query key' / sqrt(depth)) value` for each head, on arrays of shape (batch, tokens, heads * depth)."""
    q, k, v = (mode.operand(x).reshape(*x.shape[:2], heads, -1).swapaxes(1, 2) for x in (query, key, value))
    scores = widen(product(q, k, (3, 3))) / math.sqrt(q.shape[-1])
    weights = jnp.exp(scores - lax.stop_gradient(scores.max(-1, keepdims=True)))
    mixed = widen(product(mode.operand(weights), v, (3, 2))) / weights.sum(-1, keepdims=True)
    return mode.operand(mixed).swapaxes(1, 2).reshape(query.shape)
