"""The state that a run starts from."""

import re
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import traverse_util
from jax.interpreters.partial_eval import dce_jaxpr

from nmax.config.schema import Config
from nmax.data.dataset import Dataset
from nmax.evaluation.scorer import Scorer
from nmax.models import LearnedNMAF, Network, cost, pretrained
from nmax.models.layers import WHITENING
from nmax.models.zoo import speednet
from nmax.system.errors import require
from nmax.training.step import State, Trainer

WHITENING_PIXELS = 1 << 20


def _number(layer: str) -> int | None:
    match = re.fullmatch(r"(?:conv|norm|dense)(\d+)", layer)
    return int(match[1]) if match else None


def _drawn(scorer: Scorer, seed: int) -> dict[str, Any]:
    """`model.init` with the forward pass cut out. Flax's `lazy_init` still compiles a part of it for every layer."""
    key, shape = jax.random.key(seed), (1, scorer.view.size, scorer.view.size, scorer.view.channels)
    trace = jax.make_jaxpr(lambda key: scorer.model.init(key, jnp.zeros(shape), train=False), return_shape=True)
    program, shapes = trace(key)
    draws, _ = dce_jaxpr(program.jaxpr, [True] * len(program.out_avals), instantiate=True)
    values = jax.core.eval_jaxpr(draws, program.consts, key)
    return dict(jax.tree.unflatten(jax.tree.structure(shapes), jax.device_get(values)))


def variables(scorer: Scorer, config: Config, data: Dataset) -> dict[str, Any]:
    """Seeded weights, or pretrained ones under a new head. A layer's draw depends on its name and shape alone."""
    model, view = scorer.model, scorer.view
    learns_gamma = isinstance(model, Network) and isinstance(model.blueprint.act, LearnedNMAF)
    if config.pretrained and not learns_gamma:  # Nothing needs drawing.
        fresh = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), cost.shapes(model, view.size, view.channels))
    else:
        fresh = _drawn(scorer, config.seed)
    if config.pretrained:  # The head starts at zero, so that its first gradients do the weights no harm.
        fresh["params"]["head"] = jax.tree.map(np.zeros_like, fresh["params"]["head"])
        return dict(pretrained.port(config.model, pretrained.read(config.model, config.pretrained), fresh))
    if isinstance(model, Network) and WHITENING in fresh["params"]:
        rows = np.random.default_rng(0).permutation(data.splits["train"])[: max(16, WHITENING_PIXELS // view.size**2)]
        inputs = np.asarray(jax.jit(scorer.inputs)(data.decoded.pixels[rows]))
        fresh["params"][WHITENING]["kernel"] = speednet.whitening_kernel(inputs)
    return fresh


def state(trainer: Trainer, variables: Mapping[str, Any], seed: int) -> State:
    """The state before the first step, on the host."""
    model = trainer.scorer.model

    def is_fixed(path: tuple[str, ...]) -> bool:
        if not isinstance(model, Network):
            return False
        number = _number(path[0])
        return path == (WHITENING, "kernel") or (number is not None and number < model.blueprint.frozen)

    require("params" in variables, "The model has no parameters to train.")
    flat = traverse_util.flatten_dict(variables["params"])
    params = traverse_util.unflatten_dict({path: value for path, value in flat.items() if not is_fixed(path)})
    frozen = traverse_util.unflatten_dict({path: value for path, value in flat.items() if is_fixed(path)})
    zeros = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), jax.eval_shape(trainer.optimizer.init, params))
    key = np.array([1, seed], np.uint32)
    return State(params, {**variables, "params": frozen}, zeros, key, np.zeros((), np.int32), np.zeros(2, np.float32))
