"""Where a network keeps its variables, and the record of its layers that a call leaves."""

from dataclasses import dataclass, field
from typing import Literal

from jax import Array

type Path = tuple[str, ...]
"""The keys that lead to a module or a variable, below a collection such as `params`."""
type Kind = Literal["conv", "dense", "norm", "whitening", "tokens", "head"]

BACKBONE, HEAD, NORM, ACT, LAYER_SCALE = "backbone", "head", "norm", "act", "layer_scale"
PREPARED = "prepared"
"""The collection of what is worked out once from fixed kernels. It is never trained or stored."""


def within(path: Path, *places: str) -> bool:
    """Whether `path` lies in one of these places of the backbone, such as `stage3` or `stage3/block2/conv1`."""
    return "/".join((*path, "")).startswith(tuple(f"{BACKBONE}/{place}/" for place in places))


@dataclass(frozen=True)
class Layer:
    """A layer, the paths of its weights and of its normalisation, and the shape of its output for one image."""

    kind: Kind
    weights: Path | None
    norm: Path | None
    shape: tuple[int, ...]

    @property
    def path(self) -> Path:
        return self.weights or self.norm or ()

    @property
    def place(self) -> str:
        """The name that `frozen=` takes, such as `stage3/block2/conv1`."""
        return "/".join(self.path).removeprefix(f"{BACKBONE}/")


@dataclass(frozen=True)
class Record:
    """A network's layers and learned activations, in the order of their use."""

    layers: list[Layer] = field(default_factory=list)
    activations: list[Path] = field(default_factory=list)
    numbers: dict[Path, int] = field(default_factory=dict)
    """How many layers of each kind have been numbered in each place."""
    prepared: dict[str, Array | None] | None = None
    """If it is wanted, each convolution's entry in `PREPARED`."""
