"""Each paper's script, on a tiny input."""

import importlib
import runpy
import sys
from dataclasses import replace

import numpy as np
import pytest

from nmax.models import MODELS
from nmax.runs import plan
from nmax.studies import variants
from tests.helpers import make_photos

QUICKEST = {"yahya_2023": "12", "hua_2024": "shuffle", "ogundokun_2022": "test", "sarraf_2020": "test"}
QUICKEST["huang_2024"] = "epoch-50"


def small(net, x, channel_shuffle=True, dropout=0.0):
    return net.pooled_head(net.at("stem").conv(x, 4))


@pytest.mark.parametrize("paper", QUICKEST)
def test_every_table_resolves_to_a_variant_for_each_published_figure(paper):
    for table in importlib.import_module(f"experiments.{paper}").TABLES.values():
        for changes in ({}, table.reduced):
            chosen = variants.expand(table.data, {"preset": table.data, **table.settings, **changes})
            assert len({plan.resolved(table.data, flags) for flags in chosen.values()}) == len(table.published)


@pytest.mark.parametrize(("paper", "name"), QUICKEST.items())
def test_a_script_prints_its_figures_beside_the_papers(paper, name, tmp_path, monkeypatch, capsys):
    """One small network stands in for the papers', which have tests of their own."""
    for model, entry in MODELS.items():
        monkeypatch.setitem(MODELS, model, replace(entry, architecture=small, options={}, min_size=1))
    table = importlib.import_module(f"experiments.{paper}").TABLES[name]
    data = make_photos(tmp_path / "data")
    for file in [*(f"data_batch_{i}" for i in range(1, 6)), "test_batch"] * (table.data == "cifar10"):
        np.random.default_rng(list(file.encode())).integers(0, 3, (12, 3073), np.uint8).tofile(data / f"{file}.bin")
    flags = ["--table", name, "--seeds=1", "--epochs=1", "--size=8", "--precision=float32", f"--data-dir={data}"]
    monkeypatch.setattr(sys, "argv", [paper, *flags])
    runpy.run_path(sys.modules[f"experiments.{paper}"].__file__, run_name="__main__")
    shown = capsys.readouterr().out.partition(f"table {name}: REDUCED (epochs=1, size=8")[2]
    assert "one seed" in shown
    if "size" not in table.settings:  # Otherwise --size has merged the paper's variants.
        assert all(f"{figure:.2%}" in shown for figure in table.published if figure)
