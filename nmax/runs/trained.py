"""A trained model, opened from its run folder."""

import functools
import itertools
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import jax
import numpy as np

from nmax.runs import assembly
from nmax.system import console
from nmax.system import devices
from nmax.runs import folder as runs
from nmax.data import dataset
from nmax.data import sources
from nmax.data import unlabelled
from nmax.data.feed import Feed
from nmax.data.view import View
from nmax.system.errors import require
from nmax.evaluation import calibration
from nmax.evaluation import metrics
from nmax.evaluation.scorer import Scorer
from nmax.evaluation.scorer import Variables
from nmax.models import cost
from nmax.config.presets import BUILT_IN
from nmax.training import checkpoints


@dataclass(frozen=True)
class Prediction:
    """One image's answer. `prediction` is `None` where the confidence is below the threshold."""

    path: str
    prediction: str | None
    confidence: float
    top: tuple[tuple[str, float], ...]
    """The likeliest classes with their probabilities, best first."""


class Run:
    """The best weights of a run, with its classes and its preprocessing. Its answers use float32 products."""

    def __init__(self, path: str | os.PathLike[str], *, model: Any = None, act: Any = None) -> None:
        self.folder = runs.RunFolder(Path(path).expanduser())
        self._record, self.config = self.folder.record(), self.folder.config()
        self.class_names: list[str] = self._record["class_names"]
        named, self._own = assembly.separate({"model": model, "act": act})
        # A run folder is only data: code that it names runs only if the user names it too.
        for name in ("model", "act"):
            stored = getattr(self.config, name)
            how = f"{name}=... to nmax.load" if stored.startswith(runs.CUSTOM) else f"--{name} {stored}"
            require(
                named.get(name, stored) == stored if ":" not in stored else name in named,
                f"{self.path} was trained with the {name} {stored}. If you trust it, give {how}.",
            )
        if ":" in self.config.act:
            self.config = replace(self.config, act=named["act"])
            require(
                assembly.activation_digest(self.config, self._own) == self._record["activation_digest"],
                f"{self.path} was trained with an activation that computes something else. Give the one that it used.",
            )
        self.view = View.stored_as(self._record["view"])
        self.scorer = self.lowered("auto")
        self.variables: Variables = devices.replicate(self._best_weights(), devices.mesh(local=True))
        self.temperature: float = self.summary.get("temperature", 1.0)

    @property
    def path(self) -> Path:
        return self.folder.path

    @property
    def summary(self) -> dict[str, Any]:
        """The contents of `summary.json`; empty until the run has finished."""
        return self.folder.summary()

    def _repr_html_(self) -> str | None:
        return console.embedded(self.path / runs.REPORT) if (self.path / runs.REPORT).exists() else None

    def lowered(self, lowering: str) -> Scorer:
        return Scorer(assembly.network(self.config, len(self.class_names), self._own, lowering=lowering), self.view)

    def _best_weights(self) -> Any:
        found = checkpoints.complete(self.folder.checkpoints, "best")
        require(found, f"{self.path} has no trained weights yet. Run its `nmax train` command again to resume it.")
        return checkpoints.restore(found[0], cost.shapes(self.scorer.model, self.view.size, self.view.channels))[0]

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
        mesh = devices.mesh(local=True)
        stream, size = unlabelled.read(images, self.view.framing, skip_unreadable), self.scorer.batch_size(mesh)
        for number, chunk in enumerate(iter(lambda: list(itertools.islice(stream, 8 * size)), [])):
            paths, pixels = zip(*chunk, strict=True)
            batch = mesh.size if number == 0 and len(chunk) <= mesh.size else size  # One photo needs no padding.
            feed, rows = Feed(np.stack(pixels), mesh), np.arange(len(chunk))
            logits = self.scorer.logits(self.variables, feed, rows, tta=tta, batch_size=batch)
            yield from zip(paths, calibration.probabilities(logits, self.temperature), strict=True)

    def evaluate(
        self,
        data: sources.Source | None = None,
        *,
        noise: float | Sequence[float] | None = None,
        tta: bool | None = None,
        **where: Any,
    ) -> list[dict[str, Any]]:
        """Every score at each noise level: on the run's own test split, or on the labelled images of `data`.

        Of other data, the test split is scored if there is one; else the validation split; else every image.
        `where` takes `data_dir`, `limit`, `skip_unreadable` and the settings of label files.
        """
        found, split = self._test_data(data, assembly.separate(where)[0])
        rows, tta = found.splits[split], self.config.tta if tta is None else tta
        results = []
        for level in np.atleast_1d(self.config.noise if noise is None else noise).tolist():
            logits = self.logits(found, rows, replace(self.config, noise=level).noise, tta)
            scores = metrics.scores(logits, found.labels[rows], self.class_names)
            results.append({"split": split, "noise": level, "tta": tta, **scores})
        return results

    def logits(self, data: dataset.Dataset, rows: np.ndarray, noise: float, tta: bool) -> np.ndarray:
        feed = Feed(data.decoded.pixels, devices.mesh(local=True))
        return self.scorer.logits(self.variables, feed, rows, data.ids, noise, tta)

    def _test_data(self, source: sources.Source | None, where: dict[str, Any]) -> tuple[dataset.Dataset, str]:
        config, recorded = self.config, source is None
        if source is None:
            require(config.data != sources.ARRAYS, "This run was trained on arrays. Give the data to evaluate on.")
            source, places = self._record["places"].get("data", config.data), dict(self._record["places"])
            places.pop("data", None)
            config = replace(config, **places, preset=config.preset or (source if source in BUILT_IN else None))
        elif sources.name(source) != config.data:
            config = replace(config, data_dir=None, preset=None, file_column=None, label_column=None, image_dir=None)
        limit = where.pop("limit", None)
        config = replace(config, **where)
        listing = sources.read(source, config, self.class_names)

        # The run's own data is split as it was then. Scoring all of it would count the training images.
        load = functools.partial(dataset.load, listing, self.view.framing, class_names=self.class_names)
        found, split = load(config), "test"
        if found.fingerprint() != self._record["data_fingerprint"]:
            require(
                not recorded,
                f"The data at {source} has changed since {self.path} was trained, so its test split is lost. "
                "Name the labelled images to evaluate on.",
            )
            given = any(item.split == "val" for item in listing.items)
            found = load(replace(config, test_fraction=0, val_fraction=0.5 if given else 0, limit=None))
            split = next((name for name in ("test", "val", "train") if len(found.splits[name])), "test")
            found.splits[split] = self._unseen(found, found.splits[split])
        found.require_readable(config.skip_unreadable)
        require(len(found.splits[split]), "There are no test images. Name the labelled images to evaluate on.")
        return dataset.limited(found, limit), split

    def _unseen(self, data: dataset.Dataset, rows: np.ndarray) -> np.ndarray:
        """`rows` less the run's own training and validation images, unless those are all that the user gave."""
        splits = self.folder.splits_by_digest()
        used = np.array([splits.get(digest, "test") for digest in data.decoded.digests[rows].tolist()], str)
        if "train" not in used:
            return rows
        if "test" not in used:
            console.say("The run was trained on these images, so their score says nothing of new ones.")
            return rows
        console.say(f"Leaving out {(used != 'test').sum():,} images that the run was trained or validated on.")
        return np.asarray(rows[used == "test"])

    def export(self, out: str | os.PathLike[str] | None = None, format: str = "onnx") -> Path:
        """Write the model with its preprocessing as `onnx` or `stablehlo`, once it is seen to give the same answers."""
        from nmax import export

        deployed = export.Deployed(
            self.lowered("plain"), jax.device_get(self.variables), self.temperature, self.class_names
        )
        path = Path(out).expanduser() if out else self.path / f"model.{format}"
        export.write(deployed, format, path, self.probabilities)
        return path
