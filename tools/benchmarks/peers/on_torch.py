"""The described network, or timm's, in PyTorch: channels last, fused Adam, and by setting bfloat16 and compilation."""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.nn import functional

ACTIVATIONS = {
    "nmaf": lambda x: functional.silu(x * (4 / 3)) * 0.75,  # The default NMAF, on PyTorch's fused SiLU.
    "relu": functional.relu,
    "leaky-relu": functional.leaky_relu,
    "gelu": functional.gelu,
}


def sliding(step: dict[str, Any]) -> nn.Module:
    (top, bottom), (left, right) = step["pads"]
    even, size, stride = (top, left) == (bottom, right), step["size"], step["stride"]
    if step["op"] == "max_pool":  # Rounding up pads the far side alone, as SAME does.
        return nn.MaxPool2d(size, stride, (top, left), ceil_mode=not even)
    if step["op"] == "avg_pool":
        return nn.AvgPool2d(size, stride, (top, left), count_include_pad=step["padding"] != "SAME")
    # Even padding gives the same shapes and work as SAME, without a padded copy.
    return nn.Conv2d(step["channels"], step["features"], size, stride, (bottom, right), 1, step["groups"], step["bias"])


def layer(step: dict[str, Any], flat: bool) -> Callable[..., torch.Tensor]:
    match step["op"]:
        case "conv" | "max_pool" | "avg_pool":
            return sliding(step)
        case "norm":
            norm = (nn.BatchNorm1d if flat else nn.BatchNorm2d)(step["channels"], step["epsilon"])
            norm.weight.requires_grad_(step["scale"])
            return norm
        case "dense":
            return nn.Linear(step["channels"], step["features"], step["bias"])
        case "dropout":
            return nn.Dropout(step["rate"])
        case "shuffle":
            return nn.ChannelShuffle(step["groups"])
        case "act":
            return ACTIVATIONS[step["name"]]
    return {
        "add": torch.add,
        "concat": lambda *parts: torch.cat(parts, 1),
        "flatten": functools.partial(torch.flatten, start_dim=1),
        "mean": lambda x: x.mean((2, 3)),
    }[step["op"]]


class Network(nn.Module):
    def __init__(self, steps: list[dict[str, Any]]) -> None:
        super().__init__()
        first_flat = next(i for i, step in enumerate(steps) if step["op"] in ("flatten", "mean"))
        self.calls = [(layer(step, i > first_flat), step["inputs"]) for i, step in enumerate(steps)]
        self.parts = nn.ModuleList(call for call, _ in self.calls if isinstance(call, nn.Module))
        last_use = {value: i for i, step in enumerate(steps) for value in step["inputs"]}
        self.spent = [[value for value in step["inputs"] if last_use[value] == i] for i, step in enumerate(steps)]

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        values = [images]
        for (call, inputs), spent in zip(self.calls, self.spent, strict=True):
            values.append(call(*[values[i] for i in inputs]))
            for i in spent:
                values[i] = None
        return values[-1]


def network(job: dict[str, Any]) -> nn.Module:
    if job["steps"]:
        return Network(job["steps"])
    import timm

    size = {"img_size": job["size"]} if job["timm"].startswith("vit") else {}
    return timm.create_model(job["timm"], num_classes=job["classes"], **size)


def forward(model: nn.Module, images: torch.Tensor, setting: str) -> Callable[[int], float]:
    """The weights are converted once, and BatchNorm is folded into them."""
    dtype = torch.float32 if setting == "float32" else torch.bfloat16
    for parent in list(model.eval().modules()):
        for (_, conv), (name, norm) in itertools.pairwise(list(parent.named_children())):
            if (
                isinstance(conv, nn.Conv2d)
                and isinstance(norm, nn.BatchNorm2d)
                and conv.out_channels == norm.num_features
            ):
                statistics = norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias
                conv.weight, conv.bias = nn.utils.fuse_conv_bn_weights(conv.weight, conv.bias, *statistics)
                setattr(parent, name, getattr(norm, "act", nn.Identity()))
    model, images = model.to(dtype, memory_format=torch.channels_last), images.to(dtype)
    model = torch.compile(model) if setting == "compiled" else model
    return torch.inference_mode()(lambda steps: float(sum(model(images).sum() for _ in range(steps))))


def prepare(job: dict[str, Any], setting: str) -> tuple[Callable[[int], float], int]:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.backends.cudnn.benchmark = True
    model = network(job).to(device, memory_format=torch.channels_last)
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.Adam(trained, 1e-3, fused=True)
    images = torch.rand(job["batch"], 3, job["size"], job["size"], device=device).to(memory_format=torch.channels_last)
    labels = torch.arange(job["batch"], device=device) % job["classes"]
    parameters = sum(parameter.numel() for parameter in trained)
    if job["forward"]:
        return forward(model, images, setting), parameters
    if setting == "compiled":
        model = torch.compile(model, mode="reduce-overhead" if device == "cuda" else None)

    def run(steps: int) -> float:
        for _ in range(steps):
            with torch.autocast(device, torch.bfloat16, enabled=setting != "float32"):
                loss = functional.cross_entropy(model(images), labels)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        return loss.item()

    return run, parameters
