"""A problem's circuit as the tapes that a device is sent, and their results as outcomes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pennylane as qml
from pennylane.operation import Operator
from pennylane.tape import QuantumScript
from pennylane.wires import Wires
from scipy import sparse

from qnn import _bits
from qnn.qaoa.circuit import few_gates, hamiltonian, layered_circuit
from qnn.qaoa.encoding import Encoding, shared_encoding
from qnn.qaoa.polynomial import Polynomial, Substitution
from qnn.qaoa.problem import Problem

_MIXER_GATES = (qml.RX, qml.IsingXY)


@dataclass(frozen=True)
class Outcomes:
    """The valid outcomes of one circuit. `shares` are of all shots, the dropped included."""

    bits: np.ndarray
    shares: np.ndarray

    @property
    def valid_share(self) -> float:
        return float(self.shares.sum())

    def probabilities(self) -> np.ndarray:
        return self.shares / self.valid_share

    def expectation(self, observable: np.ndarray) -> float:
        return float(self.probabilities() @ observable)

    def counts(self, shots: int) -> np.ndarray:
        return np.rint(self.shares * shots).astype(int)


class Shift(NamedTuple):
    """A tape with one gate shifted, and its weight in the derivative by one scaled angle."""

    tape: QuantumScript
    angle: tuple[int, int]
    weight: float


def _two_level_groups(encoding: Encoding) -> list[tuple[int, ...]]:
    """The groups that hold one bit: the first wire is 1 minus the second."""
    return [group for group, weight in encoding.constraints if len(group) == 2 and weight == 1]


def n_wires(encoding: Encoding, compact: bool) -> int:
    """The width of the circuits that `Tapes` builds."""
    return encoding.n_qubits - len(_two_level_groups(encoding)) if compact else encoding.n_qubits


class _Rotation(NamedTuple):
    """A gate of a layer. It turns by `rate` times γ if `column` is 0, or times β if it is 1."""

    gate: type[Operator]
    wires: Wires
    column: int
    rate: float


@lru_cache(maxsize=32)
@qml.QueuingManager.stop_recording()
def _start_and_layer(
    words: tuple[tuple[int, ...], ...], encoding: Encoding, mixer: str
) -> tuple[list[Operator], list[_Rotation]]:
    """The circuit in few gates, for a cost in which each of these products of Z weighs 1.

    Angles and weights enter linearly, so this serves every problem with the same terms.
    """
    circuit = layered_circuit(hamiltonian(dict.fromkeys(words, 1.0)), encoding, mixer)
    start = qml.tape.make_qscript(circuit)([]).operations
    (one_layer,), _ = few_gates(qml.tape.make_qscript(circuit)([(1.0, 1.0)]))
    return start, [
        _Rotation(type(gate), gate.wires, int(isinstance(gate, _MIXER_GATES)), gate.parameters[0])
        for gate in one_layer.operations[len(start) :]
    ]


class Tapes:
    """Builds a problem's circuits in few gates, and reads their results.

    The cost Hamiltonian has the fewest terms that give the problem's cost on valid states.

    Args:
        compact: Whether a two-level group takes one qubit. Its W state and XY mixer are then |+⟩
            and the X mixer, and no noise can make it invalid.
    """

    def __init__(self, problem: Problem, mixer: str, compact: bool) -> None:
        self._problem, self._mixer = problem, mixer
        self._change, self._encoding = _one_bit_a_pair(problem.encoding, compact)
        cost = _without_one_hot_pairs(problem.polynomial, problem.encoding)
        if _two_level_groups(problem.encoding):
            cost = cost.substituted(self._change)
        self._terms = {word: w for word, w in cost.z_terms().items() if w or not word}

    def quantum_function(self, labels: dict[int, Any] | None = None) -> Any:
        """From angles in the cost's own units to the mean cost."""
        return layered_circuit(hamiltonian(self._terms), self._encoding, self._mixer, labels)

    @cached_property
    def _gates(self) -> tuple[list[Operator], list[_Rotation]]:
        """The start, and a layer with the rates at which scaled angles turn its gates."""
        start, unweighted = _start_and_layer(tuple(self._terms), self._encoding, self._mixer)
        scale, layer = self._problem.scale, []
        for gate, wires, column, rate in unweighted:
            weight = 1.0 if column else self._terms[tuple(sorted(wires))] / scale
            layer.append(_Rotation(gate, wires, column, rate * weight))
        return start, layer

    @qml.QueuingManager.stop_recording()
    def tape(self, angles: np.ndarray, shots: int | None) -> QuantumScript:
        """The circuit at scaled angles, which reads every wire."""
        start, layer = self._gates
        rotations = [
            gate(rate * row[column], wires)
            for row in angles.tolist()
            for gate, wires, column, rate in layer
        ]
        every_wire = range(self._encoding.n_qubits)
        reading = qml.counts(wires=every_wire) if shots else qml.probs(wires=every_wire)
        return QuantumScript(start + rotations, [reading], shots=shots)

    @qml.QueuingManager.stop_recording()
    def shifts(self, tape: QuantumScript, depth: int) -> list[Shift]:
        """The parameter-shift rule for every gate in the layers of `tape`."""
        start, layer = self._gates
        shifts = []
        for place, (row, rotation) in enumerate(product(range(depth), layer), len(start)):
            gate, wires, column, rate = rotation
            for weight, shift in _shift_rule(gate is qml.IsingXY):
                gates = list(tape.operations)
                gates[place] = gate(gates[place].parameters[0] + shift, wires)
                shifts.append(Shift(tape.copy(operations=gates), (row, column), weight * rate))
        return shifts

    def read(self, result: dict | np.ndarray) -> Outcomes:
        """The valid outcomes among counts or probabilities, as the problem's own bits."""
        encoding = self._encoding
        if isinstance(result, dict):
            bits, counts = _bits.from_counts(result)
            valid = encoding.valid(bits)
            bits, shares = bits[valid], counts[valid] / counts.sum()
        else:
            bits = encoding.bits(encoding.unravel(np.arange(encoding.n_states)))
            shares = np.asarray(result)[_bits.to_indices(bits)]
        return Outcomes(self._change.old_bits(bits), shares)


@lru_cache(maxsize=32)
def _one_bit_a_pair(encoding: Encoding, compact: bool) -> tuple[Substitution, Encoding]:
    """Each two-level group's first bit as 1 minus its second, and the wires that then remain."""
    pairs = _two_level_groups(encoding)
    firsts, seconds = np.array(pairs, dtype=int).reshape(-1, 2).T
    is_first = np.isin(np.arange(encoding.n_qubits), firsts)
    sources = np.cumsum(~is_first) - 1 if compact else np.arange(encoding.n_qubits)
    sources[firsts] = sources[seconds]
    if compact:
        freed = set(pairs)

        def moved(group: Sequence[int]) -> tuple[int, ...]:
            return tuple(sources[list(group)].tolist())

        encoding = shared_encoding(
            encoding.n_qubits - len(pairs),
            tuple(moved(group) for group in encoding.groups if group not in freed),
            tuple((moved(group), k) for group, k in encoding.choose if group not in freed),
        )
    signs = np.where(is_first, -1.0, 1.0)
    return Substitution(sources, signs, is_first.astype(float), encoding.n_qubits), encoding


def _without_one_hot_pairs(cost: Polynomial, encoding: Encoding) -> Polynomial:
    """Drop the couplings between two wires that are never set together."""
    rows, columns = cost.matrix.nonzero()
    owners = encoding.owners[rows]
    idle = (owners == encoding.owners[columns]) & (rows != columns) & (encoding.weights[owners] < 2)
    if not idle.any():
        return cost
    places = rows[idle], columns[idle]
    dropped = sparse.csr_array((cost.matrix[places], places), cost.matrix.shape)
    return cost.with_matrix(cost.matrix - dropped, cost.offset)


@cache
def _shift_rule(two_frequencies: bool) -> list[list[float]]:
    return qml.gradients.generate_shift_rule((0.5, 1.0) if two_frequencies else (1.0,)).tolist()
