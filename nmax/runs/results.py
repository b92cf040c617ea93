"""A run's result: the test split scored once, its predictions, its summary and its report."""

import importlib.metadata
import platform
import statistics
from typing import Any, NamedTuple

import nmax
from nmax.config import resolve
from nmax.config.recipes import PROBING
from nmax.data import audit
from nmax.evaluation import metrics
from nmax.evaluation.classifier import Classifier
from nmax.evaluation.features import Extractor
from nmax.evaluation.suspects import Suspect
from nmax.models import cost
from nmax.ops.compile import chosen_precision
from nmax.runs import assembly, own
from nmax.runs.folder import PREDICTIONS, REPORT, SUSPECTS
from nmax.runs.plan import Plan
from nmax.system import console, devices, storage
from nmax.training.state import Progress

PACKAGES = ("jax", "flax", "optax", "orbax-checkpoint", "numpy", "pillow")


class Choice(NamedTuple):
    """What the recipes `auto` and `probe` add to a result."""

    stages: list[dict[str, Any]]
    suspects: list[Suspect]


def classifier(plan: Plan, epoch: int | None = None) -> Classifier:
    """The weights of a best epoch, by default the finished result's, in float32."""
    scorer = plan.scorer()
    variables, temperature = plan.folder.weights(scorer.model, plan.view, epoch)
    views = assembly.views(plan.specs.order, plan.specs.augmentation)
    variables = devices.replicate(variables, devices.mesh(local=True))
    about = own.identity(plan.specs.model, plan.own, "float32")
    extractor = Extractor(scorer, variables, about) if plan.specs.recipe.recipe in PROBING else None
    return Classifier(scorer, variables, temperature, views, extractor)


def finish(plan: Plan, progress: Progress, choice: Choice | None = None, stopped: bool = False) -> None:
    """A run that was `stopped` is scored before its end, and can still go on."""
    data, output, noise = plan.data, plan.specs.output, plan.specs.augmentation.noise
    best, names, val, test = (
        classifier(plan, progress.best_epoch),
        data.class_names,
        data.splits["val"],
        data.splits["test"],
    )
    answers, scores, rows = None, {}, []
    if len(test):
        answers = best.answers(data, test, noise, output.tta)
        scores = metrics.scores(answers, names)
        rows = [
            (data.path(test[i]), names[answers.labels[i]], names[answers.guesses[i]], round(answers.confidence[i], 6))
            for i in test.argsort()
        ]
        low, high = scores["accuracy_interval"]
        weights = "that stage" if choice else f"the weights of epoch {progress.best_epoch}"
        console.say(
            f"Test accuracy: {scores['accuracy']:.2%} (95% interval {low:.2%} to {high:.2%}) on {len(test):,} images, "
            f"with {weights}{' and --tta' * output.tta}."
        )
    summary = _summary(plan, progress, best, scores) | {"stopped": stopped}
    files: dict[str, str | None] = {PREDICTIONS: storage.as_csv(("path", "label", "prediction", "confidence"), rows)}
    if choice:
        summary |= {"stages": choice.stages, "seconds": sum(stage["seconds"] for stage in choice.stages)}
        doubts = [
            (data.path(s.row), names[data.labels[s.row]], names[s.suggested], round(s.score, 6))
            for s in choice.suspects
        ]
        files[SUSPECTS] = storage.as_csv(("path", "label", "suggested", "score"), doubts)
        console.say(f"Labels in doubt: {len(doubts):,}, in {plan.folder.path / SUSPECTS}")
    if output.report:
        from nmax.reports import run as report

        split, shown = ("test", answers) if len(test) else ("val", best.answers(data, val, noise) if len(val) else None)
        settings, augmentation = plan.specs.flat(), plan.specs.augmentation
        files[REPORT] = report.page(
            report.Evidence(
                settings,
                summary,
                progress.history,
                data,
                best,
                augmentation,
                split,
                shown,
                choice.suspects if choice else None,
            )
        )
    elif plan.folder.summary().get("epochs") != summary["epochs"]:  # An earlier report describes other weights.
        files[REPORT] = None
    plan.folder.finish(summary, files)
    if output.report:
        console.say(f"Report: {plan.folder.path / REPORT}")


def _summary(plan: Plan, progress: Progress, best: Classifier, scores: dict[str, Any]) -> dict[str, Any]:
    data, history = plan.data, progress.history
    preset = resolve.preset_for(plan.specs.source.data, plan.specs.source.preset)
    return {
        "class_names": data.class_names,
        "counts": data.counts,
        "parameters": cost.count(best.variables["params"]),
        "parameters_with_statistics": cost.count(best.variables),
        "epochs": len(history),
        "best_epoch": progress.best_epoch,
        "val_accuracy": progress.best["val_accuracy"],
        "test_accuracy": scores.get("accuracy"),
        "test_accuracy_interval": scores.get("accuracy_interval"),
        "tta": plan.specs.output.tta,
        "temperature": best.temperature,
        "published": preset and preset.published and {"accuracy": preset.published, "source": preset.source},
        "images_per_second": statistics.median(record["images_per_second"] for record in history[1:] or history),
        "seconds": sum(record["seconds"] for record in history),
        "precision": chosen_precision(plan.specs.optimizer.precision),
        "devices": devices.names(),
        "versions": {"nmax": nmax.__version__, "python": platform.python_version()}
        | {package: importlib.metadata.version(package) for package in PACKAGES},
        "findings": {finding.kind: finding.cases[:1000] or [finding.message] for finding in audit.findings(data)},
        "test": scores,
    }
