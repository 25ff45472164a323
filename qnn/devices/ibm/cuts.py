"""Remove two-qubit gates that Qiskit cannot, since it sees neither bound angles nor bit values.

Every pass keeps the distribution of all measured bits, given that wires start at |0⟩.
"""

from collections.abc import Iterator
from itertools import groupby
from operator import attrgetter
from typing import Any

from qnn.devices.ibm.gates import CONTROLLED, DIAGONAL, Gate


def cut(gates: list[Gate], n_wires: int) -> list[Gate]:
    """The same circuit in fewer gates."""
    gates = list(_use_known_bits(gates, n_wires))
    if not any(gate.name == "Measure" for gate in gates):
        gates = list(_fold_pairs(gates, n_wires))
    gates = list(_gather_y_rotations(_merge_rotations(gates)))
    return _drop_last_phases(list(_use_known_bits(gates, n_wires)), n_wires)


def _use_known_bits(gates: list[Gate], n_wires: int) -> Iterator[Gate]:
    """Resolve each control whose bit is certain: a fresh wire, or one that a condition tested."""
    known = dict.fromkeys(range(n_wires), 0)
    holders: list[int | None] = []  # For each measurement, the wire that still holds its bit.
    for when, run in groupby(gates, attrgetter("when")):
        if_skipped = dict(known)
        if when is not None and (tested := holders[when[0]]) is not None:
            known[tested], if_skipped[tested] = when[1], 1 - when[1]
        for gate in run:
            if gate.name == "CZ" and gate.wires[1] in known:
                gate = gate._replace(wires=gate.wires[::-1])
            if gate.name in CONTROLLED and gate.wires[0] in known:
                if not known[gate.wires[0]]:
                    continue
                gate = gate._replace(name=CONTROLLED[gate.name], wires=gate.wires[1:])
            if gate.name in DIAGONAL and all(wire in known for wire in gate.wires):
                continue
            yield gate
            if gate.name == "Measure":
                holders.append(gate.wires[0])
            for wire in gate.turned:
                holders = [None if holder == wire else holder for holder in holders]
                bit = known.pop(wire, None)
                if gate.name == "Reset":
                    known[wire] = 0
                elif gate.name == "PauliX" and bit is not None:
                    known[wire] = 1 - bit
        if when is not None:
            known = {wire: bit for wire, bit in known.items() if if_skipped.get(wire) == bit}


def _fold_pairs(gates: list[Gate], n_wires: int) -> Iterator[Gate]:
    """Run a one-hot pair on one qubit, by putting off the CNOT that made it.

    After a CNOT onto |1⟩ the target mirrors the control. Its Z is then −Z of the control, and
    XX and YY on the pair are both X of the control.
    """
    flips = dict.fromkeys(range(n_wires), 0)  # Wires that have met nothing but X.
    source: dict[int, int] = {}  # For each mirror, its control.
    for gate in gates:
        first, last = gate.wires[0], gate.wires[-1]
        if gate.name == "MultiRZ":
            wires: set[int] = set()
            for wire in gate.wires:
                wires ^= {source.get(wire, wire)}
            sign = (-1) ** sum(wire in source for wire in gate.wires)
            if wires:
                yield Gate("MultiRZ", tuple(sorted(wires)), (sign * gate.angles[0],))
            continue
        if gate.name == "XXYY" and (source.get(first) == last or source.get(last) == first):
            yield Gate("RX", (source.get(first, first),), (sum(gate.angles),))
            continue
        for mirror, control in list(source.items()):
            if mirror in gate.wires or control in gate.turned:
                yield Gate("CNOT", (source.pop(mirror), mirror))
        if gate.name == "CNOT" and flips.get(last) == 1 and first not in source.values():
            source[last] = first
        else:
            yield gate
        for wire in gate.turned:
            if wire in flips and gate.name == "PauliX":
                flips[wire] ^= 1
            else:
                flips.pop(wire, None)
    yield from (Gate("CNOT", (control, mirror)) for mirror, control in source.items())


def _merge_rotations(gates: list[Gate]) -> list[Gate]:
    """Add up equal Z strings within a run of them, and XX with the YY that follows it."""
    merged: list[Gate] = []
    for (name, _), run in groupby(gates, attrgetter("name", "when")):
        positions: dict[frozenset[int], int] = {}
        for gate in run:
            wires = frozenset(gate.wires)
            position = positions.get(wires)
            adjacent = position == len(merged) - 1
            if position is not None and (name == "MultiRZ" or (name == "XXYY" and adjacent)):
                pairs = zip(merged[position].angles, gate.angles, strict=True)
                merged[position] = gate._replace(angles=tuple(a + b for a, b in pairs))
            else:
                positions[wires] = len(merged)
                merged.append(gate)
    return merged


def _gather_y_rotations(gates: list[Gate]) -> Iterator[Gate]:
    """Write each run of RY and CRY on one wire so that it begins and ends with a CZ.

    Successive runs on a wire mirror each other, as a neuron's two halves do. The outer CZs
    then meet |0⟩ and the measurement, and the inner ones cancel: 4n − 3 in all for n inputs.
    """
    mirrored: dict[int, bool] = {}
    for (when, target), run in groupby(gates, lambda gate: (gate.when, _y_target(gate))):
        if target is None:
            yield from run
            continue
        free: Any = 0.0
        halves: dict[int, Any] = {}
        for gate in run:
            if gate.name == "CRY":
                half = gate.angles[0] / 2
                halves[gate.wires[0]] = halves.get(gate.wires[0], 0.0) + half
            free = free + (half if gate.name == "CRY" else gate.angles[0])
        steps: list[Gate] = []
        for control in sorted(halves):
            sign = Gate("CZ", (control, target), (), when)
            steps += [sign, Gate("RY", (target,), (-halves[control],), when), sign]
        steps.insert(3, Gate("RY", (target,), (free,), when))
        if halves:
            mirrored[target] = not mirrored.get(target, True)
        yield from reversed(steps) if mirrored.get(target) else steps


def _y_target(gate: Gate) -> int | None:
    return gate.wires[-1] if gate.name in ("RY", "CRY") else None


def _drop_last_phases(gates: list[Gate], n_wires: int) -> list[Gate]:
    """Drop diagonal gates whose wires are only controls from there to their measurement."""
    settled = set(range(n_wires))
    kept = []
    for gate in reversed(gates):
        if gate.name in ("Measure", "Reset"):
            settled.add(gate.wires[0])
        elif gate.name in DIAGONAL and settled.issuperset(gate.wires):
            continue
        else:
            settled.difference_update(gate.turned)
        kept.append(gate)
    return kept[::-1]
