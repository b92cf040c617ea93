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
    plot.set_axisbelow(True)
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


def noise(points: Sequence[tuple[float, float, float, float]]) -> Figure:
    """Each point is a noise level, an accuracy, and the two ends of its interval."""
    figure, plot = axes("Noise deviation, on pixels in [0, 1]", "Accuracy", percent=True)
    levels, accuracy, low, high = np.array(points).T
    plot.plot(levels, accuracy, marker="o")
    plot.fill_between(levels, low, high, color=COLOURS[0], alpha=0.15, linewidth=0)
    plot.xaxis.set_major_locator(MaxNLocator(5))
    return figure


def overlay(picture: np.ndarray, heat: np.ndarray) -> np.ndarray:
    """A picture in [0, 1], greyed, under a map of heat in [0, 1]."""
    enlarged = np.asarray(Image.fromarray(heat).resize(picture.shape[1::-1], Image.Resampling.BILINEAR))
    return np.asarray(0.45 * picture.mean(-1, keepdims=True) + 0.55 * colormaps["inferno"](enlarged)[..., :3])
