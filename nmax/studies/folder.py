"""The files of a study: which variants it has, on which images, and its tables and figures."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from nmax.reports import study as report
from nmax.runs import migrations
from nmax.runs.folder import CONFIG, REPORT, ROLL, SUMMARY, RunFolder, claimed, read_json
from nmax.runs.plan import Past, Plan
from nmax.runs.record import FORMAT, Record
from nmax.runs.roll import Roll
from nmax.studies.variants import distinct
from nmax.system import outputs, storage
from nmax.system.errors import require

RECORD = "study.json"


@dataclass(frozen=True)
class Variant:
    name: str
    number: int
    """Its place among the stored variants, from 1. It stays when a list is reordered or the names change."""
    plan: Plan

    @property
    def folder(self) -> str:
        return f"variant-{self.number}"


@dataclass(frozen=True)
class StudyFolder:
    path: Path

    def record(self) -> dict[str, Any]:
        """Empty for a new study. `looks` lists the numbers of seeds at which its result has been shown."""
        file = self.path / RECORD
        return migrations.study_record(self.path, read_json(file, "study")) if file.exists() else {}

    def pasts(self) -> dict[str, Past]:
        """What each variant is to resume, in the order of their numbers."""
        rolls = (RunFolder(file.parent).roll() for file in sorted(self.path.glob(f"variant-*/*/{CONFIG}")))
        roll = Roll.read(self.path / ROLL) or next(filter(None, rolls), None)
        return {name: Past(Record.stored_as(stored), roll) for name, stored in self.record()["variants"].items()}

    @contextlib.contextmanager
    def held(self, variants: Sequence[Variant], tune_lr: bool, seen: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
        """Take the folder for writing, add the variants to the record that was `seen`, and give the new record."""
        with claimed(self.path, RECORD):
            require(self.record() == seen, f"Another command has just changed {self.path}. Run this one again.")
            entries = dict(enumerate(seen.get("variants", {}).items(), 1))
            # Settings at their defaults are left out, so that one more setting does not make it another study.
            entries |= {variant.number: (variant.name, variant.plan.record.as_json(brief=True)) for variant in variants}
            names, records = zip(*(entries[number] for number in sorted(entries)), strict=True)
            stored = {
                "nmax": "study",
                "format_version": FORMAT,
                "variants": dict(zip(distinct(names), records, strict=True)),
                "tune_lr": tune_lr,
                "looks": seen.get("looks", []),
            }
            roll = replace(Roll.of(variants[0].plan.data), signatures=None)
            storage.write_together({self.path / RECORD: storage.as_json(stored), self.path / ROLL: roll.as_bytes()})
            yield stored

    def finish(self, summary: Mapping[str, Any]) -> None:
        record = self.record()
        storage.write_json(self.path / RECORD, record | {"looks": sorted({*record["looks"], summary["seeds"]})})
        outputs.publish(self.path, {**report.files(summary, REPORT), SUMMARY: storage.as_json(summary)})
