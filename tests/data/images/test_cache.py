import os
from pathlib import Path

import numpy as np
import pytest

from nmax.data import unlabelled
from nmax.data.images import cache, neighbours
from nmax.data.images.framing import Framing
from nmax.system import cache as bounded
from nmax.system import storage
from tests.data.images.fixtures import bars, deep_png, listing, loaded, picture, write


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("NMAX_CACHE", str(tmp_path / "cache"))
    return write("d", {f"{'ab'[i // 5]}/{i}.png": picture(i) for i in range(10)})


def counted(monkeypatch, module, name):
    calls, function = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *arguments: calls.append(1) or function(*arguments))
    return calls


def test_the_cache_is_used_until_a_file_or_the_cache_changes(root, monkeypatch):
    def pixels():
        return loaded(root).decoded.pixels[np.arange(10)]

    builds = counted(monkeypatch, cache, "_build")
    stamps, first = {path: storage.stamp(path) for path in root.rglob("*")}, pixels()
    assert (pixels() == first).all()
    assert len(builds) == 1
    for file in sorted(Path("cache/pixels").glob("*/*")):
        file.write_bytes(bytes(file.stat().st_size))
        assert (pixels() == first).all()
    assert len(builds) == 3
    assert stamps == {path: storage.stamp(path) for path in root.rglob("*")}

    picture("new").save(changed := root / "a/0.png")
    os.utime(changed, ns=(stamps[changed][1],) * 2)
    assert (pixels() != first).any((1, 2, 3)).tolist() == [True] + [False] * 9


def test_the_cache_is_bounded_and_a_run_keeps_its_pixels(root, monkeypatch):
    monkeypatch.setenv("NMAX_CACHE_GB", "0")
    running = loaded(root).decoded.pixels
    before = running[np.arange(10)]
    loaded(root, side=12)
    assert len(bounded.entries("pixels")) == 1
    assert (running[np.arange(10)] == before).all()


def test_many_arrays_are_searched_once(root, monkeypatch):
    monkeypatch.setattr(cache, "WORTH_CACHING", 5)
    searches, source = counted(monkeypatch, neighbours, "links"), (np.stack([bars(i) for i in range(8)]), [0, 1] * 4)
    assert loaded(source).fingerprint() == loaded(source, side=12).fingerprint()
    assert len(searches) == 1


def test_prediction_and_arrays_need_no_cache(root, monkeypatch):
    monkeypatch.setenv("NMAX_CACHE", str(root / "a/0.png"))
    monkeypatch.setattr(cache, "WORTH_CACHING", 5)
    assert len(list(unlabelled.read([root, root / "a/1.png"], Framing(8), False))) == 11
    assert sum(loaded((np.stack([bars(i) for i in range(8)]), [0, 1] * 4)).counts.values()) == 8


def test_signatures_do_not_depend_on_the_framing(root):
    deep = deep_png(np.uint16(4095 * np.dstack([bars(0)] * 3)))
    write(root, {"a/large.jpg": picture(0, (900, 700)), "a/small.jpg": picture(1, (300, 200)), "a/deep.png": deep})
    framings = Framing(8), Framing(150, "pad", "bicubic", windows=(), ground=0)
    assert np.array_equal(*(cache.load(listing(root), framing).signatures for framing in framings))
