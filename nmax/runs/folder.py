"""The files of a run folder."""

import contextlib
import csv
import json
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from nmax.system import storage
from nmax.config.schema import SETTINGS
from nmax.config.schema import Config
from nmax.config.schema import flag
from nmax.system.errors import UserError
from nmax.system.errors import require

FORMAT = 1
CONFIG, METRICS, SUMMARY, LOCK = "config.json", "metrics.jsonl", "summary.json", ".lock"
PREDICTIONS, SPLITS, REPORT = "predictions.csv", "splits.csv", "report.html"
CUSTOM = "custom:"
"""Starts the name of a model or activation that was given as a Python object."""


def read_record(path: Path, kind: str, newest: int) -> dict[str, Any]:
    """A JSON file that nmax wrote, in a format that this release knows."""
    try:
        record = json.loads(path.read_text("utf-8"))
        version = int(record["format_version"]) if record["nmax"] == kind else None
    except (OSError, ValueError, KeyError, TypeError):
        version = None
    require(version, f"{path.parent} is not an nmax {kind}: its {path.name} is missing, damaged or another program's.")
    require(
        version and version <= newest,
        f"{path.parent} has format version {version}, and this nmax reads up to {newest}. Upgrade nmax.",
    )
    return dict(record)


@contextlib.contextmanager
def claimed(folder: Path, marker: str) -> Iterator[None]:
    """Take `folder` for writing. It must be new, empty, or nmax's own, which the file `marker` shows."""
    require(not folder.is_file(), f"--out {folder} is a file. Name a folder.")
    others = {path.name for path in folder.glob("*")} - {LOCK, marker + storage.PARTIAL, ".DS_Store"}
    require(not others or marker in others, f"{folder} holds files that nmax did not write. Choose another --out.")
    folder.mkdir(parents=True, exist_ok=True)
    with storage.locked(folder / LOCK, f"Another command is using {folder}. Wait for it, or choose another --out."):
        yield


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def checkpoints(self) -> Path:
        return self.path / "checkpoints"

    def record(self) -> dict[str, Any]:
        """The contents of `config.json`: the settings, and what was derived from the data."""
        require(self.path.is_dir(), f"There is no run folder {self.path}. Give a folder that `nmax train` wrote.")
        return read_record(self.path / CONFIG, "run", FORMAT)

    def config(self) -> Config:
        return Config(**{name: value for name, value in self.record().items() if name in SETTINGS})

    def summary(self) -> dict[str, Any]:
        try:
            return dict(json.loads((self.path / SUMMARY).read_text("utf-8")))
        except FileNotFoundError:
            return {}
        except ValueError as error:
            raise UserError(f"{self.path / SUMMARY} is damaged. Run its `nmax train` again to rewrite it.") from error

    def has_work(self) -> bool:
        return any(self.checkpoints.glob("*/manifest.json"))

    def write_config(self, config: Config, derived: Mapping[str, Any]) -> None:
        storage.write_json(self.path / CONFIG, {"nmax": "run", "format_version": FORMAT, **asdict(config), **derived})

    def write_history(self, history: list[dict[str, Any]]) -> None:
        storage.write(self.path / METRICS, "".join(json.dumps(record) + "\n" for record in history))

    def splits_by_digest(self) -> dict[int, str]:
        """The split that each image was in. One that was in several counts as a training image."""
        with (self.path / SPLITS).open(encoding="utf-8", newline="") as file:
            return {int(row["digest"], 16): row["split"] for row in reversed(list(csv.DictReader(file)))}

    def require_same_run(self, config: Config, derived: Mapping[str, Any]) -> None:
        """Refuse, by name, any change that would make this another run."""
        before, record = self.config(), self.record()
        changes = [
            f"{flag(name)} was {getattr(before, name)} and is now {getattr(config, name)}"
            for name in SETTINGS
            if not _may_change(name, before, config)
        ]
        if not changes and record["data_fingerprint"] != derived["data_fingerprint"]:
            changes = ["the data has changed in its images, labels or splits"]
        if not changes and record["activation_digest"] != derived["activation_digest"]:
            changes = ["your own activation has changed"]
        require(
            not changes,
            f"{self.path} holds another run: {'; '.join(changes)}. Undo that to resume it, or choose another --out.",
        )


def _may_change(name: str, before: Config, after: Config) -> bool:
    old, new = getattr(before, name), getattr(after, name)
    if old == new or SETTINGS[name].metadata["free"] or name == "preset":
        return True
    if name == "epochs":  # A decaying rate is spent by the end, so it cannot go on.
        return bool(new > old and after.schedule != "linear")
    return (name == "precision" and "auto" in (old, new)) or (name == "pretrained" and bool(old and new))
