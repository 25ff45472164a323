"""A problem's QAOA state on the built-in kernels.

Here, and wherever angles are called *scaled*, the cost is (C − its mean) / `Problem.scale`.
"""

from functools import cached_property, lru_cache
from typing import Protocol

import numpy as np

from qnn.qaoa.circuit import mixer_pairs
from qnn.qaoa.encoding import Blocks, Encoding
from qnn.qaoa.objectives import Bound, Objective
from qnn.qaoa.problem import Problem
from qnn.simulator import engine, memory

# No memory holds this many amplitudes, so their mixers need not be sized.
MOST_STATES = 2**40


def _pairs(blocks: Blocks, mixer: str) -> list[tuple[tuple[int, int], ...]]:
    widths = (block if isinstance(block, int) else block.wires for block in blocks)
    return [mixer_pairs(width, mixer) for width in widths]


@lru_cache(maxsize=128)
def ansatz(blocks: Blocks, mixer: str) -> engine.Ansatz:
    """The engine's form of the circuit, for the `blocks` of an `Encoding`."""
    return engine.Ansatz(blocks, _pairs(blocks, mixer))


@lru_cache(maxsize=512)
def state_bytes(encoding: Encoding, mixer: str, bytes_each: int) -> int:
    """The memory of a simulation that holds `bytes_each` bytes for each valid state."""
    if encoding.n_states > MOST_STATES:
        return encoding.n_states * bytes_each
    # The engine sizes a complete mixer without a list of its pairs, which could be millions.
    pairs = None if mixer == "complete" else _pairs(encoding.blocks, mixer)
    return engine.memory_needed(encoding.blocks, bytes_each, pairs)


class Simulation:
    """Holds the scaled cost table, which is built once, on first use."""

    def __init__(self, problem: Problem, mixer: str) -> None:
        self.problem, self.mixer = problem, mixer
        # Not a `cached_property`, whose lock shows in the time of a small problem.
        self._table: np.ndarray | None = None

    @property
    def table(self) -> np.ndarray:
        if self._table is None:
            problem = self.problem
            mean = problem.moments_less_offset[0]
            self._table = problem.polynomial.table(problem.encoding, problem.scale, mean)
        return self._table

    def state(self, angles: np.ndarray) -> engine.State:
        table = self.table
        return ansatz(self.problem.encoding.blocks, self.mixer).run(table, angles)

    def n_bytes(self, bytes_each: int) -> int:
        return state_bytes(self.problem.encoding, self.mixer, bytes_each)


class Loss(Protocol):
    """One way to compute an objective exactly, at scaled angles.

    Attributes:
        name: What `Result.tuned_on` calls it.
        work: About how many amplitudes a simulation would hold, if a layer took as long.
    """

    name: str
    work: int

    def n_bytes(self, gradient: bool) -> int: ...
    def value(self, angles: np.ndarray) -> float: ...
    def value_and_grad(self, angles: np.ndarray) -> tuple[float, np.ndarray]: ...


class WholeState:
    """Any objective, from every amplitude, with the adjoint gradient."""

    name = "simulator"

    def __init__(self, simulation: Simulation, objective: Objective) -> None:
        self._simulation, self._objective = simulation, objective
        self.work = simulation.problem.n_states

    def n_bytes(self, gradient: bool) -> int:
        bytes_each = memory.ADJOINT_BYTES if gradient else memory.ENERGY_BYTES
        return self._simulation.n_bytes(bytes_each + self._objective.bytes_each)

    @cached_property
    def _bound(self) -> Bound:
        return self._objective.bind(self._simulation.table)

    def value(self, angles: np.ndarray) -> float:
        return self._bound(self._simulation.state(angles))[0]

    def value_and_grad(self, angles: np.ndarray) -> tuple[float, np.ndarray]:
        state = self._simulation.state(angles)
        value, observable, factor = self._bound(state)
        return value, factor * state.gradient(observable)
