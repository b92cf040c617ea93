"""Runs and studies that commit 6b57724 wrote. `tests/stored/make_format_1.py` says how."""

import itertools
import json
import os
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest

import nmax
from nmax import UserError
from nmax.data import sources
from nmax.runs import migrations
from nmax.system import storage
from tests.helpers import QUICK, ROOT, Tiny, history, picture, table, tinted


def unpacked(name):
    """Unpack the photos and one run, or the study, and give what that release made of it."""
    with tarfile.open(ROOT / "tests/stored/format-1.tar.xz") as archive:
        expected = json.load(archive.extractfile("./expected.json"))[name]
        wanted = ("./photos", f"./{expected.get('folder', 'runs/compare')}")
        archive.extractall(members=[member for member in archive if member.name.startswith(wanted)], filter="data")
    return expected


def assert_goes_on_as_it_would_have(expected):
    splits = table(Path(expected["folder"], "splits.csv"))
    run = nmax.train("photos", **expected["settings"])
    assert (run.path, table(run.path / "splits.csv")) == (Path(expected["folder"]), splits)
    for ours, theirs in zip(history(run.path), expected["history"], strict=True):
        assert ours == pytest.approx({name: theirs[name] for name in ours}, rel=2e-3)
    return run


@pytest.mark.parametrize("name", ["fine-tuned", pytest.param("learned", marks=pytest.mark.core), "muon"])
def test_a_run_predicts_evaluates_exports_and_resumes(name):
    expected = unpacked(name)
    run = nmax.load(expected["folder"])
    assert json.loads((run.path / "config.json").read_text())["format_version"] == 2
    if run.summary:
        np.testing.assert_allclose(run.probabilities("photos"), expected["probabilities"], atol=1e-5)
    else:  # That release left the confidence of an unfinished run uncalibrated.
        logits = np.log(expected["probabilities"]) / run.classifier.temperature
        np.testing.assert_allclose(
            run.probabilities("photos"), np.exp(logits) / np.exp(logits).sum(1)[:, None], atol=1e-4
        )
    assert run.evaluate()[0]["accuracy"] == run.evaluate("photos")[0]["accuracy"] == expected["accuracy"]
    assert run.export("model.onnx").stat().st_size
    assert assert_goes_on_as_it_would_have(expected).config.fit == "crop"


def test_a_run_below_brackets_is_recovered():
    assert_goes_on_as_it_would_have(unpacked("brackets"))


def test_a_study_resumes_by_its_command(capsys):
    expected = unpacked("study")
    (folder,) = Path("runs").iterdir()
    summary = nmax.compare("photos", 2, **expected["settings"])
    assert (list(Path("runs").iterdir()), capsys.readouterr().out.count(": done")) == ([folder], 2)
    for ours, theirs in zip(summary["variants"], expected["summary"]["variants"], strict=True):
        assert ours["accuracies"][0] == theirs["accuracies"][0]
    old, new = (nmax.load(folder / f"variant-2/seed-{seed}") for seed in (0, 1))
    assert (new.config.flip, new.view, summary["extended"]) == ("alternate", old.view, True)
    assert table(new.path / "splits.csv") == table(old.path / "splits.csv")
    assert old.evaluate()[0]["accuracy"] == summary["variants"][1]["accuracies"][0]


def test_a_study_whose_second_variant_never_started():
    expected = unpacked("study")
    (folder,) = Path("runs").iterdir()
    shutil.rmtree(folder / "variant-2")
    nmax.compare("photos", 1, **expected["settings"])
    assert table(folder / "variant-2/seed-0/splits.csv") == table(folder / "variant-1/seed-0/splits.csv")


def test_a_migration_that_is_killed_at_any_rename_loses_nothing(monkeypatch):
    class Killed(BaseException):
        pass

    expected, replace = unpacked("learned"), storage.replace
    folder = Path(expected["folder"])
    shutil.copytree(folder, "pristine")
    for allowed in itertools.count():
        renames = itertools.count()

        def fragile(source, target, allowed=allowed, renames=renames):
            if next(renames) == allowed:
                raise Killed
            replace(source, target)

        try:
            with monkeypatch.context() as patch:
                patch.setattr(storage, "replace", fragile)
                migrations.upgrade(folder, None)
            break
        except Killed:
            np.testing.assert_allclose(nmax.load(folder).probabilities("photos"), expected["probabilities"], atol=1e-5)
            assert sorted(os.listdir(folder / "checkpoints")) == sorted(os.listdir("pristine/checkpoints"))
        shutil.rmtree(folder)
        shutil.copytree("pristine", folder)
    assert allowed > 8


def test_a_run_that_cannot_be_written_to_opens_unchanged():
    expected = unpacked("learned")
    folder = Path(expected["folder"])
    before = (folder / "config.json").read_bytes()
    with storage.locked(folder / ".lock"):
        np.testing.assert_allclose(nmax.load(folder).probabilities("photos"), expected["probabilities"], atol=1e-5)
    assert (folder / "config.json").read_bytes() == before


def test_a_run_resumes_on_data_that_would_now_be_refused_but_not_on_changed_data(monkeypatch):
    expected = unpacked("learned")
    for change in ({"lr": None}, {"patience": 3}):
        with pytest.raises(UserError, match=f"--{next(iter(change))} was"):
            nmax.train("photos", **expected["settings"] | change, out=expected["folder"])
    picture("new").save("photos/r/new.png")
    with pytest.raises(UserError, match="data has changed"):
        nmax.train("photos", **expected["settings"])
    os.remove("photos/r/new.png")

    def refuse(*_):
        raise UserError("Two readings remain.")

    monkeypatch.setattr(sources, "read", refuse)
    assert_goes_on_as_it_would_have(expected)


def test_splits_that_a_spreadsheet_saved_again():
    expected = unpacked("learned")
    file = Path(expected["folder"], "splits.csv")
    file.write_text(file.read_text().replace(",", ";") + ";;;\n", "utf-8-sig")
    assert nmax.load(file.parent).evaluate()[0]["accuracy"] == expected["accuracy"]


@pytest.mark.core
def test_a_run_of_a_users_own_model():
    """The folder was written by `nmax.train(tinted(), model=Tiny(), ...)` with the settings below."""
    shutil.copytree(ROOT / "tests" / "stored" / "format-1", "run")
    rows = table("run/predictions.csv")
    images = tinted()[0][[int(row["path"].removeprefix("train/")) for row in rows]]
    answers = nmax.load("run", model=Tiny()).predict(images)
    assert [answer.prediction for answer in answers] == [row["prediction"] for row in rows]
    assert [answer.confidence for answer in answers] == pytest.approx(
        [float(row["confidence"]) for row in rows], abs=1e-4
    )
    before = history("run")
    nmax.train(tinted(), **QUICK | {"model": Tiny(), "lr": 0.02, "epochs": 3}, out="run")
    assert history("run")[:-1] == before
