"""Finds the pairs of signatures that are worth comparing, in time that is near linear however alike they are.

Random halvings put similar pictures, turned in any way, into the same small leaf. Only a leaf is searched in full.
"""

import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from nmax.data.images import signatures as signing

LEAF, TREES, LEAVES_AT_ONCE = 128, 8, 64
FAR = 0.75
"""No alignment makes copies of two pictures whose outlines differ by more."""


class Links(NamedTuple):
    """Pairs of rows, how much they differ, and whether one had to be mirrored or turned."""

    first: np.ndarray
    second: np.ndarray
    distance: np.ndarray
    turned: np.ndarray


def links(signatures: np.ndarray, known: np.ndarray | None = None) -> Links:
    """Enough pairs to chain each picture to those like it. With the mask `known`, each other row's nearest of those."""
    digests = signing.digests(signatures)
    usable = np.flatnonzero(~signing.is_flat(signatures))
    rows = usable[np.unique(digests[usable], return_index=True)[1]] if known is None else usable
    codes = [np.zeros(0, int)]
    if len(rows) > 1:
        chunks = np.array_split(rows, len(rows) // signing.CHUNK + 1)
        outlines = np.concatenate([signing.normalised(signatures[chunk])[0] @ _basis() for chunk in chunks])
        for leaves in _leaves(outlines):
            gaps = _gaps(outlines[leaves])
            partners = _spanning(gaps) if known is None else _nearest(gaps, known[rows[leaves]])
            near = np.take_along_axis(gaps, partners[..., None], 2)[..., 0] < FAR**2
            pairs = np.sort([leaves[near], np.take_along_axis(leaves, partners, 1)[near]], axis=0)
            codes.append((pairs[0] * len(rows) + pairs[1])[pairs[0] != pairs[1]])
    first, second = np.divmod(np.unique(np.concatenate(codes)), max(len(rows), 1))
    turn = np.zeros(len(first), int)
    for start in range(0, len(first), signing.CHUNK):
        part = slice(start, start + signing.CHUNK)
        turn[part] = np.einsum("nd,ntd->nt", outlines[first[part]], _views(outlines[second[part]])).argmax(1)
    first, second = rows[first], rows[second]
    return Links(first, second, signing.distances(signatures, first, second, turn), turn > 0)


@functools.cache
def _basis() -> np.ndarray:
    """Orthonormal columns that keep a signature's outline: the low frequencies of its grey and of its colours."""

    def waves(side: int, count: int) -> np.ndarray:
        cosines = np.cos(np.pi * np.outer(np.arange(side) + 0.5, np.arange(count)) / side)
        cosines /= np.linalg.norm(cosines, axis=0)
        return np.kron(cosines, cosines)

    grey, tint = waves(signing.SIDE, 6), np.kron(np.eye(2), waves(signing.TINT_SIDE, 2))
    corners = np.zeros((len(grey), tint.shape[1])), np.zeros((len(tint), grey.shape[1]))
    return np.block([[grey, corners[0]], [corners[1], tint]]).astype(np.float32)


@functools.cache
def _turning() -> np.ndarray:
    return np.hstack([_basis()[turn].T @ _basis() for turn in signing.turns()])


def _views(outlines: np.ndarray) -> np.ndarray:
    """Outlines under the eight symmetries, along a new last axis but one."""
    size = outlines.shape[-1]
    return np.reshape(outlines.reshape(-1, size) @ _turning(), (*outlines.shape[:-1], -1, size))


def _leaves(outlines: np.ndarray) -> Iterator[np.ndarray]:
    """Batches of leaves, each a row of places in `outlines`. A few places repeat, to make the leaves equal."""
    count, size = outlines.shape
    depth, random = max(0, math.ceil(math.log2(count / LEAF))), np.random.default_rng(0)
    for _ in range(TREES if depth else 1):
        nodes = np.resize(np.arange(count), (1, -(-count >> depth) << depth))
        for direction in random.standard_normal((depth, size), np.float32):
            key = (_views(direction) @ outlines.T).max(0)  # The same however the picture is turned.
            order = np.argsort(key[nodes], axis=1)
            nodes = np.take_along_axis(nodes, order, 1).reshape(2 * len(nodes), -1)
        yield from np.array_split(nodes, -(-len(nodes) // LEAVES_AT_ONCE))


def _gaps(leaves: np.ndarray) -> np.ndarray:
    """The squared distances within each leaf, under the symmetry that makes each least."""
    views = _views(leaves)
    products = leaves @ leaves.mT
    for turn in range(1, views.shape[2]):
        np.maximum(products, leaves @ views[:, :, turn].mT, out=products)
    lengths = np.square(leaves).sum(2)
    return np.asarray(lengths[:, :, None] + lengths[:, None] - 2 * products)


def _spanning(gaps: np.ndarray) -> np.ndarray:
    """Each place's parent in its leaf's minimum spanning tree, by Prim's method.

    The nearest few would not do: a picture's many versions would fill them, and hide the next frame.
    """
    leaves, newest = np.arange(len(gaps)), np.zeros(len(gaps), int)
    parents, outside = np.zeros(gaps.shape[:2], int), np.ones(gaps.shape[:2], bool)
    best = np.full(gaps.shape[:2], np.inf, np.float32)
    for _ in range(gaps.shape[1] - 1):
        outside[leaves, newest], best[leaves, newest] = False, np.inf
        offered = gaps[leaves, newest]
        closer = outside & (offered < best)
        np.copyto(best, offered, where=closer)
        np.copyto(parents, newest[:, None], where=closer)
        newest = best.argmin(1)
    return parents


def _nearest(gaps: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Each place's nearest known one. A known place, or one with none in its leaf, has itself."""
    nearest = np.where(known[:, None], gaps, np.inf).argmin(2)
    return np.where(known | ~known.any(1, keepdims=True), np.arange(gaps.shape[1]), nearest)
