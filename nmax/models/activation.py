"""From an activation's name to the activation, and NMAF with a learnable gamma."""

import functools
import math

import flax.linen as nn
import jax

from nmax.activations import ACTIVATIONS, ALPHA, GAMMA, Activation, nmaf
from nmax.system.errors import unknown

LEARNED, PRELU = "nmaf-learned", "prelu"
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
    """The activation called `name`."""
    if name == PRELU:
        return nn.PReLU(negative_slope_init=0.25, parent=None)  # He et al.'s start. Flax's own is 0.01.
    if name == LEARNED:
        return LearnedNMAF(alpha, gamma, parent=None)
    if name not in ACTIVATIONS:
        raise unknown("activation", name, [*ACTIVATIONS, LEARNED, PRELU], ", or give your own as module:name")
    return functools.partial(nmaf, alpha=alpha, gamma=gamma) if name == "nmaf" else ACTIVATIONS[name]
