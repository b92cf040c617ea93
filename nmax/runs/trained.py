"""A trained model, opened from its run folder."""

import itertools
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import numpy as np

from nmax.config.schema import Config, checked
from nmax.data import sources, unlabelled
from nmax.evaluation import calibration, metrics
from nmax.evaluation.classifier import Classifier
from nmax.evaluation.scorer import Scorer, Variables
from nmax.models import cost
from nmax.runs import assembly, migrations, own, unseen
from nmax.runs.folder import REPORT, RunFolder
from nmax.system import console, devices
from nmax.system.errors import require


@dataclass(frozen=True)
class Prediction:
    """One image's answer. `prediction` is `None` where the confidence is below the threshold."""

    path: str
    prediction: str | None
    confidence: float
    top: tuple[tuple[str, float], ...]
    """The likeliest classes with their probabilities, best first."""


class Run:
    """The best weights of a run, with its classes and its preprocessing. Its answers are computed in float32."""

    def __init__(self, path: str | os.PathLike[str], *, model: Any = None, act: Any = None) -> None:
        self.folder = RunFolder(Path(path).expanduser())
        self._record = record = self.folder.record()
        assert record.view is not None
        self.view, self.class_names, self.config = record.view, record.class_names, Config(**record.specs.flat())
        # A run folder is only data: code that it names runs only if the user names it too.
        named, self._own = own.separate({"model": model, "act": act})
        for name in ("model", "act"):
            stored = getattr(self.config, name)
            how = f"{name}=... to nmax.load" if stored.startswith(own.CUSTOM) else f"--{name} {stored}"
            require(
                named.get(name, stored) == stored if ":" not in stored else getattr(self._own, name) is not None,
                f"{self.path} was trained with the {name} {stored}. If you trust it, give {how}.",
            )
        scorer = self._scorer("auto")
        with migrations.readable(self.path, self._own.model) as current:
            variables, temperature = RunFolder(current).weights(
                cost.shapes(scorer.model, self.view.size, self.view.channels)
            )
        edited = own.edited(record.code, own.behaviour(self._own, self.view))
        require(not edited, f"{self.path} was trained with a version of {edited} that computes something else. Give the one that it used.")
        views = assembly.views(record.specs.order, record.specs.augmentation)
        self.classifier = Classifier(scorer, devices.replicate(variables, devices.mesh(local=True)), temperature, views)

    @property
    def path(self) -> Path:
        return self.folder.path

    @property
    def summary(self) -> dict[str, Any]:
        """The contents of `summary.json`; empty until the run has finished."""
        return self.folder.summary()

    @property
    def variables(self) -> Variables:
        return self.classifier.variables

    def _repr_html_(self) -> str | None:
        return console.embedded(self.path / REPORT) if (self.path / REPORT).exists() else None

    def _scorer(self, lowering: str) -> Scorer:
        model = assembly.network(self._record.specs.model, len(self.class_names), self._own, lowering=lowering)
        return Scorer(model, self.view, None if self._own == own.Own() else object())

    def predict(
        self, images: Any, *, top_k: int = 1, threshold: float = 0.0, tta: bool = False, skip_unreadable: bool = False
    ) -> list[Prediction]:
        """Classify files, folders, zips or arrays. The confidence is calibrated on the validation split."""
        require(top_k >= 1, f"--top-k {top_k} is out of range. Use 1 or more.")
        require(0 <= threshold <= 1, f"--threshold {threshold} is out of range. Use a value in [0, 1].")
        results = []
        for path, chances in self._probabilities(images, tta, skip_unreadable):
            top = tuple((self.class_names[i], float(chances[i])) for i in np.argsort(-chances, kind="stable")[:top_k])
            results.append(Prediction(path, top[0][0] if top[0][1] >= threshold else None, top[0][1], top))
        return results

    def probabilities(self, images: Any, *, tta: bool = False) -> np.ndarray:
        """A row for each image, with a column for each of `class_names`."""
        return np.stack([chances for _, chances in self._probabilities(images, tta, False)])

    def _probabilities(self, images: Any, tta: bool, skip_unreadable: bool) -> Iterator[tuple[str, np.ndarray]]:
        mesh, classifier = devices.mesh(local=True), self.classifier
        stream, size = unlabelled.read(images, self.view.framing, skip_unreadable), classifier.scorer.batch_size(mesh)
        for number, chunk in enumerate(itertools.batched(stream, 8 * size, strict=False)):
            paths, pixels = zip(*chunk, strict=True)
            batch = mesh.size if number == 0 and len(chunk) <= mesh.size else size  # One photo needs no padding.
            logits = classifier.logits(np.stack(pixels), tta, batch)
            chances = (calibration.probabilities(part, classifier.temperature) for part in logits)
            yield from zip(paths, itertools.chain.from_iterable(chances), strict=True)

    def evaluate(
        self,
        data: sources.Source | None = None,
        *,
        noise: float | Sequence[float] | None = None,
        tta: bool | None = None,
        **where: Any,
    ) -> list[dict[str, Any]]:
        """Every score at each noise level: on the run's own test split, or on the labelled images of `data`.

        Of other data, the test split is scored if there is one; else the validation split; else every image. Copies of
        the run's training and validation images are left out and counted.
        `where` takes `data_dir`, `limit`, `skip_unreadable` and the settings of label files.
        """
        levels = np.atleast_1d(self.config.noise if noise is None else noise).tolist()
        levels, tta = [checked({"noise": x})["noise"] for x in levels], self.config.tta if tta is None else tta
        chosen = unseen.select(data, own.separate(where)[0], self._record, self.folder.roll(), self.view.framing)
        about = {"split": chosen.split, "tta": tta, "left_out": chosen.left_out, "seen": chosen.seen}
        rows = chosen.data.splits[chosen.split]
        return [
            {**about, "noise": x, **metrics.scores(self.classifier.answers(chosen.data, rows, x, tta), self.class_names)}
            for x in levels
        ]

    def export(self, out: str | os.PathLike[str] | None = None, format: str | None = None, force: bool = False) -> Path:
        """Write the model with its preprocessing as `onnx` or `stablehlo`, once it is seen to give the same answers.

        Without `format`, the suffix of `out` picks it. `force` replaces a file that is not nmax's own.
        """
        from nmax import export

        path = Path(out).expanduser() if out else None
        format = export.format_for(path, format)
        path = path or self.path / f"model.{format}"
        weights, temperature = jax.device_get(self.variables), self.classifier.temperature
        deployed = export.Deployed(self._scorer("plain"), weights, temperature, self.class_names)
        export.write(deployed, format, path, self.probabilities, force)
        return path
