"""The recipes auto and probe, on a backbone that sees colours alone and so is blind to left and right."""

import os
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageOps

import nmax
from nmax import UserError
from nmax.config import recipes
from nmax.evaluation.features import Extractor
from nmax.models import MODELS, pretrained, registry
from nmax.models.modules import TORCH
from nmax.runs import narration, plan, replay, stages
from nmax.system import signals
from tests.helpers import command, make_photos, picture, put, random_variables, table


def colours(net, x):
    for number in (1, 2, 3):
        x = net.block(1, number).conv(x, 16)
    return net.pooled_head(x)


@pytest.fixture(autouse=True)
def passes(monkeypatch, tmp_path):
    """Puts that backbone in the default's place, and lists how many images each call of it gets."""
    monkeypatch.setitem(MODELS, "colours", registry.Entry(colours, TORCH, 16, 1))
    monkeypatch.setitem(pretrained.SOURCES, "colours", pretrained.SOURCES["resnet18"])
    monkeypatch.setattr(recipes, "PROBE_MODELS", ["colours"])
    monkeypatch.setitem(recipes.SCRATCH_STAGE, "width", 0.06)
    monkeypatch.setitem(recipes.SCRATCH_STAGE, "epochs", 8)
    monkeypatch.setattr(pretrained, "read", lambda *_: None)
    monkeypatch.setattr(
        pretrained,
        "port",
        lambda name, _, fresh: random_variables(nmax.models.create(name, len(fresh["params"]["head"]["bias"])), 16),
    )
    monkeypatch.setenv("NMAX_CACHE", str(tmp_path / "cache"))
    counts, compute = [], Extractor.compute
    monkeypatch.setattr(
        Extractor, "compute", lambda *arguments: counts.append(len(arguments[2])) or compute(*arguments)
    )
    return counts


def arrows(root, count=160):
    for i in range(count):
        image = picture(i, (16, 16)).point(lambda value: 150 + value // 2)
        ImageDraw.Draw(image).polygon([(2 + i % 3, 8), (12, 3), (12, 13)], "black")
        (folder := root / ("left", "right")[i % 2]).mkdir(parents=True, exist_ok=True)
        (ImageOps.mirror(image) if i % 2 else image).save(folder / f"{i}.png")
    return root


QUIET = {"precision": "float32", "report": False}


@pytest.mark.core
def test_an_easy_task_ends_at_the_probe_as_an_ordinary_run_with_its_wrong_labels_found(tmp_path, passes, capsys):
    root = make_photos(tmp_path / "d", count=70)
    for i in range(4):  # A file's bytes decide its split, and a PNG's vary with the version of Pillow.
        (root / "red" / f"2-{i:02d}.png").unlink()
        picture(f"red/2-{i:02d}.png", channel=0).save(root / "blue" / f"{i}.bmp")
    wrong = set(map(str, root.glob("blue/*.bmp")))
    run = nmax.train(root, precision="float32", test_fraction=0.5)
    assert "Stage 1, probe at 16 px: validation accuracy" in capsys.readouterr().out
    assert ([stage["kept"] for stage in run.summary["stages"]], sum(passes)) == ([True], 210)

    suspects, splits = table(run.path / "suspects.csv"), {r["path"]: r["split"] for r in table(run.path / "splits.csv")}
    assert {(row["path"], row["label"], row["suggested"]) for row in suspects[:4]} == {
        (p, "blue", "red") for p in wrong
    }
    assert {splits[path] for path in wrong} >= {"train", "test"}
    assert all(path in (run.path / "report.html").read_text() for path in wrong)

    rows = table(run.path / "predictions.csv")
    answers = run.predict([row["path"] for row in rows])
    assert [a.confidence for a in answers] == pytest.approx([float(row["confidence"]) for row in rows], abs=1e-4)
    assert run.evaluate()[0]["accuracy"] == run.summary["test_accuracy"] > 0.9
    assert run.export().stat().st_size


def test_left_and_right_escalate_without_mirroring_and_resume(tmp_path, monkeypatch, capsys):
    root, ended = arrows(tmp_path / "d"), narration.Narrator.epoch_ended
    expected = nmax.train(root, **QUIET, out="unbroken")
    assert [(s["name"][:5], s["kept"]) for s in expected.summary["stages"]] == [("probe", False), ("small", True)]
    assert (expected.config.flip, expected.config.recipe, expected.summary["test_accuracy"]) == ("none", "auto", 1)
    assert expected.evaluate(tta=True)[0]["accuracy"] == 1

    with monkeypatch.context() as patch, pytest.raises(signals.Interrupted):
        patch.setattr(narration.Narrator, "epoch_ended", lambda *x: os.kill(os.getpid(), signal.SIGTERM) or ended(*x))
        nmax.train(root, **QUIET)
    assert command("finish", shutil.copytree("runs/d-precision=float32", "cut")) == 0
    assert [stage["name"][:5] for stage in nmax.load("cut").summary["stages"]] == ["probe", "small"]
    again = replay.flags(str(root), {"config": "unbroken"})
    assert plan.resolved(str(root), again).model == plan.resolved(str(root), QUIET).model
    for trains in (True, False):  # The second command finds the run finished.
        capsys.readouterr()
        run = nmax.train(root, **QUIET)
        output = capsys.readouterr().out
        assert ("Resuming" in output, "Epoch 1/" in output, "Epoch 8/" in output) == (True, False, trains)
        assert run.summary["test"] == expected.summary["test"]
    assert not (run.path / "stages").exists()


def test_a_named_backbone_is_never_replaced_and_probe_never_escalates(tmp_path):
    root = arrows(tmp_path / "d", 80)
    run = nmax.train(root, **QUIET, model="colours")
    assert (run.config.model, [stage["name"][:5] for stage in run.summary["stages"]]) == ("colours", ["probe", "backb"])
    assert len(nmax.train(root, **QUIET, recipe="probe").summary["stages"]) == 1


def test_mirroring_needs_evidence_from_every_class(tmp_path):
    root = make_photos(tmp_path / "d", count=40)
    assert stages.probed(plan.for_run(root, QUIET)).mirrors_harmlessly()
    assert not stages.probed(plan.for_run(arrows(root, 60), QUIET)).mirrors_harmlessly()


def test_added_photos_and_a_new_class_cost_only_their_own_passes(tmp_path, passes):
    root = make_photos(tmp_path / "d", ("blue", "green"), 30)
    first = nmax.train(root, **QUIET, out="first")
    put(root, *(f"red/{i}.png" for i in range(10)), channel=0)
    passes.clear()
    second = nmax.train(root, **QUIET, pretrained="first", split_seed=1, out="second")
    assert (sum(passes), second.class_names, second.summary["test_accuracy"]) == (10, ["blue", "green", "red"], 1)
    before, after = ({row["path"]: row["split"] for row in table(run.path / "splits.csv")} for run in (first, second))
    assert all(after[path] == "train" for path, split in before.items() if split == "train")
    with pytest.raises(UserError, match="has --size 16"):
        nmax.train(root, pretrained="first", size=32)


def test_fine_tuning_from_a_run_starts_with_its_answers(run, tmp_path):
    root = make_photos(tmp_path / "d", ("aqua", "green", "red"))
    made = plan.for_run(root, {"pretrained": run.path, "recipe": "finetune"})
    head, old = stages.start.variables(made)["params"]["head"], run.variables["params"]["head"]
    np.testing.assert_array_equal(head["kernel"], old["kernel"] * np.float32([[0, 1, 1]]))


def test_unknown_images_are_declined_sorted_and_embedded(tmp_path):
    run = nmax.train(make_photos(tmp_path / "d", count=40), **QUIET)
    shutil.rmtree("d")
    new = put(tmp_path / "new", *(f"{side}/{i}.png" for side in "ab" for i in range(15)), channel=0)
    Image.new("RGB", (16, 16), "white").save(new / "blank.png")
    line = ["predict", run.path, new, "--reject-unknown", "--sort-into=sorted", "--csv=out.csv"]
    assert command(*line) == command(*line) == 0
    answers = {Path(row["path"]).relative_to(new).as_posix(): row["prediction"] for row in table("out.csv")}
    assert answers.pop("blank.png") == ""
    assert list(answers.values()).count("red") >= 26
    assert Path("sorted/(declined)/blank.png").exists()
    contents = [sorted(file.read_bytes() for file in root.rglob("*.png")) for root in (Path("sorted"), new)]
    assert contents[0] == contents[1]

    assert command("embed", run.path, new, "--out=features.npz") == 0
    with np.load("features.npz") as stored:
        logits = stored["features"] @ np.asarray(run.variables["params"]["head"]["kernel"])
        logits += np.asarray(run.variables["params"]["head"]["bias"])[None]
        assert [run.class_names[i] for i in logits.argmax(1)] == [
            a.prediction for a in run.predict(stored["paths"].tolist())
        ]


@pytest.mark.parametrize(
    ("count", "flags"), [(1, {}), (3, {}), (6, {"val_fraction": 0, "balance": True, "noise": 0.05})]
)
def test_very_few_images_or_no_validation(tmp_path, count, flags):
    run = nmax.train(make_photos(tmp_path / "d", count=count), **QUIET | {"report": True}, **flags)
    assert run.predict(picture("new", channel=0))[0].prediction == "red"


def test_a_small_export(tmp_path, capsys):
    run = nmax.train(make_photos(tmp_path / "d"), **QUIET)
    assert command("export", run.path, "--quantize=int8", "--out=small.onnx") == 0
    assert "9 of 9" in capsys.readouterr().out
