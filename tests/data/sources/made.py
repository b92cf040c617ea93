"""Makes small sources in the current folder, and reads them."""

import json
from collections import Counter
from pathlib import Path

from nmax.config.specs import SourceSpec
from nmax.data import sources

BIRDS = ("heron", "kite", "wren")


def touch(names):
    """Readers go by the names of photos, so the files can be empty."""
    for name in names:
        write(name, "")


def write(name, content):
    """Text, lines of text, or for a JSON file anything."""
    if name.endswith((".json", ".labels")):
        content = json.dumps(content)
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(content if isinstance(content, str) else "\n".join(content) + "\n", "utf-8")


def read(source="d", known=(), **flags):
    return sources.read(source, SourceSpec(**flags), known)


def labels(source="d", **flags):
    return {item.path: item.label for item in read(source, **flags).items}


def places(source="d", **flags):
    return {item.path: (item.label, item.split) for item in read(source, **flags).items}


def counts(source="d", **flags):
    return dict(Counter(item.split for item in read(source, **flags).items))
