"""From what the user calls their data to a listing of it."""

import os
from collections import Counter
from collections.abc import Collection, Mapping
from pathlib import Path

from nmax.config.presets import BUILT_IN
from nmax.config.specs import SourceSpec
from nmax.data.images.decode import header_size
from nmax.data.listing import Item, Listing
from nmax.data.sources import archives, arrays, builtin, catalogue, folders, given_splits, groups, readers, tables
from nmax.data.sources.evidence import Place, gather
from nmax.data.sources.names import loosely
from nmax.data.sources.reading import LAYOUT, choose
from nmax.data.sources.text import check_encoding
from nmax.system.errors import require, suggestion

Source = str | os.PathLike[str] | arrays.Labelled | Mapping[str, arrays.Labelled]
ARRAYS = "arrays"


def name(source: Source) -> str:
    """What a run records as its data. A path never reads as a built-in name."""
    if not isinstance(source, str | os.PathLike):
        return ARRAYS
    text = os.fspath(source)
    return os.path.join(".", text) if text == ARRAYS or (text in BUILT_IN and not isinstance(source, str)) else text


def read(source: Source, spec: SourceSpec, known_classes: Collection[str] = ()) -> Listing:
    """List `source` by the one reading that explains it. `known_classes` are those of the run to score."""
    found = _locate(source, spec)
    if isinstance(found, Listing):
        require(
            spec.group_by in (None, groups.NONE),
            f"--group-by needs folders or a label file, and {name(source)} has neither. Leave it out.",
        )
        return found
    evidence = gather(found, spec, known_classes)
    require(evidence.images or evidence.named, f"There are no images in {found.shown}. {LAYOUT}")
    reading = choose(readers.propose(evidence), evidence)
    given_splits.apply(reading, evidence)
    grouped = groups.apply(reading, evidence)
    numbers = {loosely(known): known for known in known_classes if loosely(known).isdecimal()}
    renamed = {
        label: numbers.get(loosely(label), label)
        for label in {item.label for item in reading.items.values()} - set(known_classes)
    }

    clauses = {"Labels from": reading.labels, "splits from": reading.splits, "grouped by": grouped}
    sentence = "; ".join(f"{start} {end}" for start, end in clauses.items() if end)
    if evidence.masks:
        sentence += f"; {len(evidence.masks):,} masks, such as {min(evidence.masks)}, are left out"
    if evidence.unread:
        reading.notes.append(f"No labels or splits were read from {tables.shown(evidence.unread)}")
    shown = {document.shown for table in evidence.tables for document in table.documents}
    used = Counter(os.path.splitext(file)[1].lower() for file in shown)
    return Listing(
        str(found.root),
        found.shown,
        sorted(item._replace(label=renamed.get(item.label, item.label)) for item in reading.items.values()),
        reading=sentence + ".",
        ignored=evidence.ignored - used + Counter(masks=len(evidence.masks)),
        unlabelled=[path for path in evidence.images if path not in reading.items],
        problems=reading.problems,
        notes=reading.notes,
        tolerant=found.tolerant,
    )


def every_image(source: Source, spec: SourceSpec) -> Listing:
    """Every image file below the source's root, with no labels. A source that has no files is just read."""
    found = _locate(source, spec)
    if isinstance(found, Listing):
        return found
    listing = Listing(str(found.root), found.shown, [], tolerant=found.tolerant)
    listing.items = [Item(path, "") for path in folders.find_images(found.root, listing.ignored)]
    return listing


def _locate(source: Source, spec: SourceSpec) -> Listing | Place:
    """Where the source's files are, or its listing if it needs no reading."""
    text, data_dir = name(source), spec.data_dir
    check_encoding(spec.encoding)
    if not isinstance(source, str | os.PathLike):
        return arrays.read(source)
    if text in BUILT_IN:
        require(
            data_dir or spec.preset or not os.path.isdir(text),
            f"{text!r} is both a built-in data set and a folder here. "
            f"Write ./{text} for your own images, or add --preset {text} for the built-in set.",
        )
        return builtin.locate(text, data_dir, spec.encoding)
    if text.startswith(catalogue.PREFIX):
        return catalogue.read(text.removeprefix(catalogue.PREFIX), data_dir)

    path = Path(text).expanduser()
    require(not data_dir, f"--data-dir is for the built-in data sets, and {text} is none of them. Leave it out.")
    require(
        text and os.path.exists(path),
        f"There is no {text!r}.{suggestion(text, BUILT_IN)} "
        f"Give a folder, a zip, a CSV file, tfds:NAME, or one of {', '.join(BUILT_IN)}.",
    )
    images = Path(spec.image_dir).expanduser() if spec.image_dir else None
    require(not images or os.path.isdir(images), f"--image-dir {images} is not a folder.")
    if path.is_dir() or archives.is_archive(path):
        root = path if path.is_dir() else archives.unpack(path, spec.encoding)
        return Place(images, str(images), documents=root) if images else Place(root, str(path))
    require(
        path.suffix.lower() in tables.SUFFIXES,
        f"{text} is no folder, archive or label file. If it is a workbook of labels, save it as CSV.",
    )
    root = images or path.parent
    return Place(root, "" if root == Path() else str(root), documents=path)


def native_side(listing: Listing, sample: int = 64) -> int:
    """About how many pixels a side the source's larger images have."""
    if listing.arrays is not None:
        return int(max(listing.arrays.shape[1:3]))
    items = listing.items[:: max(1, len(listing.items) // sample)]
    return max((max(header_size(os.path.join(listing.root, item.path)) or (1,)) for item in items), default=1)
