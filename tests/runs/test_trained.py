import html.parser
import json
import shutil
import sys
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
from PIL import Image

import nmax
from nmax import UserError
from tests.helpers import QUICK, Tiny, command, make_photos, picture, put, table, tinted


def test_prediction_repeats_the_test_by_every_route(run):
    rows = table(run.path / "predictions.csv")[::-1]
    paths = [row["path"] for row in rows]
    by_path = run.predict(paths)
    assert [(result.path, result.prediction) for result in by_path] == [
        (row["path"], row["prediction"]) for row in rows
    ]
    expected = pytest.approx([float(row["confidence"]) for row in rows], abs=1e-5)
    images = [Image.open(path).convert("RGB") for path in paths]
    for inputs in (paths, images, np.stack(images), np.stack(images) / 255):
        assert [result.confidence for result in run.predict(inputs)] == expected
    assert run.predict(np.asarray(images[0]))[0].confidence == pytest.approx(by_path[0].confidence, abs=1e-5)


def test_a_moved_run_predicts_without_its_data(run, tmp_path, capsys):
    shutil.copytree(run.path, "moved")
    record = json.loads(Path("moved/config.json").read_text())
    Path("moved/config.json").write_text(json.dumps(record | {"data": "gone", "places": {"data": "gone"}}))
    put(tmp_path / "new", "a.jpg", "deep/b.png", channel=0, size=(300, 200))
    assert command("predict", "moved", "new", "--csv", "out/answers.csv", "--top-k", 9) == 0
    rows = table("out/answers.csv")
    assert [(row["path"], row["prediction"]) for row in rows] == [("new/a.jpg", "red"), ("new/deep/b.png", "red")]
    assert sum(float(rows[0][name]) for name in ("confidence", "confidence_2", "confidence_3")) == pytest.approx(
        1, abs=1e-4
    )
    assert command("evaluate", "moved") == 2
    assert "gone" in capsys.readouterr().err


def test_declining_and_unreadable_files(run, tmp_path):
    put(tmp_path / "new", "a.jpg")
    (answer,) = run.predict("new")
    assert run.predict("new", threshold=answer.confidence)[0].prediction == answer.prediction
    assert run.predict("new", threshold=answer.confidence + 1e-6)[0].prediction is None
    (tmp_path / "new/bad.jpg").touch()
    with pytest.raises(UserError, match=r"bad.jpg: empty"):
        run.predict("new")
    assert run.predict("new", skip_unreadable=True) == [answer]


def test_evaluate(run, tmp_path, capsys):
    assert command("evaluate", run.path, "--noise", 0, 1, "--json", "scores.json") == 0
    clean, noisy = json.loads(Path("scores.json").read_text())
    assert clean["accuracy"] == run.summary["test_accuracy"]
    assert noisy["loss"] > clean["loss"]
    # The run's own data, wherever it lies, is scored on its test split alone.
    assert run.evaluate(make_photos(tmp_path / "copy"))[0]["count"] == 9
    (other,) = run.evaluate(put(tmp_path / "other", "RED/deep/1.png", "RED/deep/2.png", channel=0))
    assert (other["count"], other["per_class"]["red"]["recall"]) == (2, 1)
    assert run.evaluate(put(tmp_path / "copy", "red/new.png"))[0]["count"] == 10
    assert "Leaving out 51 images" in capsys.readouterr().out
    with pytest.raises(UserError, match="'pink'"):
        run.evaluate(put(tmp_path / "other", "pink/1.png"))


def test_a_run_folder_never_imports_code_by_itself(photos, monkeypatch):
    Path("my_act.py").write_text("import jax.numpy as jnp\nopen('imported', 'w').close()\nsoft = jnp.tanh\n")
    nmax.train(photos, **QUICK | {"epochs": 1}, act="my_act:soft", out="run")
    Path("imported").unlink()
    monkeypatch.delitem(sys.modules, "my_act")
    nmax.models.activation.named.cache_clear()
    assert command("predict", "run", photos) == 2
    assert not Path("imported").exists()
    assert command("predict", "run", photos, "--act", "my_act:soft") == 0
    assert nmax.load("run", act=jnp.tanh).class_names == ["blue", "green", "red"]
    with pytest.raises(UserError, match="computes something else"):
        nmax.load("run", act=jnp.sin)


@pytest.mark.core
def test_a_users_own_model():
    run = nmax.train(tinted(), **QUICK | {"model": Tiny(), "report": True})
    assert nmax.load(run.path, model=Tiny()).predict(tinted(3)[0]) == run.predict(tinted(3)[0])
    for wrong, message in ((None, "model=..."), (Tiny(4), "another model")):
        with pytest.raises(UserError, match=message):
            nmax.load(run.path, model=wrong)
    with pytest.raises(UserError, match="3 classes"):
        nmax.train(tinted(), model=Tiny(5))


class Page(html.parser.HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.addresses, self.text = set(), [], ""
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.addresses += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_names_stay_text(tmp_path):
    names = ("-1", "<script>alert(1)", "=1+1", "$x_{^$ 猫")
    for i in range(80):  # Labels that no model can learn, so that the report has mistakes to show.
        (tmp_path / "@d" / names[i % 4]).mkdir(parents=True, exist_ok=True)
        picture(i).save(tmp_path / "@d" / names[i % 4] / f'"><iframe {i}.png')
    run = nmax.train("@d", **QUICK | {"report": True, "epochs": 1})
    page = Page(run.path / "report.html")
    assert not page.tags & {"script", "iframe", "link"}
    assert all(name in page.text for name in (*names, "<iframe", "Grad-CAM map is bright", "Calibration", "Confusion"))
    assert len(page.addresses) > 22
    assert all(address.startswith("data:image/") for address in page.addresses)
    for file in ("predictions.csv", "splits.csv"):
        rows = table(run.path / file)
        assert {row["label"] for row in rows} == {"-1", "<script>alert(1)", "'=1+1", "$x_{^$ 猫"}
        assert all(row["path"].startswith("'@d") for row in rows)


def test_a_newer_format_is_refused_by_name(run):
    shutil.copytree(run.path, "newer")
    record = json.loads(Path("newer/config.json").read_text())
    Path("newer/config.json").write_text(json.dumps(record | {"format_version": 99}))
    with pytest.raises(UserError, match="format version 99"):
        nmax.load("newer")


def test_evaluate_leaves_out_copies_of_what_the_run_has_seen(tmp_path):
    root = put(tmp_path / "d", *(f"{label}/{i}.png" for label in "ab" for i in range(20)), size=(96, 64))
    run = nmax.train(root, **QUICK | {"epochs": 1})
    for file in root.rglob("*.png"):
        (copy := Path("again", file.parent.name, f"{file.stem}.jpg")).parent.mkdir(parents=True, exist_ok=True)
        Image.open(file).resize((72, 48)).transpose(Image.Transpose.FLIP_LEFT_RIGHT).save(copy, quality=90)
    shutil.rmtree(root)
    (scores,) = run.evaluate("again")
    assert (scores["count"], scores["left_out"], scores["seen"]) == (6, 34, 0)


def test_evaluate_after_training_on_a_folder_with_a_label_file(tmp_path):
    root = put(tmp_path / "d", *(f"images/{i}.png" for i in range(40)))
    (root / "labels.csv").write_text("file,label\n" + "".join(f"{i}.png,{'ab'[i % 2]}\n" for i in range(40)))
    run = nmax.train(root, **QUICK | {"epochs": 1})
    assert run.evaluate()[0]["loss"] == run.evaluate(root)[0]["loss"] == run.summary["test"]["loss"]


def test_tta_uses_only_the_views_of_training():
    images, labels = tinted()
    for flags, same in (({"augment": False}, True), ({"augment": False, "flip": "random"}, False)):
        run = nmax.train((images, labels), **QUICK | {"epochs": 1}, **flags)
        assert np.array_equal(run.probabilities(images, tta=True), run.probabilities(images)) == same
    np.testing.assert_allclose(*(run.probabilities(x, tta=True) for x in (images, images[:, :, ::-1])), atol=1e-6)
