"""Read PennyLane operations as gates and as sums of Z words."""

from collections.abc import Hashable, Sequence
from functools import cache, lru_cache
from typing import Any

import numpy as np
import pennylane as qml

from qnn._arrays import is_traced, peek, to_numpy
from qnn.simulator.evolutions import all_parameters, decomposition
from qnn.simulator.tapes import gates, preparation, sentences
from qnn.simulator.tapes.gates import MOST_WIRES, Action, Gate, Phases, Reading, Unfit

_ROTATIONS = {
    *(qml.RX, qml.RY, qml.RZ, qml.PhaseShift, qml.U1),
    *(qml.IsingXX, qml.IsingYY, qml.IsingZZ, qml.IsingXY),
    *(qml.CRX, qml.CRY, qml.CRZ, qml.ControlledPhaseShift),
    *(qml.CPhaseShift00, qml.CPhaseShift01, qml.CPhaseShift10),
    *(qml.SingleExcitation, qml.DoubleExcitation),
}
_CONSTANTS = {qml.H, qml.X, qml.Y, qml.Z, qml.S, qml.T, qml.SX, qml.CNOT, qml.CZ, qml.CY, qml.SWAP}
# Others that have a matrix may decompose at great cost, or with derivatives that are not finite.
_COMPOSITES = (qml.Rot, qml.CRot, qml.U2, qml.U3, qml.ops.Adjoint, qml.ops.Prod)
_IDLE = (qml.Identity, qml.Barrier, qml.Snapshot, qml.WireCut)
_MOST_NESTED_DECOMPOSITIONS = 20
_UNITARY_TOLERANCE = 1e-12
_GLOBAL_PHASE = gates.reading((Phases((0,), (1.0,), ()),))
# Few of these are kept, since each holds a large state, which may change on every call.
_large_reading = lru_cache(maxsize=preparation.MOST_RECENT)(Reading)
# A gate, or for a diagonal one the weight of each Z word on its own wires.
Form = Action | dict[int, float]


def _fixed_form(matrix: np.ndarray) -> Form:
    if np.abs(matrix @ matrix.conj().T - np.eye(len(matrix))).max() > _UNITARY_TOLERANCE:
        raise Unfit("an operation is not unitary")
    if gates.is_diagonal(matrix):
        return gates.z_expansion(-np.angle(np.diagonal(matrix)))
    return gates.fixed(matrix)


@cache
def _standard_form(gate: Any, controls: tuple[int, ...] = ()) -> Form:
    if gate in _CONSTANTS:
        return _fixed_form(gate.compute_matrix())
    wires = range(gate.num_wires)
    generator = -qml.matrix(gate(0.0, wires).generator(), wire_order=wires)
    if len(controls) + len(wires) > MOST_WIRES:
        pairs = gates.rotation(generator).pairs
        if not pairs:
            raise Unfit(f"a controlled {gate.__name__} acts on over {MOST_WIRES} wires")
        places = range(len(wires), len(wires) + len(controls))
        values = int("".join(map(str, controls)), 2)
        return pairs._replace(controls=gates.mask(places), control_values=values << len(wires))
    for value in reversed(controls):
        generator = np.kron(np.diag([1 - value, value]), generator)
    if gates.is_diagonal(generator):
        return gates.z_expansion(np.diagonal(generator).real)
    return gates.rotation(generator)


def _placed(form: Form, wires: tuple[int, ...]) -> Reading:
    if isinstance(form, dict):
        words = tuple([gates.mask(wires, word) for word in form])
        return gates.reading((Phases(words, tuple(form.values()), wires),))
    return gates.reading((Gate(form, wires),))


@lru_cache(maxsize=2**13)
def _standard(gate: Any, wires: tuple[int, ...], controls: tuple[int, ...] = ()) -> Reading:
    return _placed(_standard_form(gate, controls), wires)


@lru_cache(maxsize=2**13)
def _about_word(letters: str, wires: tuple[int, ...]) -> Reading:
    """The rotation by half the angle about a Pauli word."""
    acting = tuple(wire for wire, letter in zip(wires, letters, strict=True) if letter != "I")
    return gates.reading((gates.pauli_element(letters.replace("I", ""), acting, 0.5),))


def _as_evolution(operation: Any) -> Any:
    """`qml.exp` as `qml.evolve`, if its coefficient is known to be imaginary."""
    coefficient = peek(operation.coeff, 1.0)
    if not np.iscomplexobj(coefficient) or np.any(np.real(coefficient)):
        return operation
    return qml.ops.Evolution(operation.base, -qml.math.imag(operation.coeff))


class OperationReader:
    """Reads operations in order, decomposing those it does not know.

    Attributes:
        number: The place of each wire's label.
        readings: What each operation was read as, with the slot of its angle, or 0 for none.
        operations: Those operations, as they are after decomposition.
        values: The angle in each slot, as it came: it may be traced, or a batch.
    """

    def __init__(self, labels: Sequence[Hashable]) -> None:
        self.labels = tuple(labels)
        self.number = {label: wire for wire, label in enumerate(labels)}
        self.readings: list[tuple[Reading, int]] = []
        self.operations: list[Any] = []
        self.values: list[Any] = [1.0]
        self._slots: dict[int, int] = {}

    def _wires(self, operation: Any) -> tuple[int, ...]:
        return sentences.wires_of(operation.wires.labels, self.number)

    def _add(self, operation: Any, reading: Reading, angle: Any = None) -> None:
        slot = 0 if angle is None else self._slots.setdefault(id(angle), len(self.values))
        if slot == len(self.values):
            self.values.append(angle)
        self.readings.append((reading, slot))
        self.operations.append(operation)

    def read(self, operation: Any, level: int = 0) -> None:
        gate: Any = type(operation)
        if gate in _ROTATIONS:
            self._add(operation, _standard(gate, self._wires(operation)), operation.data[0])
        elif gate in _CONSTANTS:
            self._add(operation, _standard(gate, self._wires(operation)))
        elif gate is qml.MultiRZ or gate is qml.PauliRot:
            wires = self._wires(operation)
            is_z = gate is qml.MultiRZ
            letters = "Z" * len(wires) if is_z else operation.hyperparameters["pauli_word"]
            self._add(operation, _about_word(letters, wires), operation.data[0])
        elif gate is qml.GlobalPhase:
            self._add(operation, _GLOBAL_PHASE, operation.data[0])
        elif not isinstance(operation, _IDLE):
            self._read_compound(
                _as_evolution(operation) if gate is qml.ops.Exp else operation, level
            )

    def _read_compound(self, operation: Any, level: int) -> None:
        base: Any = type(getattr(operation, "base", None))
        if isinstance(operation, qml.ops.Controlled) and base in _ROTATIONS:
            wires = sentences.wires_of(operation.control_wires + operation.base.wires, self.number)
            controls = tuple(map(int, operation.control_values))
            self._add(operation, _standard(base, wires, controls), operation.data[0])
            return
        if _is_pauli_evolution(operation):
            read = sentences.evolution(operation, self.labels, self.number)
            if isinstance(read, Reading):
                self._add(operation, read, operation.data[-1])
                return
            operation = read
        elif (mended := sentences.with_constants(operation)) is not operation:
            self.read(mended, level + 1)
            return
        elif isinstance(operation, qml.StatePrep):
            if self._read_preparation(operation):
                return
        elif not _is_rotations(operation) and self._read_fixed(operation):
            return
        simple = isinstance(operation, _COMPOSITES) or not operation.has_matrix
        parts = (
            decomposition(operation) if simple and level <= _MOST_NESTED_DECOMPOSITIONS else None
        )
        if parts is None:
            raise Unfit(f"{operation.name} is not a small gate, and does not decompose into them")
        for part in parts:
            self.read(part, level + 1)

    def _read_preparation(self, operation: Any) -> bool:
        """Read a `StatePrep` as its factors, unless some of its wires have been used."""
        vector, wires = operation.data[0], self._wires(operation)
        if is_traced(vector) or not (operation.is_sparse or operation.batch_size is None):
            raise Unfit("a prepared state is differentiated, compiled or broadcast")
        if any(not set(wires).isdisjoint(e.wires) for t, _ in self.readings for e in t.elements):
            return False
        if operation.is_sparse:
            factors = [(len(wires), preparation.from_sparse(vector))]
        else:
            factors = list(preparation.factors(to_numpy(vector)))
        elements = []
        for width, state in factors:
            elements.append(Gate(state, wires[:width]))
            wires = wires[width:]
        large = any(len(state.states) > gates.MOST_LEVELS for _, state in factors)
        self._add(operation, (_large_reading if large else gates.reading)(tuple(elements)))
        return True

    def _read_fixed(self, operation: Any) -> bool:
        """Read a small operation as its matrix, if that is a constant."""
        if isinstance(operation, qml.ops.MidMeasure | qml.ops.Conditional):
            raise Unfit("the circuit measures before its end")
        wires = self._wires(operation)
        varies = any(map(is_traced, all_parameters(operation))) or operation.batch_size is not None
        # The factors of a product may lie in different variables.
        if varies or len(wires) > MOST_WIRES or isinstance(operation, qml.ops.Prod):
            return False
        if not operation.has_matrix:
            return False
        plain = operation
        if qml.math.get_interface(*operation.data) != "numpy":
            constants = [to_numpy(value) for value in operation.data]
            plain = qml.ops.functions.bind_new_parameters(operation, constants)
        matrix = plain.matrix()
        if is_traced(matrix) or np.ndim(matrix) != 2:
            return False
        self._add(operation, _placed(_fixed_form(to_numpy(matrix)), wires))
        return True


def _is_rotations(operation: Any) -> bool:
    """Whether it is better read as rotations, whose structure lasts, than as a fixed matrix."""
    inverse = isinstance(operation, qml.ops.Adjoint) and type(operation.base) in _ROTATIONS
    return inverse or type(operation) in (qml.Rot, qml.U2, qml.U3)


def _is_pauli_evolution(operation: Any) -> bool:
    if type(operation) is qml.ops.Evolution:
        return operation.base.pauli_rep is not None
    return type(operation) is qml.ApproxTimeEvolution
