"""The data sets of the five papers, each read as its publisher ships it, and the offline digits."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from nmax.data.listing import Listing
from nmax.data.sources import archives, arrays, download
from nmax.data.sources.evidence import Place
from nmax.system.errors import require

CIFAR_CLASSES = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")
CIFAR_FILES = {"train": [f"data_batch_{i}.bin" for i in range(1, 6)], "test": ["test_batch.bin"]}
CIFAR_RECORD = 1 + 3 * 32 * 32


@dataclass(frozen=True)
class Release:
    """Where a data set comes from. `names` matches its folders and archives, so that a parent folder can be given."""

    names: str
    tfds: str = ""
    archive: str = ""
    kaggle: str = ""


RELEASES = {
    "cifar10": Release(r"cifar-10-(batches-bin|binary)", "cifar10", "cifar-10-binary.tar.gz"),
    "flowers": Release(r"flower_photos", "tf_flowers", "flower_photos.tgz"),
    "cats_dogs": Release(r"kagglecatsanddogs|dogs.vs.cats|petimages", "cats_vs_dogs", "kagglecatsanddogs_5340.zip"),
    "intel": Release(r"intel", kaggle="puneet6060/intel-image-classification"),
    "sports": Release(r"(100.)?sports", kaggle="gpiosenka/sports-classification"),
}


def locate(name: str, data_dir: str | None, encoding: str | None = None) -> Listing | Place:
    """The folder of the built-in set `name`, or its arrays. Nothing is downloaded when `data_dir` is given."""
    if name == "digits":
        require(data_dir is None, "The digits come with scikit-learn. Leave out --data-dir.")
        return _digits()
    release = RELEASES[name]
    require(
        data_dir or release.tfds,
        f"The {name} data set needs a Kaggle account. Download https://www.kaggle.com/datasets/{release.kaggle} "
        f"(or run: kaggle datasets download {release.kaggle}), and give the zip or its folder with --data-dir.",
    )
    path = Path(data_dir).expanduser() if data_dir else download.fetch(release.tfds, release.archive)
    require(path.is_dir() or archives.is_archive(path), f"--data-dir {path} is no folder, zip or tar file. Check it.")
    path = _inside(path, release.names) or path
    root = archives.unpack(path, encoding) if path.is_file() else path
    if name == "cifar10":
        return _cifar10(_inside(root, release.names) or root, path)
    if not (root / "train").is_dir() and archives.is_archive(root / "train.zip"):  # Kaggle nests its zips.
        root = archives.unpack(root / "train.zip", encoding)
    return Place(root, str(path), tolerant=True)


def _inside(folder: Path, names: str) -> Path | None:
    """The release within `folder`, unpacked for choice."""
    found = [path for path in folder.iterdir() if re.match(names, path.name.lower())] if folder.is_dir() else []
    found = [path for path in found if path.is_dir() or archives.is_archive(path)]
    return min(found, key=lambda path: (path.is_file(), path.name), default=None)


def _digits() -> Listing:
    from sklearn.datasets import load_digits

    digits = load_digits()
    return arrays.read((digits.images / 16, digits.target))


def _cifar10(folder: Path, shown: Path) -> Listing:
    def records(name: str) -> np.ndarray:
        require(
            (folder / name).is_file(),
            f"{shown} has no {name}. Give CIFAR-10's binary release, cifar-10-binary.tar.gz or its folder.",
        )
        content = np.fromfile(folder / name, np.uint8)
        require(
            content.size and content.size % CIFAR_RECORD == 0 and content[::CIFAR_RECORD].max() < len(CIFAR_CLASSES),
            f"{name} in {shown} is damaged. Download cifar-10-binary.tar.gz again.",
        )
        return content.reshape(-1, CIFAR_RECORD)

    splits = {split: np.concatenate([records(name) for name in names]) for split, names in CIFAR_FILES.items()}
    pairs = {
        split: (np.ascontiguousarray(rows[:, 1:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)), rows[:, 0])
        for split, rows in splits.items()
    }
    return arrays.read(pairs, CIFAR_CLASSES)
