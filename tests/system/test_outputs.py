import errno
import os
import threading
from pathlib import Path

import pytest

from nmax import UserError
from nmax.system import outputs, storage
from tests.helpers import command


@pytest.mark.parametrize("arguments", [["evaluate", "--json"], ["predict", "photos", "--csv"]], ids=lambda x: x[0])
def test_only_nmaxs_own_unchanged_file_is_replaced_without_force(run, photos, arguments, capsys):
    line, file = [arguments[0], run.path, *arguments[1:], "out.txt"], Path("out.txt")
    file.write_text("path,prediction,confidence\nmy notes")
    assert (command(*line), file.read_text()[-8:]) == (2, "my notes")
    assert "--force" in capsys.readouterr().err
    assert command(*line, "--force") == command(*line, "--tta") == 0
    file.write_text(edited := file.read_text() + "checked")
    assert (command(*line), file.read_text()) == (2, edited)


def test_a_users_copy_of_an_output_is_theirs():
    outputs.write("a.csv", "first", force=False)
    Path("backup.csv").write_text("first")
    with pytest.raises(UserError, match="--force"):
        outputs.write("backup.csv", "second", force=False)


def test_links_and_pipes_are_written_through():
    Path("link").symlink_to("target")
    for content in ("first", "second"):
        outputs.write("link", content, force=False)
    assert (Path("link").is_symlink(), Path("target").read_text()) == (True, "second")
    os.mkfifo("pipe")
    writer = threading.Thread(target=outputs.write, args=("pipe", "through", False))
    writer.start()
    assert (Path("pipe").read_text(), Path("pipe").is_fifo()) == ("through", True)
    writer.join()


def test_writing_spares_a_neighbour_and_keeps_a_files_privacy():
    Path("a.partial").write_text("mine")
    Path("a").touch(0o600)
    storage.write(Path("a"), "new")
    assert (Path("a.partial").read_text(), Path("a").stat().st_mode & 0o777) == ("mine", 0o600)


def test_a_rename_outlasts_a_scanner_that_holds_the_file(monkeypatch):
    replace, refusals = os.replace, [PermissionError(errno.EACCES, "in use")]

    def held(*paths):
        if refusals:
            raise refusals.pop()
        replace(*paths)

    monkeypatch.setattr(os, "replace", held)
    storage.write(Path("a"), "new")
    assert (Path("a").read_text(), refusals) == ("new", [])


def test_files_are_emptied_before_they_are_deleted_unless_a_backup_shares_them():
    Path("tree").mkdir()
    for name in ("trashed", "shared"):
        Path("tree", name).write_text("weights")
    os.link("tree/shared", "backup")
    with open("tree/trashed") as trash:  # Like a drive's trash, an open file outlives its name.
        storage.remove_tree(Path("tree"))
        assert (trash.read(), Path("backup").read_text(), Path("tree").exists()) == ("", "weights", False)
