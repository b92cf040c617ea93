"""Compares the features and logits of ported weights with timm's own, in float32, on real photos.

    python tools/checks/pretrained.py PHOTOS --peer-python /path/to/python/with/timm

A model whose weights the hub does not give is checked with timm's randomly initialised ones, and marked so.
"""

import argparse
import functools
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from nmax import UserError, models
from nmax.data.images.framing import Framing
from nmax.data.unlabelled import read
from nmax.models import cost, pretrained
from nmax.system import devices

TOLERANCE = 1e-3
IN_TIMM = """
import sys, numpy, timm, torch
from safetensors.torch import save_file
name, folder, trained = sys.argv[1:]
torch.manual_seed(0)
images = torch.from_numpy(numpy.load(folder + "/images.npy")).permute(0, 3, 1, 2)
sized = {"img_size": images.shape[-1]} if name.startswith("vit") else {}
model = timm.create_model(name, pretrained=bool(trained), **sized)
with torch.no_grad():
    for layer in [] if trained else model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):  # Fresh ones are zero or neutral, and would hide a mistake.
            layer.weight.uniform_(0.1, 0.3), layer.bias.uniform_(-0.2, 0.2)
            layer.momentum = 0.5
    if not trained:
        model.train()(images)
        save_file(model.state_dict(), folder + "/weights.safetensors")
    maps = model.eval().forward_features(images)
    results = {"features": model.forward_head(maps, pre_logits=True).flatten(1)}
    results |= {"logits": model.forward_head(maps)} if model.num_classes else {}
    numpy.savez(folder + "/results.npz", **{name: value.numpy() for name, value in results.items()})
config = model.pretrained_cfg
print((config["crop_pct"], config["interpolation"], tuple(config["mean"]), tuple(config["std"])))
"""


def check(name: str, size: int, photos: list[Path], python: str, folder: Path) -> float:
    source = pretrained.SOURCES[name]
    pixels = np.stack([image for _, image in read(photos, Framing(size, "crop", source.kernel), False)])
    np.save(folder / "images.npy", images := ((pixels / 255 - source.mean) / source.std).astype(np.float32))
    try:
        tensors = pretrained.read(name)
    except UserError:
        tensors = None
    arguments = [source.repository.removeprefix("timm/"), folder, "trained" if tensors else ""]
    stated = subprocess.run([python, "-c", IN_TIMM, *arguments], check=True, capture_output=True, text=True).stdout
    if stated.strip() != str((source.crop, source.kernel, source.mean, source.std)):
        sys.exit(f"{name}: timm's preprocessing is {stated}")

    model, expected = models.create(name, 1000), np.load(folder / "results.npz")
    weights = tensors or pretrained.read(name, str(folder / "weights.safetensors"))
    variables = pretrained.port(name, weights, cost.shapes(model, size), head="logits" in expected)
    errors = {}
    for kind, values in expected.items():
        forward = functools.partial(model.apply, method="features" if kind == "features" else None)
        known = variables if kind == "logits" else variables | {"params": {"backbone": variables["params"]["backbone"]}}
        errors[kind] = float(np.abs(devices.jit(forward, devices.mesh())(known, images) - values).max())
    found = (f"{kind} off by {error:.1e} in a span of {np.ptp(expected[kind]):.1f}" for kind, error in errors.items())
    print(f"{name:17}{'hub' if tensors else 'random':8}{'; '.join(found)}", flush=True)
    return max(errors.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("photos", type=Path, help="a folder of JPEG files")
    parser.add_argument("--peer-python", default=sys.executable)
    parser.add_argument(
        "--models", nargs="+", default=list(pretrained.SOURCES), choices=pretrained.SOURCES, metavar="NAME"
    )
    parser.add_argument("--size", type=int, help="the input's side, instead of each model's usual one")
    options = parser.parse_args()
    photos = sorted(options.photos.rglob("*.jpg"))
    with tempfile.TemporaryDirectory() as folder:
        chosen = photos[:: max(1, len(photos) // 4)][:4]
        errors = [
            check(name, options.size or models.MODELS[name].size, chosen, options.peer_python, Path(folder))
            for name in options.models
        ]
    sys.exit(0 if max(errors) <= TOLERANCE else f"A model is off by more than {TOLERANCE}.")


if __name__ == "__main__":
    main()
