"""Times a training step of the same network, batch and optimiser (Adam) in nmax and its peers.

Each contender runs in its own process. They take turns, round after round, so that a busy moment on the machine falls
on them all. Ratios are taken within each round, and the median counts. Run it on a quiet machine.

    python tools/benchmarks/step.py nmafnet-17m:32:64 --peer-python /path/to/python/with/torch/and/tensorflow
    python tools/benchmarks/step.py --families --with nmax:auto flax:float32
    python tools/benchmarks/step.py --forward dinov2-s:224:16 --with nmax:auto torch:bfloat16
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from peers.describe import describe

from nmax.models import pretrained
from nmax.system import console

WORKER = Path(__file__).parent / "peers" / "worker.py"
CONTENDERS = {
    "nmax:auto": "nmax, its own loop",
    "nmax:float32": "nmax, its own loop, float32",
    "flax:nmax": "nmax's model in a plain Flax loop",
    "flax:float32": "stock Flax",
    "flax:bfloat16": "stock Flax, bfloat16",
    "torch:float32": "PyTorch, float32",
    "torch:bfloat16": "PyTorch, bfloat16",
    "torch:compiled": "PyTorch, bfloat16, compiled",
    "keras:tensorflow": "Keras on TensorFlow",
    "keras:tensorflow-bfloat16": "Keras on TensorFlow, bfloat16",
    "keras:jax": "Keras on JAX",
    "matrix:bfloat16": "its arithmetic at the matrix rate",
}
FAMILIES = (
    "nmafnet:96:64",
    "resnet18:224:32",
    "resnet50:96:64",
    "vgg16:32:64",
    "inception-v3:96:64",
    "xception:96:32",
    "densenet201:64:32",
    "shufflenet-g3:128:64",
    "huang:32:64",
    "icnn:32:32",
    "sarraf3:64:64",
    "speednet:32:256",
)
FROM_TIMM = ("dinov2-s", "dinov2-b", "convnext-t", "efficientnet-b0", "mobilenet-v3")
"""PyTorch takes these, and every forward pass, from timm. The peers rebuild the others from nmax's own layers."""
KEPT_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 40)}
"""PyTorch is faster if glibc keeps what it frees. nmax's commands see to that themselves."""
CLASSES = 10


class Worker:
    def __init__(self, name: str, python: str, job: dict[str, Any]) -> None:
        self.name, self.rounds = name, []
        self._errors = tempfile.TemporaryFile("w+")  # noqa: SIM115
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": self._errors}
        shared = os.environ | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"} | (KEPT_MEMORY if "torch" in name else {})
        self._process = subprocess.Popen([python, WORKER, name], text=True, env=shared, **pipes)
        self.about = self.ask(job)

    def ask(self, message: Any) -> dict[str, Any]:
        print(json.dumps(message), file=self._process.stdin, flush=True)
        if answer := self._process.stdout.readline():
            return json.loads(answer)
        self._errors.seek(0)
        raise ChildProcessError((self._errors.read().strip().splitlines() or ["it was killed"])[-1])

    def close(self) -> None:
        self._process.communicate()
        self._errors.close()


def measure(case: str, options: argparse.Namespace) -> list[dict[str, Any]]:
    """A result for each contender that could run `case`, which is `model:size:batch`."""
    model, size, batch = case.split(":")
    job = {"model": model, "size": int(size), "batch": int(batch), "classes": CLASSES, "forward": options.forward}
    if options.forward or model in FROM_TIMM:
        job |= {"steps": None, "timm": pretrained.source(model).repository.removeprefix("timm/")}
    else:
        job["steps"] = describe(model, int(size), CLASSES)
    workers = []
    for name in options.names:
        python = options.peer_python if name.startswith(("torch", "keras:tensorflow")) else sys.executable
        try:
            workers.append(Worker(name, python, job))
        except (ChildProcessError, BrokenPipeError) as error:
            console.say(f"{CONTENDERS[name]} was not run: {error}")
    sizes = {worker.name: worker.about["parameters"] for worker in workers}
    if max(sizes.values()) > 1.0001 * min(sizes.values()):  # timm gives DINOv2's class token a position of its own.
        raise SystemExit(f"The contenders' networks differ in their parameters: {sizes}")

    steps = {worker: min(4096, max(1, round(options.seconds / worker.ask(2)["step"]))) for worker in workers}
    for _ in range(options.rounds):
        for worker in workers:
            worker.rounds.append(worker.ask(steps[worker]))
    results = []
    for worker in workers:
        worker.close()
        times = [1000 * result["step"] for result in worker.rounds]
        ratios = [own["step"] / first["step"] for own, first in zip(worker.rounds, workers[0].rounds, strict=True)]
        spread = {"ms": statistics.median(times), "fastest": min(times), "slowest": max(times)}
        spread |= {"ratio": statistics.median(ratios), "ratios": ratios}
        results.append({"case": case, "name": worker.name, **worker.about, **spread, "gb": worker.rounds[-1]["memory"]})
    return results


def show(case: str, results: list[dict[str, Any]]) -> None:
    console.say(f"\n{case} (model:size:batch). The ratio is each time over the first.")
    columns = {
        "contender": "{title}",
        "version": "{version}",
        "ms a step": "{ms:.1f}",
        "range": "{fastest:.1f} to {slowest:.1f}",
        "ratio": "{ratio:.2f}",
        "peak GiB": "{gb:.2f}",
        "s to start": "{start:.0f}",
    }
    rows = [r | {"title": CONTENDERS[r["name"]]} for r in results]
    console.table(list(columns), ([form.format(**row) for form in columns.values()] for row in rows))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", default=["nmafnet-17m:32:64"], metavar="MODEL:SIZE:BATCH")
    parser.add_argument("--families", action="store_true", help="one case of every family")
    parser.add_argument("--forward", action="store_true", help="the forward pass alone, in nmax and PyTorch")
    parser.add_argument("--with", dest="names", nargs="+", choices=CONTENDERS, default=list(CONTENDERS))
    parser.add_argument("--peer-python", default=sys.executable, help="the interpreter that has PyTorch and TensorFlow")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=4.0, help="the length of a contender's turn")
    parser.add_argument("--json", type=Path, help="write the results here")
    options, results = parser.parse_args(), []
    for case in FAMILIES if options.families else options.cases:
        found = measure(case, options)
        show(case, found)
        results += found
        if options.json:
            options.json.write_text(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
