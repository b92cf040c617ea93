"""Trains five seeds in float32 on a CPU with Winograd's convolutions and without, and compares their test accuracy.

python tools/checks/winograd.py cifar-10-batches-bin runs/winograd
"""

import sys
from pathlib import Path
from unittest import mock

import jax

import nmax
from nmax.ops import winograd
from nmax.studies import statistics

SETTINGS = {"model": "speednet", "width": 0.25, "recipe": "fast", "epochs": 2, "val_fraction": 0}

if __name__ == "__main__":
    accuracies = {}
    for name, tiling in (("direct", lambda *_, **__: None), ("winograd", winograd.tiling)):
        jax.clear_caches()
        with mock.patch.object(winograd, "tiling", tiling):
            out = Path(sys.argv[2], name)
            study = nmax.compare("cifar10", 5, data_dir=sys.argv[1], precision="float32", out=out, **SETTINGS)
        accuracies[name] = study["variants"][0]["accuracies"]
    found = statistics.compare(accuracies["winograd"], accuracies["direct"], 1, study["counts"]["test"])
    print(accuracies, found, sep="\n")
    sys.exit(found["verdict"] == "worse")
