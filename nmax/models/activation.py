"""From an activation's name to the activation, and NMAF with a learnable gamma."""

import functools
import importlib
import math
import os
import sys

import flax.linen as nn
import jax
import jax.numpy as jnp

from nmax.activations import ACTIVATIONS, ALPHA, GAMMA, Activation, nmaf
from nmax.system.errors import UserError, first_line, require, unknown

LEARNED = "nmaf-learned"
MARGIN = 1e-6
"""Keeps gamma off 0 and 1, which a float32 sigmoid reaches."""


class LearnedNMAF(nn.Module):
    """NMAF whose gamma starts at `gamma` and is learnt inside (0, 1). As a network's `act`, each site has its own."""

    alpha: float = ALPHA
    gamma: float = GAMMA

    @nn.compact
    def function(self) -> Activation:
        """The pure function at the present gamma."""
        logit = self.param("gamma_logit", nn.initializers.constant(math.log(self.gamma / (1 - self.gamma))), ())
        return functools.partial(nmaf, alpha=self.alpha, gamma=MARGIN + (1 - 2 * MARGIN) * jax.nn.sigmoid(logit))

    def __call__(self, x: jax.Array) -> jax.Array:
        return self.function()(x)


@functools.cache
def named(name: str, alpha: float = ALPHA, gamma: float = GAMMA) -> Activation:
    """The activation called `name`: one from the table, or `package.module:function`, which is imported."""
    if ":" in name:
        return _imported(name)
    if name == LEARNED:
        return LearnedNMAF(alpha, gamma, parent=None)
    if name not in ACTIVATIONS:
        raise unknown("activation", name, [*ACTIVATIONS, LEARNED], ", or give your own as package.module:function")
    return functools.partial(nmaf, alpha=alpha, gamma=gamma) if name == "nmaf" else ACTIVATIONS[name]


def _imported(name: str) -> Activation:
    module, _, attribute = name.partition(":")
    sys.path.append(os.getcwd())  # The `nmax` command, unlike `python -m`, does not search the working folder.
    try:
        function: Activation = getattr(importlib.import_module(module), attribute)
        shape = jax.eval_shape(function, jnp.zeros((2, 3))).shape
    except (ImportError, AttributeError, TypeError, ValueError) as error:
        cause = first_line(error)
        raise UserError(f"Cannot use the activation {name!r}: {cause}. Name a function of one JAX array.") from error
    finally:
        sys.path.pop()
    require(shape == (2, 3), f"The activation {name!r} changes its input's shape. Give one that acts on each value.")
    return function
