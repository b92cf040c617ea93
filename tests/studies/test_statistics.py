import numpy as np
import pytest
from scipy import stats

from nmax.studies import statistics

STUDIES = 2000
CHANCE = 2 * np.sqrt(0.05 * 0.95 / STUDIES)
"""Two standard errors of a share of 5% in this many studies."""


def false_verdicts(accuracies, images, folds=False):
    """The share of studies with any verdict. The axes are study, variant and run."""

    def has_verdict(baseline, *others):
        found = (statistics.compare(other, baseline, len(others), images, folds)["verdict"] for other in others)
        return set(found) != {statistics.UNDECIDED}

    return np.mean([has_verdict(*study) for study in accuracies])


def cross_validated(random, variants, folds, size):
    """Nearest-mean classifiers that are equally good, each on its own features of the same two classes."""
    sign = np.resize([1, -1], size)[:, None]
    x = random.standard_normal((STUDIES, variants, folds, size, 4), np.float32) + np.float32(0.2) * sign
    sums = (x * sign).sum(3, keepdims=True)
    direction = sums.sum(2, keepdims=True) - sums
    return ((x * direction).sum(-1) * sign[:, 0] > 0).mean(-1)


@pytest.fixture
def _quick(monkeypatch):
    monkeypatch.setattr(statistics, "seeds_needed", lambda *_: None)


@pytest.mark.usefixtures("_quick")
@pytest.mark.parametrize("variants", [2, 4])
def test_seeds_give_a_false_verdict_in_at_most_one_study_in_twenty(variants):
    random = np.random.default_rng(0)
    accuracies = random.normal(0.9, 0.01, (STUDIES, 1, 5)) + random.normal(0, 0.002, (STUDIES, variants, 5))
    assert 0.03 < false_verdicts(accuracies, 10_000) <= 0.05 + CHANCE


@pytest.mark.parametrize("variants", [2, 4])
def test_folds_give_a_false_verdict_in_at_most_one_study_in_twenty(variants):
    assert false_verdicts(cross_validated(np.random.default_rng(0), variants, 5, 20), 20, folds=True) <= 0.05


@pytest.mark.usefixtures("_quick")
def test_folds_that_were_taken_for_seeds_would_give_more():
    assert false_verdicts(cross_validated(np.random.default_rng(0), 2, 5, 20), 20) > 0.05 + CHANCE


@pytest.mark.parametrize("folds", [False, True])
def test_a_true_gap_is_found(folds):
    baseline, same = np.random.default_rng(0).normal(0.9, 0.002, (2, 5))
    verdicts = [statistics.compare(same + gap, baseline, 2, 10_000, folds)["verdict"] for gap in (0.02, -0.02)]
    assert verdicts == ["better", "worse"]


def test_the_test_is_scipys_and_the_seeds_needed_are_the_textbooks():
    a, b = np.random.default_rng(0).normal([[0.91], [0.9]], 0.01, (2, 6))
    expected, found = stats.ttest_rel(a, b), statistics.compare(a, b, 2, 10_000)
    assert found["interval"] == pytest.approx(list(expected.confidence_interval(1 - 0.05 / 2)))
    assert found["p_value"] == pytest.approx(2 * expected.pvalue)
    widened = np.ptp(statistics.compare(a, b, 2, 10_000, folds=True)["interval"]) / np.ptp(found["interval"])
    assert widened == pytest.approx(np.sqrt(1 + 6 / 5))
    assert [statistics.seeds_needed(effect, 0.05) for effect in (0.5, 1, 0)] == [34, 10, None]


def test_luck_with_few_seeds_is_no_verdict_and_intervals_stay_in_range():
    assert statistics.compare([0.91, 0.92], [0.90, 0.91], 1, 100)["verdict"] == statistics.UNDECIDED
    assert statistics.compare([0.99], [0.5], 1, 100)["verdict"] == statistics.ONE_SEED
    assert statistics.estimate([0.7, 1.0])["interval"] == [0, 1]
    assert statistics.compare([0.7, 1.0], [1.0, 0.7], 1, 100)["interval"] == [-1, 1]
