"""Split measurements into parts that are read in the computational basis, in few circuits.

`qml.transforms.split_non_commuting` does not serve here. It refuses the variance of a sum, stops
sharing wires once any observable is not a Pauli word, and leaves the rotations to the device.
"""

from dataclasses import dataclass, field
from itertools import product
from typing import Any

import pennylane as qml
from pennylane.measurements import ExpectationMP, MeasurementProcess
from pennylane.operation import Operator

from qnn import _arrays
from qnn._arrays import is_traced
from qnn.postselection.deferral import KnownWire
from qnn.postselection.readers import OF_STATES
from qnn.simulator.bases import Basis


@dataclass(eq=False)
class Setting(Basis):
    """A basis, and the measurements that one circuit reads in it."""

    parts: list[MeasurementProcess] = field(default_factory=list)


def place(part: MeasurementProcess, settings: list[Setting], alone: bool) -> tuple[int, int]:
    """Put `part` with the measurements that it commutes with wire by wire, unless it goes `alone`.

    Returns:
        The index of its setting, and its own index in that.
    """
    if part.obs is not None and any(map(is_traced, part.obs.data)):
        raise ValueError(f"Of a trainable observable, only expval can be deferred; got {part}.")
    # A rotation of any wire would show in a state.
    if alone or isinstance(part, OF_STATES):
        settings.append(setting := Setting.for_measurement(part, []))
        setting.closed = True
    else:
        setting = Setting.for_measurement(part, settings)
    setting.parts.append(part)
    return settings.index(setting), len(setting.parts) - 1


def terms(measurement: MeasurementProcess) -> list[tuple[Any, MeasurementProcess]]:
    """`measurement` as a weighted sum of simpler ones. A weight of None stands for 1."""
    observable = measurement.obs
    if not isinstance(measurement, ExpectationMP) or observable is None:
        return [(None, measurement)]
    composite = isinstance(observable, qml.ops.CompositeOp | qml.ops.SProd)
    weights, operators = observable.terms() if composite else ([None], [observable])
    found = []
    for weight, operator in zip(weights, operators, strict=True):
        if _has_usable_eigenbasis(operator):
            found.append((weight, operator))
        else:
            scale = 1 if weight is None else weight
            found += [(scale * share, word) for share, word in _pauli_terms(operator)]
    # A constant is read as any other term, which gives it the shape of a batch.
    constant = qml.Identity([KnownWire(None, 0)])
    return [
        (weight, qml.expval(each if each.wires else constant))
        for weight, each in found or [(0.0, constant)]
    ]


def _has_usable_eigenbasis(operator: Operator) -> bool:
    """Eigenvectors would lose a gradient, and a term of a Hermitian sum need not be Hermitian."""
    if any(map(is_traced, operator.data)):
        return False
    return operator.has_diagonalizing_gates and (
        operator.is_verified_hermitian or not operator.has_matrix
    )


def _pauli_terms(operator: Operator) -> list[tuple[Any, Operator]]:
    """An operator as Pauli words, each with its weight, which may be complex."""
    matrix, wires, found = qml.matrix(operator), operator.wires, []
    if not is_traced(matrix):
        words = qml.pauli_decompose(matrix, wire_order=wires, pauli=True, check_hermitian=False)
        return [(weight, word.operation()) for word, weight in words.items()]
    # PennyLane drops a word whose weight is 0, and its derivative with it.
    for letters in product("IXYZ", repeat=len(wires)):
        word = qml.pauli.PauliWord(dict(zip(wires, letters, strict=True)))
        overlap = (matrix + 0j) * _arrays.like(word.to_mat(wires).T, matrix + 0j)
        found.append((overlap.sum() / 2 ** len(wires), word.operation()))
    return found
