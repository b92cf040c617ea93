"""The export formats, and the check that every export passes before it is written."""

import importlib.util
import json
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import jax
import jax.export
import numpy as np
from PIL import Image

from nmax.export.deployed import Deployed
from nmax.export.samples import Report, Samples
from nmax.system import outputs, storage
from nmax.system.errors import require, unknown

Runner = Callable[[np.ndarray], np.ndarray]
FOREIGN = {".tflite", ".pt", ".pth", ".pb", ".h5", ".keras", ".mlmodel", ".mlpackage", ".engine", ".safetensors"}
"""The suffixes of formats that nmax does not write."""
TOLERANCE = 0.02
"""On log-probabilities, relative to their range. Resizing differs from Pillow's by one level in a few pixels."""


class Artefact(NamedTuple):
    content: bytes
    run: Runner
    """Runs the content as its users will."""


def _onnx(model: Deployed) -> Artefact:
    require(
        all(map(importlib.util.find_spec, ("onnx", "onnxruntime"))),
        'Exporting to ONNX needs nmax\'s extra "onnx": pip install onnx onnxruntime.',
    )
    import onnxruntime

    from nmax.export import onnx_graph

    metadata = {"class_names": json.dumps(model.class_names), **model.scorer.view.framing.metadata()}
    content = onnx_graph.convert(model.nmax_classifier, model.signature(), metadata).SerializeToString()
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    return Artefact(content, lambda pixels: session.run(None, {"pixels": pixels})[0])


def _stablehlo(model: Deployed) -> Artefact:
    exported = jax.export.export(jax.jit(model.nmax_classifier), platforms=("cpu", "cuda", "tpu"))(model.signature())
    content = bytes(exported.serialize())
    return Artefact(content, jax.export.deserialize(bytearray(content)).call)


FORMATS = {"onnx": _onnx, "stablehlo": _stablehlo}


def format_for(name: Path | None, format: str | None) -> str:
    """The format that is asked for, or else the one that the file's suffix names. They may not disagree."""
    suffix = name.suffix.lower() if name else ""
    chosen = format or suffix.removeprefix(".") or "onnx"
    if format and format not in FORMATS:
        raise unknown("format", format, FORMATS)
    require(
        chosen in FORMATS and suffix not in FOREIGN | {f".{other}" for other in FORMATS if other != chosen},
        f"nmax would not write {'its ' + format if format else 'a model'} as {name}. "
        f"End the name in {' or '.join(f'.{each}' for each in ([format] if format else FORMATS))}.",
    )
    return chosen


def write(
    model: Deployed, format: str, path: Path, reference: Runner, force: bool = False, quantize: Samples | None = None
) -> Report | None:
    """Export `model`, if it gives the probabilities of `reference`. With `quantize`, in int8, and report on that."""
    require(
        quantize is None or format == "onnx", f"--quantize is for ONNX, not {format}. Use --format onnx, or drop it."
    )
    artefact = FORMATS[format](model)
    for pixels in _probes(model.scorer.view.framing.side):
        got, expected = (np.log(np.maximum(np.asarray(run(pixels)), 1e-30)) for run in (artefact.run, reference))
        error = np.abs(got - expected).max()
        require(
            error <= TOLERANCE * (1 + np.ptp(expected)),
            f"The export's log-probabilities are off by {error:.3g}, so nothing was written. Try another --format.",
        )
    files: dict[Path, str | bytes] = {path: artefact.content}
    report = None
    if quantize is not None:
        from nmax.export import quantisation

        files[path], report = quantisation.quantised(artefact.content, quantize)
    if format == "stablehlo":  # It has no place for metadata.
        about = {"function": model.nmax_classifier.__name__, "class_names": model.class_names, "jax": jax.__version__}
        files[path.with_name(path.name + ".json")] = storage.as_json(about | model.scorer.view.framing.metadata())
    for file, content in files.items():
        outputs.claim(file, force, content)
    for file, content in files.items():
        outputs.write(file, content, force)
    return report


def _probes(side: int) -> list[np.ndarray]:
    """Batches with detail at two scales, of the stored size and larger."""
    random = np.random.default_rng(0)

    def picture(height: int, width: int) -> np.ndarray:
        coarse = Image.fromarray(random.integers(0, 200, (5, 5, 3), np.uint8)).resize((width, height))
        return np.asarray(coarse) + random.integers(0, 56, (height, width, 3), np.uint8) // 2

    return [np.stack([picture(*shape) for _ in range(2)]) for shape in ((side, side), (2 * side + 1, 3 * side))]
