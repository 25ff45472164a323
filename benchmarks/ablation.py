"""The QAOA estimators with a part taken away, to show what that part contributes."""

import numpy as np

from qnn.qaoa.problem import Problem
from qnn.qaoa.sampler import Sampler


class UniformSampler(Sampler):
    """The same number of shots, drawn uniformly from the valid states."""

    def _draw(self, problems, angles, shots):
        return [problem.encoding.uniform(shots, self.rng) for problem in problems]

    def tune(self, problem, start=None, max_steps=30):
        return np.zeros((self.depth, 2))


class UncoupledSampler(Sampler):
    """QAOA on each cost without the terms that join two variables, so on a product state."""

    def _draw(self, problems, angles, shots):
        return super()._draw([without_couplings(p) for p in problems], angles, shots)

    def tune(self, problem, start=None, max_steps=30):
        return super().tune(without_couplings(problem), start, max_steps)


def without_couplings(problem: Problem) -> Problem:
    """Each variable keeps its own terms and the mean pull of the others."""
    owners, shares = problem.encoding.owners, problem.encoding.shares
    between = problem.matrix * (owners[:, None] != owners)
    fields = problem.matrix.diagonal() + 2 * between @ shares
    return Problem(np.diag(fields), problem.encoding.groups)


def uniform(estimator: type) -> type:
    return type(estimator.__name__, (estimator,), {"_sampler_type": UniformSampler})


def uncoupled(estimator: type) -> type:
    return type(estimator.__name__, (estimator,), {"_sampler_type": UncoupledSampler})
