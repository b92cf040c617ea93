"""A model with its weights and its calibration."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from nmax.data.dataset import Dataset
from nmax.data.feed import Feed
from nmax.evaluation.features import Extractor, Head
from nmax.evaluation.metrics import Answers
from nmax.evaluation.scorer import Scorer, Variables, Views
from nmax.system import devices


@dataclass(frozen=True)
class Classifier:
    """`views` are those that training used, and so all that test-time augmentation may use."""

    scorer: Scorer
    variables: Variables
    temperature: float
    views: Views
    extractor: Extractor | None = None
    """With it, answers come from cached features."""

    def answers(self, data: Dataset, rows: np.ndarray, noise: float, tta: bool = False) -> Answers:
        feed, views = Feed(data.decoded.pixels, devices.mesh(local=True)), self.views if tta else Views()
        if self.extractor and not any(views):
            batches = Head.of(self.variables).logits(self.extractor.of(data.decoded.pixels, rows, data.ids, noise))
        else:
            batches = self.scorer.batches(self.variables, feed, rows, data.ids, noise, views)
        return Answers.of(batches, data.labels[rows], self.temperature)

    def logits(self, pixels: np.ndarray, tta: bool, batch_size: int | None) -> Iterator[np.ndarray]:
        """For stored images that are in memory, a batch at a time."""
        feed, views = Feed(pixels, devices.mesh(local=True)), self.views if tta else Views()
        return self.scorer.batches(self.variables, feed, np.arange(len(pixels)), views=views, batch_size=batch_size)
