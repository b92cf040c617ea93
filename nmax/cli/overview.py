"""`nmax runs`: the runs and studies below a folder, with the settings in which the runs differ."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from nmax.cli import wording
from nmax.config.schema import FREE, SETTINGS
from nmax.runs.folder import CONFIG, RESULT, SUMMARY, RunFolder
from nmax.runs.record import Record
from nmax.studies.folder import RECORD, StudyFolder
from nmax.system import console, storage
from nmax.system.errors import UserError, require

DEPTH = 3
TELLING = ("data", "model", "act", "recipe", "size")
"""These get a column whenever they differ. Any other needs to have been given for some run."""


class Row(NamedTuple):
    cells: list[str]
    record: Record


def runs(folder: str = "runs", everything: bool = False) -> None:
    root = Path(folder).expanduser()
    require(root.is_dir(), f"There is no folder {root}. Name the folder that holds your runs.")
    rows, studies, faults = [], [], []
    for path in [root] if (root / CONFIG).exists() else _below(root, DEPTH):
        name = path.relative_to(root).as_posix()
        try:
            if (path / RECORD).exists():
                studies.append([name, *_study(StudyFolder(path))])
            else:
                run = RunFolder(path)
                rows.append(Row([name, *_scores(run)], run.record()))
        except UserError as error:
            faults.append(f"Left out: {error}")
    if rows:
        _show(rows, everything)
    if studies:
        console.say("\n" * bool(rows) + "Studies, whose own runs `nmax runs STUDY` lists:")
        console.table(["study", "state", "data", "variants", "runs done", "MB"], studies)
    for line in faults if rows or studies else [*faults, f"There are no runs in {root}."]:
        console.say(line)


def _below(folder: Path, depth: int) -> Iterator[Path]:
    for path in sorted(filter(os.path.isdir, folder.glob("*"))):
        if os.path.exists(path / CONFIG) or os.path.exists(path / RECORD):
            yield path
        elif depth > 1:
            yield from _below(path, depth - 1)


def _scores(run: RunFolder) -> list[str]:
    """Of a run that has no result yet, the validation accuracy is the best so far."""
    summary, history, result = run.summary(), run.history(), run.result()
    state = ("stopped" if summary.get("stopped") else "finished") if run.is_scored() else "unfinished"
    if result and not summary:
        state = "trial" if result.get("val_accuracy") is not None else "diverged"
    validated = [record["val_accuracy"] for record in history if record["val_accuracy"] is not None]
    scores = summary.get("val_accuracy", max(validated, default=None)), summary.get("test_accuracy")
    return [state, str(len(history)), *("" if x is None else f"{x:.2%}" for x in scores), _megabytes(run.path)]


def _study(study: StudyFolder) -> list[str]:
    variants = study.record()["variants"]
    done = [file for file in study.path.glob(f"variant-*/*/{RESULT}") if "rate-" not in file.parent.name]
    latest = max((storage.stamp(file)[1] for file in study.path.glob(f"variant-*/*/{CONFIG}")), default=1)
    state = "finished" if storage.stamp(study.path / SUMMARY)[1] >= latest else "unfinished"
    data = next(iter(variants.values())).get("data", "")
    return [state, data, ", ".join(variants), str(len(done)), _megabytes(study.path)]


def _show(rows: list[Row], everything: bool) -> None:
    settings = [row.record.specs.flat() for row in rows]
    shaping = [name for name in SETTINGS if name not in FREE - {"data", "tta"}]
    differing = [name for name in shaping if len({each[name] for each in settings}) > 1]
    given = {*TELLING, "tta", *(name for row in rows for name in row.record.given)}
    shown = [name for name in differing if everything or name in given]
    console.table(
        ["run", "state", "epochs done", "validation", "test", "MB", *shown],
        (
            [*row.cells, *(wording.shown(each[name]) for name in shown)]
            for row, each in zip(rows, settings, strict=True)
        ),
    )
    if others := [name for name in differing if name not in shown]:
        console.say(f"\nTheir defaults also differ, as --all shows: {', '.join(others)}.")


def _megabytes(folder: Path) -> str:
    return f"{storage.size(folder) / 1e6:,.1f}"
