"""The function that is exported: pixels of any size in, calibrated probabilities out."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.export
import jax.numpy as jnp
from jax import Array, lax

from nmax.data.images.framing import Framing
from nmax.evaluation.scorer import Scorer, Variables


@dataclass(frozen=True)
class Deployed:
    scorer: Scorer
    variables: Variables
    temperature: float
    class_names: list[str]

    def nmax_classifier(self, pixels: Array) -> Array:
        stored = frame(self.scorer.view.framing, pixels)
        return jax.nn.softmax(self.scorer.forward(self.variables, self.scorer.inputs(stored)) / self.temperature)

    @staticmethod
    def signature() -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(jax.export.symbolic_shape("batch, height, width, 3"), jnp.uint8)


def frame(framing: Framing, pixels: Array) -> Array:
    """`Framing.apply` for a graph, where Pillow cannot go: columns and then rows, each rounded to whole values."""
    height, width = pixels.shape[1:3]
    rows, columns = framing.spans(jnp.asarray(height).astype(float), jnp.asarray(width).astype(float), jnp)
    planes = pixels.astype(jnp.float32).transpose(0, 3, 1, 2)  # TensorRT takes uint8 only into a cast.
    for length, span in ((width, columns), (height, rows)):
        resized = jnp.dot(planes, _weights(framing, length, *span), precision=lax.Precision.HIGHEST)
        planes = jnp.floor(resized + 0.5).clip(0, 255).swapaxes(2, 3)
    return planes.transpose(0, 2, 3, 1)


def _weights(framing: Framing, length: Any, start: Array, read: Array, offset: Array, filled: Any) -> Array:
    """How much each of `length` pixels gives to each stored one. The filter widens as the image shrinks."""
    place, scale = jnp.arange(framing.side, dtype=jnp.float32)[None] - offset, read / filled
    distance = lax.iota(jnp.float32, length)[:, None] + 0.5 - (start + (place + 0.5) * scale)
    x = jnp.abs(distance) / jnp.maximum(scale, 1)
    if framing.kernel == "bilinear":
        weights = jnp.maximum(1 - x, 0)
    else:  # Keys's cubic, with a = -0.5.
        weights = jnp.where(x < 1, (1.5 * x - 2.5) * x * x + 1, jnp.where(x < 2, ((2.5 - 0.5 * x) * x - 4) * x + 2, 0))
    return jnp.where((place >= 0) & (place < filled), weights / weights.sum(0, keepdims=True), 0)
