"""nmax is a library too, and leaves its host's process as it was."""

import pytest

from tests.helpers import python

SCRIPT = """
import logging, os, signal, warnings
import flax, jax, orbax.checkpoint, sklearn.datasets, scipy.stats
from PIL import Image

def state():
    Image.init()
    settings = {k: v for k, v in jax.config.values.items() if "_cache" not in k}
    absl = logging.getLogger("absl")
    handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
    return settings, Image.MAX_IMAGE_PIXELS, set(Image.OPEN), absl.level, list(absl.filters), dict(os.environ), handlers

before = state()
import nmax
run = nmax.train("photos", model="cnn-a", size=8, recipe="paper", epochs=1, report=False)
nmax.load(run.path).predict("photos")
for old, new in zip(before, state()):
    assert old == new, (old, new)
"""


@pytest.mark.core
def test_training_and_predicting_change_nothing_global(photos):
    assert "Test accuracy" in python("-c", SCRIPT)
