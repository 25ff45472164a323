"""Draw shots from a state of `lightning.qubit`, in as few bases as the measurements allow.

Its own sampler draws anew for every term of a sum, and refuses the variance of one.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pennylane as qml
from pennylane.measurements import ExpectationMP, Shots, VarianceMP

from qnn import _bits
from qnn.simulator.general.lowering import Unsupported

_PAULIS = {"X": qml.X, "Y": qml.Y, "Z": qml.Z}
# As for `default.qubit`: the slack is for a state that was given in single precision.
_NORM_TOLERANCE = 1e-6


@dataclass(eq=False)
class Basis:
    """One basis in which shots are drawn.

    Attributes:
        letters: The Pauli operator that each measured wire is read in.
        own_gates: The gates that turn to it, if it is not a Pauli basis. It is then not shared.
    """

    letters: dict[int, str] = field(default_factory=dict)
    own_gates: Sequence[Any] | None = None

    @property
    def wires(self) -> list[int]:
        return sorted(self.letters)

    @property
    def gates(self) -> Sequence[Any]:
        if self.own_gates is not None:
            return self.own_gates
        paulis = (_PAULIS[letter](wire) for wire, letter in self.letters.items())
        return [gate for pauli in paulis for gate in pauli.diagonalizing_gates()]

    def admits(self, letters: Any) -> bool:
        agree = all(self.letters.get(wire, letter) == letter for wire, letter in letters.items())
        return agree and self.own_gates is None


# The outcomes drawn in each basis. An outcome is the number that the basis's wires spell.
Outcomes = dict[Basis, np.ndarray]


class ShotReader:
    """The bases that measurements on numbered wires need, and how to read each from its shots."""

    def __init__(self, measurements: Sequence[Any]) -> None:
        self.bases: list[Basis] = []
        self._readers = [self._reader(process) for process in measurements]

    def results(
        self, probabilities: Callable[[Basis], np.ndarray], shots: Shots, rng: np.random.Generator
    ) -> list[list[Any]]:
        """For each entry of the shot vector, the result of each measurement."""
        drawn = {basis: _draw(probabilities(basis), shots.total_shots, rng) for basis in self.bases}
        entries = ({basis: drawn[basis][slice(*span)] for basis in drawn} for span in shots.bins())
        return [[read(outcomes) for read in self._readers] for outcomes in entries]

    def _shared(self, letters: Any) -> Basis:
        basis = next((each for each in self.bases if each.admits(letters)), None)
        if basis is None:
            self.bases.append(basis := Basis())
        basis.letters.update(letters)
        return basis

    def _reader(self, process: Any) -> Callable[[Outcomes], Any]:
        observable = process.obs
        sentence = observable.pauli_rep if observable is not None else None
        if sentence and type(process) is ExpectationMP:
            terms = [
                (weight, word, self._shared(word or {0: "Z"})) for word, weight in sentence.items()
            ]
            return lambda outcomes: sum(
                np.real(weight) * _signs(word, basis, outcomes).mean()
                for weight, word, basis in terms
            )
        letters = {wire: letter for word in sentence or () for wire, letter in word.items()}
        one_basis = letters and all(Basis(letters).admits(word) for word in sentence or ())
        if sentence and one_basis and type(process) is VarianceMP:
            basis = self._shared(letters)
            return lambda outcomes: np.var(
                sum(np.real(w) * _signs(word, basis, outcomes) for word, w in sentence.items())
            )
        basis = self._basis_of(process, letters)
        return lambda outcomes: process.process_samples(
            _bits.from_indices(outcomes[basis], len(basis.letters)), qml.wires.Wires(basis.wires)
        )

    def _basis_of(self, process: Any, letters: dict[int, str]) -> Basis:
        """The basis in whose order PennyLane lists the measurement's eigenvalues."""
        if process.obs is not None and not process.obs.has_diagonalizing_gates:
            raise Unsupported
        gates = process.diagonalizing_gates()
        letters = {wire: letters.get(wire, "Z") for wire in process.wires}
        computational = dict.fromkeys(process.wires, "Z")
        if not gates:
            return self._shared(computational)
        if _on_each_wire(gates) == _on_each_wire(Basis(letters).gates):
            return self._shared(letters)
        self.bases.append(Basis(computational, gates))
        return self.bases[-1]


def _on_each_wire(gates: Sequence[Any]) -> list[tuple[Any, str]]:
    return sorted(((gate.wires.labels, gate.name) for gate in gates), key=lambda pair: pair[0])


def _signs(word: Any, basis: Basis, outcomes: Outcomes) -> np.ndarray:
    """The eigenvalue of a Pauli word in each shot."""
    mask = _bits.to_indices([wire in word for wire in basis.wires])
    return 1.0 - 2.0 * (np.bitwise_count(outcomes[basis] & mask) % 2)


def _draw(probabilities: np.ndarray, shots: int, rng: np.random.Generator) -> np.ndarray:
    """As `rng.choice`, without its copies of the table, which is overwritten."""
    cumulative = np.cumsum(probabilities, out=probabilities)
    if not abs(cumulative[-1] - 1) <= _NORM_TOLERANCE:
        raise ValueError(
            f"The probabilities do not sum to 1, but to {cumulative[-1]}. Check that every "
            "parameter is finite, every matrix unitary and every prepared state normalised."
        )
    return cumulative.searchsorted(rng.random(shots) * cumulative[-1], side="right")
