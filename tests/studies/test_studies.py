import os
import signal
import threading
import time
from pathlib import Path

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import nmax
from nmax import UserError, cli
from nmax.config import recipes
from nmax.models import cost
from nmax.reports import study as report
from nmax.runs import plan
from nmax.runs.folder import RunFolder
from nmax.studies import statistics, together, variants
from nmax.system import devices, signals
from tests.helpers import QUICK, QUICK_FLAGS, Tiny, command, history, tinted


def simulated(random, seeds, gaps):
    """Verdicts on variants that share each seed's luck."""
    luck = random.normal(0.9, 0.01, seeds)
    baseline, *others = (luck + gap + random.normal(0, 0.002, seeds) for gap in (0, *gaps))
    return [statistics.compare(other, baseline, len(gaps), 10_000)["verdict"] for other in others]


def test_false_verdicts_come_one_study_in_twenty(monkeypatch):
    monkeypatch.setattr(statistics, "seeds_needed", lambda *_: None)
    random = np.random.default_rng(0)
    for gaps in ([0], [0, 0, 0]):
        false = np.mean([set(simulated(random, 5, gaps)) != {statistics.UNDECIDED} for _ in range(2000)])
        assert false == pytest.approx(0.05, abs=0.015)
    assert simulated(random, 5, [0.02, -0.02]) == ["better", "worse"]


def test_the_interval_is_scipys_and_the_seeds_needed_are_the_textbooks():
    a, b = np.random.default_rng(0).normal(0.9, 0.01, (2, 6))
    expected = stats.ttest_rel(a, b).confidence_interval(1 - 0.05 / 2)
    assert statistics.compare(a, b, 2, 10_000)["interval"] == pytest.approx(list(expected))
    assert [statistics.seeds_needed(effect, 0.05) for effect in (0.5, 1, 0)] == [34, 10, None]


def test_luck_with_few_seeds_is_no_verdict():
    assert statistics.compare([0.91, 0.92], [0.90, 0.91], 1, 100)["verdict"] == statistics.UNDECIDED
    assert statistics.compare([0.99], [0.5], 1, 100)["verdict"] == statistics.UNDECIDED


def test_variants_keep_their_order_and_share_a_recipe():
    found = variants.expand("photos", {"act": ["relu", "nmaf"], "gamma": [0.2, 0.8]})
    assert list(found) == ["act=relu", "act=nmaf gamma=0.2", "act=nmaf gamma=0.8"]
    assert {flags["recipe"] for flags in found.values()} == {"fast"}
    assert list(variants.expand("digits", {"act": [jnp.tanh, "elu", "elu"]})) == ["custom:tanh", "elu", "elu (2)"]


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

    summary["variants"][0]["name"] = r"a|b_\input{x}"
    assert r"a\|b\_\\input{x}" in report.markdown(summary)
    assert r"a$|$b\_\textbackslash{}input\{x\}" in report.latex(summary)


def test_diverged_runs_are_counted():
    summary = nmax.compare(tinted(), 2, **QUICK | {"model": Tiny(), "lr": [0.01, 1e38]})
    assert [variant["diverged"] for variant in summary["variants"]] == [0, 2]
    assert summary["variants"][1]["accuracies"] == [1 / 3] * 2


def test_tuning_never_scores_the_test_split():
    flags = QUICK | {"model": Tiny(), "lr": [0.003, 0.009], "epochs": 1}
    summary = nmax.compare(tinted(), 1, **flags, tune_lr=True, out="study")
    trials = {float(path.name[5:]): history(path)[0]["val_accuracy"] for path in Path("study/variant-1").glob("rate-*")}
    assert trials[round(summary["variants"][0]["lr"], 6)] == max(trials.values())
    assert "one seed cannot tell" in Path("study/table.md").read_text()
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
    with pytest.raises(UserError, match="another study: --epochs was 1"):
        nmax.compare(tinted(), 2, **flags | {"epochs": 2}, out=folder)
    with pytest.raises(UserError, match="only its best weights"):
        nmax.train(tinted(), **flags | {"epochs": 2}, out=folder / "variant-1/seed-0")
