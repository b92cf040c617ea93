"""Images and labels that are already in memory."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from nmax.data.listing import SPLITS, Item, Listing, spelled, split_named
from nmax.system.errors import require

Labelled = tuple[Any, Any]
"""Images, as one array or a sequence of arrays, and a label for each."""


def as_pixels(images: Any) -> np.ndarray:
    """A batch of images as uint8 or uint16, in RGB or RGBA. Floats lie in [0, 1], and other numbers in [0, 255]."""
    shapes = {np.shape(image) for image in images} if isinstance(images, list | tuple) else {()}
    require(len(shapes) == 1, "The images differ in shape, or there are none. Give arrays of one shape, or files.")
    array = np.asarray(images)
    array = array[..., None] if array.ndim == 3 else array
    require(
        array.ndim == 4 and array.shape[-1] in (1, 3, 4) and array.size and array.dtype.kind in "buif",
        f"Images must be numbers of shape (count, height, width) or (count, height, width, 1, 3 or 4), "
        f"not {array.dtype} of shape {array.shape}. Move the channels last, and keep 1 or 3 bands.",
    )
    if array.dtype not in (np.uint8, np.uint16):
        white = {"b": 1, "f": 1}.get(array.dtype.kind, 255)
        require(
            array.min() >= 0 and array.max() <= white,
            f"Pixels of type {array.dtype} must lie in [0, {white}], not [{array.min():g}, {array.max():g}]. "
            "Give them unnormalised, as uint8, as uint16 or as floats in [0, 1].",
        )
        array = np.rint(array * np.float32(255 / white)).astype(np.uint8)
    return np.broadcast_to(array, (*array.shape[:3], max(3, array.shape[-1])))


def read(data: Labelled | Mapping[str, Labelled], class_names: Sequence[str] | None = None) -> Listing:
    """List `(images, labels)`, or a mapping from splits to such pairs. Labels are names, or index `class_names`."""
    items, blocks = [], []
    for name, pair in (data if isinstance(data, Mapping) else {"train": data}).items():
        split = split_named(name)
        require(split in SPLITS, f"{name!r} is no split. Use the keys {', '.join(SPLITS)}.")
        require(
            isinstance(pair, tuple | list) and len(pair) == 2,
            "Give the data as a path, as (images, labels), or as a dict of such pairs by split.",
        )
        blocks.append(as_pixels(pair[0]))
        labels = _names(pair[1], len(blocks[-1]), class_names)
        items += [Item(f"{split}/{i}", label, str(split)) for i, label in enumerate(labels)]
    kinds = {(block.shape[1:], block.dtype) for block in blocks}
    require(len(kinds) == 1, "The splits' images differ in shape or in depth. Make them alike.")
    pixels = blocks[0] if len(blocks) == 1 else np.concatenate(blocks)
    reading = f"Labels{' and splits' if len(blocks) > 1 else ''} as they come with the images."
    return Listing("", "", items, pixels, list(class_names) if class_names else None, reading)


def _names(labels: Any, count: int, class_names: Sequence[str] | None) -> list[str]:
    array = np.asarray(labels)
    array = array[:, 0] if array.shape == (count, 1) else array
    require(
        array.shape == (count,),
        f"There are {count} images, but the labels have shape {array.shape}. Give one label each, not one-hot rows.",
    )
    if array.dtype.kind == "f":
        require(np.isfinite(array).all() and not (array % 1).any(), "Labels must be names or whole numbers.")
        array = array.astype(int)
    if class_names is None:
        require(all(label is not None and label == label for label in array.tolist()), "Every image needs a label.")
        return [spelled(str(label)) for label in array.tolist()]
    require(0 <= array.min() <= array.max() < len(class_names), f"Labels must lie in [0, {len(class_names) - 1}].")
    return [class_names[label] for label in array.tolist()]
