"""The commands that list what nmax has."""

import csv
from pathlib import Path

from nmax.system import cache as store
from nmax.system import console

MODELS = Path(__file__).with_name("models.csv")
"""`tools/docs/model_table.py` writes it, since tracing every model takes several seconds."""


def models() -> None:
    header, *rows = csv.reader(MODELS.read_text("utf-8").splitlines())
    console.table(header, rows)
    console.say("\nCounts are for 10 classes and one colour image.")


def cache(clear: bool = False) -> None:
    if clear:
        freed = sum(entry.size for kind in store.KINDS for entry in store.entries(kind) if store.remove(entry.path))
        console.say(f"Cleared {freed / 1e6:,.1f} MB.")
    found = {about: store.entries(kind) for kind, about in store.KINDS.items()}
    found["(all)"] = [entry for entries in found.values() for entry in entries]
    console.say(
        f"Cache: {store.home()}, bounded at {store.limit() / 1e9:g} GB. NMAX_CACHE and NMAX_CACHE_GB set these.\n"
    )
    console.table(
        ["holds", "entries", "MB"],
        (
            [about, len(entries), f"{sum(entry.size for entry in entries) / 1e6:,.1f}"]
            for about, entries in found.items()
        ),
    )
