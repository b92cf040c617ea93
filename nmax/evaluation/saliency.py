"""Grad-CAM (Selvaraju et al. 2017): where in an image the evidence for a class lies."""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from nmax.evaluation.scorer import Scorer, Variables
from nmax.models.layers import FeatureMap


def grad_cam(scorer: Scorer, variables: Variables, inputs: Array, classes: np.ndarray) -> np.ndarray | None:
    """A map in [0, 1] for each input, or `None` for a model that marks no `FeatureMap`."""

    def evidence(nudge: Array | float, variables: Variables, inputs: Array, classes: Any) -> tuple[Array, list[Array]]:
        maps = []

        def tap(call: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
            if not (isinstance(context.module, FeatureMap) and context.method_name == "__call__"):
                return call(*args, **kwargs)
            maps.append(args[0])
            return args[0] + nudge

        with nn.intercept_methods(tap):
            logits = scorer.forward(variables, inputs)
        # Only differences between logits mean anything, so the class is measured against their mean.
        return (logits[np.arange(len(inputs)), classes] - logits.mean(-1)).sum(), maps

    shapes = jax.eval_shape(evidence, 0.0, variables, inputs, classes)[1]
    if len(shapes) != 1:
        return None
    slope = jax.jit(jax.grad(evidence, has_aux=True))
    slopes, (features,) = slope(jnp.zeros(shapes[0].shape), variables, inputs, classes)
    heat = np.maximum((np.asarray(slopes).mean((1, 2), keepdims=True) * np.asarray(features)).sum(-1), 0)
    return np.asarray(heat / np.maximum(heat.max((1, 2), keepdims=True), 1e-30))
