"""The whole search, as rounds of independent tries that each end in a labelling."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from operator import methodcaller

import numpy as np

from qnn.clustering.batching import Procedure, Runner, together
from qnn.clustering.bounded_search import BoundedSearch
from qnn.clustering.bounds import Bounds, EqualCells
from qnn.clustering.criteria import Criterion
from qnn.clustering.pairs import compact
from qnn.clustering.search import Search
from qnn.clustering.splits import ROUNDING, Settings
from qnn.qaoa.problem import Problem
from qnn.qaoa.sampler import Sampler

Move = Callable[[Search], Procedure[np.ndarray]]
# Much more data than this is explored as this many cells, and only then point by point.
CELLS, CELLS_A_CLUSTER = 1000, 20
# A round that gains less than this share of the cost is idle.
PROGRESS = 5e-4
# The γ and β of the ramp on a noisy device, where a circuit has one layer.
NOISY_RAMP = 1.0, 1.25
# There, a round stops improving after this many jobs. IBM bills about 2 s for each.
NOISY_JOBS = 26


@dataclass
class Rounds:
    """Iterating runs the search, and gives the best labelling so far once a round."""

    criterion: Criterion
    n_clusters: int
    bounds: Bounds | None
    sampler: Sampler
    n_init: int
    patience: int
    max_iter: int
    n_jobs: int | None

    def __post_init__(self) -> None:
        self._runner, self._settings = Runner(self.sampler), Settings(self.sampler.max_qubits)
        if self.sampler.noisy:
            # Jobs are dear, and the next one is better spent on another pair of clusters.
            self._settings = replace(self._settings, one_hot=False, ramp=NOISY_RAMP, max_steps=1)

    @property
    def one_run(self) -> bool:
        """Whether the cost is quadratic, sizes are free, and all of it fits the qubit budget."""
        n_qubits = len(self.criterion) * self.n_clusters
        return not (self.criterion.ratio or self.bounds) and n_qubits <= self.sampler.max_qubits

    def __iter__(self) -> Iterator[np.ndarray]:
        size = len(self.criterion)
        one_split = self.n_clusters == 2 and size <= self._settings.width + 1
        if self.n_clusters == 1:
            yield np.zeros(size, dtype=np.int64)
        elif self.one_run:
            yield self._run_whole()
        elif one_split and not (self.bounds or self.sampler.noisy):
            # Every sub-problem holds all the labellings, so there is no local optimum to leave.
            yield self._best(self.criterion, None, methodcaller("start"), self.n_init)[0]
        else:
            yield from self._explore()

    def _run_whole(self) -> np.ndarray:
        couplings = 2 * self.criterion.blocks(np.arange(len(self.criterion)))
        problem = Problem.from_couplings(couplings, self.n_clusters)
        (shots,) = self.sampler.sample([problem], self.sampler.tune(problem))
        labels = compact(shots[problem.costs(shots).argmin()])
        if self.criterion.may_merge or labels.max() + 1 == self.n_clusters:
            return labels
        # Among ties, as between equal points, the shot may have left a cluster empty.
        return self._best(self.criterion, None, methodcaller("grow", labels), 1)[0]

    def _explore(self) -> Iterator[np.ndarray]:
        coarse, bounds, to_rows = self._coarsened()
        self._begin_round()
        labels, cost = self._best(coarse, bounds, methodcaller("start"), self.n_init)
        idle = 0
        for _ in range(self.max_iter - 1):
            # Only modularity and signed graphs have costs below 0.
            if idle == self.patience or (cost == 0 and not coarse.may_merge):
                break
            yield to_rows(labels)
            before = cost
            self._begin_round()
            labels, cost = self._best(coarse, bounds, methodcaller("vary", labels), self.n_init)
            least = PROGRESS * abs(before) + ROUNDING * coarse.may_merge
            idle = 0 if before - cost > least else idle + 1
        finish = methodcaller("finish", to_rows(labels))
        yield self._best(self.criterion, self.bounds, finish, 1)[0]

    def _begin_round(self) -> None:
        self._runner.calls_left = NOISY_JOBS if self.sampler.noisy else math.inf

    def _coarsened(self) -> tuple[Criterion, Bounds | None, Callable[[np.ndarray], np.ndarray]]:
        """What to explore, the bounds on its nodes, and the map from their labels to the rows'."""
        count, rng = max(CELLS, CELLS_A_CLUSTER * self.n_clusters), self.sampler.rng
        if len(self.criterion) > 2 * count and not self.criterion.coarsening:
            cells = self.criterion.cells(count, rng)
            if self.bounds:
                # Each has the rows of about two free cells, so that few are cut up.
                equal = EqualCells(cells, 2 * len(cells) // count, self.bounds, rng)
                return equal.criterion(self.criterion), equal.bounds, equal.to_rows
            if cells.max() + 1 >= self.n_clusters:
                return self.criterion.merged(cells), None, lambda labels: labels[cells]
        return self.criterion, self.bounds, lambda labels: labels

    def _best(
        self, criterion: Criterion, bounds: Bounds | None, move: Move, tries: int
    ) -> tuple[np.ndarray, float]:
        """The best result of independent tries, and its cost.

        On the simulator each try is a job for joblib. On a device they share their batches.
        """
        kind = partial(BoundedSearch, bounds=bounds) if bounds else Search
        searcher = partial(kind, criterion, self.n_clusters, self._settings)
        if self.sampler.builtin and tries > 1:
            found = self.sampler.map(partial(_try_alone, searcher), [move] * tries, self.n_jobs)
        else:
            search = searcher(self._runner)
            found = self._runner.complete(together(move(search) for _ in range(tries)))
        costs = [criterion.costs(labels).sum() for labels in found]
        return found[np.argmin(costs)], min(costs)


def _try_alone(searcher: Callable[[Runner], Search], sampler: Sampler, move: Move) -> np.ndarray:
    runner = Runner(sampler)
    return runner.complete(move(searcher(runner)))
