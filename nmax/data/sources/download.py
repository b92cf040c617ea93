"""Verified downloads, through the catalogue and download manager of tfds. TensorFlow is never imported."""

import contextlib
import os
import shutil
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from nmax.system import cache, console, storage
from nmax.system.errors import UserError, first_line, require


def offline_tfds() -> Any:
    """tfds, with its look-ups in Google's buckets turned off."""
    os.environ.setdefault("EPATH_USE_TF", "0")
    os.environ.setdefault("NO_GCE_CHECK", "true")
    import tensorflow_datasets as tfds

    require(hasattr(tfds, "builder"), "tfds failed to load. Upgrade protobuf: pip install 'protobuf>=6.31.1'.")
    from tensorflow_datasets.core import visibility
    from tensorflow_datasets.core.utils import gcs_utils

    tfds.disable_progress_bar()  # Its bars fill a log with control codes.
    gcs_utils._is_gcs_disabled = True
    visibility.set_availables([visibility.DatasetType.TFDS_PUBLIC])
    return tfds


def locate(name: str) -> tuple[str, Any]:
    """The address of a tfds data set's one archive, with its size and checksum."""
    tfds = offline_tfds()
    builder = tfds.builder_cls(name)
    known = builder.url_infos or tfds.download.checksums.load_url_infos(
        tfds.core.tfds_path() / "url_checksums" / f"{name}.txt"
    )
    return next(iter(known.items()))


def fetch(name: str, file_name: str) -> Path:
    """The archive of the tfds data set `name`. Only a whole, verified file enters the cache."""
    archive = cache.folder("downloads") / file_name
    with storage.locked(archive.with_name(f"{name}.lock")):
        if archive.exists():
            return archive
        url, expected = locate(name)
        partial = archive.with_name(name + storage.PARTIAL)
        console.say(f"Downloading {url} ({expected.size})")
        try:
            manager = offline_tfds().download.DownloadManager(
                download_dir=partial, url_infos={url: expected}, force_checksums_validation=True
            )
            with _watched(partial, int(expected.size)):
                Path(manager.download(url)).replace(archive)
        except Exception as error:  # From tfds, requests or the disk.
            cause = "its checksum is wrong" if "checksum" in str(error) else first_line(error)
            raise UserError(
                f"Could not download {url} ({cause}). Get {file_name} some other way, and give it with --data-dir."
            ) from error
        finally:
            shutil.rmtree(partial, ignore_errors=True)
    return archive


@contextlib.contextmanager
def _watched(folder: Path, size: int) -> Iterator[None]:
    """Show the growth of the file that tfds is writing below `folder`."""

    def watch() -> None:
        while not done.wait(0.5):
            arrived = sum(storage.stamp(path)[0] for path in folder.glob("*.tmp.*/*"))
            show(arrived, f"{arrived >> 20} of {size >> 20} MiB")

    with console.bar("Downloading", size) as show:
        done, watcher = threading.Event(), threading.Thread(target=watch, daemon=True)
        watcher.start()
        try:
            yield
        finally:
            done.set()
            watcher.join()
