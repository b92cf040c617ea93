"""The report of one run."""

from dataclasses import asdict, dataclass
from typing import Any

import jax
import numpy as np

from nmax.config.schema import Config
from nmax.data import audit, splits
from nmax.data.augment import Augmentation
from nmax.data.dataset import Dataset
from nmax.data.feed import Feed
from nmax.data.view import add_fixed_noise, unit_range
from nmax.evaluation import calibration, metrics, saliency
from nmax.evaluation.scorer import Scorer, Variables
from nmax.reports import pages, plots
from nmax.system import devices

MISTAKES, SAMPLES, CONFUSIONS = 12, 16, 8
NOISE_LEVELS = (0.0, 0.05, 0.1, 0.2)
NOISE_PIXELS = 1 << 23
"""The noise curve uses about this many pixels of images, so that it takes seconds."""


@dataclass(frozen=True)
class Evidence:
    """What the report is made from. `logits` are those of the images of `split`, if it has any."""

    config: Config
    summary: dict[str, Any]
    history: list[dict[str, Any]]
    data: Dataset
    scorer: Scorer
    variables: Variables
    augmentation: Augmentation
    split: str
    logits: np.ndarray | None

    @property
    def rows(self) -> np.ndarray:
        return self.data.splits[self.split]


def page(run: Evidence) -> str:
    best, cuts = run.summary["best_epoch"], run.config.schedule == "plateau"
    return pages.render(
        "run.html",
        config=asdict(run.config),
        summary=run.summary,
        findings=audit.findings(run.data),
        curves=[pages.figure_address(plots.curve(run.history, score, best, cuts)) for score in ("accuracy", "loss")],
        samples=_samples(run),
        split={"test": "test", "val": "validation"}[run.split],
        scored=None if run.logits is None else _scored(run, run.logits),
    )


def _scored(run: Evidence, logits: np.ndarray) -> dict[str, Any]:
    labels, names = run.data.labels[run.rows], run.data.class_names
    scores, chances = (
        metrics.scores(logits, labels, names),
        calibration.probabilities(logits, run.summary["temperature"]),
    )
    confusion = np.array(scores["confusion_matrix"])
    cells = [
        {"row": i, "column": j, "count": confusion[i, j], "share": confusion[i, j] / confusion[i].sum()}
        for i, j in np.argwhere(confusion).tolist()
    ]
    bands = [calibration.reliability(p, labels) for p in (calibration.probabilities(logits, 1), chances)]
    curve, count = _noise_curve(run, logits)
    return {
        **scores,
        "cells": cells,
        "confusions": sorted((c for c in cells if c["row"] != c["column"]), key=lambda c: -c["count"])[:CONFUSIONS],
        "mistakes": _mistakes(run, chances, labels),
        "calibration": pages.figure_address(plots.calibration(*bands)),
        "noise": pages.figure_address(plots.noise({"": curve})),
        "noise_count": count,
    }


def _noise_curve(run: Evidence, known: np.ndarray) -> tuple[list[tuple[float, float, float, float]], int]:
    data, most = run.data, int(np.clip(NOISE_PIXELS // run.config.size**2, 200, 1000))
    sample = splits.stratified(run.rows, data.labels, splits.ranks(data.decoded.digests, 0), most)
    rows = run.rows[np.isin(run.rows, sample)]
    feed, points = Feed(data.decoded.pixels, devices.mesh(local=True)), []
    for level in sorted({*NOISE_LEVELS, run.config.noise}):
        if level == run.config.noise and not run.config.tta:
            logits = known[np.isin(run.rows, rows)]
        else:
            logits = run.scorer.logits(run.variables, feed, rows, data.ids, level)
        accuracy = metrics.headline(logits, data.labels[rows])["accuracy"]
        points.append((level, accuracy, *metrics.interval(accuracy, len(rows))))
    return points, len(rows)


def _mistakes(run: Evidence, chances: np.ndarray, labels: np.ndarray) -> list[dict[str, Any]]:
    guesses, confidence = chances.argmax(-1), chances.max(-1)
    worst = np.array([i for i in np.argsort(-confidence, kind="stable") if guesses[i] != labels[i]][:MISTAKES])
    if not len(worst):
        return []
    padded, view, names = np.resize(worst, MISTAKES), run.scorer.view, run.data.class_names
    rows = run.rows[padded]
    look = jax.jit(lambda pixels, ids: view.central(add_fixed_noise(ids, unit_range(pixels), run.config.noise)))
    pictures = np.asarray(look(run.data.decoded.pixels[rows], run.data.ids[rows]))
    heat = saliency.grad_cam(run.scorer, run.variables, view.scaled(pictures), guesses[padded])  # type: ignore[arg-type]
    return [
        {
            "path": run.data.path(rows[place]),
            "label": names[labels[i]],
            "prediction": names[guesses[i]],
            "confidence": confidence[i],
            "picture": pages.picture_address(pictures[place]),
            "heat": None if heat is None else pages.picture_address(plots.overlay(pictures[place], heat[place])),
        }
        for place, i in enumerate(worst)
    ]


def _samples(run: Evidence) -> list[dict[str, str]]:
    random, data = np.random.default_rng(0), run.data
    rows = np.resize(random.permutation(data.splits["train"]), SAMPLES)
    mirrored = (random.random(SAMPLES) < 0.5) & (run.config.flip != "none")
    show = jax.jit(
        lambda pixels, flips: run.augmentation(jax.random.key(0), unit_range(pixels), flips, run.scorer.view)
    )
    pictures = np.asarray(show(data.decoded.pixels[rows], mirrored))
    return [
        {"picture": pages.picture_address(picture), "label": data.class_names[data.labels[row]]}
        for row, picture in zip(rows, pictures, strict=True)
    ]
