"""Reads a CSV or TSV file of file names and labels, as spreadsheets save it."""

import csv
import io
import itertools
import locale
import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from nmax.data.images.decode import named_like_a_photo
from nmax.data.listing import SPLITS, Item, Listing, spelled, split_named
from nmax.data.sources.folders import find_images
from nmax.system.errors import UserError, listed, require

SUFFIXES = (".csv", ".tsv", ".tab", ".txt")
SEPARATORS = ",;\t| "
RARE = ("windows-1250", "windows-1257", "windows-1258", "mac_latin2", "iso8859_10", "cp775", "cp852", "hp_roman8")
"""A few accented names cannot tell these from Windows's Western encoding, which is far commoner."""
MAX_BYTES = 1 << 30
SAMPLE = 300
"""This many rows decide the separator and the column of file names."""
FILE_HEADING = re.compile(r"(image|img|photo|file)?(s|name|file|filename|path|id)?s?")
LABEL_HEADING = re.compile(r"(label|class|category|categorie|target|specie|breed|tag)(name)?e?s?")
SPLIT_HEADING = re.compile(r"(data)?(split|set|subset|partition)")
NO_LABEL = {"", "n/a", "#n/a", "nan", "null"}


class Row(NamedTuple):
    line: int
    cells: list[str]

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


class Files:
    """The images of a folder, found by any end of their path, with or without the suffix."""

    def __init__(self, root: Path, ignored: Counter[str]) -> None:
        self.root, self.paths = root, find_images(root, ignored)
        self._by_stem: dict[str, list[str]] = defaultdict(list)
        for path in self.paths:
            self._by_stem[self._key(os.path.splitext(path.rpartition("/")[2])[0])].append(path)

    @staticmethod
    def _key(stem: str) -> str:
        """Spreadsheets turn the id `007` into `7` or `7.0`."""
        number = re.fullmatch(r"0*(\d+)([.,]0+)?", stem)
        return number[1] if number else spelled(stem).casefold()

    def find(self, cell: str) -> list[str]:
        """The files that a cell names best: none, one, or several if it is ambiguous."""
        wanted = spelled(cell).replace("\\", "/").removeprefix("./")
        *folders, name = wanted.split("/")
        if folders and (path := os.path.normpath(self.root / wanted)) and os.path.isfile(path):
            return [Path(os.path.relpath(path, self.root)).as_posix()]
        stem, suffix = os.path.splitext(name)
        found = self._by_stem.get(self._key(name), []) + [
            path for path in self._by_stem.get(self._key(stem), []) if suffix and path.lower().endswith(suffix.lower())
        ]
        scores = {path: score for path in found if (score := self._score(spelled(path), wanted, folders))}
        best = max(scores.values(), default=None)
        return [path for path, score in scores.items() if score == best]

    @staticmethod
    def _score(path: str, wanted: str, folders: list[str]) -> tuple[bool, int, bool] | None:
        """How well a path fits; `None` if their folders disagree."""
        pairs = list(zip(path.casefold().split("/")[-2::-1], folders[::-1], strict=False))
        if any(have != want.casefold() for have, want in pairs[:1]):
            return None
        shared = sum(1 for _ in itertools.takewhile(lambda pair: pair[0] == pair[1].casefold(), pairs))
        forms = (path, os.path.splitext(path)[0])
        return wanted in forms, shared, any(f"/{form}".endswith(f"/{wanted}") for form in forms)


def read(table: Path, file_column: str | None, label_column: str | None, image_dir: str | None) -> Listing:
    """List the images that a label file names. They lie below `image_dir`, by default the file's own folder."""
    root = Path(image_dir).expanduser() if image_dir else table.parent
    require(root.is_dir(), f"--image-dir {root} is not a folder.")
    listing = Listing(str(root), "" if root == Path() else str(root), [])
    files = Files(root, listing.ignored)
    rows, matches = _rows(table, files, listing.notes)

    likeliest = max(matches, key=matches.__getitem__)
    heading, rows = _heading(rows, likeliest, files)
    named = _column(table, heading, rows, file_column, "--file-column")
    file = _file_column(table, heading, matches) if named is None else named
    others = [column for column in range(max(len(row.cells) for row in rows)) if column != file]
    titled = _headed(heading, others, LABEL_HEADING)
    others = [column for column in others if column in titled or any(row.cell(column) for row in rows)]
    # One mistyped split must not make the column pass for something else.
    splits = [column for column in others if column not in titled and _names_splits(heading, rows, column, others)]
    named = _column(table, heading, rows, label_column, "--label-column")
    label = _label_column(table, heading, [c for c in others if c not in splits]) if named is None else named
    split = next((column for column in splits if column != label), None)

    _join(listing, table, files, rows, file, label, split)
    return listing


def _rows(table: Path, files: Files, notes: list[str]) -> tuple[list[Row], dict[int, int]]:
    """The rows under the separator that finds the most images, and how many each column finds."""
    from bs4 import UnicodeDammit

    require(table.stat().st_size <= MAX_BYTES, f"{table} is larger than the limit of {MAX_BYTES >> 30} GiB. Split it.")
    decoded = UnicodeDammit(table.read_bytes(), user_encodings=["utf-8", locale.getencoding()], exclude_encodings=RARE)
    text = decoded.unicode_markup or ""
    if text and not str(decoded.original_encoding).startswith("utf"):
        notes.append(f"{table} is read as {decoded.original_encoding}. If names look wrong, save it as CSV UTF-8")

    def parse(separator: str) -> Iterator[Row]:
        reader = csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True)
        try:
            yield from (Row(reader.line_num, [spelled(cell) for cell in row]) for row in reader if "".join(row).strip())
        except csv.Error as error:
            raise UserError(f"{table}, line {reader.line_num}: {error}. Look for an unclosed quote above it.") from None

    def count(separator: str) -> dict[int, int]:
        found = defaultdict(set)
        for row in itertools.islice(parse(separator), SAMPLE):
            for column, cell in enumerate(row.cells if len(row.cells) > 1 else []):
                found[column].update(files.find(cell)[:1])
        return {column: len(paths) for column, paths in found.items() if paths}

    counts = {separator: count(separator) for separator in SEPARATORS}
    best = max(counts, key=lambda separator: max(counts[separator].values(), default=0))
    require(
        counts[best],
        f"No row of {table} names an image below {files.root} beside a label. "
        "Give the images' folder with --image-dir, and save the file as CSV with a column for each.",
    )
    return list(parse(best)), counts[best]


def _heading(rows: list[Row], column: int, files: Files) -> tuple[Row | None, list[Row]]:
    """The row of headings, if there is one, and the rows of data. Titles above them and comments are dropped."""
    rows = [row for row in rows if not row.cells[0].startswith("#") or sum(map(bool, row.cells)) > 1]

    def is_data(row: Row) -> bool:
        return named_like_a_photo(row.cell(column)) or bool(files.find(row.cell(column)))

    first = next(i for i, row in enumerate(rows) if is_data(row))
    width = Counter(sum(map(bool, row.cells)) for row in rows[first:]).most_common(1)[0][0]
    data = {cell for row in filter(is_data, rows[first:]) for i, cell in enumerate(row.cells) if i != column}
    heading = None
    for row in reversed(rows[:first]):
        filled = [cell for cell in row.cells if cell]
        if len(filled) >= max(2, width - 1) and data.isdisjoint(filled):
            heading = row
            break
        if not data.isdisjoint(filled) and row.cell(column):  # Data whose file is missing, not a heading.
            first = rows.index(row)
    return heading, [row for row in rows[first:] if heading is None or row.cells != heading.cells]


def _column(table: Path, heading: Row | None, rows: list[Row], given: str | None, flag: str) -> int | None:
    """The column that a flag names, by its heading or its number from 1."""
    if given is None:
        return None
    names = [cell.casefold() for cell in heading.cells] if heading else []
    if spelled(given).casefold() in names:
        return names.index(spelled(given).casefold())
    width = max(len(row.cells) for row in rows)
    require(
        given.isdecimal() and 1 <= int(given) <= width,
        f"{table} has no column {given!r}. Give {flag} one of: {_titles(heading, list(range(width)))}.",
    )
    return int(given) - 1


def _file_column(table: Path, heading: Row | None, matches: dict[int, int]) -> int:
    """Row numbers and numeric labels can look like the ids of files, so a close second makes it ambiguous."""
    likely = [column for column, count in matches.items() if count > 0.8 * max(matches.values())]
    likely = _headed(heading, likely, FILE_HEADING) or likely
    require(
        len(likely) == 1, f"Several columns of {table} name images: {_titles(heading, likely)}. Give --file-column."
    )
    return likely[0]


def _names_splits(heading: Row | None, rows: list[Row], column: int, candidates: list[int]) -> bool:
    counts = Counter(row.cell(column) for row in rows if row.cell(column))
    share = sum(count for value, count in counts.items() if split_named(value) in SPLITS) / counts.total()
    return share == 1 or (len(candidates) > 1 and share > (0 if _headed(heading, [column], SPLIT_HEADING) else 0.5))


def _label_column(table: Path, heading: Row | None, columns: list[int]) -> int:
    require(columns, f"{table} has no column of labels. Add one, or name it with --label-column.")
    titled = [column for column in columns if heading and heading.cell(column)]
    likely = _headed(heading, columns, LABEL_HEADING) or titled or columns
    require(
        len(likely) == 1,
        f"Several columns of {table} could hold the labels: {_titles(heading, likely)}. Give --label-column.",
    )
    return likely[0]


def _headed(heading: Row | None, columns: list[int], pattern: re.Pattern[str]) -> list[int]:
    words = {column: re.sub(r"[\W_]", "", heading.cell(column).casefold()) for column in columns} if heading else {}
    return [column for column, word in words.items() if word and pattern.fullmatch(word)]


def _titles(heading: Row | None, columns: list[int]) -> str:
    return ", ".join(repr(heading.cell(i)) if heading and heading.cell(i) else str(i + 1) for i in columns)


def _join(
    listing: Listing, table: Path, files: Files, rows: list[Row], file: int, label: int, split: int | None
) -> None:
    """Pair labels with files by name, never by position."""
    spelling = _spellings(listing, [row.cell(label) for row in rows])
    seen: dict[str, tuple[int, Item]] = {}
    conflicts = []
    for row in rows:
        name, found = row.cell(file), files.find(row.cell(file))
        where = f"{table}, row {row.line}"
        if not found and not named_like_a_photo(name) and (not row.cell(label) or name.casefold().startswith("total")):
            listing.notes.append(f"{where} is a remark, not data: {' '.join(row.cells).strip()!r}")
        elif len(found) != 1:
            cause = f"could be {' or '.join(found[:3])} (see --image-dir)" if found else "matches no image"
            listing.problems.append(f"{where}: {name!r} {cause}")
        elif row.cell(label).casefold() in NO_LABEL:
            listing.problems.append(f"{where}: {name!r} has no label")
        elif split is not None and split_named(row.cell(split)) not in SPLITS:
            listing.problems.append(f"{where}: the split {row.cell(split)!r} is none of {', '.join(SPLITS)}")
        else:
            part = "train" if split is None else str(split_named(row.cell(split)))
            item = Item(found[0], spelling[row.cell(label)], part)
            line, earlier = seen.setdefault(item.path, (row.line, item))
            if earlier != item:
                conflicts.append(f"rows {line} and {row.line}: {name!r} is {earlier[1:]} and {item[1:]}")
    require(
        not conflicts, f"{table} gives one image two labels or splits. Keep one row of each:{listed(conflicts, 20)}"
    )
    listing.items = sorted(item for _, item in seen.values())
    listing.unlabelled = [path for path in files.paths if path not in seen]


def _spellings(listing: Listing, labels: list[str]) -> dict[str, str]:
    """Each label's commonest spelling, so that `Cat` is `cat` and `1.0` is `1`. Single letters keep their case."""
    commonest: dict[str, str] = {}
    spelling = {}
    for label, _ in Counter(labels).most_common():
        key = re.sub(r"^(-?\d+)[.,]0+$", r"\1", " ".join(unicodedata.normalize("NFKC", label).split()).rstrip("."))
        spelling[label] = commonest.setdefault(key.casefold() if len(key) > 1 else key, " ".join(label.split()))
        if spelling[label] != label:
            listing.notes.append(f"The label {label!r} is read as {spelling[label]!r}")
    return spelling
