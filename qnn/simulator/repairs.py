"""Rewrite the circuits for which `default.qubit` gives wrong numbers, or builds huge matrices."""

from collections.abc import Sequence
from copy import copy
from operator import itemgetter
from typing import Any

import numpy as np
import pennylane as qml
from pennylane.devices.default_qubit import stopping_condition
from pennylane.operation import StatePrepBase
from pennylane.tape import QuantumScript

from qnn._arrays import is_traced, to_numpy
from qnn.simulator.evolutions import all_parameters, as_rotations, decomposition, mended_layer

# From this many wires, it applies a batch of RX, RY or RZ to every row of a batch of states.
MIXES_ROWS_FROM = 12
# A decomposition this deep is taken to have no end, and is left for PennyLane to report.
DEEPEST = 50
# Past this many wires, a gate's decomposition takes less time and memory than its matrix.
_MOST_MATRIX_WIRES = 8
# It applies these at any width without building a matrix.
_WITHOUT_MATRIX = (
    *(qml.MultiControlledX, qml.GroverOperator, StatePrepBase),
    *(qml.Identity, qml.GlobalPhase, qml.Snapshot, qml.pulse.ParametrizedEvolution),
)
# The Taylor series of an exponential is exact in double precision with this many terms, once the
# exponent's norm is under 1.
_TAYLOR_TERMS = 18


def is_applied_as_matrix(operation: Any) -> bool:
    return operation.has_matrix and not isinstance(operation, _WITHOUT_MATRIX)


@qml.transform
def decomposed(tape: QuantumScript) -> tuple[Sequence[QuantumScript], Any]:
    """The circuit as `default.qubit` would decompose it, but with no wide gate or lost phase."""
    first = tape.operations[:1]
    kept = first if any(isinstance(each, StatePrepBase) for each in first) else []
    with qml.QueuingManager.stop_recording():
        gates = [gate for each in tape.operations[len(kept) :] for gate in _gates(each)]
    return [tape.copy(operations=kept + gates)], itemgetter(0)


def _gates(operation: Any, depth: int = 0) -> list[Any]:
    wide = len(operation.wires) > _MOST_MATRIX_WIRES and is_applied_as_matrix(operation)
    if depth > DEEPEST or (stopping_condition(operation) and not wide):
        return [operation]
    # A matrix that was given is there already, and postselection must stay a projector.
    if isinstance(operation, qml.QubitUnitary | qml.Projector | qml.ops.Conditional):
        return [operation]
    parts: Sequence[Any] | None = as_rotations(operation, _MOST_MATRIX_WIRES)
    if parts is None:
        parts = decomposition(mended_layer(operation))
    if parts is None:
        return [operation]
    return [gate for part in parts for gate in _gates(part, depth + 1)]


@qml.transform
def repaired(tape: QuantumScript) -> tuple[Sequence[QuantumScript], Any]:
    """The same circuit, in a form that `default.qubit` gets right. Apply it after decomposition."""
    parameters = [value for each in tape.operations for value in all_parameters(each)]
    if qml.math.get_interface(*parameters, *tape.get_parameters(False)) != "autograd":
        return [tape], itemgetter(0)
    with qml.QueuingManager.stop_recording():
        operations = [_with_true_exponential(_with_complex_state(op)) for op in tape.operations]
    tape = tape.copy(operations=operations)
    if tape.batch_size and len(tape.wires) >= MIXES_ROWS_FROM:
        return qml.transforms.broadcast_expand(tape)
    return [tape], itemgetter(0)


def _with_complex_state(operation: Any) -> Any:
    """PennyLane casts a real state, and autograd then warns of discarding an imaginary part."""
    if isinstance(operation, qml.StatePrep) and is_traced(operation.data[0]):
        return qml.StatePrep(operation.data[0] + 0j, operation.wires)
    return operation


def _with_true_exponential(operation: Any) -> Any:
    """PennyLane's differentiable exponential of a sum is not even unitary if its terms overlap."""
    if isinstance(operation, qml.ops.Exp):
        base, coefficient = operation.base, operation.coeff
        if not base.arithmetic_depth and not any(map(is_traced, base.data)):
            return operation
        scalar = qml.math.reshape(coefficient, (*qml.math.shape(coefficient), 1, 1))
        return qml.QubitUnitary(_exponential(scalar * _matrix(base)), base.wires)
    if isinstance(operation, qml.ops.SymbolicOp):
        base = _with_true_exponential(operation.base)
        if base is not operation.base:
            operation = copy(operation)
            operation.hyperparameters["base"] = base
            # PennyLane cannot rebuild a controlled matrix that autograd follows.
            return qml.QubitUnitary(operation.matrix(), operation.wires)
    return operation


def _matrix(operator: Any) -> Any:
    """The matrix of a sum, in a form through which autograd can follow its coefficients."""
    if not any(map(is_traced, operator.data)):
        return to_numpy(qml.matrix(operator))
    if not operator.arithmetic_depth:
        return qml.matrix(operator)
    terms = zip(*operator.terms(), strict=True)
    return sum(weight * qml.matrix(term, wire_order=operator.wires) for weight, term in terms)


def _exponential(exponent: Any) -> Any:
    """By scaling and squaring, which takes only products, and so has derivatives of any order."""
    norm = np.abs(to_numpy(exponent)).sum(-1).max()
    halvings = max(int(np.frexp(norm)[1]), 0)
    identity = np.eye(qml.math.shape(exponent)[-1], dtype=complex)
    small, result = (exponent + 0j) / 2**halvings, identity
    for power in range(_TAYLOR_TERMS, 0, -1):
        result = identity + small @ result / power
    for _ in range(halvings):
        result = result @ result
    return result
