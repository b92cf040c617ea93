"""What quantisation takes and what it reports. Neither needs the extra "onnx"."""

from dataclasses import dataclass

import numpy as np

from nmax.system.errors import require


@dataclass(frozen=True)
class Samples:
    """Stored uint8 pixels, of shape (n, side, side, 3)."""

    train: np.ndarray
    val: np.ndarray

    def __post_init__(self) -> None:
        require(
            len(self.train) >= 2 and len(self.val),
            f"--quantize needs two training images to calibrate on and a validation split to check on, and has "
            f"{len(self.train):,} and {len(self.val):,} images. Train with a validation split, or export without it.",
        )


@dataclass(frozen=True)
class Report:
    """`equal` of the `count` validation images got the float model's answer. The seconds are for one image."""

    scheme: str
    equal: int
    count: int
    size: int
    float_size: int
    seconds: float
    float_seconds: float

    @property
    def agreement(self) -> float:
        return self.equal / self.count

    def text(self) -> str:
        return (
            f"With int8 {self.scheme}: {self.size / 1e6:.2f} MB (float: {self.float_size / 1e6:.2f} MB), "
            f"{self.seconds * 1e3:.2f} ms an image (float: {self.float_seconds * 1e3:.2f} ms), and the float model's "
            f"answer for {self.equal:,} of {self.count:,} validation images ({self.agreement:.1%})."
        )
