"""The learning rate, which the host works out and passes to the step as data."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import optax

from nmax.config.specs import ScheduleSpec

MIN_DELTA = 1e-4
"""Keras's tolerance. It is absolute, so it works for scores of either sign."""
WARM_UP = 40


@dataclass(frozen=True)
class Plateau:
    """Keras's `ReduceLROnPlateau`, and the count that early stopping needs. Higher scores are better."""

    rate: float
    best: float | None = None
    wait: int = 0
    """Validations since the last improvement or cut."""
    stale: int = 0
    """Validations since the last improvement."""

    def after(self, score: float, spec: ScheduleSpec) -> Self:
        if self.best is None or score > self.best + MIN_DELTA:
            return replace(self, best=score, wait=0, stale=0)
        if spec.schedule == "plateau" and self.wait + 1 >= spec.patience and self.rate > spec.min_lr:
            return replace(self, rate=max(self.rate * spec.lr_factor, spec.min_lr), wait=0, stale=self.stale + 1)
        return replace(self, wait=self.wait + 1, stale=self.stale + 1)


def rates(spec: ScheduleSpec, plateau: Plateau, epoch: int, steps: int) -> np.ndarray:
    """The rate at each of the `steps` of an epoch, counted from 0. `linear` and `cosine` warm up, and fall to zero."""
    step, total = epoch * steps + np.arange(steps), spec.epochs * steps
    usual = min(WARM_UP, total // 10) if spec.decays else 0
    warm_up = usual if spec.warmup is None else int(spec.warmup * steps)
    rising = (step + 1) / (warm_up + 1)
    if not spec.decays:
        return np.asarray(plateau.rate * np.minimum(rising, 1))
    if spec.schedule == "linear":
        return np.asarray(spec.lr * np.minimum(rising, (total - step) / (total - warm_up)))
    falling = optax.cosine_decay_schedule(1.0, total - warm_up)(step - warm_up)
    return spec.lr * np.where(step < warm_up, rising, falling)
