"""Verified downloads that resume. Addresses and checksums come from the catalogue of tfds, which is not imported."""

import hashlib
import importlib.metadata
from http import HTTPStatus
from pathlib import Path
from typing import NamedTuple

from nmax.system import cache, console, storage
from nmax.system.errors import UserError, first_line

TIMEOUT_SECONDS = 30
CHUNK = 1 << 16


class Archive(NamedTuple):
    url: str
    size: int
    sha256: str


def locate(name: str) -> Archive:
    """The one archive of a tfds data set."""
    package = Path(str(importlib.metadata.distribution("tensorflow-datasets").locate_file("tensorflow_datasets")))
    places = (package / "datasets" / name / "checksums.tsv", package / "url_checksums" / f"{name}.txt")
    url, size, sha256, *_ = next(filter(Path.exists, places)).read_text("utf-8").split()
    return Archive(url, int(size), sha256)


def fetch(name: str, file_name: str) -> Path:
    """The archive of the tfds data set `name`. It gets its name in the cache only once it is whole and verified."""
    with cache.entry("downloads", file_name) as path:
        if path.exists():
            return path
        import requests  # Every command would wait for it.

        archive, partial = locate(name), path.with_name(path.name + storage.PARTIAL)
        failed = f"Could not download {archive.url}"
        otherwise = f"get {file_name} some other way and give it with --data-dir."
        console.say(f"Downloading {archive.url} ({archive.size >> 20} MiB)")
        try:
            if storage.stamp(partial)[0] < archive.size:
                _continue(archive, partial)
        except requests.RequestException as error:
            raise UserError(f"{failed} ({first_line(error)}). Run this again to resume, or {otherwise}") from error
        with partial.open("rb") as file:
            sound = hashlib.file_digest(file, "sha256").hexdigest() == archive.sha256
        if not sound:
            partial.unlink()
            raise UserError(f"{failed} (its checksum is wrong). Try again, or {otherwise}")
        return partial.replace(path)


def _continue(archive: Archive, partial: Path) -> None:
    import requests

    done = storage.stamp(partial)[0]
    headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={done}-"} if done else {})
    with requests.get(archive.url, headers=headers, stream=True, timeout=TIMEOUT_SECONDS) as response:
        response.raise_for_status()
        resumed = response.status_code == HTTPStatus.PARTIAL_CONTENT
        with partial.open("ab" if resumed else "wb") as file, console.bar("Downloading", archive.size) as show:
            for chunk in response.iter_content(CHUNK):
                file.write(chunk)
                if file.tell() > archive.size:  # It is some other file, and may never end.
                    return
                show(file.tell(), f"{file.tell() >> 20} of {archive.size >> 20} MiB")
