import errno
import json
import os
import resource
import shutil
import signal
from pathlib import Path

import chex
import jax
import numpy as np
import pytest

import nmax
from nmax import UserError
from nmax.runs import folder as runs
from nmax.system import storage
from nmax.training import checkpoints
from nmax.training import loop
from nmax.training import progress
from tests.helpers import QUICK, ROOT, Tiny, history, picture, python, table, tinted

TINY = QUICK | {"model": Tiny()}


def scripted(monkeypatch, losses):
    """Make validation give these losses, epoch by epoch, and a flat accuracy."""
    validate = loop.Loop._validate

    def fake(self):
        return validate(self) | {"val_loss": losses[len(self.progress.history)], "val_accuracy": 0.5}

    monkeypatch.setattr(loop.Loop, "_validate", fake)


@pytest.mark.core
def test_the_run_folder(run):
    summary, lines, predictions = run.summary, history(run.path), table(run.path / "predictions.csv")
    assert (summary["counts"], summary["class_names"]) == ({"train": 42, "val": 9, "test": 9}, ["blue", "green", "red"])
    assert [line["epoch"] for line in lines] == list(range(1, 13))
    assert summary["val_accuracy"] == max(line["val_accuracy"] for line in lines)
    assert summary["test_accuracy"] == np.mean([row["label"] == row["prediction"] for row in predictions]) > 0.8
    assert all(Path(row["path"]).parent.name == row["label"] for row in predictions)
    tested = {row["path"] for row in table(run.path / "splits.csv") if row["split"] == "test"}
    assert tested == {row["path"] for row in predictions}
    assert json.loads((run.path / "config.json").read_text())["format_version"] == runs.FORMAT


def test_a_stalled_run_goes_down_to_exactly_the_floor_across_a_resume(monkeypatch):
    scripted(monkeypatch, [1.0] * 16)
    nmax.train(tinted(), **TINY | {"epochs": 4}, out="run")
    nmax.train(tinted(), **TINY | {"epochs": 16}, out="run")
    rates = [line["learning_rate"] for line in history("run")]
    assert rates[:13] == pytest.approx([1e-3, *np.repeat([1e-3, 3e-4, 9e-5, 2.7e-5, 8.1e-6, 2.43e-6], 2)])
    assert rates[13:] == [1e-6] * 3


def test_early_stopping_restores_the_best_weights_and_survives_a_resume(monkeypatch):
    scripted(monkeypatch, [0.5, 0.3, 0.6, 0.4, 0.5, 0.1])
    flags = TINY | {"monitor": "loss", "early_stop": 3, "out": "run"}
    best = nmax.train(tinted(), **flags | {"epochs": 2}).variables
    for epochs in (3, 6, 9):
        run = nmax.train(tinted(), **flags | {"epochs": epochs})
        assert (run.summary["best_epoch"], run.summary["epochs"]) == (2, min(epochs, 5))
        chex.assert_trees_all_equal(run.variables, best)


def test_a_short_run_on_less_than_a_batch_scores_as_it_trained():
    images, labels = tinted(9)
    flags = TINY | {"epochs": 25, "batch_size": 18, "lr": 0.03, "augment": False, "test_fraction": 0}
    last = history(nmax.train({"train": (images, labels), "val": (images, labels)}, **flags).path)[-1]
    assert last["val_accuracy"] == 1
    assert last["val_loss"] < last["train_loss"] + 0.05


def test_a_non_finite_loss_stops_the_run_and_keeps_the_checkpoint(monkeypatch):
    good = nmax.train(tinted(), **TINY, out="run").variables
    monkeypatch.setattr(loop.schedule, "rates", lambda config, plateau, epoch, steps: np.full(steps, 1e38))
    with pytest.raises(loop.DivergedError, match="epoch 3.*--lr"):
        nmax.train(tinted(), **TINY | {"epochs": 4}, out="run")
    chex.assert_trees_all_equal(nmax.load("run", model=Tiny()).variables, good)


@pytest.mark.parametrize(
    "settings", [{"recipe": "paper"}, {"recipe": "fast", "model": "icnn", "precision": "bfloat16"}], ids=str
)
def test_a_signal_in_mid_epoch_saves_and_the_resume_is_exact(monkeypatch, settings):
    flags = TINY | {"epochs": 3, "noise": 0.05} | settings
    unbroken = nmax.train(tinted(), **flags, out="unbroken")
    monkeypatch.setattr(loop, "CALL_SECONDS", 1e-9)
    pace = loop.Loop._pace

    def interrupt(self, seconds):
        if (len(self.progress.history), self.progress.step) == (1, 2):
            os.kill(os.getpid(), signal.SIGTERM)
        return pace(self, seconds)

    monkeypatch.setattr(loop.Loop, "_pace", interrupt)
    with pytest.raises(loop.Interrupted):
        nmax.train(tinted(), **flags, out="run")
    assert checkpoints.complete(Path("run/checkpoints"), "state")[0].name == "state-0000000008-000001"
    chex.assert_trees_all_equal(nmax.train(tinted(), **flags, out="run").variables, unbroken.variables)
    assert history("run") == history("unbroken")


@pytest.mark.core
def test_sigkill_changes_nothing():
    assert "are the same" in python(ROOT / "tools/checks/kills.py", "--kills=2", "--epochs=8")


def test_a_damaged_newest_checkpoint_falls_back(capsys):
    flags = TINY | {"checkpoint_minutes": 0}
    expected = nmax.train(tinted(), **flags | {"epochs": 3}, out="unbroken").variables
    nmax.train(tinted(), **flags, out="run")

    def damage(folder):
        file = max(
            folder.rglob("*"), key=lambda path: path.stat().st_size * (path.is_file() and path.parent.name == "d")
        )
        file.write_bytes(bytes(byte ^ 1 for byte in file.read_bytes()))

    damage(checkpoints.complete(Path("run/checkpoints"), "state")[0])
    chex.assert_trees_all_equal(nmax.train(tinted(), **flags | {"epochs": 3}, out="run").variables, expected)
    assert "damaged" in capsys.readouterr().out
    for folder in checkpoints.complete(Path("run/checkpoints"), "state"):
        damage(folder)
    with pytest.raises(UserError, match="No checkpoint"):
        nmax.train(tinted(), **flags | {"epochs": 4}, out="run")


def test_a_full_disk_leaves_earlier_work_intact(monkeypatch):
    nmax.train(tinted(), **TINY, out="run")
    kept, write = checkpoints.complete(Path("run/checkpoints"), "state"), storage.write

    def full(path, content):
        if path.name == checkpoints.MANIFEST:
            raise OSError(28, "No space left on device")
        write(path, content)

    with monkeypatch.context() as patch, pytest.raises(UserError, match="No space.*intact"):
        patch.setattr(storage, "write", full)
        nmax.train(tinted(), **TINY | {"epochs": 3}, out="run")
    assert checkpoints.complete(Path("run/checkpoints"), "state") == kept
    assert nmax.train(tinted(), **TINY | {"epochs": 3}, out="run").summary["epochs"] == 3


def test_a_drive_that_refuses_the_arrays_gives_one_message(tmp_path, caplog):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, limits[1]))
    try:
        with pytest.raises(UserError, match="Could not write the checkpoint"):
            checkpoints.save(tmp_path / "state", {"weights": np.arange(1 << 20)})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not (tmp_path / "state").exists()
    assert "Traceback" not in caplog.text


def test_a_slow_drive_gets_few_checkpoints(tmp_path):
    keeper = progress.Keeper(tmp_path, minutes=10)
    assert keeper.is_due(epoch_ended=True)
    assert not keeper.is_due(epoch_ended=False)
    keeper._save_seconds = 30
    assert not keeper.is_due(epoch_ended=True)


def test_what_a_resume_refuses_and_what_it_allows(photos):
    nmax.train(photos, **QUICK, out="run")
    for change in ({"seed": 1}, {"lr": 0.1}, {"epochs": 1}, {"act": "elu"}):
        with pytest.raises(UserError, match=f"--{next(iter(change))} was"):
            nmax.train(photos, **QUICK | change, out="run")
    moved = shutil.move(photos, "elsewhere")
    assert nmax.train(moved, **QUICK | {"epochs": 3}, out="run").summary["epochs"] == 3
    picture("other").save("elsewhere/red/2-00.png")
    with pytest.raises(UserError, match="data has changed"):
        nmax.train(moved, **QUICK | {"epochs": 4}, out="run")
    nmax.train(tinted(), **TINY | {"recipe": "fast"}, out="decaying")
    with pytest.raises(UserError, match="--epochs was 2"):
        nmax.train(tinted(), **TINY | {"recipe": "fast", "epochs": 3}, out="decaying")


@pytest.mark.parametrize("name", ["thesis.tex", "config.json"])
def test_out_never_takes_a_folder_of_other_files(photos, name):
    (folder := Path("mine")).mkdir()
    (folder / name).write_text("{}")
    with pytest.raises(UserError, match=r"did not write|another program's"):
        nmax.train(photos, **QUICK, out=folder)
    assert {path.name: path.read_text() for path in folder.iterdir()} == {name: "{}"}


def test_two_commands_cannot_share_a_run_folder(photos):
    with runs.claimed(Path("run"), runs.CONFIG), pytest.raises(UserError, match="Another command"):
        nmax.train(photos, **QUICK, out="run")


def test_a_long_run_says_so_at_the_start(monkeypatch, capsys):
    monkeypatch.setattr(loop, "LONG_RUN_SECONDS", 0)
    nmax.train(tinted(), **TINY | {"epochs": 5}, tensorboard=True, val_fraction=0, out="run")
    output = capsys.readouterr().out
    assert output.count("hours") == 1
    assert "--recipe fast" in output
    assert "\x1b" not in output
    assert b"train_loss" in next(Path("run/tensorboard").iterdir()).read_bytes()


def test_running_out_of_memory_gives_advice(monkeypatch):
    def exhausted(self):
        raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory allocating 1 bytes.")

    monkeypatch.setattr(loop.Loop, "train_epoch", exhausted)
    with pytest.raises(UserError, match="--accumulate 2"):
        nmax.train(tinted(), **TINY)


def test_nothing_is_traced_after_the_first_epoch_or_for_another_seed():
    traces = []

    class Counted(Tiny):
        def __call__(self, x, train):
            traces.append(x.shape)
            return super().__call__(x, train)

    def training_traces(**flags):
        traces.clear()
        nmax.train(tinted(), **TINY | {"model": Counted()} | flags)
        return traces.count((8, 8, 8, 3))

    assert training_traces(epochs=4) == 2  # The step and the recount.
    assert training_traces(seed=1, lr=0.01) == 0


def test_a_drive_without_locks_still_takes_a_run(monkeypatch):
    def unsupported(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr("fcntl.flock", unsupported)
    for epochs in (1, 2):
        assert nmax.train(tinted(), **TINY | {"epochs": epochs}, out="run").summary["epochs"] == epochs
