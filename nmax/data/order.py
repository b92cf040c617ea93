"""Which images each step of an epoch gets, and which of them are mirrored. It follows from the seed and the epoch."""

import numpy as np

from nmax.config.specs import OrderSpec


def steps_per_epoch(count: int, batch_size: int) -> int:
    return -(-count // batch_size)


def epoch_order(labels: np.ndarray, epoch: int, spec: OrderSpec) -> tuple[np.ndarray, np.ndarray]:
    """Places in `labels` and whether to mirror them, each of shape (steps, batch).

    The last batch is filled with images from the epoch's start, so that no padding reaches BatchNorm.
    """
    count, random = len(labels), np.random.default_rng([spec.seed, 1, epoch])
    order = random.permutation(count)
    if spec.balance:
        classes = [order[labels[order] == label] for label in np.unique(labels)]
        share = -(-count // len(classes))
        order = random.permutation(np.concatenate([np.resize(places, share) for places in classes]))
    order = np.resize(order, (steps_per_epoch(count, spec.batch_size), spec.batch_size))
    if spec.flip == "alternate":  # Any two epochs in a row show both sides of every image.
        return order, (np.random.default_rng([spec.seed, 0]).integers(2, size=count)[order] + epoch) % 2 == 1
    return order, random.random(order.shape) < (0.5 if spec.flip == "random" else 0)
