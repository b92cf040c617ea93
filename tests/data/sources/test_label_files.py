"""Label files that are found within a folder, and the splits and groups that they give."""

import json

import pytest

from nmax import UserError
from tests.data.sources.made import BIRDS, counts, labels, places, read, touch, write

BIRD = {f"p{i:02}.jpg": BIRDS[i % 3] for i in range(30)}
SPLIT = {name: "train" if i < 18 else "val" if i < 24 else "test" for i, name in enumerate(BIRD)}
SPLITS = ("train", "val", "test")


def rows(form, split=None):
    return [
        form.format(name=name, stem=name[:-4], bird=bird, n=BIRDS.index(bird), i=i, pair=i // 3 * 7, split=SPLIT[name])
        for i, (name, bird) in enumerate(BIRD.items())
        if split in (None, SPLIT[name])
    ]


def by_name(**flags):
    return {path.rpartition("/")[2]: place for path, place in places(**flags).items()}


EXPECTED = {name: (bird, SPLIT[name]) for name, bird in BIRD.items()}
UNSPLIT = {name: (bird, "train") for name, bird in BIRD.items()}
EXPORTS = {
    "metadata.jsonl": [json.dumps({"file_name": name, "label": bird}) for name, bird in BIRD.items()],
    "by_file.json": BIRD,
    "by_class.json": {bird: [name for name in BIRD if BIRD[name] == bird] for bird in BIRDS},
    "lists.json": {name: [bird] for name, bird in BIRD.items()},
    "columns.json": {"file": list(BIRD), "label": list(BIRD.values())},
    "pairs.json": {"labels": list(BIRD.items())},
    "info.labels": {
        "version": 1,
        "files": [{"path": n, "label": {"type": "label", "label": b}} for n, b in BIRD.items()],
    },
    "studio.json": [
        {
            "id": i,
            "data": {"image": f"/data/upload/3/{i:08x}-{name}"},
            "file_upload": f"{i:08x}-{name}",
            "annotations": [{"completed_by": 1, "result": [{"type": "choices", "value": {"choices": [bird]}}]}],
            "predictions": [{"result": [{"value": {"choices": ["kite"]}}]}],
        }
        for i, (name, bird) in enumerate(BIRD.items())
    ],
    "coco.json": {
        "images": [{"id": i, "file_name": name, "width": 9, "license": i % 2} for i, name in enumerate(BIRD)],
        "annotations": [{"image_id": i // 2, "category_id": i // 2 % 3} for i in range(60)],
        "categories": [{"id": i, "name": bird} for i, bird in enumerate(BIRDS)],
    },
    "local.csv": ["id,image,choice", *rows("{i},/data/local-files/?d=my%20photos/{name},{bird}")],
    "brackets.csv": ["image,labels", *rows("{name},['{bird}']")],
    "hot.csv": [
        "image, heron, kite, wren",
        *(f"{n}, " + ", ".join(f"{b == c:.1f}" for c in BIRDS) for n, b in BIRD.items()),
    ],
    "both.tsv": ["image\tlabel\tspecies\tsex", *rows("{stem}\t{n}\t{bird}\tf")],
}


@pytest.mark.parametrize("name", EXPORTS)
def test_exports_outrank_the_folders_that_merely_hold_the_images(name):
    touch(f"d/part_{i % 2}/{image}" for i, image in enumerate(BIRD))
    write(f"d/{name}", EXPORTS[name])
    assert by_name() == by_name(source=f"d/{name}") == UNSPLIT
    assert name in read().reading


def test_one_hot_columns_may_be_headed_by_numbers():
    touch(rows("d/{name}"))
    hot = [f"{name}," + ",".join(str(int(bird == other)) for other in BIRDS) for name, bird in BIRD.items()]
    write("d/truth.csv", ["scan,0,1,2", *hot])
    assert labels() == {name: str(BIRDS.index(bird)) for name, bird in BIRD.items()}
    assert not read().problems


def test_a_file_for_each_split_keeps_namesakes_apart():
    touch(f"d/{split}/{i}.jpg" for split in ("train", "test") for i in range(6))
    write("d/train.csv", ["id,label", *(f"{i},{BIRDS[i % 3]}" for i in range(6))])
    write("d/test.csv", ["id,label", *(f"{i},{BIRDS[i // 2]}" for i in range(6))])
    assert (places()["train/1.jpg"], places()["test/1.jpg"]) == (("kite", "train"), ("heron", "test"))


@pytest.mark.parametrize("test", [["file,age", "{name},3"], ["file,label", "{name},"], ["file,label", "{name},-1"]])
def test_test_rows_without_labels_are_listed(test):
    touch(rows("d/all/{name}"))
    write("d/train.csv", ["file,label", *rows("{name},{bird}", "train")])
    write("d/test.csv", [test[0], *rows(test[1], "test")])
    assert (counts(), read().problems, len(read().unlabelled)) == ({"train": 18}, [], 12)


@pytest.mark.parametrize("flag", ["file_column", "label_column"])
def test_a_flag_that_names_no_column_is_an_error(flag):
    touch(rows("d/{name}"))
    write("d/l.csv", ["file,label", *rows("{name},{bird}")])
    with pytest.raises(UserError, match=r"no column 'nest'.*'file', 'label'"):
        read(**{flag: "nest"})


def test_a_table_of_folds_gives_its_first():
    touch(rows("d/{bird}/{name}"))
    write("d/l.csv", ["fold,grp,file", *rows("1,{split},{name}"), *rows("2,train,{name}")])
    assert by_name() == EXPECTED


def test_files_of_splits_may_number_the_classes_that_another_names():
    touch(rows("d/images/{name}"))
    write("d/all.csv", ["file,species", *rows("{name},{bird}")])
    for split in SPLITS:
        write(f"d/{split}_subset0.csv", ["file,label", *rows("{name},{n}", split)])
    assert by_name() == EXPECTED


def test_a_list_for_each_class():
    touch(rows("d/{name}"))
    for bird in BIRDS:
        write(f"d/{bird}.txt", [name for name in BIRD if BIRD[name] == bird])
    assert by_name() == UNSPLIT


def test_a_file_labels_the_flat_split_beside_class_folders():
    touch(rows("d/train/{bird}/images/{name}", "train") + rows("d/val/images/{name}", "val"))
    write("d/val/val_annotations.txt", rows("{name}\t{bird}\t{n}\t{i}\t9\t9", "val"))
    write("d/train/kite/kite_boxes.txt", [row for row in rows("{name}\t{n}\t{pair}\t9\t9", "train") if "\t1\t" in row])
    assert by_name() == {name: place for name, place in EXPECTED.items() if place[1] != "test"}


def test_numbered_labels_take_the_names_of_the_folders_that_they_agree_with():
    touch(rows("d/Train/{bird}/{name}", "train") + rows("d/Test/{name}", "test") + ["d/Icons/0.png"])
    write(
        "d/truth.csv",
        ["Width,ClassId,Path", *rows("9,{n},{name}", "train"), *rows("9,{n},{name}", "test"), "9,0,0.png"],
    )
    assert by_name() == {name: place for name, place in EXPECTED.items() if place[1] != "val"}


def test_a_missing_image_is_a_note_where_the_folders_agree():
    touch(rows("d/{split}/{bird}/{name}"))
    write("d/all.csv", ["path,label", *rows("{split}/{bird}/{name},{bird}"), "test/heron/p00.jpg,heron"])
    for source in ("d", "d/all.csv"):
        assert (by_name(source=source), read(source).problems) == (EXPECTED, [])
        assert "row 32: 'test/heron/p00.jpg' matches no image" in read(source).notes[0]


def test_a_label_file_outranks_class_folders_only_if_it_says_that_it_has_labels():
    touch(f"d/{('dawn', 'dusk')[i % 2]}/{name}" for i, name in enumerate(BIRD))
    write("d/list.csv", ["file,species", *rows("{name},{bird}")])
    assert by_name() == UNSPLIT
    write("d/list.csv", ["file,visitor", *rows("{name},{bird}")])
    with pytest.raises(UserError, match=r"(?s)dawn \(15\).*--label-column folder.*heron \(10\).*path of d.list.csv"):
        read()
    assert by_name(label_column="visitor") == UNSPLIT
    assert set(labels(label_column="folder").values()) == {"dawn", "dusk"}


def test_label_files_that_disagree_are_both_shown():
    touch(rows("d/{name}"))
    write("d/first.csv", ["file,label", *rows("{name},{bird}")])
    write("d/second.csv", ["file,label", *rows("{name},{split}x")])
    with pytest.raises(UserError, match=r"(?s)first.csv: heron \(10\).*second.csv: testx \(6\)"):
        read()


def test_a_label_file_for_few_of_the_images_must_be_named():
    touch(rows("d/{name}"))
    write("d/some.csv", ["file,label", *rows("{name},{bird}", "val")])
    with pytest.raises(UserError, match="no label to 24 images"):
        read()
    assert len(labels("d/some.csv")) == 6


def test_rows_may_name_the_folders_of_patients():
    touch(f"d/{patient:03}/{scan}.jpg" for patient in range(12) for scan in "ab")
    write("d/cases.csv", ["patient,diagnosis", *(f"{patient},{BIRDS[patient % 3]}" for patient in range(12))])
    for source in ("d", "d/cases.csv"):
        assert read(source).items[2:4] == [(f"001/{scan}.jpg", "kite", "train", "001") for scan in "ab"]


@pytest.mark.parametrize(
    ("name", "form"),
    [("meta/{split}.txt", "{bird}/{stem}"), ("{split}Images.txt", "{name}"), ("lists/{split}_v1.txt", "{name} {n}")],
)
def test_lists_of_splits(name, form):
    touch(rows("d/images/{bird}/{name}"))
    write("d/meta/classes.txt", BIRDS)
    for split in SPLITS:
        write("d/" + name.format(split=split), rows(form, split))
    write("d/trainval.txt", rows(form, "train") + rows(form, "val"))
    assert by_name() == EXPECTED


def test_the_first_of_several_folds_is_used_and_unlisted_images_are_not():
    touch([*rows("d/images/{bird}/{name}"), "d/images/kite/spare.jpg"])
    for fold in (1, 2, 10):
        for i, split in enumerate(SPLITS):
            write(f"d/labels/{split}{fold}.txt", rows("{bird}/{name}", SPLITS[(i + (fold > 1)) % 3]))
    assert (by_name(), read().unlabelled) == (EXPECTED, ["images/kite/spare.jpg"])


def test_lists_joined_by_id():
    touch(rows("d/images/{bird}/{name}"))
    write("d/images.txt", rows("{i} {bird}/{name}"))
    write("d/image_class_labels.txt", rows("{i} {n}"))
    write("d/bounding_boxes.txt", rows("{i} {i}.0 2.0 3.0 4.0"))
    write("d/train_test_split.txt", [f"{i} {int(i < 18)}" for i in range(30)])
    assert by_name() == {
        name: (bird, "train" if split == "train" else "test") for name, (bird, split) in EXPECTED.items()
    }


@pytest.mark.parametrize(
    ("heading", "cells", "splits"),
    [
        ("is_valid", ("False", "True", "True"), ("train", "val", "val")),
        ("isTrain", ("1", "0", "0"), ("train", "test", "test")),
        ("Usage", ("Training", "PublicTest", "PrivateTest"), SPLITS),
        ("partition", ("0", "1", "2"), SPLITS),
        ("valid", ("yes", "yes", "no"), ("train", "train", "train")),
    ],
)
def test_columns_of_splits(heading, cells, splits):
    touch(rows("d/{name}"))
    write("d/l.csv", [f"file,label,{heading}", *(f"{n},{b},{cells[SPLITS.index(SPLIT[n])]}" for n, b in BIRD.items())])
    assert by_name() == {name: (bird, splits[SPLITS.index(split)]) for name, (bird, split) in EXPECTED.items()}


def groups(**flags):
    return len({item.group for item in read(**flags).items} - {""})


@pytest.mark.parametrize(
    ("heading", "form", "count"),
    [
        ("nest_id", "{pair}", 10),
        ("Patient", "{pair}", 10),
        ("nid", "NID{pair}", 10),
        ("age", "{pair}", 0),
        ("site", "{split}x", 0),
        ("annotator_id", "{pair}", 0),
        ("family_id", "{n}", 0),
        ("ring_id", "{i}", 0),
    ],
)
def test_a_column_of_ids_gives_groups_unasked(heading, form, count):
    touch(rows("d/{name}"))
    write("d/l.csv", [f"{heading},file,label", *rows(form + ",{name},{bird}")])
    assert (groups(), f"grouped by column {heading!r}" in read().reading) == (count, bool(count))
    assert groups(group_by="none") == 0
    assert groups(group_by=heading) == groups(group_by="1") == len(set(rows(form)))


def test_patients_are_never_taken_for_classes_unasked():
    touch(rows("d/{name}"))
    write("d/l.csv", ["file,patient_id", *rows("{name},{pair}")])
    with pytest.raises(UserError, match="no column of labels"):
        read("d/l.csv")


def test_the_groups_of_a_file_without_labels_are_used_with_class_folders():
    touch(rows("d/{bird}/{name}"))
    write("d/origin.csv", ["file,video_id", *rows("{name},{pair}")])
    assert (by_name(), groups()) == (UNSPLIT, 10)


@pytest.mark.parametrize(
    ("form", "unasked"),
    [("{bird}/patient{pair}/study{n}", 10), ("{bird}/clip_{pair}", 0), ("{bird}/X/{bird}{pair}/zoom", 0)],
)
def test_groups_by_folder(form, unasked):
    touch(rows(f"d/{form}/{{name}}"))
    assert (groups(), groups(group_by="folder")) == (unasked, unasked or 30)


@pytest.mark.parametrize(
    ("source", "flag", "message"),
    [
        ("d", "folder", "finds no folders"),
        ("d", "nest", "no label file"),
        ("l.csv", "nest", "no column"),
        ("digits", "folder", "neither"),
    ],
)
def test_groups_that_cannot_be_had_are_an_error(source, flag, message):
    touch(rows("d/{bird}/{name}"))
    write("l.csv", ["file,label", *rows("{name},{bird}")])
    with pytest.raises(UserError, match=message):
        read(source, group_by=flag)
