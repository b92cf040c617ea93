from collections import Counter

import numpy as np
import pytest

from nmax import UserError
from nmax.data import dataset
from nmax.data.images.framing import Framing
from tests.data.images.fixtures import listing, loaded, picture, places, saved, tiff, write


@pytest.fixture
def root():
    return write("d", {f"{label}/{i:02}.png": picture((label, i)) for label in "abc" for i in range(40)})


def test_splits_are_stratified_seeded_and_disjoint(root):
    first = places(loaded(write(root, {"rare/only.png": picture("rare")})))
    assert Counter(split for name, split in first.items() if name[0] == "a") == {"train": 28, "val": 6, "test": 6}
    assert (len(first), first["rare/only.png"]) == (121, "train")
    held = [int(name[2:4]) for name, split in first.items() if (name[0], split) == ("a", "val")]
    assert max(held) - min(held) > len(held)
    assert places(loaded(root, side=12, fit="pad")) == first != places(loaded(root, split_seed=1))
    grown = places(loaded(write(root, {"a/new.png": picture("new")})))
    assert sum(grown[name] != split for name, split in first.items()) <= 2


def test_names_do_not_matter(root):
    before = loaded(root).fingerprint()
    for path in list(root.glob("*/*")):
        path.rename(path.with_stem(path.stem[::-1] + "x"))
    assert loaded(root).fingerprint() == before


def test_the_limit_is_stratified_and_spares_decoding(root):
    data = loaded(root, limit=6)
    assert [np.bincount(data.labels[rows]).tolist() for rows in data.splits.values()] == [[2, 2, 2]] * 3
    assert len(data.labels) == 60


@pytest.mark.parametrize("limit", [None, 6])
def test_stored_splits_assemble_into_the_same_data(root, limit):
    data = loaded(root, limit=limit)
    rows = {split: sorted(found.tolist()) for split, found in data.splits.items()}
    again = dataset.assembled(*dataset.decoded(listing(root), Framing(8), limit), data.class_names, data.labels, rows)
    assert again.fingerprint() == data.fingerprint()


@pytest.mark.parametrize("seed", range(3))
def test_a_copy_joins_the_groups_that_hold_it(root, seed):
    found = listing(write(root, {f"a/{i + 20}.png": saved(picture(("a", i)), "WEBP") for i in range(0, 20, 2)}))
    found.items = [item._replace(group=f"patient {int(item.path[2:4]) // 2}") for item in found.items]
    split = places(loaded(found, split_seed=seed))
    assert len({(int(name[2:4]) % 20 // 2, place) for name, place in split.items()}) == 10
    assert len(set(split.values())) == 3


def test_data_with_no_usable_image_is_refused_with_the_cause():
    root = write("d", {f"{label}/0.tif": tiff(np.zeros((4, 4, 13), np.uint16)) for label in "ab"})
    with pytest.raises(UserError, match=r"0\.tif: has 13 bands"):
        loaded(root)


def test_the_digits_keep_their_splits():
    assert loaded("digits").fingerprint().startswith("b9887173")
