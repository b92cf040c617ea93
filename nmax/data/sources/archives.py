"""Unpacks zip and tar archives into the cache, within limits."""

import mmap
import os
import re
import shutil
import tarfile
import zipfile
import zlib
from pathlib import Path
from typing import Any, BinaryIO

from nmax.data.sources import text
from nmax.system import cache, storage
from nmax.system.errors import UserError, first_line, require

SUFFIXES = (".zip", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz")
UTF8_FLAG = 0x800
HEADERS = {b"PK\x03\x04": (6, 26, 30), b"PK\x01\x02": (8, 28, 46)}
"""In a zip's two kinds of header: where the flags, the length of the name and the name lie."""
MAX_BYTES = 256 << 30
MAX_FILES = 5_000_000
MAX_RATIO = 200
"""Beyond its first GiB, an archive may grow at most this many times. Photos hardly grow at all."""


def is_archive(path: Path) -> bool:
    return path.is_file() and path.name.lower().endswith(SUFFIXES)


def unpack(archive: Path, encoding: str | None = None) -> Path:
    """The folder that holds the archive's files. It is made anew when the archive changes."""
    text.check_encoding(encoding)
    with cache.entry("unpacked", storage.digest(str(archive.resolve()), encoding)) as home:
        folder = home / storage.digest(storage.stamp(archive))
        if not folder.is_dir():
            shutil.rmtree(home, ignore_errors=True)
            partial = home / storage.PARTIAL
            partial.mkdir(parents=True)
            try:
                (_unzip if archive.suffix.lower() == ".zip" else _untar)(archive, partial, encoding)
                partial.rename(folder)
            except UnicodeDecodeError as error:
                raise UserError(
                    f"The encoding of the names in {archive} is in doubt: they are not {error.encoding}. "
                    "Give the right one with --encoding, or unpack it yourself and give the folder."
                ) from error
            except (zipfile.BadZipFile, tarfile.TarError, zlib.error, EOFError, RuntimeError, OSError) as error:
                if getattr(error, "errno", None):  # The fault is the disk's, not the archive's.
                    raise
                raise UserError(
                    f"{archive} is damaged or cannot be unpacked ({first_line(error)}). "
                    "Download it again, or unpack it yourself and give the folder."
                ) from error
            finally:
                shutil.rmtree(partial, ignore_errors=True)
    return folder


def _unzip(archive: Path, folder: Path, encoding: str | None) -> None:
    with archive.open("rb") as file, zipfile.ZipFile(_unflagged(file) if encoding else file) as opened:
        members = opened.infolist()
        _check_limits(archive, len(members), sum(member.file_size for member in members))
        # Only some names say that they are UTF-8. zipfile reads the rest as cp437, which keeps their bytes.
        unmarked = [
            m for m in members if not m.flag_bits & UTF8_FLAG and m.filename == m.orig_filename.replace(os.sep, "/")
        ]
        content = "\n".join(member.orig_filename for member in unmarked).encode("cp437")
        names = text.decode(content, encoding, f"The list of names in {archive}", western=text.ZIP_WESTERN)
        for member in unmarked:
            member.filename = member.orig_filename.encode("cp437").decode(names.encoding)
        if not names.sure:
            folders = (name for member in unmarked for name in re.split(r"[/\\]", member.filename)[:-1])
            text.require_legible(folders, names.encoding, str(archive))
        for member in members:
            member.filename = member.filename.replace("\\", "/")
            opened.extract(member, folder)


def _unflagged(file: BinaryIO) -> Any:
    """A zip in which no name claims to be UTF-8 when it is not, as some writers have it. zipfile would refuse those."""
    if not os.fstat(file.fileno()).st_size:
        return file
    content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)  # Changes stay in memory.
    for signature, (flags, length, name) in HEADERS.items():
        for at in [match.start() for match in re.finditer(signature, content)]:
            raw = content[at + name : at + name + int.from_bytes(content[at + length : at + length + 2], "little")]
            if raw.decode(errors="ignore").encode() != raw:
                content[at + flags + 1] &= ~(UTF8_FLAG >> 8)
    return content


def _untar(archive: Path, folder: Path, encoding: str | None) -> None:
    size = 0
    with tarfile.open(archive, encoding=encoding or "utf-8", errors="strict") as opened:
        for count, member in enumerate(opened, 1):
            size += member.size
            _check_limits(archive, count, size)
            opened.extract(member, folder, filter="data")
        while opened.fileobj and opened.fileobj.read(1 << 20):  # The checksum is at the very end.
            size += 1 << 20
            _check_limits(archive, 0, size)


def _check_limits(archive: Path, files: int, size: int) -> None:
    limit = min(MAX_BYTES, (1 << 30) + MAX_RATIO * archive.stat().st_size)
    require(
        files <= MAX_FILES and size <= limit,
        f"{archive} unpacks to more than the limit of {limit / 2**30:.1f} GiB or {MAX_FILES:,} files. "
        "If you trust it, unpack it yourself and give the folder.",
    )
