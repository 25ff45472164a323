"""The three clustering costs in one form, on nodes that may each stand for many points."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist

from qnn.clustering import kernels
from qnn.clustering.cells import graph_cells, matrix_cells, point_cells


class Criterion(ABC):
    """The cost that a clustering minimises, and what the search needs to know of it.

    It is a constant plus Σ_c A_cc, where A_cc sums a symmetric matrix A over cluster c's block.
    Labels run from 0 to k − 1, and every one of them is in use.

    Attributes:
        weights: The weight of the points that each node stands for, which is at least 1.
        ratio: Whether each A_cc is divided by its cluster's weight, as for the "variance".
        may_merge: Whether fewer clusters can cost less, as under modularity.
        coarsening: The least share of the nodes that one step to cells should keep.
    """

    weights: np.ndarray
    ratio: bool
    may_merge: bool = False
    coarsening: ClassVar[float] = 0.0

    def __len__(self) -> int:
        return len(self.weights)

    @property
    @abstractmethod
    def diagonal(self) -> np.ndarray:
        """The diagonal of A."""

    @abstractmethod
    def times(self, vector: np.ndarray) -> np.ndarray:
        """A @ vector."""

    @abstractmethod
    def gram(self, rows: np.ndarray, groups: np.ndarray, signs: np.ndarray) -> np.ndarray:
        """VᵀAV, where V[rows, groups] = signs and V is 0 elsewhere."""

    @abstractmethod
    def part(self, members: np.ndarray) -> Self:
        """The cost of these nodes alone, up to a constant. With `ratio`, its A sums to 0 by row."""

    @abstractmethod
    def merged(self, cells: np.ndarray) -> Self:
        """The same cost, up to a constant, with one node for each cell."""

    @abstractmethod
    def cells(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Gather like nodes, at random, into at most `count` cells numbered from 0."""

    @abstractmethod
    def gains(self, labels: np.ndarray) -> np.ndarray:
        """What each node alone would gain in each cluster, of shape (n, k), and −∞ in its own.

        With `ratio` the centres are held still, so that any moves gain at least the sum of theirs.
        """

    @abstractmethod
    def moves(self, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each node, the other cluster that suits it best, and what it alone would gain."""

    def blocks(self, labels: np.ndarray) -> np.ndarray:
        """A summed over each two clusters, of shape (k, k)."""
        return self.gram(np.arange(len(self)), labels, np.ones(len(self)))

    def costs(self, labels: np.ndarray) -> np.ndarray:
        """Each cluster's share of the cost."""
        return self._shares(self.blocks(labels).diagonal(), np.bincount(labels, self.weights))

    def for_first_split(self) -> Self:
        """The cost by which to seek a first split of a part: one that some split lowers."""
        return self

    def spreads(self, labels: np.ndarray) -> np.ndarray:
        """A guess at how much each cluster would gain from a split."""
        return self.costs(labels)

    def merge_losses(self, labels: np.ndarray) -> np.ndarray:
        """What joining each two clusters would add to the cost, of shape (k, k)."""
        blocks, sizes = self.blocks(labels), np.bincount(labels, self.weights)
        own = blocks.diagonal()
        shares = self._shares(own, sizes)
        joined = self._shares(own + own[:, None] + 2 * blocks, sizes + sizes[:, None])
        return joined - shares - shares[:, None]

    def _shares(self, blocks: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        return blocks / sizes if self.ratio else blocks


@dataclass
class Points(Criterion):
    """Squared Euclidean distances to cluster means. A = −(wx)(wx)ᵀ is never built."""

    points: np.ndarray
    weights: np.ndarray
    ratio: bool = True

    @cached_property
    def diagonal(self) -> np.ndarray:
        return -np.einsum("ij,ij->i", self.points, self.points) * self.weights**2

    def times(self, vector: np.ndarray) -> np.ndarray:
        return self.weights * (self.points @ -((self.weights * vector) @ self.points))

    def gram(self, rows: np.ndarray, groups: np.ndarray, signs: np.ndarray) -> np.ndarray:
        sums = kernels.totals(self.points.take(rows, axis=0), groups, signs * self.weights[rows])
        return -sums @ sums.T

    def part(self, members: np.ndarray) -> Points:
        points, weights = self.points.take(members, axis=0), self.weights[members]
        points -= weights @ points / weights.sum()
        return Points(points, weights)

    def merged(self, cells: np.ndarray) -> Points:
        means = kernels.means(self.points, cells, self.weights)
        return Points(means, np.bincount(cells, self.weights))

    def cells(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return point_cells(self.points, self.weights, count, rng)

    # The next four take differences before squares, so that far clusters cost no digits.

    def gains(self, labels: np.ndarray) -> np.ndarray:
        squares = cdist(self.points, self.merged(labels).points, "sqeuclidean")
        return _savings(self.weights[:, None] * squares, labels)

    def moves(self, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        means = self.merged(labels)
        return kernels.point_moves(self.points, self.weights, labels, means.points, means.weights)

    def costs(self, labels: np.ndarray) -> np.ndarray:
        offsets = kernels.squared_offsets(self.points, labels, self.merged(labels).points)
        return np.bincount(labels, self.weights * offsets)

    def merge_losses(self, labels: np.ndarray) -> np.ndarray:
        means = self.merged(labels)
        squares = cdist(means.points, means.points, "sqeuclidean")
        return squares / (1 / means.weights + 1 / means.weights[:, None])


@dataclass
class Distances(Criterion):
    """A dense A: half the distances, or with `ratio` half their squares."""

    matrix: np.ndarray
    weights: np.ndarray
    ratio: bool

    @cached_property
    def diagonal(self) -> np.ndarray:
        return self.matrix.diagonal().copy()

    def times(self, vector: np.ndarray) -> np.ndarray:
        return self.matrix @ vector

    def gram(self, rows: np.ndarray, groups: np.ndarray, signs: np.ndarray) -> np.ndarray:
        return _sum_both_ways(kernels.block(self.matrix, rows), groups, signs)

    def blocks(self, labels: np.ndarray) -> np.ndarray:
        return _sum_both_ways(self.matrix, labels, np.ones(len(self)))

    def part(self, members: np.ndarray) -> Self:
        matrix, weights = kernels.block(self.matrix, members), self.weights[members]
        if self.ratio:
            shares, row_sums = weights / weights.sum(), matrix.sum(axis=1)
            row_sums -= shares * row_sums.sum() / 2
            matrix -= np.column_stack([row_sums, shares]) @ np.vstack([shares, row_sums])
        return replace(self, matrix=matrix, weights=weights)

    def merged(self, cells: np.ndarray) -> Self:
        return replace(self, matrix=self.blocks(cells), weights=np.bincount(cells, self.weights))

    def cells(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return matrix_cells(self.matrix, self.weights, count, rng)

    def gains(self, labels: np.ndarray) -> np.ndarray:
        nodes = np.arange(len(self))
        links = kernels.totals(self.matrix, labels, np.ones(len(self))).T
        if not self.ratio:
            links[nodes, labels] -= self.diagonal
            return _savings(2 * links, labels)
        blocks, sizes = np.bincount(labels, links[nodes, labels]), np.bincount(labels, self.weights)
        return _savings((2 * links - np.outer(self.weights, blocks / sizes)) / sizes, labels)

    def moves(self, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        nodes, own, weights = np.arange(len(self)), self.diagonal, self.weights
        links = kernels.totals(self.matrix, labels, np.ones(len(self))).T
        blocks, sizes = np.bincount(labels, links[nodes, labels]), np.bincount(labels, weights)
        shares = self._shares(blocks, sizes)
        added = self._shares(blocks + 2 * links + own[:, None], sizes + weights[:, None]) - shares
        added[nodes, labels] = np.inf
        rest = np.maximum(sizes[labels] - weights, 1)
        left = self._shares(blocks[labels] - 2 * links[nodes, labels] + own, rest)
        return added.argmin(axis=1), shares[labels] - left - added.min(axis=1)


@dataclass
class Graph(Criterion):
    """A = E + degrees·degreesᵀ, for a sparse E. The second term is modularity's alone.

    Attributes:
        edges: E in compressed rows: where each row starts, the columns, and the values. Bare
            arrays, since building a SciPy matrix takes longer than a sub-problem.
        volume: The total that `degrees` are shares of.
    """

    edges: tuple[np.ndarray, np.ndarray, np.ndarray]
    degrees: np.ndarray
    weights: np.ndarray
    may_merge: bool
    volume: float = 1.0
    ratio: bool = False
    # A graph's cells are far less pure than those of points, so they shrink in small steps.
    coarsening = 1 / 6

    @cached_property
    def _heads(self) -> np.ndarray:
        return np.repeat(np.arange(len(self)), np.diff(self.edges[0]))

    @cached_property
    def diagonal(self) -> np.ndarray:
        loops = self.edges[2] * (self._heads == self.edges[1])
        return np.bincount(self._heads, loops, len(self)) + self.degrees**2

    def times(self, vector: np.ndarray) -> np.ndarray:
        return kernels.sparse_times(*self.edges, vector) + self.degrees * (self.degrees @ vector)

    def gram(self, rows: np.ndarray, groups: np.ndarray, signs: np.ndarray) -> np.ndarray:
        volumes = np.bincount(groups, signs * self.degrees[rows])
        edges = kernels.sparse_block(*self.edges, rows)
        return kernels.sparse_gram(*edges, groups, signs) + volumes * volumes[:, None]

    def part(self, members: np.ndarray) -> Self:
        edges = kernels.sparse_block(*self.edges, members)
        degrees, weights = self.degrees[members], self.weights[members]
        return replace(self, edges=edges, degrees=degrees, weights=weights)

    def merged(self, cells: np.ndarray) -> Self:
        degrees, weights = np.bincount(cells, self.degrees), np.bincount(cells, self.weights)
        entries = self.edges[2], (cells[self._heads], cells[self.edges[1]])
        edges = compressed(sparse.csr_array(entries, shape=(len(weights), len(weights))))
        return replace(self, edges=edges, degrees=degrees, weights=weights)

    def cells(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return graph_cells(len(self), self._heads, *self.edges[1:], count, rng)

    def gains(self, labels: np.ndarray) -> np.ndarray:
        nodes, count = np.arange(len(self)), labels.max() + 1
        places = self._heads * count + labels[self.edges[1]]
        links = np.outer(self.degrees, np.bincount(labels, self.degrees))
        links += np.bincount(places, self.edges[2], links.size).reshape(links.shape)
        links[nodes, labels] -= self.diagonal
        return _savings(2 * links, labels)

    def moves(self, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        volumes = np.bincount(labels, self.degrees)
        return kernels.graph_moves(*self.edges, self.degrees, labels, volumes)

    def for_first_split(self) -> Self:
        """The part's own modularity. Under the whole graph's, a rough split shrinks to nothing."""
        inside = -self.edges[2].sum()
        if inside <= 0 or not self.degrees.any():
            return self
        return replace(self, degrees=self.degrees / self.degrees.sum() * np.sqrt(inside))

    def spreads(self, labels: np.ndarray) -> np.ndarray:
        if self.degrees.any():
            return np.bincount(labels, self.degrees) ** 2
        return np.abs(self.costs(labels))


def compressed(matrix: sparse.csr_array) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    return matrix.indptr.astype(np.int64), matrix.indices.astype(np.int64), matrix.data


def _savings(costs: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """`Criterion.gains`, from each node's cost in each cluster."""
    own = np.arange(len(labels)), labels
    savings = costs[own][:, None] - costs
    savings[own] = -np.inf
    return savings


def _sum_both_ways(matrix: np.ndarray, groups: np.ndarray, signs: np.ndarray) -> np.ndarray:
    return kernels.totals(kernels.totals(matrix, groups, signs).T.copy(), groups, signs)
