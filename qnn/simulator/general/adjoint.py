"""Expectations and probabilities on `lightning.qubit`, as a function for any framework."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pennylane as qml
from pennylane.tape import QuantumScript
from scipy import sparse

from qnn import _frameworks
from qnn.simulator import memory
from qnn.simulator.general.native import LightningState, NativeCircuit
from qnn.simulator.measurements import as_result

# Up to this many wires, a diagonal observable is quicker as a dense matrix than as a sparse one.
_DENSE_WIRES = 4
_ONE_FREQUENCY = {
    *(qml.RX, qml.RY, qml.RZ, qml.Rot, qml.PhaseShift, qml.ControlledPhaseShift),
    *(qml.IsingXX, qml.IsingYY, qml.IsingZZ, qml.MultiRZ),
}
# The state of the latest value, for its pullback. Only one is kept, since a loss may sum over many
# circuits before it pulls any back.
_latest: WeakKeyDictionary[_Pullback, LightningState] = WeakKeyDictionary()


class AdjointFunction(_frameworks.Function):
    """The results of `measurements`, end to end, as a function of the circuit's traced angles.

    Args:
        circuit: The gates.
        measurements: Each is an `expval` of a lowered observable, or `probs` of given wires.
        batch: The size of the batch, if there is one.
        run_reference: Runs a tape by backpropagation, for derivatives past the first.
        forward: Whether it is differentiated in forward mode, which needs the whole Jacobian.
    """

    def __init__(
        self,
        circuit: NativeCircuit,
        measurements: Sequence[Any],
        batch: int | None,
        run_reference: Callable[[QuantumScript], Any],
        forward: bool,
    ) -> None:
        self.circuit, self._measurements = circuit, measurements
        self._run_reference, self._forward = run_reference, forward
        sizes = [1 if process.obs else 2 ** len(process.wires) for process in measurements]
        self._ends, self._size = np.cumsum(sizes).tolist(), sum(sizes)
        self.has_wide_table = any(m.obs is None and self.is_sparse(m) for m in measurements)
        self.shape = (self._size,) if batch is None else (batch, self._size)

    @staticmethod
    def is_sparse(process: Any) -> bool:
        """Whether the measurement is differentiated through a sparse matrix over all wires."""
        if process.obs is None:
            return len(process.wires) > _DENSE_WIRES
        return isinstance(process.obs, qml.SparseHamiltonian)

    def results(self) -> Any:
        """The results in PennyLane's form, in the framework of the angles."""
        flat = _frameworks.call(self, self.circuit.angles())
        # With an ellipsis, one number would come as an array, which cannot be rounded.
        rows = (slice(None),) * (len(self.shape) - 1)
        spans = zip(self._measurements, [0, *self._ends], self._ends, strict=False)
        return as_result([flat[(*rows, a if m.obs else slice(a, b))] for m, a, b in spans])

    def _measure(self, state: LightningState) -> np.ndarray:
        return np.hstack([state.measure(process) for process in self._measurements])

    def _state(self, operations: Sequence[Any]) -> LightningState:
        return LightningState(self.circuit.n_wires, operations)

    @qml.QueuingManager.stop_recording()
    def value(self, angles: np.ndarray, *_: np.ndarray) -> np.ndarray:
        rows = [self._measure(self._state(each)) for each in self.circuit.rows(angles)]
        return np.reshape(rows, self.shape)

    @qml.QueuingManager.stop_recording()
    def value_and_pullback(
        self, angles: np.ndarray, *_: np.ndarray
    ) -> tuple[np.ndarray, _frameworks.Pullback]:
        _latest.clear()
        if self._size > 1 and self.circuit.n_rows > 1:
            return self.value(angles), _Pullback(self, angles, {})
        if self._size > 1:
            pullback = _Pullback(self, angles, {})
            _latest[pullback] = state = self._state(next(self.circuit.rows(angles)))
            return self._measure(state).reshape(self.shape), pullback
        # One result has one gradient, whatever the cotangent, so it is taken with the value.
        values, jacobians = [], {}
        for row, operations in enumerate(self.circuit.rows(angles)):
            state = self._state(operations)
            values.append(self._measure(state))
            jacobians[row] = state.derivatives([self._measurements[0].obs], self.circuit.trained)
            del state
        return np.reshape(values, self.shape), _Pullback(self, angles, jacobians)

    @property
    def has_cheap_jacobian(self) -> bool:
        return self._forward or super().has_cheap_jacobian

    def jacobian(self, pullback: _frameworks.Pullback) -> np.ndarray:
        if isinstance(pullback, _Pullback):
            return pullback.jacobian().reshape(*self.shape, -1)
        return super().jacobian(pullback)

    def reference(self, angles: Any) -> Any:
        with qml.QueuingManager.stop_recording():
            tape = QuantumScript(self.circuit.broadcast(angles), self._measurements)
        results = self._run_reference(tape)
        parts = results if len(self._measurements) > 1 else [results]
        columns = [qml.math.reshape(part, (*self.shape[:-1], -1)) for part in parts]
        return qml.math.concatenate(columns, axis=-1)

    def pull_back_row(self, state: LightningState, cotangent: np.ndarray) -> np.ndarray:
        """The gradient of cotangent·results, which is that of one observable's expectation."""
        observables = self._observables(cotangent)
        return state.derivatives(observables, self.circuit.trained).sum(0)

    def _observables(self, cotangent: np.ndarray) -> list[Any]:
        """Observables whose sum has the expectation cotangent·results."""
        weights, terms, apart = [], [], []
        for process, part in zip(self._measurements, np.split(cotangent, self._ends), strict=False):
            if not part.any():
                continue
            if process.obs is None:
                apart.append(_diagonal(part, process.wires, self.circuit.n_wires))
            elif process.obs.pauli_rep is None:
                apart.append(_scaled(process.obs, part[0]))
            else:
                weights.append(float(part[0]))
                terms.append(process.obs)
        return [qml.dot(weights, terms), *apart] if terms else apart

    def jacobian_of_row(self, state: LightningState) -> np.ndarray:
        """The derivative of every result, by adjoint sweeps or by shifts, whichever are fewer."""
        circuit = self.circuit
        tables = [process for process in self._measurements if process.obs is None]
        # A sparse matrix for every outcome would take far more memory than the state.
        if self.has_wide_table or (tables and self._size > 2 * len(circuit.trained)):
            return self._by_shifts(
                QuantumScript(state.operations, trainable_params=circuit.trained)
            )
        if tables:
            observables = [self._observables(unit)[0] for unit in np.eye(self._size)]
        else:
            observables = [process.obs for process in self._measurements]
        # Each observable of a sweep takes a state of its own.
        needed = memory.lightning_bytes(circuit.n_wires, sums=True, n_derived=len(observables))
        groups = [observables] if memory.is_free(needed) else [[each] for each in observables]
        return np.vstack([state.derivatives(group, circuit.trained) for group in groups])

    def _by_shifts(self, tape: QuantumScript) -> np.ndarray:
        def measure(operations: Sequence[Any]) -> np.ndarray:
            return self._measure(self._state(operations))

        operations, columns = list(tape.operations), []
        for index in range(len(tape.trainable_params)):
            operation, position, parameter = tape.get_operation(index)
            column = np.zeros(self._size)
            for weight, shift in _shift_rule(operation):
                data = list(operation.data)
                data[parameter] += shift
                operations[position] = qml.ops.functions.bind_new_parameters(operation, data)
                column += weight * measure(operations)
            operations[position] = operation
            columns.append(column)
        return np.transpose(columns)


class _Pullback:
    """Pulls cotangents back one at a time, until it is clear that the whole Jacobian is wanted."""

    def __init__(
        self, function: AdjointFunction, angles: np.ndarray, known: dict[int, np.ndarray]
    ) -> None:
        self._function, self._angles, self._jacobians = function, angles, known
        self._circuit = function.circuit
        # The rows whose next pullback may take their Jacobian.
        self._pulled: set[int] = set()

    def _states(self, rows: Sequence[int]) -> Iterator[LightningState]:
        """The state of each of these rows whose Jacobian is not known."""
        if state := _latest.pop(self, None):
            yield state
            return
        unknown = [row for row in rows if row not in self._jacobians]
        for operations in self._circuit.rows(self._angles, unknown):
            yield LightningState(self._circuit.n_wires, operations)

    @qml.QueuingManager.stop_recording()
    def jacobian(self) -> np.ndarray:
        """The derivatives in every angle, of shape (rows, results, angles)."""
        circuit, rows = self._circuit, range(self._circuit.n_rows)
        states = self._states(rows)
        whole = np.zeros((len(rows), self._function.shape[-1], circuit.n_angles))
        for row in rows:
            if row not in self._jacobians:
                self._jacobians[row] = self._function.jacobian_of_row(next(states))
            np.add.at(whole[row].T, circuit.positions(row), self._jacobians[row].T)
        return whole

    @qml.QueuingManager.stop_recording()
    def __call__(self, cotangent: np.ndarray) -> np.ndarray:
        circuit, function = self._circuit, self._function
        cotangents = cotangent.reshape(circuit.n_rows, -1)
        rows = np.flatnonzero(cotangents.any(axis=1)).tolist()
        states = self._states(rows)
        # A Jacobian is built as a list of columns, and then copied.
        affordable = memory.is_free(2 * cotangents.nbytes * len(circuit.trained))
        gradient = np.zeros(circuit.n_angles)
        for row in rows:
            # A second pullback is the sign of a Jacobian or a Hessian. A wide table's Jacobian
            # takes so long that it waits for the surer sign of two single results.
            counts = not function.has_wide_table or np.count_nonzero(cotangents[row]) == 1
            if row not in self._jacobians and counts and row in self._pulled:
                self._jacobians[row] = function.jacobian_of_row(next(states))
            if row in self._jacobians:
                part = cotangents[row] @ self._jacobians[row]
            else:
                part = function.pull_back_row(next(states), cotangents[row])
            if counts and affordable:
                self._pulled.add(row)
            np.add.at(gradient, circuit.positions(row), part)
        return gradient


def _shift_rule(operation: Any) -> np.ndarray:
    """The weights and shifts that give a native gate's derivative."""
    kind = type(operation.base if isinstance(operation, qml.ops.Adjoint) else operation)
    # Every native generator has its eigenvalues half a unit or one unit apart.
    return qml.gradients.generate_shift_rule((1.0,) if kind in _ONE_FREQUENCY else (0.5, 1.0))


def _scaled(observable: Any, weight: float) -> Any:
    if isinstance(observable, qml.SparseHamiltonian):
        return qml.SparseHamiltonian(observable.sparse_matrix() * weight, observable.wires)
    return qml.s_prod(float(weight), observable)


def _diagonal(values: np.ndarray, wires: Sequence[int], n_wires: int) -> Any:
    """The observable that has these values on the outcomes of the wires."""
    if len(wires) <= _DENSE_WIRES:
        return qml.Hermitian(np.diag(values), wires)
    in_order = values.reshape((2,) * len(wires)).transpose(np.argsort(wires))
    spread = in_order.reshape([2 if wire in wires else 1 for wire in range(n_wires)])
    entries = np.broadcast_to(spread, (2,) * n_wires).ravel()
    positions = np.arange(len(entries) + 1)
    matrix = sparse.csr_matrix((entries, positions[:-1], positions))
    return qml.SparseHamiltonian(matrix, range(n_wires))
