"""A file whose rows name images, whatever its format: its headings, and the image of each row."""

import functools
import itertools
import os
import posixpath
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from nmax.config.specs import SourceSpec
from nmax.data.images.decode import named_like_a_photo
from nmax.data.listing import spelled
from nmax.data.sources import records, rows, text
from nmax.data.sources.files import Files
from nmax.data.sources.names import folder_split, loosely, split_within
from nmax.data.sources.rows import Row
from nmax.system.errors import UserError, require

JSON = (".json", ".jsonl", ".ndjson", ".labels")
SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".lst", *JSON)
MAX_BYTES = 1 << 30


class UnclearError(UserError):
    """A file does name images, but does not say clearly what they are."""


class Document(NamedTuple):
    """A label file as text. `place` is its path below the images' root, or empty if the user named it."""

    shown: str
    place: str
    content: text.Text

    @property
    def stem(self) -> str:
        return Path(self.shown).stem

    @property
    def split(self) -> str | None:
        """The split that the file's name or folder names."""
        return split_within(self.stem) or folder_split(self.place) if self.place else None


class Entry(NamedTuple):
    """A row, with the images that it could mean."""

    document: Document
    row: Row
    found: list[str]

    @property
    def path(self) -> str:
        return self.found[0] if len(self.found) == 1 else ""

    @property
    def where(self) -> str:
        return f"{self.document.shown}, row {self.row.line}"


@dataclass(frozen=True, eq=False)
class Table:
    """The rows of one file, or of several with the same columns. `file` is the column that names images."""

    heading: list[str]
    file: int
    entries: list[Entry]

    @functools.cached_property
    def documents(self) -> list[Document]:
        return list({entry.document.shown: entry.document for entry in self.entries}.values())

    @functools.cached_property
    def data(self) -> list[Entry]:
        """The rows that name an image. They alone say what a column holds, since the rest may be remarks."""
        return [entry for entry in self.entries if entry.found]

    @functools.cached_property
    def columns(self) -> dict[int, list[str]]:
        """The cells of `data` in every column but that of files."""
        width = max(len(self.heading), *(len(entry.row.cells) for entry in self.data))
        return {i: [entry.row.cell(i) for entry in self.data] for i in range(width) if i != self.file}

    @property
    def by_number(self) -> bool:
        """Whether rows name their images by a bare number, which may well mean something else."""
        return all(loosely(entry.row.cell(self.file)).isdecimal() for entry in rows.sample(self.data))

    @property
    def shown(self) -> str:
        return shown(document.shown for document in self.documents)

    def name(self, column: int) -> str:
        return Row(0, self.heading).cell(column)

    def titles(self, columns: Iterable[int]) -> str:
        return _titles(self.heading, columns)

    def column(self, given: str) -> int | None:
        """The column that a flag names, by its heading or its number from 1."""
        return _named(self.heading, len(self.columns) + 1, given)

    def lacks(self, given: str, flag: str) -> str:
        return f"{self.shown} has no column {given!r}. Give {flag} one of: {self.titles(range(len(self.columns) + 1))}."


def shown(files: Iterable[str]) -> str:
    names = list(files)
    return ", ".join(names) if len(names) < 4 else f"{names[0]}, {names[1]} and {len(names) - 2:,} more"


def load(path: Path, name: str, place: str, encoding: str | None) -> Document:
    require(path.stat().st_size <= MAX_BYTES, f"{name} is larger than the limit of {MAX_BYTES >> 30} GiB. Split it.")
    return Document(name, place, text.decode(path.read_bytes(), encoding, name))


def parse(document: Document, files: Files, spec: SourceSpec) -> Table | None:
    """The document as a table, if any of its rows names one of `files`."""
    near, hints = posixpath.dirname(document.place), [split] if (split := document.split) else []
    find = functools.cache(lambda cell: files.find(cell, near))
    is_json = os.path.splitext(document.shown)[1].lower() in JSON
    if is_json:
        (heading, body), spaced = records.cut(document.content.text, document.shown), False
    else:
        heading, (body, spaced) = [], rows.cut(document.content.text, document.shown, find)
    cells: dict[int, list[str]] = defaultdict(list)
    for row in rows.sample(body):
        for column, cell in enumerate(row.cells):
            cells[column].append(cell)
    likely = _naming(cells, {column: set(filter(find, values)) for column, values in cells.items()})
    if not likely:
        return None
    if not is_json:
        heading, body = rows.headed(body, likely[0], find)
        if heading and all(len(row.cells) == len(heading) + 1 and row.cells[0].isdecimal() for row in body):
            heading = ["", *heading]  # R gives its row numbers no heading.
        if spaced and (heading or likely[0] == 0):
            body = rows.with_whole_labels(heading, body)

    file = _named(heading, len(cells), spec.file_column) if spec.file_column else None
    require(
        file is not None or not spec.file_column or document.place,
        f"{document.shown} has no column {spec.file_column!r}. Give --file-column one of: {_titles(heading, cells)}.",
    )
    if file is None:
        likely = [column for column in likely if rows.heads_files(Row(0, heading).cell(column))] or likely
        meant = {tuple(tuple(find(row.cell(column))[:1]) for row in rows.sample(body)) for column in likely}
        if len(meant) > 1:
            raise UnclearError(
                f"Several columns of {document.shown} name images: {_titles(heading, likely)}. Give --file-column."
            )
        file = likely[0]

    def entry(row: Row) -> Entry:
        found = files.find(row.cell(file), near, itertools.chain(hints, row.cells))
        # A training image that is missing must not be taken for its namesake among the test images.
        namesake = hints == ["train"] and len(found) == 1 and folder_split(found[0]) == "test"
        return Entry(document, row, [] if namesake and "/" not in row.cell(file).replace("\\", "/") else found)

    table = Table(heading, file, [entry(row) for row in body])
    return table if table.data else None


def _naming(cells: dict[int, list[str]], matched: dict[int, set[str]]) -> list[int]:
    """The columns whose cells match files most exactly. Any number matches `7.jpg`, so numbers come last."""
    most = max(map(len, matched.values()), default=0)
    photos = [column for column, values in cells.items() if sum(map(named_like_a_photo, values)) > len(values) / 2]
    worded = [
        column
        for column, values in matched.items()
        if len(values) > most / 5 and not all(loosely(value).isdecimal() for value in values)
    ]
    columns = [column for column in photos if column in worded] or worded or photos or list(cells)
    most = max((len(matched[column]) for column in columns), default=0)
    columns = [column for column in columns if len(matched[column]) > 0.8 * most]
    if not worded:
        rivals = [column for column, values in matched.items() if len(values) > most / 2 and not photos]
        columns = [column for column in rivals if not _counts_rows(cells[column])] or columns
    return columns


def _counts_rows(cells: list[str]) -> bool:
    numbers = [int(cell) for cell in cells[: rows.SAMPLE] if cell.isdecimal() and len(cell) < 20]
    return numbers in (list(range(len(numbers))), list(range(1, len(numbers) + 1)))


def merged(tables: Iterable[Table]) -> list[Table]:
    """One table for all files with the same columns, such as one for each split or class."""
    alike = defaultdict(list)
    for table in tables:
        alike[table.file, len(table.columns), *map(str.casefold, table.heading)].append(table)
    return [replace(same[0], entries=[entry for table in same for entry in table.entries]) for same in alike.values()]


def _named(heading: list[str], width: int, given: str) -> int | None:
    names = [cell.casefold() for cell in heading]
    if spelled(given).casefold() in names:
        return names.index(spelled(given).casefold())
    return int(given) - 1 if given.isdecimal() and 1 <= int(given) <= width else None


def _titles(heading: list[str], columns: Iterable[int]) -> str:
    return ", ".join(repr(name) if (name := Row(0, heading).cell(i)) else str(i + 1) for i in columns)
