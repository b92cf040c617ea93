from pathlib import Path

from nmax.data import sorting


def test_any_class_name_stays_one_folder_and_nothing_is_replaced():
    names = ["../up", "AC/DC", "AC_DC", "..", "(declined)", None]
    Path("a.jpg").write_text("new")
    Path("out/AC_DC").mkdir(parents=True)
    Path("out/AC_DC/a.jpg").write_text("mine")
    assert [sorting.copy_into("out", [(Path("a.jpg"), name) for name in names]) for _ in range(2)] == [6, 0]
    assert len(list(Path("out").iterdir())) == 6
    assert sorted(file.read_text() for file in Path("out").glob("*/*")) == ["mine"] + ["new"] * 6
