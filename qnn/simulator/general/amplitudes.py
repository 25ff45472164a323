"""The state itself from `lightning.qubit`, as a function for any framework."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pennylane as qml
from pennylane.tape import QuantumScript
from scipy import sparse

from qnn import _frameworks
from qnn.simulator.general.native import LightningState, NativeCircuit
from qnn.simulator.measurements import as_result


class Amplitudes(_frameworks.Function):
    """The real and imaginary parts of each row's state, as a function of the traced angles.

    Args:
        circuit: The gates.
        run_reference: Runs a tape by backpropagation, for derivatives past the first.
    """

    def __init__(
        self, circuit: NativeCircuit, run_reference: Callable[[QuantumScript], Any]
    ) -> None:
        self._circuit, self._run_reference = circuit, run_reference
        self.shape = (circuit.n_rows, 2, 2**circuit.n_wires)

    def results(self, measurements: Sequence[Any], batched: bool) -> Any:
        """The results of any exact measurements, in PennyLane's form."""
        parts = _frameworks.call(self, self._circuit.angles())
        states = (parts[:, 0] + 1j * parts[:, 1]).reshape(-1, *[2] * self._circuit.n_wires)
        state = states if batched else states[0]
        return as_result([qml.devices.qubit.measure(each, state, batched) for each in measurements])

    @qml.QueuingManager.stop_recording()
    def value(self, angles: np.ndarray, *_: np.ndarray) -> np.ndarray:
        parts = np.empty(self.shape)
        for row, operations in enumerate(self._circuit.rows(angles)):
            state = LightningState(self._circuit.n_wires, operations).measure(qml.state())
            parts[row, 0], parts[row, 1] = state.real, state.imag
        return parts

    def value_and_pullback(
        self, angles: np.ndarray, *_: np.ndarray
    ) -> tuple[np.ndarray, _frameworks.Pullback]:
        return self.value(angles), partial(self._pull_back, angles)

    @qml.QueuingManager.stop_recording()
    def _pull_back(self, angles: np.ndarray, cotangent: np.ndarray) -> np.ndarray:
        """The gradient of Re⟨λ|ψ⟩, where λ is the cotangent as a complex vector.

        The adjoint method gives that of 2·Re⟨Aψ|ψ⟩ with Aψ held fixed, so any matrix A serves
        that takes ψ to λ/2.
        """
        circuit, gradient = self._circuit, np.zeros(self._circuit.n_angles)
        rows = np.flatnonzero(cotangent.any(axis=(1, 2))).tolist()
        for row, operations in zip(rows, circuit.rows(angles, rows), strict=True):
            state, (real, imaginary) = LightningState(circuit.n_wires, operations), cotangent[row]
            matrix = _taking(state.measure(qml.state()), (real + 1j * imaginary) / 2)
            observable = qml.SparseHamiltonian(matrix, range(circuit.n_wires))
            [part] = state.derivatives([observable], circuit.trained)
            np.add.at(gradient, circuit.positions(row), part)
        return gradient

    @qml.QueuingManager.stop_recording()
    def reference(self, angles: Any) -> Any:
        whole = qml.measurements.StateMP(wires=qml.wires.Wires(range(self._circuit.n_wires)))
        tape = QuantumScript(self._circuit.broadcast(angles), [whole])
        states = self._run_reference(tape).reshape(self._circuit.n_rows, -1)
        return qml.math.stack([qml.math.real(states), qml.math.imag(states)], axis=1)


def _taking(source: np.ndarray, target: np.ndarray) -> Any:
    """A matrix that takes `source` to `target`. Its one column meets the largest amplitude."""
    size, column = len(source), np.abs(source).argmax()
    entries = target / source[column], np.full(size, column), np.arange(size + 1)
    return sparse.csr_matrix(entries, shape=(size, size))
