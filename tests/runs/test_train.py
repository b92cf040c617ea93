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
import orbax.checkpoint as ocp
import pytest

import nmax
from nmax import UserError
from nmax.config import recipes
from nmax.data import splits
from nmax.runs import checkpoints, fitting, narration, results
from nmax.runs.folder import RunFolder
from nmax.system import memory, signals, storage
from nmax.training import loop
from tests.helpers import QUICK, ROOT, Tiny, history, picture, python, table, tinted

TINY = QUICK | {"model": Tiny()}


def scripted(monkeypatch, losses):
    """Make validation give these losses, epoch by epoch, and a flat accuracy."""
    validate = loop.Loop._validate

    def fake(self):
        scores, sample = validate(self)
        return scores | {"val_loss": losses[len(self.progress.history)], "val_accuracy": 0.5}, sample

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
    assert json.loads((run.path / "config.json").read_text())["format_version"] == 2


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
    monkeypatch.setattr(loop.schedules, "rates", lambda config, plateau, epoch, steps: np.full(steps, 1e38))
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
    pace = narration.Narrator.stepped

    def interrupt(self, seconds):
        if (len(self.loop.progress.history), self.loop.progress.step) == (1, 1):
            os.kill(os.getpid(), signal.SIGTERM)
        return pace(self, seconds)

    monkeypatch.setattr(narration.Narrator, "stepped", interrupt)
    with pytest.raises(signals.Interrupted):
        nmax.train(tinted(), **flags, out="run")
    assert checkpoints.complete(Path("run/checkpoints"), "state")[0].name == "state-0000000008-000001"
    chex.assert_trees_all_equal(nmax.train(tinted(), **flags, out="run").variables, unbroken.variables)
    assert history("run") == history("unbroken")


@pytest.mark.core
def test_sigkill_changes_nothing():
    assert "are the same" in python(ROOT / "tools/checks/kills.py", "--kills=2", "--epochs=6")


def test_a_damaged_newest_checkpoint_falls_back(capsys, monkeypatch):
    flags = TINY | {"checkpoint_minutes": 0}
    expected = nmax.train(tinted(), **flags | {"epochs": 3}, out="unbroken").variables
    with monkeypatch.context() as patch:  # Only a run that has not ended keeps two.
        patch.setattr(results, "finish", lambda *_: None)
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
            checkpoints.save(tmp_path / "state", {"weights": np.arange(1 << 20)}, None)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not (tmp_path / "state").exists()
    assert "Traceback" not in caplog.text


def test_a_slow_drive_gets_few_checkpoints():
    cadence = fitting.Cadence(minutes=10)
    assert cadence.is_due(epoch_ended=True)
    assert not cadence.is_due(epoch_ended=False)
    cadence.save_seconds = 30
    assert not cadence.is_due(epoch_ended=True)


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
    with RunFolder(Path("run")).held(None), pytest.raises(UserError, match="Another command"):
        nmax.train(photos, **QUICK, out="run")


def test_a_long_run_says_so_at_the_start(monkeypatch, capsys):
    monkeypatch.setattr(narration, "LONG_RUN_SECONDS", 0)
    monkeypatch.setattr(narration, "WORTH_SAYING", 0)
    nmax.train(tinted(), **TINY | {"epochs": 5}, tensorboard=True, val_fraction=0, out="run")
    output = capsys.readouterr().out
    assert output.count("hours") == 1
    assert "--recipe fast" in output
    assert "\x1b" not in output
    assert b"train_loss" in next(Path("run/tensorboard").iterdir()).read_bytes()


def test_running_out_of_memory_gives_advice(monkeypatch):
    def exhausted(self):
        raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory allocating 1 bytes.")

    monkeypatch.setattr(loop.Loop, "epoch", exhausted)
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


@pytest.mark.parametrize("number", [errno.ENOSYS, errno.ENOTSUP])
def test_a_drive_without_locks_still_takes_a_run(monkeypatch, number):
    def unsupported(*_):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr("fcntl.flock", unsupported)
    for epochs in (1, 2):
        assert nmax.train(tinted(), **TINY | {"epochs": epochs}, out="run").summary["epochs"] == epochs


def test_a_step_that_cannot_fit_is_refused_before_it_runs(monkeypatch):
    monkeypatch.setattr(memory, "room", lambda: 100)
    with pytest.raises(UserError, match=r"a step needs .* GB.*--size"):
        nmax.train(tinted(), **TINY)


@pytest.mark.parametrize("name", ["survey[b]/run", "a**b?", "back\\slash", os.fsdecode(b"caf\xe9")], ids=ascii)
def test_any_legal_path_is_a_run_folder(name, capsys):
    for epochs in (1, 2):
        run = nmax.train(tinted(), **TINY | {"epochs": epochs}, out=name)
    assert "Resuming after 1 epochs" in capsys.readouterr().out
    assert nmax.load(name, model=Tiny()).evaluate(tinted())[0]["accuracy"] == run.summary["test_accuracy"]


def test_nothing_is_pruned_for_a_checkpoint_that_does_not_read_back(monkeypatch):
    nmax.train(tinted(), **TINY, checkpoint_minutes=0, out="run")
    kept, read = sorted(Path("run/checkpoints").iterdir()), checkpoints.read
    monkeypatch.setattr(checkpoints, "read", lambda path: read(path) if path in kept else {})
    with pytest.raises(UserError, match="reads back as something else"):
        nmax.train(tinted(), **TINY | {"epochs": 3}, out="run")
    assert sorted(Path("run/checkpoints").iterdir()) == kept


def test_a_finished_result_stands_until_its_successor_is_whole(monkeypatch):
    scripted(monkeypatch, [0.5, 0.4, 0.3, 0.2, 0.1])
    flags, images = TINY | {"checkpoint_minutes": 0, "out": "run"}, tinted(9)[0]
    chances = nmax.train(tinted(), **flags).probabilities(images)
    files = {name: Path("run", name).read_bytes() for name in ("summary.json", "predictions.csv")}
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(results, "_summary", lambda *_: 1 / 0)
        nmax.train(tinted(), **flags | {"epochs": 5})
    assert files == {name: Path("run", name).read_bytes() for name in files}
    np.testing.assert_array_equal(nmax.load("run", model=Tiny()).probabilities(images), chances)
    assert nmax.train(tinted(), **flags | {"epochs": 5}).summary["weights"] == "checkpoints/best-000005"
    assert not Path("run/checkpoints/best-000002").exists()


def test_what_is_stored_stands_when_defaults_and_the_rule_for_splits_change(photos, monkeypatch, capsys):
    flags = QUICK | {"shift": 0.2}
    expected = nmax.train(photos, **flags | {"epochs": 3}, out="unbroken")
    folder = nmax.train(photos, **flags).path
    monkeypatch.setitem(recipes.RECIPES, "paper", {"zoom": 0.3})
    monkeypatch.setitem(recipes.RECIPES, "auto", {**recipes.RECIPES["auto"], "shift": 0.2})  # Changes the name.
    monkeypatch.setattr(splits, "ranks", lambda digests, seed: digests)
    resumed = nmax.train(photos, **flags | {"epochs": 3})
    assert "init=gentle zoom=0.0" in capsys.readouterr().out
    assert (resumed.path, history(folder)) == (folder, history("unbroken"))
    assert resumed.evaluate()[0]["loss"] == expected.summary["test"]["loss"]
    with pytest.raises(UserError, match="--shift was 0.2"):  # A flag that is dropped is a change, too.
        nmax.train(photos, **QUICK | {"epochs": 3}, out=folder)


def test_a_users_edits_in_a_run_folder_are_kept_and_never_read(photos):
    accuracy = nmax.train(photos, **QUICK, out="run").summary["test_accuracy"]
    edits = {
        name: "\ufeff" + Path("run", name).read_text().replace(",", ";") for name in ("splits.csv", "predictions.csv")
    }
    for name, text in edits.items():
        Path("run", name).write_text(text)
    assert nmax.load("run").evaluate()[0]["accuracy"] == accuracy
    nmax.train(photos, **QUICK | {"epochs": 9}, out="run")
    assert Path("run/splits.csv").read_text() == edits["splits.csv"]
    assert Path("run/predictions-yours-1.csv").read_text() == edits["predictions.csv"]
    assert len(table("run/predictions.csv")[0]) == 4


@pytest.mark.core
def test_the_best_weights_load_with_orbax_alone(run):
    variables = ocp.StandardCheckpointer().restore(run.path / run.summary["weights"])
    images = np.stack([picture(i, (8, 8)) for i in range(4)])
    logits = nmax.models.create("icnn", 3).apply(variables, images / 255)
    np.testing.assert_allclose(
        jax.nn.softmax(logits / run.summary["temperature"]), run.probabilities(images), atol=1e-5
    )
