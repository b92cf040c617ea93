import os

os.environ.update(JAX_PLATFORMS="cpu", HF_HUB_OFFLINE="1", NO_GCE_CHECK="true", NO_PROXY="127.0.0.1", COLUMNS="200")
# The tests compile far more than they compute.
os.environ["XLA_FLAGS"] = "--xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes=true"
os.environ["XLA_FLAGS"] += " --xla_cpu_parallel_codegen_split_count=1"

import functools
import gc
import http.server
import signal
import threading

import jax
import pytest
from hypothesis import settings

import nmax
from nmax.models import cost
from nmax.models.zoo import convnext, densenet, mobile, shufflenet, xception
from tests.helpers import QUICK, make_photos

signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell has its background jobs ignore it.
jax.config.update("jax_numpy_rank_promotion", "raise")
gc.set_threshold(100_000)  # JAX keeps millions of objects, which each full collection visits.
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _cache(tmp_path_factory):
    base = tmp_path_factory.getbasetemp()
    os.environ["NMAX_CACHE"] = str((base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "cache")


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def _thawed():
    gc.unfreeze()  # The command line freezes what it finds, and Hypothesis then misses its own objects.


@pytest.fixture
def shallow(monkeypatch):
    """The deepest networks cut short, with every kind of layer that they have."""
    monkeypatch.setattr(densenet, "DEPTHS", (2, 2, 2, 2))
    monkeypatch.setattr(shufflenet, "DEPTHS", (2, 2, 2))
    monkeypatch.setattr(xception, "MIDDLE_BLOCKS", 2)
    monkeypatch.setattr(mobile, "EFFICIENTNET", tuple((*stage[:4], 2) for stage in mobile.EFFICIENTNET[:3]))
    monkeypatch.setattr(mobile, "MOBILENET", tuple((*stage[:3], stage[3][:2]) for stage in mobile.MOBILENET[:4]))
    monkeypatch.setattr(convnext, "STAGES", tuple((width, 2) for width, _ in convnext.STAGES))
    cost._network_shapes.cache_clear()
    yield
    cost._network_shapes.cache_clear()


@pytest.fixture
def photos(tmp_path):
    return make_photos(tmp_path / "photos")


@pytest.fixture(scope="session")
def run(tmp_path_factory, _cache):
    """A finished run on three classes, which tests must not change."""
    folder = tmp_path_factory.mktemp("shared")
    return nmax.train(make_photos(folder / "photos"), **QUICK | {"epochs": 12, "report": True}, out=folder / "run")


@pytest.fixture
def server(tmp_path):
    """A folder, and its address on loopback."""

    class Quiet(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *_):
            pass

    (folder := tmp_path / "served").mkdir()
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Quiet, directory=folder)) as serving:
        threading.Thread(target=serving.serve_forever, daemon=True).start()
        yield folder, f"http://127.0.0.1:{serving.server_port}"
        serving.shutdown()
