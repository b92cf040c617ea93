import shutil

import pytest

from nmax import UserError
from tests.helpers import contents, put, surveyed

EXPECTED = {"img/007.jpg": "chat noir", "img/b é.png": "chien", "img/c.jpg": "chien"}
CLEAN = "file,label\nc.jpg,chien\n007.jpg,chat noir\nb é.png,chien\n"


@pytest.fixture
def read(tmp_path):
    put(tmp_path, *EXPECTED)

    def read(text, encoding="utf-8", **flags):
        (tmp_path / "labels.csv").write_bytes(text.encode(encoding))
        data = surveyed("labels.csv", val_fraction=0, test_fraction=0, **flags)
        data.require_readable(flags.get("skip_unreadable", False))
        return {path: label for path, (label, _) in contents(data).items()}

    return read


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        *(CLEAN.replace(",", separator) for separator in (";", "\t", "|", " , ")),
        *(CLEAN.replace("\n", ending) for ending in ("\r\n", "\r", "\n\n", "\n,\n", ",,\n")),
        CLEAN.replace("file,label", "LABEL OF IT,What"),
        CLEAN.removeprefix("file,label\n"),
        "My photos, 2024\n\n" + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN + "file,label\nc.jpg,chien\nExported by the lab\n",
        CLEAN + "Total,3\n",
        CLEAN.replace("007.jpg", "007"),
        CLEAN.replace("007.jpg", "7"),
        CLEAN.replace("c.jpg", "C.JPG"),
        CLEAN.replace("c.jpg", r"C:\Users\me\img\c.jpg"),
        CLEAN.replace("c.jpg", "./img/c.jpg").replace("é", "e\u0301"),
        CLEAN.replace("png,chien", "png,Chien "),
        ',class id,Labels,filepaths\n0,1,chien,"c.jpg"\n1,0,"chat noir",007.jpg\n2,1,chien,b é.png\n',
    ],
    ids=repr,
)
def test_the_ways_that_people_save_a_table(read, text):
    assert read(text) == EXPECTED


@pytest.mark.parametrize("name", ["Guë Détü-Fiçnäbâ", "肋奔蒂初肋奔蒂初"])
def test_valid_utf8_is_never_taken_for_something_else(read, name):
    assert read(CLEAN.replace("chat noir", name))["img/007.jpg"] == name


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_encodings(read, encoding):
    assert read(CLEAN, encoding) == EXPECTED
    assert read(CLEAN.replace("chat noir", "niño pequeño"), encoding)["img/007.jpg"] == "niño pequeño"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "gone.jpg,chien\n", "row 5: 'gone.jpg' matches no image"),
        ("008,chien\n007,chat\nc,chien\n", "row 1: '008' matches no image"),
        (CLEAN.replace("c.jpg,chien", "c.jpg,"), "row 2: 'c.jpg' has no label"),
        (CLEAN + "c.jpg,chat noir\n", "rows 2 and 5"),
        ("file,colour,shape\nc.jpg,a,b\n007.jpg,c,d\n", "'colour', 'shape'. Give --label-column"),
        ("file,label\nx.jpg,a\n", "--image-dir"),
        ("file,label,weight\nc.jpg,,1\n007.jpg,,2\n", "row 2: 'c.jpg' has no label"),
        ("file,label,part\nc.jpg,a,train\n007,b,train\nb é,a,tset\n", "row 4: the split 'tset'"),
        ("", "No row"),
    ],
)
def test_faults_are_named(read, text, message):
    with pytest.raises(UserError, match=message):
        read(text)


def test_flags_settle_what_is_ambiguous(read, tmp_path):
    text = "file,colour,shape\nc.jpg,a,b\n007.jpg,c,d\n"
    assert read(text, label_column="Shape") == read(text, label_column="3") == {"img/c.jpg": "b", "img/007.jpg": "d"}
    put(tmp_path, "other/c.jpg")
    with pytest.raises(UserError, match="could be img/c.jpg or other/c.jpg"):
        read(CLEAN)
    assert read(CLEAN, image_dir="img") == {path.removeprefix("img/"): label for path, label in EXPECTED.items()}
    assert len(read(CLEAN, skip_unreadable=True)) == 2


def test_a_column_of_splits(tmp_path):
    put(tmp_path, "1.png", "2.png", "3.png", "4.png")
    (tmp_path / "l.tsv").write_text("id\tlabel\tdata set\n1\t1\tTrain\n2\t2\ttrain\n3\t1\tvalid\n4\t2\ttest\n")
    expected = {"1.png": ("1", "train"), "2.png": ("2", "train"), "3.png": ("1", "val"), "4.png": ("2", "test")}
    assert contents(surveyed("l.tsv")) == expected


def test_a_folder_or_zip_whose_only_labels_are_in_a_table(tmp_path):
    (put(tmp_path / "d", *EXPECTED) / "labels.csv").write_text(CLEAN, encoding="utf-8")
    for source in ("d", shutil.make_archive("packed", "zip", tmp_path, "d")):
        assert {path: label for path, (label, _) in contents(surveyed(source)).items()} == EXPECTED
