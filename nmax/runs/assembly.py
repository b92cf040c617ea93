"""Builds the model and its view of the data from a configuration."""

import zlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import flax.linen as nn
import jax
import numpy as np

from nmax import models
from nmax.runs import folder as runs
from nmax.runs import settings
from nmax.activations import ACTIVATIONS
from nmax.activations import Activation
from nmax.config.schema import Config
from nmax.data.images.framing import Framing
from nmax.data.view import View
from nmax.system.errors import require
from nmax.models import activation
from nmax.models import cost
from nmax.models import pretrained

STATISTICS_PIXELS = 1 << 22


@dataclass(frozen=True)
class Own:
    """A model or an activation that the user gave as a Python object."""

    model: nn.Module | None = None
    act: Activation | None = None


def separate(flags: Mapping[str, Any]) -> tuple[dict[str, Any], Own]:
    """Flags that hold only names, and the objects that some of those names stand for."""
    plain = {name: value for name, value in flags.items() if value is not None}
    plain |= {name: str(value) for name, value in plain.items() if hasattr(value, "__fspath__")}
    own, model, act = Own(), plain.get("model"), plain.get("act")
    if isinstance(model, nn.Module):
        title = model.blueprint.name if isinstance(model, models.Network) else type(model).__name__
        plain["model"], own = runs.CUSTOM + title, replace(own, model=model)
    if callable(act):
        known = [name for name, function in ACTIVATIONS.items() if function is act]
        plain["act"] = known[0] if known else runs.CUSTOM + getattr(act, "__name__", type(act).__name__)
        own = own if known else replace(own, act=act)
    return plain, own


def network(config: Config, classes: int, own: Own, dtype: str = "float32", lowering: str = "auto") -> nn.Module:
    if own.model is not None:
        return own.model
    act = own.act or activation.named(config.act, config.alpha, config.gamma)
    frozen = round(config.freeze * len(list(pretrained.source(config.model).names()))) if config.freeze else 0
    options = settings.model_options(config) | {"gentle": config.init == "gentle"}
    return models.create(config.model, classes, act, dtype=dtype, lowering=lowering, frozen=frozen, **options)


def activation_digest(config: Config, own: Own) -> int | None:
    """Stands for what the user's own activation computes, since its name stays the same when it is edited."""
    if ":" not in config.act:
        return None
    act = own.act or activation.named(config.act)
    if isinstance(act, models.LearnedNMAF):
        return zlib.crc32(repr((act.alpha, act.gamma)).encode())
    probe = np.linspace(-4.1, 3.9, 16, dtype=np.float32).reshape(1, 1, 1, -1)
    return zlib.crc32(np.asarray(act(probe), np.float16).tobytes())  # type: ignore[arg-type]


def geometry(config: Config, native: int) -> View:
    """The view before scaling. Small images are stored at their own size, and enlarged on the device."""
    needed = config.size + 2 * round(config.size * (1 / config.crop - 1) / 2)
    return View(Framing(min(needed, native), config.fit, config.kernel), config.size, config.size / needed, config.grey)


def scaled(view: View, config: Config, pixels: Any, rows: np.ndarray) -> View:
    """`view` with the scaling of the pretrained weights, or of the training images at `rows`, if either applies."""
    if config.pretrained:
        source = pretrained.source(config.model)
        return replace(view, mean=source.mean, std=source.std)
    if not config.standardise:
        return view
    sample = pixels[rows[:: max(1, len(rows) * view.framing.side**2 // STATISTICS_PIXELS)]]
    mean, std = (round(float(value) / 255, 4) for value in (sample.mean(), sample.std()))
    return replace(view, mean=(mean,) * 3, std=(max(std, 0.01),) * 3)


def require_fit(model: nn.Module, view: View, classes: int) -> None:
    """Check a user's own model against the data."""
    images = np.zeros((2, view.size, view.size, view.channels), np.float32)
    logits = jax.eval_shape(lambda v: model.apply(v, images, train=False), cost.shapes(model, view.size, view.channels))
    require(
        getattr(logits, "shape", None) == (2, classes),
        f"The data has {classes} classes, so the model must give logits of shape (batch, {classes}).",
    )
