"""Image classifiers in JAX. Importing this package loads nothing heavy, and changes no setting of JAX."""

from __future__ import annotations

import importlib
import os
from typing import TYPE_CHECKING, Any

from nmax.system.errors import UserError

if TYPE_CHECKING:
    from nmax import activations as activations
    from nmax import models as models
    from nmax.data.sources import Source
    from nmax.runs.trained import Run

__version__ = "0.1.0"
__all__ = ["UserError", "activations", "compare", "load", "models", "train"]


def train(data: Source, **settings: Any) -> Run:
    """Train a classifier, or resume it, and give the finished run.

    Args:
        data: A built-in name, `tfds:NAME`, a folder, an archive, a label file, `(images, labels)`, or a dict of such
            pairs under `train`, `val` and `test`.
        settings: The flags of `nmax train`, as keywords. `model`, `act`, `optimizer`, `loss`, `augment` and
            `on_epoch` also take your own code, as docs/own-code.md describes.
    """
    from nmax.runs import train

    return load(train.train(data, settings), model=settings.get("model"), act=settings.get("act"))


def load(path: str | os.PathLike[str], *, model: Any = None, act: Any = None) -> Run:
    """Open a run folder. A run that used your own `model` or `act` needs it again, since the folder holds no code."""
    from nmax.runs import trained
    from nmax.system import programs

    programs.keep()
    return trained.Run(path, model=model, act=act)


def compare(data: Source, seeds: int | None = None, **settings: Any) -> dict[str, Any]:
    """Train every variant with every seed, and give the study's summary. A list of values makes a setting vary."""
    from nmax.studies import study

    return study.run(data, seeds, **settings)


def __getattr__(name: str) -> Any:
    if name in ("activations", "models"):
        return importlib.import_module(f"nmax.{name}")
    raise AttributeError(f"module 'nmax' has no attribute {name!r}")
