"""Split measurements into parts that are read in the computational basis, in few circuits.

`qml.transforms.split_non_commuting` does not serve here. It refuses the variance of a sum, stops
sharing wires once any observable is not a Pauli word, and leaves the rotations to the device.
"""

from collections.abc import Hashable
from dataclasses import dataclass, field
from itertools import product
from typing import Any

import pennylane as qml
from pennylane.measurements import ExpectationMP, MeasurementProcess
from pennylane.ops.qubit import BasisStateProjector

from qnn import _arrays
from qnn._arrays import is_traced
from qnn.postselection.deferral import KnownWire
from qnn.postselection.readers import OF_STATES

Basis = dict[Hashable, Any]
PAULIS = {"X": qml.X, "Y": qml.Y, "Z": qml.Z}
LETTERS = {pauli: letter for letter, pauli in PAULIS.items()} | {qml.Identity: "Z"}


@dataclass
class Setting:
    """Measurements that one circuit serves.

    Attributes:
        basis: The Pauli letter that each wire is read in, or None if no other part may join.
        parts: The measurements.
    """

    basis: Basis | None
    parts: list[MeasurementProcess] = field(default_factory=list)

    def admits(self, basis: Basis | None) -> bool:
        if basis is None or self.basis is None:
            return False
        return all(self.basis.get(wire, letter) == letter for wire, letter in basis.items())

    def gates(self) -> list[qml.operation.Operator]:
        """The rotations that take every part to the computational basis."""
        if self.basis is None:
            return self.parts[0].diagonalizing_gates()
        paulis = (PAULIS[letter](wire) for wire, letter in self.basis.items() if letter != "Z")
        return [gate for pauli in paulis for gate in pauli.diagonalizing_gates()]


def place(part: MeasurementProcess, settings: list[Setting]) -> tuple[int, int]:
    """Put `part` with the measurements that it commutes with, wire by wire.

    Returns:
        The index of its setting, and its own index in that.
    """
    if part.obs is not None and any(map(is_traced, part.obs.data)):
        raise ValueError(f"Of a trainable observable, only expval can be deferred; got {part}.")
    basis = _basis(part)
    index = next((i for i, each in enumerate(settings) if each.admits(basis)), len(settings))
    if index == len(settings):
        settings.append(Setting(basis))
    setting = settings[index]
    if setting.basis is not None and basis is not None:
        setting.basis |= basis
    setting.parts.append(part)
    return index, len(setting.parts) - 1


def _basis(part: MeasurementProcess) -> Basis | None:
    """The Pauli letters in which the eigenvalues of `part` are listed, if there are such."""
    if isinstance(part, OF_STATES):
        # A rotation of any wire would show in the state.
        return None
    computational = dict.fromkeys(part.wires, "Z")
    observable = part.obs.base if isinstance(part.obs, qml.ops.SProd) else part.obs
    if observable is None or isinstance(observable, BasisStateProjector):
        return computational
    factors = observable.operands if isinstance(observable, qml.ops.Prod) else [observable]
    letters = {factor.wires[0]: LETTERS.get(type(factor)) for factor in factors if factor.wires}
    if len(letters) < len(factors) or None in letters.values():
        return None
    return computational | letters


def terms(measurement: MeasurementProcess) -> list[tuple[Any, MeasurementProcess]]:
    """`measurement` as a weighted sum of simpler ones. A weight of None stands for 1."""
    observable = measurement.obs
    if not isinstance(measurement, ExpectationMP) or observable is None:
        return [(None, measurement)]
    if isinstance(observable, qml.SparseHamiltonian):
        observable = qml.pauli_decompose(observable.matrix(), wire_order=observable.wires)
    composite = isinstance(observable, qml.ops.CompositeOp | qml.ops.SProd)
    weights, operators = observable.terms() if composite else ([None], [observable])
    found = []
    for weight, operator in zip(weights, operators, strict=True):
        if any(map(is_traced, operator.data)):
            found += _pauli_terms(operator if weight is None else qml.s_prod(weight, operator))
        else:
            found.append((weight, operator))
    # A constant is read as any other term, which gives it the shape of a batch.
    constant = qml.Identity([KnownWire(None, 0)])
    return [(weight, qml.expval(each if each.wires else constant)) for weight, each in found]


def _pauli_terms(operator: qml.operation.Operator) -> list[tuple[Any, Any]]:
    """Every Pauli word with its weight, which keeps a gradient that eigenvectors would lose."""
    matrix, wires, found = qml.matrix(operator), operator.wires, []
    for letters in product("IXYZ", repeat=len(wires)):
        word = qml.pauli.PauliWord(dict(zip(wires, letters, strict=True)))
        overlap = (matrix + 0j) * _arrays.like(word.to_mat(wires).T, matrix + 0j)
        found.append((overlap.sum() / 2 ** len(wires), word.operation()))
    return found
