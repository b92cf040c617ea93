import shutil
import time
from pathlib import Path

import pytest

from nmax import UserError
from nmax.data.sources.files import Files
from tests.data.sources import made
from tests.data.sources.made import labels, places, touch, write

EXPECTED = {"img/007.jpg": "chat noir", "img/b é.png": "chien", "img/c.jpg": "chien"}
CLEAN = "file,label\nc.jpg,chien\n007.jpg,chat noir\nb é.png,chien\n"


@pytest.fixture
def read(tmp_path):
    touch(EXPECTED)

    def read(text, encoding="utf-8", **flags):
        (tmp_path / "labels.csv").write_bytes(text.encode(encoding))
        listing = made.read("labels.csv", encoding=flags.pop("named", None), **flags)
        if listing.problems and not flags.get("skip_unreadable"):
            raise UserError("\n".join(listing.problems))
        return {item.path: item.label for item in listing.items}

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
        CLEAN.replace(",", " "),
        CLEAN.replace(",", " ").removeprefix("file label\n"),
        "# " + CLEAN,
        "file,chien,chat noir\n-,-,-\nc.jpg,1,0\n007.jpg,0,1\nb é.png,1,0\n",
        CLEAN.replace("c.jpg", "https://example.org/media/0123abcd-c.jpg?size=2"),
        '"file","label"\n"1","c.jpg","chien"\n"2","007.jpg","chat noir"\n"3","b é.png","chien"\n',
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
        (CLEAN.replace("chat noir", "#REF!"), "row 3: '007.jpg' has no label"),
        (CLEAN.replace("chat noir", "chat, noir"), "(?s)more cells.*row 3"),
        (CLEAN.replace("chat noir", "chat;chien"), "(?s)one label an image.*row 3"),
        ("file,label\nc.jpg,chien\n007.jpg,chat\nb é.png,chat chien\n", "(?s)one label an image.*row 4"),
        ("file,chat,chien\nc.jpg,0,1\n007.jpg,1,1\nb é.png,1,0\n", "(?s)one label an image.*row 3"),
        ("file,diagnosis,tags\nc.jpg,a,b\n007.jpg,c,d\n", "'diagnosis', 'tags'. Give --label-column"),
        pytest.param(CLEAN + "c.jpg," + "x" * 157_000, "line 5.*Shorten", id="a long line"),
        pytest.param("x/" * 78_500, "No row", id="a long name"),
    ],
)
def test_faults_are_named(read, text, message):
    with pytest.raises(UserError, match=message):
        read(text)


def test_flags_settle_what_is_ambiguous(read, tmp_path):
    text = "file,colour,shape\nc.jpg,a,b\n007.jpg,c,d\n"
    assert read(text, label_column="Shape") == read(text, label_column="3") == {"img/c.jpg": "b", "img/007.jpg": "d"}
    touch(["other/c.jpg"])
    with pytest.raises(UserError, match="could be img/c.jpg or other/c.jpg"):
        read(CLEAN)
    assert read(CLEAN, image_dir="img") == {path.removeprefix("img/"): label for path, label in EXPECTED.items()}
    assert len(read(CLEAN, skip_unreadable=True)) == 2


def test_a_column_of_splits(tmp_path):
    touch(["1.png", "2.png", "3.png", "4.png"])
    (tmp_path / "l.tsv").write_text("id\tlabel\tdata set\n1\t1\tTrain\n2\t2\ttrain\n3\t1\tvalid\n4\t2\ttest\n")
    expected = {"1.png": ("1", "train"), "2.png": ("2", "train"), "3.png": ("1", "val"), "4.png": ("2", "test")}
    assert places("l.tsv") == expected


def test_a_folder_or_zip_whose_only_labels_are_in_a_table():
    touch(f"d/{path}" for path in EXPECTED)
    write("d/labels.csv", CLEAN)
    assert labels("d") == labels(shutil.make_archive("packed", "zip", "d")) == EXPECTED


@pytest.mark.parametrize(
    ("name", "encoding"), [("良品", "gbk"), ("кошка", "cp1251"), ("kočka", "cp1250"), ("ねこ", "cp932")]
)
def test_other_encodings_need_the_flag(read, name, encoding):
    text = CLEAN.replace("chat noir", name).replace("b é.png,chien\n", "")
    with pytest.raises(UserError, match="--encoding"):
        read(text, encoding)
    assert read(text, encoding, named=encoding)["img/007.jpg"] == name


@pytest.mark.parametrize(
    ("name", "message"), [("klingon", "Unknown --encoding"), ("hex", "Unknown"), ("ascii", "not ascii")]
)
def test_a_wrong_encoding_is_named(read, name, message):
    with pytest.raises(UserError, match=message):
        read(CLEAN, named=name)


def test_whole_numbers_lose_their_decimals(read):
    assert read("file,label\nc.jpg,1.0\n007.jpg,0.0\n") == {"img/c.jpg": "1", "img/007.jpg": "0"}


@pytest.mark.parametrize("form", ["{}.png", "{}"])
def test_row_numbers_never_beat_the_column_of_files(form):
    touch(f"{i}.png" for i in range(1, 7))
    write("l.csv", ["id,shot,label", *(f"{i},{form.format(7 - i)},{'ab'[i > 3]}" for i in range(1, 7))])
    assert labels("l.csv") == {f"{i}.png": "ba"[i > 3] for i in range(1, 7)}


@pytest.mark.parametrize("cell", [r"C:\Users\me\s{}\view.jpg", "view.jpg"])
def test_finding_a_file_takes_no_longer_among_many_of_one_name(cell):
    def seconds(count):
        files = Files(Path(), [f"all/s{i}/view.jpg" for i in range(count)])
        files.find(cell.format(0), hints=["s0"])
        started = time.process_time()
        found = [files.find(cell.format(i % 50), hints=[f"s{i % 50}"]) for i in range(2000)]
        assert found[7] == ["all/s7/view.jpg"]
        return time.process_time() - started

    assert seconds(10_000) < 10 * seconds(50)
