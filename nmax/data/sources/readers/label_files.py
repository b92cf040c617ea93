"""Labels from the files that name the images: one for all, one for each split, or one for each class."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

from nmax.data.images.decode import named_like_a_photo
from nmax.data.listing import Item
from nmax.data.sources import columns, labels, layout, tables, text
from nmax.data.sources.evidence import Evidence
from nmax.data.sources.labels import Labels
from nmax.data.sources.names import folder_split, loosely, without_split
from nmax.data.sources.readers import class_folders
from nmax.data.sources.reading import Reading
from nmax.data.sources.tables import Entry, Table, UnclearError
from nmax.system.errors import listed


def propose(evidence: Evidence) -> list[Reading]:
    if not (evidence.tables or evidence.unclear) or class_folders.asked_level(evidence):
        return []
    found = layout.find(evidence.images, evidence.known)
    by_folder = next((r for r in class_folders.weighed(evidence, found) if not r.objections), Reading(""))
    folders = {path: item.label for path, item in by_folder.items.items()}
    if len(set(folders.values())) < 2:
        by_folder, folders = Reading(""), {}

    picked, refusals = _picked(evidence, folders)
    if not picked:
        return refusals
    readings = [_read(_in_words(picked), evidence, folders)]
    if readings[0].objections and len(readings[0].files) > 1:
        # Files that contradict each other are each a reading of their own.
        apart = [_read([part], evidence, folders) for whole in picked for part in _by_name(whole)]
        readings = apart if not any(reading.objections for reading in apart) else readings
    splits = found.splits | {path: item.split for path, item in by_folder.items.items() if by_folder.splits}
    for reading in readings:
        _weigh_against_folders(reading, by_folder, evidence, sure=picked[0].sure)
        given = {splits.get(path, "train") for path in reading.items}
        if "train" in given and len(given) > 1:
            # Images beside the folders of all the splits, such as a sample of each class, belong to none.
            aside = "train" in splits.values() and not evidence.named
            kept = [item for path, item in reading.items.items() if path in splits or not aside]
            reading.items = {item.path: item._replace(split=splits.get(item.path, "train")) for item in kept}
            reading.splits = "the folders"
    return readings + refusals


def _picked(evidence: Evidence, folders: Mapping[str, str]) -> tuple[list[Labels], list[Reading]]:
    """The tables' labels, and a reading that is only an objection for each table whose labels are unclear."""
    given, picked = evidence.spec.label_column, []
    unclear: dict[Table, str] = {}

    def pick(table: Table, classes: set[str]) -> Labels | None:
        try:
            return labels.pick(table, given, folders, classes, evidence.named)
        except UnclearError as error:
            # Beside class folders, a file without headings need not be about classes at all.
            if table.heading or not folders or evidence.named or given:
                unclear[table] = str(error)
            return None

    first = {table: pick(table, set(folders.values())) for table in evidence.tables}
    picked = [found for found in first.values() if found and found.sure]
    if picked:
        # Any other table describes the same images in other ways, unless it uses the same classes.
        classes = {cell for found in picked for cell in found.cells}
        rest = [table for table, found in first.items() if not (found and found.sure)]
        picked += [found for table in rest if (found := pick(table, classes)) and found.sure]
    else:
        picked = [found for found in first.values() if found] or ([] if folders else _class_lists(evidence))
    titled = {table: why for table, why in unclear.items() if any(map(columns.heads_labels, table.heading))}
    unclear = titled if titled or any(found.sure for found in picked) else unclear
    if not picked and not unclear and (given or evidence.named or not folders):
        for table in evidence.tables:
            lacking = f"{table.shown} has no column of labels. Add one, or name it with --label-column."
            unclear[table] = table.lacks(given, "--label-column") if given else lacking
    refusals = [Reading(t.shown, files=[d.shown for d in t.documents], objections=[why]) for t, why in unclear.items()]
    return picked, refusals + [Reading(file, files=[file], objections=[why]) for file, why in evidence.unclear.items()]


def _class_lists(evidence: Evidence) -> list[Labels]:
    """Bare lists of images such as `cat.txt` and `dog.txt`, whose own names are the labels."""
    for table in evidence.tables:
        names = {d.shown: without_split(d.stem) if d.split else d.stem for d in table.documents}
        if not table.columns and all(names.values()) and len(set(names.values())) > 1:
            return [Labels(table, "the names", [names[entry.document.shown] for entry in table.entries], False)]
    return []


def _by_name(whole: Labels) -> list[Labels]:
    """The labels of each set of files whose names differ only in their split."""
    rows = defaultdict(list)
    for entry, cell in zip(whole.table.entries, whole.cells, strict=True):
        rows[without_split(entry.document.stem)].append((entry, cell))
    return [
        whole._replace(table=replace(whole.table, entries=[e for e, _ in part]), cells=[cell for _, cell in part])
        for part in rows.values()
    ]


def _in_words(picked: list[Labels]) -> list[Labels]:
    """Where one table numbers the classes that another names, both get the names."""
    worded = [found for found in picked if not all(cell.isdecimal() for cell in found.cells if cell)]
    names = {
        e.path: cell
        for found in worded
        for e, cell in zip(found.table.entries, found.cells, strict=True)
        if e.path and cell
    }

    def renamed(found: Labels) -> Labels:
        pairs = zip(found.table.entries, found.cells, strict=True)
        name = labels.renaming((cell, names[entry.path]) for entry, cell in pairs if cell and entry.path in names)
        return found._replace(cells=[name.get(cell, cell) for cell in found.cells])

    return [found if found in worded else renamed(found) for found in picked]


def _read(picked: list[Labels], evidence: Evidence, folders: Mapping[str, str]) -> Reading:
    """Pair labels with files by name, never by position."""
    documents = [document for found in picked for document in found.table.documents]
    reading = Reading(
        " and ".join(f"{found.source} of {found.table.shown}" for found in picked),
        f"give the path of {'one of its files, or move the others away' if documents[1:] else documents[0].shown}",
        files=[document.shown for document in documents],
        forced=evidence.named or bool(evidence.spec.label_column),
    )
    rows = [row for found in picked for row in _less_withheld(found, evidence.named)]
    spelling = labels.spellings(label for _, _, label in rows if label)
    reading.notes += [f"The label {old!r} is read as {new!r}" for old, new in spelling.items() if old != new]
    seen: dict[str, Entry] = {}
    conflicts, missing = [], []
    for entry, name, label in rows:
        if not entry.found and not named_like_a_photo(name) and (not label or name.casefold().startswith("total")):
            reading.notes.append(f"{entry.where} is a remark, not data: {' '.join(entry.row.cells).strip()[:200]!r}")
        elif not entry.found:
            missing.append(f"{entry.where}: {name[:200]!r} matches no image")
        elif not entry.path:
            reading.problems.append(
                f"{entry.where}: {name!r} could be {' or '.join(entry.found[:3])} (see --image-dir)"
            )
        elif not label:
            reading.problems.append(f"{entry.where}: {name!r} has no label")
        else:
            earlier = seen.setdefault(entry.path, entry)
            item = reading.items.setdefault(entry.path, Item(entry.path, spelling[label]))
            if item.label != spelling[label]:
                same = earlier.document is entry.document
                where = f"{entry.document.shown}, rows {earlier.row.line} and {entry.row.line}"
                where = where if same else f"{earlier.where} and {entry.where}"
                conflicts.append(f"{where}: {name!r} is {item.label!r} and {label!r}")
    if conflicts:
        reading.objections.append(f"nmax takes one label an image. Keep one row of each:{listed(conflicts, 20)}")
    elif not reading.items:
        reading.objections.append(f"No row gives an image a label:{listed(reading.problems + missing, 20)}")
    (reading.notes if _renaming(reading, folders) else reading.problems).extend(missing)

    for document in documents:
        if not document.content.sure:
            text.require_legible(spelling, document.content.encoding, document.shown)
        elif not (evidence.spec.encoding or document.content.text.isascii() or "utf" in document.content.encoding):
            reading.notes.append(f"{document.shown} is read as Western text. If names look wrong, give --encoding")
    return reading


def _less_withheld(found: Labels, named: bool) -> list[tuple[Entry, str, str]]:
    """Each row with its file's name and its label, less the test rows if their labels are all empty or -1."""
    table = found.table
    column, meant = columns.split_column(table) or (table.file, {})
    rows = [(entry, entry.row.cell(table.file), cell) for entry, cell in zip(table.entries, found.cells, strict=True)]
    tested = [
        (meant.get(entry.row.cell(column)) or entry.document.split or (not named and folder_split(entry.path)))
        == "test"
        for entry in table.entries
    ]
    if {cell for cell, test in zip(found.cells, tested, strict=True) if test} <= {"", "-1", "?"}:
        return [row for row, test in zip(rows, tested, strict=True) if not test]
    return rows


def _renaming(reading: Reading, folders: Mapping[str, str]) -> dict[str, str]:
    return labels.renaming((item.label, folders[path]) for path, item in reading.items.items() if path in folders)


def _weigh_against_folders(reading: Reading, by_folder: Reading, evidence: Evidence, sure: bool) -> None:
    """Class folders that agree fill the gaps of the label files. Those that do not are outranked."""
    folders = {path: item.label for path, item in by_folder.items.items()}
    if evidence.named or not folders:
        return
    used, by_name = {item.label for item in reading.items.values()}, {loosely(n): n for n in set(folders.values())}
    folder = {label: by_name[loosely(label)] for label in used if loosely(label) in by_name}
    if len(folder) < len(used) or any(map(str.isdecimal, used)):
        folder = _renaming(reading, folders) or (folder if len(folder) == len(used) else {})
    if not folder:
        if not sure:
            reading.objections.append(
                "The folders sort the images otherwise, and no heading says that these are labels."
            )
        reading.notes.append(f"The folders' names are not used, because {tables.shown(reading.files)} gives labels")
        return
    # A folder's name says more than a number does.
    if all(loosely(label) == loosely(name) or label.isdecimal() for label, name in folder.items()):
        reading.items = {
            path: item._replace(label=folder.get(item.label, item.label)) for path, item in reading.items.items()
        }
        folder = {name: name for name in folder.values()}
    label_of = {name: label for label, name in folder.items()}
    for path, name in folders.items():
        item = reading.items.setdefault(path, Item(path, label_of.get(name, name)))
        if item.label != label_of.get(name, name):
            reading.notes.append(f"{path} is labelled {item.label!r}, as the label file says, and not by its folder")
    reading.labels += f", with {by_folder.labels}"
