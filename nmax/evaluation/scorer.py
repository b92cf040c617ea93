"""Logits for stored images, each counted exactly once."""

import contextlib
import functools
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import Mesh

from nmax.data.feed import Feed
from nmax.data.view import View, add_fixed_noise, unit_range
from nmax.models.network import Network, gains_from_preparing
from nmax.ops.compile import jit
from nmax.system import devices, scratch

Variables = Mapping[str, Any]
PIXELS_A_BATCH = {"cpu": 1 << 17}
"""Input pixels for each device. On a CPU, small batches stay in the cache."""
LEAST_AREA = 32 * 32
"""Smaller images count as this size, or a small split would be mostly padding."""
CPU_STACK = 8
"""Batches in one call, since XLA allocates its scratch anew on each. Stock convolutions would crawl in that loop."""


class Views(NamedTuple):
    """Test-time augmentation: whether to add each image's mirror, and its diagonal shifts by one pixel."""

    mirrored: bool = False
    shifted: bool = False


@dataclass(frozen=True)
class Scorer:
    """A model with the way that it sees stored images. Scorers with one `key` and view share compiled programs."""

    model: nn.Module = field(compare=False)
    view: View
    key: Hashable = None
    """By default the model. A user's own code can change, or have no hash, so it gives its fingerprint instead."""
    method: str = "__call__"
    """What of the model gives the outputs: its call, or `features`."""

    def __post_init__(self) -> None:
        if self.key is None:
            object.__setattr__(self, "key", self.model)

    def inputs(self, pixels: Array, ids: Array | None = None, noise: Array | None = None) -> Array:
        images = unit_range(pixels)
        if ids is not None and noise is not None:
            images = add_fixed_noise(ids, images, noise)
        return self.view.scaled(self.view.central(images))

    def forward(self, variables: Variables, inputs: Array) -> Array:
        with jax.default_matmul_precision("highest"):  # For a user's own layers; nmax's state their precision.
            return jnp.asarray(self.model.apply(variables, inputs, train=False, method=self.method), jnp.float32)

    def batch_size(self, mesh: Mesh) -> int:
        pixels = PIXELS_A_BATCH.get(jax.default_backend(), 1 << 21)
        return int(
            mesh.size * np.clip(pixels // max(self.view.size**2, LEAST_AREA), 1 + 3 * (self.view.size <= 512), 512)
        )

    def batches(
        self,
        variables: Variables,
        feed: Feed,
        rows: np.ndarray,
        ids: np.ndarray | None = None,
        noise: float = 0.0,
        views: Views = Views(),
        batch_size: int | None = None,
    ) -> Iterator[np.ndarray]:
        """The logits of `rows`, some at a time. `ids` key the noise. The last batch's padding is dropped."""
        size, score, ahead = batch_size or self.batch_size(feed.mesh), _compiled(self, feed.mesh, views), []
        if not batch_size and gains_from_preparing(self.model, variables):
            variables = {**variables, **_preparing(self, feed.mesh)(variables)}
        stack = (
            CPU_STACK if not batch_size and jax.default_backend() == "cpu" and isinstance(self.model, Network) else 1
        )

        def calls() -> Iterator[tuple[Any, ...]]:
            for start in range(0, len(rows), stack * size):
                wanted = rows[start : start + stack * size]
                batches, count = np.resize(wanted, (stack, size)), -(-len(wanted) // size)
                noisy = ids is not None and noise
                keys = (devices.place(ids[batches], devices.split(feed.mesh, 1)), np.float32(noise)) if noisy else ()  # type: ignore[index]
                yield variables, np.int32(count), feed.take(batches, count), *keys

        needs = scratch.needed(score, *next(calls())) if scratch.is_allowed() and len(rows) > stack * size else 0
        with scratch.kept(needs) if needs else contextlib.nullcontext():
            for arguments in calls():
                scratch.expect(needs)
                ahead.append(score(*arguments))
                if len(ahead) > 1:  # Reads one call ahead, and no further.
                    yield np.asarray(ahead.pop(0))
        yield np.asarray(ahead[0])[: (len(rows) - 1) % (stack * size) + 1]


@functools.lru_cache(maxsize=16)
def _preparing(scorer: Scorer, mesh: Mesh) -> Any:
    def prepare(variables: Variables) -> Any:
        side = scorer.view.size
        inputs = jnp.zeros((scorer.batch_size(mesh), side, side, scorer.view.channels), jnp.float32)
        return scorer.model.apply(variables, inputs, method="prepared")

    return jit(prepare, mesh)


@functools.lru_cache(maxsize=16)
def _compiled(scorer: Scorer, mesh: Mesh, views: Views) -> Any:
    @jax.jit  # So that it is traced once.
    def score(variables: Variables, inputs: Array) -> Array:
        if not any(views):
            return scorer.forward(variables, inputs)
        padded, size = jnp.pad(inputs, ((0, 0), (1, 1), (1, 1), (0, 0)), "edge"), scorer.view.size
        shifts = {1: 0.5, 0: 0.25, 2: 0.25} if views.shifted else {1: 1.0}  # Each start in `padded`, and its weight.
        sides = (1, -1) if views.mirrored else (1,)
        seen = jnp.stack([padded[:, at : at + size, at : at + size][:, :, ::side] for at in shifts for side in sides])
        weights = np.repeat(np.float32(list(shifts.values())) / len(sides), len(sides))[:, None, None]
        return (weights * lax.map(functools.partial(scorer.forward, variables), seen)).sum(0)

    def scores(variables: Variables, count: Array, pixels: Array, ids: Any = None, noise: Any = None) -> Array:
        """For the first `count` of a stack of batches."""

        def batch(i: Any) -> Array:
            return score(variables, scorer.inputs(pixels[i], None if ids is None else ids[i], noise))

        if len(pixels) == 1:
            return batch(0)
        blank = jnp.zeros((len(pixels), *jax.eval_shape(batch, 0).shape), jnp.float32)
        return lax.collapse(lax.fori_loop(0, count, lambda i, found: found.at[i].set(batch(i)), blank), 0, 2)

    return jit(scores, mesh)
