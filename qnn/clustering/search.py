"""From two-way splits to k clusters: which clusters to split, merge and re-split."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from qnn.clustering.batching import Procedure, Runner, together
from qnn.clustering.criteria import Criterion
from qnn.clustering.pairs import Pair, compact, disjoint, merge_cheapest, neighbours
from qnn.clustering.splits import ROUNDING, Settings, Split
from qnn.errors import NoSurvivorsError

# While exploring, gains below this share of a cluster's cost are left for the last descent.
LOOSE = 1e-4
MAX_SWEEPS = 100
# Shots can miss, so a pair that promises a gain is visited this often.
VISITS = 3
# The last descent on more nodes than this works on those nearest a border at a time.
WORKING_SET = 2000
MAX_PASSES = 40
# The most clusters that one escape splits.
MAX_SPLITS = 16
# Give up on finding a split after this many tries, in which no shot held one.
MAX_MISSES = 100
# Up to this many nodes, a blind start stands a chance against a good labelling.
FEW = 64


class Bisection(NamedTuple):
    """The nodes that would leave a cluster for a new one, and what that would gain."""

    leaving: np.ndarray
    gain: float


@dataclass
class Search:
    """Procedures that each give a new labelling."""

    criterion: Criterion
    n_clusters: int
    settings: Settings
    runner: Runner

    @property
    def rng(self) -> np.random.Generator:
        return self.runner.sampler.rng

    def start(self) -> Procedure[np.ndarray]:
        labels = yield from self.grow(np.zeros(len(self.criterion), dtype=np.int64))
        if self.n_clusters == 2:
            return labels
        return (yield from self._descend(labels, LOOSE, thorough=True))

    def grow(self, labels: np.ndarray) -> Procedure[np.ndarray]:
        """Split clusters until there are `n_clusters`, or, if fewer may do, until none gains."""
        for _ in range(MAX_MISSES):
            labels = yield from self._split_while_possible(labels)
            if self._grown(labels):
                return labels
        raise NoSurvivorsError("No shot held a split of any cluster. Raise `shots`.")

    def _split_while_possible(self, labels: np.ndarray) -> Procedure[np.ndarray]:
        """As `grow`, the largest gains first, but give up when the shots hold no split."""
        labels = labels.copy()
        splits: dict[int, Bisection] = {}
        while (count := labels.max() + 1) < self.n_clusters:
            splits |= yield from self._bisect(labels, sorted(set(range(count)) - set(splits)))
            most = max((gain for _, gain in splits.values()), default=0.0)
            if not splits or (self.criterion.may_merge and most <= 0):
                break
            ranked = sorted(splits, key=lambda cluster: -splits[cluster].gain)
            for new, cluster in zip(range(count, self.n_clusters), ranked, strict=False):
                if splits[cluster].gain >= min(most, most / 2):
                    labels[splits.pop(cluster).leaving] = new
        return labels

    def vary(self, labels: np.ndarray) -> Procedure[np.ndarray]:
        """Try each way out of a local optimum in turn, and keep whatever is no worse."""
        cost = self.criterion.costs(labels).sum()
        escapes = self._escapes()
        for escape in [self._scramble, *escapes] if len(labels) <= FEW else escapes:
            new = yield from escape(labels)
            if (new_cost := self.criterion.costs(new).sum()) <= cost:
                labels, cost = new, new_cost
        return labels

    def finish(self, labels: np.ndarray) -> Procedure[np.ndarray]:
        """Descend until no single node gains by moving."""
        size = len(labels)
        if size <= WORKING_SET or not labels.any():
            return (yield from self._descend(labels, 0.0, thorough=True))
        for _ in range(MAX_PASSES):
            gains = self.criterion.moves(labels)[1]
            if gains.max() <= 0:
                break
            count = min(size - 1, max(WORKING_SET // 2, size // 16, 3 * int(np.sum(gains > 0))))
            cells = labels.copy()
            cells[np.argpartition(-gains, count)[:count]] = labels.max() + 1 + np.arange(count)
            before = labels
            labels = yield from self._descend_cells(labels, cells, 0.0, sweeps=10)
            if np.array_equal(before, labels):
                break
        return labels

    def _grown(self, labels: np.ndarray) -> bool:
        return self.criterion.may_merge or labels.max() + 1 == self.n_clusters

    def _escapes(self) -> list[Callable[[np.ndarray], Procedure[np.ndarray]]]:
        return [self._split_and_merge, self._shake, self._regroup]

    def _neighbours(self, labels: np.ndarray) -> dict[Pair, float]:
        return neighbours(self.criterion, labels)

    def _split(self, part: Criterion, signs: np.ndarray) -> Split:
        return Split(part, signs, self.settings)

    def _scramble(self, labels: np.ndarray) -> Procedure[np.ndarray]:
        """Start again from a few cells that are dealt at random."""
        count = self.n_clusters + 1 + self.rng.integers(self.n_clusters)
        cells = self.rng.permutation(len(labels)) % count
        coarse = replace(self, criterion=self.criterion.merged(cells))
        rough = yield from coarse._split_while_possible(np.zeros(cells.max() + 1, dtype=np.int64))
        # Under some metrics no split of cells gains, though a split of their points always does.
        grown = yield from self.grow(rough[cells])
        return (yield from self._descend(grown, LOOSE, thorough=True))

    def _split_and_merge(self, labels: np.ndarray) -> Procedure[np.ndarray]:
        """Split a few clusters, let the rest make room, and merge as many elsewhere."""
        count = labels.max() + 1
        spreads = self.criterion.spreads(labels) * self.rng.lognormal(0, self.rng.random(), count)
        extra = int(min(count + 1, MAX_SPLITS) ** self.rng.random())
        splits = yield from self._bisect(labels, np.argsort(-spreads)[:extra].tolist())
        halves = [(cluster, new) for new, cluster in enumerate(splits, count)]
        grown = labels.copy()
        for cluster, new in halves:
            grown[splits[cluster].leaving] = new
        grown = yield from self._descend(grown, 10 * LOOSE, sweeps=3, settled=labels)
        # Merging two halves again would undo the move. A lost cluster has shifted the numbers.
        barred = halves if grown.max() + 1 == count + len(halves) else []
        merged = merge_cheapest(self.criterion, grown, self.n_clusters, barred, self.rng)
        return (yield from self._descend(merged, LOOSE, settled=labels))

    def _shake(self, labels: np.ndarray) -> Procedure[np.ndarray]:
        """Disturb the borders of a few pairs of clusters, and descend again."""
        pairs = list(self._neighbours(labels))
        pairs = [pairs[i] for i in self.rng.permutation(len(pairs))[: self.rng.integers(1, 6)]]
        shaken = yield from self._visit(labels, pairs, lambda split: split.shake(self.rng))
        return (yield from self._descend(shaken, LOOSE, thorough=True, settled=labels))

    def _regroup(self, labels: np.ndarray) -> Procedure[np.ndarray]:
        """Descend on cells of a random size, so that whole neighbourhoods move, then on nodes."""
        most = len(labels) // 2
        count = max(1, round(most * min(1, 2 * self.n_clusters / most) ** self.rng.random()))
        cells = self.criterion.cells(count, self.rng) * (labels.max() + 1) + labels
        moved = yield from self._descend_cells(labels, cells, LOOSE, thorough=True)
        return (yield from self._descend(moved, LOOSE, settled=labels))

    def _descend_cells(
        self, labels: np.ndarray, cells: np.ndarray, tolerance: float, **options: Any
    ) -> Procedure[np.ndarray]:
        """As `_descend`, with each cell as one node. No cell may cross a border."""
        cells = compact(cells)
        start = np.empty(cells.max() + 1, dtype=np.int64)
        start[cells] = labels
        coarse = replace(self, criterion=self.criterion.merged(cells))
        return (yield from coarse._descend(start, tolerance, **options))[cells]

    def _descend(
        self,
        labels: np.ndarray,
        tolerance: float,
        *,
        thorough: bool = False,
        sweeps: int = MAX_SWEEPS,
        settled: np.ndarray | None = None,
    ) -> Procedure[np.ndarray]:
        """Re-split neighbouring clusters until no pair promises `tolerance` of a cluster's cost.

        Args:
            thorough: Then visit the other neighbours too, where only joint moves could gain.
            settled: A labelling whose pairs of clusters need no visit.
        """
        least = max(tolerance, ROUNDING) * np.abs(self.criterion.costs(labels)).mean()
        # A cluster's name is a checksum of its members, which outlasts any renumbering.
        marks = np.sin(np.arange(1.0, len(labels) + 1) ** 2)
        known = set() if settled is None else set(np.bincount(settled, marks).tolist())
        visits: Counter[frozenset[float]] = Counter()
        for _ in range(sweeps):
            names = np.bincount(labels, marks).tolist()
            promising, others = {}, {}
            for rank, ((a, b), promise) in enumerate(self._neighbours(labels).items()):
                name = frozenset((names[a], names[b]))
                if name <= known:
                    continue
                if promise > least and visits[name] < VISITS:
                    promising[name] = a, b
                elif thorough and not visits[name] and rank < 2 * len(names):
                    others[name] = a, b
            pairs = promising or others
            if not pairs or self.runner.calls_left <= 0:
                break
            visits.update(pairs.keys())
            labels = yield from self._visit(
                labels, pairs.values(), lambda split: split.improve(least)
            )
        return labels

    def _visit(
        self, labels: np.ndarray, pairs: Iterable[Pair], change: Callable[[Split], Procedure[None]]
    ) -> Procedure[np.ndarray]:
        """Apply `change` to each pair's split. Pairs that share no cluster go together."""
        labels = labels.copy()

        def visit(a: int, b: int) -> Procedure[None]:
            members = np.flatnonzero((labels == a) | (labels == b))
            first = labels[members] == a
            if 0 < np.count_nonzero(first) < len(first):
                split = self._split(self.criterion.part(members), 2.0 * first - 1)
                yield from change(split)
                labels[members] = np.where(split.signs > 0, a, b)

        for batch in disjoint(pairs):
            if self.runner.calls_left <= 0:
                break
            yield from together(visit(*pair) for pair in batch)
        return compact(labels)

    def _bisect(self, labels: np.ndarray, clusters: list[int]) -> Procedure[dict[int, Bisection]]:
        """A split of each of these clusters for which a shot held one."""
        sizes = np.bincount(labels)
        clusters = [cluster for cluster in clusters if sizes[cluster] > 1]
        found = yield from together(self._bisect_one(labels, cluster) for cluster in clusters)
        return {c: each for c, each in zip(clusters, found, strict=True) if each is not None}

    def _bisect_one(self, labels: np.ndarray, cluster: int) -> Procedure[Bisection | None]:
        members = np.flatnonzero(labels == cluster)
        part = self.criterion.part(members)
        rough = yield from Split.afresh(part.for_first_split(), self.settings, self.rng)
        split = Split(part, rough.signs, self.settings)
        return Bisection(members[split.signs < 0], -split.cost) if split.two_sided else None
