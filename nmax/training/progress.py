"""How far a run has come, and the keeping of it on disk."""

import time
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import jax

from nmax.system import console, devices
from nmax.system.errors import UserError
from nmax.training import checkpoints
from nmax.training.schedule import Plateau
from nmax.training.step import State

KEPT = 2
"""The newest state, and one to fall back on."""
PATIENCE = 10
"""An epoch's end is saved only after this many times the last save's length, which bounds the cost on a slow drive."""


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


class Keeper:
    """Saves a run's state and its best weights. A state is saved only once the best weights that it names are."""

    def __init__(self, folder: Path, minutes: float) -> None:
        self.folder, self.minutes = folder, minutes
        self.unsaved_best: Any = None
        self._saved_at, self._save_seconds = time.monotonic(), 0.0
        self._kept: list[tuple[Path, Path]] = []

    def best(self, epoch: int) -> Path:
        return self.folder / f"best-{epoch:06d}"

    def is_due(self, epoch_ended: bool) -> bool:
        elapsed = time.monotonic() - self._saved_at
        return elapsed >= 60 * self.minutes or (epoch_ended and elapsed >= PATIENCE * self._save_seconds)

    def save(self, state: State, progress: Progress) -> None:
        started = time.monotonic()
        if devices.is_leader():
            if self.unsaved_best is not None:
                checkpoints.save(self.best(progress.best_epoch), self.unsaved_best)
            # The number of epochs is in the name too, since a state is saved both before and after validation.
            newest = self.folder / f"state-{int(state.step):010d}-{len(progress.history):06d}"
            if not self._kept or newest != self._kept[0][0]:
                checkpoints.save(newest, jax.device_get(state), asdict(progress))
                self._kept = [(newest, self.best(progress.best_epoch)), *self._kept][:KEPT]
            ours = {path for kind in ("state", "best") for path in self.folder.glob(f"{kind}-[0-9]*[0-9]")}
            checkpoints.remove(ours - {path for pair in self._kept for path in pair})
        devices.agree(0)  # No host goes on to read these files before they are written.
        self.unsaved_best, self._saved_at = None, time.monotonic()
        self._save_seconds = self._saved_at - started

    def restore(self, like: State) -> tuple[State, Progress] | None:
        """The newest sound checkpoint, or `None` if none was ever finished."""
        found = checkpoints.complete(self.folder, "state")
        for folder in found:
            try:
                state, notes = checkpoints.restore(folder, like)
                progress = Progress(**{**notes, "plateau": Plateau(**notes["plateau"])})
                if progress.best_epoch:
                    checkpoints.restore(self.best(progress.best_epoch), like.variables())
            except checkpoints.DamagedError as error:
                console.say(f"{error} Trying an earlier one.")
                continue
            self._kept = [(folder, self.best(progress.best_epoch))]
            return state, progress
        if found:
            raise UserError(f"No checkpoint in {self.folder} is sound. Restore a backup, or start anew with --out.")
        return None
