"""Edited code never gets the old code's results."""

from pathlib import Path

import flax.linen as nn
import jax
import jax.numpy as jnp
import pytest

import nmax
from nmax import UserError
from nmax.runs import own
from tests.helpers import QUICK, history, tinted

EDITS = {"slope": 0.1, "dropout": 0.1, "deviation": 0.1, "ceiling": 100.0}


def leaky(x):
    return jnp.minimum(nn.leaky_relu(x, EDITS["slope"]), EDITS["ceiling"])


class Listed(nn.Module):
    """A list as a field leaves it without a hash."""

    widths: list[int]

    @nn.compact
    def __call__(self, x, train):
        for width in self.widths:
            x = leaky(nn.Conv(width, (3, 3), kernel_init=nn.initializers.normal(EDITS["deviation"]))(x))
        return nn.Dense(3)(nn.Dropout(EDITS["dropout"], deterministic=not train)(x.mean((1, 2))))


FLAGS = QUICK | {"model": Listed([4]), "epochs": 1}


@pytest.mark.core
def test_any_edit_to_a_model_is_refused_by_name_and_a_new_run_uses_it(monkeypatch, capsys):
    nmax.train(tinted(), **FLAGS, out="run")
    for name in EDITS:
        with monkeypatch.context() as patch, pytest.raises(UserError, match="your own model has changed"):
            patch.setitem(EDITS, name, 0.9 * EDITS[name])
            nmax.train(tinted(), **FLAGS, out="run")
    nmax.train(tinted(), **FLAGS | {"model": Listed([4])}, out="run")
    assert "Resuming" in capsys.readouterr().out
    monkeypatch.setitem(EDITS, "slope", 0.9)
    assert history(nmax.train(tinted(), **FLAGS, out="edited").path) != history("run")
    with pytest.raises(UserError, match="computes something else"):
        nmax.load("run", model=Listed([4]))


def test_after_an_upgrade_the_same_code_resumes_and_other_code_does_not(monkeypatch):
    nmax.train(tinted(), **FLAGS, out="run")
    monkeypatch.setattr(own, "_libraries", lambda: jax.__version__ + " and later")
    monkeypatch.setattr(own, "_program", lambda *_: f"another text for {EDITS}")
    with monkeypatch.context() as patch, pytest.raises(UserError, match="your own model has changed"):
        patch.setitem(EDITS, "slope", 0.9)
        nmax.train(tinted(), **FLAGS, out="run")
    assert nmax.train(tinted(), **FLAGS | {"epochs": 2}, out="run").summary["epochs"] == 2


def test_a_study_of_an_edited_activation_is_refused_or_trained_anew(monkeypatch):
    flags = QUICK | {"model": "cnn-a", "act": leaky, "epochs": 1}
    nmax.compare(tinted(), 1, **flags)
    (first,) = Path("runs").iterdir()
    monkeypatch.setitem(EDITS, "ceiling", 6.0)  # Beyond the values that a probe would try.
    with pytest.raises(UserError, match="another study: your own activation has changed"):
        nmax.compare(tinted(), 1, **flags, out=first)
    nmax.compare(tinted(), 1, **flags)
    assert len(list(Path("runs").glob("*/variant-1/seed-0"))) == 2
