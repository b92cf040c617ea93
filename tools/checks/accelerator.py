"""Checks, times and trains nmax on this machine's accelerator, in under ten minutes and with no network.

    python tools/checks/accelerator.py --out results/ --data-dir cifar-10-batches-bin
    python tools/checks/accelerator.py --out results/ --smoke      # the same stages, tiny, for a CPU

Each stage is a process with a time limit, and `suite.json` is rewritten after each, so a stage that hangs or fails
costs no other its result. Without `--data-dir` it trains on the bundled digits. It needs neither tfds nor an install:
the checkout is put on the path.

The stages `cold` and `warm` are the run to 94%. Each stage's `seconds` go from command to result. Those of its summary
cover training alone, and are the figure to set beside the one that airbench prints.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

TOOLS = Path(__file__).parents[1]
TOLERANCES = {"float32": 1e-2, "bfloat16": 0.3}
SPEEDRUN = ["--model=speednet", "--recipe=fast", "--act=silu", "--epochs=14", "--lr=0.05", "--label-smoothing=0.2"]
SPEEDRUN += ["--brightness=0.14", "--val-fraction=0", "--tta"]


def check(model: str) -> None:
    """The device's logits and gradients, in both precisions, against stock float32 operations on the host's CPU."""
    import jax
    import numpy as np
    from jax.flatten_util import ravel_pytree

    from nmax import models

    images = np.random.default_rng(0).random((16, 32, 32, 3), np.float32)
    shape = jax.ShapeDtypeStruct(images.shape, images.dtype)
    variables = jax.device_get(models.create(model, 10).lazy_init(jax.random.key(0), shape, train=False))

    def results(device: jax.Device, **options: str) -> list[np.ndarray]:
        network = models.create(model, 10, "nmaf", **options)

        def loss(params: dict) -> tuple[jax.Array, jax.Array]:
            keys = {"dropout": jax.random.key(0)}
            logits, _ = network.apply(variables | {"params": params}, images, True, mutable=["batch_stats"], rngs=keys)
            return -jax.nn.log_softmax(logits)[:, 0].mean(), logits

        found = jax.jit(jax.grad(loss, has_aux=True))(jax.device_put(variables["params"], device))
        return [np.asarray(ravel_pytree(jax.device_get(tree))[0]) for tree in found]

    expected = results(jax.devices("cpu")[0], lowering="plain")
    for dtype, tolerance in TOLERANCES.items():
        pairs = zip(results(jax.devices()[0], dtype=dtype), expected, strict=True)
        errors = [float(np.linalg.norm(got - want) / np.linalg.norm(want)) for got, want in pairs]
        print(f"{model} on {jax.devices()[0]}, {dtype}: gradients off by {errors[0]:.1e}, logits by {errors[1]:.1e}")
        if not max(errors) <= tolerance:
            sys.exit(f"That is more than {tolerance}.")


def stages(options: argparse.Namespace, runs: Path) -> dict[str, tuple[int, list[str]]]:
    """Each stage's limit in seconds, and its command."""
    model, case = ("huang", "huang:32:16") if options.smoke else ("nmafnet", "nmafnet:96:64")
    peers = ["torch:bfloat16"] + ([] if options.smoke else ["torch:compiled"])
    timing = [case, "--with", "nmax:auto", *peers, f"--peer-python={options.peer_python}", "--seconds=1", "--rounds=3"]
    data = ["cifar10", "--data-dir", options.data_dir] if options.data_dir else ["digits", "--size=32"]

    def train(name: str, *flags: str) -> list[str]:
        short = ["--limit=256", "--epochs=1"] if options.smoke else []
        return [sys.executable, "-m", "nmax", "train", *data, "--no-report", *flags, *short, f"--out={runs / name}"]

    return {
        "check": (90, [sys.executable, __file__, "--check", model]),
        "paper": (100, train("paper", f"--model={model}", "--epochs=3")),
        "cold": (60, train("cold", *SPEEDRUN)),
        "warm": (30, train("warm", *SPEEDRUN, "--seed=1")),  # Decoded images and compiled programs are cached.
        "step": (200, [sys.executable, str(TOOLS / "benchmarks" / "step.py"), *timing, f"--json={runs / 'step.json'}"]),
    } | ({"airbench": (110, [options.peer_python, options.airbench])} if options.airbench else {})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--out", type=Path, default=Path("runs/accelerator"))
    parser.add_argument("--data-dir", help="CIFAR-10's binary release")
    parser.add_argument("--peer-python", default=sys.executable, help="the interpreter that has PyTorch")
    parser.add_argument("--airbench", metavar="SCRIPT", help="a copy of airbench with its data, to run on this card")
    parser.add_argument("--skip", nargs="+", default=[], metavar="STAGE", help="check, paper, cold, warm or step")
    parser.add_argument("--smoke", action="store_true")
    parser.add_argument("--check", metavar="MODEL", help="run the numerical check alone")
    options, results = parser.parse_args(), {}
    if options.check:
        return check(options.check)
    options.out.mkdir(parents=True, exist_ok=True)
    path = os.pathsep.join(filter(None, [str(TOOLS.parent.resolve()), os.environ.get("PYTHONPATH")]))
    with tempfile.TemporaryDirectory() as scratch:
        runs, environment = (
            Path(scratch),
            os.environ | {"PYTHONPATH": path, "NMAX_CACHE": scratch, "PYTHONUNBUFFERED": "1"},
        )
        for name, (limit, arguments) in stages(options, runs).items():
            if name in options.skip:
                continue
            print(f"== {name}", flush=True)
            started = time.monotonic()
            process = subprocess.Popen(arguments, env=environment, start_new_session=True)
            try:
                process.wait(limit)
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)
            written = [file for file in (runs / name / "summary.json", runs / f"{name}.json") if file.exists()]
            results[name] = {"status": process.wait(), "seconds": round(time.monotonic() - started, 1)}
            results[name]["result"] = json.loads(written[0].read_text()) if written else None
            (options.out / "suite.json").write_text(json.dumps(results, indent=1))
    failed = [name for name, result in results.items() if result["status"]]
    return sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
