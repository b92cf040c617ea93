import math
import os
import re
import signal
import threading
import time
from pathlib import Path

import flax.linen as nn
import jax.numpy as jnp
import optax
import pytest

import nmax
from nmax import UserError, cli
from nmax.config import recipes
from nmax.data import splits
from nmax.models import cost
from nmax.reports import study_figures
from nmax.runs import plan
from nmax.runs.folder import RunFolder
from nmax.studies import statistics, together, tuning, variants
from nmax.system import console, devices, signals
from tests.helpers import QUICK, QUICK_FLAGS, Tiny, command, history, table, tinted


@pytest.fixture(autouse=True)
def _no_figures(monkeypatch):
    """Saving them is most of the time of a tiny study. `test_publishing.py` and the docs' example do it."""
    monkeypatch.setattr(study_figures, "_saved", lambda _: dict.fromkeys(study_figures.FORMATS, b""))


def test_variants_keep_their_order_and_share_a_recipe():
    found = variants.expand("photos", {"act": ["relu", "nmaf"], "gamma": [0.2, 0.8]})
    assert list(found) == ["relu", "nmaf gamma=0.2", "nmaf gamma=0.8"]
    assert {flags["recipe"] for flags in found.values()} == {"fast"}
    assert list(variants.expand("digits", {"act": [jnp.tanh, "elu", "elu"]})) == ["tanh", "elu", "elu (2)"]
    found = variants.expand("digits", {"optimizer": [optax.adam, "sgd"], "momentum": [0.5, 0.9]})
    assert list(found) == ["adam", "sgd momentum=0.5", "sgd momentum=0.9"]
    assert list(variants.expand("digits", {"act": "elu"})) == ["huang"]
    for names, fault in [(["a"], "one for each of: lr=0.1, lr=1"), (["a", "a"], "twice"), (["a", "b\n"], "no line")]:
        with pytest.raises(UserError, match=fault):
            variants.expand("digits", {"lr": [0.1, 1.0]}, names)


def test_a_copy_shows_no_difference_and_more_seeds_add_only_those(photos, capsys):
    arguments = ["compare", photos, *QUICK_FLAGS, "--epochs=2", "--act", "leaky-relu", "leaky-relu", "--out=study"]
    assert command(*arguments, "--seeds=2") == 0
    assert history("study/variant-1/seed-1") == history("study/variant-2/seed-1") != history("study/variant-1/seed-0")
    assert "extended" not in capsys.readouterr().out
    summary = nmax.compare(photos, 3, **QUICK, act=["leaky-relu"] * 2, test_noise=[0, 1], out="study")
    assert capsys.readouterr().out.count(": done") == 2
    assert (summary["comparisons"][0]["difference"], summary["comparisons"][0]["verdict"]) == (0, statistics.UNDECIDED)
    assert summary["extended"]
    first, second = summary["variants"]
    assert first["noise_curve"] == second["noise_curve"]
    assert first["noise_curve"][0]["mean"] == first["mean"]
    assert "Trained clean, tested noisy" in Path("study/report.html").read_text()
    assert command(*arguments, "--lr=0.1") == 2


def test_one_more_value_trains_only_its_variant(capsys):
    flags = QUICK | {"model": Tiny(), "epochs": 1}
    first = nmax.compare(tinted(), 1, **flags, lr=0.01)
    capsys.readouterr()
    grown = nmax.compare(tinted(), 1, **flags, lr=[0.1, 0.01, 0.001], names=["hot", "warm", "cold"])
    (folder,) = Path("runs").iterdir()
    assert re.findall(r"(\w+), seed 0: done", capsys.readouterr().out) == ["hot", "cold"]
    assert [v["folder"] for v in grown["variants"]] == ["variant-2", "variant-1", "variant-3"]
    assert grown["variants"][1]["accuracies"] == first["variants"][0]["accuracies"]
    assert "no detectable" not in (folder / "summary.json").read_text() + (folder / "report.html").read_text()

    fewer = nmax.compare(tinted(), 2, **flags, lr=[0.001, 0.1])
    assert capsys.readouterr().out.count(": done") == 2
    cold, hot = (variant["accuracies"] for variant in fewer["variants"])
    assert fewer["comparisons"][0]["interval"] == statistics.compare(hot, cold, 2, fewer["counts"]["test"])["interval"]
    with pytest.raises(UserError, match="--lr was 0.001 and is now 0.5"):
        nmax.compare(tinted(), 1, **flags, lr=[0.1, 0.01, 0.5], out=folder)


def test_folds_test_each_image_once_and_tune_within_each(photos, capsys, monkeypatch):
    monkeypatch.setattr(tuning, "MOST_TRIALS", 1)
    flags = QUICK | {"model": Tiny(), "epochs": 1, "folds": 3, "tune_lr": True, "out": "study"}
    summary = nmax.compare(photos, **flags)
    rows = [row for run in summary["runs"] for row in table(f"study/variant-1/{run}/splits.csv")]
    assert sorted(row["path"] for row in rows if row["split"] == "test") == sorted(map(str, photos.glob("*/*")))
    for run in summary["runs"]:
        (trial,) = Path("study/variant-1").glob(f"{run}-rate-*")
        assert table(trial / "splits.csv") == table(f"study/variant-1/{run}/splits.csv")
    (variant,) = summary["variants"]
    assert variant["interval"] == statistics.estimate(variant["accuracies"], folds=True)["interval"]
    assert nmax.load("study/variant-1/fold-3", model=Tiny()).evaluate()[0]["accuracy"] == variant["accuracies"][2]
    capsys.readouterr()
    assert nmax.compare(photos, **flags) == summary
    assert ": done" not in capsys.readouterr().out
    with pytest.raises(UserError, match="--fold was 1/3"):
        nmax.compare(photos, **flags | {"folds": 4})


def test_diverged_runs_are_counted():
    summary = nmax.compare(tinted(), 2, **QUICK | {"model": Tiny(), "lr": [0.01, 1e38]})
    assert [variant["diverged"] for variant in summary["variants"]] == [0, 2]
    assert summary["variants"][1]["accuracies"] == [1 / 3] * 2


@pytest.mark.parametrize(
    ("peak", "diverges", "tried"), [(0, 9, [-1, 1]), (3, 9, [-1, 4]), (-3, -2, [-4, 1]), (20, 30, [-1, 7])]
)
def test_tuning_goes_on_while_the_best_rate_is_at_an_edge(monkeypatch, peak, diverges, tried):
    def scores(_, trial):
        step = round(math.log(trial.specs.schedule.lr / 0.01, 3))
        return {"val_accuracy": None if step >= diverges else 1 - abs(step - peak) / 50, "val_loss": 1}

    monkeypatch.setattr(tuning, "_scores", scores)
    search = tuning.tune("", plan.for_run(tinted(), QUICK | {"lr": 0.01}), Path("rate"), "seed-*")
    rates = [0.01 * 3**step for step in range(tried[0], tried[1] + 1)]
    assert [trial["lr"] for trial in search["trials"]] == rates
    assert (search["lr"], search["at_edge"]) == (0.01 * 3 ** min(peak, 7), peak > 7)


def test_tuning_never_scores_the_test_split_and_a_rate_in_use_stands(monkeypatch):
    flags = QUICK | {"model": Tiny(), "lr": 1e-4, "epochs": 1, "tune_lr": True, "out": "study"}
    with monkeypatch.context() as patch:
        patch.setattr(tuning, "MOST_TRIALS", 3)
        summary = nmax.compare(tinted(), 1, **flags)
    assert "at an edge" in Path("study/table.md").read_text()
    assert nmax.compare(tinted(), 2, **flags)["variants"][0]["lr"] == summary["variants"][0]["lr"]
    trials = {float(path.name[5:]): history(path)[0]["val_accuracy"] for path in Path("study/variant-1").glob("rate-*")}
    assert trials[float(f"{summary['variants'][0]['lr']:.3g}")] == max(trials.values())
    assert (len(trials), list(Path("study").glob("*/rate-*/summary.json"))) == (3, [])
    with pytest.raises(UserError, match="cannot vary"):
        nmax.compare(tinted(), split_seed=[1, 2])


def test_seeds_at_once_stop_on_a_signal_and_end_as_seeds_in_turn(monkeypatch):
    flags, meeting, add = QUICK | {"model": Tiny(), "epochs": 3}, threading.Barrier(2), RunFolder.write_history

    def meet_and_signal(folder, epochs):
        if folder.path.name >= "seed-2" and len(epochs) == 1:
            if meeting.wait(60) == 0:  # Passes only if two runs are under way.
                os.kill(os.getpid(), signal.SIGTERM)
            while not signals._caught:
                time.sleep(0.01)
        add(folder, epochs)

    with monkeypatch.context() as patch, pytest.raises(signals.Interrupted):
        patch.setattr(RunFolder, "write_history", meet_and_signal)
        nmax.compare(tinted(), 5, **flags, at_once=2, out="together")
    assert {path.parent.name for path in Path("together").glob("*/*/result.json")} == {"seed-0", "seed-1"}
    assert not Path("together/variant-1/seed-4").exists()

    found, expected = (nmax.compare(tinted(), 5, **flags, at_once=n, out=o) for n, o in [(2, "together"), (1, "turns")])
    assert found["variants"][0]["accuracies"] == expected["variants"][0]["accuracies"]
    for seed in range(5):
        assert history(f"together/variant-1/seed-{seed}") == history(f"turns/variant-1/seed-{seed}")


def test_only_small_runs_share_a_cpu(monkeypatch):
    monkeypatch.setattr(devices, "cores", lambda: 3)
    small = plan.for_run(tinted(), QUICK | {"model": Tiny()})
    large = plan.for_run(tinted(), QUICK | {"model": "cnn-a", "size": 128, "batch_size": 512})
    assert [together.room(plans, None) for plans in ([small], [small, large])] == [3, 1]

    class Two(nn.Module):
        @nn.compact
        def __call__(self, x, train):
            return nn.Dense(2)(nn.relu(nn.Conv(5, (3, 3))(x)))

    assert cost.map_values(Two(), 8) == 8 * 8 * (5 + 2)


@pytest.mark.parametrize(("spare", "expected"), [(1 << 10, 1), (1 << 34, together.MOST)])
def test_an_accelerators_memory_sets_how_many_share_it(photos, monkeypatch, spare, expected):
    made = plan.for_run(photos, QUICK | {"model": Tiny()})
    monkeypatch.setattr(together.jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr(together.devices, "spare_memory", lambda: spare)
    assert together.room([made], None) == expected


def test_a_study_lists_what_else_differs(capsys):
    flags = {"model": ["cnn-a", "speednet"], "recipe": "paper", "act": "relu", "epochs": 1, "limit": 9}
    summary = nmax.compare(tinted(), 1, **flags, out="study")
    assert summary["also_differ"] == {"size": [8, 9]}
    assert "also differ in size (8, 9)" in Path("study/table.md").read_text()
    assert capsys.readouterr().out.index("also differ") > 0


def test_one_share_of_frozen_layers_is_listed_when_it_means_different_places():
    flags = {"recipe": "finetune", "model": ["resnet18", "resnet101"]}
    plans = {name: plan.for_run(tinted(), chosen) for name, chosen in variants.expand("arrays", flags).items()}
    assert variants.side_effects(plans, flags) == {"frozen": ["stem to stage3", "stem to stage3/block20"]}


def test_variants_with_different_test_images_are_never_paired(monkeypatch):
    monkeypatch.setattr(variants, "SAME_TEST", ())  # As for a setting that shapes the split without saying so.
    with pytest.raises(UserError, match="different splits"):
        nmax.compare(tinted(), 1, **QUICK | {"model": Tiny()}, split_seed=[0, 1])


def test_pretrained_weights_can_be_what_varies():
    flags = vars(cli.parser().parse_args(["compare", "photos", "--model=resnet18", "--pretrained", "yes", "no"]))
    chosen = variants.expand("photos", {name: flags[name] for name in ("model", "pretrained")})
    specs = [plan.resolved("photos", settings) for settings in chosen.values()]
    assert [(s.model.pretrained, s.model.freeze > 0, s.optimizer.optimizer) for s in specs] == [
        (True, True, "adam"),
        (False, False, "muon"),
    ]


def test_a_study_outlives_a_new_default_and_a_new_setting_and_keeps_an_edited_table(monkeypatch, capsys):
    flags = QUICK | {"model": Tiny(), "epochs": 1}
    first = nmax.compare(tinted(), 1, **flags)
    (folder,) = Path("runs").iterdir()
    assert "zoom" not in (folder / "study.json").read_text()  # So a study from before that setting reads the same.
    (folder / "table.tex").write_text("my caption")
    monkeypatch.setitem(recipes.RECIPES, "paper", {"shift": 0.3, "lr": 0.5})
    capsys.readouterr()
    second = nmax.compare(tinted(), 2, **flags)
    assert (list(Path("runs").iterdir()), capsys.readouterr().out.count(": done")) == ([folder], 1)
    assert second["variants"][0]["accuracies"][:1] == first["variants"][0]["accuracies"]
    assert nmax.load(folder / "variant-1/seed-1", model=Tiny()).config.shift == 0.1
    assert (folder / "table-yours-1.tex").read_text() == "my caption"
    ranks = splits.ranks
    with monkeypatch.context() as patch:  # A variant that joins later gets the study's defaults and splits.
        patch.setattr(splits, "ranks", lambda digests, seed: ranks(digests, seed + 1))
        assert nmax.compare(tinted(), 1, **flags, lr=[None, 0.1], out=folder)["also_differ"] == {}
    with pytest.raises(UserError, match="another study: --epochs was 1"):
        nmax.compare(tinted(), 2, **flags | {"epochs": 2}, out=folder)
    with pytest.raises(UserError, match="only its best weights"):
        nmax.train(tinted(), **flags | {"epochs": 2}, out=folder / "variant-1/seed-0")


def test_a_long_run_of_a_study_shows_its_progress_under_its_name(monkeypatch, capsys):
    flags = QUICK | {"model": Tiny(), "lr": [0.1, 0.01], "names": ["fast", "slow"]}
    nmax.compare(tinted(), 1, **flags, out="short")
    assert "Epoch" not in capsys.readouterr().out
    monkeypatch.setattr(console, "LOG_SECONDS", 0)
    nmax.compare(tinted(), 1, **flags, out="long")
    lines = [line for line in capsys.readouterr().out.splitlines() if "Epoch" in line]
    assert {line.partition(": Epoch")[0] for line in lines} == {"fast, seed 0", "slow, seed 0"}
    assert lines[-1].startswith("slow, seed 0: Epoch 2/2 100%")
    with console.quiet():
        nmax.compare(tinted(), 1, **flags, out="quiet")
    assert not capsys.readouterr().out
