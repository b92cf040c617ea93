"""Labels that are probably wrong, by the answers of heads that had not seen the image."""

from typing import NamedTuple

import numpy as np

from nmax.evaluation.metrics import Answers

LEAST_SCORE = 2 / 3
"""The suggested class must be at least twice as likely as the label."""


class Suspect(NamedTuple):
    """`score` is the suggested class's share of the probability that it and the label have together."""

    row: int
    suggested: int
    score: float


def find(rows: np.ndarray, held_out: Answers) -> list[Suspect]:
    scores = 1 / (1 + np.exp(-held_out.losses) / held_out.raw_confidence)
    doubted = np.flatnonzero(scores >= LEAST_SCORE)
    return [Suspect(int(rows[i]), int(held_out.guesses[i]), float(scores[i])) for i in doubted]
