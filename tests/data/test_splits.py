import numpy as np
import pytest

from nmax import UserError
from nmax.config.specs import SplitSpec
from nmax.data import splits


def made(labels, groups, given="train", **spec):
    """Each row's split."""
    labels, part = np.asarray(labels), np.zeros(len(labels), "U5")
    digests = np.arange(len(labels), dtype=np.uint64)
    rows = splits.make(np.broadcast_to(given, len(labels)), labels, digests, np.asarray(groups), SplitSpec(**spec))
    for split, found in rows.items():
        part[found] = split
    assert len(set(zip(groups, part, strict=True))) == len(set(groups)) or not isinstance(given, str)
    return part


@pytest.mark.parametrize("seed", range(4))
def test_groups_of_any_size_and_mixed_classes_keep_the_proportions(seed):
    random = np.random.default_rng(seed)
    groups = np.arange(60).repeat(random.integers(1, 40, 60))
    labels = np.where(random.random(len(groups)) < 0.7, groups % 3, random.integers(0, 3, len(groups)))
    part = made(labels, groups, split_seed=seed)
    for split in ("val", "test"):
        assert np.bincount(labels[part == split]) / np.bincount(labels) == pytest.approx([0.15] * 3, abs=0.04)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("sizes", [(40, 40, 40), (160, 20, 20), (100, 4, 4)])
def test_three_sites_give_three_splits(sizes, seed):
    groups = np.arange(3).repeat(sizes)
    part = made(np.arange(len(groups)) % 2, groups, split_seed=seed)
    assert set(part) == {"train", "val", "test"}
    assert (part == "train").sum() == max(sizes)


def test_three_videos_a_class_put_every_class_in_every_split():
    groups = np.arange(12).repeat(30)
    assert len(set(zip(groups % 4, made(groups % 4, groups), strict=True))) == 12


@pytest.mark.parametrize("groups", [np.arange(40) % 2, np.arange(40) // 20])
def test_too_few_groups_are_refused(groups):
    with pytest.raises(UserError, match=r"split can be held out.* 2 groups.*-fraction 0"):
        made(np.arange(40) % 2, groups)


def test_validation_avoids_the_groups_of_a_given_test_split_where_it_can():
    rows = np.arange(120)
    given = np.where(rows < 100, "train", "test")
    assert min(rows[made(rows % 2, rows % 100 // 2, given) == "val"]) >= 20
    part = made(rows % 2, rows // 2 % 10, given)
    validating, training = (set(rows[part == split] // 2 % 10) for split in ("val", "train"))
    assert validating
    assert not validating & training


def test_imagenet_21ks_classes():
    labels = np.arange(21_841).repeat(4)
    part = made(labels, np.arange(len(labels)))
    assert [len(set(labels[part == split])) for split in ("train", "val", "test")] == [21_841] * 3


def test_folds_keep_groups_whole_and_classes_even_and_leave_a_given_test_split_unseen():
    labels, groups = np.arange(240) // 6 % 2, np.arange(240) // 3
    parts = np.array([made(labels, groups, fold=f"{number}/4") for number in (1, 2, 3, 4)])
    assert (parts == "test").sum(0).tolist() == [1] * 240
    assert [np.bincount(labels[part == "test"]).tolist() for part in parts] == [[30, 30]] * 4
    part = made(labels, groups, ["train"] * 180 + ["test"] * 60, fold="1/3")
    assert (np.sum(part == "test"), set(part[180:])) == (60, {""})
    with pytest.raises(UserError, match="form 2 groups"):
        made(labels, labels, fold="1/3")
