"""Several devices and several processes, all on this machine's CPU and on loopback."""

import runpy
import socket
import sys
import time
from pathlib import Path

import chex
import jax
import jax.export
import numpy as np
import pytest

import nmax
from nmax import models
from nmax.models import cost
from nmax.runs import plan
from nmax.system import devices
from nmax.training.step import Batch
from tests.helpers import ARCHITECTURES, QUICK, QUICK_FLAGS, ROOT, Tiny, command, history, python, spawn, tinted

# Adam scales rounding errors up to whole steps where a gradient is zero. This network has no such parameter.
MODEL = ["--model=speednet", "--width=0.125", "--size=12"]
TRAIN = ["-m", "nmax", "train", "photos", *QUICK_FLAGS, *MODEL, "--noise=0.05", "--checkpoint-minutes=0"]


def hosts(*arguments):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{free.getsockname()[1]}"
    shared = {"NMAX_COORDINATOR": address, "NMAX_PROCESSES": "2", "TPU_SKIP_MDS_QUERY": "1"}
    return [spawn(*TRAIN, "--distributed", *arguments, **shared, NMAX_RANK=str(rank)) for rank in (0, 1)]


def on_one(*arguments):
    assert command(*TRAIN[2:], *arguments) == 0


def on_eight(*arguments):
    assert "8 x cpu" in python(*TRAIN, *arguments, JAX_NUM_CPU_DEVICES="8")


def on_two_hosts(*arguments):
    processes = hosts(*arguments)
    leader, other = (process.communicate(timeout=300)[0] for process in processes)
    assert [process.returncode for process in processes] == [0, 0], leader + other
    assert "Test accuracy" in leader
    assert "Epoch" not in other


def assert_same_run(folder, expected):
    chex.assert_trees_all_close(nmax.load(folder).variables, nmax.load(expected).variables, atol=2e-5, rtol=1e-4)
    for ours, theirs in zip(history(folder), history(expected), strict=True):
        assert ours == pytest.approx(theirs, rel=1e-4)


@pytest.mark.core
def test_every_layout_gives_the_same_updates_and_resumes_the_others(photos):
    on_one("--epochs=6", "--out=reference")
    for epochs, layout in enumerate((on_two_hosts, on_one, on_eight, on_two_hosts, on_eight, on_one), 1):
        layout(f"--epochs={epochs}", "--out=relay")
    assert_same_run("relay", "reference")


def test_bfloat16_on_eight_devices_follows_float32_on_one(photos):
    on_one("--epochs=6", "--out=reference")
    on_eight("--epochs=6", "--precision=bfloat16", "--out=run")
    losses = [[line["train_loss"] for line in history(folder)] for folder in ("run", "reference")]
    assert losses[0] != losses[1]
    assert losses[0] == pytest.approx(losses[1], rel=0.03)


def test_a_batch_that_the_devices_do_not_divide(photos):
    process = spawn(*TRAIN, JAX_NUM_CPU_DEVICES="3")
    assert "Use --batch-size 9" in process.communicate()[0]
    assert process.returncode == 2


def test_a_lost_host_ends_the_run_with_its_work_intact(photos):
    leader, other = hosts("--epochs=100000", "--out=run")
    while leader.poll() is None and not (Path("run/metrics.jsonl").exists() and history("run")):
        time.sleep(0.05)
    other.kill()
    other.communicate()
    with leader:
        try:
            output, _ = leader.communicate(timeout=60)
        finally:
            leader.kill()
    assert leader.returncode == 2
    assert "Another host was lost" in output
    assert nmax.load("run").class_names == ["blue", "green", "red"]


def test_two_commands_share_one_cache(photos, tmp_path):
    processes = [spawn("-m", "nmax", "inspect", photos, NMAX_CACHE=str(tmp_path / "new")) for _ in range(2)]
    first, second = (process.communicate()[0] for process in processes)
    assert first == second
    assert "60 labelled images" in first


def test_an_accelerator_that_jax_does_not_use_is_pointed_out(monkeypatch):
    monkeypatch.delenv("JAX_PLATFORMS")
    monkeypatch.setattr(devices.glob, "glob", lambda pattern: ["/dev/nvidia0"] * ("nvidia" in pattern))
    assert "'cuda'" in devices.unused_accelerator()


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_every_models_step_lowers_for_accelerators(name, shallow):
    size = models.MODELS[name].min_size
    made = plan.for_run(tinted(), {"model": name, "size": size, "recipe": "paper", "precision": "float32"})
    trainer = made.trainer()
    state = trainer.state(cost.shapes(trainer.scorer.model, size), 0)
    batch = Batch(*tinted(2), np.zeros(2, bool), np.float32(0))
    text = jax.export.export(jax.jit(trainer.step), platforms=("tpu", "cuda"))(state, batch).mlir_module()
    products = [
        line for line in text.splitlines() if "stablehlo.convolution" in line or "stablehlo.dot_general" in line
    ]
    assert all("HIGHEST" in line and "bf16" not in line for line in products)
    assert "callback" not in text
    # The CPU's forms would show as products of patches, with no convolution.
    assert any("convolution" in line for line in products)
    dense = sum(leaf.ndim == 2 for leaf in jax.tree.leaves(state.params["backbone"]))
    assert (
        sum("dot_general" in line for line in products) <= 10 + 8 * dense
    )  # Resampling, the head, dense layers, attention.


@pytest.mark.core
def test_the_lowering_follows_the_target_and_not_this_machine():
    model = models.create("huang", 3, dtype="bfloat16")
    inputs = cost.shapes(model, 16), jax.ShapeDtypeStruct((2, 16, 16, 3), np.float32)
    for platform in ("cpu", "cuda", "tpu"):
        text = jax.export.export(jax.jit(model.apply), platforms=[platform])(*inputs).mlir_module()
        assert ("stablehlo.convolution" in text) == ("reduce_window" in text) == (platform != "cpu")
        assert ("optimization_barrier" in text) == (platform == "cpu")
        assert "bf16" in text


def test_nothing_compiles_after_the_first_epoch_or_for_another_seed():
    watch = runpy.run_path(str(ROOT / "tools/checks/steady.py"))["watch"]
    flags = QUICK | {"model": Tiny(), "epochs": 4, "batch_size": 7, "patience": 1}
    first, second = ([count for count, _ in watch(tinted(), **flags, seed=seed)] for seed in (0, 1))
    assert first == [first[0]] * 4 != [0] * 4
    assert second == [0] * 4


CONVOLUTION = """
import os, sys
os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: int(sys.argv[1])])
import jax.numpy as jnp
from nmax.system import devices
from nmax.ops import onednn, windows
from nmax.ops.compile import jit
x, kernel = jnp.ones((8, 16, 16, 32), jnp.bfloat16), jnp.ones((3, 3, 32, 32), jnp.bfloat16)
window = windows.Window.over(x, 3, 1, "SAME")
print(jit(lambda x, kernel: onednn.convolve(window, x, kernel), devices.mesh())(x, kernel).max())
"""


@pytest.mark.skipif(sys.platform != "linux", reason="It sets the cores of a process.")
def test_a_cache_of_programs_serves_more_threads_than_filled_it():
    cache = {"JAX_COMPILATION_CACHE_DIR": "programs", "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    for cores, threads in [(1, {}), (2, {}), (2, {"NPROC": "3"}), (2, {"NPROC": "3", "PJRT_NPROC": "4"})]:
        assert str(3 * 3 * 32) in python("-c", CONVOLUTION, cores, **cache, **threads).split()
    assert any(Path("programs").iterdir())


def test_the_coordinator_of_a_detected_cluster_listens_on_its_own_address_alone(monkeypatch):
    """It rests on `jax._src.clusters.ClusterEnv`, which JAX may move or change."""
    slurm = {
        "JOB_ID": "1",
        "STEP_NODELIST": "localhost",
        "NTASKS": "2",
        "PROCID": "0",
        "LOCALID": "0",
        "STEP_NUM_NODES": "1",
    }
    for name, value in slurm.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    monkeypatch.setenv("TPU_SKIP_MDS_QUERY", "1")
    calls = []
    monkeypatch.setattr(jax.distributed, "initialize", lambda address, **options: calls.append((address, options)))
    devices.join_hosts()
    ((address, options),) = calls
    assert address.startswith("localhost:")
    assert options == {"coordinator_bind_address": address}
