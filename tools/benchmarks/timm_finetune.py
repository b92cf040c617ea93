"""Fine-tunes timm's model on the split of an nmax run, for a time to accuracy beside that run's.

    /path/to/python/with/timm tools/benchmarks/timm_finetune.py RUN

It gets the run's model, size, frozen layers, rates, schedule and augmentation, with channels last, bfloat16 and fused
Adam. The clock starts at the command, as nmax's does.
"""

import time

STARTED = time.monotonic()

import argparse
import csv
import json
from pathlib import Path

import timm
import torch
from PIL import Image
from torchvision import transforms


class Photos(torch.utils.data.Dataset):
    def __init__(self, rows: list[dict[str, str]], names: list[str], transform: transforms.Compose) -> None:
        self.rows, self.names, self.transform = rows, names, transform

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, i: int) -> tuple[torch.Tensor, int]:
        return self.transform(Image.open(self.rows[i]["path"]).convert("RGB")), self.names.index(self.rows[i]["label"])


def frozen_layers(model: torch.nn.Module, share: float) -> list[torch.nn.Module]:
    layers = [layer for layer in model.modules() if isinstance(layer, torch.nn.Conv2d | torch.nn.BatchNorm2d)]
    return layers[: 2 * round(share * len(layers) / 2)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run", type=Path)
    run = parser.parse_args().run
    config, rows = json.loads((run / "config.json").read_text()), list(csv.DictReader((run / "splits.csv").open()))
    torch.manual_seed(config["seed"])
    model = timm.create_model(f"{config['model']}.a1_in1k", pretrained=True, num_classes=len(config["class_names"]))
    model.to(memory_format=torch.channels_last)
    frozen = [layer.requires_grad_(False) for layer in frozen_layers(model, config["freeze"])]
    head = [torch.nn.init.zeros_(parameter) for parameter in model.get_classifier().parameters()]
    body = [p for p in model.parameters() if p.requires_grad and all(p is not other for other in head)]
    groups = [{"params": [p], "lr": config["lr"] * (p.std().item() / 0.025 if p.ndim > 1 else 1)} for p in body]
    optimizer = torch.optim.Adam([*groups, {"params": head, "lr": 10 * config["lr"]}], fused=True)

    def loader(split: str) -> torch.utils.data.DataLoader:
        options = {"scale": (config["min_area"], 1), "color_jitter": 0, "interpolation": config["kernel"]}
        options["hflip"] = 0.5 * (config["flip"] != "none")
        transform = timm.data.create_transform(config["size"], split == "train", crop_pct=config["crop"], **options)
        photos = Photos([row for row in rows if row["split"] == split], config["class_names"], transform)
        return torch.utils.data.DataLoader(photos, config["batch_size"], split == "train")

    def logits(images: torch.Tensor) -> torch.Tensor:
        with torch.autocast("cpu", torch.bfloat16):
            return model(images.to(memory_format=torch.channels_last)).float()

    @torch.no_grad()
    def accuracy(split: str) -> float:
        model.eval()
        return torch.cat([logits(images).argmax(1) == labels for images, labels in loader(split)]).float().mean().item()

    total = config["epochs"] * len(loader("train"))
    warm_up, best = min(40, total // 10), (0.0, {})
    rates = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda i: min((i + 1) / (warm_up + 1), (total - i) / (total - warm_up))
    )
    for epoch in range(1, config["epochs"] + 1):
        model.train()
        for layer in frozen:
            layer.eval()
        for images, labels in loader("train"):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(
                logits(images), labels, label_smoothing=config["label_smoothing"]
            ).backward()
            optimizer.step()
            rates.step()
        if (score := accuracy("val")) >= best[0]:
            best = score, {name: value.clone() for name, value in model.state_dict().items()}
        print(f"Epoch {epoch}: validation {score:.2%} at {time.monotonic() - STARTED:.0f} s", flush=True)
    model.load_state_dict(best[1])
    print(f"Test accuracy {accuracy('test'):.2%} at {time.monotonic() - STARTED:.0f} s")


if __name__ == "__main__":
    main()
