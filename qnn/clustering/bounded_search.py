"""The search under bounds on the clusters' sizes. No labelling that it gives can break them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from operator import methodcaller
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment

from qnn.clustering.batching import Procedure
from qnn.clustering.bounded_splits import BoundedSplit
from qnn.clustering.bounds import Bounds
from qnn.clustering.criteria import Criterion
from qnn.clustering.pairs import Pair, compact
from qnn.clustering.search import FEW, LOOSE, MAX_SWEEPS, WORKING_SET, Bisection, Search
from qnn.clustering.splits import ROUNDING, Split

# An escape merges up to this many clusters around each of two.
MAX_MERGED = 5
# It picks them by costs that are blurred by about this share, so that tries differ.
COST_NOISE = 0.5
# An escape first descends to this tolerance, and is given up if it is still this share too costly.
ROUGH, HOPELESS = 1e-2, 0.01
# The sides of a new split stray from their free sizes by up to about this share of the nodes.
SIZE_NOISE = 0.5
# Pairs and cycles of clusters are judged by at most this many nodes that would move between two.
MAX_RANKED = 256


@dataclass
class BoundedSearch(Search):
    """A `Search` that splits clusters only so that the bounds can be met, and then keeps them."""

    bounds: Bounds

    def finish(self, labels: np.ndarray) -> Procedure[np.ndarray]:
        tolerance = 0.0 if len(labels) <= WORKING_SET else LOOSE / 10
        return (yield from self._descend(labels, tolerance, thorough=True))

    def _grown(self, labels: np.ndarray) -> bool:
        sizes = np.bincount(labels)
        if self.bounds.least:
            return len(sizes) == self.n_clusters
        return int(sizes.max()) <= self.bounds.most

    def _split_while_possible(self, labels: np.ndarray) -> Procedure[np.ndarray]:
        labels = labels.copy()
        splits: dict[int, Bisection] = {}
        while len(sizes := np.bincount(labels)) < self.n_clusters:
            # Each split narrows what is allowed to the other clusters.
            splits = {
                cluster: split
                for cluster, split in splits.items()
                if self.bounds.first_sides(sizes, cluster)[len(split.leaving)]
            }
            large = np.flatnonzero(sizes >= 2 * self.bounds.least).tolist()
            splits |= yield from self._bisect(labels, [c for c in large if c not in splits])
            wanted = [
                cluster
                for cluster, split in splits.items()
                if self.bounds.least or split.gain > 0 or sizes[cluster] > self.bounds.most
            ]
            if not wanted:
                break
            labels[splits.pop(max(wanted, key=lambda c: splits[c].gain)).leaving] = len(sizes)
        return labels

    def _bisect_one(self, labels: np.ndarray, cluster: int) -> Procedure[Bisection | None]:
        """A free split shows which nodes belong together. It stands, or it only orders them."""
        allowed = self.bounds.first_sides(np.bincount(labels), cluster)
        if not allowed.any():
            return None
        members = np.flatnonzero(labels == cluster)
        part = self.criterion.part(members)
        # Descents will follow, so a split of points by their cells is near enough.
        brief = self.settings if part.coarsening else replace(self.settings, max_steps=1)
        free = yield from Split.afresh(part.for_first_split(), brief, self.rng)
        size = np.count_nonzero(free.signs > 0)
        # The sizes decide how many clusters each side becomes, which no later descent can change.
        near = size + self.rng.normal(0, SIZE_NOISE * len(members) * self.rng.random())
        sizes = np.flatnonzero(allowed)
        around = self.bounds.sides_like(sizes[np.abs(sizes - near).argmin()], allowed)
        if size in around:
            split = Split(part, free.signs, self.settings)
        else:
            order = np.lexsort((free.signs * free.flip_gains(), -free.signs))
            signs = np.where(np.argsort(order) < np.clip(size, around[0], around[-1]), 1.0, -1.0)
            split = BoundedSplit(part, signs, self.settings, around)
            if not (yield from split.draw(order)):
                return None
            yield from split.improve(ROUGH * abs(split.cost))
        return Bisection(members[split.signs < 0], -split.cost)

    def _escapes(self) -> list[Callable[[np.ndarray], Procedure[np.ndarray]]]:
        # Among many points, a descent only undoes a shake of the variance's smooth borders.
        smooth = self.criterion.ratio and len(self.criterion) > FEW
        return [self._merge_and_split, self._merge_and_split if smooth else self._shake]

    def _scramble(self, labels: np.ndarray) -> Procedure[np.ndarray]:
        """Start again from clusters of the same sizes that are dealt at random."""
        grown = yield from self.grow(self.rng.permutation(labels))
        return (yield from self._descend(grown, LOOSE, thorough=True))

    def _merge_and_split(self, labels: np.ndarray) -> Procedure[np.ndarray]:
        """Merge a few clusters, and split again wherever that is best."""
        merging = self._crowded_and_costly(labels)
        new = yield from self.grow(compact(np.where(np.isin(labels, merging), merging[0], labels)))
        new = yield from self._descend(new, ROUGH, settled=labels)
        before, after = (self.criterion.costs(each).sum() for each in (labels, new))
        if after > before + HOPELESS * abs(before) and len(labels) > FEW:
            return labels
        return (yield from self._descend(new, LOOSE, thorough=True, settled=labels))

    def _crowded_and_costly(self, labels: np.ndarray) -> np.ndarray:
        """The clusters around one that could be spared, and around one that should be split."""
        losses, spreads = self.criterion.merge_losses(labels), self.criterion.spreads(labels)
        losses *= self.rng.lognormal(0, COST_NOISE, losses.shape)
        np.fill_diagonal(losses, np.inf)
        crowded = losses.min(axis=1).argmin()
        costly = (spreads * self.rng.lognormal(0, COST_NOISE, len(spreads))).argmax()
        np.fill_diagonal(losses, -np.inf)
        return np.union1d(
            np.argsort(losses[crowded])[: self.rng.integers(2, MAX_MERGED + 1)],
            np.argsort(losses[costly])[: self.rng.integers(1, MAX_MERGED + 1)],
        )

    def _split(self, part: Criterion, signs: np.ndarray) -> Split:
        return BoundedSplit(part, signs, self.settings, self.bounds.sides(len(part)))

    def _neighbours(self, labels: np.ndarray) -> dict[Pair, float]:
        """Each pair's promise: the gains of the swaps, and of the moves for which there is room."""
        gains, sizes = self._ranked_gains(labels), np.bincount(labels)
        room = np.minimum.outer(sizes - self.bounds.least, self.bounds.most - sizes)
        alone = np.where(np.arange(gains.shape[2]) < room[..., None], gains, -np.inf)
        swapped = gains + gains.transpose(1, 0, 2)
        best = np.maximum(swapped, np.maximum(alone, alone.transpose(1, 0, 2)))
        a, b = np.triu_indices(len(sizes), 1)
        promises = best[a, b].clip(min=0).sum(axis=1)
        order = np.lexsort((-best[a, b, 0], -promises))
        pairs = zip(a[order].tolist(), b[order].tolist(), strict=True)
        return dict(zip(pairs, promises[order].tolist(), strict=True))

    def _ranked_gains(self, labels: np.ndarray) -> np.ndarray:
        """At [a, b], what the nodes of a would each gain in b, the largest first, and then −∞."""
        gains, count = self.criterion.gains(labels), labels.max() + 1
        ranked = np.full((count, count, min(len(labels) // count + 1, MAX_RANKED)), -np.inf)
        for cluster in range(count):
            best = np.sort(gains[labels == cluster].T)[:, ::-1][:, : ranked.shape[2]]
            ranked[cluster, :, : best.shape[1]] = best
        return ranked

    def _descend(
        self, labels: np.ndarray, tolerance: float, *, thorough: bool = False, **options: Any
    ) -> Procedure[np.ndarray]:
        """Re-split pairs, and pass nodes round cycles of clusters where no pair has room."""
        by_pairs = super()._descend
        if self.n_clusters == 2:
            return (yield from by_pairs(labels, tolerance, thorough=thorough, **options))
        costs = self.criterion.costs(labels)
        least = max(tolerance, ROUNDING) * np.abs(costs).mean()
        cost = costs.sum()
        for _ in range(MAX_SWEEPS):
            before = cost
            labels = yield from by_pairs(labels, tolerance, sweeps=1, **options)
            labels = yield from self._rotate(labels, least)
            if thorough and before - self.criterion.costs(labels).sum() <= least:
                labels = yield from by_pairs(labels, tolerance, thorough=True, **options)
            cost = self.criterion.costs(labels).sum()
            if before - cost <= least:
                break
        return labels

    def _rotate(self, labels: np.ndarray, least: float) -> Procedure[np.ndarray]:
        """Pass as many nodes from each cluster of a cycle to the next, if that gains."""
        totals, sizes = self._ranked_gains(labels).cumsum(axis=2), np.bincount(labels)
        counts = 2 ** np.arange(totals.shape[2].bit_length())
        plans = [(*self._cycles(totals[..., n - 1], sizes, n), n) for n in counts]
        promise, cycles, count = max(plans, key=lambda plan: plan[0])
        if promise <= least:
            return labels
        legs = [leg for cycle in cycles for leg in cycle]
        passed = yield from self._visit(labels, legs, methodcaller("transfer", count))
        changes = self.criterion.costs(passed) - self.criterion.costs(labels)
        sizes = np.bincount(passed)
        # Under noise a circuit may have given no shot, which leaves its cycle unfinished.
        within = (self.bounds.least <= sizes) & (sizes <= self.bounds.most)
        for cycle in cycles:
            clusters = np.unique(cycle)
            if within[clusters].all() and changes[clusters].sum() < 0:
                labels = np.where(np.isin(labels, clusters), passed, labels)
        return labels

    def _cycles(
        self, gains: np.ndarray, sizes: np.ndarray, count: int
    ) -> tuple[float, list[list[Pair]]]:
        """The disjoint cycles that promise most, if a gains[a, b] by passing `count` nodes to b.

        A cycle may have gaps: its a keeps what it gets, and its b gets nothing, if both have room.
        """
        gains = np.where(sizes[:, None] >= 2 * count, gains, -np.inf)
        gaps = np.outer(sizes + count <= self.bounds.most, sizes - count >= self.bounds.least)
        np.fill_diagonal(gaps, True)
        gaps &= gains <= 0
        gains[gaps] = 0.0
        givers, takers = linear_sum_assignment(gains, maximize=True)
        cycles, following = [], dict(enumerate(takers.tolist()))
        while following:
            giver, cycle = next(iter(following)), []
            while giver in following:
                cycle.append((giver, following.pop(giver)))
                giver = cycle[-1][1]
            if legs := [leg for leg in cycle if not gaps[leg]]:
                cycles.append(legs)
        return gains[givers, takers].sum(), cycles
