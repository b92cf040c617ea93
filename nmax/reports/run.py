"""The report of one run."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from nmax.config.specs import AugmentationSpec
from nmax.data import audit
from nmax.data.augment import augmented
from nmax.data.dataset import Dataset
from nmax.data.view import add_fixed_noise, unit_range
from nmax.evaluation import calibration, metrics, saliency
from nmax.evaluation.classifier import Classifier
from nmax.evaluation.suspects import Suspect
from nmax.reports import pages, plots

MISTAKES, SAMPLES, CONFUSIONS, SUSPECTS = 12, 16, 8, 24
PICTURE_PIXELS = 1 << 22
"""Larger inputs get fewer pictures, which keeps Grad-CAM within the memory that training had."""
NOISE_LEVELS = (0.0, 0.05, 0.1, 0.2)
NOISE_PIXELS = 1 << 23
"""The noise curve uses about this many pixels of images, so that it takes seconds."""


@dataclass(frozen=True)
class Evidence:
    """What the report is made from. `answers` are for the images of `split`, if it has any. `settings` are shown."""

    settings: Mapping[str, Any]
    summary: dict[str, Any]
    history: list[dict[str, Any]]
    data: Dataset
    classifier: Classifier
    augmentation: AugmentationSpec
    split: str
    answers: metrics.Answers | None
    suspects: list[Suspect] | None = None
    """Of a run that looked for them. It is quick by design, so its report does not score more images under noise."""

    @property
    def rows(self) -> np.ndarray:
        return self.data.splits[self.split]

    def pictures(self, wanted: int) -> int:
        return max(1, min(wanted, PICTURE_PIXELS // self.classifier.scorer.view.size**2))


def page(run: Evidence) -> str:
    best, cuts = run.summary["best_epoch"], run.settings["schedule"] == "plateau"
    scores = ("accuracy", "loss") if run.suspects is None or len(run.history) > 1 else ()
    return pages.render(
        "run.html",
        config=run.settings,
        summary=run.summary,
        reading=run.data.listing.reading,
        findings=audit.findings(run.data),
        curves=[pages.figure_address(plots.curve(run.history, score, best, cuts)) for score in scores],
        suspects=None if run.suspects is None else _suspects(run, run.suspects),
        samples=_samples(run),
        split={"test": "test", "val": "validation"}[run.split],
        scored=None if run.answers is None else _scored(run, run.answers),
    )


def _suspects(run: Evidence, suspects: list[Suspect]) -> dict[str, Any]:
    data, names = run.data, run.data.class_names
    shown = [
        {
            "path": data.path(row),
            "label": names[data.labels[row]],
            "suggested": names[suggested],
            "score": score,
            "split": next(split for split, rows in data.splits.items() if row in rows),
            "picture": pages.picture_address(data.decoded.pixels[np.array([row])][0] / 255),
        }
        for row, suggested, score in suspects[:SUSPECTS]
    ]
    return {"count": len(suspects), "shown": shown}


def _scored(run: Evidence, answers: metrics.Answers) -> dict[str, Any]:
    support = np.bincount(answers.labels)
    cells = [{"row": i, "column": j, "count": n, "share": n / support[i]} for i, j, n in metrics.confusions(answers)]
    bands = [calibration.reliability(x, answers.right) for x in (answers.raw_confidence, answers.confidence)]
    curve, count = _noise_curve(run, answers) if run.suspects is None else ([], 0)
    return {
        **metrics.scores(answers, run.data.class_names),
        "cells": cells,
        "confusions": sorted((c for c in cells if c["row"] != c["column"]), key=lambda c: -c["count"])[:CONFUSIONS],
        "mistakes": _mistakes(run, answers),
        "calibration": pages.figure_address(plots.calibration(*bands)),
        "noise": curve and pages.figure_address(plots.noise(curve)),
        "noise_count": count,
    }


def _noise_curve(run: Evidence, known: metrics.Answers) -> tuple[list[tuple[float, float, float, float]], int]:
    data, most = run.data, int(np.clip(NOISE_PIXELS // run.classifier.scorer.view.size**2, 200, 1000))
    chosen = np.isin(run.rows, data.sample(run.split, most))
    rows, points = run.rows[chosen], []
    for level in sorted({*NOISE_LEVELS, run.augmentation.noise}):
        is_known = level == run.augmentation.noise and not run.summary["tta"]
        accuracy = float((known.right[chosen] if is_known else run.classifier.answers(data, rows, level).right).mean())
        points.append((level, accuracy, *metrics.interval(accuracy, len(rows))))
    return points, len(rows)


def _mistakes(run: Evidence, answers: metrics.Answers) -> list[dict[str, Any]]:
    order, count = np.argsort(-answers.confidence, kind="stable"), run.pictures(MISTAKES)
    worst = order[~answers.right[order]][:count]
    if not len(worst):
        return []
    padded, scorer, names = np.resize(worst, count), run.classifier.scorer, run.data.class_names
    rows, noise = run.rows[padded], run.augmentation.noise
    look = jax.jit(lambda pixels, ids: scorer.view.central(add_fixed_noise(ids, unit_range(pixels), noise)))
    pictures = np.asarray(look(run.data.decoded.pixels[rows], run.data.ids[rows]))
    heat = saliency.grad_cam(scorer, run.classifier.variables, scorer.view.scaled(pictures), answers.guesses[padded])  # type: ignore[arg-type]
    return [
        {
            "path": run.data.path(rows[place]),
            "label": names[answers.labels[i]],
            "prediction": names[answers.guesses[i]],
            "confidence": answers.confidence[i],
            "picture": pages.picture_address(pictures[place]),
            "heat": None if heat is None else pages.picture_address(plots.overlay(pictures[place], heat[place])),
        }
        for place, i in enumerate(worst)
    ]


def _samples(run: Evidence) -> list[dict[str, str]]:
    random, data, view, count = np.random.default_rng(0), run.data, run.classifier.scorer.view, run.pictures(SAMPLES)
    rows = np.resize(random.permutation(data.splits["train"]), count)
    mirrored = (random.random(count) < 0.5) & run.classifier.views.mirrored
    show = jax.jit(lambda x, flips: augmented(run.augmentation, jax.random.key(0), unit_range(x), flips, view))
    pictures = np.asarray(show(data.decoded.pixels[rows], mirrored))
    return [
        {"picture": pages.picture_address(picture), "label": data.class_names[data.labels[row]]}
        for row, picture in zip(rows, pictures, strict=True)
    ]
