"""Read a measurement, and give its exact value and that value's gradient."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pennylane as qml
from pennylane import measurements as mp

from qnn._arrays import is_traced, to_numpy
from qnn.simulator.kernels.buffers import new_planes
from qnn.simulator.memory import AMPLITUDE_BYTES, fits, require_memory
from qnn.simulator.tapes import sentences
from qnn.simulator.tapes.gates import Phases, Unfit, is_diagonal
from qnn.simulator.tapes.reader import OperationReader
from qnn.simulator.tapes.run import Run
from qnn.simulator.tapes.sentences import PauliSum

_EXACT = (mp.ExpectationMP, mp.VarianceMP, mp.ProbabilityMP, mp.StateMP)
_SAMPLED = (mp.ExpectationMP, mp.VarianceMP, mp.ProbabilityMP, mp.SampleMP, mp.CountsMP)
# Past this many expectations, all their words are summed in one sweep.
_FEW = 2


class Readout(NamedTuple):
    """A measurement of a sum of Z words, or else of the bits of some wires.

    With a `diagonal`, it is of the entry that those bits pick. With a `pauli_sum`, it is of that.
    """

    process: Any
    observable: Phases | None
    wires: tuple[int, ...]
    diagonal: np.ndarray | None = None
    pauli_sum: PauliSum | None = None

    @property
    def kind(self) -> type:
        return type(self.process)

    @property
    def scalar(self) -> bool:
        return self.kind in (mp.ExpectationMP, mp.VarianceMP)

    @property
    def size(self) -> int:
        """How many numbers it gives exactly."""
        return 1 if self.scalar else 2 ** len(self.wires)


def _diagonal(operator: Any) -> np.ndarray | None:
    """The diagonal of an observable that is given as a matrix or a state, if it has no more."""
    if any(map(is_traced, operator.data)) or not fits((2,) * len(operator.wires)):
        return None
    if isinstance(operator, qml.ops.qubit.BasisStateProjector):
        return np.asarray(operator.compute_eigvals(to_numpy(operator.data[0]).astype(int)))
    if isinstance(operator, qml.Hermitian):
        matrix = to_numpy(operator.data[0])
        if is_diagonal(matrix) and not matrix.diagonal().imag.any():
            return matrix.diagonal().real.astype(float)
    return None


def read(process: Any, reader: OperationReader, sampled: bool) -> Readout:
    kind, operator = type(process), process.obs
    known = kind in (_SAMPLED if sampled else _EXACT) and process.mv is None
    if not known or (operator is None and process.eigvals() is not None):
        raise Unfit(f"the measurement {kind.__name__} is not one that the fast path makes")
    wires = tuple(reader.number[label] for label in process.wires)
    if operator is None:
        every = tuple(reader.number.values())
        if kind is mp.StateMP and 0 < len(wires) < len(every):
            raise Unfit("the state of only some of the wires is asked for")
        return Readout(process, None, wires or every)
    if operator.pauli_rep is None:
        readout = Readout(process, None, wires, _diagonal(operator))
        if readout.diagonal is None or not readout.scalar:
            raise Unfit(
                f"the observable {operator.name} is neither diagonal nor a sum of Pauli words"
            )
        return readout
    observable = sentences.observable(operator.pauli_rep, reader.labels, reader.number)
    if isinstance(observable, PauliSum):
        if kind is mp.ProbabilityMP:
            raise Unfit("the outcomes of an observable with X or Y are listed")
        return Readout(process, None, wires, pauli_sum=observable)
    # These two follow the order or the rounding of PennyLane's own eigenvalues.
    if kind is mp.ProbabilityMP or getattr(process, "all_outcomes", False):
        if len(observable.words) > 1 or not wires or operator.diagonalizing_gates():
            raise Unfit("the outcomes of a sum of observables are listed")
        if kind is mp.ProbabilityMP:
            return Readout(process, None, wires)
    return Readout(process, observable, wires)


def observable_table(
    run: Run, observable: Phases, exactly: bool = False
) -> tuple[np.ndarray, float, float]:
    """The observable as table·multiple + constant. With `exactly`, the multiple is 1."""
    weights = run.circuit.weights(observable)
    return *run.table(weights, exactly), weights[0]


def _in_order(run: Run, readout: Readout) -> bool:
    """Whether the engine's assignments are the outcomes, in their order."""
    wires = sum(run.circuit.blocks, ())
    return readout.wires == wires and run.layout.count == 2 ** len(wires)


def _probabilities(run: Run, readout: Readout) -> np.ndarray:
    result = run.state.probabilities()
    if _in_order(run, readout):
        return result
    return np.bincount(run.outcomes(readout.wires), result, 2 ** len(readout.wires))


def _by_outcome(run: Run, readout: Readout, diagonal: np.ndarray) -> np.ndarray:
    """The diagonal observable whose mean, and its gradient, are those of this measurement."""
    if readout.kind is mp.ExpectationMP:
        return diagonal
    return (diagonal - _probabilities(run, readout) @ diagonal) ** 2


def _inner(run: Run, left: np.ndarray, right: np.ndarray) -> float:
    """The real part of the inner product of two states, given as planes."""
    count = run.layout.count
    return float(np.einsum("pi,pi->", left[:, :count], right[:, :count]))


def _applied(run: Run, pauli_sum: PauliSum, planes: np.ndarray) -> np.ndarray:
    return run.apply(planes, pauli_sum.terms, pauli_sum.weights)


def _exact(run: Run, readout: Readout) -> Any:
    state = run.state
    if readout.pauli_sum:
        applied = _applied(run, readout.pauli_sum, state.planes)
        mean = _inner(run, state.planes, applied)
        return mean if readout.kind is mp.ExpectationMP else _inner(run, applied, applied) - mean**2
    if readout.observable:
        table, multiple, constant = observable_table(run, readout.observable)
        mean = state.expectation(table)
        if readout.kind is mp.ExpectationMP:
            return multiple * mean + constant
        return multiple**2 * state.expectation((table - mean) ** 2)

    largest = max(readout.size, run.layout.count)
    require_memory((largest,), 2 * AMPLITUDE_BYTES, "Measure fewer wires, or sample.")
    if readout.kind is mp.ProbabilityMP:
        return _probabilities(run, readout)
    if readout.diagonal is not None:
        return _probabilities(run, readout) @ _by_outcome(run, readout, readout.diagonal)
    real, imaginary = state.planes[:, : run.layout.stored]
    stored = (real + 1j * imaginary) * run.global_phase()
    result = np.zeros(readout.size, dtype=complex)
    result[run.outcomes(readout.wires)] = (
        np.append(stored, stored[::-1]) if run.layout.mirrored else stored
    )
    return result


def exact(run: Run, readouts: Sequence[Readout]) -> np.ndarray:
    """The results of all the measurements, end to end."""
    means = None
    if sum(bool(r.observable) and r.kind is mp.ExpectationMP for r in readouts) > _FEW:
        means = run.word_sums(run.state.probabilities())
        means[0] = 1.0
    results = [
        run.circuit.weights(readout.observable) @ means
        if means is not None and readout.observable and readout.kind is mp.ExpectationMP
        else _exact(run, readout)
        for readout in readouts
    ]
    return np.atleast_1d(results[0]) if len(results) == 1 else np.hstack(results)


def pull_back(run: Run, readouts: Sequence[Readout], cotangent: np.ndarray) -> np.ndarray:
    """The gradient of cotangent·exact(run, readouts), which is that of one observable's mean."""
    weights = np.zeros(len(run.circuit.words))
    rest: list[tuple[Readout, Any]] = []
    flipping: list[tuple[Readout, Any]] = []
    ends = np.cumsum([readout.size for readout in readouts])
    for readout, part in zip(readouts, np.split(cotangent, ends[:-1]), strict=True):
        if readout.observable and readout.kind is mp.ExpectationMP:
            weights += part[0] * run.circuit.weights(readout.observable)
        elif part.any():
            (flipping if readout.pauli_sum else rest).append((readout, part))
    if not rest and not flipping:
        table, multiple = run.table(weights)
        return multiple * run.gradient(table)

    total, stored = np.multiply(*run.table(weights)), run.layout.stored
    for readout, part in rest:
        if readout.observable:
            table, multiple, _ = observable_table(run, readout.observable)
            total += (table - run.state.expectation(table)) ** 2 * (part[0] * multiple**2)
        else:
            if readout.diagonal is not None:
                part = part[0] * _by_outcome(run, readout, readout.diagonal)
            each = part if _in_order(run, readout) else part[run.outcomes(readout.wires)]
            total += (each[:stored] + each[::-1][:stored]) / 2 if run.layout.mirrored else each
            del each
    return run.gradient(_observed(run, total, flipping) if flipping else total)


def _observed(run: Run, table: np.ndarray, flipping: list[tuple[Readout, Any]]) -> np.ndarray:
    """The state times the sum of a table and of observables with X or Y, each by its cotangent."""
    psi, count = run.state.planes, run.layout.count
    observed = new_planes(count)
    np.multiply(psi[:, :count], table, out=observed[:, :count])
    for readout, [share] in flipping:
        assert readout.pauli_sum
        applied = _applied(run, readout.pauli_sum, psi)
        if readout.kind is mp.VarianceMP:
            # The variance has the gradient of H² − 2·mean·H.
            observed[:, :count] -= 2 * share * _inner(run, psi, applied) * applied[:, :count]
            applied = _applied(run, readout.pauli_sum, applied)
        applied[:, :count] *= share
        observed[:, :count] += applied[:, :count]
    return observed
