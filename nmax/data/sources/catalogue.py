"""Any image classification set of tfds, as `tfds:NAME`.

Most builders need TensorFlow, which would take the accelerator's memory. So a child process, which is this module run
as a program, prepares the set and writes its images into the cache as files.
"""

import importlib.util
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

from nmax.data.listing import SPLITS, Item, Listing, split_named
from nmax.system import cache, console, storage
from nmax.system.errors import UserError, first_line, require

PREFIX = "tfds:"
INDEX = "index.json"
FAILURE = "failure.txt"
CHILD_ENVIRONMENT = {
    "CUDA_VISIBLE_DEVICES": "-1",
    "JAX_PLATFORMS": "cpu",
    "TF_CPP_MIN_LOG_LEVEL": "3",
    "EPATH_USE_TF": "0",
    "NO_GCE_CHECK": "true",
}


def read(name: str, manual_dir: str | None) -> Listing:
    """List the set called `name`. tfds looks for hand-downloaded files in `manual_dir`."""
    require(
        re.fullmatch(r"\w+(/[\w.-]+)?(:[\d.*]+)?", name),
        f"{name!r} is not a name from the tfds catalogue. Use one such as tfds:fashion_mnist, with no namespace.",
    )
    with cache.entry("tfds", re.sub(r"\W", "-", name)) as folder:
        if not (folder / INDEX).exists():
            require(
                importlib.util.find_spec("array_record"),
                f"{PREFIX}{name} needs the package array-record, which has no build for Windows. Elsewhere, run: "
                "pip install array-record. Or download the set yourself, and give its folder.",
            )
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            console.say(f"Preparing {name} with tfds. This is done once.")
            command = [sys.executable, "-m", __name__, name, str(folder), manual_dir or ""]
            status = subprocess.run(command, env=os.environ | CHILD_ENVIRONMENT, check=False).returncode
            if status:
                failure = folder / FAILURE
                cause = failure.read_text("utf-8") if failure.exists() else f"it stopped with status {status}"
                shutil.rmtree(folder)
                raise UserError(f"tfds could not prepare {name}: {cause}.")
    index = json.loads((folder / INDEX).read_text("utf-8"))
    items = [Item(*item) for item in index["items"]]
    reading = "Labels and splits from tfds."
    return Listing(str(folder), PREFIX + name, items, class_names=index["class_names"], reading=reading, tolerant=True)


def _offline_tfds() -> Any:
    """tfds, with its look-ups in Google's buckets turned off. The switches are global, so only the child calls this."""
    import tensorflow_datasets as tfds

    require(hasattr(tfds, "builder"), "tfds failed to load. Upgrade protobuf: pip install 'protobuf>=6.31.1'")
    from tensorflow_datasets.core import visibility
    from tensorflow_datasets.core.utils import gcs_utils

    if not sys.stderr.isatty():
        tfds.disable_progress_bar()  # Its bars fill a log with control codes.
    gcs_utils._is_gcs_disabled = True
    visibility.set_availables([visibility.DatasetType.TFDS_PUBLIC])
    return tfds


def _write_images(name: str, folder: Path, manual_dir: str) -> None:
    tfds = _offline_tfds()
    builder = tfds.builder(name, data_dir=folder / "prepared", file_format="array_record")
    features = builder.info.features
    images = [key for key in features if isinstance(features[key], tfds.features.Image)]
    labels = [key for key in features if isinstance(features[key], tfds.features.ClassLabel)]
    image, label = builder.info.supervised_keys or ("image", "label")
    require(image in images and label in labels, "it is not an image classification set. Choose one that is")
    builder.download_and_prepare(
        download_config=tfds.download.DownloadConfig(try_download_gcs=False, manual_dir=manual_dir or None)
    )

    items, names = [], features[label].names
    for split in builder.info.splits:
        if (role := split_named(split)) not in SPLITS:
            continue
        (folder / split).mkdir()
        source = builder.as_data_source(split, decoders={image: tfds.decode.SkipDecoding()})
        require(len(source) == builder.info.splits[split].num_examples, f"its {split} split is incomplete. Try again")
        for i, example in enumerate(source):
            if example[label] >= 0:  # A hidden test label is -1.
                (folder / split / str(i)).write_bytes(example[image])
                items.append((f"{split}/{i}", names[example[label]], role))
    shutil.rmtree(folder / "prepared")
    storage.write_json(folder / INDEX, {"class_names": names, "items": items})


if __name__ == "__main__":
    try:
        _write_images(sys.argv[1], Path(sys.argv[2]), sys.argv[3])
    except Exception as error:  # A builder can raise anything.
        hint = '. It needs TensorFlow: install nmax with the extra "tfds"' if isinstance(error, ImportError) else ""
        storage.write(Path(sys.argv[2]) / FAILURE, first_line(error) + hint)
        sys.exit(1)
