"""Finds the labels among a table's columns, one for each row."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from nmax.data.images.decode import named_like_a_photo
from nmax.data.sources import columns
from nmax.data.sources.names import loosely
from nmax.data.sources.tables import Entry, Table, UnclearError
from nmax.system.errors import listed
from nmax.system.storage import NUMBER

AGREEMENT = 0.9


class Labels(NamedTuple):
    """A label, or an empty one, for each of the table's entries. `sure` if more than a lack of rivals picked them."""

    table: Table
    source: str
    cells: list[str]
    sure: bool


def pick(
    table: Table, given: str | None, folders: Mapping[str, str], classes: Collection[str], named: bool
) -> Labels | None:
    """The labels of a table, if it has any. `folders` gives some images' labels, and `classes` those known so far.

    A table that the user has `named` must have labels, so a column is taken there that would not be elsewhere.
    """
    if given:
        asked = [table.column(given)] if table.column(given) is not None else list(map(table.column, given.split(",")))
        found = [column for column in asked if column is not None]
        if len(found) < len(asked):
            return None
        return _from_column(table, found[0], True) if len(found) == 1 else _from_one_hot(table, found)

    split = columns.split_column(table)
    others = [column for column in table.columns if not split or column != split[0]]
    titled = [column for column in others if columns.heads_labels(table.name(column))]
    titled = [column for column in titled if any(table.columns[column])] or titled
    filled = [column for column in others if any(table.columns[column])]
    filled = [c for c in filled if not (columns.heads_subjects(table.name(c)) and columns.is_group(table, c))]
    likely = [column for column in filled if _could_be_labels(table, column)]
    likely = [column for column in likely if not columns.is_group(table, column)] or ([] if folders else likely)
    likely = [column for column in likely if table.name(column)] or likely
    vouched = [column for column in titled or filled if _is_vouched_for(table, column, folders, classes)]
    mentioned = [column for column in likely if columns.mentions_labels(table.name(column))]
    binary = [column for column in columns.binary_columns(table) if column in others]
    if not (titled or vouched) and len(binary) > 1 and set(likely) <= set(binary):
        return _from_one_hot(table, binary)

    sure = vouched[:1] if len(vouched) > 1 and not titled else vouched or titled or mentioned
    repeating = [c for c in filled if len(set(table.columns[c])) < len(table.data) and not folders]
    repeating = [column for column in repeating if not columns.is_about_the_file(table.name(column))]
    rivals = _distinct(table, sure or likely or (filled if named else repeating))
    if len(rivals) > 1:
        if folders and not sure and all(NUMBER.fullmatch(table.columns[column][0]) for column in rivals):
            return None  # Boxes or measurements, beside folders that give the classes.
        hot = f", or for one-hot columns --label-column {','.join(map(table.name, binary))}" if len(binary) > 1 else ""
        raise UnclearError(
            f"Several columns of {table.shown} could hold the labels: {table.titles(rivals)}. Give --label-column{hot}."
            + listed((f"{table.titles([column])}: {_commonest(table.columns[column])}" for column in rivals), 20)
        )
    return _from_column(table, rivals[0], bool(sure)) if rivals else None


def renaming(pairs: Iterable[tuple[str, str]]) -> dict[str, str]:
    """Each label's folder, if the labels sort nearly all the images just as the folders do."""
    counts = Counter(pairs)
    folder = {label: name for (label, name), _ in reversed(counts.most_common())}
    agreeing = sum(counts[pair] for pair in folder.items())
    one_to_one = len(set(folder.values())) == len(folder)
    telling = len(folder) > 1 or all(loosely(label) == loosely(name) for label, name in folder.items())
    return folder if one_to_one and telling and agreeing >= AGREEMENT * counts.total() else {}


def spellings(labels: Iterable[str]) -> dict[str, str]:
    """Each label's commonest spelling, so that `Cat` is `cat`. Single letters keep their case."""
    commonest: dict[str, str] = {}
    spelling = {}
    for label, _ in Counter(labels).most_common():
        key = " ".join(unicodedata.normalize("NFKC", label).split()).rstrip(".")
        spelling[label] = commonest.setdefault(key.casefold() if len(key) > 1 else key, " ".join(label.split()))
    return spelling


def _could_be_labels(table: Table, column: int) -> bool:
    cells = table.columns[column]
    values = set(cells) - {""}
    measured = any(NUMBER.fullmatch(value) and float(value) % 1 for value in values) and len(values) > 10
    repeats = len(values) <= 0.75 * len(cells)
    return repeats and not (
        measured or columns.is_about_the_file(table.name(column)) or named_like_a_photo(min(values))
    )


def _is_vouched_for(table: Table, column: int, folders: Mapping[str, str], classes: Collection[str]) -> bool:
    """Whether the values sort the images as the folders do or, for images in no class folder, name known classes."""
    name, cells = table.name(column), table.columns[column]
    values = set(map(loosely, set(cells)))
    if columns.is_about_the_file(name):
        return False
    if pairs := [(cell, folders[e.path]) for cell, e in zip(cells, table.data, strict=True) if e.path in folders]:
        # A column that nearly agrees may be some model's answers, unless it is headed as labels.
        folder = renaming(pairs) if len(values) < len(cells) else {}
        return bool(folder) and (columns.heads_labels(name) or set(pairs) == set(folder.items()))
    numbers = all(map(str.isdecimal, values))
    telling = not numbers or (len(values) > 1 and (not name or columns.mentions_labels(name)))
    return telling and values <= set(map(loosely, classes))


def _distinct(table: Table, found: list[int]) -> list[int]:
    """`found` less the columns of numbers that only number the names in another."""
    numeric = [column for column in found if all(NUMBER.fullmatch(cell) for cell in set(table.columns[column]))]

    def numbers(column: int, other: int) -> bool:
        pairs = set(zip(table.columns[column], table.columns[other], strict=True))
        return len(pairs) == len(set(table.columns[column])) == len(set(table.columns[other]))

    return [c for c in found if c not in numeric or not any(numbers(c, o) for o in found if o not in numeric)]


def _commonest(cells: list[str]) -> str:
    counts = Counter(cells)
    return ", ".join(f"{cell[:40]} ({n:,})" for cell, n in counts.most_common(5)) + (", ..." if len(counts) > 5 else "")


def _from_column(table: Table, column: int, sure: bool) -> Labels:
    width = max((i + 1 for i, name in enumerate(table.heading) if name), default=0)
    spilt = [entry for entry in table.data if column < width and entry.row.cell(width)]
    if spilt:
        raise UnclearError(
            f"Rows of {table.shown} have more cells than there are headings, and nmax takes one label an image. "
            f"Put quotes around a label with a comma, or give the last column a heading:{_rows(spilt)}"
        )
    plain = {cell: _plain(cell) for cell in {entry.row.cell(column) for entry in table.entries}}
    if all(
        re.fullmatch(r"(-?\d+([.,]0+)?)?", label)
        for label in map(plain.__getitem__, set(table.columns.get(column, [])))
    ):  # A spreadsheet writes 1 as 1.0.
        plain = {cell: re.sub(r"(?<=\d)[.,]0+$", "", label) for cell, label in plain.items()}
    cells = [plain[entry.row.cell(column)] for entry in table.entries]
    several = _with_several({plain[cell] for cell in table.columns.get(column, [])} - {""})
    _require_one(table, [entry for entry, cell in zip(table.entries, cells, strict=True) if cell in several])
    return Labels(table, f"column {table.titles([column])}", cells, sure)


def _from_one_hot(table: Table, hot: list[int]) -> Labels:
    marked = [[table.name(c) or str(c + 1) for c in hot if columns.truth(e.row.cell(c))] for e in table.entries]
    _require_one(
        table, [entry for entry, names in zip(table.entries, marked, strict=True) if entry.found and names[1:]]
    )
    return Labels(table, "the one-hot columns", ["".join(names[:1]) for names in marked], True)


def _plain(cell: str) -> str:
    """A cell less the brackets of `['cat']` or `{"choices": ["cat"]}`."""
    if listing := re.fullmatch(r"(?:\{[^\[]*)?\[(\s*['\"\d].*)\]\}?", cell):
        return ";".join(part.strip(" '\"") for part in re.split(r"(?<=['\"\d]),", listing[1]))
    return "" if columns.is_empty(cell) else cell


def _with_several(labels: set[str]) -> set[str]:
    """The cells that are lists of labels. `Apple, red` and `hot dog` are not, unless their parts are labels too."""
    parts = {label: re.split(r"\s*[,+/&]\s*|\s+", label) for label in labels}
    composed = {label for label, found in parts.items() if len(found) > 1 and labels.issuperset(found)}
    vocabulary = {part for found in parts.values() for part in found}
    if len(labels) > 1.5 * len(vocabulary) and len(set(map(len, parts.values()))) > 2:
        composed = {label for label, found in parts.items() if len(found) > 1}
    return {label for label in labels if re.search(r"[;|]", label)} | (
        composed if len(composed) > len(labels) / 10 else set()
    )


def _require_one(table: Table, several: list[Entry]) -> None:
    if several:
        raise UnclearError(
            f"{table.shown} gives {len(several):,} images several labels, and nmax takes one label an image. "
            f"Keep one for each, or name a column that has one with --label-column:{_rows(several)}"
        )


def _rows(entries: list[Entry]) -> str:
    return listed((f"{entry.where}: {', '.join(filter(None, entry.row.cells))[:200]}" for entry in entries), 10)
