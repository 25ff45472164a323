"""Gather like nodes into cells at random, so that one QAOA variable can move many of them."""

import math

import numpy as np

from qnn.clustering.kernels import kernel, squared_distance

# More landmarks than this are placed in two stages, which takes √count passes over the points.
_ONE_STAGE = 64


def point_cells(
    points: np.ndarray, weights: np.ndarray, count: int, rng: np.random.Generator
) -> np.ndarray:
    """The cells around at most `count` landmarks, each drawn far from the earlier ones."""
    if count <= _ONE_STAGE:
        return _around_landmarks(points, weights, rng.random(count), False)[0]
    draws = rng.random(math.isqrt(count))
    regions, gaps = _around_landmarks(points, weights, draws, False)
    spreads = np.bincount(regions, weights * gaps)
    shares = 1 + ((count - len(spreads)) * spreads / (spreads.sum() or 1)).astype(int)
    cells, used = np.empty_like(regions), 0
    for region, share in enumerate(shares):
        members = np.flatnonzero(regions == region)
        inner = _around_landmarks(points[members], weights[members], rng.random(share), False)[0]
        cells[members] = used + inner
        used += inner.max() + 1
    return cells


def matrix_cells(
    matrix: np.ndarray, weights: np.ndarray, count: int, rng: np.random.Generator
) -> np.ndarray:
    """As `point_cells`, for a matrix whose entries sum the distances between two nodes' points."""
    return _around_landmarks(matrix, weights, rng.random(count), True)[0]


def graph_cells(
    size: int,
    heads: np.ndarray,
    tails: np.ndarray,
    entries: np.ndarray,
    count: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """Contract the strongest ties, level by level, until at most `count` cells are left.

    A negative entry ties its two nodes. A positive one parts them, and so ties each node's
    neighbours to one another.
    """
    ties = -entries
    parted = np.flatnonzero((ties < 0) & (heads != tails))
    parted = parted[np.argsort(heads[parted] + rng.random(len(parted)))]
    follows = heads[parted[1:]] == heads[parted[:-1]]
    first, second, tied = parted[:-1][follows], parted[1:][follows], (ties > 0) & (heads <= tails)
    heads, tails = np.r_[heads[tied], tails[first]], np.r_[tails[tied], tails[second]]
    ties = np.r_[ties[tied], -np.maximum(ties[first], ties[second])]
    volumes: np.ndarray = np.bincount(heads, ties, size) + np.bincount(tails, ties, size)
    cells = np.arange(size)
    while size > count:
        apart = heads != tails
        if not apart.any():
            # No ties are left: the lightest cells are dealt out among the others.
            return (np.argsort(np.argsort(-volumes, kind="stable")) % count)[cells]
        keys = np.minimum(heads, tails) * size + np.maximum(heads, tails)
        keys, places = np.unique(keys[apart], return_inverse=True)
        (heads, tails), ties = np.divmod(keys, size), np.bincount(places, ties[apart])
        strengths = ties / volumes[heads] / volumes[tails] * (1 + rng.random(len(ties)))
        order = np.argsort(-strengths)
        merged = _contract(heads[order], tails[order], size, max(count, size * 3 // 5))
        cells, heads, tails = merged[cells], merged[heads], merged[tails]
        volumes = np.bincount(merged, volumes)
        size = len(volumes)
    return cells


@kernel
def _around_landmarks(
    data: np.ndarray, weights: np.ndarray, draws: np.ndarray, pairwise: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Each node's nearest landmark, and its gap to it. `data` holds points or `pairwise` sums."""
    size = len(data)
    cells, gaps, odds = np.zeros(size, dtype=np.int64), np.full(size, np.inf), weights.copy()
    inner = np.zeros(size)
    for i in range(size if pairwise else 0):
        inner[i] = data[i, i] / weights[i] ** 2 / 2
    for cell in range(len(draws)):
        mark, left = -1, draws[cell] * odds.sum()
        for i in range(size):
            if odds[i] > 0 and left >= 0:
                mark, left = i, left - odds[i]
        if mark < 0:
            break
        for i in range(size):
            if pairwise:
                gap = max(data[mark, i] / (weights[i] * weights[mark]) - inner[i] - inner[mark], 0)
            else:
                gap = squared_distance(data, i, data, mark)
            if i == mark:
                gap = 0.0
            if gap < gaps[i]:
                cells[i], gaps[i] = cell, gap
            odds[i] = weights[i] * gaps[i]
    return cells, gaps


@kernel
def _contract(heads: np.ndarray, tails: np.ndarray, size: int, target: int) -> np.ndarray:
    """Join the ends of each edge in turn, unless both are taken, until `target` cells are left."""
    cells = np.full(size, -1)
    used, left = 0, size
    for edge in range(len(heads)):
        head, tail = heads[edge], tails[edge]
        if left == target:
            break
        if min(cells[head], cells[tail]) < 0:
            cell = max(cells[head], cells[tail])
            if cell < 0:
                cell, used = used, used + 1
            cells[head] = cells[tail] = cell
            left -= 1
    for node in range(size):
        if cells[node] < 0:
            cells[node], used = used, used + 1
    return cells
