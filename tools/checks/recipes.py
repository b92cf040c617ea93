"""Holds the optimisers, schedules and augmentations against PyTorch's, torchvision's and timm's, on the same numbers.

    python tools/checks/recipes.py PHOTOS

It needs torch, torchvision and timm beside nmax, and fails if a difference exceeds its limit.
"""

import sys
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import torch
from PIL import Image
from scipy import stats
from timm.data import Mixup
from torchvision import transforms
from torchvision.transforms.autoaugment import _apply_op

from nmax.config.specs import AugmentationSpec, OptimizerSpec, ScheduleSpec
from nmax.data import mixing, randaugment
from nmax.training import optimisers, schedules

type Findings = Iterator[tuple[str, float, float]]
"""What was compared, the difference, and its limit."""

DRAWS = 10_000
SAME_DISTRIBUTION = 1.95 * np.sqrt(2 / DRAWS)
"""Two samples of one distribution exceed this Kolmogorov-Smirnov distance once in a thousand times."""


def updates() -> Findings:
    peers = {"adamw": (torch.optim.AdamW, {}), "sgd": (torch.optim.SGD, {"momentum": 0.9})}
    for name, (peer, options) in peers.items():
        random, spec = np.random.default_rng(0), OptimizerSpec(optimizer=name, weight_decay=0.05, clip=10.0)
        params = {"kernel": random.standard_normal((3, 3, 4, 3), np.float32), "bias": np.ones(3, np.float32)}
        tensors = {key: torch.tensor(value, requires_grad=True) for key, value in params.items()}
        groups = [{"params": [x], "weight_decay": spec.weight_decay * (x.ndim > 1)} for x in tensors.values()]
        theirs, ours = peer(groups, lr=0.01, **options), optimisers.Optimiser(spec, pretrained=False)
        state = ours.init(params, 0.01)
        for _ in range(100):  # About half of these gradients are long enough to be clipped.
            gradients = {key: 0.95 * random.standard_normal(x.shape, np.float32) for key, x in params.items()}
            for key, tensor in tensors.items():
                tensor.grad = torch.tensor(gradients[key])
            torch.nn.utils.clip_grad_norm_(tensors.values(), spec.clip)
            theirs.step()
            params, state = ours.step(optimisers.prepared(spec, gradients, params), state, params, jnp.float32(0.01))
        gap = max(np.abs(params[key] - tensors[key].detach().numpy()).max() for key in params)
        yield f"{name} with decay and clipping: weights after 100 steps", gap, 1e-4


def cosine() -> Findings:
    spec, steps, peer = ScheduleSpec(schedule="cosine", epochs=10, warmup=2, lr=1), 50, torch.optim.lr_scheduler
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=1.0)
    parts = [peer.LinearLR(optimizer, 1 / 101, total_iters=100), peer.CosineAnnealingLR(optimizer, 400)]
    scheduler, theirs = peer.SequentialLR(optimizer, parts, [100]), []
    for _ in range(spec.epochs * steps):
        theirs += scheduler.get_last_lr()
        optimizer.step()
        scheduler.step()
    ours = np.concatenate([schedules.rates(spec, schedules.Plateau(1), epoch, steps) for epoch in range(spec.epochs)])
    yield "warm-up and cosine decay: 500 rates", np.abs(ours - theirs).max(), 1e-6


def operations(photos: np.ndarray) -> Findings:
    """A pixel that falls midway between two sources may take either, so a few differ by more than rounding."""
    space = transforms.RandAugment()._augmentation_space(randaugment.GREATEST + 1, photos.shape[1:3])
    assert list(space) == list(randaugment.OPERATIONS)
    tensor, nearest = torch.tensor(photos).permute(0, 3, 1, 2), transforms.InterpolationMode.NEAREST
    for name, (amounts, signed) in space.items():
        shares = []
        for magnitude, sign in ((m, sign) for m in (3, 9, 17, 30) for sign in (1, -1)[: 1 + signed]):
            theirs = _apply_op(tensor, name, sign * float(amounts[magnitude]) if amounts.ndim else 0, nearest, None)
            signs = jnp.full((len(photos), 1, 1, 1), float(sign))
            ours = randaugment.OPERATIONS[name](jnp.asarray(photos), magnitude / randaugment.GREATEST, signs)
            shares.append(np.mean(np.abs(np.asarray(ours, int) - theirs.permute(0, 2, 3, 1).numpy()) > 1))
        yield f"RandAugment's {name}: share of values over one level apart", max(shares), 0.005


def mixtures(photos: np.ndarray) -> Findings:
    images, labels = photos.astype(np.float32) / 255, np.arange(len(photos)) % 5
    for name, cuts in (("Mixup", False), ("CutMix", True)):
        peer, gap = Mixup(float(not cuts), float(cuts), label_smoothing=0, num_classes=5), 0.0
        for kept, centre in ((0.3, (16, 9)), (0.81, (1, 30)), (0.55, (20, 20))):
            with mock.patch.multiple(
                np.random, beta=mock.Mock(return_value=kept), randint=mock.Mock(side_effect=centre)
            ):
                pixels, targets = peer(torch.tensor(images).permute(0, 3, 1, 2), torch.tensor(labels))
            ours = mixing.blended(images, np.eye(5)[labels], jnp.float32(kept), cuts, jnp.array(centre)[:, None])
            gap = max(
                gap, np.abs(ours[0] - pixels.permute(0, 2, 3, 1).numpy()).max(), np.abs(ours[1] - targets.numpy()).max()
            )
        yield f"{name}: pixels and targets from the same draw", gap, 1e-6

    spec, peer = AugmentationSpec(mixup=0.8, cutmix=1.0), Mixup(0.8, 1.0, label_smoothing=0, num_classes=2)
    draw = jax.vmap(lambda key: mixing.mixed(spec, key, jnp.zeros((2, 32, 32, 3)), jnp.eye(2))[1][0, 0])
    theirs = [peer(torch.zeros(2, 3, 32, 32), torch.arange(2))[1][0, 0].item() for _ in range(DRAWS)]
    distance = stats.ks_2samp(draw(jax.random.split(jax.random.key(0), DRAWS)), theirs).statistic
    yield "Mixup with CutMix: distribution of the share kept", distance, SAME_DISTRIBUTION


def erasing() -> Findings:
    ours = np.asarray(mixing.erased(jax.random.key(0), jnp.ones((DRAWS, 32, 32, 3)), 0.75, (0, 0, 0))[..., 0] == 0)
    peer = transforms.RandomErasing(0.75)
    theirs = np.stack([peer(torch.ones(1, 32, 32))[0].numpy() == 0 for _ in range(DRAWS)])
    measures = {"area": lambda x: x.sum((1, 2)), "height": lambda x: x.any(2).sum(1)}
    for name, measure in (measures | {"left edge": lambda x: x.any(1).argmax(1)}).items():
        distance = stats.ks_2samp(measure(ours), measure(theirs)).statistic
        yield f"random erasing: distribution of the box's {name}", distance, SAME_DISTRIBUTION


def main() -> None:
    files = sorted(Path(sys.argv[1]).rglob("*.jpg"))
    photos = np.stack([Image.open(file).convert("RGB").resize((32, 32)) for file in files[:: len(files) // 16][:16]])
    torch.manual_seed(0)
    np.random.seed(0)
    findings = [*updates(), *cosine(), *operations(photos), *mixtures(photos), *erasing()]
    for name, gap, limit in findings:
        print(f"{name:70}{gap:9.2g}{'' if gap <= limit else f'  exceeds {limit:.2g}'}")
    sys.exit(any(not gap <= limit for _, gap, limit in findings))


if __name__ == "__main__":
    main()
