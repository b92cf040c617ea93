import os
import unicodedata

import pytest

from nmax import UserError
from tests.helpers import command, picture, put, surveyed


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
    assert (sum(data.counts.values()), len(data.problems)) == (60, 4)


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


@pytest.mark.parametrize(
    ("name", "groups"),
    [("{id:05}_{i:05}.png", 12), ("clip{id}-frame{i}.png", 12), ("IMG_{id}{i}.png", 0), ("2024_{id}_{id}{i}.png", 0)],
)
def test_frames_are_grouped_by_their_names(tmp_path, name, groups):
    root = put(tmp_path / "d", *(f"{c}/{name.format(id=id, i=i)}" for c in "ab" for id in range(6) for i in range(4)))
    data = surveyed(root)
    held = [{data.listing.items[row].group for row in rows} - {""} for rows in data.splits.values()]
    assert sum(map(len, held)) == len(set().union(*held)) == groups
