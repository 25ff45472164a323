"""Read PennyLane operations as small gates and sums of Z words."""

from collections.abc import Hashable, Iterable, Sequence
from functools import cache
from itertools import combinations
from typing import Any

import numpy as np
import pennylane as qml

from qnn._arrays import is_traced, peek, to_numpy
from qnn.simulator.tapes import gates
from qnn.simulator.tapes.gates import MOST_WIRES, Gate, Kind, Phases, Step, Unfit
from qnn.simulator.tapes.layers import find_blocks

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
_DEEPEST = 20


def _fixed_form(matrix: np.ndarray) -> Kind | dict[int, float]:
    if np.abs(matrix @ matrix.conj().T - np.eye(len(matrix))).max() > 1e-12:
        raise Unfit("an operation is not unitary")
    if gates.is_diagonal(matrix):
        return gates.z_expansion(-np.angle(np.diagonal(matrix)))
    return gates.fixed(matrix)


def _preparation(state: np.ndarray) -> Kind:
    if np.count_nonzero(np.abs(state) > gates.NEGLIGIBLE) > gates.MOST_LEVELS:
        raise Unfit(f"a prepared state has over {gates.MOST_LEVELS} basis states")
    # The slack is for single precision, and for amplitudes typed as decimals.
    if not abs((norm := np.linalg.norm(state)) - 1) < 1e-6:
        raise Unfit("a prepared state is not normalised")
    return gates.fixed(state[:, None] / norm)


@cache
def _standard_form(gate: Any, controls: tuple[int, ...] = ()) -> Kind | dict[int, float]:
    if gate in _CONSTANTS:
        return _fixed_form(gate.compute_matrix())
    wires = range(gate.num_wires)
    generator = -qml.matrix(gate(0.0, wires).generator(), wire_order=wires)
    for value in reversed(controls):
        generator = np.kron(np.diag([1 - value, value]), generator)
    if gates.is_diagonal(generator):
        return gates.z_expansion(np.diagonal(generator).real)
    return gates.rotation(generator)


def _is_controlled_rotation(operation: Any) -> bool:
    controlled = isinstance(operation, qml.ops.Controlled) and type(operation.base) in _ROTATIONS
    return controlled and len(operation.wires) <= MOST_WIRES


def _as_evolution(operation: Any) -> Any:
    """`qml.exp` as `qml.evolve`, if its coefficient is known to be imaginary."""
    coefficient = peek(operation.coeff, 1.0)
    if not np.iscomplexobj(coefficient) or np.any(np.real(coefficient)):
        return operation
    return qml.ops.Evolution(operation.base, -qml.math.imag(operation.coeff))


def commute(words: Iterable[Any]) -> bool:
    return all(a.commutes_with(b) for a, b in combinations(words, 2))


def real_weights(sentence: Any) -> tuple[float, ...]:
    """The coefficients of a Pauli sentence, which must be real and constant."""
    if any(map(is_traced, sentence.values())):
        raise Unfit("a coefficient of an operator is differentiated or compiled")
    weights = np.array([to_numpy(weight) for weight in sentence.values()])
    if weights.ndim != 1 or np.any(weights.imag):
        raise Unfit("the coefficients of an operator are not real numbers")
    return tuple(weights.real.astype(float).tolist())


class Reader:
    """Reads operations in order, decomposing those it does not know.

    Attributes:
        steps: What was read.
        values: The angle in each slot, as it came: it may be traced, or a batch.
        operations: The operations after decomposition, each with the slot of its last parameter.
    """

    def __init__(self, labels: Sequence[Hashable]) -> None:
        self.number = {label: wire for wire, label in enumerate(labels)}
        self.steps: list[Step] = []
        self.values: list[Any] = [1.0]
        self.operations: list[tuple[Any, int]] = []
        self._slots: dict[int, int] = {}
        self._sentences: dict[Hashable, tuple[Any, list[Step]]] = {}

    def _slot(self, value: Any) -> int:
        slot = self._slots.setdefault(id(value), len(self.values))
        if slot == len(self.values):
            self.values.append(value)
        return slot

    def _wires(self, labels: Any) -> tuple[int, ...]:
        try:
            return tuple([self.number[label] for label in labels])
        except KeyError:
            raise Unfit("a decomposition uses wires of its own") from None

    def read(self, operation: Any, level: int = 0) -> None:
        if isinstance(operation, _IDLE):
            return
        if type(operation) is qml.ops.Exp:
            operation = _as_evolution(operation)
        slot = self._read_directly(operation)
        if slot is not None:
            self.operations.append((operation, slot))
            return
        simple = isinstance(operation, _COMPOSITES) or not operation.has_matrix
        if level > _DEEPEST or not (simple and operation.has_decomposition):
            raise Unfit(f"{operation.name} is not a small gate, and does not decompose into them")
        for part in operation.decomposition():
            self.read(part, level + 1)

    def _read_directly(self, operation: Any) -> int | None:
        """The slot of the operation's angle, 0 if it has none, or None if it was not read."""
        gate: Any = type(operation)
        data = operation.data
        if gate in _ROTATIONS or gate in _CONSTANTS:
            slot = self._slot(data[0]) if data else 0
            self._add(_standard_form(gate), self._wires(operation.wires.labels), slot)
        elif _is_controlled_rotation(operation):
            slot, base = self._slot(data[0]), operation.base
            rotation: Any = type(base)
            form = _standard_form(rotation, tuple(map(int, operation.control_values)))
            self._add(form, self._wires(operation.control_wires + base.wires), slot)
        elif gate in (qml.MultiRZ, qml.PauliRot):
            slot = self._slot(data[0])
            letters = operation.hyperparameters.get("pauli_word", "Z" * len(operation.wires))
            word = {w: p for w, p in zip(operation.wires, letters, strict=True) if p != "I"}
            self.steps.append(self._pauli_step(word, 0.5, slot))
        elif gate is qml.GlobalPhase:
            slot = self._slot(data[0])
            self.steps.append(Phases((0,), (1.0,), (), slot))
        elif gate in (qml.ApproxTimeEvolution, qml.ops.Evolution):
            return self._read_evolution(operation)
        else:
            return 0 if self._read_fixed(operation) else None
        return slot

    def _add(self, form: Kind | dict[int, float], wires: tuple[int, ...], slot: int) -> None:
        if isinstance(form, Kind):
            self.steps.append(Gate(form, wires, slot))
        else:
            words = tuple([gates.mask(wires, word) for word in form])
            self.steps.append(Phases(words, tuple(form.values()), wires, slot))

    def _pauli_step(self, word: dict[Hashable, str], weight: float, slot: int) -> Step:
        wires, letters = self._wires(word), "".join(word.values())
        if not letters.strip("Z"):
            return Phases((gates.mask(wires),), (weight,), wires, slot)
        if len(wires) > MOST_WIRES:
            raise Unfit(f"a rotation about {letters} acts on more than {MOST_WIRES} wires")
        return Gate(gates.pauli_rotation(letters), wires, slot, weight)

    def z_sum(self, sentence: Any) -> Phases | None:
        """A Pauli sentence as one step, if it is diagonal."""
        if any(letter != "Z" for word in sentence for letter in word.values()):
            return None
        words = tuple([sum([1 << self.number[label] for label in word]) for word in sentence])
        wires = self._wires({label for word in sentence for label in word})
        return Phases(words, real_weights(sentence), wires)

    def _read_evolution(self, operation: Any) -> int | None:
        """The layers of `qml.qaoa`, which are one Trotter step, and `qml.evolve`."""
        trotter = type(operation) is qml.ApproxTimeEvolution
        settings = operation.hyperparameters
        sentence = settings["hamiltonian" if trotter else "base"].pauli_rep
        if sentence is None:
            return 0 if self._read_fixed(operation) else None
        repeats = settings["n"] if trotter else 1
        key = id(sentence), trotter, repeats
        if key not in self._sentences:
            if any(map(is_traced, sentence.values())):
                return None
            # A Trotter step leaves out the identity, and with it a global phase.
            weighted = zip(sentence, real_weights(sentence), strict=True)
            terms = {word: w / repeats for word, w in weighted if word or not trotter}
            if whole := self.z_sum(terms):
                steps: list[Step] = [whole]
            elif trotter or commute(terms):
                steps = [self._pauli_step(word, weight, 0) for word, weight in terms.items()]
            else:
                steps = self._block_steps(terms)
            # Holding the sentence keeps its id from being reused.
            self._sentences[key] = sentence, steps * repeats
        slot = self._slot(operation.data[-1])
        self.steps += [step._replace(slot=slot) for step in self._sentences[key][1]]
        return slot

    def _block_steps(self, terms: dict[Any, float]) -> list[Step]:
        """The exact exponential of a sum, as one gate for each set of wires that its words join."""
        steps = [self._pauli_step(word, weight, 0) for word, weight in terms.items() if not word]
        labels = list(self.number)
        for wires in find_blocks(map(self._wires, terms), len(labels)):
            inside = tuple(
                ("".join(word[labels[wire]] for wire in wires), weight)
                for word, weight in terms.items()
                if not set(wires).isdisjoint(self._wires(word))
            )
            if len(wires) > MOST_WIRES:
                raise Unfit(f"terms that do not commute join more than {MOST_WIRES} wires")
            if inside:
                steps.append(Gate(gates.sum_rotation(inside), wires))
        return steps

    def _read_fixed(self, operation: Any) -> bool:
        if isinstance(operation, qml.ops.MidMeasure | qml.ops.Conditional):
            raise Unfit("the circuit measures before its end")
        wires = self._wires(operation.wires.labels)
        varies = any(map(is_traced, operation.data)) or operation.batch_size is not None
        if isinstance(operation, qml.StatePrep):
            if varies or operation.is_sparse:
                raise Unfit("a prepared state is differentiated, compiled, broadcast or sparse")
            if any(wire in wires for step in self.steps for wire in step.wires):
                return False
            self._add(_preparation(to_numpy(operation.data[0]).astype(complex)), wires, 0)
            return True
        if varies or len(wires) > MOST_WIRES or not operation.has_matrix:
            return False
        if isinstance(operation, qml.ops.Prod):
            # Its factors may lie in different variables.
            return False
        if qml.math.get_interface(*operation.data) != "numpy":
            constants = [to_numpy(value) for value in operation.data]
            operation = qml.ops.functions.bind_new_parameters(operation, constants)
        matrix = operation.matrix()
        if is_traced(matrix) or np.ndim(matrix) != 2:
            return False
        self._add(_fixed_form(to_numpy(matrix)), wires, 0)
        return True
