"""Rebuilds the tables of docs/results.md from the studies' summaries in docs/results/.

    cp runs/my-study/summary.json docs/results/my-study.json && python tools/docs/results_page.py

A table follows a line `<!-- my-study.json -->`. After the name may come the published accuracy of each variant, in per
cent (`-` where there is none), or the word `noise` for the noise curves.
"""

import json
import re
from pathlib import Path
from typing import Any

from nmax.evaluation.metrics import interval
from nmax.reports import study_tables

PAGE = Path(__file__).parents[2] / "docs" / "results.md"
TABLE = re.compile(r"^(<!-- (\S+\.json) (.*)-->\n)(?:\|.*\n)*", re.MULTILINE)
LEFT_OUT = {"diverged", "parameters", "s a run"}


def scores(summary: dict[str, Any], published: list[str]) -> list[list[str]]:
    rows = study_tables.cells(summary, study_tables.columns(summary).keys() - LEFT_OUT)
    if summary["seeds"] == 1:  # That allows no verdict, and leaves only the chance in the choice of test images.
        spans = [interval(variant["mean"], summary["counts"]["test"]) for variant in summary["variants"]]
        column = ["95% interval over images", *(f"{100 * low:.1f} to {100 * high:.1f}" for low, high in spans)]
        rows = [[*row[:2], cell] for row, cell in zip(rows, column, strict=True)]
    figures = ["published", *(figure.strip("-") for figure in published or [""] * len(summary["variants"]))]
    rows = [[name, figure, *rest] for (name, *rest), figure in zip(rows, figures, strict=True)]
    filled = [column for column in zip(*rows, strict=True) if any(column[1:])]
    return [list(row) for row in zip(*filled, strict=True)]


def noise(summary: dict[str, Any]) -> list[list[str]]:
    def cell(point: dict[str, Any]) -> str:
        reach = [abs(end - point["mean"]) for end in point["interval"] or ()]  # One end may have met 0 or 100%.
        return f"{100 * point['mean']:.1f}" + (f" ± {100 * max(reach):.1f}" if reach else "")

    levels = [f"noise {point['noise']:g}" for point in summary["variants"][0]["noise_curve"]]
    return [["variant", *levels], *([v["name"], *map(cell, v["noise_curve"])] for v in summary["variants"])]


def table(match: re.Match[str]) -> str:
    summary, words = json.loads((PAGE.with_suffix("") / match[2]).read_text("utf-8")), match[3].split()
    rows = noise(summary) if words == ["noise"] else scores(summary, words)
    head, *body = rows if summary["comparisons"] else [row[1:] for row in rows]  # A lone variant needs no name.
    return match[1] + "".join(f"| {' | '.join(row)} |\n" for row in [head, ["---"] * len(head), *body])


def rebuilt() -> str:
    return TABLE.sub(table, PAGE.read_text("utf-8"))


if __name__ == "__main__":
    PAGE.write_text(rebuilt(), "utf-8")
