import io
import os
import shutil
import tarfile
import zipfile
from pathlib import Path

import pytest

from nmax import UserError
from nmax.data.sources import archives
from nmax.system import cache
from tests.data.sources.made import labels, read


def zipped(names, encoding):
    """A zip whose names do not say how they are encoded, as Windows and macOS write them."""
    encoded = {str(i).rjust(len(name.encode(encoding)), "X"): name.encode(encoding) for i, name in enumerate(names)}
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for placeholder in encoded:
            archive.writestr(f"{placeholder}/1.png", b"")
    data = content.getvalue()
    for placeholder, name in encoded.items():
        data = data.replace(f"{placeholder}/".encode(), name + b"/")
    for start, before in ((b"PK\3\4", 6), (b"PK\1\2", 8)):
        head, *records = data.split(start)
        data = start.join([head, *(record[: before - 4] + bytes(2) + record[before - 2 :] for record in records)])
    Path("names.zip").write_bytes(data)
    return "names.zip"


@pytest.mark.parametrize("format", ["zip", "gztar"])
def test_an_archive_reads_like_its_folder(photos, format):
    archive = shutil.make_archive("packed", format, photos)
    assert read(archive).items == read(photos).items
    assert len(cache.entries("unpacked")) == 1
    os.truncate(archive, os.path.getsize(archive) - 6)
    with pytest.raises(UserError, match="damaged"):
        read(archive)


def test_zip_names_stay_inside():
    with zipfile.ZipFile("names.zip", "w") as archive:
        archive.writestr("a/1.png", b"")
        archive.writestr("../../b\\2.png", b"")
    assert labels("names.zip") == {"a/1.png": "a", "b/2.png": "b"}


@pytest.mark.parametrize(("names", "encoding"), [({"猫", "犬"}, "utf-8"), ({"Möwe", "Krähe"}, "cp850")])
def test_common_zip_names_need_no_flag(names, encoding):
    assert set(labels(zipped(sorted(names), encoding)).values()) == names


def test_other_zip_names_need_the_flag_and_never_merge():
    names = ["表紙", "表札", "椅子"]  # The second byte of 表 is that of a backslash.
    with pytest.raises(UserError, match=r"in doubt.*--encoding"):
        read(zipped(names, "cp932"))
    assert set(labels("names.zip", encoding="cp932").values()) == set(names)
    assert set(labels("names.zip", encoding="gbk").values()) == {name.encode("cp932").decode("gbk") for name in names}


def test_tar_names_take_the_flag():
    with tarfile.open("names.tar", "w", format=tarfile.GNU_FORMAT, encoding="cp1251") as archive:
        for name in ("утка/1.png", "гусь/1.png"):
            archive.addfile(tarfile.TarInfo(name))
    with pytest.raises(UserError, match="--encoding"):
        read("names.tar")
    assert set(labels("names.tar", encoding="cp1251").values()) == {"утка", "гусь"}


@pytest.mark.parametrize("format", ["zip", "tar"])
def test_an_archive_past_the_limit_is_refused(photos, monkeypatch, format):
    monkeypatch.setattr(archives, "MAX_BYTES", 1000)
    with pytest.raises(UserError, match="limit"):
        read(shutil.make_archive("packed", format, photos))


def test_the_flag_opens_a_zip_whose_names_wrongly_claim_to_be_utf8():
    with zipfile.ZipFile("names.zip", "w") as archive:
        for name in ("éé/1.png", "üü/1.png"):
            archive.writestr(name, b"")
    content = Path("names.zip").read_bytes().replace("éé".encode(), "表紙".encode("cp932"))
    Path("names.zip").write_bytes(content.replace("üü".encode(), "椅子".encode("cp932")))
    with pytest.raises(UserError, match=r"in doubt.*--encoding"):
        read("names.zip")
    assert set(labels("names.zip", encoding="cp932").values()) == {"表紙", "椅子"}
