"""The state itself from `lightning.qubit`, inside a program that jax compiles."""

from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any, NoReturn

import numpy as np
import pennylane as qml
from pennylane.tape import QuantumScript

from qnn import _frameworks
from qnn.simulator.general.native import LightningState, NativeCircuit
from qnn.simulator.measurements import as_result


class Amplitudes(_frameworks.Function):
    """The real and imaginary parts of each row's state, as a function of the traced angles.

    Lightning has no derivative of a state. If jax asks for one after all, as in the gradient of a
    compiled function, it comes from `run_reference`, which runs a tape by backpropagation.
    """

    def __init__(
        self, circuit: NativeCircuit, run_reference: Callable[[QuantumScript], Any]
    ) -> None:
        self._circuit, self._run_reference = circuit, run_reference
        self.shape = (circuit.n_rows, 2, 2**circuit.n_wires)

    def results(self, measurements: Sequence[Any], batched: bool) -> Any:
        """The results of any exact measurements, in PennyLane's form."""
        jax = import_module("jax")
        compute = jax.custom_jvp(lambda angles: _frameworks.call(self, angles))
        compute.defjvp(lambda primals, tangents: jax.jvp(self.reference, primals, tangents))
        parts = compute(self._circuit.angles())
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

    def value_and_pullback(self, angles: np.ndarray, *_: np.ndarray) -> NoReturn:
        raise NotImplementedError("`results` takes every derivative from the reference.")

    @qml.QueuingManager.stop_recording()
    def reference(self, angles: Any) -> Any:
        whole = qml.measurements.StateMP(wires=qml.wires.Wires(range(self._circuit.n_wires)))
        tape = QuantumScript(self._circuit.broadcast(angles), [whole])
        states = self._run_reference(tape).reshape(self._circuit.n_rows, -1)
        return qml.math.stack([states.real, states.imag], axis=1).astype(angles.dtype)
