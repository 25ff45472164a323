"""A problem's QAOA state on the built-in kernels.

Here, and wherever angles are called *scaled*, the cost is (C − its mean) / `Problem.scale`.
"""

from functools import lru_cache

import numpy as np

from qnn.qaoa.angles import ValueAndGrad
from qnn.qaoa.circuit import mixer_pairs
from qnn.qaoa.encoding import Encoding
from qnn.qaoa.objectives import Objective
from qnn.qaoa.problem import Problem
from qnn.simulator import engine


@lru_cache(maxsize=128)
def _ansatz(sizes: tuple[int, ...], mixer: str) -> engine.Ansatz:
    return engine.Ansatz(sizes, [mixer_pairs(size, mixer) for size in sizes])


def cost_table(encoding: Encoding, matrix: np.ndarray, constant: float) -> np.ndarray:
    """x·matrix·x + constant for every valid state, in the order of `Encoding.unravel`."""
    if not encoding.in_order:
        matrix = np.pad(matrix, (0, 1))[np.ix_(encoding.wires, encoding.wires)]
    return engine.cost_table(encoding.sizes, np.zeros(len(matrix)), matrix, constant)


class Simulation:
    """Holds the scaled cost table, which is built once."""

    def __init__(self, problem: Problem, mixer: str) -> None:
        scale = problem.scale
        constant = (problem.offset - problem.moments[0]) / scale
        self.problem = problem
        self.table = cost_table(problem.encoding, problem.matrix / scale, constant)
        self._ansatz = _ansatz(problem.encoding.sizes, mixer)

    def state(self, angles: np.ndarray) -> engine.State:
        return self._ansatz.run(self.table, angles)

    def sample(self, angles: np.ndarray, shots: int, rng: np.random.Generator) -> np.ndarray:
        """Levels, of shape (shots, n_variables)."""
        return self.problem.encoding.unravel(self.state(angles).sample(shots, rng))

    def function(self, objective: Objective) -> ValueAndGrad:
        """From angles to the objective and its adjoint gradient."""
        bound = objective(self.table)

        def value_and_grad(angles: np.ndarray) -> tuple[float, np.ndarray]:
            state = self.state(angles)
            value, observable, factor = bound(state)
            return value, factor * state.gradient(observable)

        return value_and_grad
