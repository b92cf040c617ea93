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
    likely: np.ndarray
    """Shared by what probably are copies, such as frames and crops."""
    duplicates: np.ndarray
    """Shared by what is surely one picture."""
    in_series: np.ndarray
    reach: np.ndarray
    """A new image that is nearer than this many `UNIT`s is a copy."""


def find(signatures: np.ndarray, links: neighbours.Links, labels: np.ndarray) -> Copies:
    """Judge `links` in the light of the classes, which `labels` number."""
    same = first_alike(signing.digests(signatures))
    count, distinct = len(same), same == np.arange(len(same))
    first, second, distance, turned = links
    class_sizes = np.bincount(labels)[labels]

    def chained(pairs: np.ndarray) -> np.ndarray:
        return components(count, first[pairs], second[pairs])[same]

    def size(chain: np.ndarray) -> np.ndarray:
        return np.bincount(chain[distinct], minlength=count)[chain]

    def spread(members: np.ndarray) -> np.ndarray:
        """What holds for most of a class is taken to hold for its outliers too."""
        return np.asarray(members | (2 * np.bincount(labels, members)[labels] > class_sizes))

    chains = [chained(distance <= step) for step in STEPS]
    series = [_is_series(chain, labels, distinct) for chain in chains]
    # The widest step also chains plain scenes, such as seas and skies. They call for care only at the larger distances.
    in_series, crowded = spread(np.any(series[:-1], axis=0)), spread(np.any(series, axis=0))

    groups = same.copy()
    for chain, wider, wide_series in zip(chains, chains[2:], series[2:], strict=False):
        apart = ~wide_series & (size(wider) <= 2 * size(chain) + 2)
        # Within a series, a large group is more likely a part of it than a video, and would upset the proportions.
        small = size(chain) <= np.maximum(0.15 * class_sizes, 2)
        taken = np.bincount(chain, in_series & ~(apart & small), count)[chain] == 0
        groups[taken] = chain[taken]
    # An arrow and its mirror image under another label are two pictures.
    sure = (distance <= CLOSE) & ~(in_series[first] | in_series[second]) & (~turned | (labels[first] == labels[second]))
    duplicates = chained(sure)

    # A new image comes as near as those of its class come to each other, and a copy much nearer.
    nearest = np.full(count, STEPS[-1])
    np.minimum.at(nearest, np.concatenate([first, second]), np.tile(distance, 2))
    reach = _lower_decile(nearest[same], 2 * labels + in_series) / 2
    reach = np.where(in_series, reach, np.where((size(groups) > FEW) & ~crowded, LOOSE, reach.clip(LOOSE / 2)))
    likely = np.where(np.bincount(groups, crowded, count)[groups] > 0, duplicates, groups)
    return Copies(groups, likely, duplicates, in_series, np.rint(reach / UNIT).astype(np.uint8))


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


def _lower_decile(values: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """For each row, of the values that share its key."""
    _, inverse, counts = np.unique(keys, return_inverse=True, return_counts=True)
    return np.asarray(values[np.lexsort((values, keys))][counts.cumsum() - counts + counts // 10][inverse])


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
