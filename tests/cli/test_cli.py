import importlib.util
import json
import math
import runpy
from pathlib import Path

import pytest

from nmax import cli
from nmax.cli import listings, wording
from nmax.config.presets import BUILT_IN
from nmax.config.schema import SETTINGS
from nmax.models import MODELS
from tests.helpers import ROOT, command, python, table


@pytest.mark.parametrize(
    ("arguments", "fix"),
    [
        ("train digits --act nmfa", "Did you mean 'nmaf'"),
        ("train digits --act nowhere:f", "Give module:name"),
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
        ("trian digits", "Did you mean 'train'"),
        ("train digit", "Did you mean 'digits'"),
        ("train --epoch 3 digits", "Did you mean --epochs"),
        ("train digits --learning_rate=1", "Did you mean --lr"),
        ("export run --format onxx", "Did you mean 'onnx'"),
        ("train", "Name the DATA"),
        ("train digits --fold 6/5", "such as 2/5"),
        ("compare digits --folds 3 --seeds 3", "take the place of seeds"),
        ("train --config nowhere.json", "no file"),
        ("finish .", "not an nmax run"),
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
    for name in ("inspect", "evaluate", "predict", "embed", "export", "compare", "runs", "finish", "models", "cache"):
        assert command(name, "--help") == 0


def test_help_opens_with_examples_that_parse_and_shows_every_default(capsys):
    for line in (line for lines in wording.EXAMPLES.values() for line in lines):
        assert cli.parser().parse_args(line.split()).command == line.split()[0]
    assert command("train", "--help") == 0
    shown = " ".join(capsys.readouterr().out.split())
    assert shown.index("examples:") < shown.index("most used:") < shown.index("--lr X") < shown.index("--data-dir")
    assert shown.count("(default: ") == len(SETTINGS) - 1
    assert "by recipe: fast 0.07, finetune 0.0005; else 0.001, or the preset's" in shown


def test_models_are_listed_as_they_measure(capsys):
    """If this fails, run the tool."""
    measured = runpy.run_path(str(ROOT / "tools/docs/model_table.py"))["row"]
    rows = {row["model"]: list(row.values()) for row in table(listings.MODELS)}
    assert [(name, *row[4:7]) for name, row in rows.items()] == [
        (name, str(entry.size), str(entry.min_size), entry.act) for name, entry in MODELS.items()
    ]
    for name in ("resnet18", "speednet", "icnn"):
        assert rows[name] == list(map(str, measured(name)))
    assert command("models") == 0
    assert "huang 1,184,426 1,186,346 52.8 M 32 16 relu" in " ".join(capsys.readouterr().out.split())


@pytest.mark.core
def test_an_experiment_runs_from_its_command_line():
    assert all(importlib.util.find_spec(f"experiments.{name}") for name in BUILT_IN)
    python("-m", "experiments.digits", "--model=cnn-a", "--size=8", "--act=nmaf", "--epochs=6", "--no-report")
    (summary,) = Path("runs").glob("digits-*/summary.json")
    assert json.loads(summary.read_text())["test_accuracy"] > 0.6
