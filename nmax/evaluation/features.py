"""What a network's head reads of each image, cached by content so that an image goes through a backbone once."""

import contextlib
import functools
import hashlib
import zipfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import jax
import numpy as np

from nmax.data.feed import Feed
from nmax.data.images.cache import Pixels, content_digest
from nmax.evaluation.scorer import Scorer, Variables
from nmax.models import for_inference
from nmax.system import cache, console, devices, storage
from nmax.system.errors import UserError, require

SHARD = 256
"""Features are stored this many images at a time, so a pass that is stopped loses no more."""
PART_VALUES = 1 << 20


def parts(rows: np.ndarray, columns: int) -> list[np.ndarray]:
    """`rows` in pieces that stay small when each row gives this many values."""
    return np.array_split(rows, len(rows) * columns // PART_VALUES + 1)


class Head(NamedTuple):
    kernel: np.ndarray
    bias: np.ndarray

    @classmethod
    def of(cls, variables: Variables) -> Self:
        head = jax.device_get(variables["params"]["head"])
        return cls(head["kernel"], head.get("bias", np.zeros(head["kernel"].shape[1], np.float32)))

    def logits(self, features: np.ndarray) -> Iterator[np.ndarray]:
        return (part @ self.kernel + self.bias[None] for part in parts(features, len(self.bias)))


@dataclass(frozen=True)
class Extractor:
    """`about` stands for all that the features depend on but the weights and the view. Without it, none are cached."""

    scorer: Scorer
    variables: Variables
    about: str | None = None

    def __post_init__(self) -> None:
        require(
            hasattr(self.scorer.model, "features"),
            "This needs the model's features. Give your module a method `features(images, train)` that returns them.",
        )

    def of(self, pixels: Pixels, rows: np.ndarray, ids: np.ndarray | None = None, noise: float = 0.0) -> np.ndarray:
        """A row for each of `rows`. `ids` key the noise."""
        chunks = np.array_split(rows, range(SHARD, len(rows), SHARD))
        keys = np.array([content_digest(image.tobytes()) for chunk in chunks for image in pixels[chunk]], np.uint64)
        keys ^= ids[rows].astype(np.uint64) if noise and ids is not None else np.uint64(0)
        with contextlib.ExitStack() as stack:
            folder = self._folder(stack, noise)
            known = _stored(folder, keys) if folder else {}
            missing = np.array([i for i in np.unique(keys, return_index=True)[1] if keys[i] not in known], int)
            show = stack.enter_context(console.bar("Features", len(missing) or 1))
            for start in range(0, len(missing), SHARD):
                places = missing[start : start + SHARD]
                values = np.concatenate(list(self.compute(pixels, rows[places], ids, noise)))
                known |= dict(zip(keys[places].tolist(), values, strict=True))
                if folder:
                    file = folder / f"{storage.digest(keys[places].tobytes())}.npz"
                    storage.write(file, storage.as_npz(keys=keys[places], features=values))
                show(start + len(places), f"{start + len(places):,} of {len(missing):,} images")
        return np.stack([known[key] for key in keys.tolist()])

    def compute(self, pixels: Pixels, rows: np.ndarray, ids: np.ndarray | None, noise: float) -> Iterator[np.ndarray]:
        feed = Feed(pixels, devices.mesh(local=True))
        return replace(self.scorer, method="features").batches(self._placed, feed, rows, ids, noise)

    @functools.cached_property
    def _placed(self) -> Any:
        return jax.device_put(
            for_inference(self.scorer.model, self.variables), devices.replicated(devices.mesh(local=True))
        )

    @functools.cached_property
    def _checksum(self) -> str:
        total = hashlib.sha256()
        for leaf in jax.tree.leaves({name: _backbone(tree) for name, tree in self.variables.items()}):
            total.update(np.ravel(leaf).view(np.uint8).data)
        return total.hexdigest()

    def _folder(self, stack: contextlib.ExitStack, noise: float) -> Path | None:
        with contextlib.suppress(UserError, OSError):  # With nowhere to write, nothing is kept.
            if self.about:
                view = replace(self.scorer.view, framing=None)  # type: ignore[arg-type]
                name = storage.digest(self.about, view, self._checksum, noise)
                (folder := stack.enter_context(cache.entry("features", name))).mkdir(exist_ok=True)
                return folder
        return None


def _backbone(tree: Mapping[str, Any]) -> Any:
    return {name: part for name, part in tree.items() if name != "head"}


def _stored(folder: Path, wanted: np.ndarray) -> dict[int, np.ndarray]:
    known: dict[int, np.ndarray] = {}
    keys = set(wanted.tolist())
    for file in folder.glob("*.npz"):
        try:
            with file.open("rb") as opened, np.load(opened) as shard:
                if not keys.isdisjoint(held := shard["keys"].tolist()):
                    known |= dict(zip(held, shard["features"], strict=True))
        except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile):
            file.unlink()
    return known
