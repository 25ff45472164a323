"""Native gates, with their parameters set apart, and the states that lightning makes of them."""

from collections.abc import Hashable, Iterator, Sequence
from functools import cache
from itertools import groupby
from typing import Any

import numpy as np
import pennylane as qml
from pennylane.tape import QuantumScript

from qnn import _frameworks
from qnn._arrays import is_traced, to_numpy
from qnn.simulator.general.lowering import NativeGate, Unsupported, lowered, pauli_word

_MATRIX_AXES = {qml.StatePrep: 1, qml.QubitUnitary: 2}


@cache
def _lightning() -> Any:
    """A device that never runs. Its classes do, since they hold no state between circuits."""
    return qml.device("lightning.qubit", seed=0)


class NativeCircuit:
    """Operations as native gates on the wires from 0 up. Raises `Unsupported`.

    Args:
        operations: Their parameters may be traced, or batches of one size.
        labels: The wires, in the order in which they are numbered.
        batch: The size of the batch, if there is one.
        differentiated: Whether any parameter is traced.

    Attributes:
        traced: The distinct parameters that are traced: first single ones, then batches.
        trained: Among the parameters of the native gates, the positions of the traced ones.
    """

    def __init__(
        self,
        operations: Sequence[Any],
        labels: Sequence[Hashable],
        batch: int | None,
        differentiated: bool,
    ) -> None:
        self.n_wires, self.n_rows = len(labels), batch or 1
        gates = _numbered(lowered(operations, differentiated), labels)
        self.traced: list[Any] = []
        self.trained: list[int] = []
        self._operations: list[Any] = []
        # The gates that are built anew for each call, and those built anew for each row.
        self._per_call: list[tuple[int, NativeGate, list[Any]]] = []
        self._per_row: list[tuple[int, NativeGate, list[Any]]] = []
        in_gates, n_parameters = [], 0
        for position, gate in enumerate(gates):
            data = gate.operation.data
            if all(isinstance(value, float) for value in data):
                self._operations.append(gate.built())
            else:
                # Copies, since a buffer of data may be filled anew before the gradient is taken.
                values = [v if is_traced(v) else np.array(to_numpy(v)) for v in data]
                for index, value in enumerate(values):
                    if not isinstance(value, float | np.ndarray):
                        in_gates.append(value)
                        self.trained.append(n_parameters + index)
                batched = [_is_batch(value, gate, batch) for value in values]
                self._operations.append(None)
                (self._per_row if any(batched) else self._per_call).append((position, gate, values))
            n_parameters += len(data)
        self.traced = sorted({id(v): v for v in in_gates}.values(), key=_axes)
        sizes = [self.n_rows if _axes(value) else 1 for value in self.traced]
        self._starts = dict(
            zip(map(id, self.traced), np.cumsum([0, *sizes]).tolist(), strict=False)
        )
        self._first_row = np.array([self._starts[id(value)] for value in in_gates], dtype=int)
        self._row_step = np.array([_axes(value) for value in in_gates], dtype=int)
        self.n_angles = sum(sizes)

    def angles(self) -> Any:
        """The traced parameters end to end, as one array of their framework."""
        singles = [value for value in self.traced if not _axes(value)]
        batches = self.traced[len(singles) :]
        parts = [_frameworks.stack(part).reshape(-1) for part in (singles, batches) if part]
        return qml.math.concatenate(parts) if len(parts) > 1 else parts[0]

    def positions(self, row: int) -> np.ndarray:
        """Where in `angles` each trained parameter of this row of the batch is."""
        return self._first_row + row * self._row_step

    def rows(self, angles: Any = None, rows: Sequence[int] | None = None) -> Iterator[list[Any]]:
        """The native operations for each row of the batch, with these angles."""
        shared = list(self._operations)
        for position, gate, values in self._per_call:
            shared[position] = gate.built([self._value(v, gate, angles, 0) for v in values])
        for row in range(self.n_rows) if rows is None else rows:
            operations = list(shared)
            for position, gate, values in self._per_row:
                operations[position] = gate.built(
                    [self._value(v, gate, angles, row) for v in values]
                )
            yield operations

    def broadcast(self, angles: Any) -> list[Any]:
        """The native operations for the whole batch at once, with these angles of any framework."""
        n_singles = sum(not _axes(value) for value in self.traced)
        # torch differentiates one pass over an array far sooner than an index for each entry.
        parts = [*angles[:n_singles], *angles[n_singles:].reshape(-1, self.n_rows)]
        given = {id(value): part for value, part in zip(self.traced, parts, strict=True)}
        operations = list(self._operations)
        for position, gate, values in (*self._per_call, *self._per_row):
            operations[position] = gate.built([given.get(id(value), value) for value in values])
        return operations

    def _value(self, value: Any, gate: NativeGate, angles: Any, row: int) -> Any:
        if (start := self._starts.get(id(value))) is not None:
            return angles[start + row * _axes(value)]
        axes = _MATRIX_AXES.get(type(gate.operation), 0)
        value = value[row] if np.ndim(value) > axes else value
        return value if axes else float(value)


def _axes(value: Any) -> int:
    # autograd traces Python's floats too, which have no shape.
    return len(getattr(value, "shape", ()))


def _numbered(gates: list[NativeGate], labels: Sequence[Hashable]) -> list[NativeGate]:
    numbers = {label: number for number, label in enumerate(labels)}
    used = {wire for gate in gates for wire in gate.operation.wires.labels}
    if not used <= numbers.keys():
        raise Unsupported
    if any(type(label) is not int or label != number for label, number in numbers.items()):
        gates = [gate.renumbered(numbers) for gate in gates]
    # The adjoint method needs a wire on every gate.
    return [
        _on_first_wire(gate) if type(gate.operation) is qml.GlobalPhase else gate for gate in gates
    ]


def _on_first_wire(phase: NativeGate) -> NativeGate:
    return phase._replace(operation=qml.GlobalPhase(phase.operation.data[0], wires=0))


def _is_batch(value: Any, gate: NativeGate, batch: int | None) -> bool:
    axes = _MATRIX_AXES.get(type(gate.operation), 0)
    shape = tuple(getattr(value, "shape", ()))
    leading = shape[: len(shape) - axes]
    if leading not in ((), (batch,)) or (
        not axes and "complex" in str(getattr(value, "dtype", ""))
    ):
        raise Unsupported
    return bool(leading)


class LightningState:
    """The state vector that native `operations` give, in lightning's memory."""

    def __init__(self, n_wires: int, operations: Sequence[Any]) -> None:
        self._vector = _lightning().LightningStateVector(n_wires)
        for are_rotations, run in groupby(operations, key=lambda each: type(each) is qml.PauliRot):
            if are_rotations:
                for rotation in run:
                    self._rotate(rotation)
            else:
                self._vector.apply_operations(list(run))
        self.operations = operations

    def _rotate(self, rotation: Any) -> None:
        # Lightning's own call reads a private name that not every PennyLane has.
        word = pauli_word(rotation)
        letters = "".join(word.values())
        self._vector.state_vector.applyPauliRot(list(word), False, list(rotation.data), letters)

    def measure(self, process: Any) -> Any:
        """The exact result of a measurement, whose observable is lowered."""
        return _lightning().LightningMeasurements(self._vector).measurement(process)

    def probabilities(
        self, wires: Sequence[int], gates: Sequence[NativeGate], restore: bool
    ) -> np.ndarray:
        """Those of the wires' outcomes after these gates, which are undone if `restore` is set."""
        self._vector.apply_operations([gate.built() for gate in gates])
        result = self.measure(qml.probs(wires=wires))
        if restore:
            undone = [gate._replace(inverse=not gate.inverse) for gate in reversed(gates)]
            self._vector.apply_operations([gate.built() for gate in undone])
        return result

    def derivatives(self, observables: Sequence[Any], trained: Sequence[int]) -> np.ndarray:
        """By the adjoint method, those of each expectation in each trained parameter."""
        means = [qml.expval(observable) for observable in observables]
        tape = QuantumScript(self.operations, means, trainable_params=trained)
        jacobian = _lightning().LightningAdjointJacobian(self._vector).calculate_jacobian(tape)
        return np.reshape(jacobian, (len(observables), len(trained)))
