"""A model's size and cost, found without running it."""

import functools
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.extend import core


def count(tree: Any) -> int:
    """The number of values in a tree of arrays."""
    return sum(math.prod(leaf.shape) for leaf in jax.tree.leaves(tree))


@functools.lru_cache(maxsize=16)
def shapes(model: nn.Module, size: int, channels: int = 3) -> Mapping[str, Any]:
    """The shapes of the variables of `model` for images of this size."""
    return jax.eval_shape(lambda: model.init(jax.random.key(0), jnp.zeros((1, size, size, channels)), train=False))


def measure(model: nn.Module, size: int, channels: int = 3) -> tuple[Mapping[str, Any], int]:
    """The shapes of the variables, and the multiply-adds of one image's products. Give it the plain lowering."""
    trace = jax.make_jaxpr(lambda key, x: model.init_with_output(key, x, train=False), return_shape=True)
    program, (_, variables) = trace(jax.random.key(0), jax.ShapeDtypeStruct((1, size, size, channels), jnp.float32))
    return variables, sum(map(_multiply_adds, equations(program.jaxpr)))


def map_values(model: nn.Module, size: int, channels: int = 3) -> int:
    """How many values one image gives at the outputs of the layers that have parameters of their own."""
    sizes = []

    def note(call: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
        result = call(*args, **kwargs)
        if any(isinstance(value, jax.Array) for value in context.module.variables.get("params", {}).values()):
            sizes.append(count(result))
        return result

    with nn.intercept_methods(note):
        shapes.__wrapped__(model, size, channels)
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
