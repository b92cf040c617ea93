"""Runs a paper's tables as studies, and prints what was published beside what is measured."""

import argparse
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import nmax
from nmax import cli
from nmax.cli.parser import Parser
from nmax.system import console, scratch


@dataclass(frozen=True)
class Table:
    """A study on `data`, with the published accuracy of each variant in turn, and the settings that suit a CPU."""

    data: str
    settings: Mapping[str, Any]
    published: Sequence[float | None]
    reduced: Mapping[str, Any]
    published_seconds: Sequence[float | None] | None = None
    """Seconds an epoch, where the paper gives them."""


def main(paper: str, tables: Mapping[str, Table]) -> None:
    parser = Parser(description=f"The tables of {paper}. Flags of `nmax train` override the paper's settings.")
    parser.add_argument("--table", nargs="+", choices=tables, default=list(tables), help="by default all")
    parser.add_argument("--reduced", action=argparse.BooleanOptionalAction, default=False, help="settings for a CPU")
    parser.add_argument("--seeds", type=int, default=3, metavar="N", help="runs of each variant; by default 3")
    parser.add_settings(("data_dir", "out", "epochs", "size", "limit", "precision"))
    with cli.clear_errors():
        flags = vars(parser.parse_args())
        scratch.allow_keeping()
        names, reduced, seeds = (flags.pop(name) for name in ("table", "reduced", "seeds"))
        out = Path(flags.pop("out", f"runs/{paper.split()[0].lower()}{'-reduced' * reduced}"))
        for name in names:
            table = tables[name]
            changes = {**(table.reduced if reduced else {}), **flags}
            settings = {"preset": table.data, **table.settings, **changes}
            summary = nmax.compare(table.data, seeds, **settings, out=out / name)
            departures = ", ".join(f"{key}={value}" for key, value in changes.items() if key != "data_dir")
            console.say(f"\n{paper}, table {name}: " + (f"REDUCED ({departures})" if departures else "full protocol"))
            _show(table, summary)


def _show(table: Table, summary: Mapping[str, Any]) -> None:
    blank = [None] * len(summary["variants"])
    published = table.published if len(table.published) == len(blank) else blank  # A flag may have merged variants.
    seconds = table.published_seconds or blank
    console.table(
        ["variant", "published", "measured", "95% interval", "published s an epoch", "measured s an epoch"],
        (
            [
                variant["name"],
                f"{accuracy:.2%}" if accuracy else "",
                f"{variant['mean']:.2%}",
                "{:.2%} to {:.2%}".format(*variant["interval"]) if variant["interval"] else "one seed",
                epoch or "",
                f"{variant['seconds_per_epoch']:.1f}",
            ]
            for variant, accuracy, epoch in zip(summary["variants"], published, seconds, strict=True)
        ),
    )
