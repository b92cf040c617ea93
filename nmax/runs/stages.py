"""The stages of the recipes `probe` and `auto`: each gives a model and its score on held-out images."""

import time
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nmax.config.schema import FREE
from nmax.data import dataset, splits
from nmax.evaluation import calibration, metrics
from nmax.evaluation.features import Extractor, Head
from nmax.evaluation.metrics import Answers
from nmax.ops.compile import chosen_precision
from nmax.runs import assembly, fitting, own, start
from nmax.runs.plan import Plan, frozen_places, resolved, scaled
from nmax.runs.record import Record
from nmax.training import probe
from nmax.training.schedules import Plateau
from nmax.training.state import Progress

MIRROR_IMAGES = 600
LEAST_RECALL = 0.7
"""A class that is only told apart by left and right is right half of the time, to a backbone that is blind to them."""


@dataclass(frozen=True)
class Stage:
    """A trained model."""

    name: str
    plan: Plan
    variables: Any
    progress: Progress

    @property
    def accuracy(self) -> float | None:
        accuracy: float | None = self.progress.best["val_accuracy"]
        return accuracy

    def is_below(self, level: float) -> bool:
        """Whether its accuracy is surely below `level`: by the top of the 95% interval."""
        return metrics.interval(self.accuracy or 0, self.plan.data.counts["val"])[1] < level

    def features(self, rows: np.ndarray, precision: str | None = None) -> np.ndarray:
        return features(self.plan, self.variables, rows, precision)

    def answers(self, rows: np.ndarray, precision: str | None = None) -> Answers:
        logits = Head.of(self.variables).logits(self.features(rows, precision))
        return Answers.of((part / self.progress.temperature for part in logits), self.plan.data.labels[rows])


@dataclass(frozen=True)
class Probed(Stage):
    """`held_out` has an answer for each of `rows`: the training images out of fold, then the validation images."""

    rows: np.ndarray
    held_out: Answers

    def is_below(self, level: float) -> bool:
        """The training images give far more answers, but can flatter if they resemble each other."""
        right = self.held_out.right
        return super().is_below(level) or metrics.interval(float(right.mean()), len(right))[1] < level

    def mirrors_harmlessly(self) -> bool:
        """Whether every class is known well enough to tell, and is still known in a mirror."""
        data, head = self.plan.data, Head.of(self.variables)
        rows = data.sample("val", MIRROR_IMAGES)
        if self.is_below(LEAST_RECALL) or _least_recall(self.held_out) < LEAST_RECALL:
            return False
        plain = self.answers(rows)
        mirrors = extractor(self.plan, self.variables).of(data.decoded.pixels[rows][:, :, ::-1], np.arange(len(rows)))
        mirrored = Answers.of(head.logits(mirrors), data.labels[rows])
        lost, gained = np.sum(plain.right & ~mirrored.right), np.sum(~plain.right & mirrored.right)
        known = Answers(*(values[plain.right] for values in mirrored))
        return bool(lost - gained <= 2 * np.sqrt(lost + gained)) and _least_recall(known) >= 0.5


def _least_recall(answers: Answers) -> float:
    counts = np.bincount(answers.labels)
    return float((np.bincount(answers.labels, answers.right)[counts > 0] / counts[counts > 0]).min(initial=1))


def extractor(plan: Plan, variables: Any, precision: str | None = None) -> Extractor:
    """By default at the precision of training."""
    precision = precision or chosen_precision(plan.specs.optimizer.precision)
    return Extractor(plan.scorer(precision), variables, own.identity(plan.specs.model, plan.own, precision))


def features(plan: Plan, variables: Any, rows: np.ndarray, precision: str | None = None) -> np.ndarray:
    data = plan.data
    return extractor(plan, variables, precision).of(data.decoded.pixels, rows, data.ids, plan.specs.augmentation.noise)


def probed(plan: Plan) -> Probed:
    """One forward pass of the frozen backbone, and a head fitted to its features."""
    started, data, specs = time.monotonic(), plan.data, plan.specs
    train, val, classes = data.splits["train"], data.splits["val"], len(data.class_names)
    variables = start.variables(plan)
    found = features(plan, variables, np.concatenate([train, val]))
    rank = splits.ranks(data.decoded.digests[train], specs.order.seed)
    folds = probe.folds_for(data.labels[train], data.groups[train], rank)
    fitted = probe.fit(found[: len(train)], data.labels[train], classes, folds, specs.order.balance)
    head = {name: getattr(fitted.head, name) for name in variables["params"]["head"]}
    variables = {**variables, "params": {**variables["params"], "head": head}}

    record: dict[str, Any] = {"epoch": 1, "learning_rate": 0.0}
    answers, progress = {}, Progress(Plateau(0.0), [record], best_epoch=1)
    for split, values in zip(("train", "val"), np.split(found, [len(train)]), strict=True):
        answers[split] = Answers.of(Head.of(variables).logits(values), data.labels[data.splits[split]])
        scores = metrics.headline(answers[split]) if len(values) else {}
        record |= {f"{split}_{name}": scores.get(name) for name in ("loss", "accuracy", "balanced_accuracy")}
    if len(val):
        stride = calibration.stride(len(val), classes)
        logits = np.concatenate(list(Head.of(variables).logits(found[len(train) :: stride])))
        progress.temperature = calibration.fit_temperature(logits, data.labels[val[::stride]])
    seconds = time.monotonic() - started
    record |= {"seconds": seconds, "images_per_second": len(found) / seconds}
    fitting.call_hook(plan, record, variables)
    pairs = zip(fitted.held_out, answers["val"], strict=True)
    held_out = Answers(*(np.concatenate([ours[fitted.fair], theirs]) for ours, theirs in pairs))
    rows = np.concatenate([train[fitted.fair], val])
    return Probed(f"probe at {plan.view.size} px", plan, variables, progress, rows, held_out)


def trained(name: str, plan: Plan) -> Stage:
    """An ordinary run in a folder of its own, which resumes, and never looks at the test split."""
    with fitting.fitted(plan, describe=False) as progress:
        return stored(name, plan, progress)


def stored(name: str, plan: Plan, progress: Progress) -> Stage:
    """The best weights that a stage's folder holds."""
    return Stage(name, plan, plan.folder.weights(plan.scorer().model, plan.view, progress.best_epoch)[0], progress)


def replanned(plan: Plan, name: str, native: int, **defaults: Any) -> Plan:
    """The same images and splits under other defaults. The user's flags still win, and so does a stored stage."""
    flat, folder = plan.specs.flat(), plan.folder.stage(name)
    if folder.has_work():
        record = folder.record()
        return on_view(plan, replace(record, specs=record.specs.changed(out=str(folder.path))))
    flags = {key: flat[key] for key in {*plan.record.given, *FREE} - {"recipe"} if flat[key] is not None}
    flags = defaults | flags | {"out": str(folder.path), "tensorboard": False}
    specs = resolved(plan.specs.source.data, flags, native, plan.data.counts["train"])
    view = plan.view if plan.parent else assembly.reframed(plan.view.framing, specs.view, native)
    stage = on_view(plan, replace(plan.record, specs=specs, view=view, frozen=frozen_places(specs.model)))
    return on_view(stage, replace(stage.record, view=scaled(view, specs, stage.data)))


def on_view(plan: Plan, record: Record) -> Plan:
    """`plan` under another record, with the images decoded as its view needs them."""
    assert record.view is not None
    data, framing = plan.data, record.view.framing
    if framing != plan.view.framing:
        data = replace(data, decoded=dataset.decoded(data.listing, framing, None)[1])
    return Plan(record, data, record.view, plan.own)
