"""Tries the user's code on made-up values of the real shapes, so that its mistakes show before training starts."""

import contextlib
import inspect
import math
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from nmax.config.schema import Specs
from nmax.data.view import View
from nmax.models import cost
from nmax.runs import usercode
from nmax.system import storage
from nmax.system.errors import require
from nmax.training import optimisers
from nmax.training.objective import Code, mean_loss

CONTRACTS = {
    "model": ("model", "It must be a Linen module from (images, train) to logits, or make one from num_classes."),
    "act": ("activation", "It must be a function of one JAX array, or such a Linen module, and keep the shape."),
    "optimizer": ("optimiser", "It must be a function from the rate to an Optax transformation, like optax.adam."),
    "loss": ("loss", "It gets logits and target probabilities, both (batch, classes), and gives each image's loss."),
    "augment": ("augmentation", "It takes (key, images) or (key, images, targets), and gives back all but the key."),
    "on_epoch": ("on_epoch", "It takes (record) or (record, variables)."),
}
"""The settings that can be the user's code: what each is called, and what it must be."""
SAMPLES = 16

type Trial = Callable[[], Any]


def blamed(setting: str, code: Any) -> contextlib.AbstractContextManager[None]:
    noun, contract = CONTRACTS[setting]
    return usercode.blamed(f"Your {noun} fails", contract, code)


def check_hook(hook: Callable[..., Any]) -> None:
    """It is not called, since that is what it would record."""
    with blamed("on_epoch", hook):
        inspect.signature(hook).bind(*[None] * min(2, max(1, usercode.needed(hook))))


def check_activation(act: Any) -> None:
    with blamed("act", act):
        x, function = jnp.linspace(-4.1, 3.9, 48).reshape(2, 2, 3, 4), act
        if isinstance(act, nn.Module):
            variables = act.init(jax.random.key(0), x)
            require(variables.keys() <= {"params"}, "it has variables that are not parameters")
            function = lambda x: act.apply(variables, x)  # noqa: E731
        _require_like(jax.eval_shape(function, x), x)
        _require_finite(jax.jit(jax.value_and_grad(lambda x: function(x).sum()))(x), "between -4 and 4")


def check_network(model: nn.Module, setting: str, code: Any, view: View, classes: int) -> None:
    """Trace `model`, in which `code` is the user's, in both modes."""
    images = jax.ShapeDtypeStruct((2, view.size, view.size, view.channels), jnp.float32)

    def both_modes(variables: Any, images: Array) -> Any:
        options: dict[str, Any] = {"train": True, "mutable": ["batch_stats"], "rngs": {"dropout": jax.random.key(0)}}
        return model.apply(variables, images, train=False), model.apply(variables, images, **options)[0]

    with blamed(setting, code):
        variables = cost.shapes(model, view.size, view.channels)
        for logits in jax.eval_shape(both_modes, variables, images):
            require(
                getattr(logits, "shape", None) == (2, classes),
                f"the data has {classes} classes, so the model must give logits of shape (batch, {classes}), "
                f"and it gave {_shapes(logits)} for a batch of 2",
            )


def of_step(code: Code, params: Any, specs: Specs, view: View, classes: int) -> dict[str, dict[str, Any]]:
    """For each part of the step that is the user's: a digest of its `program`, and some of the `values` it gives."""
    size, rate = specs.order.batch_size, specs.schedule.lr

    def targets(count: int) -> Array:
        return jax.nn.one_hot(jnp.arange(count) % classes, classes)

    def optimizer() -> Any:
        made, start = optimisers.Given(code.optimizer), jax.tree.map(lambda x: _waves(x.shape, 1), params)
        moved, state = start, made.init(start, rate)
        for pitch in (2, 3):
            gradients = jax.tree.map(lambda x: _waves(x.shape, pitch), params)  # noqa: B023
            moved, after = made.step(gradients, state, moved, jnp.float32(rate))
            _require_like((moved, after), (start, state))
            state = after
        return jax.tree.map(lambda a, b: (a - b) / rate, moved, start)

    def loss() -> Any:
        count = size // specs.optimizer.accumulate
        return jax.value_and_grad(mean_loss, 1)(code.loss, 3 * _waves((count, classes), 1), targets(count))

    def augment() -> Any:
        given = (1 + _waves((size, view.size, view.size, 3), 1)) / 2, targets(size)
        _require_like(result := code.augment(jax.random.PRNGKey(0), *given), given)
        return result

    trials = {"optimizer": optimizer, "loss": loss, "augment": augment}
    return {name: _tried(name, getattr(code, name), trial) for name, trial in trials.items() if getattr(code, name)}


_values: dict[str, list[float]] = {}
"""By program, since finding them takes a compilation."""


def _tried(setting: str, code: Any, trial: Trial) -> dict[str, Any]:
    def program() -> str:  # JAX would not trace the same function again.
        return storage.digest(jax.jit(lambda: trial()).trace().lower(lowering_platforms=("cpu",)).as_text())

    def sample() -> Array:
        first, *_, last = 2 * jax.tree.leaves(trial())
        return jnp.concatenate([x.ravel()[:: x.size // SAMPLES + 1] for x in (first, last)])

    with blamed(setting, code), jax.default_matmul_precision("highest"):
        digest = program()
        require(
            digest == program(),
            "it computes something else on each call, as with NumPy's or Python's random numbers, which the compiled "
            "step would draw only once",
        )
        if digest not in _values:
            _values[digest] = np.asarray(jax.jit(sample)()).tolist()
        _require_finite(_values[digest], "on ordinary inputs")
    return {"program": digest, "values": _values[digest]}


def _waves(shape: tuple[int, ...], pitch: int) -> Array:
    return jnp.sin(pitch * (1.0 + jnp.arange(math.prod(shape)) % 101)).reshape(shape)


def _shapes(tree: Any) -> Any:
    return jax.tree.map(lambda x: f"{x.dtype}{list(x.shape)}" if hasattr(x, "shape") else type(x).__name__, tree)


def _require_like(result: Any, expected: Any) -> None:
    found, wanted = _shapes(result), _shapes(expected)
    require(found == wanted, f"it gave {found!s:.100}, where {wanted!s:.100} is needed".replace("'", ""))


def _require_finite(tree: Any, where: str) -> None:
    require(all(np.isfinite(x).all() for x in jax.tree.leaves(tree)), f"its values or slopes are not finite {where}")
