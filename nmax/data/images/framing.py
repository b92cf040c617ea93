"""The one definition of how a photo becomes a square, for training, prediction and export."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from types import ModuleType
from typing import Any, Self

import numpy as np
from PIL import Image

from nmax.data.images import tones

FILTERS = {"bilinear": Image.Resampling.BILINEAR, "bicubic": Image.Resampling.BICUBIC}


@dataclass(frozen=True)
class Framing:
    """Images are stored `side` pixels square, after a central crop, black padding or stretching, antialiased."""

    side: int
    fit: str = "crop"
    kernel: str = "bilinear"
    windows: tuple[tones.Window, ...] | None = None
    """How values of more than 8 bits are shown. With `None`, as Pillow gives them, scaled from their type's range."""
    ground: int = tones.WHITE
    """The grey behind transparent parts."""

    @classmethod
    def stored_as(cls, record: Mapping[str, Any]) -> Self:
        """The inverse of `asdict`, also through JSON."""
        plain = cls(**record)
        return replace(plain, windows=None if plain.windows is None else tuple(tones.Window(*w) for w in plain.windows))

    def metadata(self) -> dict[str, str]:
        """What the user of an export needs, to turn a file into 8-bit RGB as nmax does."""
        windows = self.windows
        if windows is None:
            windows = (tones.covering("integer", 0, 65535),)
        return {"windows": json.dumps(windows + tones.UNMEASURED), "ground": str(self.ground)}

    def shown(self, samples: tones.Samples) -> Image.Image:
        """Decoded samples in 8-bit RGB."""
        return tones.shown(samples, self.windows, self.ground)

    def spans(self, height: Any, width: Any, xp: ModuleType = np) -> list[tuple[Any, Any, Any, Any]]:
        """For rows and columns: the start and length that are read, then the start and length that they fill.

        `xp` is NumPy, or `jax.numpy` where an exported model works this out for itself.
        """
        spans = []
        for length in (height, width):
            read = xp.minimum(height, width) if self.fit == "crop" else length
            share = self.side * length / xp.maximum(height, width)
            filled = xp.maximum(xp.floor(share + 0.5), 1) if self.fit == "pad" else self.side
            spans.append(((length - read) / 2, read, xp.floor((self.side - filled) / 2), filled))
        return spans

    def apply(self, image: Image.Image) -> np.ndarray:
        """An RGB image as stored pixels."""
        (top, height, y, rows), (left, width, x, columns) = self.spans(image.height, image.width)
        square = Image.new("RGB", (self.side, self.side))
        box = (left, top, left + width, top + height)
        square.paste(image.resize((int(columns), int(rows)), FILTERS[self.kernel], box), (int(x), int(y)))
        return np.asarray(square)

    def shrinkage(self, height: int, width: int) -> float:
        """The least factor by which either side shrinks."""
        return float(min(read / filled for _, read, _, filled in self.spans(height, width)))
