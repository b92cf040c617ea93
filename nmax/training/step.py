"""The training step, as a pure function of the state and a batch."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from flax import traverse_util
from jax import Array, lax
from jax.sharding import Mesh

from nmax import ops
from nmax.config.schema import Config
from nmax.data.augment import Augmentation
from nmax.data.view import unit_range
from nmax.evaluation.scorer import Scorer, Variables
from nmax.models.layers import Norm
from nmax.system import devices
from nmax.training import optimizers
from nmax.training.optimizers import Params


class State(NamedTuple):
    params: Params
    fixed: dict[str, Any]
    """The variables that no gradient changes: frozen parameters and BatchNorm's statistics."""
    optimizer: Any
    key: Any
    step: Any
    totals: Any
    """The sums of loss and accuracy over this epoch's steps."""

    def variables(self, params: Params | None = None) -> dict[str, Any]:
        parts = [self.fixed.get("params", {}), self.params if params is None else params]
        merged = {path: value for part in parts for path, value in traverse_util.flatten_dict(part).items()}
        return {**self.fixed, "params": traverse_util.unflatten_dict(merged)}


class Batch(NamedTuple):
    pixels: Array
    labels: Array
    mirrored: Array
    rate: Array


@dataclass(frozen=True)
class Trainer:
    """All that the compiled step depends on. Runs that differ only in seed, rate or length share one."""

    scorer: Scorer
    config: Config
    mesh: Mesh

    @property
    def optimizer(self) -> optax.GradientTransformation:
        return optimizers.build(self.config, ops.Mode(jnp.dtype(self.config.precision)))

    @property
    def augmentation(self) -> Augmentation:
        c = self.config
        return Augmentation(
            c.shift, c.rotation, c.zoom, c.min_area, c.brightness, (c.noise**2 + c.train_noise**2) ** 0.5
        )

    def forward(self, variables: Variables, inputs: Array, key: Array) -> tuple[Array, Any]:
        """The logits in training mode, and the statistics as the model would leave them."""
        with jax.default_matmul_precision("highest" if self.config.precision == "float32" else "default"):
            logits, changed = self.scorer.model.apply(
                variables, inputs, train=True, mutable=["batch_stats"], rngs={"dropout": key}
            )
        return logits.astype(jnp.float32), changed.get("batch_stats", {})

    def loss(self, params: Params, state: State, inputs: Array, labels: Array, key: Array) -> tuple[Array, Array]:
        logits, _ = self.forward(state.variables(params), inputs, key)
        targets = optax.smooth_labels(jax.nn.one_hot(labels, logits.shape[-1]), self.config.label_smoothing)
        loss = optax.softmax_cross_entropy(logits, targets).mean()
        if self.config.weight_penalty:
            loss += self.config.weight_penalty * sum((w * w).sum() for w in jax.tree.leaves(params) if w.ndim == 4)
        return loss, jnp.stack([loss, (logits.argmax(-1) == labels).mean(dtype=jnp.float32)])

    def step(self, state: State, batch: Batch) -> State:
        augment_key, dropout_key = jax.random.split(jax.random.fold_in(state.key, state.step))
        view, parts = self.scorer.view, self.config.accumulate
        inputs = view.scaled(self.augmentation(augment_key, unit_range(batch.pixels), batch.mirrored, view))
        gradient = functools.partial(jax.grad(self.loss, has_aux=True), state.params, state)
        if parts == 1:
            gradients, scores = gradient(inputs, batch.labels, dropout_key)
        else:  # Each part takes images from every device.
            dealt = [x.reshape(-1, parts, *x.shape[1:]).swapaxes(0, 1) for x in (inputs, batch.labels)]
            zero = jax.tree.map(jnp.zeros_like, (state.params, state.totals))
            (gradients, scores), _ = lax.scan(
                lambda total, part: (optax.tree.add_scale(total, 1 / parts, gradient(*part)), None),
                zero,
                (*dealt, jax.random.split(dropout_key, parts)),
            )
        direction, optimizer = self.optimizer.update(gradients, state.optimizer, state.params)
        params = optimizers.descend(self.config, state.params, direction, batch.rate)
        return state._replace(params=params, optimizer=optimizer, step=state.step + 1, totals=state.totals + scores)

    def steps(self, state: State, batches: Batch, count: Array) -> State:
        """The first `count` of a stack of batches. XLA maps its scratch memory anew on each call, so calls are long."""
        return lax.fori_loop(0, count, lambda i, state: self.step(state, jax.tree.map(lambda x: x[i], batches)), state)

    def recount(self, state: State, pixels: Array, ids: Array) -> State:
        """Make BatchNorm's statistics the mean over a stack of batches.

        A running average lags the weights, badly so in short runs. This count uses the present weights, and the images
        as evaluation sees them, with no augmentation or dropout.
        """
        noise = jnp.float32(self.config.noise) if self.config.noise else None

        def add(seen: Array, statistics: Any) -> Any:
            def average(call: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
                if context.method_name != "__call__":
                    return call(*args, **kwargs)
                if isinstance(context.module, Norm | nn.BatchNorm):
                    object.__setattr__(context.module, "momentum", seen / (seen + 1))
                return args[0] if isinstance(context.module, nn.Dropout) else call(*args, **kwargs)

            inputs = self.scorer.inputs(pixels[seen], ids[seen], noise)
            with nn.intercept_methods(average):
                return self.forward(state.variables() | {"batch_stats": statistics}, inputs, state.key)[1]

        statistics = lax.fori_loop(0, len(pixels), add, state.fixed["batch_stats"])
        return state._replace(fixed={**state.fixed, "batch_stats": statistics})


@functools.lru_cache(maxsize=8)
def compiled(trainer: Trainer) -> tuple[Callable[..., State], Callable[..., State]]:
    """`trainer.steps` and `trainer.recount` for the devices. Both use up the state that they are given."""
    jit = functools.partial(devices.jit, over=trainer.mesh, donate_argnums=0)
    return jit(trainer.steps), jit(trainer.recount)
