"""All that a run needs to go on: the devices' half, and the host's."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

from flax import traverse_util

from nmax.training.schedules import Plateau

Params = dict[str, Any]


class State(NamedTuple):
    params: Params
    fixed: dict[str, Any]
    """The variables that no gradient changes: frozen parameters and BatchNorm's statistics."""
    optimizer: Any
    key: Any
    step: Any
    totals: Any
    """The sums of loss and accuracy over this epoch's steps."""
    average: Params | None = None
    """Of `params`, under `--ema`."""

    def variables(self, params: Params | None = None) -> dict[str, Any]:
        """The model's, with these `params`; by default with those that are validated and kept."""
        parts = [self.fixed.get("params", {}), params or self.average or self.params]
        merged = {path: value for part in parts for path, value in traverse_util.flatten_dict(part).items()}
        return {**self.fixed, "params": traverse_util.unflatten_dict(merged)}


@dataclass
class Progress:
    """The host's half of a checkpoint."""

    plateau: Plateau
    history: list[dict[str, Any]] = field(default_factory=list)
    step: int = 0
    """Steps done in the epoch under way."""
    seconds: float = 0.0
    """The time that they took."""
    best_epoch: int = 0
    temperature: float = 1.0
    """What calibrates the best epoch's weights on the validation split."""

    @classmethod
    def stored_as(cls, notes: Mapping[str, Any]) -> Self:
        """The progress whose `asdict` went through JSON."""
        return cls(**{**notes, "plateau": Plateau(**notes["plateau"])})

    @property
    def best(self) -> dict[str, Any]:
        return self.history[self.best_epoch - 1]
