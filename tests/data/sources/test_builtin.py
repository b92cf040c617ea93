import importlib.util
import os
import shutil
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

from nmax import UserError
from nmax.config.specs import SourceSpec
from nmax.data import sources
from nmax.data.sources import arrays
from tests.data.sources.made import counts, labels, read, touch
from tests.helpers import put, tinted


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


def test_cifar10_packed_or_not(cifar):
    archive, first = cifar
    for place in (archive, "packed", "release", "release/cifar-10-batches-bin"):
        listing = read("cifar10", data_dir=str(place))
        assert counts("cifar10", data_dir=str(place)) == {"train": 100, "test": 20}
        assert (listing.arrays[0] == first).all()
        assert listing.items[3].label == "cat"
    assert sources.every_image("cifar10", SourceSpec(data_dir="release")).items == listing.items
    os.truncate("release/cifar-10-batches-bin/test_batch.bin", 5000)
    with pytest.raises(UserError, match=r"test_batch.bin .* damaged"):
        read("cifar10", data_dir="release")


@pytest.mark.core
def test_tfds_still_has_the_switch_that_keeps_it_offline():
    package = Path(importlib.util.find_spec("tensorflow_datasets").origin).parent
    assert "if _is_gcs_disabled" in (package / "core/utils/gcs_utils.py").read_text("utf-8")


def test_intels_doubled_folders():
    touch(f"d/seg_{split}/seg_{split}/{label}/1.jpg" for split in ("train", "test") for label in "ab")
    touch(["d/seg_pred/seg_pred/1.jpg"])
    assert counts("intel", data_dir="d") == {"train": 2, "test": 2}
    assert read("intel", data_dir="d").unlabelled == ["seg_pred/seg_pred/1.jpg"]


def test_kaggles_nested_zip_of_flat_names():
    expected = {f"train/{label}.{i}.jpg": label for label in ("cat", "dog") for i in range(3)}
    touch(f"d/{path}" for path in expected)
    with zipfile.ZipFile("dogs-vs-cats.zip", "w") as outer:
        outer.write(shutil.make_archive("train", "zip", "d"), "train.zip")
    assert labels("cats_dogs", data_dir="dogs-vs-cats.zip") == expected
    assert read("cats_dogs", data_dir="dogs-vs-cats.zip").tolerant


@pytest.mark.parametrize("name", ["intel", "sports"])
def test_a_missing_kaggle_set_says_what_to_download(name):
    with pytest.raises(UserError, match=r"kaggle.com/datasets/\w+/.*--data-dir"):
        read(name)


def test_a_folder_that_shares_a_built_in_name_is_not_guessed_at(photos):
    photos.rename("flowers")
    with pytest.raises(UserError, match=r"\./flowers"):
        read("flowers")
    assert set(labels("./flowers").values()) == {"blue", "green", "red"}


def test_the_tfds_catalogue_says_what_it_lacks(monkeypatch):
    monkeypatch.setitem(sys.modules, "array_record", None)
    with pytest.raises(UserError, match="pip install array-record"):
        read("tfds:tints")


BUILDER = """
import sys
if "nmax.data.sources.catalogue" in sys.orig_argv:
    import pathlib
    import tensorflow_datasets as tfds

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
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    environment = dict(os.environ)
    assert (read("tfds:tints").class_names, counts("tfds:tints")) == (["z/top", "a"], {"train": 120, "test": 2})
    assert os.environ == environment
    with pytest.raises(UserError, match="namespace"):
        read("tfds:huggingface:mnist")


def test_arrays_of_any_usual_kind():
    images, classes = tinted()
    expected = read((images, classes + 1))
    assert {item.label for item in expected.items} == {"1", "2", "3"}
    for pair in ((images / 255, classes + 1.0), (list(images.astype(int)), (classes + 1).astype(str)[:, None])):
        assert read(pair).items == expected.items
        assert (read(pair).arrays == expected.arrays).all()
    grey = images[..., 0]
    assert counts({"train": (grey[:40], classes[:40]), "test": (grey[40:], classes[40:])}) == {"train": 40, "test": 20}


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
