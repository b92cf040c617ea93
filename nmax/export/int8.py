"""The ways to put an ONNX model into 8 bits.

Only the network's layers are touched. The resizing before them computes pixel coordinates, which 8 bits cannot hold:
ONNX Runtime's defaults quantise those too, and the network then gives one answer to every image.
"""

import contextlib
import logging
import math
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper
from onnxruntime import quantization

from nmax.system.errors import require

PRODUCTS, LINKS = ("Conv", "Gemm", "MatMul"), ("Relu", "MaxPool", "Add")
NARROW = 4
"""Stems and depthwise layers read at most this many channels. They hold few weights, and lose the most in 8 bits."""


def options() -> onnxruntime.SessionOptions:
    """For a session that prints no warnings, and leaves the cores to the next one when it is idle."""
    chosen = onnxruntime.SessionOptions()
    chosen.log_severity_level = 3
    chosen.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return chosen


def weights_and_activations(content: bytes, images: np.ndarray) -> bytes:
    """Integer arithmetic, within the ranges that `images` reach."""
    model = _simplified(content)
    with tempfile.TemporaryDirectory() as folder, _silenced():
        file = Path(folder, "model.onnx")
        onnx.save(model, file)
        quantization.quantize_static(
            file,
            file,
            _Reader(images),
            nodes_to_quantize=_with_links(model.graph),
            op_types_to_quantize=[*PRODUCTS, *LINKS],
            activation_type=quantization.QuantType.QUInt8,
            per_channel=True,
            reduce_range=True,  # Without VNNI, x86 sums pairs of products in 16 bits, which full weights overflow.
        )
        return _finished(onnx.load(file), content)


def weights_alone(content: bytes) -> bytes:
    """Float arithmetic on kernels that are stored in 8 bits, with a scale for each output channel."""
    model = _simplified(content)
    graph, restoring = model.graph, []
    tensors = {tensor.name: tensor for tensor in graph.initializer}
    for name, axis in {layer.input[1]: _output_axis(layer) for layer in _layers(graph)}.items():
        steps, scale = in_steps(numpy_helper.to_array(tensors[name]), axis)
        graph.initializer.append(numpy_helper.from_array(steps, f"{name}_int8"))
        graph.initializer.append(numpy_helper.from_array(scale, f"{name}_scale"))
        # ONNX Runtime works these out once, on loading. It would run a DequantizeLinear for every image.
        restoring.append(helper.make_node("Cast", [f"{name}_int8"], [f"{name}_float"], to=tensors[name].data_type))
        restoring.append(helper.make_node("Mul", [f"{name}_float", f"{name}_scale"], [name]))
    for node in reversed(restoring):
        graph.node.insert(0, node)
    return _finished(model, content)


def in_steps(kernel: np.ndarray, axis: int) -> tuple[np.ndarray, np.ndarray]:
    """`kernel` as int8 steps, and the size of a step for each output channel, along `axis`.

    Neighbouring inputs are alike, so rounding errors of one sign add up. The closest calls are therefore rounded the
    other way, until the errors cancel within each window, or within each output channel where there is no window.
    """
    kernel = np.moveaxis(kernel, axis, 0)
    reach = np.abs(kernel).max(tuple(range(1, kernel.ndim)), keepdims=True)
    scale, window = np.maximum(reach / 127, np.finfo(kernel.dtype).tiny), math.prod(kernel.shape[2:])
    exact = (kernel / scale).reshape(-1, window if window > 1 else kernel.shape[1])
    steps = np.rint(exact)
    missing = np.rint((exact - steps).sum(1, keepdims=True))
    rank = ((steps - exact) * np.sign(missing)).argsort(1).argsort(1)
    steps = (steps + np.sign(missing) * (rank < np.abs(missing))).clip(-127, 127).astype(np.int8)
    return np.moveaxis(steps.reshape(kernel.shape), 0, axis), np.moveaxis(scale, 0, axis)


def _simplified(content: bytes) -> onnx.ModelProto:
    """With transposes cancelled, and biases, BatchNorm and ReLU in the forms that fuse with a layer."""
    with tempfile.TemporaryDirectory() as folder:
        basic = options()  # Higher levels write operators for this CPU alone.
        basic.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        basic.optimized_model_filepath = str(Path(folder, "model.onnx"))
        onnxruntime.InferenceSession(content, basic, providers=["CPUExecutionProvider"])
        model = onnx.load(basic.optimized_model_filepath)
    tensors = {t.name: t for t in model.graph.initializer if t.data_type == onnx.TensorProto.FLOAT}
    zeros = {name for name, tensor in tensors.items() if not tensor.dims and numpy_helper.to_array(tensor) == 0}
    for node in model.graph.node:
        node.name = node.output[0]
        if node.op_type == "Max" and node.input[-1] in zeros:
            node.op_type = "Relu"
            node.input.pop()
        bias = tensors.get(node.input[2]) if node.op_type == "Gemm" and len(node.input) == 3 else None
        if bias is not None and bias.dims[:-1] == [1]:
            node.input[-1] = f"{node.name}_bias"  # The quantiser fails on a bias with a batch axis.
            model.graph.initializer.append(numpy_helper.from_array(numpy_helper.to_array(bias)[0], node.input[-1]))
    _prune(model.graph)
    return model


def _layers(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    """The products with a constant kernel, less the narrow ones unless there are no others."""
    shapes = {tensor.name: tensor.dims for tensor in graph.initializer}
    products = [node for node in graph.node if node.op_type in PRODUCTS and node.input[1] in shapes]
    layers = [node for node in products if node.op_type == "Conv" or len(shapes[node.input[1]]) == 2]
    require(layers, "This model has no convolution or dense layer to quantise. Export it without --quantize.")
    return [node for node in layers if shapes[node.input[1]][1 - _output_axis(node)] > NARROW] or layers


def _output_axis(layer: onnx.NodeProto) -> int:
    """The axis of its kernel that holds the output channels."""
    transposed = any(attribute.name == "transB" and attribute.i for attribute in layer.attribute)
    return 0 if layer.op_type == "Conv" or transposed else 1


def _with_links(graph: onnx.GraphProto) -> list[str]:
    """The layers' names, and those of the steps between them that can stay in integers."""
    names, constants = {layer.name for layer in _layers(graph)}, {tensor.name for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type in LINKS and names.intersection(node.input) and constants.isdisjoint(node.input):
            names.add(node.name)
    return sorted(names)


def _prune(graph: onnx.GraphProto) -> None:
    """Drop the constants that nothing reads, or that a node now computes."""
    needed = {name for node in graph.node for name in node.input} - {node.output[0] for node in graph.node}
    for index in reversed(range(len(graph.initializer))):
        if graph.initializer[index].name not in needed:
            del graph.initializer[index]


def _finished(model: onnx.ModelProto, original: bytes) -> bytes:
    """The new nodes and constants under the original's input, output and metadata, which the tools change."""
    _prune(model.graph)
    result = onnx.load_from_string(original)
    del result.graph.node[:], result.graph.initializer[:]
    result.graph.node.extend(model.graph.node)
    result.graph.initializer.extend(model.graph.initializer)
    onnx.checker.check_model(result)
    return bytes(result.SerializeToString())


class _Reader(quantization.CalibrationDataReader):
    """One image at a time. Only each tensor's extremes are kept, so memory does not grow with their number."""

    def __init__(self, images: np.ndarray) -> None:
        self._feeds = ({"pixels": image[None]} for image in images)

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self._feeds, None)


@contextlib.contextmanager
def _silenced() -> Iterator[None]:
    """The tools give advice on the root logger, which configures itself for good if it finds no handler."""
    root, handler = logging.getLogger(), logging.NullHandler()

    def is_foreign(record: logging.LogRecord) -> bool:
        return "onnxruntime" not in record.pathname

    root.addHandler(handler)
    root.addFilter(is_foreign)
    try:
        yield
    finally:
        root.removeFilter(is_foreign)
        root.removeHandler(handler)
