"""Replaying, listing and finishing runs."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

import nmax
from nmax import UserError
from nmax.config import recipes
from nmax.runs import narration, plan, replay
from nmax.runs.folder import RunFolder
from nmax.system import signals
from tests.helpers import QUICK, command, history


def edited(run, **changes):
    Path("edited.json").write_text(json.dumps(json.loads((run.path / "config.json").read_text()) | changes))
    return "edited.json"


def test_a_config_replays_a_run_under_new_defaults_and_runs_lists_what_differs(run, monkeypatch, capsys):
    monkeypatch.setitem(recipes.RECIPES, "paper", {"shift": 0.3, "lr": 0.5})
    assert command("train", "--config", run.path / "config.json", "--epochs=2", "--no-report", "--out=runs/a") == 0
    assert history("runs/a") == history(run.path)[:2]
    shutil.copytree(run.path, "runs/deeper/b")
    Path("runs/other").mkdir()
    Path("runs/other/config.json").write_text("{}")
    capsys.readouterr()
    assert command("runs") == 0
    header, _, first, second, fault = (line.split() for line in capsys.readouterr().out.splitlines())
    assert header[header.index("MB") + 1 :] == ["epochs"]
    assert (first[:3], first[-1], second[0]) == (["a", "finished", "2"], "2", "deeper/b")
    assert second[4] == f"{run.summary['test_accuracy']:.2%}"
    assert fault[:2] == ["Left", "out:"]


def test_a_stored_default_follows_the_flag_that_decides_it(run):
    def specs(file, **flags):
        return plan.resolved("photos", replay.flags("photos", {"config": file, **flags}))

    assert specs(run.path, optimizer="muon").schedule.lr == recipes.LEARNING_RATES["muon"][0]
    assert specs(edited(run, lr=0.02)).schedule.lr == 0.02
    file = edited(run, act="nmaf", gamma=0.3, given=["act", "gamma", "model"])
    assert [specs(file, act=act).model.gamma for act in ("nmaf-learned", "relu")] == [0.3, 0.5]


@pytest.mark.parametrize("setting", ["act", "model", "optimizer", "loss", "augment"])
def test_a_config_alone_imports_nothing(run, setting, capsys):
    Path("planted.py").write_text("f = abs")
    for name in ("train", "compare"):
        assert command(name, "--config", edited(run, **{setting: "planted:f"})) == 2
        assert f"If you trust it, give --{setting} planted:f" in capsys.readouterr().err
    assert "on_epoch" not in replay.flags("photos", {"config": edited(run, on_epoch="planted:f")})
    assert "planted" not in sys.modules


def test_a_stopped_run_is_scored_as_it_stands_goes_on_and_drops_its_state(run, monkeypatch, capsys):
    def stop(_, record):
        if record["epoch"] == 2:
            raise signals.Interrupted(2)

    folder, flags = RunFolder(Path("run")), QUICK | {"epochs": 3, "checkpoint_minutes": 0, "out": "run"}
    with monkeypatch.context() as patch, pytest.raises(signals.Interrupted):
        patch.setattr(narration.Narrator, "epoch_ended", stop)
        nmax.train(run.config.data, **flags)
    assert command("finish", "run") == 0
    assert (folder.summary()["epochs"], folder.summary()["stopped"]) == (2, True)
    assert folder.summary()["test_accuracy"] == nmax.load("run").evaluate()[0]["accuracy"]

    ended = nmax.train(run.config.data, **flags)
    summary, chances = ended.summary, ended.probabilities(run.config.data)
    assert (history("run"), summary["stopped"], len(folder.states())) == (history(run.path)[:3], False, 1)
    assert command("finish", "run", "--drop-state") == 0
    assert [path.name[:4] for path in folder.checkpoints.iterdir()] == ["best"]
    again = nmax.train(run.config.data, **flags)
    assert again.summary == summary
    np.testing.assert_array_equal(again.probabilities(run.config.data), chances)
    with pytest.raises(UserError, match="only its best weights"):
        nmax.train(run.config.data, **flags | {"epochs": 4})
