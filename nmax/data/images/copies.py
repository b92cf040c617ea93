"""Tells the copies of an image from a series of different images that look alike.

No distance alone does it: two parts under a fixed camera differ less than a photo and its thumbnail. So near images
are copies only where they stand apart, with few others within twice their distance, and are not the bulk of a class.
"""

from typing import NamedTuple

import numpy as np

from nmax.data.images import neighbours
from nmax.data.images import signatures as signing

LOOSE, CLOSE = 0.16, 0.06
"""Distances, as shares of the contrast: to the next frame or a small crop, and to the same picture saved again."""
STEPS = LOOSE * 2 ** (np.arange(-8, 3) / 2)
"""The distances tried. Each is twice the last but one."""
FEW = 6
"""So few look-alikes are never a series."""
UNIT = LOOSE / 255
"""Of the reach, which a signature holds in a byte."""


class Copies(NamedTuple):
    """For each image. The numbers are the first row of the images that share them."""

    groups: np.ndarray
    """Shared by what may be copies, and so stays in one split."""
    duplicates: np.ndarray
    """Shared by what is surely one picture."""
    in_series: np.ndarray
    reach: np.ndarray
    """A new image that is nearer than this many `UNIT`s is a copy."""


def find(signatures: np.ndarray, links: neighbours.Links, labels: np.ndarray) -> Copies:
    """Judge `links` in the light of the classes, which `labels` number."""
    same = first_alike(signing.digests(signatures))
    count, distinct = len(same), same == np.arange(len(same))
    agree = labels[links.first] == labels[links.second]
    # An arrow and its mirror image under another label are two pictures.
    first, second, distance, _ = (column[agree | ~links.turned] for column in links)
    chains = [components(count, first[distance <= step], second[distance <= step])[same] for step in STEPS]
    sizes = [np.bincount(chain[distinct], minlength=count)[chain] for chain in chains]
    series = [_is_series(chain, labels, distinct) for chain in chains]
    in_series = np.any(series, axis=0)
    # Within a series, a large group would cost its split's proportions and be no more likely a video.
    most = np.where(in_series, np.maximum(0.15 * np.bincount(labels, distinct)[labels], 2), np.inf)

    groups, duplicates, reach = same.copy(), same.copy(), np.zeros(count)
    for i, step in enumerate(STEPS[:-2]):
        apart = ~series[i + 2] & (sizes[i + 2] <= 2 * sizes[i] + 2) & (sizes[i] <= most[chains[i]])
        groups[apart], reach[apart] = chains[i][apart], step
        if step <= CLOSE:
            duplicates[apart & ~in_series] = chains[i][apart & ~in_series]

    # A new image of a series comes as near as its members come to each other. A copy comes much nearer.
    nearest = np.full(count, STEPS[-1])
    np.minimum.at(nearest, np.concatenate([first, second]), np.tile(distance, 2))
    rows = np.flatnonzero(in_series)
    rows = rows[np.lexsort((nearest[same[rows]], labels[rows]))]
    _, starts, counts = np.unique(labels[rows], return_index=True, return_counts=True)
    reach[rows] = nearest[same[rows[starts + counts // 10]]].repeat(counts) / 2
    return Copies(groups, duplicates, in_series, np.rint(reach / UNIT).clip(0, 255).astype(np.uint8))


def seen(
    signatures: np.ndarray, digests: np.ndarray, known_signatures: np.ndarray | None, known_digests: np.ndarray
) -> np.ndarray:
    """Which images are copies of known ones. Without `known_signatures`, only identical files and arrays are found."""
    found = np.isin(digests, known_digests)
    if known_signatures is None:
        return found
    found |= np.isin(signing.digests(signatures), signing.digests(known_signatures))
    rest = np.flatnonzero(~found)
    both = np.concatenate([known_signatures, signatures[rest]])
    known, new, distance, _ = neighbours.links(both, np.arange(len(both)) < len(known_signatures))
    found[rest[new[distance < UNIT * both[known, signing.REACH]] - len(known_signatures)]] = True
    return found


def first_alike(keys: np.ndarray) -> np.ndarray:
    """For each row, the first with the same key."""
    _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
    return first[inverse]


def components(count: int, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """For each row, the first that a chain of pairs joins it to."""
    if (first == second).all():
        return np.arange(count)
    from scipy.sparse import coo_array, csgraph

    graph = coo_array((np.ones(len(first), bool), (first, second)), shape=(count, count))
    return first_alike(csgraph.connected_components(graph, directed=False)[1])


def _is_series(chain: np.ndarray, labels: np.ndarray, distinct: np.ndarray) -> np.ndarray:
    """Whether each image's chain mixes classes, or leaves too little of its class to hold out."""
    classes = int(labels.max()) + 1
    cells, counts = np.unique(chain[distinct] * classes + labels[distinct], return_counts=True)
    owner, label = np.divmod(cells, classes)
    share = counts / np.bincount(label, counts)[label]
    bulk = (counts > FEW) & ((share > 0.7) | (np.bincount(label)[label] < 3))
    size, largest = np.bincount(owner, counts, len(chain)), np.zeros(len(chain), int)
    np.maximum.at(largest, owner, counts)
    mixed = (size > FEW) & (size - largest > 2)
    return np.asarray((mixed | (np.bincount(owner, bulk, len(chain)) > 0))[chain])
