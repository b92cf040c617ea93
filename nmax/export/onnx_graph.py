"""Translates a JAX function into an ONNX model, primitive by primitive, so that any model or activation exports."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
import onnx
from jax.extend import core
from onnx import helper, numpy_helper

import nmax
from nmax.export import onnx_rules
from nmax.system.errors import require

OPSET, IR_VERSION = 18, 8
Value = str | np.ndarray
"""The name of a tensor in the graph, or a constant."""


class Graph:
    """The nodes so far. The dimensions that vary are read from the input's shape."""

    def __init__(self, dimensions: Sequence[Any]) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self.dimensions = [str(dimension) for dimension in dimensions]

    def add(self, op: str, *inputs: Value, **attributes: Any) -> str:
        names = [self._name(value) for value in inputs]
        self.nodes.append(helper.make_node(op, names, [f"{op.lower()}{len(self.nodes)}"], **attributes))
        return str(self.nodes[-1].output[0])

    def cast(self, value: Value, dtype: Any) -> str:
        return self.add("Cast", value, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def shape(self, sizes: Sequence[Any]) -> Value:
        """`sizes` as a tensor. A product of varying dimensions becomes -1, for `Reshape` to work out."""

        def one(size: Any) -> Value:
            if str(size) in self.dimensions and not isinstance(size, int):
                axis = self.dimensions.index(str(size))
                return self.add("Shape", "pixels", start=axis, end=axis + 1)
            return np.array([size if isinstance(size, int | np.integer) else -1], np.int64)

        parts = [one(size) for size in sizes]
        if all(isinstance(part, np.ndarray) for part in parts):
            return np.array(parts, np.int64).reshape(-1)
        return self.add("Concat", *parts, axis=0)

    def _name(self, value: Value) -> str:
        if isinstance(value, str):
            return value
        self.constants.append(numpy_helper.from_array(np.asarray(value), f"constant{len(self.constants)}"))
        return str(self.constants[-1].name)

    def translate(self, jaxpr: Any, constants: Sequence[Any], inputs: Sequence[Value]) -> list[Value]:
        values: dict[Any, Value] = dict(zip(jaxpr.constvars, map(np.asarray, constants), strict=True))
        values |= dict(zip(jaxpr.invars, inputs, strict=True))
        # ONNX broadcasts by itself, so a broadcast is put off until something other than arithmetic needs it.
        thin: set[Any] = set()

        def read(variable: Any, whole: bool = True) -> Value:
            if isinstance(variable, core.Literal):
                return np.asarray(variable.val, variable.aval.dtype)  # type: ignore[attr-defined]
            if whole and variable in thin:
                return self.add("Expand", values[variable], self.shape(variable.aval.shape))
            return values[variable]

        for equation in jaxpr.eqns:
            name, out = equation.primitive.name, equation.outvars[0]
            elementwise = name in onnx_rules.ELEMENTWISE
            operands = [read(variable, whole=not elementwise) for variable in equation.invars]
            full = [v.aval.shape for v in equation.invars if isinstance(v, core.Literal) or v not in thin]
            if name == "broadcast_in_dim":
                if out.aval.size != equation.invars[0].aval.size:
                    thin.add(out)
            elif elementwise and len(full) < len(operands) and out.aval.shape not in full:
                thin.add(out)
            values |= dict(zip(equation.outvars, self._apply(equation, operands), strict=True))
        return [read(variable) for variable in jaxpr.outvars]

    def _apply(self, equation: Any, operands: list[Value]) -> list[Value]:
        name, params = equation.primitive.name, equation.params
        if name in onnx_rules.CALLS:
            inner = params.get("jaxpr") or params["call_jaxpr"]
            return self.translate(getattr(inner, "jaxpr", inner), getattr(inner, "consts", ()), operands)
        constant = all(isinstance(value, np.ndarray) for value in operands)
        fixed = all(isinstance(size, int) for variable in equation.outvars for size in variable.aval.shape)
        if constant and fixed and name not in ("dim_as_value", "broadcast_in_dim") and _whole(equation, operands):
            results = equation.primitive.bind(*operands, **params)
            return list(map(np.asarray, results if equation.primitive.multiple_results else [results]))
        require(
            name in onnx_rules.RULES,
            f"nmax cannot write JAX's {name} in ONNX. Write your model without it, or use --format stablehlo.",
        )
        return [onnx_rules.RULES[name](self, equation, *operands)]


def _whole(equation: Any, operands: list[Any]) -> bool:
    return all(value.shape == variable.aval.shape for value, variable in zip(operands, equation.invars, strict=True))


def convert(function: Callable[..., Any], signature: Any, metadata: Mapping[str, str]) -> onnx.ModelProto:
    """A model with the input `pixels` and the output `probabilities`."""
    program, result = jax.make_jaxpr(function, return_shape=True)(signature)
    graph = Graph(signature.shape)
    graph.add("Identity", *graph.translate(program.jaxpr, program.consts, ["pixels"]))
    graph.nodes[-1].output[0] = "probabilities"

    def described(name: str, value: Any) -> onnx.ValueInfoProto:
        sizes = [size if isinstance(size, int) else str(size) for size in value.shape]
        return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(value.dtype), sizes)

    ends = [described("pixels", signature)], [described("probabilities", result)]
    model = helper.make_model(
        helper.make_graph(graph.nodes, function.__name__, *ends, graph.constants),
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="nmax",
        producer_version=nmax.__version__,
    )
    helper.set_model_props(model, dict(metadata))
    onnx.checker.check_model(model)
    return model
