"""A study's summary as a table: for the terminal, or in Markdown, LaTeX or CSV. A name is text in each of them."""

import re
from collections.abc import Collection, Mapping
from typing import Any

from nmax.system import console, storage

Summary = Mapping[str, Any]
LATEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": "$<$",
    ">": "$>$",
    "|": "$|$",
    "-": "{-}",  # Two would make a dash.
    "[": "{[}",  # After a row's end, these two would be taken for its options.
    "*": "{*}",
}
LATEX_TITLES = {
    "accuracy": r"Accuracy (\%)",
    "difference": "Difference",
    "its interval": r"95\% interval",
    "p": "$p$",
    "diverged": "Diverged",
    "learning rate": "Learning rate",
    "parameters": "Parameters",
    "s a run": "Time (s)",
}


def columns(summary: Summary) -> dict[str, list[str]]:
    """The cells under each title. Accuracies are in per cent, and differences in points. No column is empty."""
    any_diverged = any(variant["diverged"] for variant in summary["variants"])

    def points(value: float | None, sign: str = "") -> str:
        return "" if value is None else f"{100 * value:{sign}.2f}"

    def span(interval: list[float] | None, sign: str = "") -> str:
        return " to ".join(points(end, sign) for end in interval or ())

    def row(variant: Summary, compared: Summary) -> dict[str, str]:
        p, seconds = compared.get("p_value"), variant["seconds"]
        return {
            "variant": variant["name"],
            "accuracy": points(variant["mean"]),
            "SD": points(variant.get("std")),
            "95% interval": span(variant["interval"]),
            "difference": points(compared.get("difference"), "+"),
            "its interval": span(compared.get("interval"), "+"),
            "p": "" if p is None else "<0.001" if p < 0.001 else f"{p:.3f}",
            "verdict": compared.get("verdict", "baseline" if summary["comparisons"] else ""),
            "seeds to settle": str(compared.get("seeds_needed") or ""),
            "diverged": str(variant["diverged"]) if any_diverged else "",
            "learning rate": f"{variant['lr']:.3g}" if variant.get("tuning") else "",
            "parameters": f"{variant['parameters']:,}" if variant.get("parameters") else "",
            "s a run": f"{seconds:.{0 if seconds >= 100 else 1}f}" if seconds else "",
        }

    rows = [row(*pair) for pair in _paired(summary)]
    return {title: found for title in rows[0] if any(found := [each[title] for each in rows])}


def cells(summary: Summary, titles: Collection[str] | None = None) -> list[list[str]]:
    """The header, and then a row for each variant."""
    kept = [[title, *found] for title, found in columns(summary).items() if titles is None or title in titles]
    return [list(row) for row in zip(*kept, strict=True)]


def markdown(summary: Summary) -> str:
    def escaped(text: str) -> str:
        return re.sub(r"([\\|*_`<>\[\]&~$])", r"\\\1", console.printable(text)).replace("\n", " ")

    header, *rows = ([escaped(cell) for cell in row] for row in cells(summary))
    table = "".join(f"| {' | '.join(row)} |\n" for row in [header, ["---"] * len(header), *rows])
    return f"{table}\n{escaped(' '.join(summary['remarks']))}\n"


def latex(summary: Summary) -> str:
    """A tabular that needs no package, with the remarks as comments, from which to write a caption."""

    def text(cell: str) -> str:
        return re.sub(r"[\\~^<>|&%$#_{}\[*]|-(?=-)", lambda match: LATEX.get(match[0], "\\" + match[0]), cell)

    def number(title: str, cell: str) -> str:
        cell = re.sub(r"e-0*(\d+)", r" \\cdot 10^{-\1}", cell.replace(",", "{,}"))
        return cell and (f"$[{cell.replace(' to ', ', ')}]$" if title == "its interval" else f"${cell}$")

    found = columns(summary)
    if "SD" in found:
        found["accuracy"] = [rf"{mean} \pm {sd}" for mean, sd in zip(found["accuracy"], found["SD"], strict=True)]
    table = [["Variant", *map(text, found["variant"])]]
    table += [[name, *(number(t, cell) for cell in found[t])] for t, name in LATEX_TITLES.items() if t in found]
    header, *rows = (" & ".join(row) + r" \\" for row in zip(*table, strict=True))
    remarks = [*summary["remarks"], *["After each mean comes the standard deviation."] * ("SD" in found)]
    comments = [f"% {line}" for remark in remarks for line in console.printable(remark).splitlines()]
    begin = rf"\begin{{tabular}}{{l{'r' * (len(table) - 1)}}}"
    return "\n".join([*comments, begin, r"\hline", header, r"\hline", *rows, r"\hline", r"\end{tabular}", ""])


def csv(summary: Summary) -> str:
    """Unrounded, with accuracies as fractions, and with each run's at the end."""

    def row(variant: Summary, compared: Summary) -> dict[str, Any]:
        ends, gap_ends = (each.get("interval") or (None, None) for each in (variant, compared))
        return {
            "variant": variant["name"],
            **{key: variant[key] for key in ("mean", "std")},
            **dict(zip(("low", "high"), ends, strict=True)),
            "difference": compared.get("difference"),
            **dict(zip(("difference_low", "difference_high"), gap_ends, strict=True)),
            "p_value": compared.get("p_value"),
            "verdict": compared.get("verdict", "baseline"),
            **{key: variant[key] for key in ("diverged", "lr", "parameters", "seconds")},
            **dict(zip(summary["runs"], variant["accuracies"], strict=True)),
        }

    rows = [row(*pair) for pair in _paired(summary)]
    return storage.as_csv(list(rows[0]), (list(each.values()) for each in rows))


def _paired(summary: Summary) -> list[tuple[Summary, Summary]]:
    return list(zip(summary["variants"], [{}, *summary["comparisons"]], strict=True))
