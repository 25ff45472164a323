"""Rewrite gates and observables as the few that `lightning.qubit` runs and differentiates rightly.

It accepts many more, but its adjoint method miscounts the parameters of some gates, refuses
others, and ignores the wires of a sparse observable.
"""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pennylane as qml
from pennylane.operation import StatePrepBase

from qnn._arrays import is_traced, to_numpy
from qnn.simulator.evolutions import all_parameters, as_rotations, decomposition, mended_layer
from qnn.simulator.repairs import DEEPEST

_NATIVE = {
    *(qml.H, qml.X, qml.Y, qml.Z, qml.S, qml.T, qml.SX, qml.SWAP),
    *(qml.RX, qml.RY, qml.RZ, qml.PhaseShift, qml.MultiRZ),
    *(qml.IsingXX, qml.IsingXY, qml.IsingYY, qml.IsingZZ),
    *(qml.SingleExcitation, qml.SingleExcitationMinus, qml.SingleExcitationPlus),
    *(qml.DoubleExcitation, qml.DoubleExcitationMinus, qml.DoubleExcitationPlus),
}
# These are native only with no further control and no inverse.
_NATIVE_AS_THEY_STAND = {
    *(qml.Rot, qml.CNOT, qml.CY, qml.CZ, qml.CSWAP),
    *(qml.CRX, qml.CRY, qml.CRZ, qml.ControlledPhaseShift),
}
_NAMED_ROTATIONS = {"X": qml.RX, "Y": qml.RY, "Z": qml.RZ, "XX": qml.IsingXX, "YY": qml.IsingYY}
_IDLE = (qml.Identity, qml.Barrier, qml.Snapshot, qml.WireCut)
# Up to this width a fixed gate's matrix takes less time than its decomposition.
_MATRIX_WIRES = 2
# So it does for these, up to the width given.
_QUICKER_AS_MATRIX = {qml.OrbitalRotation: 4, qml.DiagonalQubitUnitary: 10}
# No other matrix is computed past this width. One that the user gives may have any.
_MOST_MATRIX_WIRES = 6


class Unsupported(Exception):
    """The circuit is one for `default.qubit`."""


class NativeGate(NamedTuple):
    """A native operation, on the user's wires and with the user's parameters.

    Attributes:
        controls: The control wires, each with the bit on which it acts.
        inverse: Whether the operation's adjoint is meant.
    """

    operation: Any
    controls: tuple[tuple[Hashable, bool], ...] = ()
    inverse: bool = False

    def built(self, parameters: Sequence[Any] | None = None) -> Any:
        """The gate as one operation, with these parameters in place of its own."""
        operation = self.operation
        if parameters is not None:
            operation = qml.ops.functions.bind_new_parameters(operation, parameters)
        if self.inverse:
            operation = qml.ops.Adjoint(operation)
        if self.controls:
            wires, bits = zip(*self.controls, strict=True)
            operation = qml.ops.Controlled(operation, list(wires), list(bits))
        return operation

    def renumbered(self, numbers: Mapping[Hashable, int]) -> NativeGate:
        controls = tuple((numbers[wire], bit) for wire, bit in self.controls)
        return NativeGate(self.operation.map_wires(numbers), controls, self.inverse)


def lowered(operations: Sequence[Any], differentiated: bool) -> list[NativeGate]:
    """The operations as native gates. Raises `Unsupported`.

    Args:
        operations: They start from |0…0⟩, so the first may be a `StatePrep`.
        differentiated: Whether the adjoint method may run, which knows fewer gates.
    """
    gates: list[NativeGate] = []
    for operation in operations:
        if isinstance(operation, qml.StatePrep) and not gates:
            if is_traced(operation.data[0]) or operation.is_sparse:
                raise Unsupported
            gates.append(
                NativeGate(qml.StatePrep(to_numpy(operation.data[0]) + 0j, operation.wires))
            )
        else:
            gates += lower(NativeGate(operation), differentiated)
    return gates


def lower(gate: NativeGate, differentiated: bool, depth: int = 0) -> Sequence[NativeGate]:
    """One gate, anywhere in a circuit, as native ones. Raises `Unsupported`."""
    operation, controls, inverse = gate
    kind = type(operation)
    if kind in _NATIVE or (kind in _NATIVE_AS_THEY_STAND and not (controls or inverse)):
        return [gate]
    if depth > DEEPEST:
        raise Unsupported
    if isinstance(operation, qml.ops.Controlled):
        bits = map(bool, operation.control_values)
        added = tuple(zip(operation.control_wires, bits, strict=True))
        return lower(
            NativeGate(operation.base, controls + added, inverse), differentiated, depth + 1
        )
    if isinstance(operation, qml.ops.Adjoint):
        return lower(NativeGate(operation.base, controls, not inverse), differentiated, depth + 1)
    if kind is qml.GlobalPhase:
        return _global_phase(gate)
    if kind is qml.PauliRot:
        if named := _named_rotation(operation):
            return lower(NativeGate(named, controls, inverse), differentiated, depth + 1)
        if not (differentiated or controls or inverse):
            return [gate]
    if kind is qml.ApproxTimeEvolution:
        operation = mended_layer(operation, controlled=bool(controls))
    if (parts := _parts(operation, bool(controls))) is None:
        gate = NativeGate(_fixed_matrix(operation, inverse, differentiated), controls)
        if not (controls and differentiated):
            return [gate]
        # The adjoint method has no controlled matrices.
        if len((whole := gate.built()).wires) <= _MOST_MATRIX_WIRES:
            return [NativeGate(qml.QubitUnitary(whole.matrix(), whole.wires))]
        parts, inverse = decomposition(gate.operation), False
        if parts is None:
            raise Unsupported
    return [
        native
        for part in (reversed(parts) if inverse else parts)
        for native in lower(NativeGate(part, controls, inverse), differentiated, depth + 1)
    ]


def _global_phase(gate: NativeGate) -> Sequence[NativeGate]:
    """Under control, it is a phase shift of the last control wire."""
    if not gate.controls:
        return [gate]
    *others, (wire, bit) = gate.controls
    shift = NativeGate(
        qml.PhaseShift(gate.operation.data[0], wire), tuple(others), not gate.inverse
    )
    return [shift] if bit else [NativeGate(qml.X(wire)), shift, NativeGate(qml.X(wire))]


def pauli_word(rotation: Any) -> dict[Hashable, str]:
    """The letter of each wire that a `PauliRot` acts on."""
    pairs = zip(rotation.wires, rotation.hyperparameters["pauli_word"], strict=True)
    return {wire: letter for wire, letter in pairs if letter != "I"}


def _named_rotation(rotation: Any) -> Any:
    """The gate of one sweep that equals a `PauliRot`, if there is one."""
    word = pauli_word(rotation)
    letters, angle = "".join(word.values()), rotation.data[0]
    if not letters:
        return qml.GlobalPhase(angle / 2)
    kind = _NAMED_ROTATIONS.get(letters, None if letters.strip("Z") else qml.MultiRZ)
    return kind and kind(angle, wires=list(word))


def _parts(operation: Any, controlled: bool) -> Sequence[Any] | None:
    """What the operation is to be decomposed into, or None if its matrix is to be applied."""
    if isinstance(operation, _IDLE):
        return []
    if isinstance(operation, qml.Projector | qml.ops.MidMeasure | qml.ops.Conditional):
        raise Unsupported
    if isinstance(operation, qml.ops.Exp):
        return as_rotations(operation, _MOST_MATRIX_WIRES)
    if isinstance(operation, qml.ops.Prod | qml.PauliRot | qml.Rot):
        return operation.decomposition()
    if any(map(is_traced, operation.data)):
        # Decomposing a matrix or a state gives derivatives that are not finite.
        axes = max(map(qml.math.ndim, operation.data))
        is_matrix = operation.has_matrix and axes > (operation.batch_size is not None)
        is_state = isinstance(operation, StatePrepBase) and type(operation) is not qml.BasisState
        if is_matrix or is_state or (parts := decomposition(operation)) is None:
            raise Unsupported
        return parts
    # The decomposition of a power need not take the root that its matrix takes.
    by_matrix = isinstance(operation, qml.QubitUnitary | qml.ops.Pow)
    widest = _MATRIX_WIRES if controlled else _QUICKER_AS_MATRIX.get(type(operation), _MATRIX_WIRES)
    if operation.has_matrix and (by_matrix or len(operation.wires) <= widest):
        return None
    return decomposition(operation)


def _has_affordable_matrix(operator: Any) -> bool:
    given = isinstance(operator, qml.QubitUnitary | qml.Hermitian)
    widest = _QUICKER_AS_MATRIX.get(type(operator), _MOST_MATRIX_WIRES)
    return operator.has_matrix and (given or 0 < len(operator.wires) <= widest)


def _fixed_matrix(operation: Any, inverse: bool, differentiated: bool) -> Any:
    if not _has_affordable_matrix(operation):
        raise Unsupported
    if any(map(is_traced, all_parameters(operation))) or is_traced(matrix := operation.matrix()):
        raise Unsupported
    matrix = to_numpy(matrix).astype(complex)
    adjoint = matrix.conj().swapaxes(-1, -2)
    # The adjoint method undoes each gate by its conjugate transpose. PennyLane checks a diagonal.
    checked = differentiated and type(operation) is not qml.DiagonalQubitUnitary
    if checked and not np.allclose(adjoint @ matrix, np.eye(matrix.shape[-1]), 0, 1e-10):
        raise Unsupported
    return qml.QubitUnitary(np.ascontiguousarray(adjoint if inverse else matrix), operation.wires)


def observable(operator: Any, n_wires: int) -> Any:
    """An observable on numbered wires, as Pauli words and matrices. Raises `Unsupported`."""
    constants = [value for value in operator.data if not isinstance(value, float | int)]
    if operator.batch_size is not None or any(map(is_traced, constants)):
        raise Unsupported
    if isinstance(operator, qml.SparseHamiltonian):
        wires = list(range(n_wires))
        return qml.SparseHamiltonian(operator.sparse_matrix(wire_order=wires).tocsr(), wires)
    if not operator.wires:
        raise Unsupported
    if operator.pauli_rep is not None:
        require_real(operator)
        if len(operator.wires) > 1 and not operator.arithmetic_depth:
            # Lightning looks an operator such as SWAP up by its name, and does not find it.
            return operator.pauli_rep.operation(operator.wires)
        if qml.math.get_interface(*constants) == "numpy":
            return operator
        return qml.ops.functions.bind_new_parameters(operator, list(map(to_numpy, operator.data)))
    if not isinstance(operator, qml.ops.Sum | qml.ops.SProd | qml.ops.Prod):
        return _hermitian(operator)
    weights, terms = operator.terms()
    weights = np.array([to_numpy(weight) for weight in weights])
    if weights.imag.any():
        raise Unsupported
    return qml.dot(weights.real.tolist(), [qml.prod(*_factors(term)) for term in terms])


def require_real(operator: Any) -> None:
    """Raise `Unsupported` for a Pauli sum with a complex coefficient, as lightning drops it."""
    if np.iscomplex([to_numpy(weight) for weight in (operator.pauli_rep or {}).values()]).any():
        raise Unsupported


def _factors(term: Any) -> Iterator[Any]:
    separate = isinstance(term, qml.ops.Prod) and not term.has_overlapping_wires
    for factor in term.operands if separate else [term]:
        if type(factor) in (qml.X, qml.Y, qml.Z):
            yield factor
        else:
            yield _hermitian(factor if factor.wires else qml.Identity(0))


def _hermitian(operator: Any) -> Any:
    if not _has_affordable_matrix(operator):
        raise Unsupported
    matrix = to_numpy(operator.matrix())
    if not np.allclose(matrix, matrix.conj().T):
        raise Unsupported
    return qml.Hermitian(matrix.astype(complex), operator.wires)
