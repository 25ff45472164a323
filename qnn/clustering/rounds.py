"""The whole search, as rounds of independent tries that each end in a labelling."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from qnn.clustering.batching import Procedure, complete, together
from qnn.clustering.criteria import Criterion
from qnn.clustering.pairs import compact
from qnn.clustering.search import Search
from qnn.clustering.splits import ROUNDING
from qnn.qaoa.angles import ramp
from qnn.qaoa.problem import Problem
from qnn.qaoa.sampler import Sampler

Move = Callable[[Search], Procedure[np.ndarray]]
# Much more data than this is explored as this many cells, and only then point by point.
CELLS = 1000
# A round that gains less than this share of the cost is idle.
PROGRESS = 5e-4
# One ramp serves every two-way sub-problem, since each is scaled alike.
GAMMA, BETA = 1.0, 0.8


@dataclass
class Rounds:
    """Iterating runs the search, and gives the best labelling so far once a round."""

    criterion: Criterion
    n_clusters: int
    sampler: Sampler
    n_init: int
    patience: int
    max_iter: int
    n_jobs: int | None

    @property
    def one_run(self) -> bool:
        """Whether the cost is quadratic and all of it fits the qubit budget."""
        n_qubits = len(self.criterion) * self.n_clusters
        return not self.criterion.ratio and n_qubits <= self.sampler.max_qubits

    def __iter__(self) -> Iterator[np.ndarray]:
        if self.n_clusters == 1:
            yield np.zeros(len(self.criterion), dtype=np.int64)
        elif self.one_run:
            yield self._run_whole()
        elif self.n_clusters == 2 and len(self.criterion) <= self.sampler.max_qubits // 2 + 1:
            # Every sub-problem holds all the labellings, so there is no local optimum to leave.
            yield self._best(self.criterion, Search.start, self.n_init)[0]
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
        return self._best(self.criterion, partial(Search.grow, labels=labels), 1)[0]

    def _explore(self) -> Iterator[np.ndarray]:
        coarse, cells = self._coarsened()
        labels, cost = self._best(coarse, Search.start, self.n_init)
        idle = 0
        for _ in range(self.max_iter - 1):
            # Only modularity and signed graphs have costs below 0.
            if idle == self.patience or (cost == 0 and not coarse.may_merge):
                break
            yield labels[cells]
            before = cost
            labels, cost = self._best(coarse, partial(Search.vary, labels=labels), self.n_init)
            least = PROGRESS * abs(before) + ROUNDING * coarse.may_merge
            idle = 0 if before - cost > least else idle + 1
        yield self._best(self.criterion, partial(Search.finish, labels=labels[cells]), 1)[0]

    def _coarsened(self) -> tuple[Criterion, np.ndarray]:
        count = max(CELLS, 20 * self.n_clusters)
        if len(self.criterion) > 2 * count and not self.criterion.coarsening:
            cells = self.criterion.cells(count, self.sampler.rng)
            if cells.max() + 1 >= self.n_clusters:
                return self.criterion.merged(cells), cells
        return self.criterion, np.arange(len(self.criterion))

    def _best(self, criterion: Criterion, move: Move, tries: int) -> tuple[np.ndarray, float]:
        """The best result of independent tries, and its cost.

        On the simulator each try is a job for joblib. On a device they share their batches.
        """
        attempt = partial(_attempt, criterion, self.n_clusters, move)
        if self.sampler.builtin and tries > 1:
            found = [labels for (labels,) in self.sampler.map(attempt, [1] * tries, self.n_jobs)]
        else:
            found = attempt(self.sampler, tries)
        costs = [criterion.costs(labels).sum() for labels in found]
        return found[np.argmin(costs)], min(costs)


def _attempt(
    criterion: Criterion, n_clusters: int, move: Move, sampler: Sampler, tries: int
) -> list[np.ndarray]:
    search = Search(criterion, n_clusters, sampler.max_qubits // 2, sampler.rng)
    procedure = together(move(search) for _ in range(tries))
    return complete(procedure, sampler, ramp(sampler.depth, GAMMA, BETA))
