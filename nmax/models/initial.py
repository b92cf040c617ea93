"""Initial weights. They equal Flax's own, which would spend 0.4 s compiling a generator for each shape."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.nn.initializers import Initializer

SHORTEST_DRAW = 1 << 18


def uniform(gain: float, fan: Callable[[int, int], float]) -> Initializer:
    """Draws kernels with the variance `gain / fan(fan_in, fan_out)`."""

    def draw(key: Array, shape: Sequence[int], dtype: Any = jnp.float32, out_sharding: Any = None) -> Array:
        size = math.prod(shape)
        values = jax.random.uniform(key, (max(SHORTEST_DRAW, 1 << (size - 1).bit_length()),), dtype, -1)
        return _first(values, tuple(shape), math.sqrt(3 * gain / fan(size // shape[-1], size // shape[-2])))

    return draw


@partial(jax.jit, static_argnums=1)
def _first(values: Array, shape: tuple[int, ...], bound: float) -> Array:
    return bound * values[: math.prod(shape)].reshape(shape)


GLOROT = uniform(1.0, lambda inputs, outputs: (inputs + outputs) / 2)
LECUN = uniform(1.0, lambda inputs, _: inputs)
HE = uniform(2.0, lambda inputs, _: inputs)
HE_BY_OUTPUTS = uniform(2.0, lambda _, outputs: outputs)
TRANSFORMER = uniform(0.02**2, lambda *_: 1)
TORCH_LINEAR = uniform(1 / 3, lambda inputs, _: inputs)
