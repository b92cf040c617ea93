"""What each column of a table holds, by its heading and its values."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable

from nmax.data.images.decode import named_like_a_photo
from nmax.data.listing import SPLITS, split_named
from nmax.data.sources.names import SUBJECT, is_series, loosely, split_within, words
from nmax.data.sources.tables import Table

LABEL = r"(label|class|category|categorie|target|specie|breed|tag|diagnosis|dx|choice|ground ?truth)e?s?"
SPLIT = re.compile(r"(data ?)?(split|set|subset|partition|usage|phase)")
ID = r"(id|uid|uuid|no|nr|num|number|code)"
PLACE = r"site|location|hospital|cent(er|re)|clinic|farm|field|plot|station|person|group"
ABOUT_THE_FILE = re.compile(
    r"\b(width|height|size|bytes|format|url|licen[cs]e|author|photographer|annotator|date|time|timestamp|created"
    r"|updated|md 5|sha|hash|checksum|caption|comments?|notes?|remarks?|pred|predicted|predictions?|drafts?"
    r"|confidence|k?fold|[xy] ?(min|max|\d)|bbox)\b"
)
EMPTY = re.compile(r"|n/a|nan|null|#(n/a|[a-z]+[!?]|div/0!)|#{3,}|\[\]", re.IGNORECASE)
"""What spreadsheets and programs write where there is no value."""
TRUTH = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False}
FEW_GROUPS, MANY_GROUPS = 5, 10


def heads_labels(heading: str) -> bool:
    """Whether a heading such as `Label`, `class_id` or `result.value.choices` says that these are the labels."""
    parts = [part for part in map(words, heading.split(".")) if part not in ("name", "id")]
    is_label = parts and re.fullmatch(rf"{LABEL} ?(name|id|idx|index)?s?", parts[-1])
    return bool(is_label) and not is_about_the_file(heading)


def mentions_labels(heading: str) -> bool:
    return bool(re.search(rf"\b{LABEL}\b", words(heading))) and not is_about_the_file(heading)


def is_about_the_file(heading: str) -> bool:
    return bool(ABOUT_THE_FILE.search(words(heading)))


def is_empty(cell: str) -> bool:
    return bool(EMPTY.fullmatch(cell))


def truth(cell: str) -> bool | None:
    return TRUTH.get(loosely(cell))


def determines(pairs: Iterable[tuple[str, str]]) -> bool:
    """Whether each first value always comes with the same second one."""
    seen = defaultdict(set)
    for first, second in pairs:
        seen[first].add(second)
    return all(len(values) == 1 for values in seen.values())


def sorts_rows(table: Table) -> bool:
    """Whether some column sorts the rows into a few kinds."""
    values = ({entry.row.cell(column) for entry in table.entries} for column in table.columns)
    return any(1 < len(kinds) <= 0.75 * len(table.entries) for kinds in values)


def split_column(table: Table) -> tuple[int, dict[str, str]] | None:
    """The column that gives the splits, and the split that each of its values means."""
    filled = {column: Counter(filter(None, cells)) for column, cells in table.columns.items() if any(cells)}
    for column, counts in filled.items():
        name = table.name(column)
        if len(counts) > 20:
            continue
        meant = {value: split for value in counts if (split := split_named(value) or split_within(value)) in SPLITS}
        share = sum(counts[value] for value in meant) / counts.total()
        titled = SPLIT.fullmatch(words(name))
        if heads_labels(name):  # `train` may be a class, unless another column has the labels.
            if share == 1 and sum(map(heads_labels, table.heading)) > 1:
                return column, meant
        # One mistyped split must not make the column pass for something else.
        elif (
            (share == 1 and len(set(meant.values())) > 1)
            or (share > 0 and titled)
            or (share > 0.5 and len(filled) > 1 and any(map(split_named, counts)))
        ):
            return column, meant
        elif titled and {"0"} < counts.keys() <= {"0", "1", "2"} and counts.most_common(1)[0][0] == "0":
            return column, dict(zip(sorted(counts), SPLITS if len(counts) == 3 else ("train", "test"), strict=True))
    for column, counts in filled.items():
        split = next(filter(None, map(split_named, words(table.name(column)).split())), None)
        if split in SPLITS and all(truth(value) is not None for value in counts) and not _among_one_hot(table, column):
            otherwise = "test" if split == "train" else "train"
            marked = sum(count for value, count in counts.items() if truth(value))
            if split == "train" or marked <= 0.6 * len(table.data):  # If most rows are `valid`, it means sound.
                return column, {value: str(split) if truth(value) else otherwise for value in (*counts, "")}
    return None


def binary_columns(table: Table) -> list[int]:
    return [
        column
        for column, cells in table.columns.items()
        if table.name(column) and any(cells) and all(truth(cell) is not None for cell in set(cells) - {""})
    ]


def _among_one_hot(table: Table, column: int) -> bool:
    """Whether a column such as `train` is one class beside `car` and `plane`."""
    binary = binary_columns(table)
    rows = zip(*(table.columns[other] for other in binary), strict=True)
    splits = all(split_within(table.name(other)) for other in binary)
    return column in binary and not splits and all(sum(map(bool, map(truth, cells))) == 1 for cells in rows)


def heads_subjects(heading: str) -> bool:
    return bool(re.fullmatch(rf"(.* )?({SUBJECT}) ?({ID}|name)?|({PLACE}) ?{ID}", words(heading)))


def is_group(table: Table, column: int) -> bool:
    """Whether a column looks like the id of a patient, a video or a site: many values, shared between images."""
    name, cells = words(table.name(column)), table.columns[column]
    pairs = {(cell, entry.path) for cell, entry in zip(cells, table.data, strict=True) if cell}
    values = {cell for cell, _ in pairs}
    if (
        not 1 < len(values) < len(pairs)
        or mentions_labels(name)
        or is_about_the_file(name)
        or named_like_a_photo(min(values))
    ):
        return False
    if heads_subjects(name):
        return len(values) >= FEW_GROUPS
    coded = is_series(values) and min(values)[0].isalpha()
    return len(values) >= MANY_GROUPS and bool(coded or re.fullmatch(rf".+ {ID}|{PLACE}", name))
