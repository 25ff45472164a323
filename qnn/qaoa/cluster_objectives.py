"""The three clustering costs in one form, on nodes that may each stand for many points."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numba import njit
from scipy import sparse
from scipy.spatial.distance import cdist

from qnn.qaoa import cluster_cells


class Objective(ABC):
    """cost = constant + Σ_c A_cc, where A_cc sums a symmetric matrix A over cluster c's block.

    With `ratio`, each A_cc is divided by its cluster's weight. Labels run from 0 to k − 1, and
    every one of them is in use.

    Attributes:
        weights: The number of points that each node stands for.
        ratio: Whether this is the "variance" cost.
        may_merge: Whether fewer clusters can cost less, as under modularity.
    """

    weights: np.ndarray
    ratio: bool
    may_merge: bool = False

    def __len__(self) -> int:
        return len(self.weights)

    @property
    @abstractmethod
    def diagonal(self) -> np.ndarray:
        """The diagonal of A."""

    @abstractmethod
    def times(self, vectors: np.ndarray) -> np.ndarray:
        """A @ vectors."""

    @abstractmethod
    def part(self, members: np.ndarray) -> Self:
        """The cost of these nodes alone, up to a constant. With `ratio`, its A sums to 0 by row."""

    @abstractmethod
    def merged(self, cells: np.ndarray) -> Self:
        """The same cost with one node for each cell."""

    @abstractmethod
    def cells(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Gather like nodes, at random, into at most `count` cells numbered from 0."""

    def gram(self, rows: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        """VᵀAV, for a V that holds `vectors` in these rows and zeros elsewhere."""
        padded = np.zeros((len(self), vectors.shape[1]))
        padded[rows] = vectors
        return vectors.T @ self.times(padded)[rows]

    def costs(self, labels: np.ndarray) -> np.ndarray:
        """Each cluster's share of the cost."""
        return self._shares(*self._links(labels)[1:])

    def spreads(self, labels: np.ndarray) -> np.ndarray:
        """A guess at how much each cluster would gain from a split."""
        return self.costs(labels)

    def moves(self, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each node, the other cluster that suits it best, and what it alone would gain."""
        links, blocks, sizes = self._links(labels)
        nodes, own, shares = np.arange(len(self)), self.diagonal, self._shares(blocks, sizes)
        joined = self._shares(blocks + 2 * links + own[:, None], sizes + self.weights[:, None])
        joined -= shares
        joined[nodes, labels] = np.inf
        rest = np.maximum(sizes[labels] - self.weights, 1)
        left = self._shares(blocks[labels] - 2 * links[nodes, labels] + own, rest)
        return joined.argmin(axis=1), shares[labels] - left - joined.min(axis=1)

    def merge_losses(self, labels: np.ndarray) -> np.ndarray:
        """What joining each two clusters would add to the cost, of shape (k, k)."""
        links, blocks, sizes = self._links(labels)
        between = totals(links, labels)
        shares = self._shares(blocks, sizes)
        joined = self._shares(blocks + blocks[:, None] + 2 * between, sizes + sizes[:, None])
        return joined - shares - shares[:, None]

    def _links(self, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """A summed over each cluster's columns, then each cluster's A_cc and weight."""
        links = self.times(np.eye(labels.max() + 1)[labels])
        blocks = np.bincount(labels, links[np.arange(len(self)), labels])
        return links, blocks, np.bincount(labels, self.weights)

    def _shares(self, blocks: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        return blocks / sizes if self.ratio else blocks


@dataclass
class Points(Objective):
    """Squared Euclidean distances to cluster means. A = −(wx)(wx)ᵀ is never built."""

    points: np.ndarray
    weights: np.ndarray
    ratio: bool = True

    @cached_property
    def _sums(self) -> np.ndarray:
        return self.points * self.weights[:, None]

    @cached_property
    def diagonal(self) -> np.ndarray:
        return -np.einsum("ij,ij->i", self._sums, self._sums)

    def times(self, vectors: np.ndarray) -> np.ndarray:
        return self._sums @ -(self._sums.T @ vectors)

    def gram(self, rows: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        sums = vectors.T @ self._sums[rows]
        return -sums @ sums.T

    def part(self, members: np.ndarray) -> Self:
        points, weights = self.points[members], self.weights[members]
        points -= weights @ points / weights.sum()
        return replace(self, points=points, weights=weights)

    def merged(self, cells: np.ndarray) -> Self:
        weights = np.bincount(cells, self.weights)
        return replace(self, points=totals(self._sums, cells) / weights[:, None], weights=weights)

    def cells(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return cluster_cells.of_points(self.points, self.weights, count, rng)

    # The next three take differences before squares, so that far clusters cost no digits.

    def costs(self, labels: np.ndarray) -> np.ndarray:
        offsets = self.points - self.merged(labels).points[labels]
        return np.bincount(labels, self.weights * np.einsum("ij,ij->i", offsets, offsets))

    def moves(self, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        means = self.merged(labels)
        return _point_moves(self.points, self.weights, labels, means.points, means.weights)

    def merge_losses(self, labels: np.ndarray) -> np.ndarray:
        means = self.merged(labels)
        squares = cdist(means.points, means.points, "sqeuclidean")
        return squares / (1 / means.weights + 1 / means.weights[:, None])


@dataclass
class Distances(Objective):
    """A dense A: half the distances, or with `ratio` half their squares."""

    matrix: np.ndarray
    weights: np.ndarray
    ratio: bool

    @cached_property
    def diagonal(self) -> np.ndarray:
        return self.matrix.diagonal()

    def times(self, vectors: np.ndarray) -> np.ndarray:
        return self.matrix @ vectors

    def gram(self, rows: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        return vectors.T @ _block(self.matrix, rows) @ vectors

    def part(self, members: np.ndarray) -> Self:
        matrix, weights = _block(self.matrix, members), self.weights[members]
        if self.ratio:
            _centre(matrix, weights)
        return replace(self, matrix=matrix, weights=weights)

    def merged(self, cells: np.ndarray) -> Self:
        matrix = totals(totals(self.matrix, cells).T.copy(), cells)
        return replace(self, matrix=matrix, weights=np.bincount(cells, self.weights))

    def cells(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return cluster_cells.of_distances(self.matrix, self.weights, count, rng)


@dataclass
class Graph(Objective):
    """A = edges + degrees·degreesᵀ, kept sparse. Distances have no second term."""

    edges: sparse.csr_array
    degrees: np.ndarray
    weights: np.ndarray
    may_merge: bool
    volume: float = 1.0
    ratio: bool = False

    @cached_property
    def diagonal(self) -> np.ndarray:
        return self.edges.diagonal() + self.degrees**2

    def times(self, vectors: np.ndarray) -> np.ndarray:
        return self.edges @ vectors + np.multiply.outer(self.degrees, self.degrees @ vectors)

    def part(self, members: np.ndarray) -> Self:
        edges = self.edges[members][:, members]
        degrees, weights = self.degrees[members], self.weights[members]
        return replace(self, edges=edges, degrees=degrees, weights=weights)

    def merged(self, cells: np.ndarray) -> Self:
        degrees, weights = np.bincount(cells, self.degrees), np.bincount(cells, self.weights)
        edges = self.edges.tocoo()
        ends = cells[edges.row], cells[edges.col]
        edges = sparse.csr_array((edges.data, ends), shape=(len(weights), len(weights)))
        return replace(self, edges=edges, degrees=degrees, weights=weights)

    def cells(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return cluster_cells.of_graph(self.edges, count, rng)

    def spreads(self, labels: np.ndarray) -> np.ndarray:
        if self.may_merge:
            return np.bincount(labels, self.degrees) ** 2
        return self.costs(labels)


@njit(cache=True, nogil=True)
def totals(rows: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The sum of the rows that have each label."""
    sums = np.zeros((labels.max() + 1, rows.shape[1]))
    for i in range(len(rows)):
        for j in range(rows.shape[1]):
            sums[labels[i], j] += rows[i, j]
    return sums


@njit(cache=True, nogil=True)
def _block(matrix: np.ndarray, members: np.ndarray) -> np.ndarray:
    block = np.empty((len(members), len(members)))
    for i in range(len(members)):
        row = matrix[members[i]]
        for j in range(len(members)):
            block[i, j] = row[members[j]]
    return block


def _centre(matrix: np.ndarray, weights: np.ndarray) -> None:
    shares, pulls = weights / weights.sum(), matrix.sum(axis=1)
    pulls -= shares * pulls.sum() / 2
    matrix -= np.column_stack([pulls, shares]) @ np.vstack([shares, pulls])


@njit(cache=True, nogil=True)
def _point_moves(
    points: np.ndarray,
    weights: np.ndarray,
    labels: np.ndarray,
    means: np.ndarray,
    sizes: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    targets, gains = np.zeros(len(points), dtype=np.int64), np.empty(len(points))
    for i in range(len(points)):
        weight, least, saved = weights[i], np.inf, 0.0
        for c in range(len(means)):
            square = cluster_cells.squared_distance(points, i, means, c)
            if c == labels[i]:
                saved = square * sizes[c] / max(sizes[c] - weight, 1.0)
            elif square * sizes[c] < least * (sizes[c] + weight):
                targets[i], least = c, square * sizes[c] / (sizes[c] + weight)
        gains[i] = weight * (saved - least)
    return targets, gains
