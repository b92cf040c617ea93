"""`nmafnet-17m` at 32 px with its gentle start, in PyTorch and with none of nmax's code, for `torch_baselines.py`."""

import torch
from torch import nn
from torch.nn import functional

ROW, COLUMN = (1, 7), (7, 1)


def nmaf(x: torch.Tensor) -> torch.Tensor:
    return 0.75 * functional.silu(x / 0.75)


class Conv(nn.Sequential):
    """A convolution, BatchNorm and NMAF. The Inception blocks' BatchNorm has no scale to learn."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        size: int | tuple[int, int] = 1,
        stride: int = 1,
        scale: bool = False,
        act: bool = True,
    ) -> None:
        padding = "same" if stride == 1 else size // 2
        super().__init__(nn.Conv2d(inputs, outputs, size, stride, padding), nn.BatchNorm2d(outputs, 1e-3))
        nn.init.xavier_uniform_(self[0].weight, gain=4)
        nn.init.zeros_(self[0].bias)
        self[1].weight.requires_grad_(scale)
        self.act = act

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return nmaf(super().forward(x)) if self.act else super().forward(x)


class Bottleneck(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int = 1) -> None:
        super().__init__()
        last = Conv(width, 256, scale=True, act=False)
        nn.init.zeros_(last[1].weight)
        self.body = nn.Sequential(Conv(inputs, width, 1, stride, scale=True), Conv(width, width, 3, scale=True), last)
        same = (inputs, stride) == (256, 1)
        self.skip = nn.Identity() if same else Conv(inputs, 256, 1, stride, scale=True, act=False)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return nmaf(self.body(x) + self.skip(x))


class Branches(nn.Sequential):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.cat([branch(x) for branch in self], 1)


def chain(inputs: int, *steps: tuple) -> nn.Module:
    """Convolutions in a row, each given as its outputs, size and stride."""
    widths = [inputs, *(step[0] for step in steps[:-1])]
    return nn.Sequential(*(Conv(width, *step) for width, step in zip(widths, steps, strict=True)))


def pooled(inputs: int) -> nn.Module:
    return nn.Sequential(nn.AvgPool2d(3, 1, 1, count_include_pad=False), Conv(inputs, 192))


def halve() -> nn.Module:
    return nn.MaxPool2d(3, 2, ceil_mode=True)


def inception_2(inputs: int) -> nn.Module:
    return Branches(
        Conv(inputs, 192),
        chain(inputs, (128, 1), (128, ROW), (192, COLUMN)),
        chain(inputs, (128, 1), (128, COLUMN), (128, ROW), (128, COLUMN), (192, ROW)),
        pooled(inputs),
    )


def inception_3(inputs: int) -> nn.Module:
    def forked(start: nn.Module) -> nn.Module:
        return nn.Sequential(start, Branches(Conv(384, 384, (1, 3)), Conv(384, 384, (3, 1))))

    return Branches(
        Conv(inputs, 320), forked(Conv(inputs, 384)), forked(chain(inputs, (448, 1), (384, 3))), pooled(inputs)
    )


def nmafnet() -> nn.Module:
    head = nn.Linear(2048, 10)
    for parameter in head.parameters():
        nn.init.zeros_(parameter)
    return nn.Sequential(
        Conv(3, 64, 7, scale=True),
        halve(),
        *(Bottleneck(inputs, 64) for inputs in (64, 256, 256)),
        *(Bottleneck(256, 128, stride) for stride in (2, 1, 1, 1)),
        Branches(Conv(256, 384, 3, 2), chain(256, (64, 1), (96, 3), (96, 3, 2)), halve()),
        *map(inception_2, (736, 768)),
        Branches(
            chain(768, (192, 1), (320, 3, 2)), chain(768, (192, 1), (192, ROW), (192, COLUMN), (192, 3, 2)), halve()
        ),
        *map(inception_3, (1280, 2048)),
        nn.AvgPool2d(2),
        nn.Flatten(),
        head,
    )
