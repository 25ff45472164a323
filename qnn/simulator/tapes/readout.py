"""Measurements that are diagonal in the computational basis: exact, sampled, and their adjoint."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pennylane as qml
from pennylane import measurements as mp

from qnn._arrays import is_traced, to_numpy
from qnn.simulator.memory import fits, require_memory
from qnn.simulator.tapes.circuit import Run
from qnn.simulator.tapes.gates import Phases, Unfit, is_diagonal
from qnn.simulator.tapes.reader import Reader

_EXACT = (mp.ExpectationMP, mp.VarianceMP, mp.ProbabilityMP, mp.StateMP)
_SAMPLED = (mp.ExpectationMP, mp.VarianceMP, mp.ProbabilityMP, mp.SampleMP, mp.CountsMP)
# Past this many expectations, all their words are summed in one sweep.
_FEW = 2


class Readout(NamedTuple):
    """A measurement of a sum of Z words, or else of the bits of some wires.

    With a `diagonal`, it is of the entry that those bits pick.
    """

    process: Any
    observable: Phases | None
    wires: tuple[int, ...]
    diagonal: np.ndarray | None = None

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


def read(process: Any, reader: Reader, sampled: bool) -> Readout:
    kind, operator = type(process), process.obs
    known = kind in (_SAMPLED if sampled else _EXACT) and process.mv is None
    if not known or (operator is None and process.eigvals() is not None):
        raise Unfit(f"the measurement {kind.__name__} is not one that the fast path makes")
    wires = tuple(reader.number[label] for label in process.wires)
    if operator is None:
        every = tuple(reader.number.values())
        return Readout(process, None, every if kind is mp.StateMP else wires or every)
    observable = operator.pauli_rep is not None and reader.z_sum(operator.pauli_rep)
    if not observable:
        readout = Readout(process, None, wires, _diagonal(operator))
        if readout.diagonal is None or not readout.scalar:
            raise Unfit(f"the observable {operator.name} is not a sum of Z words")
        return readout
    # These two follow the order or the rounding of PennyLane's own eigenvalues.
    if kind is mp.ProbabilityMP or getattr(process, "all_outcomes", False):
        if len(observable.words) > 1 or not wires or operator.diagonalizing_gates():
            raise Unfit("the outcomes of a sum of observables are listed")
        if kind is mp.ProbabilityMP:
            return Readout(process, None, wires)
    return Readout(process, observable, wires)


def _table(run: Run, observable: Phases) -> tuple[np.ndarray, float, float]:
    """The observable as table·multiple + constant."""
    weights = run.circuit.weights(observable)
    return *run.table(weights), weights[0]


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


def _exact(run: Run, readout: Readout) -> Any:
    state = run.state
    if readout.observable:
        table, multiple, constant = _table(run, readout.observable)
        mean = state.expectation(table)
        if readout.kind is mp.ExpectationMP:
            return multiple * mean + constant
        return multiple**2 * state.expectation((table - mean) ** 2)

    require_memory((max(readout.size, run.layout.count),), 32, "Measure fewer wires, or sample.")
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
    """The gradient of cotangent·exact(run, readouts), which is that of one diagonal observable."""
    weights, rest, stored = np.zeros(len(run.circuit.words)), [], run.layout.stored
    ends = np.cumsum([readout.size for readout in readouts])
    for readout, part in zip(readouts, np.split(cotangent, ends[:-1]), strict=True):
        if readout.observable and readout.kind is mp.ExpectationMP:
            weights += part[0] * run.circuit.weights(readout.observable)
        elif part.any():
            rest.append((readout, part))
    if not rest:
        table, multiple = run.table(weights)
        return multiple * run.gradient(table)

    total = np.multiply(*run.table(weights))
    for readout, part in rest:
        if readout.observable:
            table, multiple, _ = _table(run, readout.observable)
            total += (table - run.state.expectation(table)) ** 2 * (part[0] * multiple**2)
        else:
            if readout.diagonal is not None:
                part = part[0] * _by_outcome(run, readout, readout.diagonal)
            each = part if _in_order(run, readout) else part[run.outcomes(readout.wires)]
            total += (each[:stored] + each[::-1][:stored]) / 2 if run.layout.mirrored else each
            del each
    return run.gradient(total)


def _counts(bits: np.ndarray, times: np.ndarray, all_outcomes: bool) -> dict[str, Any]:
    width = bits.shape[1]
    texts = np.ascontiguousarray(bits + ord("0")).view(f"S{width}")[:, 0]
    seen, which = np.unique(texts, return_inverse=True)
    counts = np.bincount(which, times).astype(np.int64)
    if all_outcomes:
        require_memory((2**width,), 200, "Count fewer wires, or leave out all_outcomes.")
    zeros = {f"{outcome:0{width}b}": np.int64(0) for outcome in range(2**width * all_outcomes)}
    return zeros | dict(zip(seen.astype(str).tolist(), counts, strict=True))


def sampled(run: Run, readout: Readout, indices: np.ndarray) -> Any:
    """One measurement's result from drawn assignments."""
    kind, process = readout.kind, readout.process
    if not readout.observable:
        if kind is mp.CountsMP:
            distinct, times = np.unique(indices, return_counts=True)
            return _counts(run.bits(distinct)[:, readout.wires], times, process.all_outcomes)
        samples = run.bits(indices)[:, readout.wires]
        if kind is mp.SampleMP:
            return samples.astype(process._dtype or np.int64)
        require_memory((readout.size,), 16, "Measure fewer wires, or use qml.counts.")
        outcomes = samples @ (1 << np.arange(samples.shape[1])[::-1])
        if readout.diagonal is None:
            return np.bincount(outcomes, minlength=readout.size) / len(indices)
        values = readout.diagonal[outcomes]
    else:
        # A table of its own, so that an eigenvalue is not rounded by a multiple.
        run.spare()
        table, _, constant = _table(run, readout.observable)
        last = run.layout.count - 1
        values = table[np.where(indices < len(table), indices, last - indices)] + constant
    if kind is mp.CountsMP:
        zeros = dict.fromkeys(process.eigvals() if process.all_outcomes else (), np.int64(0))
        return zeros | dict(zip(*np.unique(values, return_counts=True), strict=True))
    if kind is mp.SampleMP:
        return values.astype(process._dtype or float)
    return values.mean() if kind is mp.ExpectationMP else values.var()
