"""The figures. They hold no names of classes or files, which could be in any script."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter
from PIL import Image

from nmax.evaluation.calibration import Reliability

COLOURS = ("#2563eb", "#ea580c", "#059669", "#9333ea", "#db2777", "#ca8a04", "#0891b2", "#4b5563")
GREY = "#9ca3af"


def axes(x: str, y: str, percent: bool = False, size: tuple[float, float] = (4.8, 3.2)) -> tuple[Figure, Axes]:
    figure = Figure(size, layout="constrained")
    plot = figure.subplots()
    plot.set(xlabel=x, ylabel=y)
    plot.set_prop_cycle(color=COLOURS)
    plot.spines[["top", "right"]].set_visible(False)
    plot.grid(axis="y", color="#e5e7eb")
    if percent:
        plot.yaxis.set_major_formatter(PercentFormatter(1))
    return figure, plot


def curve(history: Sequence[Mapping[str, Any]], score: str, best_epoch: int, mark_cuts: bool) -> Figure:
    figure, plot = axes("Epoch", score.capitalize(), percent=score == "accuracy")
    epochs = [record["epoch"] for record in history]
    for split, label in (("train", "Training"), ("val", "Validation")):
        values = [record[f"{split}_{score}"] for record in history]
        if values[0] is not None:
            plot.plot(epochs, values, marker="." if len(epochs) < 20 else "", label=label)
            kept = values[best_epoch - 1]
    plot.plot(best_epoch, kept, "o", markersize=9, fillstyle="none", color="black", label="Kept weights")
    cuts = [a["epoch"] + 0.5 for a, b in itertools.pairwise(history) if b["learning_rate"] < a["learning_rate"]]
    for i, cut in enumerate(cuts if mark_cuts else []):
        plot.axvline(cut, color=GREY, linestyle=":", label=None if i else "Rate cut")
    plot.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    plot.legend(frameon=False)
    return figure


def calibration(before: Reliability, after: Reliability) -> Figure:
    figure, plot = axes("Confidence", "Accuracy", percent=True)
    plot.plot([0, 1], [0, 1], color=GREY, linestyle=":")
    for label, bands, colour in (("Raw", before, GREY), ("Calibrated", after, COLOURS[0])):
        plot.plot(
            bands.confidence, bands.accuracy, color=colour, linewidth=1, label=f"{label}: error {bands.error:.1%}"
        )
        plot.scatter(
            bands.confidence, bands.accuracy, 8 + 150 * bands.images / bands.images.sum(), color=colour, zorder=3
        )
    plot.xaxis.set_major_formatter(PercentFormatter(1))
    plot.legend(frameon=False)
    return figure


def noise(curves: Mapping[str, Sequence[tuple[float, float, float, float]]]) -> Figure:
    """Each curve's points are a noise level, an accuracy, and the two ends of its interval."""
    figure, plot = axes("Noise deviation, on pixels in [0, 1]", "Accuracy", percent=True)
    for label, points in curves.items():
        levels, accuracy, low, high = np.array(points).T
        (line,) = plot.plot(levels, accuracy, marker="o", label=label)
        plot.fill_between(levels, low.clip(0), high.clip(max=1), color=line.get_color(), alpha=0.15, linewidth=0)
    plot.xaxis.set_major_locator(MaxNLocator(5))
    if len(curves) > 1:
        plot.legend(frameon=False)
    return figure


def seeds(accuracies: Mapping[str, Sequence[float]]) -> Figure:
    """A dot for each run, with the runs of one seed joined."""
    figure, plot = axes("Variant", "Test accuracy", percent=True)
    table = np.array(list(accuracies.values()))
    plot.plot(table, color="#d1d5db", linewidth=1)
    for i, row in enumerate(table):
        plot.plot(np.full(len(row), i), row, "o", alpha=0.7, color=COLOURS[i % len(COLOURS)])
        plot.hlines(row.mean(), i - 0.2, i + 0.2, color="black")
    plot.set_xticks(range(len(table)), list(accuracies))
    return figure


def differences(intervals: Mapping[str, tuple[float, float, float]]) -> Figure:
    """Each variant's difference from the baseline, and the two ends of its interval."""
    figure, plot = axes("Variant", "Difference from the baseline, in points")
    middle, low, high = 100 * np.array(list(intervals.values())).T
    plot.axhline(0, color="black", linewidth=1)
    plot.errorbar(list(intervals), middle, (middle - low, high - middle), fmt="o", capsize=4)
    plot.margins(x=0.3)
    return figure


def overlay(picture: np.ndarray, heat: np.ndarray) -> np.ndarray:
    """A picture in [0, 1], greyed, under a map of heat in [0, 1]."""
    enlarged = np.asarray(Image.fromarray(heat).resize(picture.shape[1::-1], Image.Resampling.BILINEAR))
    return np.asarray(0.45 * picture.mean(-1, keepdims=True) + 0.55 * colormaps["inferno"](enlarged)[..., :3])
