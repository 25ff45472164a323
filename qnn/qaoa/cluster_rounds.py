"""The whole search, as rounds of independent tasks that each end in a labelling."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from qnn.qaoa.angles import ramp
from qnn.qaoa.cluster_objectives import Objective
from qnn.qaoa.cluster_search import LOOSE, Search, compact
from qnn.qaoa.cluster_tasks import Task, complete, together
from qnn.qaoa.problem import Problem
from qnn.qaoa.sampler import Sampler

Move = Callable[[Search], Task[np.ndarray]]
# Larger data is explored as this many cells, and only then refined point by point.
CELLS = 1000
GAMMA, BETA = 1.0, 0.8


@dataclass
class Rounds:
    """Iterating gives the best labelling so far, once a round."""

    objective: Objective
    n_clusters: int
    sampler: Sampler
    n_init: int
    patience: int
    max_iter: int
    n_jobs: int | None

    def __iter__(self) -> Iterator[np.ndarray]:
        objective, size = self.objective, len(self.objective)
        if self.n_clusters == 1:
            yield np.zeros(size, dtype=np.int64)
        elif not objective.ratio and size * self.n_clusters <= self.sampler.max_qubits:
            yield self._one_run()
        elif self.n_clusters == 2 and size <= self.sampler.max_qubits // 2 + 1:
            yield self._best(objective, Search.start, self.n_init)[0]
        else:
            yield from self._explore()

    def _one_run(self) -> np.ndarray:
        couplings = 2 * self.objective.times(np.eye(len(self.objective)))
        problem = Problem.from_couplings(couplings, self.n_clusters)
        shots = max(128, 2 * math.isqrt(problem.n_states), self.sampler.shots)
        (shots,) = self.sampler.sample([problem], self.sampler.tune(problem), shots)
        labels = compact(shots[problem.costs(shots).argmin()])
        if self.objective.may_merge or labels.max() + 1 == self.n_clusters:
            return labels
        return self._best(self.objective, partial(Search.grow, labels=labels), 1)[0]

    def _explore(self) -> Iterator[np.ndarray]:
        coarse, cells = self._coarsened()
        labels, cost = self._best(coarse, Search.start, self.n_init)
        idle = 0
        for _ in range(self.max_iter - 1):
            if idle == self.patience:
                break
            yield labels[cells]
            new, new_cost = self._best(coarse, partial(Search.vary, labels=labels), self.n_init)
            idle = 0 if new_cost < cost - LOOSE * abs(cost) else idle + 1
            if new_cost <= cost:
                labels, cost = new, new_cost
        yield self._best(self.objective, partial(Search.finish, labels=labels[cells]), 1)[0]

    def _coarsened(self) -> tuple[Objective, np.ndarray]:
        count = max(CELLS, 20 * self.n_clusters)
        if len(self.objective) > 2 * count:
            cells = self.objective.cells(count, self.sampler.rng)
            if cells.max() + 1 >= self.n_clusters:
                return self.objective.merged(cells), cells
        return self.objective, np.arange(len(self.objective))

    def _best(self, objective: Objective, move: Move, tries: int) -> tuple[np.ndarray, float]:
        """The best result of independent tries, and its cost."""
        work = partial(_attempt, objective, self.n_clusters, move)
        if self.sampler.builtin and tries > 1:
            found = [one for (one,) in self.sampler.map(work, [1] * tries, self.n_jobs)]
        else:
            found = work(self.sampler, tries)
        costs = [objective.costs(labels).sum() for labels in found]
        return found[np.argmin(costs)], min(costs)


def _attempt(
    objective: Objective, n_clusters: int, move: Move, sampler: Sampler, tries: int
) -> list[np.ndarray]:
    search = Search(objective, n_clusters, sampler.max_qubits // 2, sampler.rng)
    task = together(move(search) for _ in range(tries))
    return complete(task, sampler, ramp(sampler.depth, GAMMA, BETA))
