"""Bounds on the clusters' sizes, and the arithmetic that keeps a search within them."""

from dataclasses import dataclass

import numpy as np

from qnn import _checks
from qnn.clustering.criteria import Criterion


@dataclass(frozen=True)
class Bounds:
    """Each of `n_clusters` clusters has from `least` to `most` nodes. With 0, some may be empty."""

    least: int
    most: int
    n_clusters: int

    def sides(self, size: int) -> range:
        """The sizes that one of two clusters may have, if they have `size` nodes together."""
        return range(max(self.least, size - self.most), min(self.most, size - self.least) + 1)

    def first_sides(self, sizes: np.ndarray, cluster: int) -> np.ndarray:
        """Whether `cluster` may be split with 0, 1, 2, … of its nodes on the first side.

        While there are fewer than `n_clusters`, some are too large. A split is allowed if further
        ones can still bring all of them within the bounds.
        """
        first = np.arange(sizes[cluster] + 1)
        fewest, most = self._parts(np.stack([first, first[::-1]]))
        fewest_others, most_others = self._parts(np.delete(sizes, cluster))
        allowed = (fewest >= 1).all(axis=0) & (fewest <= most).all(axis=0)
        allowed &= fewest.sum(axis=0) + fewest_others.sum() <= self.n_clusters
        if self.least:
            allowed &= most.sum(axis=0) + most_others.sum() >= self.n_clusters
        return allowed

    def sides_like(self, first: int, allowed: np.ndarray) -> range:
        """The `allowed` sizes around `first` with which each side needs as many clusters."""
        firsts = np.arange(len(allowed))
        fewest = self._parts(np.stack([firsts, firsts[::-1]]))[0]
        unlike = np.flatnonzero(~allowed | (fewest != fewest[:, [first]]).any(axis=0))
        return range(unlike[unlike < first].max() + 1, unlike[unlike > first].min())

    def _parts(self, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The fewest and the most clusters into which each number of nodes can be divided."""
        return (sizes + self.most - 1) // self.most, sizes // max(self.least, 1)


def checked_bounds(
    size_min: int | None, size_max: int | None, n_clusters: int, n_rows: int, may_merge: bool
) -> Bounds | None:
    """The estimator's arguments as `Bounds`, or None if no labelling could break them."""
    natural = 0 if may_merge else 1
    least = natural if size_min is None else max(_checks.integer("size_min", size_min, 0), natural)
    most = n_rows if size_max is None else _checks.integer("size_max", size_max)
    if size_max is not None and least > most:
        raise ValueError(f"size_min must be at most size_max; got {least:,} and {most:,}.")
    if n_clusters * least > n_rows:
        raise ValueError(
            f"{n_clusters:,} clusters of at least size_min={least:,} need {n_clusters * least:,} "
            f"rows, and n_samples={n_rows:,}. Lower size_min to {n_rows // n_clusters:,}, or ask "
            "for fewer clusters."
        )
    if n_clusters * most < n_rows:
        raise ValueError(
            f"{n_clusters:,} clusters of at most size_max={most:,} hold {n_clusters * most:,} "
            f"rows, and n_samples={n_rows:,}. Raise size_max to "
            f"{(n_rows + n_clusters - 1) // n_clusters:,}, or ask for more clusters."
        )
    if least == natural and most >= n_rows - natural * (n_clusters - 1):
        return None
    return Bounds(least, min(most, n_rows), n_clusters)


class EqualCells:
    """Cells of `size` rows each, so that bounds on rows become bounds on cells.

    A few spare rows are in no cell. Any labelling of the cells within `bounds` leaves places for
    them that bring every cluster within the rows' bounds.

    Args:
        neighbourhoods: A number for each row, which near rows share or nearly share.
    """

    def __init__(
        self, neighbourhoods: np.ndarray, size: int, bounds: Bounds, rng: np.random.Generator
    ) -> None:
        self._size, self._row_bounds = size, bounds
        least, k = max(bounds.least // size, 1), bounds.n_clusters
        self.bounds = Bounds(least, bounds.most // size, k)
        reserve = k * max(bounds.least - least * size, 0)
        self._count = min(k * self.bounds.most, (len(neighbourhoods) - reserve) // size)
        rows, self._spare = np.split(rng.permutation(len(neighbourhoods)), [self._count * size])
        rows = rows[np.argsort(neighbourhoods[rows], kind="stable")]
        self._cells = np.full(len(neighbourhoods), self._count)
        self._cells[rows] = np.arange(len(rows)) // size

    def criterion(self, of_rows: Criterion) -> Criterion:
        """The cost of the cells, up to a constant."""
        return of_rows.merged(self._cells).part(np.arange(self._count))

    def to_rows(self, labels: np.ndarray) -> np.ndarray:
        """The rows' labels. Spare rows are dealt out blindly, for later shots to move."""
        sizes, bounds = np.bincount(labels) * self._size, self._row_bounds
        lacking = np.maximum(bounds.least - sizes, 0)
        room = np.minimum(bounds.most - sizes - lacking, len(self._spare))
        places = np.concatenate(
            [
                np.repeat(np.arange(len(sizes)), lacking),
                np.nonzero(np.arange(room.max())[:, None] < room)[1],
            ]
        )
        rows = np.append(labels, -1)[self._cells]
        rows[self._spare] = places[: len(self._spare)]
        return rows
