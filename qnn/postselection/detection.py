"""Find the measurements in the middle of a circuit, however they are written."""

from collections.abc import Iterable, Iterator

import pennylane as qml
from pennylane.operation import Operator
from pennylane.ops import MidMeasure
from pennylane.ops.qubit import BasisStateProjector, StateVectorProjector
from pennylane.templates.core import SubroutineOp


def is_postselection(op: Operator) -> bool:
    # `qml.defer_measurements` writes postselection as a projector.
    return isinstance(op, BasisStateProjector) or (
        isinstance(op, MidMeasure) and op.postselect is not None
    )


def is_measurement(op: Operator) -> bool:
    return isinstance(op, MidMeasure | BasisStateProjector)


def postselects(tape: qml.tape.QuantumScript) -> bool:
    return any(map(is_postselection, exposing_measurements(tape.operations)))


def exposing_measurements(operations: Iterable[Operator]) -> Iterator[Operator]:
    """The operations, with each one that measures inside replaced by its gates and measurements."""
    for op in operations:
        inside = list(exposing_measurements(_parts(op))) if _may_measure_inside(op) else []
        yield from inside if any(map(is_measurement, inside)) else [op]


def _may_measure_inside(op: Operator) -> bool:
    # Of PennyLane's own operators, only these project, or hold gates that a user chose.
    known = isinstance(op, StateVectorProjector | SubroutineOp | qml.ops.Prod)
    return known or not type(op).__module__.startswith("pennylane.")


@qml.QueuingManager.stop_recording()
def _parts(op: Operator) -> list[Operator]:
    if not isinstance(op, StateVectorProjector):
        return op.decomposition() if op.has_decomposition else []
    # default.qubit postselects on the state, which these gates turn to |0…0⟩.
    turn = op.diagonalizing_gates()
    zeros = qml.Projector([0] * len(op.wires), op.wires)
    return [*turn, zeros, *map(qml.adjoint, reversed(turn))]
