"""nmax's recipe for 94% on CIFAR-10, in PyTorch: the same network, optimiser, augmentation and six test views.

    /path/to/python/with/torch tools/benchmarks/torch_speednet.py cifar-10-batches-bin [--bfloat16] [--compile]

The clock starts at the command, as nmax's does. BatchNorm keeps running averages, which spares it nmax's recount.
"""

import time

STARTED = time.monotonic()

import argparse
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

BATCH, RATE, MOMENTUM, SMOOTHING, BRIGHTNESS, SHIFT, WARM_UP = 256, 0.05, 0.8, 0.2, 0.14, 2, 40
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def read(folder: Path, pattern: str) -> tuple[Tensor, Tensor]:
    rows = np.concatenate([np.fromfile(file, np.uint8).reshape(-1, 3073) for file in sorted(folder.glob(pattern))])
    found = torch.from_numpy(rows).to(DEVICE)
    return found[:, 1:].reshape(-1, 3, 32, 32) / 255, found[:, 0].long()


def network(sample: Tensor) -> nn.Sequential:
    patches = functional.unfold(sample, 2).transpose(1, 2).flatten(0, 1).double()
    variances, directions = torch.linalg.eigh(patches.T @ patches / len(patches))
    filters = (directions / (variances + 5e-4).sqrt()).T.reshape(12, 3, 2, 2).float()
    layers, channels = [nn.Conv2d(3, 24, 2), nn.SiLU()], 24
    layers[0].weight = nn.Parameter(torch.cat([filters, -filters]), requires_grad=False)
    nn.init.zeros_(layers[0].bias)
    for width in (64, 256, 256):
        for pool in (nn.MaxPool2d(2), nn.Identity()):
            conv, norm = nn.Conv2d(channels, width, 3, padding=1, bias=False), nn.BatchNorm2d(width)
            nn.init.dirac_(conv.weight.data[:channels])
            norm.weight.requires_grad_(False)
            layers += [conv, pool, norm, nn.SiLU()]
            channels = width
    layers += [nn.MaxPool2d(3), nn.Flatten(), nn.Linear(channels, 10, bias=False)]
    return nn.Sequential(*layers).to(DEVICE, memory_format=torch.channels_last)


@torch.no_grad()
def muon(
    kernels: list[Tensor], traces: list[Tensor], gradients: list[Tensor], rate: Tensor, dtype: torch.dtype
) -> None:
    for kernel, trace, gradient in zip(kernels, traces, gradients, strict=True):
        x = (gradient + MOMENTUM * trace.mul_(MOMENTUM).add_(gradient)).flatten(1)
        x = (x / (x.norm() + 1e-7)).to(dtype)
        for _ in range(3):
            gram = x @ x.T
            x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=-4.7750, alpha=2.0315), x, beta=3.4445)
        kernel.mul_(len(kernel) ** 0.5 / kernel.norm()).sub_(rate * x.reshape(kernel.shape))


def augmented(images: Tensor, mirrored: Tensor) -> Tensor:
    """A whole epoch at once."""
    count, line = len(images), torch.arange(32, device=DEVICE)
    rows, columns = (line + torch.randint(-SHIFT, SHIFT + 1, (2, count, 1), device=DEVICE)).clamp(0, 31)
    columns = torch.where(mirrored[:, None], columns.flip(1), columns)
    each = torch.arange(count, device=DEVICE)[:, None, None]
    moved = images.permute(0, 2, 3, 1)[each, rows[:, :, None], columns[:, None]].permute(0, 3, 1, 2)
    return moved.mul_(1 + BRIGHTNESS * (2 * torch.rand(count, 1, 1, 1, device=DEVICE) - 1)).clamp_(0, 1)


def six_views(model: nn.Module, images: Tensor) -> Tensor:
    padded = functional.pad(images, (1, 1, 1, 1), "replicate")
    views = {weight: [padded[..., at : at + 32, at : at + 32] for at in ats] for weight, ats in ((2, [1]), (1, [0, 2]))}
    both = ((weight, side) for weight, group in views.items() for view in group for side in (view, view.flip(3)))
    return sum(weight * model(view.contiguous(memory_format=torch.channels_last)).float() for weight, view in both)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--epochs", type=int, default=14)
    parser.add_argument("--bfloat16", action="store_true")
    parser.add_argument("--compile", action="store_true")
    options, torch.backends.cudnn.benchmark = parser.parse_args(), True
    (images, labels), (test, answers) = read(options.folder, "data_*.bin"), read(options.folder, "test_*.bin")
    deviation, mean = torch.std_mean(images, (0, 2, 3), keepdim=True)
    model = network((images[:1024] - mean) / deviation)
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    kernels, head, vectors = ([parameter for parameter in trained if parameter.ndim == rank] for rank in (4, 2, 1))
    groups = [{"params": head, "lr": RATE / 70}, {"params": vectors, "lr": RATE * 4 / 70}]
    adam, traces = torch.optim.Adam(groups, eps=1e-7, fused=True), [torch.zeros_like(kernel) for kernel in kernels]
    steps = -(-len(images) // BATCH)
    total, warm_up = options.epochs * steps, min(WARM_UP, options.epochs * steps // 10)
    shares = np.minimum(np.arange(1, total + 2) / (warm_up + 1), np.arange(total, -1, -1) / (total - warm_up))
    schedule, rates = torch.optim.lr_scheduler.LambdaLR(adam, shares.item), torch.tensor(RATE * shares).float()
    dtype, rates = torch.bfloat16 if options.bfloat16 else torch.float32, rates.to(DEVICE)
    mode = "reduce-overhead" if DEVICE == "cuda" else None
    forward, update = (torch.compile(model, mode=mode), torch.compile(muon)) if options.compile else (model, muon)

    sides = torch.rand(len(images), device=DEVICE) < 0.5
    for epoch in range(options.epochs):
        started, inputs = time.monotonic(), (augmented(images, sides ^ bool(epoch % 2)) - mean) / deviation
        order = torch.randperm(len(images), device=DEVICE).repeat(2)[: steps * BATCH].reshape(steps, BATCH)
        for rows in order:
            with torch.autocast(DEVICE, torch.bfloat16, enabled=options.bfloat16):
                logits = forward(inputs[rows].contiguous(memory_format=torch.channels_last))
            loss = functional.cross_entropy(logits.float(), labels[rows], label_smoothing=SMOOTHING)
            model.zero_grad()
            loss.backward()
            gradients = [kernel.grad for kernel in kernels]
            update([kernel.data for kernel in kernels], traces, gradients, rates[schedule.last_epoch], dtype)
            adam.step()
            schedule.step()
        print(f"Epoch {epoch + 1}: loss {loss.item():.3f}, in {time.monotonic() - started:.2f} s", flush=True)

    with torch.inference_mode(), torch.autocast(DEVICE, torch.bfloat16, enabled=options.bfloat16):
        logits = torch.cat([six_views(model.eval(), part) for part in ((test - mean) / deviation).split(BATCH)])
    print(f"Test accuracy {(logits.argmax(1) == answers).float().mean():.2%} at {time.monotonic() - STARTED:.1f} s")


if __name__ == "__main__":
    main()
