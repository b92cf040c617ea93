"""A model's size and cost, found without running it."""

import functools
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.extend import core

from nmax import ops
from nmax.models.network import Blueprint, Network


def count(tree: Any) -> int:
    """The number of values in a tree of arrays."""
    return sum(math.prod(leaf.shape) for leaf in jax.tree.leaves(tree))


def shapes(model: nn.Module, size: int, channels: int = 3) -> Mapping[str, Any]:
    """The shapes of the variables of `model` for images of this size."""
    # Only a blueprint says all about its network. A user's modules may compare equal and still differ.
    if type(model) is Network and _is_hashable(model.blueprint):
        plain = replace(model.blueprint, mode=ops.Mode(lowering="plain"))  # The same variables, and less to trace.
        return jax.tree.map(lambda leaf: leaf, _network_shapes(plain, size, channels))  # The caller's copy.
    return _traced_shapes(model, size, channels)


def _traced_shapes(model: nn.Module, size: int, channels: int) -> Mapping[str, Any]:
    return jax.eval_shape(lambda: model.init(jax.random.key(0), jnp.zeros((1, size, size, channels)), train=False))


@functools.lru_cache(maxsize=16)
def _network_shapes(blueprint: Blueprint, size: int, channels: int) -> Mapping[str, Any]:
    return _traced_shapes(Network(blueprint, parent=None), size, channels)


def _is_hashable(value: object) -> bool:
    try:
        hash(value)
    except TypeError:
        return False
    return True


def measure(model: nn.Module, size: int, channels: int = 3) -> tuple[Mapping[str, Any], int]:
    """The shapes of the variables, and the multiply-adds of one image's products. Give it the plain lowering."""
    trace = jax.make_jaxpr(lambda key, x: model.init_with_output(key, x, train=False), return_shape=True)
    program, (_, variables) = trace(jax.random.key(0), jax.ShapeDtypeStruct((1, size, size, channels), jnp.float32))
    return variables, sum(map(_multiply_adds, equations(program.jaxpr)))


def map_values(model: nn.Module, size: int, channels: int = 3) -> int:
    """How many values one image gives at the outputs of the layers that have parameters of their own.

    A convolution and its BatchNorm count as two layers, in nmax's networks as in Flax's.
    """
    sizes: list[int] = []

    def note(call: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
        before, result = len(sizes), call(*args, **kwargs)
        own = context.module.variables.get("params", {}).values() if context.method_name == "__call__" else ()
        if isinstance(context.module, Network) and context.method_name == "run":
            # Its modules give weights, not maps, so its record takes their place.
            layers = result[1].layers
            sizes[before:] = [
                math.prod(layer.shape) for layer in layers for part in (layer.weights, layer.norm) if part
            ]
        elif any(isinstance(value, jax.Array) for value in own):
            sizes.append(count(result))
        return result

    with nn.intercept_methods(note):
        _traced_shapes(model, size, channels)
    return sum(sizes)


def equations(jaxpr: core.Jaxpr) -> Iterator[core.JaxprEqn]:
    """Every equation of a program, those of its inner programs included."""
    for equation in jaxpr.eqns:
        yield equation
        for inner in core.jaxprs_in_params(equation.params):
            yield from equations(inner)


def _multiply_adds(equation: Any) -> int:
    if equation.primitive.name == "conv_general_dilated":
        kernel, outputs = equation.invars[1].aval.shape, equation.params["dimension_numbers"].rhs_spec[0]
        return int(equation.outvars[0].aval.size * math.prod(kernel) // kernel[outputs])
    if equation.primitive.name == "dot_general":
        (contracted, _), _ = equation.params["dimension_numbers"]
        return int(equation.outvars[0].aval.size * math.prod(equation.invars[0].aval.shape[i] for i in contracted))
    return 0
