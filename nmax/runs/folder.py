"""The files of a run folder. Nothing else writes them, and each result appears whole or not at all."""

import contextlib
import importlib.util
import json
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Self

import flax.linen as nn
import numpy as np

from nmax.data.dataset import Dataset
from nmax.data.view import View
from nmax.evaluation.novelty import Novelty
from nmax.models import cost
from nmax.runs import checkpoints, migrations
from nmax.runs.record import FORMAT, Record
from nmax.runs.roll import Roll
from nmax.system import console, outputs, storage
from nmax.system.errors import UserError, require
from nmax.training.state import Progress, State

CONFIG, METRICS, SUMMARY, LOCK = "config.json", "metrics.jsonl", "summary.json", ".lock"
PREDICTIONS, SPLITS, REPORT, ROLL = "predictions.csv", "splits.csv", "report.html", "images.npz"
SUSPECTS, KNOWN = "suspects.csv", "known.npz"
RESULT = "result.json"
"""What a study notes of one of its runs."""


def read_json(path: Path, kind: str) -> dict[str, Any]:
    """The file that marks a run or a study, in a format that this release knows."""
    try:
        stored = json.loads(path.read_text("utf-8-sig"))
        version = int(stored["format_version"]) if stored["nmax"] == kind else 0
    except (OSError, ValueError, KeyError, TypeError):
        version = 0
    require(version, f"{path.parent} is not an nmax {kind}: its {path.name} is missing, damaged or another program's.")
    require(
        version <= FORMAT,
        f"{path.parent} has format version {version}, and this nmax reads up to {FORMAT}. Upgrade nmax.",
    )
    return dict(stored)


def read_record(path: Path) -> Record:
    return Record.stored_as(migrations.run_record(read_json(path, "run")))


@contextlib.contextmanager
def claimed(folder: Path, marker: str) -> Iterator[None]:
    """Take `folder` for writing. It must be new, empty, or nmax's own, which the file `marker` shows."""
    require(not folder.is_file(), f"--out {folder} is a file. Name a folder.")
    partials = f".nmax-*{storage.PARTIAL}"
    others = {path.name for path in folder.glob("*") if not path.match(partials)} - {LOCK, ".DS_Store"}
    require(not others or marker in others, f"{folder} holds files that nmax did not write. Choose another --out.")
    folder.mkdir(parents=True, exist_ok=True)
    with storage.locked(folder / LOCK, f"Another command is using {folder}. Wait for it, or choose another --out."):
        for path in folder.glob(partials):  # A kill left these.
            path.unlink()
        yield


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def checkpoints(self) -> Path:
        return self.path / "checkpoints"

    def record(self) -> Record:
        require(self.path.is_dir(), f"There is no run folder {self.path}. Give a folder that `nmax train` wrote.")
        return read_record(self.path / CONFIG)

    def roll(self) -> Roll | None:
        return Roll.read(self.path / ROLL) or migrations.run_roll(self.path)

    def summary(self) -> dict[str, Any]:
        try:
            return dict(json.loads((self.path / SUMMARY).read_text("utf-8")))
        except FileNotFoundError:
            return {}
        except ValueError as error:
            raise UserError(f"{self.path / SUMMARY} is damaged. Run its `nmax train` again to rewrite it.") from error

    def history(self) -> list[dict[str, Any]]:
        """A record for each epoch so far."""
        file = self.path / METRICS
        try:
            return [json.loads(line) for line in file.read_bytes().splitlines()] if file.exists() else []
        except ValueError as error:
            raise UserError(f"{file} is damaged. Restore it, or delete it to go on without its curves.") from error

    def is_scored(self) -> bool:
        """Whether it has a result, and has not trained since."""
        return bool(summary := self.summary()) and summary["epochs"] >= len(self.history())

    def is_begun(self) -> bool:
        return (self.path / CONFIG).exists()

    def stage(self, name: str) -> Self:
        """The folder in which one stage of the recipe `auto` trains."""
        return replace(self, path=self.path / "stages" / name)

    def choice(self) -> dict[str, Any] | None:
        """What `adopt` noted, once it has."""
        found = checkpoints.complete(self.checkpoints, "best")
        return dict(checkpoints.load(found[0])[1]["choice"]) if found else None

    def novelty(self) -> Novelty | None:
        if not (self.path / KNOWN).exists():
            return None
        with np.load(self.path / KNOWN) as stored:
            return Novelty(stored["known"], float(stored["limit"]))

    def adopt(self, variables: Any, progress: Progress, choice: Mapping[str, Any], novelty: Novelty) -> None:
        """Make a stage's weights the run's own. From then on the stages are not needed."""
        storage.write(self.path / KNOWN, storage.as_npz(**vars(novelty)))
        notes = {"temperature": progress.temperature, "choice": choice}
        checkpoints.save(self.best(progress.best_epoch), variables, notes)
        storage.remove_tree(self.stage("").path)

    def has_work(self) -> bool:
        return self.is_begun() and any(self.path.glob(f"**/checkpoints/*/{checkpoints.MANIFEST}"))

    def best(self, epoch: int) -> Path:
        return self.checkpoints / f"best-{epoch:06d}"

    def weights(self, model: nn.Module, view: View, epoch: int | None = None) -> tuple[Any, float]:
        """Variables and their temperature: by default those of the last finished result, or else the best so far."""
        epoch = epoch or self.summary().get("best_epoch")
        found = [self.best(epoch)] if epoch else checkpoints.complete(self.checkpoints, "best")
        require(found, f"{self.path} has no trained weights yet. Run its `nmax train` command again to resume it.")
        variables, notes = checkpoints.restore(found[0], cost.shapes(model, view.size, view.channels))
        return variables, notes["temperature"]

    def states(self) -> list[Path]:
        """The checkpoints from which training can go on, newest first. They are most of a run's size."""
        return checkpoints.complete(self.checkpoints, "state")

    def state(self, like: State) -> tuple[State, Progress] | None:
        """The newest sound checkpoint, or `None` if none was ever finished."""
        return self._newest(lambda folder: checkpoints.restore(folder, like))

    def progress(self) -> Progress | None:
        """How far the newest sound checkpoint has come."""
        found = self._newest(checkpoints.load)
        return found[1] if found else None

    def _newest(self, read: Callable[[Path], tuple[Any, Any]]) -> tuple[Any, Progress] | None:
        found = self.states()
        for folder in found:
            try:
                state, notes = read(folder)
                if notes["best_epoch"]:
                    checkpoints.load(self.best(notes["best_epoch"]))
                return state, Progress.stored_as(notes)
            except checkpoints.DamagedError as error:
                console.say(f"{error}{' Trying an earlier one.' * (folder != found[-1])}")
        require(not found, f"No checkpoint in {self.checkpoints} is sound. Restore a backup, or start anew with --out.")
        require(
            not self.summary(), f"{self.path} keeps only its best weights, so it cannot go on. Choose another --out."
        )
        return None

    @contextlib.contextmanager
    def held(self, model: nn.Module | None) -> Iterator[None]:
        """Take the folder for writing. `model` is the user's own, if the run has one."""
        if self.is_begun():
            self.record()  # Refuses another program's folder before anything is put in it.
        with claimed(self.path, CONFIG):
            migrations.upgrade(self.path, model)
            yield

    def begin(self, record: Record, data: Dataset, history: list[dict[str, Any]]) -> None:
        """Record what is about to be trained."""
        stored = {"nmax": "run", "format_version": FORMAT, **record.as_json()}
        storage.write_together(
            {self.path / CONFIG: storage.as_json(stored), self.path / ROLL: Roll.of(data).as_bytes()}
        )
        rows = (
            (data.path(row), data.class_names[data.labels[row]], split, f"{data.decoded.digests[row]:#018x}")
            for split, members in data.splits.items()
            for row in sorted(members)
        )
        outputs.publish(self.path, {SPLITS: storage.as_csv(("path", "label", "split", "digest"), rows)})
        self.write_history(history)

    def write_history(self, history: list[dict[str, Any]]) -> None:
        storage.write(self.path / METRICS, "".join(json.dumps(record) + "\n" for record in history))

    @contextlib.contextmanager
    def tensorboard(self) -> Iterator[Callable[[str, float, int], None]]:
        """Gives `add(name, value, epoch)`."""
        require(importlib.util.find_spec("tensorboardX"), '--tensorboard needs nmax\'s extra "tensorboard".')
        from tensorboardX import SummaryWriter

        with SummaryWriter(str((self.path / "tensorboard").absolute())) as writer:
            yield writer.add_scalar

    def save(self, state: State, progress: Progress, best: Any | None) -> None:
        """Add a checkpoint, after the `best` variables that it names if those are new, and drop older ones."""
        if best is not None:
            checkpoints.save(self.best(progress.best_epoch), best, {"temperature": progress.temperature})
        # The number of epochs is in the name too, since a state is saved both before and after validation.
        newest = self.checkpoints / f"state-{int(state.step):010d}-{len(progress.history):06d}"
        checkpoints.save(newest, state, asdict(progress), packed=True)
        self._prune([folder for folder in self.states() if folder <= newest][:2])

    def _prune(self, states: list[Path]) -> None:
        """Keep `states`, the weights that they name, and those of the last finished result."""
        notes = [self.path / SUMMARY, *(folder / checkpoints.MANIFEST for folder in states)]
        # They are searched and not parsed, so that a damaged one still protects its weights.
        texts = b"".join(file.read_bytes() for file in notes if file.exists())
        kept = {*states, *(self.best(int(epoch)) for epoch in re.findall(rb'\n {2,4}"best_epoch": (\d+)', texts))}
        ours = [path for path in self.checkpoints.iterdir() if re.match(r"(state|best)-[\d-]+($|\.orbax)", path.name)]
        checkpoints.remove(set(ours) - kept)

    def finish(self, summary: Mapping[str, Any], files: Mapping[str, str | None]) -> None:
        """Replace the last result. The summary names its weights, and comes last, so until then the old one stands."""
        weights = self.best(summary["best_epoch"]).relative_to(self.path).as_posix()
        outputs.publish(self.path, {**files, SUMMARY: storage.as_json({**summary, "weights": weights})})
        # The state before the last is there for a kill in mid-save, which cannot happen to a run that has ended.
        self._prune(self.states() if summary["stopped"] else self.states()[:1])

    def drop_states(self) -> None:
        """Keep only what predicting needs. The caller holds the folder."""
        checkpoints.remove(self.checkpoints.glob("state-*"))

    def result(self) -> dict[str, Any] | None:
        return dict(json.loads((self.path / RESULT).read_bytes())) if (self.path / RESULT).exists() else None

    def retire(self, result: Mapping[str, Any]) -> None:
        """Note a study's result. The run will not go on."""
        storage.write_json(self.path / RESULT, result)
        self.drop_states()
