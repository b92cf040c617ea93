"""The patient, video or site of each image, so that its images can stay in one split."""

import re
from collections import Counter, defaultdict

from nmax.data.listing import SPLITS
from nmax.data.sources import columns
from nmax.data.sources.evidence import Evidence
from nmax.data.sources.names import PERSON, SUBJECT, is_storage, is_subject, loosely, split_within, words
from nmax.data.sources.reading import Reading
from nmax.data.sources.tables import Table
from nmax.system.errors import require

NONE, FOLDER = "none", "folder"
FRAME = re.compile(r"(?P<id>(.*/)?[^/]*\d[^/]*?)[ _.-]+\(?[^\W\d_]*(?P<count>\d+)\)?\.\w+")


def apply(reading: Reading, evidence: Evidence) -> str:
    """Give the reading's items their groups, and say what those are."""
    given = evidence.spec.group_by
    if given == NONE:
        return ""
    if given and (given != FOLDER or any(table.column(given) is not None for table in evidence.tables)):
        source, groups = _by_named_column(reading, evidence, given)
    elif given:
        source, groups = "folder", _by_folder(reading)
        require(
            groups, f"--group-by folder finds no folders in {evidence.shown or '.'} but those of classes and splits."
        )
    else:
        source, groups = (
            _by_evident_column(reading, evidence) or _by_evident_folder(reading) or _by_name(reading, evidence)
        )
    reading.items |= {path: reading.items[path]._replace(group=group) for path, group in groups.items()}
    undo = "" if given else "; --group-by none turns that off"
    return f"{source} ({len(set(groups.values())):,} groups{undo})" if groups else ""


def _cells(reading: Reading, found: list[tuple[Table, int]]) -> tuple[str, dict[str, str]]:
    cells = {entry.path: entry.row.cell(column) for table, column in found for entry in table.data}
    groups = {
        path: loosely(cell) for path, cell in cells.items() if path in reading.items and not columns.is_empty(cell)
    }
    return f"column {found[0][0].titles([found[0][1]])}", groups


def _by_named_column(reading: Reading, evidence: Evidence, given: str) -> tuple[str, dict[str, str]]:
    require(evidence.tables, f"--group-by {given} names a column, but there is no label file. Try --group-by folder.")
    found = [(table, column) for table in evidence.tables if (column := table.column(given)) is not None]
    require(found, evidence.tables[0].lacks(given, "--group-by"))
    source, groups = _cells(reading, found)
    require(groups, f"--group-by {given} names an empty column. Fill it, or name another.")
    return source, groups


def _by_evident_column(reading: Reading, evidence: Evidence) -> tuple[str, dict[str, str]] | None:
    names = {
        table.name(c)
        for table in evidence.tables
        for c in table.columns
        if table.name(c) and columns.is_group(table, c)
    }
    found = []
    for name in sorted(names):
        source, groups = _cells(reading, [(t, t.heading.index(name)) for t in evidence.tables if name in t.heading])
        # A column that follows from the class, such as its number or its family, would keep whole classes apart.
        if not columns.determines((reading.items[path].label, group) for path, group in groups.items()):
            found.append((not re.search(rf"\b({SUBJECT})", words(name)), len(set(groups.values())), source, groups))
    if not found:
        return None
    # The coarsest: a patient's lesions then stay together too.
    _, _, source, groups = min(found, key=lambda option: option[:3])
    for _, _, other, others in found:
        if not columns.determines((group, groups.get(path, "")) for path, group in others.items()):
            reading.notes.append(
                f"The values of {other} may span splits. To keep them together, name it with --group-by"
            )
    return source, groups


def _by_evident_folder(reading: Reading) -> tuple[str, dict[str, str]] | None:
    groups = _by_folder(reading)
    names = {group.rpartition("/")[2] for group in groups.values()}
    count, classes = len(set(groups.values())), len({item.label for item in reading.items.values()})
    subjects = all(map(is_subject, names)) and count >= columns.FEW_GROUPS
    ids = len(names) >= columns.MANY_GROUPS and all(re.search(r"\d", name) for name in names)
    evident = (subjects or ids) and 2 * classes <= count < len(groups) and len(groups) > len(reading.items) / 2
    return ("folder", groups) if evident else None


def _by_name(reading: Reading, evidence: Evidence) -> tuple[str, dict[str, str]]:
    """Names such as `00007_00012` or `clip3_frame12`: an id, and then a count that starts again for each id."""
    counts, groups, ids = defaultdict(list), {}, defaultdict(set)
    for match in filter(None, map(FRAME.fullmatch, evidence.images)):  # A label file may list only some frames.
        counts[match["id"]].append(int(match["count"]))
        if item := reading.items.get(match[0]):
            groups[item.path] = match["id"]
            ids[item.label].add(match["id"])
    starts = Counter(min(numbers) for numbers in counts.values() if len(numbers) > 1)
    restarts = max(starts.values(), default=0) > len(counts) / 2
    # With fewer ids than splits in a class, they are more likely its parts or sources than its videos.
    many = len(set(groups.values())) >= columns.MANY_GROUPS and all(len(found) > len(SPLITS) for found in ids.values())
    return "the start of the files' names", groups if restarts and many and len(groups) > len(reading.items) / 2 else {}


def _by_folder(reading: Reading) -> dict[str, str]:
    """Each image's outermost folder that is no class, split or store, so that a patient's studies stay together."""
    items = defaultdict(list)
    for item in reading.items.values():
        items[item.path.rpartition("/")[0], item.label].append(item.path)
    sizes = Counter(item.label for item in reading.items.values())
    held: Counter[tuple[str, str]] = Counter()
    for (folder, label), paths in items.items():
        for name in set(folder.split("/")):
            held[name, label] += len(paths)
    whole = {name for (name, label), count in held.items() if count == sizes[label] or loosely(name) == loosely(label)}
    levels = {}
    for folder in {folder for folder, _ in items}:
        parts = folder.split("/") if folder else []
        free = [
            # One patient may have images in two classes, whereas each class may have its own `video1`.
            name if is_subject(name, PERSON) else "/".join(parts[: i + 1])
            for i, name in enumerate(parts)
            if is_subject(name) or not (name in whole or split_within(name) or is_storage(name))
        ]
        levels[folder] = [name for name in free if "/" not in name and is_subject(name, PERSON)][:1] or free
    depth = _subject_depth([found for found in levels.values() if found])
    return {
        path: levels[folder][: depth + 1][-1]
        for (folder, _), paths in items.items()
        if levels[folder]
        for path in paths
    }


def _subject_depth(levels: list[list[str]]) -> int:
    """Passes over a few broad folders, such as regions or diseases, above many that each have a name of their own."""
    depth = 0
    while deeper := {found[depth + 1] for found in levels if len(found) > depth + 1}:
        here, names = {found[: depth + 1][-1] for found in levels}, {path.rpartition("/")[2] for path in deeper}
        own = len(names) == len(deeper) and not any(is_subject(name, "study|visit|exam|session") for name in names)
        if len(here) >= columns.MANY_GROUPS or not own or any(re.search(r"\d[^/]*$", path) for path in here):
            break
        depth += 1
    return depth
