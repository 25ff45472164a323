"""From two-way splits to k clusters: which clusters to split, merge and re-split."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from qnn.errors import NoSurvivorsError
from qnn.qaoa.cluster_objectives import Objective
from qnn.qaoa.cluster_splits import ROUNDING, bisect, resplit
from qnn.qaoa.cluster_tasks import Task, together

MAX_SWEEPS = 100
# Shots can miss, so a pair of clusters that should improve gets this many visits.
VISITS = 3
LOOSE = 1e-4


@dataclass
class Search:
    """Moves on labellings, each a task. `width` is the most variables that a sub-problem has."""

    objective: Objective
    n_clusters: int
    width: int
    rng: np.random.Generator

    def start(self) -> Task[np.ndarray]:
        """A labelling from nothing."""
        labels = yield from self.grow(np.zeros(len(self.objective), dtype=np.int64))
        if self.n_clusters == 2:
            return labels
        return (yield from self.descend(labels, LOOSE, thorough=True))

    def grow(self, labels: np.ndarray) -> Task[np.ndarray]:
        """Split the clusters that gain most until there are `n_clusters`, or none gains."""
        labels, misses = labels.copy(), 0
        splits: dict[int, tuple[np.ndarray, float]] = {}
        while (count := labels.max() + 1) < self.n_clusters:
            fresh = [c for c in np.flatnonzero(np.bincount(labels) > 1) if c not in splits]
            splits |= yield from self._bisect(labels, fresh)
            if not splits:
                if (misses := misses + 1) > 100:
                    raise NoSurvivorsError("No shot held a split of any cluster; raise `shots`.")
                continue
            ranked = sorted(splits, key=lambda cluster: -splits[cluster][1])
            most = splits[ranked[0]][1]
            if self.objective.may_merge and most <= 0:
                break
            for new, cluster in zip(range(count, self.n_clusters), ranked, strict=False):
                if splits[cluster][1] >= min(most, most / 2):
                    labels[splits.pop(cluster)[0]] = new
        return labels

    def descend(
        self,
        labels: np.ndarray,
        tolerance: float,
        *,
        thorough: bool = False,
        sweeps: int = MAX_SWEEPS,
        settled: np.ndarray | None = None,
    ) -> Task[np.ndarray]:
        """Re-split pairs of clusters until no pair promises `tolerance` of a cluster's cost."""
        labels = labels.copy()
        least = max(tolerance, ROUNDING) * np.abs(self.objective.costs(labels)).mean()
        marks = np.sin(np.arange(1.0, len(labels) + 1) ** 2)
        known = set() if settled is None else set(np.bincount(settled, marks).tolist())
        visits: Counter[frozenset[float]] = Counter()
        for _ in range(sweeps):
            if not labels.any():
                break
            names = np.bincount(labels, marks).tolist()
            promising, others = [], []
            for a, b, promise in self._neighbours(labels):
                pair = frozenset((names[a], names[b]))
                if pair <= known:
                    continue
                if promise > least and visits[pair] < VISITS:
                    promising.append((a, b))
                elif thorough and not visits[pair]:
                    others.append((a, b))
            pairs = promising or others
            if not pairs:
                break
            visits.update(frozenset((names[a], names[b])) for a, b in pairs)
            for batch in _disjoint(pairs):
                yield from together(self._resplit(labels, a, b, least) for a, b in batch)
            labels = compact(labels)
        return labels

    def vary(self, labels: np.ndarray) -> Task[np.ndarray]:
        """Split a few clusters, merge as many, and settle. The result may be worse."""
        settled, count = labels, labels.max() + 1
        extra = min(self.rng.geometric(0.5 if count < 20 else 10 / count), max(1, count // 2))
        spreads = self.objective.spreads(labels) * self.rng.lognormal(0, self.rng.random(), count)
        ranked = np.argsort(-spreads)
        chosen = ranked[np.bincount(labels)[ranked] > 1][:extra]
        labels = labels.copy()
        splits = yield from self._bisect(labels, list(chosen))
        barred = []
        for new, (cluster, (moved, _)) in enumerate(splits.items(), count):
            labels[moved] = new
            barred.append((cluster, new))
        labels = yield from self.descend(labels, 10 * LOOSE, sweeps=2, settled=settled)
        labels = self._merge(labels, barred if labels.max() + 1 == count + len(barred) else [])
        labels = yield from self.descend(labels, LOOSE, thorough=THOROUGH, settled=settled)
        return labels

    def finish(self, labels: np.ndarray) -> Task[np.ndarray]:
        return (yield from self.descend(labels, 0.0, thorough=True))

    def regroup(self, labels: np.ndarray, count: int, tolerance: float) -> Task[np.ndarray]:
        """Descend on about `count` cells, so that whole neighbourhoods move, then on nodes."""
        cells = compact(self.objective.cells(count, self.rng) * (labels.max() + 1) + labels)
        coarse = Search(self.objective.merged(cells), self.n_clusters, self.width, self.rng)
        start = np.empty(cells.max() + 1, dtype=np.int64)
        start[cells] = labels
        moved = (yield from coarse.descend(start, tolerance, thorough=True))[cells]
        return (yield from self.descend(moved, tolerance, settled=labels))

    def _bisect(
        self, labels: np.ndarray, clusters: list[int]
    ) -> Task[dict[int, tuple[np.ndarray, float]]]:
        """For each cluster that a shot split: the nodes that would leave it, and the gain."""
        groups = [np.flatnonzero(labels == cluster) for cluster in clusters]
        splits = yield from together(
            bisect(self.objective.part(members), self.width, self.rng) for members in groups
        )
        return {
            cluster: (members[signs < 0], gain)
            for cluster, members, (signs, gain) in zip(clusters, groups, splits, strict=True)
            if np.ptp(signs)
        }

    def _resplit(self, labels: np.ndarray, a: int, b: int, tolerance: float) -> Task[None]:
        members = np.flatnonzero((labels == a) | (labels == b))
        first = labels[members] == a
        if first.any() and not first.all():
            part = self.objective.part(members)
            signs, _, _ = yield from resplit(part, 2.0 * first - 1, self.width, tolerance)
            labels[members] = np.where(signs > 0, a, b)

    def _neighbours(self, labels: np.ndarray) -> Iterator[tuple[int, int, float]]:
        """Pairs that hold some node's own and next best clusters, and what such nodes promise."""
        count = labels.max() + 1
        targets, gains = self.objective.moves(labels)
        keys = np.minimum(labels, targets) * count + np.maximum(labels, targets)
        promises = np.bincount(keys, np.maximum(gains, 0))
        keys = np.flatnonzero(np.bincount(keys))
        keys = keys[np.argsort(-promises[keys], kind="stable")]
        return zip(
            (keys // count).tolist(), (keys % count).tolist(), promises[keys].tolist(), strict=True
        )

    def _merge(self, labels: np.ndarray, barred: list[tuple[int, int]]) -> np.ndarray:
        """Merge the cheapest pairs, except those `barred`, until `n_clusters` are left."""
        while labels.any():
            surplus = labels.max() + 1 - self.n_clusters
            losses = self.objective.merge_losses(labels)
            losses += np.abs(losses) * self.rng.random(losses.shape) * self.rng.random()
            losses[np.tril_indices_from(losses)] = np.inf
            for pair in barred:
                losses[pair] = np.inf
            into, barred = np.arange(len(losses)), []
            for _ in range(len(losses)):
                a, b = divmod(losses.argmin(), len(losses))
                if losses[a, b] >= (
                    np.inf if surplus > 0 else 0 if self.objective.may_merge else -np.inf
                ):
                    break
                into[b], surplus = a, surplus - 1
                losses[[a, b]] = losses[:, [a, b]] = np.inf
            labels = compact(into[labels])
            if surplus <= 0:
                break
        return labels


THOROUGH = False


def _disjoint(pairs: list[tuple[int, int]]) -> Iterator[list[tuple[int, int]]]:
    """The pairs in batches, with no cluster twice in a batch."""
    while pairs:
        batch, later, taken = [], [], set()
        for pair in pairs:
            if taken.isdisjoint(pair):
                taken.update(pair)
                batch.append(pair)
            else:
                later.append(pair)
        yield batch
        pairs = later


def compact(labels: np.ndarray) -> np.ndarray:
    return (np.cumsum(np.bincount(labels) > 0) - 1)[labels]
