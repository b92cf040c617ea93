"""A study's summary as a table for the terminal, Markdown or LaTeX, and as a page."""

import re
from collections.abc import Mapping
from typing import Any

from nmax.reports import pages, plots

Summary = Mapping[str, Any]
HEADER = [
    "variant",
    "accuracy",
    "95% interval",
    "difference",
    "its interval",
    "verdict",
    "seeds to settle",
    "diverged",
    "s a run",
]
LATEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": "$<$",
    ">": "$>$",
    "|": "$|$",
}


def rows(summary: Summary) -> list[list[str]]:
    """A row for each variant. Accuracies are in per cent, and differences in points."""

    def span(interval: list[float] | None, sign: str = "") -> str:
        return f"{100 * interval[0]:{sign}.2f} to {100 * interval[1]:{sign}.2f}" if interval else ""

    def compared(c: Summary | None) -> list[str]:
        if c is None:
            return ["", "", "baseline", ""]
        verdict = c["verdict"] if c["interval"] else "one seed cannot tell"
        return [f"{100 * c['difference']:+.2f}", span(c["interval"], "+"), verdict, str(c["seeds_needed"] or "")]

    return [
        [
            v["name"],
            f"{100 * v['mean']:.2f}",
            span(v["interval"]),
            *compared(c),
            str(v["diverged"]),
            f"{v['seconds']:.0f}",
        ]
        for v, c in zip(summary["variants"], [None, *summary["comparisons"]], strict=True)
    ]


def markdown(summary: Summary) -> str:
    table = [[re.sub(r"([\\|*_`<>\[\]&])", r"\\\1", cell) for cell in row] for row in [HEADER, *rows(summary)]]
    table.insert(1, ["---"] * len(HEADER))
    return "".join(f"| {' | '.join(row)} |\n" for row in table) + "\n" + " ".join(summary["remarks"]) + "\n"


def latex(summary: Summary) -> str:
    def escaped(cell: str) -> str:
        return re.sub(r"[\\~^<>|&%$#_{}]", lambda match: LATEX.get(match[0], "\\" + match[0]), cell)

    head, *body = (" & ".join(map(escaped, row)) + r" \\" for row in [HEADER, *rows(summary)])
    columns = "l" + "r" * (len(HEADER) - 1)
    return "\n".join(
        [rf"\begin{{tabular}}{{{columns}}}", r"\hline", head, r"\hline", *body, r"\hline", r"\end{tabular}", ""]
    )


def page(summary: Summary) -> str:
    variants = {str(number): variant for number, variant in enumerate(summary["variants"], 1)}
    gaps = {str(n): (c["difference"], *c["interval"]) for n, c in enumerate(summary["comparisons"], 2) if c["interval"]}
    runs = [(plots.seeds({n: v["accuracies"] for n, v in variants.items()}), "Lines join the runs of one seed.")]
    if gaps:
        runs.append((plots.differences(gaps), "An interval that crosses zero shows no detectable difference."))

    noise = []
    for trained in sorted({variant["trained_noise"] for variant in variants.values() if variant["noise_curve"]}):
        curves = {
            n: [(p["noise"], p["mean"], *(p["interval"] or [p["mean"]] * 2)) for p in v["noise_curve"]]
            for n, v in variants.items()
            if v["trained_noise"] == trained
        }
        how = f"with noise of deviation {trained:g}" if trained else "clean"
        noise.append((plots.noise(curves), f"Trained {how}, tested noisy. Variants {', '.join(curves)}."))
    sections = {
        heading: [(pages.figure_address(figure), caption) for figure, caption in figures]
        for heading, figures in {"Runs": runs, "Noise": noise}.items()
    }
    return pages.render("study.html", summary=summary, header=HEADER, rows=rows(summary), sections=sections)
