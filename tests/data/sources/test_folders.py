import os
import shutil
import unicodedata
import zipfile
from collections import Counter

import numpy as np
import pytest
from PIL import Image

from nmax import UserError
from nmax.data import audit
from nmax.data.images import cache
from nmax.data.sources import archives
from nmax.system import storage
from tests.helpers import command, contents, make_photos, picture, put, surveyed

WHOLE = {"val_fraction": 0, "test_fraction": 0}


def labels(source, **flags):
    return {path: label for path, (label, _) in contents(surveyed(source, **WHOLE | flags)).items()}


def found(data):
    return {finding.kind: finding for finding in audit.findings(data)}


def test_clutter_is_ignored_and_counted_and_images_are_known_by_content(tmp_path):
    root = put(
        tmp_path / "d", "cat/a.JPG", "cat/deep/er/b.tif", "dog/c.webp", ".ipynb_checkpoints/x.png", "__MACOSX/y.png"
    )
    picture(1).save(root / "dog/webp.jpg", "WEBP")
    picture(2).save(root / "dog/bare", "PNG")
    for name in ("cat/._a.jpg", "cat/Thumbs.db", "notes.txt", "dog/more.txt"):
        (root / name).write_text("clutter")
    (root / "model.h5").write_bytes(b"\x89HDF\r\n\x1a\n" + bytes(100))
    (root / "cat/loop").symlink_to(root)
    assert labels(root) == {"cat/a.JPG": "cat", "cat/deep/er/b.tif": "cat"} | dict.fromkeys(
        ("dog/c.webp", "dog/webp.jpg", "dog/bare"), "dog"
    )
    assert surveyed(root).listing.ignored == {"hidden": 3, ".txt": 2, ".db": 1, ".h5": 1}


def test_every_unreadable_image_is_named_before_training(photos, capsys):
    picture(0, (200, 200)).save(photos / "red/cut.jpg")
    os.truncate(photos / "red/cut.jpg", 1200)
    (photos / "red/page.jpg").write_text("<html>")
    (photos / "blue/empty.png").touch()
    (photos / "blue/gone.jpg").symlink_to("nowhere")
    assert command("train", photos, "--model", "icnn") == 2
    message = capsys.readouterr().err
    assert all(name in message for name in ("cut.jpg", "page.jpg", "empty.png", "gone.jpg", "--skip-unreadable"))
    assert not os.path.exists("runs")
    data = surveyed(photos)
    data.require_readable(skip=True)
    assert (sum(data.counts.values()), len(found(data)["unreadable"].cases)) == (60, 4)


@pytest.mark.parametrize(
    "names",
    [
        ("train", "val", "test"),
        ("TRAIN", "Valid", "Testing"),
        ("w/training_set", "w/validation", "w/seg_test/seg_test"),
    ],
)
def test_split_folders(tmp_path, names):
    root = put(tmp_path / "d", *(f"{split}/{label}/1.png" for split in names for label in "ab"))
    splits = dict(zip(names, ("train", "val", "test"), strict=True))
    assert contents(surveyed(root)) == {f"{name}/{c}/1.png": (c, split) for name, split in splits.items() for c in "ab"}


def test_a_class_may_be_called_train(tmp_path):
    assert set(labels(put(tmp_path / "d", "train/1.png", "car/1.png", "test/1.png")).values()) == {
        "train",
        "car",
        "test",
    }


def test_classes_match_by_name_however_they_are_spelled(tmp_path):
    decomposed = unicodedata.normalize("NFD", "café")
    root = put(
        tmp_path / "d", "train/a/1.png", "train/b/1.png", "train/café/1.png", "val/A/2.png", f"val/{decomposed}/2.png"
    )
    (root / "val/b").mkdir()
    data = surveyed(root)
    assert data.class_names == ["a", "b", "café"]
    assert data.labels[data.splits["val"]].tolist() == [0, 2]
    with pytest.raises(UserError, match=r"'z' \(1 images in val\)"):
        surveyed(put(root, "val/z/1.png"))


def test_numbers_sort_by_value(tmp_path):
    assert surveyed(put(tmp_path / "d", "10/a.png", "2/a.png", "1/a.png", "-1/a.png")).class_names == [
        "-1",
        "1",
        "2",
        "10",
    ]


def test_a_flat_validation_folder_is_refused(tmp_path):
    with pytest.raises(UserError, match=r"no class folders.*CSV"):
        surveyed(put(tmp_path / "d", "train/a/1.png", "train/b/1.png", "val/1.png"))


def test_a_photo_outside_the_classes_is_reported(photos):
    assert found(surveyed(put(photos, "stray.jpg")))["unlabelled"].cases == [str(photos / "stray.jpg")]


@pytest.mark.parametrize("format", ["zip", "gztar"])
def test_an_archive_reads_like_its_folder(photos, format):
    archive = shutil.make_archive("packed", format, photos.parent, photos.name)
    assert surveyed(archive).fingerprint() == surveyed(photos).fingerprint()
    os.truncate(archive, os.path.getsize(archive) - 6)
    with pytest.raises(UserError, match="damaged"):
        surveyed(archive)


def test_zip_names_stay_inside_and_keep_their_script(tmp_path):
    put(tmp_path, "1.png", "2.png")
    with zipfile.ZipFile("names.zip", "w") as archive:
        archive.write("1.png", "XXX/1.png")
        archive.writestr("../../b\\2.png", (tmp_path / "2.png").read_bytes())
    (tmp_path / "names.zip").write_bytes((tmp_path / "names.zip").read_bytes().replace(b"XXX/", "猫/".encode()))
    assert labels("names.zip") == {"猫/1.png": "猫", "b/2.png": "b"}


def test_an_archive_past_the_limit_is_refused(photos, monkeypatch):
    monkeypatch.setattr(archives, "MAX_BYTES", 1000)
    for format in ("zip", "tar"):
        with pytest.raises(UserError, match="limit"):
            surveyed(shutil.make_archive("packed", format, photos))


def test_the_cache_is_used_until_a_file_or_the_cache_changes(photos, monkeypatch, tmp_path):
    def pixels():
        return surveyed(photos).decoded.pixels[np.arange(60)]

    monkeypatch.setenv("NMAX_CACHE", str(tmp_path / "cache"))
    builds, build = [], cache._build
    monkeypatch.setattr(cache, "_build", lambda *arguments: builds.append(1) or build(*arguments))
    stamps, first = {path: storage.stamp(path) for path in photos.rglob("*")}, pixels()
    assert (pixels() == first).all()
    assert len(builds) == 1
    for file in sorted(path for path in (tmp_path / "cache/pixels").iterdir() if path.suffix != ".lock"):
        file.write_bytes(bytes(file.stat().st_size))
        assert (pixels() == first).all()
    assert len(builds) == 3
    assert stamps == {path: storage.stamp(path) for path in photos.rglob("*")}

    changed = photos / "blue/0-00.png"
    picture("new").save(changed)
    os.utime(changed, ns=(stamps[changed][1],) * 2)
    assert (pixels() != first).any((1, 2, 3)).tolist() == [True] + [False] * 59


def test_inspect_finds_copies_and_conflicts(tmp_path, capsys):
    root = tmp_path / "d"
    for split in ("train", "test"):
        put(root, *(f"{split}/{label}/{i}.png" for label in "ab" for i in range(12)), size=(96, 64))
    put(root, "train/rare/0.png")
    shutil.copy(root / "train/a/0.png", root / "train/b/same.png")
    picture("train/a/1.png", (96, 64)).resize((72, 48)).save(root / "test/a/smaller.jpg", quality=92)
    findings = found(surveyed(root))
    assert [len(findings[kind].cases) for kind in ("conflicting labels", "duplicates across splits")] == [1, 1]
    assert findings["tiny classes"].cases == ["rare: 1"]
    assert command("inspect", root) == 0
    output = capsys.readouterr().out
    assert all(part in output for part in ("same.png", "smaller.jpg", "51 labelled images in 3 classes", "96x64"))


def test_splits_are_stratified_seeded_and_disjoint(tmp_path):
    root = put(make_photos(tmp_path / "d", count=40), "rare/only.png")
    first = contents(surveyed(root))
    counts = Counter(first.values())
    assert [counts["red", split] for split in ("train", "val", "test")] == [28, 6, 6]
    assert len(first) == 121
    assert first["rare/only.png"] == ("rare", "train")
    held = [int(path[-6:-4]) for path, place in first.items() if place == ("red", "val")]
    assert max(held) - min(held) > len(held)
    assert contents(surveyed(root, size=12, seed=5)) == first != contents(surveyed(root, split_seed=1))
    grown = contents(surveyed(put(root, "red/new.png")))
    assert sum(grown[path] != place for path, place in first.items()) <= 2


@pytest.mark.parametrize("seed", range(3))
def test_copies_never_straddle_a_split(tmp_path, seed):
    for i in range(40):
        (folder := tmp_path / "d" / "ab"[i % 2]).mkdir(parents=True, exist_ok=True)
        image = picture(i, (96, 64))
        image.save(folder / f"{i}.png")
        image.save(folder / f"{i}.bmp")
        image.resize((120, 80)).save(folder / f"{i}.jpg", quality=92)
    data = surveyed(tmp_path / "d", split_seed=seed)
    assert len({(os.path.splitext(path)[0], place) for path, place in contents(data).items()}) == 40
    assert data.counts == {"train": 84, "val": 18, "test": 18}


def test_a_series_of_look_alikes_can_still_be_split(tmp_path):
    for i in range(40):
        (folder := tmp_path / "d" / "ab"[i % 2]).mkdir(parents=True, exist_ok=True)
        grain = np.random.default_rng(i).integers(0, 6, (16, 24, 3), np.uint8)
        Image.fromarray(np.asarray(picture(i % 2)) + grain).save(folder / f"{i}.png")
    assert surveyed(tmp_path / "d").counts == {"train": 28, "val": 6, "test": 6}


def test_the_limit_is_stratified(photos):
    data = surveyed(photos, limit=6)
    assert [np.bincount(data.labels[rows]).tolist() for rows in data.splits.values()] == [[2, 2, 2]] * 3
