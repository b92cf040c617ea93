import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import PredefinedSplit, cross_val_predict

from nmax.evaluation import calibration
from nmax.training import probe


def test_the_head_and_the_held_out_answers_are_scikit_learns():
    random = np.random.default_rng(0)
    labels = np.arange(300) % 4
    features = np.float32(random.normal(5, 1, (300, 20)) * np.geomspace(0.1, 3, 20) + np.eye(4, 20, 12)[labels] * 2)
    folds = probe.folds_for(labels, np.arange(300), random.permutation(300))
    fitted = probe.fit(features, labels, 4, folds)
    centred = features - features.mean(0)
    x = np.column_stack([centred / np.sqrt(np.square(centred).sum(1).mean()), np.ones(300)])
    oracle = LogisticRegression(alpha=fitted.penalty, fit_intercept=False, tol=1e-8, max_iter=1000)
    ours = calibration.probabilities(np.concatenate(list(fitted.head.logits(features))), 1)
    np.testing.assert_allclose(ours, oracle.fit(x, labels).predict_proba(x), atol=0.03)
    held_out = cross_val_predict(oracle, x, labels, cv=PredefinedSplit(folds), method="predict_proba")
    np.testing.assert_allclose(np.exp(-fitted.held_out.losses), held_out[range(300), labels], atol=0.03)


def test_folds_keep_groups_whole_and_a_lone_image_is_not_judged():
    labels, groups = np.array([0] * 20 + [1] * 20 + [2]), np.arange(41) // 2
    folds = probe.folds_for(labels, groups, np.arange(41))
    assert (folds[:40:2] == folds[1:40:2]).all()
    assert np.bincount(folds[:20]).tolist() == [4] * 5
    fitted = probe.fit(np.eye(3, dtype=np.float32)[labels], labels, 3, folds)
    assert fitted.fair.tolist() == fitted.held_out.right.tolist() == [True] * 40 + [False]
    assert fitted.held_out.confidence[:40] == pytest.approx(1, abs=0.02)
