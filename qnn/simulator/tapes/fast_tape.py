"""One tape on the fast path: recognised, then run as a function of its traced angles."""

import math
from collections.abc import Callable, Hashable, Sequence
from functools import reduce
from itertools import accumulate
from operator import or_
from typing import Any

import numpy as np
import pennylane as qml

from qnn import _arrays, _frameworks
from qnn.simulator.memory import ADJOINT_BYTES, ENERGY_BYTES
from qnn.simulator.tapes import readout, sampling
from qnn.simulator.tapes.circuit import blocks_of
from qnn.simulator.tapes.gates import Unfit
from qnn.simulator.tapes.reader import OperationReader
from qnn.simulator.tapes.run import Run
from qnn.simulator.tapes.screening import screen
from qnn.simulator.tapes.sentences import commute

# Below this many wires, NumPy runs a whole batch sooner than a loop over its rows.
_BATCHED_FROM = 10
# Keeps the stand-ins for angles that are not known yet from being 0 or whole numbers.
_OFF_SQUARES = 0.1


class FastTape(_frameworks.Function):
    """A tape that the engine can run. Raises `Unfit` if the tape is not for the fast path.

    Args:
        tape: The circuit.
        labels: Its wires, and any idle ones that it measures, in the order of "all wires".
        run_general: Runs a tape differentiably, for derivatives past the first.
    """

    def __init__(
        self, tape: Any, labels: Sequence[Hashable], run_general: Callable[[Any], Any]
    ) -> None:
        self._shots, self._run_general = tape.shots, run_general
        screen(tape.operations, len(labels))
        self._reader = reader = OperationReader(labels)
        with qml.QueuingManager.stop_recording():
            measurements, rotations = tape.measurements, list[Any]()
            if tape.shots:
                measurements, rotations = sampling.in_z_basis(measurements, labels)
            self._readouts = [readout.read(m, reader, bool(tape.shots)) for m in measurements]
            for operation in (*tape.operations, *rotations):
                reader.read(operation)
        self._traced = [i for i, value in enumerate(reader.values) if _arrays.is_traced(value)]
        has_state = any(r.kind is qml.measurements.StateMP for r in self._readouts)
        if self._traced and (tape.shots or has_state):
            raise Unfit("samples or the state are differentiated or compiled")
        if not (self._readouts and labels):
            raise Unfit("nothing is measured")

        # Unrelated stand-ins reach every basis state that the true angles can.
        known = [_arrays.peek(v, math.sqrt(i + _OFF_SQUARES)) for i, v in enumerate(reader.values)]
        shapes = {getattr(value, "shape", ()) for value in known} - {()}
        self._batch: tuple[int, ...] = shapes.pop() if shapes else ()
        if shapes or len(self._batch) > 1 or self._batch == (0,):
            raise Unfit("the angles are not one batch")
        if self._batch and len(labels) < _BATCHED_FROM:
            raise Unfit(f"a batch on fewer than {_BATCHED_FROM} wires is quicker in NumPy")
        values = np.array(np.broadcast_arrays(*known) if self._batch else known)
        if np.iscomplexobj(values) or not np.isfinite(values).all():
            raise Unfit("an angle is not a finite real number")
        # One column for each row of the batch.
        self._values = values.reshape(len(known), -1)

        observables = tuple(r.observable for r in self._readouts if r.observable)
        flipped = reduce(or_, (r.pauli_sum.flipped for r in self._readouts if r.pauli_sum), 0)
        wanted = frozenset(self._traced)
        blocks = blocks_of(tuple(reader.readings), len(labels), wanted, observables, flipped)
        self._circuit = blocks.circuit(self._values[:, 0])
        for column in self._values.T:
            self.sizes = tuple([v.basis.count for v in self._circuit.variables(column)])
        self.shape = (*self._batch, sum(r.size for r in self._readouts))

    def _columns(self, angles: np.ndarray) -> np.ndarray:
        values = self._values.copy()
        values[self._traced] = np.reshape(angles, (len(self._traced), values.shape[1]))
        return values.T

    def value(self, angles: np.ndarray, *_: np.ndarray) -> np.ndarray:
        rows = [
            readout.exact(Run(self._circuit, values, ENERGY_BYTES), self._readouts)
            for values in self._columns(angles)
        ]
        return np.array(rows) if self._batch else rows[0]

    def value_and_pullback(
        self, angles: np.ndarray, *_: np.ndarray
    ) -> tuple[np.ndarray, _frameworks.Pullback]:
        columns = self._columns(angles)
        # The first pullback uses up the value's own state. A batch's states would not all fit.
        kept = [] if self._batch else [Run(self._circuit, columns[0], ADJOINT_BYTES)]
        value = readout.exact(kept[0], self._readouts) if kept else self.value(angles)

        def pullback(cotangent: np.ndarray) -> np.ndarray:
            gradient = np.zeros(self._values.shape)
            for index, row in enumerate(cotangent.reshape(len(columns), -1)):
                if row.any():
                    run = kept.pop() if kept else Run(self._circuit, columns[index], ADJOINT_BYTES)
                    gradient[:, index] = readout.pull_back(run, self._readouts, row)
                    del run
            return gradient[self._traced].ravel()

        return value, pullback

    def reference(self, angles: Any) -> Any:
        angles = angles.reshape((len(self._traced), *self._batch))
        reader = self._reader
        given = dict(zip(self._traced, angles, strict=True))
        with qml.QueuingManager.stop_recording():
            operations = [
                _with_angle(operation, given[slot]) if slot in given else operation
                for operation, (_, slot) in zip(reader.operations, reader.readings, strict=True)
            ]
            processes = [
                r.process if r.scalar else qml.probs([reader.labels[wire] for wire in r.wires])
                for r in self._readouts
            ]
        results = self._run_general(qml.tape.QuantumScript(operations, processes))
        results = results if len(processes) > 1 else [results]
        return qml.math.concatenate([qml.math.reshape(r, (*self._batch, -1)) for r in results], -1)

    def exact(self, interface: str) -> Any:
        """The tape's result without shots, in the arrays of `interface`."""
        angles = [self._reader.values[slot] for slot in self._traced]
        if angles and self._batch:
            ones = qml.math.convert_like(np.ones(self._batch), angles[0])
            angles = [angle * ones for angle in angles]
        if angles:
            stacked = _frameworks.stack(angles)
            flat = _frameworks.call(self, stacked.reshape(-1) if self._batch else stacked)
        else:
            flat = self.value(np.empty(0))
        results = []
        ends = accumulate(r.size for r in self._readouts)
        for r, end in zip(self._readouts, ends, strict=True):
            # With an ellipsis, one number would come as an array, which cannot be rounded.
            rows = (slice(None),) * len(self._batch)
            result = flat[(*rows, end - 1 if r.scalar else slice(end - r.size, end))]
            if not angles:
                result = result if r.kind is qml.measurements.StateMP else result.real
                if interface != "numpy":
                    result = qml.math.asarray(result, like=interface)
            results.append(result)
        return _unwrapped(results)

    def sampled(self, rng: np.random.Generator) -> Any:
        """The tape's result with its shots. All its measurements share them."""
        rows = [self._sample_row(values, rng) for values in self._values.T]
        bins = [
            _unwrapped(
                [_stacked(each) if self._batch else each[0] for each in zip(*one, strict=True)]
            )
            for one in zip(*rows, strict=True)
        ]
        return tuple(bins) if self._shots.has_partitioned_shots else bins[0]

    def _sample_row(self, values: np.ndarray, rng: np.random.Generator) -> list[list[Any]]:
        sampling.require_room(self._shots.total_shots, len(self._reader.labels), self._readouts)
        run = Run(self._circuit, values, ENERGY_BYTES)
        drawn = run.state.sample(self._shots.total_shots, rng)
        return [
            [sampling.result(run, r, drawn[start:stop]) for r in self._readouts]
            for start, stop in self._shots.bins()
        ]


def _with_angle(operation: Any, angle: Any) -> Any:
    if isinstance(operation, qml.ops.Evolution):
        # One Trotter step, where it is exact, spares default.qubit a dense matrix.
        base = operation.base
        exact = commute(base.pauli_rep)
        return qml.ApproxTimeEvolution(base, angle, 1) if exact else qml.evolve(base, angle)
    return qml.ops.functions.bind_new_parameters(operation, (*operation.data[:-1], angle))


def _stacked(results: Sequence[Any]) -> Any:
    return list(results) if isinstance(results[0], dict) else np.array(results)


def _unwrapped(results: Sequence[Any]) -> Any:
    return tuple(results) if len(results) > 1 else results[0]
