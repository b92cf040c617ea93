import os
import unicodedata
from pathlib import Path

import pytest

from nmax import UserError
from nmax.config.specs import SourceSpec
from nmax.data import sources
from tests.data.sources.made import BIRDS, counts, labels, places, read, touch, write
from tests.helpers import picture, put

SORTED = {f"{bird}/{i}.jpg": bird for bird in BIRDS for i in range(4)}


def test_clutter_is_ignored_and_counted_and_images_are_known_by_content():
    root = put(Path("d"), "cat/a.JPG", "cat/deep/er/b.tif", "dog/c.webp", ".checkpoints/x.png", "__MACOSX/y.png")
    picture(2).save(root / "dog/bare", "PNG")
    for name in ("cat/._a.jpg", "cat/Thumbs.db", "notes.txt", "dog/more.txt"):
        (root / name).write_text("clutter")
    (root / "model.h5").write_bytes(b"\x89HDF\r\n\x1a\n" + bytes(100))
    assert labels() == {"cat/a.JPG": "cat", "cat/deep/er/b.tif": "cat", "dog/c.webp": "dog", "dog/bare": "dog"}
    assert read().ignored == {"hidden": 3, ".txt": 2, ".db": 1, ".h5": 1}
    assert read().reading == "Labels from the folders' names."


@pytest.mark.parametrize(
    ("link", "target"),
    [("kite/up", ".."), ("kite/here", "."), ("kite/out", "../.."), ("self", "self"), ("self.csv", "self.csv")],
)
def test_links_that_loop_add_nothing(link, target):
    touch([*(f"d/{path}" for path in SORTED), "beside/1.jpg"])
    os.symlink(target, f"d/{link}")
    assert labels() == SORTED
    with pytest.raises(UserError, match="There is no"):
        read(f"d/{link}/missing")


@pytest.mark.parametrize(
    "names",
    [
        ("train", "val", "test"),
        ("TRAIN", "Valid", "Testing"),
        ("w/training_set", "w/validation", "w/seg_test/seg_test"),
        ("Marsh_Training/Images", "Marsh_Validation/Images", "Marsh_Test/Images"),
        ("train2019", "val2019", "birdsTest_v2"),
    ],
)
def test_split_folders(names):
    splits = dict(zip(names, ("train", "val", "test"), strict=True))
    expected = {f"{name}/{label}/1.png": (label, split) for name, split in splits.items() for label in "ab"}
    touch(f"d/{path}" for path in expected)
    assert places() == expected


def test_splits_within_the_classes():
    expected = {f"{bird}/{split}/1.png": (bird, split) for bird in BIRDS for split in ("train", "test")}
    touch(f"d/{path}" for path in expected)
    assert places() == expected


@pytest.mark.parametrize(
    "names",
    [
        ("train", "car", "test"),
        ("toy_train", "test_tube", "kite"),
        ("class_1", "class_2"),
        ("0", "1"),
        ("photos", "drawings"),
        ("cat_images", "dog_images"),
    ],
)
def test_classes_whose_names_could_mean_more(names):
    touch(f"d/{name}/1.png" for name in names)
    assert places() == {f"{name}/1.png": (name, "train") for name in names}


def test_names_are_composed_one_way():
    touch(["d/a/1.png", unicodedata.normalize("NFD", "d/café/1.png")])
    assert set(labels().values()) == {"a", "café"}


@pytest.mark.parametrize("stray", ["stray.jpg", "test/1.jpg", "test/unknown/1.jpg", "pred/1.jpg"])
def test_images_without_a_class_are_listed(stray):
    touch([*(f"d/train/{path}" for path in SORTED), f"d/{stray}"])
    assert (counts(), read().unlabelled) == ({"train": 12}, [stray])


@pytest.mark.parametrize(
    ("folders", "message"),
    [
        (("train/a", "train/b", "val"), r"(?s)val holds images but no class folders.*CSV"),
        (("nests_train", "nests_test"), "nests_train holds images but no class folders"),
        (("part_1", "part_2"), "store of files"),
        (("images/a", "images/b", "figures"), "store of files"),
        (("patient01", "patient02"), "named like patients"),
        (("train/a", "train/b", "val/c", "val/d"), "no class in common"),
        (("train/a", "train/b", "other/c"), "could be a split or a class"),
        (("train/a", "test/a", "extra/a", "more/a"), "no label to 2 images"),
    ],
)
def test_folders_that_are_no_classes(folders, message):
    touch(f"d/{folder}/1.jpg" for folder in folders)
    with pytest.raises(UserError, match=message):
        read()


@pytest.mark.parametrize("between", ["", "images/", "train/"])
def test_a_flag_picks_among_levels_that_could_both_be_the_classes(between):
    touch(f"d/{place}/{between}{bird}/1.jpg" for place in ("coast", "moor") for bird in BIRDS)
    with pytest.raises(UserError, match=r"(?s)coast \(3\), moor \(3\).*folder\..*heron \(2\).*--label-column folder2"):
        read()
    assert set(labels(label_column="folder").values()) == {"coast", "moor"}
    assert set(labels(label_column="folder2").values()) == set(BIRDS)


@pytest.mark.parametrize(
    "form", ["batch_{i}/{bird}", "{bird}/202{i}", "{bird}/take {i}", "{bird[0]}/{bird}", "{bird}/{bird} {i}"]
)
def test_names_settle_which_level_has_the_classes(form):
    expected = {form.format(i=i, bird=bird) + f"/{i}.jpg": bird for i in range(2) for bird in BIRDS}
    touch(f"d/{path}" for path in expected)
    assert labels() == expected


@pytest.mark.parametrize("names", [("00", "01"), ("scans_a", "scans_b")])
def test_a_file_that_cannot_be_read_counts_only_against_folders_whose_names_say_little(names):
    touch([*(f"d/{name}/1.jpg" for name in names), "d/truth.mat", *(f"e/{path}" for path in SORTED), "e/budget.xlsx"])
    with pytest.raises(UserError, match=r"truth\.mat"):
        read()
    assert labels("e") == SORTED
    assert "budget.xlsx" in read("e").notes[0]


@pytest.mark.parametrize(
    ("name", "heading", "row"),
    [
        ("LICENSE.txt", "All are CC-BY", "{path} CC-BY by {other}"),
        ("notes.txt", "To do", "{path} {other}"),
        ("answers.csv", "path,prediction,confidence", "d/{path},{other},0.9"),
        ("runs/d/predictions.csv", "path,label,prediction,confidence", "{path},{other},{other},0.9"),
        ("runs/d/splits.csv", "path,label,split,digest", "{path},{other},test,ab12"),
        ("sample_submission.csv", "file,label", "{path},{other}"),
        ("sizes.csv", "file,width,height,license", "{path},640,480,{other}"),
        ("log.csv", "epoch,rate,loss", "{i},0.{parity}1,0.{i}"),
        ("classes.txt", "", "{i} class{i}"),
        ("guesses.csv", "file,pred", "{path},{other}"),
        ("test_errors.txt", "", "{path}"),
    ],
)
def test_other_files_beside_class_folders_change_nothing(name, heading, row):
    touch(f"d/{path}" for path in SORTED)
    rows = [row.format(path=path, i=i, parity=i % 2, other=BIRDS[i % 2]) for i, path in enumerate(list(SORTED)[:9])]
    write(f"d/{name}", [heading, *rows])
    assert places() == {path: (bird, "train") for path, bird in SORTED.items()}


def test_a_run_within_the_data_is_no_class():
    touch([*(f"d/{path}" for path in SORTED), "d/runs/a/chart.png", "d/runs/a/config.json", "d/runs/a/splits.csv"])
    assert labels() == SORTED


def masked(photo, mask):
    for bird in BIRDS:
        for i in range(2):
            put(Path("d"), photo.format(bird=bird, i=i), size=(64, 64))
            (path := Path("d", mask.format(bird=bird, i=i))).parent.mkdir(parents=True, exist_ok=True)
            picture(path).convert("L").point(lambda value: 255 * (value > 70)).save(path)
    return {photo.format(bird=bird, i=i): bird for bird in BIRDS for i in range(2)}


@pytest.mark.parametrize(
    ("photo", "mask"),
    [
        ("{bird}/images/{i}.png", "{bird}/masks/{i}.png"),
        ("{bird}/images/{i}.png", "{bird}/outlines/{i}.png"),
        ("{bird}/{i}.png", "{bird}/{i}_mask.png"),
        ("images/{bird}/{i}.jpg", "segmentations/{bird}/{i}.png"),
    ],
)
def test_masks_are_left_out(photo, mask):
    expected = masked(photo, mask)
    assert labels() == expected
    assert "6 masks" in read().reading
    assert len(sources.every_image("d", SourceSpec()).items) == 12


def test_a_class_may_be_called_mask():
    put(Path("d"), "images/mask/1.png", "images/no_mask/1.png", "images/bare/1.png", size=(64, 64))
    assert set(labels().values()) == {"mask", "no_mask", "bare"}


def test_a_label_file_never_lands_on_masks():
    masked("images/{bird}{i}.jpg", "extra/trimaps/{bird}{i}.png")
    rows = [f"{bird}{i} {n} 1 {i}" for n, bird in enumerate(BIRDS) for i in range(2)]
    write("d/extra/list.txt", ["#ID: 0:2 the kinds", "#names are in small letters", *rows])
    with pytest.raises(UserError, match=r"only masks.*--image-dir"):
        read("d/extra/list.txt", label_column="2")
    listing = read("d/extra/list.txt", label_column="2", image_dir="d/images")
    assert ([item.label for item in listing.items], listing.reading[:20]) == (list("001122"), "Labels from column 2")


def test_known_classes_let_one_folder_be_scored_and_change_nothing_else():
    touch(["one/train/1.jpg", "two/train/train/1.jpg", "two/train/car/1.jpg", "two/test/car/1.jpg"])
    assert places("one", known=["train", "car"]) == {"train/1.jpg": ("train", "train")}
    assert read("two", ["train", "car"]) == read("two")
    touch(f"d/images/{i}.jpg" for i in range(6))
    write("d/labels.csv", ["file,label", *(f"{i}.jpg,{BIRDS[i % 3]}" for i in range(6))])
    assert read(known=BIRDS) == read()
    assert labels()["images/4.jpg"] == "kite"


def test_every_image_is_listed_even_where_no_reading_holds():
    touch(["d/part_1/1.jpg", "d/part_2/2.jpg", "d/labels.csv"])
    for source in ("d", "d/labels.csv"):
        items = sources.every_image(source, SourceSpec()).items
        assert [(item.path, item.label) for item in items] == [("part_1/1.jpg", ""), ("part_2/2.jpg", "")]
