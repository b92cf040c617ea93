"""A trained model, opened from its run folder."""

import functools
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
from nmax.data.dataset import Dataset
from nmax.evaluation import calibration, metrics, novelty
from nmax.evaluation.classifier import Classifier
from nmax.evaluation.features import Extractor, Head
from nmax.evaluation.scorer import Scorer, Variables
from nmax.runs import assembly, migrations, own, unseen
from nmax.runs.folder import REPORT, RunFolder
from nmax.system import console, devices
from nmax.system.errors import UserError, require

QUANTIZE_IMAGES = {"train": 256, "val": 2000}
type Chunks = Iterator[tuple[tuple[str, ...], np.ndarray]]
"""Some images at a time: their paths and their stored pixels."""


@dataclass(frozen=True)
class Prediction:
    """One image's answer. `prediction` is `None` below the threshold, and for an unknown image."""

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
        self._own = self._own.sized(len(self.class_names))
        for name in ("model", "act"):
            stored = getattr(self.config, name)
            how = f"{name}=... to nmax.load" if stored.startswith(own.CUSTOM) else f"--{name} {stored}"
            require(
                named.get(name, stored) == stored if ":" not in stored else getattr(self._own, name) is not None,
                f"{self.path} was trained with the {name} {stored}. If you trust it, give {how}.",
            )
        scorer = self._scorer("auto")
        with migrations.readable(self.path, self._own.model) as current:
            variables, temperature = RunFolder(current).weights(scorer.model, self.view)
        edited = own.edited(record.code, own.behaviour(self._own, self.view))
        require(
            not edited,
            f"{self.path} had a version of {edited} that computes something else. Give that version.",
        )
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
        self,
        images: Any,
        *,
        top_k: int = 1,
        threshold: float = 0.0,
        tta: bool = False,
        skip_unreadable: bool = False,
        reject_unknown: bool = False,
        encoding: str | None = None,
    ) -> list[Prediction]:
        """Classify files, folders, zips or arrays. The confidence is calibrated on the validation split.

        With `reject_unknown`, an image that is unlike every class gets no prediction.
        """
        require(top_k >= 1, f"--top-k {top_k} is out of range. Use 1 or more.")
        require(0 <= threshold <= 1, f"--threshold {threshold} is out of range. Use a value in [0, 1].")
        results = []
        for path, chances, unknown in self._probabilities(
            self._chunks(images, skip_unreadable, encoding), tta, reject_unknown
        ):
            top = tuple((self.class_names[i], float(chances[i])) for i in np.argsort(-chances, kind="stable")[:top_k])
            results.append(Prediction(path, None if unknown or top[0][1] < threshold else top[0][0], top[0][1], top))
        return results

    def probabilities(self, images: Any, *, tta: bool = False) -> np.ndarray:
        """A row for each image, with a column for each of `class_names`."""
        return np.stack([chances for _, chances, _ in self._probabilities(self._chunks(images), tta, False)])

    def embed(
        self, images: Any, *, skip_unreadable: bool = False, encoding: str | None = None
    ) -> tuple[list[str], np.ndarray]:
        """The images' paths, and for each a row of the features that the head reads."""
        parts = [(paths, self._features(pixels)) for paths, pixels in self._chunks(images, skip_unreadable, encoding)]
        require(parts, "None of the images can be read.")
        return [path for paths, _ in parts for path in paths], np.concatenate([features for _, features in parts])

    def _chunks(self, images: Any, skip_unreadable: bool = False, encoding: str | None = None) -> Chunks:
        stream = unlabelled.read(images, self.view.framing, skip_unreadable, encoding)
        batch = self.classifier.scorer.batch_size(devices.mesh(local=True))
        for chunk in itertools.batched(stream, 32 * batch, strict=False):
            paths, pixels = zip(*chunk, strict=True)
            yield paths, np.stack(pixels)

    def _probabilities(self, chunks: Chunks, tta: bool, reject: bool) -> Iterator[tuple[str, np.ndarray, bool]]:
        mesh, classifier = devices.mesh(local=True), self.classifier
        for number, (paths, pixels) in enumerate(chunks):
            few = number == 0 and len(paths) <= mesh.size  # One photo needs no padding.
            features = self._features(pixels) if reject else None
            unknown = [False] * len(paths) if features is None else self._novelty.is_unknown(features)
            if features is None or tta or self._own.model is not None:
                logits = classifier.logits(pixels, tta, mesh.size if few else None)
            else:
                logits = Head.of(self.variables).logits(features)
            chances = (calibration.probabilities(part, classifier.temperature) for part in logits)
            yield from zip(paths, itertools.chain.from_iterable(chances), unknown, strict=True)

    def _features(self, pixels: Any, rows: np.ndarray | None = None) -> np.ndarray:
        return self._extractor.of(pixels, np.arange(len(pixels)) if rows is None else rows)

    @functools.cached_property
    def _extractor(self) -> Extractor:
        about = own.identity(self._record.specs.model, self._own, "float32")
        return Extractor(self.classifier.scorer, self.variables, about)

    @functools.cached_property
    def _novelty(self) -> novelty.Novelty:
        """The recipes `auto` and `probe` store it. Other runs learn it from their data."""
        if stored := self.folder.novelty():
            return stored
        data = self._own_data("--reject-unknown")
        return novelty.learn(data, functools.partial(self._features, data.decoded.pixels))

    def _own_data(self, purpose: str) -> Dataset:
        require(self.config.data != sources.ARRAYS, f"{purpose} needs this run's training images, which were arrays.")
        try:
            return unseen.own_data(self._record, self.folder.roll(), self.view.framing, {})
        except UserError as error:
            raise UserError(f"{purpose} needs this run's training images, where they were. {error}") from error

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
            {
                **about,
                "noise": x,
                **metrics.scores(self.classifier.answers(chosen.data, rows, x, tta), self.class_names),
            }
            for x in levels
        ]

    def export(
        self,
        out: str | os.PathLike[str] | None = None,
        format: str | None = None,
        force: bool = False,
        quantize: str | None = None,
    ) -> Path:
        """Write the model with its preprocessing as `onnx` or `stablehlo`, once it is seen to give the same answers.

        Without `format`, the suffix of `out` picks it. `force` replaces a file that is not nmax's own.
        `quantize="int8"` writes a smaller ONNX file, if it agrees with this model on the validation split.
        """
        from nmax import export

        path = Path(out).expanduser() if out else None
        format = export.format_for(path, format)
        path = path or self.path / f"model.{format}"
        weights, temperature = jax.device_get(self.variables), self.classifier.temperature
        deployed = export.Deployed(self._scorer("plain"), weights, temperature, self.class_names)
        require(quantize in (None, "int8"), f"--quantize takes int8, not {quantize!r}.")
        samples = None
        if quantize:
            data = self._own_data("--quantize")
            samples = export.Samples(*(data.decoded.pixels[data.sample(*each)] for each in QUANTIZE_IMAGES.items()))
        if report := export.write(deployed, format, path, self.probabilities, force, samples):
            console.say(report.text())
        return path
