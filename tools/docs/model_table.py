"""Rebuilds the table that `nmax models` prints. Run it after adding or changing a model."""

from typing import Any

from nmax.cli import listings
from nmax.models import MODELS, cost, create, pretrained
from nmax.system import storage

HEADER = ["model", "parameters", "with statistics", "multiply-adds", "at px", "smallest px", "activation", "pretrained"]


def row(name: str) -> list[Any]:
    entry = MODELS[name]
    variables, multiply_adds = cost.measure(create(name, 10, lowering="plain"), entry.size)
    counts = [f"{cost.count(tree):,}" for tree in (variables["params"], variables)]
    weights = "yes" if name in pretrained.SOURCES else ""
    return [name, *counts, f"{multiply_adds / 1e6:,.1f} M", entry.size, entry.min_size, entry.act, weights]


if __name__ == "__main__":
    listings.MODELS.write_text(storage.as_csv(HEADER, map(row, MODELS)).replace("\r\n", "\n"), "utf-8")
