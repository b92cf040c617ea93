"""A study's figures, as files fit for a paper. A variant has one colour in all of them."""

import io
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from nmax.reports import plots
from nmax.reports.study_tables import Summary

STYLE: Any = {"text.parse_math": False, "text.usetex": False, "pdf.fonttype": 42}
"""A name is never read as a formula, and fonts are embedded in the form that publishers ask for."""
FORMATS = {"png": {"Software": None}, "pdf": {"CreationDate": None}}
"""Without these entries, the same result gives the same file."""
DPI, WIDTH, NAME_WIDTH = 200, 5.2, 22
DASHES = ("-", "--", ":", "-.")
CURVES = {"val_accuracy": "Validation accuracy", "train_accuracy": "Training accuracy", "train_loss": "Training loss"}


class Drawn(NamedTuple):
    section: str
    caption: str
    files: dict[str, bytes]
    """By format."""


class _Series(NamedTuple):
    variant: Summary
    label: str
    style: dict[str, Any]


def draw(summary: Summary) -> dict[str, Drawn | None]:
    """Each figure by its file's stem; `None` for one that an earlier command on this study may have drawn."""
    with matplotlib.rc_context(STYLE):
        found = {stem: Drawn(section, caption, _saved(plot)) for stem, section, caption, plot in _figures(summary)}
    return {stem: found.get(stem) for stem in (*found, "differences", *map(_noise_stem, summary["variants"]))}


def _figures(summary: Summary) -> Iterator[tuple[str, str, str, Axes]]:
    series = [_series(variant, place) for place, variant in enumerate(summary["variants"])]
    unit, several = "fold" if summary["folds"] else "seed", summary["seeds"] > 1
    joined = f" Grey lines join the runs of one {unit}." * (several and len(series) > 1)
    yield "accuracy", "Runs", f"A dot for each {unit}, and a bar at the mean.{joined}", _runs(series)
    if several and summary["comparisons"]:
        caption = "Paired differences with their corrected 95% intervals. One that crosses zero is no verdict."
        yield "differences", "Runs", caption, _differences(series, summary["comparisons"])

    bands = f"The mean over the {unit}s, with a band of one standard deviation." if several else "One seed."
    validated = any("val_accuracy" in each.variant["learning_curves"] for each in series)
    for stem, score in (("curves", "val_accuracy" if validated else "train_accuracy"), ("loss", "train_loss")):
        if shown := [each for each in series if score in each.variant["learning_curves"]]:
            yield stem, "Learning curves", bands, _curves(shown, score)
    if series[0].variant["tuning"]:
        caption = "The trials, on a seed of their own. A ring marks the choice. One that diverged is left out."
        yield "rates", "Learning rates", caption, _rates(series)
    for trained in sorted({each.variant["trained_noise"] for each in series if each.variant["noise_curve"]}):
        shown = [each for each in series if each.variant["trained_noise"] == trained]
        how = f"with noise of deviation {trained:g}" if trained else "clean"
        caption = f"Trained {how}, tested noisy.{' Bands are 95% intervals.' * several}"
        yield _noise_stem(shown[0].variant), "Noise", caption, _noise(shown)


def _series(variant: Summary, place: int) -> _Series:
    """A name in a script that the font lacks gives way to the variant's row in the table."""
    glyphs = font_manager.get_font(font_manager.findfont(font_manager.FontProperties())).get_charmap()
    name = variant["name"] if all(ord(letter) in glyphs for letter in variant["name"]) else f"variant {place + 1}"
    lap, colour = divmod(place, len(plots.COLOURS))
    style = {"color": plots.COLOURS[colour], "linestyle": DASHES[lap % len(DASHES)]}
    return _Series(variant, textwrap.fill(name, NAME_WIDTH, max_lines=3, placeholder="…"), style)


def _noise_stem(variant: Summary) -> str:
    return f"noise-{variant['trained_noise']:g}" if variant["trained_noise"] else "noise"


def _by_name(series: Sequence[_Series], measure: str) -> Axes:
    """Axes with a row for each variant, as in the table."""
    lines = max(each.label.count("\n") for each in series) + 2
    _, plot = plots.axes(measure, "", size=(WIDTH, max(2.4, 0.9 + 0.18 * lines * len(series))))
    plot.set_yticks(range(len(series)), [each.label for each in series])
    plot.set_ylim(len(series) - 0.5, -0.5)
    plot.xaxis.set_major_locator(MaxNLocator(5))
    return plot


def _runs(series: Sequence[_Series]) -> Axes:
    plot, table = _by_name(series, "Test accuracy (%)"), 100 * np.array([each.variant["accuracies"] for each in series])
    plot.plot(table, range(len(table)), color="#d1d5db", linewidth=0.8)
    for place, (each, row) in enumerate(zip(series, table, strict=True)):
        plot.plot(row, np.full(len(row), place), "o", alpha=0.7, color=each.style["color"], clip_on=False)
        plot.vlines(row.mean(), place - 0.25, place + 0.25, color="black", zorder=3)
    plot.set_xlim(*np.clip(plot.get_xlim(), 0, 100))
    plot.ticklabel_format(axis="x", useOffset=False)
    return plot


def _differences(series: Sequence[_Series], comparisons: Sequence[Summary]) -> Axes:
    plot = _by_name(series, "Difference from the baseline (points)")
    plot.axvline(0, color="black", linewidth=1)
    plot.plot(0, 0, "o", color=series[0].style["color"])
    for place, (each, compared) in enumerate(zip(series[1:], comparisons, strict=True), 1):
        middle, reach = 100 * compared["difference"], 100 * (np.array(compared["interval"]) - compared["difference"])
        plot.errorbar(middle, place, xerr=np.abs(reach)[:, None], fmt="o", capsize=4, color=each.style["color"])
    return plot


def _lines(x: str, y: str) -> Axes:
    _, plot = plots.axes(x, y, size=(WIDTH, 3.2))
    plot.ticklabel_format(axis="y", useOffset=False)
    return plot


def _band(plot: Axes, each: _Series, x: Any, y: Any, low: Any, high: Any) -> None:
    plot.plot(x, y, marker="." if len(x) < 20 else "", **each.style)
    plot.fill_between(x, low, high, color=each.style["color"], alpha=0.15, linewidth=0)


def _keyed(plot: Axes, series: Sequence[_Series]) -> Axes:
    """The labels go in afterwards, since Matplotlib drops one that starts with an underscore."""
    handles = [plot.plot([], [], **each.style)[0] for each in series]
    options: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1), "fontsize": "small", "frameon": False}
    for text, each in zip(plot.legend(handles, ["-"] * len(series), **options).get_texts(), series, strict=True):
        text.set_text(each.label)
    lines = sum(each.label.count("\n") + 1 for each in series)
    plot.figure.set_figheight(max(3.2, 0.8 + 0.19 * lines))  # type: ignore[union-attr]
    return plot


def _curves(series: Sequence[_Series], score: str) -> Axes:
    scale, most = (100, 100) if score.endswith("accuracy") else (1, None)
    plot = _lines("Epoch", CURVES[score] + " (%)" * (scale == 100))
    for each in series:
        curve: Mapping[str, Any] = each.variant["learning_curves"][score]
        mean, spread = scale * np.array(curve["mean"]), scale * np.array(curve["std"] or 0)
        _band(plot, each, np.arange(1, len(mean) + 1), mean, (mean - spread).clip(0), (mean + spread).clip(0, most))
    plot.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return _keyed(plot, series)


def _rates(series: Sequence[_Series]) -> Axes:
    plot = _lines("Learning rate", "Validation accuracy (%)")
    for each in series:
        for search in each.variant["tuning"]:
            rates, scores = np.array([(t["lr"], t["val_accuracy"]) for t in search["trials"]], float).T
            chosen = np.isclose(rates, search["lr"], atol=0)
            plot.plot(rates, 100 * scores, marker=".", **each.style)
            plot.plot(rates[chosen], 100 * scores[chosen], "o", ms=9, fillstyle="none", color=each.style["color"])
            plot.update_datalim([(rate, 0) for rate in rates], updatey=False)
    plot.set_xscale("log")
    low, high = plot.get_xlim()
    plot.xaxis.set_major_locator(LogLocator(subs=(1, 3) if high < 300 * low else (1,)))
    plot.xaxis.set_major_formatter(FuncFormatter(lambda rate, _: f"{rate:g}"))
    plot.xaxis.set_minor_formatter(NullFormatter())
    return _keyed(plot, series)


def _noise(series: Sequence[_Series]) -> Axes:
    plot = _lines("Noise deviation, on pixels in [0, 1]", "Test accuracy (%)")
    for each in series:
        points = [(p["mean"], *(p["interval"] or [p["mean"]] * 2)) for p in each.variant["noise_curve"]]
        _band(plot, each, [p["noise"] for p in each.variant["noise_curve"]], *100 * np.array(points).T)
    plot.xaxis.set_major_locator(MaxNLocator(5))
    return _keyed(plot, series)


def _saved(plot: Axes) -> dict[str, bytes]:
    figure: Any = plot.figure
    files = {}
    for format, metadata in FORMATS.items():
        figure.savefig(content := io.BytesIO(), format=format, dpi=DPI, metadata=metadata)
        figure.set_layout_engine("none")  # Once is enough, and it is most of the time taken.
        files[format] = content.getvalue()
    return files
