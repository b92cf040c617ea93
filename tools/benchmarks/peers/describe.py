"""Records an nmax architecture as a list of plain steps, from which each peer builds the same network."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from nmax.models import MODELS
from nmax.models.layers import Layers
from nmax.ops import Mode, Padding, Size
from nmax.ops.windows import Window


@dataclass(frozen=True)
class Node:
    steps: list[dict[str, Any]]
    index: int
    shape: tuple[int, ...]

    def then(self, op: str, shape: tuple[int, ...] | None = None, *others: "Node", **options: Any) -> "Node":
        inputs = [node.index for node in (self, *others)]
        self.steps.append({"op": op, "inputs": inputs, "channels": self.shape[-1], **options})
        return Node(self.steps, len(self.steps), shape or self.shape)

    def slide(self, op: str, depth: int, size: Size, stride: int, padding: Padding, **options: Any) -> "Node":
        window = Window.over(self, size, stride, padding)
        geometry = {"size": window.size, "stride": stride, "pads": window.pads, "padding": padding}
        return self.then(op, (1, *window.outputs, depth), **geometry, **options)

    def __add__(self, other: "Node") -> "Node":
        return self.then("add", None, other)


@dataclass(frozen=True)
class Recorder(Layers):
    def conv(
        self,
        x: Node,
        features: int,
        size: Size = 1,
        stride: int = 1,
        padding: Padding = "SAME",
        *,
        groups: int = 1,
        norm: bool = True,
        act: bool = True,
        residual: Node | None = None,
        pool: Callable[[Node], Node] = lambda x: x,
        name: str | None = None,
    ) -> Node:
        options = {"features": features, "groups": groups, "bias": self.convention.bias}
        x = pool(x.slide("conv", features, size, stride, padding, **options))
        x = self.norm(x) if norm else x
        x = x if residual is None else x + residual
        return self.act(x) if act else x

    def whiten(self, x: Node) -> Node:
        return self.styled(bias=True).conv(x, 8 * x.shape[-1], 2, 1, "VALID", norm=False)

    def norm(self, x: Node, *, act: bool = False) -> Node:
        x = x.then("norm", scale=self.convention.scale, epsilon=self.convention.epsilon)
        return self.act(x) if act else x

    def dense(self, x: Node, features: int) -> Node:
        return self.act(self._dense(x, features, True))

    def head(self, x: Node, *, bias: bool = True) -> Node:
        return self._dense(x, self.num_classes, bias)

    def _dense(self, x: Node, features: int, bias: bool) -> Node:
        x = x.then("flatten", (1, x.shape[1] * x.shape[2] * x.shape[3])) if len(x.shape) == 4 else x
        return x.then("dense", (1, features), features=features, bias=bias)

    def pooled_head(self, x: Node) -> Node:
        return self.head(x.then("mean", (1, x.shape[-1])))

    def act(self, x: Node) -> Node:
        return x.then("act", name=self.activation)

    def max_pool(self, x: Node, size: Size, stride: int, padding: Padding = "VALID") -> Node:
        return x.slide("max_pool", x.shape[-1], size, stride, padding)

    def avg_pool(self, x: Node, size: Size, stride: int, padding: Padding = "VALID") -> Node:
        return x.slide("avg_pool", x.shape[-1], size, stride, padding)

    def dropout(self, x: Node, rate: float) -> Node:
        return x.then("dropout", rate=rate) if rate else x

    def concat(self, *branches: Node) -> Node:
        return branches[0].then("concat", (*branches[0].shape[:3], sum(x.shape[-1] for x in branches)), *branches[1:])

    def shuffle(self, x: Node, groups: int) -> Node:
        return x.then("shuffle", groups=groups)

    def feature_map(self, x: Node) -> Node:
        return x


def describe(model: str, size: int, classes: int) -> list[dict[str, Any]]:
    """Step `i` makes value `i + 1`; value 0 is the images."""
    entry, images = MODELS[model], Node([], 0, (1, size, size, 3))
    entry.architecture(Recorder(None, classes, entry.act, entry.convention, Mode(), True), images, **entry.options)
    return images.steps
