"""Tell an ordinary layered circuit from its gates' names alone, before any of it is read.

Such a circuit goes to a general simulator, which should not have to wait for the fast path.
"""

from collections.abc import Hashable, Sequence
from typing import Any

import pennylane as qml

from qnn.simulator.tapes.circuit import ALL_JOINED, PLAINLY_GENERAL
from qnn.simulator.tapes.gates import MOST_WIRES, Unfit

# These take a wire into both of its states.
_SPREADING = {qml.H, qml.RX, qml.RY, qml.Rot, qml.U2, qml.U3, qml.SX, qml.AngleEmbedding}
# These also join all their wires.
_ENTANGLING = {qml.StronglyEntanglingLayers, qml.BasicEntanglerLayers}
_OTHERS = {
    *(qml.X, qml.Y, qml.Z, qml.S, qml.T, qml.RZ, qml.PhaseShift, qml.BasisState, qml.Barrier),
    *(qml.CNOT, qml.CZ, qml.IsingZZ, qml.MultiRZ, qml.StatePrep, qml.AmplitudeEmbedding),
}
_PLAIN = _SPREADING | _ENTANGLING | _OTHERS


def screen(operations: Sequence[Any], n_wires: int) -> None:
    """Raise `Unfit` if plain gates, with no mixer among them, entangle too many wires."""
    kinds = set(map(type, operations))
    if not kinds <= _PLAIN or kinds.isdisjoint({qml.CNOT, *_ENTANGLING}):
        return
    spread: set[Hashable] = set()
    block_of: dict[Hashable, frozenset[Hashable]] = {}
    # CNOTs that later ones may yet undo, and the wires whose parity each of their wires holds.
    pending: list[tuple[Hashable, ...]] = []
    holds: dict[Hashable, frozenset[Hashable]] = {}

    def join_pending() -> None:
        for wires in pending:
            block = frozenset(wires).union(*(block_of.get(wire, ()) for wire in wires))
            if len(block) == n_wires <= PLAINLY_GENERAL:
                raise Unfit(ALL_JOINED)
            if len(block & spread) > MOST_WIRES:
                raise Unfit(f"gates that are not diagonal join over {MOST_WIRES} wires")
            block_of.update(dict.fromkeys(block, block))
        pending.clear()
        holds.clear()

    for operation in operations:
        kind, wires = type(operation), operation.wires.labels
        if kind is qml.CNOT:
            control, target = (holds.setdefault(wire, frozenset([wire])) for wire in wires)
            holds[wires[1]] = control ^ target
            pending.append(wires)
            if len(holds[wires[1]]) == 1 and all(held == {w} for w, held in holds.items()):
                pending.clear()
                holds.clear()
        elif kind not in _OTHERS:
            spread.update(wires)
            if kind in _ENTANGLING:
                pending.append(wires)
            if kind in _ENTANGLING or not holds.keys().isdisjoint(wires):
                join_pending()
    join_pending()
