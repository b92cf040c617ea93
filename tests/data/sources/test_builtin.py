import hashlib
import inspect
import os
import shutil
import sys
import time
import zipfile

import numpy as np
import pytest

from nmax import UserError
from nmax.data.sources import arrays, builtin, download
from tests.helpers import contents, put, surveyed, tinted


@pytest.fixture(autouse=True)
def _own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("NMAX_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def cifar(tmp_path):
    """A small release, packed, and its first training image."""
    (folder := tmp_path / "release/cifar-10-batches-bin").mkdir(parents=True)
    images = np.random.default_rng(0).integers(0, 256, (6, 20, 32, 32, 3), np.uint8)
    for name, batch in zip([*(f"data_batch_{i}" for i in range(1, 6)), "test_batch"], images, strict=True):
        records = (
            bytes([i % 10]) + b"".join(image[..., c].tobytes() for c in range(3)) for i, image in enumerate(batch)
        )
        (folder / f"{name}.bin").write_bytes(b"".join(records))
    return shutil.make_archive(tmp_path / "packed/cifar-10-binary", "gztar", folder.parent), images[0, 0]


def serve(monkeypatch, url, content):
    tfds = download.offline_tfds()
    info = tfds.download.checksums.UrlInfo(
        tfds.core.utils.Size(len(content)), hashlib.sha256(content).hexdigest(), None
    )
    monkeypatch.setattr(download, "locate", lambda name: (url, info))


def test_cifar10_packed_or_not(cifar):
    archive, first = cifar
    for place in (archive, "packed", "release", "release/cifar-10-batches-bin"):
        data = surveyed("cifar10", data_dir=place, size=32)
        assert data.counts == {"train": 100, "val": 10, "test": 10}
        assert (data.decoded.pixels[0] == first).all()
        assert data.class_names[data.labels[3]] == "cat"
    assert surveyed("cifar10", data_dir=archive, val_fraction=0).counts == {"train": 100, "val": 0, "test": 20}
    assert surveyed("cifar10", data_dir=archive, preset="huang", size=16).counts == {"train": 90, "val": 10, "test": 20}
    os.truncate("release/cifar-10-batches-bin/test_batch.bin", 5000)
    with pytest.raises(UserError, match=r"test_batch.bin .* damaged"):
        surveyed("cifar10", data_dir="release")


@pytest.mark.core
def test_a_download_is_verified_and_nothing_partial_is_kept(cifar, server, monkeypatch, tmp_path):
    folder, address = server
    with open(cifar[0], "rb") as file:
        content = file.read()
    serve(monkeypatch, f"{address}/cifar.tar.gz", content)
    for wrong in (None, b"<html>Sign in</html>", content[:-100]):
        if wrong:
            (folder / "cifar.tar.gz").write_bytes(wrong)
        with pytest.raises(UserError, match="checksum.*--data-dir" if wrong else "404.*--data-dir"):
            builtin.read("cifar10", None)
        assert {path.suffix for path in (tmp_path / "cache/downloads").iterdir()} <= {".lock"}
    (folder / "cifar.tar.gz").write_bytes(content)
    assert len(builtin.read("cifar10", None).items) == 120
    (folder / "cifar.tar.gz").unlink()
    assert len(builtin.read("cifar10", None).items) == 120
    assert "tensorflow" not in sys.modules


def test_a_download_shows_its_progress_in_plain_lines(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("nmax.system.console.LOG_SECONDS", 0)
    (tmp_path / "archive.tmp.1").mkdir()
    (tmp_path / "archive.tmp.1/part").write_bytes(bytes(1 << 20))
    with download._watched(tmp_path, 4 << 20):
        while not (shown := capsys.readouterr().out):
            time.sleep(0.05)
    assert shown.splitlines()[0] == "Downloading 25%  1 of 4 MiB"


@pytest.mark.core
def test_tfds_knows_every_release_and_still_has_its_switch():
    for release in builtin.RELEASES.values():
        if release.tfds:
            url, info = download.locate(release.tfds)
            assert url.endswith(release.archive)
            assert len(info.checksum) == 64
    from tensorflow_datasets.core.utils import gcs_utils

    assert "if _is_gcs_disabled" in inspect.getsource(gcs_utils)


def test_intels_doubled_folders(tmp_path):
    names = [
        f"seg_{split}/seg_{split}/{label}/{i}.jpg" for split in ("train", "test") for label in "ab" for i in range(10)
    ]
    data = surveyed("intel", data_dir=str(put(tmp_path / "d", *names, "seg_pred/seg_pred/1.jpg")))
    assert (data.counts, data.class_names) == ({"train": 18, "val": 2, "test": 20}, ["a", "b"])
    assert data.listing.unlabelled == ["seg_pred/seg_pred/1.jpg"]


def test_kaggles_nested_zip_of_flat_names_with_a_broken_file(tmp_path):
    root = put(tmp_path / "d", *(f"train/{label}.{i}.jpg" for label in ("cat", "dog") for i in range(10)))
    (root / "train/cat.666.jpg").touch()
    with zipfile.ZipFile("dogs-vs-cats.zip", "w") as outer:
        outer.write(shutil.make_archive("train", "zip", root), "train.zip")
    data = surveyed("cats_dogs", data_dir="dogs-vs-cats.zip")
    data.require_readable(skip=False)
    assert (data.counts, len(data.problems)) == ({"train": 16, "val": 2, "test": 2}, 1)
    assert all(path.startswith(f"train/{label}.") for path, (label, _) in contents(data).items())


@pytest.mark.parametrize("name", ["intel", "sports"])
def test_a_missing_kaggle_set_says_what_to_download(name):
    with pytest.raises(UserError, match=r"kaggle.com/datasets/\w+/.*--data-dir"):
        surveyed(name)


def test_a_folder_that_shares_a_built_in_name_is_not_guessed_at(photos):
    photos.rename("flowers")
    with pytest.raises(UserError, match=r"\./flowers"):
        surveyed("flowers")
    assert surveyed("./flowers").class_names == ["blue", "green", "red"]


BUILDER = """
import sys
if "nmax.data.sources.catalogue" in sys.orig_argv:
    import pathlib
    from nmax.data.sources.download import offline_tfds
    tfds = offline_tfds()

    class Tints(tfds.core.GeneratorBasedBuilder):
        VERSION = tfds.core.Version("1.0.0")

        def _info(self):
            features = {{"image": tfds.features.Image(), "label": tfds.features.ClassLabel(names=["z/top", "a"])}}
            return self.dataset_info_from_configs(features=tfds.features.FeaturesDict(features))

        def _split_generators(self, manager):
            return {{split: self._generate_examples(split) for split in ("train", "test")}}

        def _generate_examples(self, split):
            for i, path in enumerate(sorted(pathlib.Path({root!r}, split).iterdir())):
                yield i, {{"image": path, "label": i % 2}}
"""


@pytest.mark.skipif(sys.platform != "linux", reason="tfds brings array_record on Linux alone")
def test_any_set_of_the_tfds_catalogue(tmp_path, monkeypatch):
    root = put(tmp_path / "d", *(f"train/{i}.png" for i in range(120)), "test/0.png", "test/1.png")
    (tmp_path / "sitecustomize.py").write_text(BUILDER.format(root=str(root)))
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    data = surveyed("tfds:tints")
    assert (data.class_names, data.counts) == (["z/top", "a"], {"train": 102, "val": 18, "test": 2})
    with pytest.raises(UserError, match="namespace"):
        surveyed("tfds:huggingface:mnist")


def test_arrays_of_any_usual_kind():
    images, labels = tinted()
    expected = surveyed((images, labels + 1))
    assert expected.class_names == ["1", "2", "3"]
    for pair in ((images / 255, labels + 1.0), (list(images.astype(int)), (labels + 1).astype(str)[:, None])):
        assert surveyed(pair).fingerprint() == expected.fingerprint()
    assert (
        surveyed({"train": (images[:40, ..., 0], labels[:40]), "test": (images[40:, ..., 0], labels[40:])}).counts[
            "test"
        ]
        == 20
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x, y: (x.astype(float), y), r"must lie in \[0, 1\]"),
        (lambda x, y: (x * np.nan, y), "must lie in"),
        (lambda x, y: (x.transpose(0, 3, 1, 2), y), "channels last"),
        (lambda x, y: (x, y[1:]), "one label each"),
        (lambda x, y: (x, np.eye(3)[y]), "one-hot"),
        (lambda x, y: (x, y + 0.5), "whole numbers"),
    ],
)
def test_bad_arrays(change, message):
    with pytest.raises(UserError, match=message):
        arrays.read(change(*tinted()))
