"""How each JAX primitive is written in ONNX. A rule takes the graph, the equation and its operands."""

import math
import string
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nmax.system.errors import require

Rule = Callable[..., Any]
CALLS = {"jit", "pjit", "closed_call", "checkpoint", "remat", "remat2", "custom_jvp_call", "custom_vjp_call"}
SAME = {
    **{name: name.capitalize() for name in ("add", "sub", "mul", "div", "max", "min", "neg", "abs", "sign", "pow")},
    **{name: name.capitalize() for name in ("exp", "log", "sqrt", "tanh", "erf", "sin", "cos", "tan", "atan", "asinh")},
    **{name: name.capitalize() for name in ("floor", "ceil", "round", "and", "or", "not", "sinh", "cosh")},
    **{
        "logistic": "Sigmoid",
        "eq": "Equal",
        "lt": "Less",
        "gt": "Greater",
        "le": "LessOrEqual",
        "ge": "GreaterOrEqual",
    },
    **dict.fromkeys(("stop_gradient", "copy"), "Identity"),
}


def _direct(op: str) -> Rule:
    return lambda g, _, *operands: g.add(op, *operands)


def _number(equation: Any, value: float) -> np.ndarray:
    return np.array(value, equation.outvars[0].aval.dtype)


def _integers(values: Sequence[int]) -> np.ndarray:
    return np.array(values, np.int64)


ELEMENTWISE: dict[str, Rule] = {
    **{name: _direct(op) for name, op in SAME.items()},
    "ne": lambda g, _, x, y: g.add("Not", g.add("Equal", x, y)),
    "rsqrt": lambda g, _, x: g.add("Reciprocal", g.add("Sqrt", x)),
    "square": lambda g, _, x: g.add("Mul", x, x),
    "integer_pow": lambda g, e, x: g.add("Pow", x, _number(e, e.params["y"])),
    "log1p": lambda g, e, x: g.add("Log", g.add("Add", x, _number(e, 1))),
    "expm1": lambda g, e, x: g.add("Sub", g.add("Exp", x), _number(e, 1)),
    "erfc": lambda g, e, x: g.add("Sub", _number(e, 1), g.add("Erf", x)),
    "clamp": lambda g, _, low, x, high: g.add("Min", g.add("Max", x, low), high),
    "select_n": lambda g, _, which, no, yes: g.add("Where", which, yes, no),
    "convert_element_type": lambda g, e, x: g.cast(x, e.params["new_dtype"]),
}


def _reshape(g: Any, equation: Any, x: Any) -> str:
    return str(g.add("Reshape", x, g.shape(equation.outvars[0].aval.shape)))


def _broadcast(g: Any, equation: Any, x: Any) -> Any:
    """Only adds the new axes. `Graph.translate` expands them where that is needed."""
    axes = [i for i in range(len(equation.params["shape"])) if i not in equation.params["broadcast_dimensions"]]
    if isinstance(x, np.ndarray):
        return np.expand_dims(x, axes)
    return g.add("Unsqueeze", x, _integers(axes)) if axes else x


def _iota(g: Any, equation: Any) -> str:
    shape, axis = equation.params["shape"], equation.params["dimension"]
    count = g.add("Range", np.array(0, np.int64), g.add("Squeeze", g.shape([shape[axis]])), np.array(1, np.int64))
    line = g.add("Reshape", count, _integers([-1 if i == axis else 1 for i in range(len(shape))]))
    return str(g.cast(g.add("Expand", line, g.shape(shape)), equation.params["dtype"]))


def _slice(g: Any, equation: Any, x: Any) -> str:
    p = equation.params
    axes, steps = range(len(p["start_indices"])), p["strides"] or [1] * len(p["start_indices"])
    return str(
        g.add("Slice", x, g.shape(p["start_indices"]), g.shape(p["limit_indices"]), *map(_integers, (axes, steps)))
    )


def _pad(g: Any, equation: Any, x: Any, fill: Any) -> str:
    before, after, between = zip(*equation.params["padding_config"], strict=True)
    require(not any(between), "nmax cannot write padding between pixels in ONNX. Use --format stablehlo.")
    return str(g.add("Pad", x, _integers(before + after), fill))


def _dot(g: Any, equation: Any, x: Any, y: Any) -> str:
    (summed_x, summed_y), (batch_x, batch_y) = equation.params["dimension_numbers"]
    rank_x, rank_y = (variable.aval.ndim for variable in equation.invars)
    if (tuple(summed_x), tuple(summed_y), len(batch_x), rank_y) == ((rank_x - 1,), (0,), 0, 2):
        return str(g.add("MatMul", x, y))
    stack = tuple(range(rank_x - 2))
    if rank_x == rank_y > 2 and tuple(batch_x) == tuple(batch_y) == stack and tuple(summed_x) == (rank_x - 1,):
        # Attention. Runtimes tune and quantise MatMul, and not Einsum.
        return str(
            g.add("MatMul", x, y if summed_y[0] == len(stack) else _transposed(g, y, (*stack, rank_y - 1, rank_y - 2)))
        )
    left, right = list(string.ascii_lowercase[:rank_x]), list(string.ascii_lowercase[rank_x : rank_x + rank_y])
    for i, j in zip((*summed_x, *batch_x), (*summed_y, *batch_y), strict=True):
        right[j] = left[i]
    out = [left[i] for i in batch_x] + [a for a in left if a not in right] + [a for a in right if a not in left]
    return str(g.add("Einsum", x, y, equation=f"{''.join(left)},{''.join(right)}->{''.join(out)}"))


def _transposed(g: Any, x: Any, order: Sequence[int]) -> Any:
    return x.transpose(order) if isinstance(x, np.ndarray) else g.add("Transpose", x, perm=list(map(int, order)))


def _pads(pairs: Sequence[tuple[int, int]]) -> list[int]:
    return [int(pair[side]) for side in (0, 1) for pair in pairs]


def _conv(g: Any, equation: Any, x: Any, kernel: Any) -> Any:
    """ONNX puts channels first. Runtimes cancel the transposes between one layer and the next."""
    p, layout = equation.params, equation.params["dimension_numbers"]
    require(
        set(p["lhs_dilation"]) == {1}, "nmax cannot write a transposed convolution in ONNX. Use --format stablehlo."
    )
    y = g.add(
        "Conv",
        _transposed(g, x, layout.lhs_spec),
        _transposed(g, kernel, layout.rhs_spec),
        strides=p["window_strides"],
        pads=_pads(p["padding"]),
        dilations=p["rhs_dilation"],
        group=p["feature_group_count"],
    )
    return _transposed(g, y, np.argsort(layout.out_spec).tolist())


def _pool(g: Any, equation: Any, x: Any) -> Any:
    p = equation.params
    size = p["window_dimensions"]
    require(
        len(size) == 4 and size[0] == size[3] == 1, "nmax writes only NHWC pooling in ONNX. Use --format stablehlo."
    )
    window = {"kernel_shape": size[1:3], "strides": p["window_strides"][1:3], "pads": _pads(p["padding"][1:3])}
    x = _transposed(g, x, (0, 3, 1, 2))
    if equation.primitive.name == "reduce_window_max":
        y = g.add("MaxPool", x, **window)
    else:
        y = g.add("Mul", g.add("AveragePool", x, count_include_pad=1, **window), _number(equation, math.prod(size)))
    return _transposed(g, y, (0, 2, 3, 1))


def _reduction(op: str) -> Rule:
    return lambda g, e, x: g.add(op, x, _integers(e.params["axes"]), keepdims=0, noop_with_empty_axes=1)


RULES: dict[str, Rule] = {
    **ELEMENTWISE,
    "broadcast_in_dim": _broadcast,
    "concatenate": lambda g, e, *parts: g.add("Concat", *parts, axis=e.params["dimension"]),
    "conv_general_dilated": _conv,
    "dim_as_value": lambda g, e: g.cast(g.add("Squeeze", g.shape([e.params["dim"]])), e.outvars[0].aval.dtype),
    "dot_general": _dot,
    "iota": _iota,
    "pad": _pad,
    "reduce_max": _reduction("ReduceMax"),
    "reduce_min": _reduction("ReduceMin"),
    "reduce_sum": _reduction("ReduceSum"),
    "reduce_window_max": _pool,
    "reduce_window_sum": _pool,
    "reshape": _reshape,
    "slice": _slice,
    "squeeze": _reshape,
    "transpose": lambda g, e, x: _transposed(g, x, e.params["permutation"]),
}
