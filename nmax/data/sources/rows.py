"""Cuts the text of a CSV, TSV or TXT file into rows, as people and spreadsheets save it."""

import contextlib
import csv
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from nmax.data.images.decode import PHOTO_SUFFIXES, named_like_a_photo
from nmax.data.listing import spelled, split_named
from nmax.data.sources.names import words
from nmax.system.errors import UserError
from nmax.system.storage import NUMBER

SEPARATORS = ",;\t| "
SAMPLE = 200
FILE_HEADING = re.compile(r"(image|img|photo|picture|file)?s?(name|file|filename|path|filepath|id|url)?s?")
FIRST_NAME = re.compile(rf"([^\"]{{1,255}}?(?:{'|'.join(map(re.escape, PHOTO_SUFFIXES))}))(?: |$)", re.IGNORECASE)


class Row(NamedTuple):
    line: int
    cells: list[str]

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


def sample[T](values: list[T]) -> list[T]:
    """The first values, and some from all through the rest."""
    return values[:SAMPLE] + values[SAMPLE :: len(values) // SAMPLE + 1]


def heads_files(heading: str) -> bool:
    return bool(words(heading) and FILE_HEADING.fullmatch(words(heading).replace(" ", "")))


def cut(text: str, shown: str, names_image: Callable[[str], object]) -> tuple[list[Row], bool]:
    """The rows under the separator that finds the most images, if one finds any, and whether that is the space."""
    lines = re.split(r"\r\n?|\n", text)

    def merit(separator: str) -> tuple[int, bool, int]:
        rows: list[Row] = []
        for line in sample(lines):
            with contextlib.suppress(UserError):  # If this is the separator, the whole file will raise it again.
                rows += _parse([line], separator, shown)
        naming = [(row, [cell for cell in row.cells if names_image(cell)]) for row in rows]
        naming = [(row, cells) for row, cells in naming if cells]
        several = sum(len(row.cells) > 1 for row, _ in naming) > len(naming) / 2
        return len(naming), several, sum(any(map(named_like_a_photo, cells)) for _, cells in naming)

    merits = {separator: merit(separator) for separator in SEPARATORS}
    best = max(merits, key=merits.__getitem__)
    return list(_parse(lines, best, shown)) if merits[best][0] else [], best == " "


def _parse(lines: Iterable[str], separator: str, shown: str) -> Iterator[Row]:
    if separator == " ":
        lines = map(_name_quoted, lines)
    reader = csv.reader((line + "\n" for line in lines), delimiter=separator, skipinitialspace=True)
    try:
        yield from (Row(reader.line_num, [spelled(cell) for cell in row]) for row in reader if "".join(row).strip())
    except csv.Error as error:
        raise UserError(
            f"{shown}, line {reader.line_num}: {error}. Shorten the line, or look for an unclosed quote above it."
        ) from None


def _name_quoted(line: str) -> str:
    """Keeps `air hockey/1.jpg 3` at two cells, though not `17 cat.jpg`, which starts with an id."""
    name = FIRST_NAME.match(line := line.strip())
    if name and not re.match(r"\d+ |\S+ \S+$", line) and ("/" in name[1] or name.end() < len(line)):
        return f'"{name[1]}"{line[len(name[1]) :]}'
    return line


def headed(rows: list[Row], column: int, names_image: Callable[[str], object]) -> tuple[list[str], list[Row]]:
    """The headings, if there are any, and the rows of data. Titles above them and comments are dropped."""

    def is_data(row: Row) -> bool:
        return named_like_a_photo(row.cell(column)) or bool(names_image(row.cell(column)))

    def is_comment(row: Row) -> bool:
        return row.cells[0].startswith("#") and not names_image(row.cell(column))

    first = next((i for i, row in enumerate(rows) if is_data(row) and not is_comment(row)), 0)
    some = [row for row in sample(rows[first:]) if is_data(row)]
    width = min((sum(map(bool, row.cells)) for row in some), default=1)
    data = {cell for row in some for i, cell in enumerate(row.cells) if i != column}
    shapes = Counter(re.sub(r"\d+", "0", row.cell(column)) for row in some)
    heading: list[str] = []
    for above in reversed(range(first)):
        row = rows[above]
        filled = [cell for cell in row.cells if cell]
        titled = heads_files(row.cell(column))
        if is_comment(row) and not (above == first - 1 and len(filled) == width > 1 and (titled or filled[0] == "#")):
            continue
        if not titled and (re.sub(r"\d+", "0", row.cell(column)) in shapes or not data.isdisjoint(filled[1:])):
            # Data whose file is missing, unless its cells are the numbers of one-hot columns.
            first = above if len(set(filled)) < len(filled) or width < 4 or not data <= {"0", "1"} else first
            if first == above:
                continue
        if len(filled) >= max(min(2, width), width - 1):
            # A row of units may lie between the headings and the data.
            upper = rows[max(above - 1, 0)]
            headings_above = not titled and heads_files(upper.cell(column)) and len(upper.cells) == len(row.cells)
            heading = upper.cells if headings_above and not is_comment(upper) else row.cells
            break
    return heading, [row for row in rows[first:] if row.cells != heading and not is_comment(row)]


def with_whole_labels(heading: list[str], rows: list[Row]) -> list[Row]:
    """Rows that were cut at spaces, with a last cell of several words, such as `red apple`, put together again."""
    width = len(heading)
    if not heading:
        some = [row.cells for row in sample(rows)]
        even = len(set(map(len, some))) == 1
        if even and all(NUMBER.fullmatch(cells[-1]) or split_named(cells[-1]) for cells in some):
            return rows
        width = 2
    return [Row(row.line, [*row.cells[: width - 1], " ".join(row.cells[width - 1 :])]) for row in rows]
