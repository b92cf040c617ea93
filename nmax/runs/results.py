"""What a run writes: a line an epoch, and at its end the scores, the predictions and the report."""

import importlib.metadata
import importlib.util
import platform
import statistics
from typing import Any, Self

import nmax
from nmax.system import console
from nmax.system import devices
from nmax.runs import folder as runs
from nmax.runs import settings
from nmax.system import storage
from nmax.config.schema import Config
from nmax.data import audit
from nmax.data.augment import Augmentation
from nmax.data.dataset import Dataset
from nmax.system.errors import require
from nmax.evaluation import calibration
from nmax.evaluation import metrics
from nmax.models import cost
from nmax.runs.trained import Run
from nmax.training.progress import Progress


class EpochLog:
    """Shows each epoch, and writes it to `metrics.jsonl` and, if asked, to TensorBoard."""

    def __init__(self, folder: runs.RunFolder, config: Config) -> None:
        self.folder, self.config = folder, config
        self._board: Any = None

    def __enter__(self) -> Self:
        if self.config.tensorboard and devices.is_leader():
            require(importlib.util.find_spec("tensorboardX"), '--tensorboard needs nmax\'s extra "tensorboard".')
            from tensorboardX import SummaryWriter

            self._board = SummaryWriter(str(self.folder.path / "tensorboard"))
        return self

    def __exit__(self, *_: object) -> None:
        if self._board:
            self._board.close()

    def add(self, history: list[dict[str, Any]]) -> None:
        if not devices.is_leader():
            return
        self.folder.write_history(history)
        last = history[-1]
        scores = [
            f"{split} loss {last[f'{split}_loss']:.4f}, accuracy {last[f'{split}_accuracy']:.2%}"
            for split in ("train", "val")
            if last[f"{split}_loss"] is not None
        ]
        console.say(
            f"Epoch {last['epoch']}/{self.config.epochs}: {'; '.join(scores)}; rate {last['learning_rate']:.3g}; "
            f"{last['images_per_second']:,.0f} images/s, {console.duration(last['seconds'])}"
        )
        for name, value in last.items():
            if self._board and value is not None and name != "epoch":
                self._board.add_scalar(name, value, last["epoch"])


def finish(run: Run, data: Dataset, progress: Progress, augmentation: Augmentation) -> None:
    """Score the test split once, and write it all down."""
    config, history, val, test = run.config, progress.history, data.splits["val"], data.splits["test"]
    logits = run.logits(data, test, config.noise, config.tta) if len(test) else None
    scores = {} if logits is None else metrics.scores(logits, data.labels[test], data.class_names)
    chances: Any = [] if logits is None else calibration.probabilities(logits, progress.temperature)
    rows = [
        (data.path(row), data.class_names[data.labels[row]], data.class_names[chance.argmax()], round(chance.max(), 6))
        for row, chance in sorted(zip(test.tolist(), chances, strict=True), key=lambda pair: pair[0])
    ]
    storage.write_csv(run.path / runs.PREDICTIONS, ("path", "label", "prediction", "confidence"), rows)

    preset = settings.preset_for(config.data, config.preset)
    packages = ("jax", "flax", "optax", "orbax-checkpoint", "numpy", "pillow")
    summary = {
        "class_names": data.class_names,
        "counts": data.counts,
        "parameters": cost.count(run.variables["params"]),
        "parameters_with_statistics": cost.count(run.variables),
        "epochs": len(history),
        "best_epoch": progress.best_epoch,
        "val_accuracy": history[progress.best_epoch - 1]["val_accuracy"],
        "test_accuracy": scores.get("accuracy"),
        "test_accuracy_interval": scores.get("accuracy_interval"),
        "tta": config.tta,
        "temperature": progress.temperature,
        "published": preset and preset.published and {"accuracy": preset.published, "source": preset.source},
        "images_per_second": statistics.median(record["images_per_second"] for record in history[1:] or history),
        "seconds": sum(record["seconds"] for record in history),
        "precision": devices.precision(config.precision),
        "devices": devices.names(),
        "versions": {"nmax": nmax.__version__, "python": platform.python_version()}
        | {package: importlib.metadata.version(package) for package in packages},
        "findings": {finding.kind: finding.cases[:1000] or [finding.message] for finding in audit.findings(data)},
        "test": scores,
    }
    storage.write_json(run.path / runs.SUMMARY, summary)
    if scores:
        low, high = scores["accuracy_interval"]
        console.say(
            f"Test accuracy: {scores['accuracy']:.2%} (95% interval {low:.2%} to {high:.2%}) on {len(test):,} images, "
            f"with the weights of epoch {progress.best_epoch}{' and --tta' if config.tta else ''}."
        )
    if config.report:
        from nmax.reports import run as report

        split = "test" if len(test) else "val"
        shown = run.logits(data, val, config.noise, False) if len(val) and not len(test) else logits
        evidence = report.Evidence(
            config, summary, history, data, run.scorer, run.variables, augmentation, split, shown
        )
        storage.write(run.path / runs.REPORT, report.page(evidence))
        console.say(f"Report: {run.path / runs.REPORT}")
