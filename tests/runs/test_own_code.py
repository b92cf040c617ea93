"""The user's code in each place that takes it."""

import functools
import sys
from pathlib import Path

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import nmax
from nmax import UserError, cli
from nmax.runs import own, plan
from tests.helpers import QUICK, QUICK_FLAGS, Tiny, command, history, tinted

EDITS = {"optimiser": 0.5, "loss": 2.0, "augmentation": 0.1}
MINE = """
import flax.linen as nn
import jax
import optax

class Net(nn.Module):
    num_classes: int

    @nn.compact
    def __call__(self, x, train):
        return nn.Dense(self.num_classes)(x.mean((1, 2)))

def dim(key, images):
    return images * jax.random.uniform(key, minval=0.9)

def note(record):
    print("noted", record["epoch"])

def broken(logits, targets):
    return optax.softmax_cross_entropy(logits, targets[:, :2, 0])
"""


def noisy(rate):
    """Its state starts away from zero, and holds a random key."""
    return optax.chain(optax.add_noise(1e-4, 0.5, jax.random.key(1)), optax.adagrad(rate, EDITS["optimiser"]))


def focal(logits, targets):
    return optax.sigmoid_focal_loss(logits, targets, gamma=EDITS["loss"])


def jitter(key, images, targets):
    return images + EDITS["augmentation"] * jax.random.normal(key, images.shape), targets


CODE = QUICK | {"model": Tiny(), "optimizer": noisy, "loss": focal, "augment": jitter, "ema": 0.9, "lr": 0.1}


@pytest.mark.core
def test_own_code_resumes_exactly_after_its_hook_fails_and_any_edit_is_refused(monkeypatch):
    seen = []
    whole = nmax.train(tinted(), **CODE, out="whole", on_epoch=lambda record, variables: seen.append(variables))
    assert history("whole")[1]["train_loss"] < history("whole")[0]["train_loss"] < 0.7  # Cross-entropy starts at 1.1.
    jax.tree.map(np.testing.assert_array_equal, seen[whole.summary["best_epoch"] - 1], dict(whole.variables))
    with pytest.raises(UserError, match=r"on_epoch fails .*test_own_code.py, line \d+\): KeyError: 'typo'"):
        nmax.train(tinted(), **CODE, out="run", on_epoch=lambda record: record["typo"])
    nmax.train(tinted(), **CODE, out="run", on_epoch=seen.append)
    assert [record["epoch"] for record in seen[2:]] == [2]
    assert history("run") == history("whole")
    for name in EDITS:
        with monkeypatch.context() as patch, pytest.raises(UserError, match=f"your own {name} has changed"):
            patch.setitem(EDITS, name, 1.001 * EDITS[name])
            nmax.train(tinted(), **CODE, out="run")
    monkeypatch.setattr(own, "_libraries", lambda: "later")
    plan.for_run(tinted(), CODE | {"out": "run"})
    monkeypatch.setitem(EDITS, "optimiser", 5.0)
    with pytest.raises(UserError, match="your own optimiser has changed"):
        plan.for_run(tinted(), CODE | {"out": "run"})


def test_the_command_line_imports_only_what_it_is_given(photos, capsys, request):
    Path("idea.py").write_text(MINE)
    request.addfinalizer(lambda: sys.modules.pop("idea", None))
    flags = ["train", photos, *QUICK_FLAGS, "--model=idea:Net", "--epochs=1", "--out=run"]
    assert command(*flags, "--loss=idea:broken") == 2
    assert "idea.py, line 20): IndexError" in capsys.readouterr().err
    assert not Path("run").exists()
    assert command(*flags, "--optimizer=optax:lion", "--augment", "idea:dim", "--on-epoch=idea:note") == 0
    assert "noted 1" in capsys.readouterr().out
    del sys.modules["idea"]
    assert (command("export", "run"), command(*flags[:2], "--out=run")) == (2, 2)
    assert "idea" not in sys.modules
    assert command("export", "run", "--model=idea:Net") == 0


@pytest.mark.parametrize(
    ("words", "value"),
    [("--augment tfds:x", True), ("tfds:x --augment", True), ("--no-augment tfds:x", False)],
)
def test_augment_is_still_a_switch(words, value):
    found = cli.parser().parse_args(["train", *words.split()])
    assert (found.data, found.augment) == ("tfds:x", value)


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ({"optimizer": optax.adam(1e-3)}, "cannot be called.* like optax.adam"),
        ({"optimizer": "lion"}, "Unknown --optimizer 'lion'"),
        ({"loss": optax.softmax_cross_entropy_with_integer_labels}, "Your loss fails.*target probabilities"),
        ({"loss": lambda logits, targets: jnp.log(logits)}, r"own_code.py, line \d+\): .* not finite"),
        ({"augment": lambda key, images: images[:, 1:]}, r"own_code.py, line \d+\): it gave .*\[8, 7, 8, 3\]"),
        ({"augment": lambda key, images: images * np.random.default_rng().random()}, "NumPy's or Python's random"),
        ({"act": lambda x: x if x > 0 else 0}, r"Your activation fails .*own_code.py, line \d+"),
        ({"act": nn.BatchNorm(False)}, "variables that are not parameters"),
        ({"model": functools.partial(Tiny, 4)}, "the data has 3 classes"),
        ({"on_epoch": lambda: None}, r"Your on_epoch fails .*own_code.py, line \d+"),
        ({"act": "no_such_module:f"}, "Cannot import no_such_module:f: ModuleNotFoundError"),
    ],
)
def test_a_mistake_shows_before_training(code, message):
    with pytest.raises(UserError, match=message):
        plan.for_run(tinted(), QUICK | code)
