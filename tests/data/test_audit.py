from PIL import ImageOps

from nmax.data import audit
from tests.data.images.fixtures import listing, loaded, part, picture, write


def found(source):
    return {finding.kind: finding.cases for finding in audit.findings(loaded(source))}


def given_splits():
    names = (f"{split}/{label}/{i}.png" for split in ("train", "test") for label in "ab" for i in range(14))
    return write("d", {name: picture(name, (96, 64)) for name in names})


def test_copies_and_conflicts_are_named():
    extra = {
        "train/b/same.png": picture("train/a/0.png", (96, 64)),
        "test/a/turned.jpg": picture("train/a/1.png", (96, 64)).resize((72, 48)).rotate(90, expand=True),
        "train/a/again.jpg": picture("train/a/2.png", (96, 64)),
        "train/rare/0.png": picture("rare"),
    }
    findings = found(write(given_splits(), extra))
    (conflict,), (leak,), (twice,) = (
        findings[k] for k in ("conflicting labels", "duplicates across splits", "duplicates")
    )
    assert all(text in conflict for text in ("0.png", " = ", "same.png"))
    assert all(text in leak for text in ("1.png", " ~ ", "turned.jpg"))
    assert "again.jpg" in twice
    assert findings["tiny classes"] == ["rare: 1"]


def test_a_mirror_image_under_another_label_is_no_conflict():
    files = {f"left/{i}.png": picture(i) for i in range(20)}
    assert not found(write("d", files | {f"right/{i}.png": ImageOps.mirror(picture(i)) for i in range(20)}))


def test_a_group_that_spans_the_given_splits_is_named():
    source = listing(given_splits())
    source.items = [item._replace(group="Ann" if item.path.endswith("/3.png") else "") for item in source.items]
    assert found(source) == {"groups across splits": ["Ann: 2 in test, 2 in train"]}


def test_a_series_gets_one_line():
    assert found(write("d", {f"{'ab'[i % 2]}/{i}.png": part(i) for i in range(40)})) == {"series": []}
