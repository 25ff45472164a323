"""Group measurements into the few bases that they can be read in."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import pennylane as qml

_PAULIS = {"X": qml.X, "Y": qml.Y}


@dataclass(eq=False)
class Basis:
    """One basis in which measurements are read. A subclass may note what is read in it.

    Attributes:
        letters: The Pauli operator, "X", "Y" or "Z", that each measured wire is read in.
        own_gates: The gates that turn to it, if it is not a Pauli basis. It is then not shared.
    """

    letters: dict[Any, str] = field(default_factory=dict)
    own_gates: Sequence[Any] | None = None

    @property
    def gates(self) -> Sequence[Any]:
        """The rotations that take this basis to the computational one."""
        if self.own_gates is not None:
            return self.own_gates
        turned = (_PAULIS[letter](wire) for wire, letter in self.letters.items() if letter != "Z")
        return [gate for pauli in turned for gate in pauli.diagonalizing_gates()]

    def admits(self, word: Mapping[Hashable, str]) -> bool:
        """Whether a Pauli word can be read here too."""
        agree = all(self.letters.get(wire, letter) == letter for wire, letter in word.items())
        return agree and self.own_gates is None

    @classmethod
    def for_word(cls, word: Mapping[Hashable, str], bases: list[Self]) -> Self:
        """The first of `bases` that admits a Pauli word, widened to it; or a new one, appended."""
        basis = next((each for each in bases if each.admits(word)), None)
        if basis is None:
            bases.append(basis := cls())
        basis.letters.update(word)
        return basis

    @classmethod
    def for_measurement(cls, process: Any, bases: list[Self]) -> Self:
        """As `for_word`, the basis in whose order PennyLane lists a measurement's eigenvalues."""
        computational = dict.fromkeys(process.wires, "Z")
        gates = process.diagonalizing_gates()
        if not gates:
            return cls.for_word(computational, bases)
        words = process.obs.pauli_rep or ()
        letters = computational | {wire: word[wire] for word in words for wire in word}
        if _on_each_wire(gates) == _on_each_wire(Basis(letters).gates):
            return cls.for_word(letters, bases)
        bases.append(cls(computational, gates))
        return bases[-1]


def _on_each_wire(gates: Sequence[Any]) -> dict[Any, list[str]]:
    names: dict[Any, list[str]] = {}
    for gate in gates:
        names.setdefault(gate.wires, []).append(gate.name)
    return names
