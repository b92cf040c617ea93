"""The choice between an operation's stock form and its CPU form."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, export, lax
from jax.typing import DTypeLike

from nmax.ops import onednn
from nmax.system.errors import unknown

LOWERINGS = ("auto", "plain")


@dataclass(frozen=True)
class Mode:
    """How operations are computed.

    `dtype` is the type of maps and of the operands of products. The lowering `auto` suits the platform that the
    program is compiled for; `plain` gives stock operations everywhere, which forward-mode derivatives need.
    """

    dtype: DTypeLike = jnp.float32
    lowering: str = "auto"

    def __post_init__(self) -> None:
        if self.lowering not in LOWERINGS:
            raise unknown("lowering", self.lowering, LOWERINGS)

    def operand(self, x: Array) -> Array:
        return x.astype(jnp.bfloat16) if jnp.dtype(self.dtype) == jnp.bfloat16 else widen(x)


FLOAT32 = Mode(jnp.dtype(jnp.float32))
"""The mode of a network that is created with no options."""


def widen(x: Array) -> Array:
    """`x` in float32 at least."""
    return x.astype(jnp.promote_types(x.dtype, jnp.float32))


def precision(x: Array) -> lax.Precision:
    """True float32 products, where accelerators would round the operands by default."""
    return lax.Precision.DEFAULT if x.dtype == jnp.bfloat16 else lax.Precision.HIGHEST


def product(a: Array, b: Array, axes: tuple[int, int] = (1, 0)) -> Array:
    """The product of two matrices, or two stacks of them, over `axes`, accumulated in float32 at least."""
    stack = tuple(range(a.ndim - 2))
    dimensions = (((axes[0],), (axes[1],)), (stack, stack))
    # Beside oneDNN, XLA would meet a request for a float32 result by widening the operands.
    result = a.dtype if onednn.enabled.value else jnp.promote_types(a.dtype, jnp.float32)
    return lax.dot_general(a, b, dimensions, precision(a), result)


def lower(
    mode: Mode,
    stock: Callable[..., Array],
    cpu: Callable[..., Array],
    cpu_gradients: Callable[..., tuple[Array, ...]],
    *inputs: Array,
) -> Array:
    """Apply `stock` to `inputs`, or on a CPU the same operation as `cpu` and `cpu_gradients(gradient, *inputs)`.

    The platform is read when the program is lowered, so a program exported for another device gets that device's form.
    A CPU's form is cut to the batch, so a symbolic batch gets the stock one.
    Only the operands are kept for the backward pass, and the result has their type.
    """
    dtype, types = mode.operand(jnp.zeros((), jnp.result_type(*inputs))).dtype, tuple(x.dtype for x in inputs)
    stock = _giving(dtype, stock)
    if mode.lowering == "plain" or any(export.is_symbolic_dim(side) for x in inputs for side in x.shape):
        return stock(*(x.astype(dtype) for x in inputs))

    def stock_gradients(gradient: Array, *operands: Array) -> tuple[Array, ...]:
        return jax.vjp(stock, *operands)[1](gradient)

    def forward(*inputs: Array) -> tuple[Array, tuple[Array, ...]]:
        operands = tuple(x.astype(dtype) for x in inputs)
        return apart(lax.platform_dependent(*operands, cpu=_giving(dtype, cpu), default=stock)), operands

    def backward(operands: tuple[Array, ...], gradient: Array) -> tuple[Array, ...]:
        forms = {"cpu": _giving(types, cpu_gradients), "default": _giving(types, stock_gradients)}
        return tuple(map(apart, lax.platform_dependent(apart(gradient), *operands, **forms)))

    operation = jax.custom_vjp(lambda *inputs: forward(*inputs)[0])
    operation.defvjp(forward, backward)
    return operation(*inputs)


def apart(tree: Any) -> Any:
    """On a CPU, make these arrays the end of one pass and the start of another.

    Left alone, XLA repeats a pooling or a sum of gradients inside each of its readers, and widens a map once, in
    memory, for all of them.
    """
    return lax.platform_dependent(tree, cpu=lax.optimization_barrier, default=lambda tree: tree)


def _giving(types: Any, function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *arguments: jax.tree.map(lambda x, dtype: x.astype(dtype), function(*arguments), types)
