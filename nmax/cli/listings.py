"""The commands that list what nmax has."""

from typing import Any

from nmax.system import cache as store
from nmax.system import console


def models() -> None:
    from nmax.models import MODELS, cost, create, pretrained

    def row(name: str) -> list[Any]:
        entry = MODELS[name]
        variables, multiply_adds = cost.measure(create(name, 10, lowering="plain"), entry.size)
        counts = [f"{cost.count(tree):,}" for tree in (variables["params"], variables)]
        weights = "yes" if name in pretrained.SOURCES else ""
        return [name, *counts, f"{multiply_adds / 1e6:,.1f} M", entry.size, entry.min_size, entry.act, weights]

    header = [
        "model",
        "parameters",
        "with statistics",
        "multiply-adds",
        "at px",
        "smallest px",
        "activation",
        "pretrained",
    ]
    console.table(header, map(row, MODELS))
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
