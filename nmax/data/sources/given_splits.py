"""The splits that a source's own tables and lists give. They outrank its folders."""

import re
from collections import defaultdict

from nmax.data.listing import SPLITS, in_order
from nmax.data.sources import columns, tables
from nmax.data.sources.evidence import Evidence
from nmax.data.sources.names import split_within, without_split, words
from nmax.data.sources.reading import Reading
from nmax.data.sources.tables import Entry, Table
from nmax.system.errors import listed, require

PLAIN_LIST = re.compile(r"(\b(list|images?|files?|names?|ids?|split|set|data|labels?|\d+)\b ?)*")
"""What a list's name may hold beside its split. `test_errors.txt` is no split."""
CONFLICT = "One image is put in two splits. Keep one row of each:"


def apply(reading: Reading, evidence: Evidence) -> None:
    given = _from_columns(reading, evidence) or _from_lists(reading, evidence)
    reading.items |= {path: reading.items[path]._replace(split=s) for path, s in given.items() if path in reading.items}


def _from_columns(reading: Reading, evidence: Evidence) -> dict[str, str]:
    rows, sources = [], []
    for table in evidence.tables:
        found = columns.split_column(table)
        if not found or found[0] == table.column(evidence.spec.label_column or "0"):
            titled = [c for c in table.columns if re.search(r"\b(split|partition|k?fold)\b", words(table.name(c)))]
            reading.notes += [
                f"Column {table.titles([c])} of {table.shown} does not name splits, and is not used" for c in titled
            ]
            continue
        column, meant = found
        sources.append(f"column {table.titles([column])} of {table.shown}")
        for entry in _first_fold(table):
            if (cell := entry.row.cell(column)) in meant:
                rows.append((entry, meant[cell]))
            elif reading.items.pop(entry.path, None):
                reading.problems.append(f"{entry.where}: the split {cell!r} is none of {', '.join(SPLITS)}")
    given, conflicts = _joined(rows)
    require(not conflicts, CONFLICT + listed(conflicts, 20))
    reading.splits = " and ".join(sources) or reading.splits
    return given


def _first_fold(table: Table) -> list[Entry]:
    """The rows of one fold, if the table lists every image once for each."""
    for column, cells in table.columns.items():
        if re.search(r"\bfold\b", words(table.name(column))):
            first = in_order(cells)[0]
            rows = [entry for entry, cell in zip(table.data, cells, strict=True) if cell == first]
            if {entry.path for entry in rows} == {entry.path for entry in table.data}:
                return rows
    return table.data


def _from_lists(reading: Reading, evidence: Evidence) -> dict[str, str]:
    folds = defaultdict(list)
    for table in evidence.tables:
        for entry in table.data:
            stem = entry.document.stem
            if entry.document.split in SPLITS and entry.path in reading.items:
                folder = entry.document.place.rpartition("/")[0]
                folds[without_split(stem), without_split(folder)].append((entry, str(entry.document.split)))
    usable = {
        " ".join(key): rows
        for key, rows in folds.items()
        if PLAIN_LIST.fullmatch(key[0])
        or len({split for _, split in rows}) > 1
        or rows[0][0].document.shown in reading.files
    }
    rows = [row for part in usable.values() for row in part]
    given, conflicts = _joined(rows)
    if conflicts and len(usable) > 1:
        whole = [key for key in in_order(usable) if len({split for _, split in usable[key]}) > 1] or in_order(usable)
        rows = usable[whole[0]]
        given, conflicts = _joined(rows)
        reading.notes.append(f"The lists give {len(usable)} ways to split the images, and the first is used")
    require(not conflicts, CONFLICT + listed(conflicts, 20))
    stay = {item.split for path, item in reading.items.items() if path not in given}
    if set(given.values()) <= {"train"} or "train" not in {*given.values(), *stay}:
        return {}
    if reading.splits and all(reading.items[path].split == split for path, split in given.items()):
        return given
    if "train" in given.values() and not reading.splits and stay:
        reading.notes.append(f"{len(reading.items) - len(given):,} images are in no list of a split, and are not used")
        reading.items = {path: item for path, item in reading.items.items() if path in given}
    reading.splits = tables.shown(dict.fromkeys(entry.document.shown for entry, _ in rows))
    return given


def _joined(rows: list[tuple[Entry, str]]) -> tuple[dict[str, str], list[str]]:
    """Each image's split, and the rows that contradict each other. `trainval.txt` gives way to `val.txt`."""
    seen: dict[str, tuple[Entry, str]] = {}
    conflicts = []
    for entry, split in sorted(rows, key=lambda row: _is_trainval(row[0])):
        earlier, first = seen.setdefault(entry.path, (entry, split))
        if entry.path and first != split and not (first == "val" and _is_trainval(entry)):
            conflicts.append(f"{earlier.where} and {entry.where}: {entry.path} is in {first} and {split}")
    return {path: split for path, (_, split) in seen.items() if path}, conflicts


def _is_trainval(entry: Entry) -> bool:
    return split_within(entry.document.stem) == "train" and "val" in entry.document.stem.casefold()
