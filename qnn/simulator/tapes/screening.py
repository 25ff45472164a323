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
# These join their wires, and no mixer is made of them.
_JOINING = {
    *(qml.CY, qml.CH, qml.SWAP, qml.ISWAP, qml.SISWAP, qml.ECR, qml.Toffoli, qml.CSWAP),
    qml.MottonenStatePreparation,
}
# These do both.
_ENTANGLING = {
    *(qml.StronglyEntanglingLayers, qml.BasicEntanglerLayers),
    *(qml.QFT, qml.GroverOperator, qml.QuantumPhaseEstimation),
}
_PREPARATIONS = {qml.StatePrep, qml.AmplitudeEmbedding}
_OTHERS = {
    *(qml.X, qml.Y, qml.Z, qml.S, qml.T, qml.RZ, qml.PhaseShift, qml.BasisState, qml.Barrier),
    *(qml.CNOT, qml.CZ, qml.IsingZZ, qml.MultiRZ, qml.FlipSign, *_PREPARATIONS),
}
_SPREADING |= _ENTANGLING
_JOINING |= _ENTANGLING
_PLAIN = _SPREADING | _JOINING | _OTHERS


def _kind(operation: Any) -> type:
    """An operation's class, or for an adjoint, that of one which acts on the wires alike."""
    if not isinstance(operation, qml.ops.Adjoint):
        return type(operation)
    # A preparation is undone by the gates of this template.
    kind = _kind(operation.base)
    return qml.MottonenStatePreparation if kind in _PREPARATIONS else kind


def screen(operations: Sequence[Any], n_wires: int) -> None:
    """Raise `Unfit` if plain gates, with no mixer among them, entangle too many wires."""
    kinds = list(map(_kind, operations))
    if not _PLAIN.issuperset(kinds) or (qml.CNOT not in kinds and _JOINING.isdisjoint(kinds)):
        return
    spread: set[Hashable] = set()
    block_of: dict[Hashable, frozenset[Hashable]] = {}
    # CNOTs that later ones may yet undo, and the wires whose parity each of their wires holds.
    pending: list[tuple[Hashable, ...]] = []
    holds: dict[Hashable, frozenset[Hashable]] = {}

    def join(wires: Sequence[Hashable]) -> None:
        block = frozenset(wires).union(*(block_of.get(wire, ()) for wire in wires))
        if len(block) == n_wires <= PLAINLY_GENERAL:
            raise Unfit(ALL_JOINED)
        if len(block & spread) > MOST_WIRES:
            raise Unfit(f"gates that are not diagonal join over {MOST_WIRES} wires")
        block_of.update(dict.fromkeys(block, block))

    def join_pending() -> None:
        for wires in pending:
            join(wires)
        pending.clear()
        holds.clear()

    for operation, kind in zip(operations, kinds, strict=True):
        if kind in _OTHERS and kind is not qml.CNOT:
            continue
        wires = operation.wires.labels
        if kind is qml.CNOT:
            control, target = (holds.setdefault(wire, frozenset([wire])) for wire in wires)
            holds[wires[1]] = control ^ target
            pending.append(wires)
            if len(holds[wires[1]]) == 1 and all(held == {w} for w, held in holds.items()):
                pending.clear()
                holds.clear()
        else:
            spread.update(wires if kind in _SPREADING else ())
            if kind in _JOINING:
                join(wires)
            if not holds.keys().isdisjoint(wires):
                join_pending()
    join_pending()
