"""The user's own code in a run, and the fingerprint that shows when it has been edited."""

import functools
import hashlib
import inspect
import math
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import flax
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax

from nmax import models
from nmax.activations import ACTIVATIONS, Activation
from nmax.config.specs import ModelSpec, is_code
from nmax.data.view import View
from nmax.models import cost
from nmax.runs import trials, usercode
from nmax.system import storage
from nmax.system.errors import require
from nmax.training.objective import Code

CUSTOM = "custom:"
"""Starts the name of code that was given as a Python object."""
TOLERANCE = 0.03
"""Of the range of a model's logits. It leaves room for bfloat16 and for other devices."""


@dataclass(frozen=True)
class Own:
    """The settings that are the user's code."""

    model: Any = None
    """A Linen module, or until `sized` what makes one."""
    act: Activation | None = None
    optimizer: Callable[..., Any] | None = None
    loss: Callable[..., Any] | None = None
    augment: Callable[..., Any] | None = None
    on_epoch: Callable[..., Any] | None = None

    @property
    def in_network(self) -> bool:
        return self.model is not None or self.act is not None

    def sized(self, classes: int) -> Self:
        """With the model made, if it was given as a class or a function."""
        if self.model is None or isinstance(self.model, nn.Module):
            return self
        with trials.blamed("model", self.model):
            if "num_classes" in inspect.signature(self.model).parameters:
                model = self.model(num_classes=classes)
            else:
                model = self.model(*[classes][: usercode.needed(self.model)])
            require(isinstance(model, nn.Module), f"it gave a {type(model).__name__}")
        return replace(self, model=model)

    def in_step(self, key: object = None) -> Code:
        augment = function = self.augment
        if function and usercode.needed(function) < 3:

            @functools.wraps(function)
            def augment(key: jax.Array, images: jax.Array, targets: jax.Array) -> Any:
                return function(key, images), targets

        return Code(self.optimizer, self.loss, augment, key and storage.digest(key))


@dataclass(frozen=True)
class Fingerprint:
    """What the user's code computes. A part that does not apply, or was not recorded, is `None`."""

    activation: int | None = None
    """A checksum of the activation's values."""
    logits: list[float] | None = None
    """The model's, from fixed weights and images."""
    program: str | None = None
    """A digest of the whole traced program: initial weights, both modes and the gradient. It shows any edit, but
    changes with the libraries too, so it counts only under the same `libraries`."""
    libraries: str | None = None
    weights: str | None = None
    """A digest of the file that `--pretrained` names."""
    step: dict[str, dict[str, Any]] | None = None
    """For an optimiser, a loss and an augmentation: its own `program`, and the `values` that it gave in a trial."""


_behaviours: dict[str, Fingerprint] = {}
"""By program, since finding one takes a compilation."""


def separate(flags: Mapping[str, Any]) -> tuple[dict[str, Any], Own]:
    """Flags that hold only names, and the code that some of those names stand for."""
    plain = {name: value for name, value in flags.items() if value is not None}
    plain |= {name: str(value) for name, value in plain.items() if hasattr(value, "__fspath__")}
    found = {}
    for setting in [name for name in trials.CONTRACTS if name in plain]:
        value = plain[setting]
        if setting == "act" and (known := [name for name, function in ACTIVATIONS.items() if function is value]):
            plain[setting] = known[0]
        elif is_code(value):  # Looked up each time, since its module may have been reloaded.
            require(not value.startswith(CUSTOM), f"{value} was a Python object. Give it again as {setting}=...")
            found[setting] = _usable(setting, usercode.imported(value))
        elif not isinstance(value, str | bool):
            found[setting] = _usable(setting, value)
            # Stored runs know a partial activation as `partial`.
            plain[setting] = CUSTOM + _title(value if setting == "act" else usercode.unwrapped(value))
    return plain, Own(**found)


def _usable(setting: str, code: Any) -> Any:
    with trials.blamed(setting, code):
        require(callable(code), f"it is a {type(code).__name__}, which cannot be called")
        return code() if setting == "act" and isinstance(code, type) else code


def _title(code: Any) -> str:
    return code.blueprint.name if isinstance(code, models.Network) else getattr(code, "__name__", type(code).__name__)


def behaviour(own: Own, view: View) -> Fingerprint:
    """The part of the fingerprint that predictions depend on."""
    return Fingerprint(
        None if own.act is None else _activation(own.act), None if own.model is None else _logits(own.model, view)
    )


def fingerprint(own: Own, spec: ModelSpec, view: View, step: dict[str, dict[str, Any]]) -> Fingerprint:
    found = Fingerprint(step=step, libraries=_libraries()) if step else Fingerprint()
    file = Path(str(spec.pretrained)).expanduser()
    if own.in_network:
        model = models.create("cnn-a", 2, own.act, lowering="plain") if own.model is None else own.model
        program = _program(model, (2, 8, 8, 1) if own.model is None else (2, view.size, view.size, view.channels))
        if program not in _behaviours:
            _behaviours[program] = behaviour(own, view)
        found = replace(_behaviours[program], program=program, libraries=_libraries(), step=found.step)
    file = max(file.glob("checkpoints/best-*/manifest.json"), default=file)  # A run's holds its weights' checksum.
    if isinstance(spec.pretrained, str) and file.is_file():
        with file.open("rb") as opened:
            return replace(found, weights=hashlib.file_digest(opened, "sha256").hexdigest()[:20])
    return found


def identity(spec: ModelSpec, own: Own, precision: str) -> str | None:
    """Stands for what a network computes from given weights, unless that depends on the user's code."""
    network = replace(spec, init="usual", pretrained=False, freeze=0.0)
    return None if own.in_network else storage.digest(network, precision, _libraries())


def edited(stored: Fingerprint, now: Fingerprint) -> str | None:
    """What has changed, if anything has."""

    def differs(name: str) -> bool:
        return len({getattr(stored, name), getattr(now, name)} - {None}) > 1

    if differs("weights"):
        return "the file of pretrained weights"
    moved = stored.logits and now.logits and not _close(np.array(stored.logits), np.array(now.logits))
    if moved or differs("activation") or (differs("program") and not differs("libraries")):
        return "your own activation" if now.logits is None else "your own model"
    for name, part in (now.step or {}).items():
        before = (stored.step or {}).get(name, part)
        moved = not _close(np.array(before["values"]), np.array(part["values"]))
        if moved or (before["program"] != part["program"] and not differs("libraries")):
            return f"your own {trials.CONTRACTS[name][0]}"
    return None


def _close(a: np.ndarray, b: np.ndarray) -> bool:
    return a.shape == b.shape and bool(np.abs(a - b).max() <= TOLERANCE * np.ptp(a) + 1e-6)


def _activation(act: Activation) -> int:
    if isinstance(act, models.LearnedNMAF):
        return zlib.crc32(repr((act.alpha, act.gamma)).encode())
    probe: Any = np.linspace(-4.1, 3.9, 16, dtype=np.float32).reshape(1, 1, 1, -1)
    values = act.init_with_output(jax.random.key(0), probe)[0] if isinstance(act, nn.Module) else act(probe)
    return zlib.crc32(np.asarray(values, np.float16).tobytes())


def _logits(model: nn.Module, view: View) -> list[float]:
    random = np.random.RandomState(0)  # NumPy keeps this generator's stream the same for ever.

    def draw(path: tuple[Any, ...], leaf: Any) -> np.ndarray:
        values = np.resize(random.standard_normal(min(leaf.size, 10_007)), leaf.shape)
        if leaf.ndim > 1:
            return np.asarray(values * math.sqrt(2 * leaf.shape[-1] / leaf.size), leaf.dtype)
        return np.asarray(0.1 * values + (getattr(path[-1], "key", None) in ("var", "scale")), leaf.dtype)

    variables = jax.tree.map_with_path(draw, cost.shapes(model, view.size, view.channels))
    images = random.standard_normal((2, view.size, view.size, view.channels)).astype(np.float32)
    with jax.default_matmul_precision("highest"):
        logits = jax.jit(lambda variables, images: model.apply(variables, images, train=False))(variables, images)
    return list(np.nan_to_num(np.asarray(logits, np.float32))[:, :8].ravel().tolist())


def _program(model: nn.Module, shape: tuple[int, ...]) -> str:
    def everything(key: jax.Array, images: jax.Array) -> Any:
        variables = model.init(key, images, train=False)

        def trained(params: Any) -> tuple[jax.Array, Any]:
            options: dict[str, Any] = {"train": True, "mutable": ["batch_stats"], "rngs": {"dropout": key}}
            logits, changed = model.apply({**variables, "params": params}, images, **options)
            return logits.sum(), changed

        slopes = jax.value_and_grad(trained, has_aux=True)(variables.get("params", {}))
        return variables, slopes, model.apply(variables, images, train=False)

    traced = jax.jit(everything).trace(jax.random.key(0), jax.ShapeDtypeStruct(shape, jnp.float32))
    return storage.digest(traced.lower(lowering_platforms=("cpu",)).as_text())


@functools.cache
def _libraries() -> str:
    package = Path(models.__file__).parents[1]
    names = "models/**/*.py", "ops/*.py", "activations.py", "training/*.py", "runs/own.py", "runs/trials.py"
    files = sorted(file for name in names for file in package.glob(name))
    versions = jax.__version__, flax.__version__, optax.__version__
    return storage.digest(versions, [file.read_bytes() for file in files])
