"""One tape on `default.qubit`, repaired where that would be wrong or wasteful."""

from collections.abc import Iterator
from typing import Any

import pennylane as qml
from pennylane.devices import DefaultQubit, ExecutionConfig
from pennylane.measurements import ExpectationMP
from pennylane.tape import QuantumScript

from qnn._arrays import is_traced
from qnn.simulator import memory
from qnn.simulator.evolutions import all_parameters
from qnn.simulator.measurements import Replacement, is_mean_of_terms, replaced, unchanged
from qnn.simulator.repairs import decomposed, is_applied_as_matrix, repaired

# Beside its diagonalising gates, measuring a term keeps as much as this many gates do.
_GATES_A_TERM = 2


class DefaultTape:
    """A tape, decomposed and checked by `default.qubit`, which raises its own errors.

    Args:
        tape: The circuit.
        device: The `default.qubit` to run on.
        config: How the tape was asked to be run.
        differentiated: Whether it is backpropagated through.
    """

    def __init__(
        self,
        tape: QuantumScript,
        device: DefaultQubit,
        config: ExecutionConfig,
        differentiated: bool,
    ) -> None:
        self._device, self._differentiated = device, differentiated
        self._config = device.setup_execution_config(config, tape)
        backprop = self._config.gradient_method == "backprop"
        tape, self._restore = replaced(tape, _dense if backprop else lambda process: None)
        pipeline = decomposed + device.preprocess_transforms(self._config) + repaired
        self._tapes, self._finish = pipeline([tape])

    def peak_bytes(self) -> int:
        # A graph holds the states of every tape at once.
        return (sum if self._differentiated else max)(map(self._bytes, self._tapes))

    def _bytes(self, tape: QuantumScript) -> int:
        n_wires, rows = len(tape.wires), tape.batch_size or 1
        kept, framework = 0, self._config.interface.get_like()
        if self._differentiated:
            traced = [any(map(is_traced, all_parameters(each))) for each in tape.operations]
            if framework == "autograd" and any(traced):
                kept = len(traced) - traced.index(True)
            else:
                kept = sum(traced)
            kept += sum(_GATES_A_TERM + len(term.wires) for term in _terms(tape))
        states = memory.default_bytes(
            n_wires, rows, sampled=bool(tape.shots), backprop_gates=kept, framework=framework
        )
        widths = [len(each.wires) for each in tape.operations if is_applied_as_matrix(each)]
        widths += diagonalised_widths(tape)
        results = sum(memory.result_bytes(m, n_wires, tape.shots) for m in tape.measurements)
        shots = 2 * memory.TABLE_BYTES * n_wires * (tape.shots.total_shots or 0)
        beside_states = memory.matrix_bytes(max(widths, default=0)) + rows * (results + shots)
        return states + beside_states * (memory.GROWTH_A_DERIVATIVE if self._differentiated else 1)

    def run(self) -> Any:
        return self._restore(self._finish(self._device.execute(self._tapes, self._config)))


def _terms(tape: QuantumScript) -> Iterator[Any]:
    """The observables that are measured one by one."""
    for process in tape.measurements:
        if is_mean_of_terms(process) and isinstance(process.obs, qml.ops.Sum):
            yield from process.obs.operands
        elif process.obs is not None:
            yield process.obs


def diagonalised_widths(tape: QuantumScript) -> list[int]:
    """The widths of the dense matrices whose eigenvectors PennyLane finds to measure the tape."""
    widths = []
    for term in _terms(tape):
        while isinstance(term, qml.ops.SProd):
            term = term.base
        if isinstance(term, qml.ops.qubit.StateVectorProjector):
            widths.append(len(term.wires))
        elif isinstance(term, qml.ops.CompositeOp) and term.has_overlapping_wires:
            groups = term.overlapping_ops
            widths += [len({wire for part in group for wire in part.wires}) for group in groups]
    return widths


def _dense(process: Any) -> Replacement | None:
    """A sparse observable as a matrix, since SciPy cannot be backpropagated through."""
    operator = process.obs
    if not (isinstance(operator, qml.SparseHamiltonian) and type(process) is ExpectationMP):
        return None
    memory.require_bytes(
        memory.matrix_bytes(len(operator.wires)),
        "Backpropagating through a SparseHamiltonian",
        "Give it as a sum of Pauli words.",
    )
    return [qml.expval(qml.Hermitian(operator.matrix(), operator.wires))], unchanged
