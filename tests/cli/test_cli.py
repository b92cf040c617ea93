import importlib.util
import json
import math
from pathlib import Path

import pytest

from nmax.config.presets import BUILT_IN
from nmax.models import MODELS
from tests.helpers import command, python


@pytest.mark.parametrize(
    ("arguments", "fix"),
    [
        ("train digits --act nmfa", "Did you mean 'nmaf'"),
        ("train digits --act nowhere:f", "Name a function"),
        ("train digits --act nmaf --gamma 1", "(0, 1)"),
        ("train digits --act nmaf --gamma nan", "(0, 1)"),
        (f"train digits --act nmaf --alpha {math.pi}", "no multiple of pi"),
        ("train digits --act relu --gamma 0.3", "--act nmaf"),
        ("train cifar10 --model inception-v3 --size 32", "--size 75"),
        ("train digits --model resnet", "resnet18"),
        ("train digits --width 2", "no --width"),
        ("train digits --epochs 0", "[1, inf)"),
        ("train digits --epochs many", "invalid int"),
        ("train digits --recipe finetune", "--recipe fast"),
        ("train digits --val-fraction 0.5 --test-fraction 0.5", "Lower them"),
        ("train digits --preset huang", "Choose from digits"),
        ("train cifar10 --data-dir damaged.tar.gz", "Download it again"),
        ("train cifar10 --data-dir nowhere", "no folder"),
        ("train nowhere", "Give a folder"),
        ("predict nowhere a.jpg", "no run folder"),
        ("evaluate .", "not an nmax run"),
        ("compare digits --limit 10 20", "cannot vary"),
        ("", "--help"),
    ],
)
def test_a_mistake_gets_one_line_that_names_the_fix(arguments, fix, capsys):
    Path("damaged.tar.gz").write_bytes(b"\x1f\x8b\x08" + bytes(40))
    assert command(*arguments.split()) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert fix in line


def test_help_loads_nothing_heavy():
    code = "import sys; from nmax import cli; cli.parser().format_help(); print({'jax', 'numpy'} & set(sys.modules))"
    assert python("-c", code).strip() == "set()"
    for name in ("train", "inspect", "evaluate", "predict", "export", "compare", "models", "cache"):
        assert command(name, "--help") == 0


def test_models_are_listed(capsys, monkeypatch):
    monkeypatch.setattr("nmax.models.MODELS", {"huang": MODELS["huang"]})
    assert command("models") == 0
    assert "huang 1,184,426 1,186,346 52.8 M 32 16 relu" in " ".join(capsys.readouterr().out.split())


@pytest.mark.core
def test_an_experiment_runs_from_its_command_line():
    assert all(importlib.util.find_spec(f"experiments.{name}") for name in BUILT_IN)
    python("-m", "experiments.digits", "--model=cnn-a", "--size=8", "--act=nmaf", "--epochs=6", "--no-report")
    (summary,) = Path("runs").glob("digits-*/summary.json")
    assert json.loads(summary.read_text())["test_accuracy"] > 0.6
