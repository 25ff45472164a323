"""Split measurements into parts that are read in the computational basis, in few circuits."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from itertools import product
from typing import Any

import pennylane as qml
from pennylane.measurements import ExpectationMP, MeasurementProcess

from qnn import _arrays
from qnn._arrays import is_traced


@dataclass
class Setting:
    """Measurements that one circuit serves. `basis` is None if no other may join."""

    basis: dict[Hashable, str] | None
    rotations: dict[Hashable, list[qml.operation.Operator]] = field(default_factory=dict)
    parts: list[MeasurementProcess] = field(default_factory=list)

    def admits(self, basis: dict[Hashable, str] | None) -> bool:
        if basis is None or self.basis is None:
            return False
        return all(self.basis.get(wire, letter) == letter for wire, letter in basis.items())


def place(part: MeasurementProcess, settings: list[Setting]) -> tuple[int, int]:
    """Put `part` with the measurements that it commutes with, wire by wire."""
    if part.obs is not None and any(map(is_traced, part.obs.data)):
        raise ValueError(f"Of a trainable observable, only expval can be deferred; got {part}.")
    basis: dict[Hashable, str] | None = None
    if part.obs is None:
        basis = dict.fromkeys(part.wires, "Z")
    elif len(part.obs.pauli_rep or ()) == 1:
        basis = dict.fromkeys(part.wires, "Z") | dict(next(iter(part.obs.pauli_rep)))
    index = next((i for i, each in enumerate(settings) if each.admits(basis)), len(settings))
    if index == len(settings):
        settings.append(Setting(basis))
    setting = settings[index]
    gates = part.obs.diagonalizing_gates() if part.obs is not None else []
    for wires in {gate.wires for gate in gates} if basis is not None else [None]:
        setting.rotations[wires] = [gate for gate in gates if wires in (None, gate.wires)]
    if setting.basis is not None and basis is not None:
        setting.basis |= basis
    setting.parts.append(part)
    return index, len(setting.parts) - 1


def terms(measurement: MeasurementProcess) -> list[tuple[Any, MeasurementProcess | None]]:
    """`measurement` as a weighted sum of simpler ones. None stands for the constant 1."""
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
    return [(weight, qml.expval(each) if each.wires else None) for weight, each in found]


def _pauli_terms(operator: qml.operation.Operator) -> list[tuple[Any, Any]]:
    """Every Pauli word with its weight, which keeps a gradient that eigenvectors would lose."""
    matrix, wires, found = qml.matrix(operator), operator.wires, []
    for letters in product("IXYZ", repeat=len(wires)):
        word = qml.pauli.PauliWord(dict(zip(wires, letters, strict=True)))
        overlap = (matrix + 0j) * _arrays.like(word.to_mat(wires).T, matrix + 0j)
        found.append((overlap.sum() / 2 ** len(wires), word.operation()))
    return found
