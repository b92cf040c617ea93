"""Tables whose rows reach their images in a second step: through an id in another file, or through a folder."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

from nmax.config.specs import SourceSpec
from nmax.data.sources import columns, tables
from nmax.data.sources.files import Files
from nmax.data.sources.names import SUBJECT, is_series, is_subject, words
from nmax.data.sources.rows import Row
from nmax.data.sources.tables import Document, Entry, Table

MARK = ".folder"


class Folders(Files):
    """The folders of some images, found as files are. A suffix keeps a dot in a name from passing for one."""

    def __init__(self, files: Files) -> None:
        self.images: dict[str, list[str]] = defaultdict(list)
        for path in files.paths:
            folder = path
            while folder := posixpath.dirname(folder):
                self.images[folder + MARK].append(path)
        super().__init__(files.root, list(self.images))

    def find(self, cell: str, near: str = "", hints: Iterable[str] = ()) -> list[str]:
        return super().find(cell.rstrip("/\\"), near, hints)


def by_folder(document: Document, folders: Folders, spec: SourceSpec) -> Table | None:
    """A table with a row for each patient's folder, as one with a row for each image. A list of classes is none."""
    table = tables.parse(document, folders, spec)
    if table is None or columns.heads_labels(table.name(table.file)) or not columns.sorts_rows(table):
        return None
    names = {posixpath.basename(entry.found[0]).removesuffix(MARK) for entry in table.data}
    titled = re.search(rf"\b({SUBJECT}|folder|id)\b", words(table.name(table.file)))
    if document.place and not (titled or is_series(names) or all(map(is_subject, names))):
        return None
    entries = []
    for entry in table.entries:
        images = [path for folder in entry.found for path in folders.images[folder]] if len(entry.found) < 4 else []
        entries += [entry._replace(found=[path]) for path in images] or [entry._replace(found=[])]
    return replace(table, entries=entries) if any(entry.found for entry in entries) else None


def by_id(found: list[Table], unmatched: list[Document]) -> list[Table]:
    """Where one file gives each image an id, the files that give a value for each of those ids become tables too."""
    for index in found:
        ids = next(iter(index.columns.values())) if len(index.columns) == 1 else []
        if len(set(ids)) < max(len(ids), 2):
            continue
        column = next(iter(index.columns))
        entries = {entry.row.cell(column): entry for entry in index.entries}
        # An id can also be the name of some other image, so files that matched by number are tried too.
        numbered = [table.documents[0] for table in found if table is not index and table.by_number]
        joined = {d.shown: table for d in (*unmatched, *numbered) if (table := _joined(d, entries, index.file))}
        if joined:
            return [table for table in found if table.documents[0].shown not in joined] + list(joined.values())
    return found


def _joined(document: Document, by_id: dict[str, Entry], file: int) -> Table | None:
    lines = document.content.text.strip().splitlines()
    if len(lines) - len(by_id) not in (0, 1):
        return None
    rows = [Row(line, re.split(r"\s*[,;\s]\s*", text.strip(), maxsplit=1)) for line, text in enumerate(lines, 1)]
    name = rows.pop(0).cell(1) if len(rows) > len(by_id) else document.stem
    if {row.cell(0) for row in rows} != by_id.keys():
        return None
    named = ((row, by_id[row.cell(0)]) for row in rows)
    entries = [Entry(document, Row(row.line, [of.row.cell(file), row.cell(1)]), of.found) for row, of in named]
    return Table(["file", name], 0, entries)
