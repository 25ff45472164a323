"""What the solver and the sampler ask an executor for: samples, values and gradients.

Each question is a `devices.task.Task` about one `Instance` at scaled angles.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from pennylane.tape import QuantumScript

from qnn.devices.executor import Executor, executor_for
from qnn.devices.kinds import bits_per_wire
from qnn.devices.survivors import note_survivors
from qnn.errors import NoSurvivorsError
from qnn.qaoa import closed_form
from qnn.qaoa.light_cones import LightCones
from qnn.qaoa.objectives import Objective
from qnn.qaoa.problem import Problem
from qnn.qaoa.simulation import Loss, Simulation, WholeState
from qnn.qaoa.tapes import Outcomes, Shift, Tapes, n_wires
from qnn.simulator import memory

# Up to this many states, the whole state is quicker than looking for a shorter way to the mean.
_FEW_STATES = 2**20
# A shot's state number, and the copy that sorting takes.
_BYTES_A_SHOT = 16


def is_noisy(executor: Executor) -> bool:
    """Whether outcomes may leave the valid states."""
    return executor.noisy or bits_per_wire(executor.device) == 2


class Instance:
    """A problem under a mixer, as a simulation and as tapes. Each is built on first use.

    Args:
        compact: Whether a two-level group takes one qubit, as it does on hardware.
    """

    def __init__(self, problem: Problem, mixer: str, compact: bool = False) -> None:
        self.problem, self.mixer, self.compact = problem, mixer, compact
        self.simulation = Simulation(problem, mixer)
        self._last_loss: tuple[Any, Loss] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        # Tables are quicker to rebuild than to send.
        return Instance, (self.problem, self.mixer, self.compact)

    @cached_property
    def tapes(self) -> Tapes:
        return Tapes(self.problem, self.mixer, self.compact)

    def loss(self, objective: Objective, depth: int) -> Loss:
        """The quickest exact way to an objective. Only the mean has any but the whole state."""
        shortcut = objective.name == "mean" and self.problem.n_states > _FEW_STATES
        key, last = (objective, depth if shortcut else None), self._last_loss
        if last is None or last[0] != key:
            ways: list[Loss] = [WholeState(self.simulation, objective)]
            if shortcut and closed_form.applies(self.problem, depth):
                ways.append(closed_form.ClosedForm(self.problem, self.mixer))
            elif shortcut and (cones := LightCones.of(self.problem, self.mixer, depth)):
                ways.append(cones)
            fitting = [way for way in ways if memory.is_free(way.n_bytes(gradient=True))]
            last = self._last_loss = key, min(fitting or ways, key=lambda way: way.work)
        return last[1]


@dataclass
class _Question:
    instance: Instance
    angles: np.ndarray
    shots: int | None

    @property
    def n_wires(self) -> int:
        return n_wires(self.instance.problem.encoding, self.instance.compact)

    @property
    def simulation_bytes(self) -> int:
        shots = _BYTES_A_SHOT * (self.shots or 0)
        return self.instance.simulation.n_bytes(memory.ENERGY_BYTES) + shots

    def circuits(self) -> Sequence[QuantumScript]:
        return [self.instance.tapes.tape(self.angles, self.shots)]

    def _drawn(self, rng: np.random.Generator) -> np.ndarray:
        assert self.shots
        return self.instance.simulation.state(self.angles).sample(self.shots, rng)

    def _counted(self, rng: np.random.Generator) -> Outcomes:
        indices, counts = np.unique(self._drawn(rng), return_counts=True)
        encoding = self.instance.problem.encoding
        return Outcomes(encoding.bits(encoding.unravel(indices)), counts / counts.sum())


class Counts(_Question):
    """Each valid outcome that was drawn, with its share of the shots."""

    def simulate(self, rng: np.random.Generator) -> Outcomes:
        return self._counted(rng)

    def read(self, results: Sequence[Any], rng: np.random.Generator) -> Outcomes:
        return self.instance.tapes.read(results[0])


class Draw(_Question):
    """The levels of each valid shot, of shape (valid shots, n_variables)."""

    def simulate(self, rng: np.random.Generator) -> np.ndarray:
        return self.instance.problem.encoding.unravel(self._drawn(rng))

    def read(self, results: Sequence[Any], rng: np.random.Generator) -> np.ndarray:
        assert self.shots
        outcomes = self.instance.tapes.read(results[0])
        levels = self.instance.problem.encoding.levels(outcomes.bits)
        return levels.repeat(outcomes.counts(self.shots), axis=0)


@dataclass
class _ObjectiveQuestion(_Question):
    objective: Objective
    differentiates: ClassVar[bool]

    @property
    def simulation_bytes(self) -> int:
        return super().simulation_bytes if self.shots else self.loss.n_bytes(self.differentiates)

    @property
    def loss(self) -> Loss:
        return self.instance.loss(self.objective, len(self.angles))

    def _of(self, outcomes: Outcomes) -> tuple[float, np.ndarray, float]:
        problem = self.instance.problem
        costs = problem.polynomial.values(outcomes.bits) - problem.moments_less_offset[0]
        return self.objective.bind(costs / problem.scale)(outcomes)


class Value(_ObjectiveQuestion):
    """The objective over the valid outcomes."""

    differentiates = False

    def simulate(self, rng: np.random.Generator) -> float:
        return self._of(self._counted(rng))[0] if self.shots else self.loss.value(self.angles)

    def read(self, results: Sequence[Any], rng: np.random.Generator) -> float:
        outcomes = self.instance.tapes.read(results[0])
        require_survivors([outcomes.valid_share], self.shots)
        return self._of(outcomes)[0]


class Gradient(_ObjectiveQuestion):
    """The objective over the valid outcomes, and its gradient: from circuits, by shifting gates."""

    differentiates = True

    def simulate(self, rng: np.random.Generator) -> tuple[float, np.ndarray]:
        if not self.shots:
            return self.loss.value_and_grad(self.angles)
        # The noise of this estimate is that of every shifted circuit's own shots.
        return self.read(executor_for(None, rng).run_circuits(self.circuits()), rng)

    def circuits(self) -> Sequence[QuantumScript]:
        (tape,) = super().circuits()
        self._shifts: list[Shift] = self.instance.tapes.shifts(tape, len(self.angles))
        return [tape, *(shift.tape for shift in self._shifts)]

    def read(self, results: Sequence[Any], rng: np.random.Generator) -> tuple[float, np.ndarray]:
        """The shift rule holds for unnormalised shares, so the valid share divides last."""
        centre, *shifted = batch = list(map(self.instance.tapes.read, results))
        require_survivors([centre.valid_share], self.shots)
        # The observable is needed on every outcome seen, the shifted circuits' included.
        bits = np.concatenate([outcomes.bits for outcomes in batch])
        padded = Outcomes(bits, np.pad(centre.shares, (0, len(bits) - len(centre.bits))))
        value, observable, factor = self._of(padded)
        centred = observable - padded.expectation(observable)
        pieces = np.split(centred, np.cumsum([len(outcomes.bits) for outcomes in batch]))[1:-1]
        gradient = np.zeros(self.angles.shape)
        for shift, outcomes, piece in zip(self._shifts, shifted, pieces, strict=True):
            gradient[shift.angle] += shift.weight * (outcomes.shares @ piece)
        return value, gradient * factor / centre.valid_share


@dataclass
class Distribution(_Question):
    """The costs, less the offset, and the shares of the outcomes that are valid for `original`.

    The simulator gives every valid state, exactly, whatever the shots.

    Attributes:
        original: The instance's problem, or the one that it is the penalty form of.
    """

    original: Problem

    def simulate(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        shares = self.instance.simulation.state(self.angles).probabilities()
        encoding = self.original.encoding
        if self.original is not self.instance.problem:
            place_values = Problem.from_arrays(np.diag(2.0 ** np.arange(encoding.n_qubits)[::-1]))
            shares = shares[place_values.polynomial.table(encoding).astype(int)]
        return self.original.polynomial.table(encoding), shares

    @property
    def simulation_bytes(self) -> int:
        return self.instance.simulation.n_bytes(memory.GRADIENT_BYTES)

    def read(self, results: Sequence[Any], rng: np.random.Generator) -> tuple[np.ndarray, ...]:
        outcomes = valid_for(self.original, self.instance.tapes.read(results[0]), self.shots)
        return self.original.polynomial.values(outcomes.bits), outcomes.shares


def valid_for(problem: Problem, outcomes: Outcomes, shots: int | None) -> Outcomes:
    """The outcomes that meet `problem`'s constraints, as those of its penalty form need not."""
    valid = problem.encoding.valid(outcomes.bits)
    outcomes = Outcomes(outcomes.bits[valid], outcomes.shares[valid])
    require_survivors([outcomes.valid_share], shots)
    return outcomes


def require_survivors(valid_shares: Sequence[float], shots: int | None) -> None:
    """Raise if none of these circuits gave anything valid."""
    note_survivors(sum(valid_shares) * (shots or 1), len(valid_shares) * (shots or 1))
    if not any(valid_shares):
        raise NoSurvivorsError(
            f"None of the {f'{shots} shots' if shots else 'outcomes'} of a circuit had the right "
            "number of bits set in every one_hot and choose group. Use more shots, a lower depth "
            "or fewer qubits (or, under the X mixer, the default penalty)."
        )


def require_room(executor: Executor, task: Any) -> None:
    """Raise `TooLargeError` unless the executor has wires and memory enough for `task`."""
    if not executor.fits(task):
        executor.require_room(
            task,
            f"A general simulator holds every state of all {task.n_wires} qubits, and the built-in "
            "one every valid state. QAOA.tune needs neither, and hardware can draw the shots.",
        )
