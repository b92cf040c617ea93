"""The training step, as a pure function of the state and a batch."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import traverse_util
from jax import Array, lax
from jax.sharding import Mesh

from nmax.config.specs import AugmentationSpec, OptimizerSpec
from nmax.data.augment import augmented
from nmax.data.mixing import mixed
from nmax.data.view import unit_range
from nmax.evaluation.scorer import Scorer, Variables
from nmax.models import places
from nmax.models.modules import Norm
from nmax.ops.compile import jit
from nmax.system import devices
from nmax.system.errors import require
from nmax.training import optimisers
from nmax.training.objective import Code, mean_loss
from nmax.training.state import Params, State


class Batch(NamedTuple):
    pixels: Array
    labels: Array
    mirrored: Array
    rate: Array


@dataclass(frozen=True)
class Trainer:
    """All that the compiled step depends on. Runs that differ only in seed, learning rate or length share one."""

    scorer: Scorer
    spec: OptimizerSpec
    augmentation: AugmentationSpec
    pretrained: bool
    mesh: Mesh
    classes: int
    code: Code = Code()

    @property
    def optimizer(self) -> optimisers.Optimiser | optimisers.Given:
        if self.code.optimizer:
            return optimisers.Given(self.code.optimizer)
        return optimisers.Optimiser(self.spec, self.pretrained)

    def state(self, variables: Variables, seed: int, rate: float = 0.0) -> State:
        """The state before the first step, on the host. Some of the optimisers that users bring store the `rate`."""
        params, rest = parted(self.scorer.model, variables)
        average = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), params) if self.spec.ema else None
        key, optimizer = np.array([1, seed], np.uint32), self.optimizer.init(params, rate)
        return State(params, rest, optimizer, key, np.zeros((), np.int32), np.zeros(2, np.float32), average)

    def counts_statistics(self, state: State) -> bool:
        """Whether any BatchNorm layer is not frozen."""
        paths = traverse_util.flatten_dict(state.fixed.get("batch_stats", {}))
        return not all(places.is_fixed(self.scorer.model, path) for path in paths)

    def forward(self, variables: Variables, inputs: Array, key: Array) -> tuple[Array, Any]:
        """The logits in training mode, and the statistics as the model would leave them."""
        with jax.default_matmul_precision("highest" if self.spec.precision == "float32" else "default"):
            logits, changed = self.scorer.model.apply(
                variables, inputs, train=True, mutable=["batch_stats"], rngs={"dropout": key}
            )
        return logits.astype(jnp.float32), changed.get("batch_stats", {})

    def loss(self, params: Params, state: State, inputs: Array, targets: Array, key: Array) -> tuple[Array, Array]:
        logits, _ = self.forward(state.variables(params), inputs, key)
        loss = mean_loss(self.code.loss, logits, optax.smooth_labels(targets, self.spec.label_smoothing))
        if self.spec.weight_penalty:
            loss += self.spec.weight_penalty * sum((w * w).sum() for w in jax.tree.leaves(params) if w.ndim == 4)
        return loss, jnp.stack([loss, (logits.argmax(-1) == targets.argmax(-1)).mean(dtype=jnp.float32)])

    def examples(self, key: Array, batch: Batch) -> tuple[Array, Array]:
        """The network's inputs, and each one's probability for each class."""
        spec, view = self.augmentation, self.scorer.view
        images = augmented(spec, key, unit_range(batch.pixels), batch.mirrored, view)
        targets = jax.nn.one_hot(batch.labels, self.classes)
        own_key, mix_key = jax.random.split(jax.random.fold_in(key, 3))  # Apart from those that `augmented` uses.
        if self.code.augment:
            images, targets = self.code.augment(own_key, images, targets)
        if spec.mixup or spec.cutmix:
            images, targets = mixed(spec, mix_key, images, targets)
        if self.mesh.size > 1:  # After images have changed places, XLA could give every device all of them.
            images = lax.with_sharding_constraint(images, devices.split(self.mesh))
        return view.scaled(images), targets

    def step(self, state: State, batch: Batch) -> State:
        augment_key, dropout_key = jax.random.split(jax.random.fold_in(state.key, state.step))
        (inputs, targets), parts = self.examples(augment_key, batch), self.spec.accumulate
        gradient = functools.partial(jax.grad(self.loss, has_aux=True), state.params, state)
        if parts == 1:
            gradients, scores = gradient(inputs, targets, dropout_key)
        else:  # Each part takes images from every device.
            dealt = [x.reshape(-1, parts, *x.shape[1:]).swapaxes(0, 1) for x in (inputs, targets)]
            zero = jax.tree.map(jnp.zeros_like, (state.params, state.totals))
            (gradients, scores), _ = lax.scan(
                lambda total, part: (optax.tree.add_scale(total, 1 / parts, gradient(*part)), None),
                zero,
                (*dealt, jax.random.split(dropout_key, parts)),
            )
        gradients = optimisers.prepared(self.spec, gradients, state.params)
        params, optimizer = self.optimizer.step(gradients, state.optimizer, state.params, batch.rate)
        average = state.average and optimisers.averaged(state.average, params, self.spec.ema, state.step)
        return State(params, state.fixed, optimizer, state.key, state.step + 1, state.totals + scores, average)

    def steps(self, state: State, batches: Batch, count: Array) -> State:
        """The first `count` of a stack of batches. XLA allocates its scratch anew on each call, so calls are long."""
        return lax.fori_loop(0, count, lambda i, state: self.step(state, jax.tree.map(lambda x: x[i], batches)), state)

    def recount(self, state: State, pixels: Array, ids: Array) -> State:
        """Make BatchNorm's statistics the mean over a stack of batches.

        A running average lags the weights, badly so in short runs. This count uses the present weights, and the images
        as evaluation sees them, with no augmentation or dropout.
        """
        noise = jnp.float32(self.augmentation.noise) if self.augmentation.noise else None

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


def parted(model: nn.Module, variables: Variables) -> tuple[Params, dict[str, Any]]:
    """The parameters that train, and all the other variables."""
    require("params" in variables, "The model has no parameters to train.")
    flat = traverse_util.flatten_dict(variables["params"])
    fixed = {path: flat.pop(path) for path in list(flat) if places.is_fixed(model, path)}
    return traverse_util.unflatten_dict(flat), {**variables, "params": traverse_util.unflatten_dict(fixed)}


@functools.lru_cache(maxsize=8)
def compiled(trainer: Trainer) -> tuple[Any, Any]:
    """`trainer.steps` and `trainer.recount` for the devices. Both use up the state that they are given."""
    return jit(trainer.steps, trainer.mesh, donate_argnums=0), jit(trainer.recount, trainer.mesh, donate_argnums=0)
