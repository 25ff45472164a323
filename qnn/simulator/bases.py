"""Group measurements into the few bases that they can be read in."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import pennylane as qml
from pennylane.ops import Prod, SProd, Sum
from pennylane.pauli import PauliSentence, PauliWord

from qnn.simulator.measurements import with_observable

_PAULIS = {"X": qml.X, "Y": qml.Y}


@dataclass(eq=False)
class _Eigenbasis:
    """Stands for a letter on each wire of an observable whose basis is no Pauli basis."""

    gates: Sequence[Any]


@dataclass(eq=False)
class Basis:
    """One basis in which measurements are read. A subclass may note what is read in it.

    Attributes:
        letters: For each measured wire "X", "Y", "Z", or the eigenbasis of another observable.
        closed: Whether nothing more may join.
    """

    letters: dict[Any, Any] = field(default_factory=dict)
    closed: bool = False

    @property
    def gates(self) -> list[Any]:
        """The rotations that take this basis to the computational one."""
        letters = self.letters
        paulis = (_PAULIS[letter]([wire]) for wire, letter in letters.items() if letter in _PAULIS)
        others = (each for each in dict.fromkeys(letters.values()) if isinstance(each, _Eigenbasis))
        gates = [gate for pauli in paulis for gate in pauli.diagonalizing_gates()]
        return gates + [gate for each in others for gate in each.gates]

    def admits(self, word: Mapping[Hashable, Any]) -> bool:
        """Whether a Pauli word can be read here too."""
        agree = all(self.letters.get(wire, letter) == letter for wire, letter in word.items())
        return agree and not self.closed

    @classmethod
    def for_word(cls, word: Mapping[Hashable, Any], bases: list[Self]) -> Self:
        """The first of `bases` that admits a Pauli word, widened to it; or a new one, appended."""
        basis = next((each for each in bases if each.admits(word)), None)
        if basis is None:
            bases.append(basis := cls())
        basis.letters.update(word)
        return basis

    @classmethod
    def for_measurement(cls, process: Any, bases: list[Self]) -> Self:
        """As `for_word`, the basis in whose order PennyLane lists a measurement's eigenvalues."""
        letters: dict[Any, Any] = dict.fromkeys(process.wires, "Z")
        if gates := process.diagonalizing_gates():
            letters |= {wire: word[wire] for word in process.obs.pauli_rep or () for wire in word}
            if _on_each_wire(gates) != _on_each_wire(Basis(letters).gates):
                letters = dict.fromkeys(process.wires, _Eigenbasis(gates))
        return cls.for_word(letters, bases)


def _on_each_wire(gates: Sequence[Any]) -> dict[Any, list[str]]:
    names: dict[Any, list[str]] = {}
    for gate in gates:
        names.setdefault(gate.wires, []).append(gate.name)
    return names


def shared_letters(sentence: PauliSentence) -> dict[Any, str] | None:
    """The letter of each wire, if one basis serves all the words of a sum."""
    basis = Basis({wire: letter for word in sentence for wire, letter in word.items()})
    return basis.letters if all(map(basis.admits, sentence)) else None


def with_z(process: Any, sentence: Mapping[PauliWord, Any]) -> Any:
    """`process` as a measurement of `sentence` after its basis's gates: each letter becomes Z."""
    # Not by `PauliSentence.operation`, which takes a label such as ("out", 0) for two wires.
    z = {wire: qml.Z([wire]) for wire in dict.fromkeys(w for word in sentence for w in word)}
    one = qml.Identity(process.obs.wires[:1])
    words = [[z[wire] for wire in word] or [one] for word in sentence]
    products = [Prod(*word) if len(word) > 1 else word[0] for word in words]
    terms = [SProd(w, term) for w, term in zip(sentence.values(), products, strict=True)]
    return with_observable(process, Sum(*terms) if len(terms) > 1 else terms[0])
