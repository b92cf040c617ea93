import os
import signal
import time
from pathlib import Path

import pytest

from nmax.system import cache, storage
from tests.helpers import command, picture, python, spawn

COMPILE = """
import jax, warnings
from nmax.system import programs
warnings.simplefilter("error")
programs.keep()
print(jax.jit(lambda x: x * 3)(2))
"""


@pytest.fixture(autouse=True)
def _own_cache(tmp_path, monkeypatch, run):
    monkeypatch.setenv("NMAX_CACHE", str(tmp_path / "cache"))


def use(name):
    with cache.entry("pixels", name) as path:
        if not path.exists():
            path.write_bytes(bytes(1000))
    time.sleep(0.02)


def held():
    return sorted(entry.path.name for entry in cache.entries("pixels"))


def test_what_has_gone_unused_for_longest_makes_room(monkeypatch):
    monkeypatch.setenv("NMAX_CACHE_GB", "0.0000025")
    for name in "abac":
        use(name)
    assert held() == ["a", "c"]
    with storage.locked(cache.folder("pixels") / "a.lock"):  # Another command is reading it.
        use("d")
    assert held() == ["a", "d"]


def test_the_command_shows_and_clears_only_what_is_nmaxs(photos, capsys):
    assert command("inspect", photos) == 0
    Path("cache/thesis.tex").write_text("mine")
    assert (command("cache"), len(held())) == (0, 1)
    assert "decoded images 1 " in " ".join(capsys.readouterr().out.split())
    assert (command("cache", "--clear"), held(), Path("cache/thesis.tex").read_text()) == (0, [], "mine")


@pytest.mark.core
def test_a_compiled_program_that_was_cut_short_is_made_again():
    """It rests on `jax._src.compilation_cache.decompress_executable`, which JAX may move or change."""
    python("-c", COMPILE)
    (file,) = Path("cache").rglob("*lambda*-cache")
    stamp = storage.stamp(file)
    assert (python("-c", COMPILE).split(), storage.stamp(file)) == (["6"], stamp)
    os.truncate(file, stamp[0] // 2)
    assert python("-c", COMPILE).split() == ["6"]
    assert file.stat().st_size > 0.9 * stamp[0]


def test_predict_needs_no_cache(run):
    picture(0, channel=0).save("a.png")
    output = python("-m", "nmax", "predict", run.path, "a.png", "--csv=a.csv", NMAX_CACHE="a.png/cache")
    assert output == "Wrote 1 predictions to a.csv.\n"


def test_ctrl_c_during_start_up_ends_quietly():
    process = spawn("-X", "importtime", "-m", "nmax", "train", "digits")
    assert any("jaxlib" in line for line in process.stdout)
    process.send_signal(signal.SIGINT)
    output = process.communicate(timeout=60)[0]
    assert (process.returncode, "Traceback" in output, output.endswith("nmax: Stopped.\n")) == (130, False, True)
