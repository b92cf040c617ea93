"""From what the user calls their data to a listing of it."""

import os
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path

from nmax.config.presets import BUILT_IN
from nmax.config.specs import SourceSpec
from nmax.data.images.decode import header_size
from nmax.data.listing import Listing
from nmax.data.sources import archives, arrays, builtin, catalogue, folders, tables
from nmax.system.errors import UserError, require

Source = str | os.PathLike[str] | arrays.Labelled | Mapping[str, arrays.Labelled]
ARRAYS = "arrays"


def name(source: Source) -> str:
    """What a run records as its data. A path never reads as a built-in name."""
    if not isinstance(source, str | os.PathLike):
        return ARRAYS
    text = os.fspath(source)
    return os.path.join(".", text) if text == ARRAYS or (text in BUILT_IN and not isinstance(source, str)) else text


def read(source: Source, spec: SourceSpec, known_classes: Collection[str] = ()) -> Listing:
    """List `source`, with the settings that say where its files and columns are."""
    text, data_dir = name(source), spec.data_dir
    if not isinstance(source, str | os.PathLike):
        return arrays.read(source)
    if text in BUILT_IN:
        require(
            data_dir or spec.preset or not os.path.isdir(text),
            f"{text!r} is both a built-in data set and a folder here. "
            f"Write ./{text} for your own images, or add --preset {text} for the built-in set.",
        )
        return builtin.read(text, data_dir)
    if text.startswith(catalogue.PREFIX):
        return catalogue.read(text.removeprefix(catalogue.PREFIX), data_dir)

    path = Path(text).expanduser()
    require(not data_dir, f"--data-dir is for the built-in data sets, and {text} is none of them. Leave it out.")
    require(
        text and path.exists(),
        f"There is no {text!r}. Give a folder, a zip, a CSV file, tfds:NAME, or one of {', '.join(BUILT_IN)}.",
    )
    columns = spec.file_column, spec.label_column, spec.image_dir
    if path.is_dir() or archives.is_archive(path):
        root = path if path.is_dir() else archives.unpack(path)
        beside = [file for depth in ("", "*/") for file in root.glob(f"{depth}[!.]*.[cCtT][sS][vV]")]
        try:
            listing = folders.read(root, str(path), known_classes)
            if len(beside) != 1 or known_classes or len({item.label for item in listing.items}) > 1:
                return listing
        except folders.NoClassesError:
            if len(beside) != 1:
                raise
        # The folders give no classes, and one label file does.
        listing = tables.read(beside[0], *columns)
        return listing if columns[2] else replace(listing, shown=str(path / beside[0].parent.relative_to(root)))
    if path.suffix.lower() in tables.SUFFIXES:
        return tables.read(path, *columns)
    raise UserError(f"{text} is no folder, archive or CSV file. If it is a workbook of labels, save it as CSV.")


def native_side(listing: Listing, sample: int = 64) -> int:
    """About how many pixels a side the source's larger images have."""
    if listing.arrays is not None:
        return int(max(listing.arrays.shape[1:3]))
    items = listing.items[:: max(1, len(listing.items) // sample)]
    return max((max(header_size(os.path.join(listing.root, item.path)) or (1,)) for item in items), default=1)
