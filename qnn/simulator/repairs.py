"""Rewrite the circuits for which `default.qubit` gives wrong numbers under autograd."""

from collections.abc import Sequence
from copy import copy
from operator import itemgetter
from typing import Any

import numpy as np
import pennylane as qml
from pennylane.tape import QuantumScript

from qnn._arrays import is_traced, to_numpy

# From this many wires, it applies a batch of RX, RY or RZ to every row of a batch of states.
MIXES_ROWS_FROM = 12


@qml.transform
def repaired(tape: QuantumScript) -> tuple[Sequence[QuantumScript], Any]:
    """The same circuit, in a form that `default.qubit` gets right. Apply it after decomposition."""
    if qml.math.get_interface(*tape.get_parameters(trainable_only=False)) != "autograd":
        return [tape], itemgetter(0)
    with qml.QueuingManager.stop_recording():
        tape = tape.copy(operations=list(map(_with_true_exponential, tape.operations)))
    if tape.batch_size and len(tape.wires) >= MIXES_ROWS_FROM:
        return qml.transforms.broadcast_expand(tape)
    return [tape], itemgetter(0)


def _with_true_exponential(operation: Any) -> Any:
    """PennyLane's differentiable exponential of a sum is not even unitary if its terms overlap."""
    if isinstance(operation, qml.ops.Exp):
        base = operation.base
        if base.pauli_rep is None or len(base.pauli_rep) < 2 or any(map(is_traced, base.data)):
            return operation
        matrix = to_numpy(qml.matrix(base))
        if not np.allclose(matrix, matrix.conj().T, rtol=0, atol=1e-14):
            return operation
        values, vectors = np.linalg.eigh(matrix)
        scalar = qml.math.reshape(operation.coeff, (*qml.math.shape(operation.coeff), 1, 1))
        scaled = qml.math.exp(scalar * values) * vectors
        return qml.QubitUnitary(scaled @ vectors.conj().T, base.wires)
    if isinstance(operation, qml.ops.SymbolicOp):
        base = _with_true_exponential(operation.base)
        if base is not operation.base:
            operation = copy(operation)
            operation.hyperparameters["base"] = base
    return operation
