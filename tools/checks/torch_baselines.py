"""Trains networks whose results are far from their papers', in PyTorch and with none of nmax's code.

    python tools/checks/torch_baselines.py cnn-a cifar-10-batches-bin --epochs 12
    python tools/checks/torch_baselines.py sarraf3 dogs_vs_cats/training_set --epochs 30
    python tools/checks/torch_baselines.py nmafnet-17m cifar-10-batches-bin --epochs 10

A fault in nmax's reading, layers or loop would show as a gap between these curves and those of its own runs. A tenth
of the images is held out, by a draw of its own. It needs torch, NumPy and Pillow.
"""

import argparse
from functools import partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import nn
from torch_nmafnet import nmafnet


def cifar10(folder: Path) -> tuple[np.ndarray, np.ndarray]:
    rows = np.concatenate([np.fromfile(file, np.uint8).reshape(-1, 3073) for file in sorted(folder.glob("data_*.bin"))])
    return rows[:, 1:].reshape(-1, 3, 32, 32), rows[:, 0]


def cats_and_dogs(folder: Path) -> tuple[np.ndarray, np.ndarray]:
    files = sorted(folder.rglob("*.jpg"))
    images = [Image.open(file).convert("L").resize((32, 32), Image.Resampling.BILINEAR) for file in files]
    return np.stack(images)[:, None], np.array([file.name.startswith("dog") for file in files])


def network(
    channels: int, act: type[nn.Module], pool: int, dense: list[int], dropout: float, classes: int
) -> nn.Module:
    layers, features = [], 128 * 4 * 4
    for width in (32, 64, 128):
        layers += [nn.Conv2d(channels, width, 3, padding=1), act(), nn.MaxPool2d(pool, 2, ceil_mode=True)]
        channels = width
    layers.append(nn.Flatten())
    for width in dense:
        layers += [nn.Linear(features, width), act()]
        features = width
    model = nn.Sequential(*layers, nn.Dropout(dropout), nn.Linear(features, classes))
    for parameter in model.parameters():
        (nn.init.xavier_uniform_ if parameter.ndim > 1 else nn.init.zeros_)(parameter)
    return model


def flip_and_shift(images: torch.Tensor) -> torch.Tensor:
    """Up to 3 pixels each way, with the edge repeated."""
    padded, corners = nn.functional.pad(images, (3, 3, 3, 3), "replicate"), torch.randint(7, (len(images), 2)).tolist()
    crops = torch.stack([image[:, y : y + 32, x : x + 32] for image, (y, x) in zip(padded, corners, strict=True)])
    return torch.where(torch.rand(len(images), 1, 1, 1) < 0.5, crops.flip(3), crops)


CASES = {  # The reader, the network, the augmentation, the rate and the batch size.
    "cnn-a": (cifar10, partial(network, 3, nn.LeakyReLU, 3, [128, 64], 0.0, 10), nn.Identity(), 1e-4, 32),
    "sarraf3": (cats_and_dogs, partial(network, 1, nn.ReLU, 2, [1024], 0.2, 2), nn.Identity(), 1e-3, 64),
    "nmafnet-17m": (cifar10, nmafnet, flip_and_shift, 1e-3, 64),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", choices=CASES)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--epochs", type=int, required=True)
    options = parser.parse_args()
    read, build, augment, rate, batch = CASES[options.model]
    torch.manual_seed(0)
    images, labels = map(torch.tensor, read(options.folder))
    model = build().to(memory_format=torch.channels_last)
    val, train = torch.randperm(len(labels)).tensor_split([len(labels) // 10])
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.Adam(trained, rate, eps=1e-7, fused=True)
    print(f"{sum(parameter.numel() for parameter in trained):,} parameters")

    def accuracy(rows: torch.Tensor, learn: bool) -> float:
        right = 0
        for part in rows.split(batch):
            inputs = augment(images[part] / 255) if learn else images[part] / 255
            with torch.set_grad_enabled(learn), torch.autocast("cpu", torch.bfloat16):
                logits = model.train(learn)(inputs).float()
            if learn:
                optimizer.zero_grad()
                nn.functional.cross_entropy(logits, labels[part].long()).backward()
                optimizer.step()
            right += (logits.argmax(1) == labels[part]).sum().item()
        return right / len(rows)

    for epoch in range(1, options.epochs + 1):
        seen = accuracy(train[torch.randperm(len(train))], learn=True)
        print(f"Epoch {epoch}: training {seen:.1%}, validation {accuracy(val, learn=False):.1%}", flush=True)


if __name__ == "__main__":
    main()
