"""Turns JSON and JSON Lines, as labelling tools export them, into rows under headings."""

import json
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from nmax.data.listing import spelled, split_named
from nmax.data.sources.rows import Row, heads_files
from nmax.system.errors import UserError


def cut(text: str, shown: str) -> tuple[list[str], list[Row]]:
    """Nested keys become headings such as `label.name`, and several values under one are joined by semicolons."""
    try:
        documents = list(_documents(text))
        records = [_flat(record) for record in (_records(documents[0]) if len(documents) == 1 else documents)]
    except (ValueError, RecursionError) as error:
        raise UserError(f"{shown} is not valid JSON ({error}). Export it again.") from None
    heading = list(dict.fromkeys(key for record in records for key in record))
    if len(heading) > 1000 + len(records) ** 0.5:  # Keys that are data make no table.
        return [], []
    return heading, [Row(i, [record.get(key, "") for key in heading]) for i, record in enumerate(records, 1)]


def _documents(text: str) -> Iterator[Any]:
    decoder, end = json.JSONDecoder(), 0
    while (start := json.decoder.WHITESPACE.match(text, end).end()) < len(text):  # type: ignore[attr-defined]
        document, end = decoder.raw_decode(text, start)
        yield document


def _records(document: Any) -> list[Any]:
    if not isinstance(document, dict):
        return document if isinstance(document, list) else []
    lists = {key: value for key, value in document.items() if isinstance(value, list) and value}
    if {"images", "annotations"} <= lists.keys() and isinstance(lists["images"][0], dict):
        return _coco(document)
    if len(lists) > 1 and any(map(heads_files, lists)) and len(set(map(len, lists.values()))) == 1:
        return [dict(zip(lists, values, strict=True)) for values in zip(*lists.values(), strict=True)]
    if len(lists) > 1 and all(map(split_named, lists)):
        return [{"split": key} | _flat(record) for key, values in lists.items() for record in values]
    if len(lists) > 1 and all(isinstance(values[0], str) for values in lists.values()):
        # Each class with its files, or each file with its classes. The column that names images decides.
        return [{"key": key, "value": value} for key, values in lists.items() for value in values]
    longest = max(lists.values(), key=len, default=[])
    if len(longest) > len(document) or (len(lists) == 1 and longest):
        return longest
    inner = [value for value in document.values() if isinstance(value, dict)]
    if len(inner) == 1 and len(inner[0]) > len(document):
        return _records(inner[0])
    return [{"key": key} | _flat(value, "" if isinstance(value, dict) else "label") for key, value in document.items()]


def _coco(document: dict[str, Any]) -> list[Any]:
    """A record for each image, with the names of its annotations' categories."""
    names = {entry.get("id"): entry.get("name") for entry in map(_flat, document.get("categories") or [])}
    labels = defaultdict(list)
    for entry in document["annotations"]:
        if isinstance(entry, dict):
            category = str(entry.get("category_id", ""))
            labels[str(entry.get("image_id"))].append(names.get(category) or category)
    return [image | {"id": "", "category": labels[image.get("id", "")]} for image in map(_flat, document["images"])]


def _flat(record: Any, name: str = "") -> dict[str, str]:
    found: dict[str, list[str]] = defaultdict(list)

    def visit(value: Any, key: str) -> None:
        if isinstance(value, dict):
            for inner, part in value.items():
                visit(part, f"{key}.{inner}" if key else inner)
        elif isinstance(value, list):
            for place, part in enumerate(value, 1):
                visit(part, key or str(place))
        elif value is not None:
            found[key or "file"].append(spelled(str(value)))

    visit(record, name)
    return {key: ";".join(dict.fromkeys(values)) for key, values in found.items()}
