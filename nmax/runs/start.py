"""The weights that a run starts from."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax import traverse_util

from nmax.models import Network, cost, pretrained
from nmax.models.layers import WHITENING
from nmax.models.zoo import speednet
from nmax.runs.plan import Plan

WHITENING_PIXELS = 1 << 20


def drawn(model: nn.Module, shape: tuple[int, ...], seed: int) -> dict[str, Any]:
    """`model.init` with the forward pass cut out, for which JAX has no public interface.

    Flax's `lazy_init` still compiles a part of that pass for every layer.
    """
    from jax.interpreters.partial_eval import dce_jaxpr

    key = jax.random.key(seed)
    program, shapes = jax.make_jaxpr(lambda key: model.init(key, jnp.zeros(shape), train=False), return_shape=True)(key)
    draws, _ = dce_jaxpr(program.jaxpr, [True] * len(program.out_avals), instantiate=True)
    values = jax.core.eval_jaxpr(draws, program.consts, key)
    return dict(jax.tree.unflatten(jax.tree.structure(shapes), jax.device_get(values)))


def variables(plan: Plan) -> dict[str, Any]:
    """Seeded weights, or pretrained ones under a new head. A layer's draw depends on its name and shape alone."""
    if plan.start is not None:
        return dict(plan.start)
    if parent := plan.parent:
        return parent.variables(plan.data.class_names, plan.own)
    scorer, spec, seed, data = plan.trainer().scorer, plan.specs.model, plan.specs.order.seed, plan.data
    model, view = scorer.model, scorer.view
    learns_activation = isinstance(model, Network) and isinstance(model.blueprint.act, nn.Module)
    if spec.pretrained and not learns_activation:  # Nothing needs drawing.
        fresh = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), cost.shapes(model, view.size, view.channels))
    else:
        fresh = drawn(model, (1, view.size, view.size, view.channels), seed)
    if spec.pretrained:  # The head starts at zero, so that its first gradients do the weights no harm.
        fresh["params"]["head"] = jax.tree.map(np.zeros_like, fresh["params"]["head"])
        return dict(pretrained.port(spec.model, pretrained.read(spec.model, spec.pretrained), fresh))
    flat, whitening = traverse_util.flatten_dict(fresh), ("params", *WHITENING, "kernel")
    if isinstance(model, Network) and whitening in flat:
        rows = np.random.default_rng(0).permutation(data.splits["train"])[: max(16, WHITENING_PIXELS // view.size**2)]
        flat[whitening] = speednet.whitening_kernel(np.asarray(jax.jit(scorer.inputs)(data.decoded.pixels[rows])))
        return dict(traverse_util.unflatten_dict(flat))
    return dict(fresh)
