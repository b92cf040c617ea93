"""A network's layers by their places: which there are, and which of them stay fixed."""

import functools
import itertools

import flax.linen as nn
import jax
import jax.numpy as jnp

from nmax.models import registry
from nmax.models.layers import WHITENING
from nmax.models.network import Network
from nmax.models.record import ACT, Layer, Path, Record, within
from nmax.system.errors import require


def layers(model: Network, size: int, channels: int = 3) -> list[Layer]:
    """The layers in the order of their use. The last is the head."""
    return record(model, size, channels).layers


def record(model: Network, size: int, channels: int = 3) -> Record:
    """The layers and the learned activations."""
    records = []

    def trace() -> None:
        (_, found), _ = model.init_with_output(jax.random.key(0), jnp.zeros((1, size, size, channels)), method="run")
        records.append(found)

    jax.eval_shape(trace)
    return records[0]


@functools.cache
def frozen(name: str, share: float) -> tuple[str, ...]:
    """The places that hold this share of the backbone's layers, from the input on, rounded to whole blocks."""
    require(0 <= share <= 1, f"--freeze is a share of the layers, from 0 to 1, not {share}.")
    if not share:
        return ()
    blocks = [_block(layer) for layer in layers(registry.create(name, 1, lowering="plain"), registry.entry(name).size)]
    blocks.pop()  # The head.
    ends = itertools.accumulate((len(list(group)) for _, group in itertools.groupby(blocks)), initial=0)
    cut = min(ends, key=lambda end: abs(end - share * len(blocks)))
    trained = {block[0] for block in blocks[cut:]}
    return tuple(dict.fromkeys("/".join(block) if block[0] in trained else block[0] for block in blocks[:cut]))


def is_fixed(model: nn.Module, path: Path) -> bool:
    """Whether training leaves the parameter at `path` as it is. Learned activations train in frozen layers too."""
    if not isinstance(model, Network) or ACT in path:
        return False
    return path == (*WHITENING, "kernel") or within(path, *model.blueprint.frozen)


def is_first_conv(path: Path) -> bool:
    """Whether `path` is in a network's first trained convolution, whose kernel looks depthwise on grey images."""
    return within(path, "stem/conv1", "stage1/conv1")


def _block(layer: Layer) -> Path:
    """A block of a stage, or else a whole part such as the stem or a stage that has no blocks."""
    parts = layer.path[1:-1]
    return parts[:2] if layer.place.startswith("stage") else parts[:1]
