"""All that a source shows of itself: its images, their masks, and the files that name them."""

import functools
import os
import posixpath
import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from nmax.config.specs import SourceSpec
from nmax.data.images.decode import named_like_a_photo
from nmax.data.sources import columns, joins, masks, tables
from nmax.data.sources.files import Files
from nmax.data.sources.folders import find_images
from nmax.data.sources.names import words
from nmax.data.sources.rows import heads_files, sample
from nmax.data.sources.tables import Document, Table
from nmax.system.errors import UserError, listed, require

FOREIGN = (".mat", ".xlsx", ".xls", ".ods", ".xml", ".parquet", ".feather", ".arff", ".sqlite")
"""Formats that often hold labels, and that nmax does not read."""
NO_LABELS = re.compile(r"\b(read ?me|licen[cs]es?|credits|attributions?|notes|submissions?)\b")
OWN_OUTPUT = ({"prediction", "confidence"}, {"split", "digest"}, {"suggested", "score"})


class Place(NamedTuple):
    """The folder of a source's images, and what users call it."""

    root: Path
    shown: str
    documents: Path | None = None
    """The one label file, or the folder of the label files if it is not `root`."""
    tolerant: bool = False


@dataclass
class Evidence:
    """`images` lie below `root`. `known` are the classes of the run that is being evaluated, if there is one."""

    root: Path
    shown: str
    spec: SourceSpec
    known: Collection[str]
    images: list[str]
    masks: set[str]
    ignored: Counter[str]
    named: bool = False
    """Whether the user named the one label file."""
    tables: list[Table] = field(default_factory=list)
    unclear: dict[str, str] = field(default_factory=dict)
    """Files that name images but could not be made into tables, with the reason."""
    unread: list[str] = field(default_factory=list)
    """Files that may hold labels, in a format that nmax does not read or with names that match no image."""


def gather(place: Place, spec: SourceSpec, known: Collection[str]) -> Evidence:
    ignored: Counter[str] = Counter()
    others: list[str] = []
    images = find_images(place.root, ignored, others)
    aside = masks.find(place.root, images)
    evidence = Evidence(place.root, place.shown, spec, known, [p for p in images if p not in aside], aside, ignored)
    files = Files(place.root, evidence.images)
    if place.documents is None:
        _read_all(evidence, files, place.root, place.shown, others)
    elif place.documents.is_dir():
        find_images(place.documents, others=(others := []))
        _read_all(evidence, files, place.documents, str(place.documents), others)
    else:
        _read_one(evidence, files, place.documents)
    return evidence


def _read_one(evidence: Evidence, files: Files, path: Path) -> None:
    spec = evidence.spec
    document = tables.load(path, str(path), "", spec.encoding)
    table = tables.parse(document, files, spec) or joins.by_folder(document, joins.Folders(files), spec)
    if table is None:
        first = listed(line[:200] for line in document.content.text.splitlines()[:3])
        raise UserError(
            f"No row of {path} names an image below {files.root}. Give the images' folder with --image-dir, "
            f"and save the file with a column of file names and one of labels.{first and ' It starts:' + first}"
        )
    some = [entry.found[0] for entry in sample(table.data)]
    named_for_masks = all(masks.named_for_masks(posixpath.dirname(image)) for image in some)
    require(
        spec.image_dir or not (named_for_masks and masks.flat(files.root, some)),
        f"The rows of {path} match only masks, such as {some[0]}. Give the photos' folder with --image-dir.",
    )
    evidence.named, evidence.tables = True, [table]


def _read_all(evidence: Evidence, files: Files, folder: Path, called: str, others: list[str]) -> None:
    spec, found, unmatched = evidence.spec, [], []
    stems = functools.cache(lambda: {posixpath.splitext(posixpath.basename(path))[0] for path in files.paths})
    folders = functools.cache(lambda: joins.Folders(files))
    for place in sorted(others):
        path, shown = folder / place, os.path.join(called, place)
        suffix = path.suffix.lower()
        if suffix not in (*tables.SUFFIXES, *FOREIGN) or NO_LABELS.search(words(path.stem)) or not os.path.isfile(path):
            continue
        if suffix in FOREIGN or path.stem in stems() or named_like_a_photo(path.stem):  # Or one file for each image.
            evidence.unread.append(shown)
            continue
        try:
            document = tables.load(path, shown, place, spec.encoding)
            table = tables.parse(document, files, spec)
            if table is None or _is_coincidence(table):
                unmatched.append(document)
                table = joins.by_folder(document, folders(), spec)
            if table and not any(own <= set(table.heading) for own in OWN_OUTPUT):
                found.append(table)
        except tables.UnclearError as error:
            evidence.unclear[shown] = str(error)
        except (UserError, OSError):
            evidence.unread.append(shown)
    evidence.tables = tables.merged(joins.by_id(found, unmatched))
    if spec.file_column and evidence.tables and all(t.column(spec.file_column) is None for t in evidence.tables):
        raise UserError(evidence.tables[0].lacks(spec.file_column, "--file-column"))
    evidence.unread += [document.shown for document in unmatched if _mentions_photos(document)]


def _is_coincidence(table: Table) -> bool:
    """Whether numbers that count something else, such as epochs or classes, happen to match the names of images."""
    heading = words(table.name(table.file))
    counts_others = heading and not (heads_files(heading) or re.search(r"\b(id|key|image|img|photo|file)\b", heading))
    counts_others = counts_others or columns.heads_labels(heading)
    return table.by_number and bool(counts_others or (table.columns and not columns.sorts_rows(table)))


def _mentions_photos(document: Document) -> bool:
    return sum(map(named_like_a_photo, re.split(r"[\s,;|\"]+", document.content.text[:10_000]))) > 2
