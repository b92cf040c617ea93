"""Finds the copies of an image, identical or saved again at another size or quality, in linear time."""

import numpy as np

THUMBNAIL = 12
TOLERANCE = 0.04
"""Two thumbnails show one image if they differ by at most this share of their contrast."""
MAX_VERSIONS = 6
"""More look-alikes than this are a series, such as parts under a fixed camera, and not copies."""
BANDS, BITS, NEIGHBOURS = 8, 32, 3
CHUNK = 8192


def groups(keys: list[np.ndarray], thumbnails: np.ndarray | None = None) -> np.ndarray:
    """A number for each image, which it shares with its copies. Images that share any of `keys` are identical."""
    count = len(keys[0])
    same = np.concatenate([np.stack([np.arange(count), _first_alike(key)]) for key in keys], axis=1)
    exact = _components(count, same)
    if thumbnails is None or not count:
        return exact
    distinct = np.unique(exact)
    near = _components(count, np.concatenate([same, distinct[_similar(thumbnails[distinct])]], axis=1))
    versions = np.bincount(near[distinct], minlength=count)
    return np.where(versions[near] <= MAX_VERSIONS, near, exact)


def _first_alike(key: np.ndarray) -> np.ndarray:
    _, first, inverse = np.unique(key, return_index=True, return_inverse=True)
    return first[inverse]


def _components(count: int, pairs: np.ndarray) -> np.ndarray:
    """For each image, the first image that a chain of `pairs` joins it to."""
    if (pairs[0] == pairs[1]).all():
        return np.arange(count)
    from scipy.sparse import coo_array, csgraph

    graph = coo_array((np.ones(pairs.shape[1], bool), tuple(pairs)), shape=(count, count))
    return _first_alike(csgraph.connected_components(graph, directed=False)[1])


def _similar(thumbnails: np.ndarray) -> np.ndarray:
    """Pairs of close thumbnails. Close ones lie on the same side of most random planes, so sorting brings them near."""
    planes = np.random.default_rng(0).standard_normal((thumbnails[0].size, BANDS * BITS), np.float32)
    parts = np.array_split(thumbnails, -(-len(thumbnails) // CHUNK))
    codes = np.concatenate([np.packbits(_centred(part) @ planes > 0, axis=1) for part in parts]).view(np.uint32)
    candidates = []
    for code in codes.T:
        order = np.argsort(code, kind="stable")
        for lag in range(1, NEIGHBOURS + 1):
            pairs = np.stack([order[:-lag], order[lag:]])
            candidates.append(pairs[:, code[pairs[0]] == code[pairs[1]]])
    pairs = np.unique(np.concatenate(candidates, axis=1), axis=1)
    chunks = np.array_split(pairs, pairs.shape[1] // CHUNK + 1, axis=1)
    return np.concatenate([chunk[:, _close(thumbnails[chunk[0]], thumbnails[chunk[1]])] for chunk in chunks], axis=1)


def _centred(thumbnails: np.ndarray) -> np.ndarray:
    values = thumbnails.astype(np.float32)
    return np.reshape(values - values.mean((1, 2), keepdims=True), (len(values), THUMBNAIL**2 * 3))


def _close(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    difference = np.sqrt(np.square(a.astype(np.float32) - b).mean((1, 2, 3)))
    return np.asarray(difference <= TOLERANCE * _centred(a).std(1))
