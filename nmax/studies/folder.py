"""The files of a study: which variants it has, on which images, and its tables."""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from nmax.reports import study as report
from nmax.runs import migrations
from nmax.runs.folder import CONFIG, REPORT, ROLL, SUMMARY, RunFolder, claimed, read_json
from nmax.runs.plan import Past, Plan
from nmax.runs.record import FORMAT, Record
from nmax.runs.roll import Roll
from nmax.system import outputs, storage

RECORD = "study.json"


@dataclass(frozen=True)
class StudyFolder:
    path: Path

    def record(self) -> dict[str, Any]:
        """Empty for a new study. `looks` lists the numbers of seeds at which its result has been shown."""
        file = self.path / RECORD
        return migrations.study_record(self.path, read_json(file, "study")) if file.exists() else {}

    def pasts(self) -> dict[str, Past]:
        """What each variant is to resume."""
        rolls = (RunFolder(file.parent).roll() for file in sorted(self.path.glob(f"variant-*/*/{CONFIG}")))
        roll = Roll.read(self.path / ROLL) or next(filter(None, rolls), None)
        return {name: Past(Record.stored_as(stored), roll) for name, stored in self.record()["variants"].items()}

    def run(self, variant: int, name: str) -> str:
        return str(self.path / f"variant-{variant}" / name)

    @contextlib.contextmanager
    def held(self, plans: Mapping[str, Plan], tune_lr: bool) -> Iterator[list[int]]:
        """Take the folder for writing, and record the study. Gives its looks so far."""
        with claimed(self.path, RECORD):
            # Settings at their defaults are left out, so that one more setting does not make it another study.
            variants = {name: plan.record.as_json(brief=True) for name, plan in plans.items()}
            looks = self.record().get("looks", [])
            stored = {
                "nmax": "study",
                "format_version": FORMAT,
                "variants": variants,
                "tune_lr": tune_lr,
                "looks": looks,
            }
            roll = replace(Roll.of(next(iter(plans.values())).data), signatures=None)
            storage.write_together({self.path / RECORD: storage.as_json(stored), self.path / ROLL: roll.as_bytes()})
            yield looks

    def finish(self, summary: Mapping[str, Any]) -> None:
        record = self.record()
        storage.write_json(self.path / RECORD, record | {"looks": sorted({*record["looks"], summary["seeds"]})})
        pages = {REPORT: report.page, "table.md": report.markdown, "table.tex": report.latex, SUMMARY: storage.as_json}
        outputs.publish(self.path, {name: write(summary) for name, write in pages.items()})
