"""Rewrite a tape's operations as a short list of gates that Qiskit knows.

`simplify` removes two-qubit gates that Qiskit cannot, since it sees neither the angles nor the
input bits. Each of its passes keeps the distribution of all measured bits, given that wires start
at |0⟩.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
import pennylane as qml
from pennylane.ops import Conditional, MidMeasure
from pennylane_qiskit.converter import QISKIT_OPERATION_MAP

# The plugin's gates that take only angles. It would prepare a state with resets.
PLUGIN_GATES = {name for name in QISKIT_OPERATION_MAP if hasattr(qml, name)} - {
    "Barrier",
    "CPhase",
    "QubitUnitary",
    "StatePrep",
}
ACCEPTED = PLUGIN_GATES | {
    "Barrier",
    "GlobalPhase",
    "IsingXY",
    "MidMeasureMP",
    "MultiRZ",
    "PauliRot",
}
CONTROLLED = {
    "CNOT": "PauliX",
    "CY": "PauliY",
    "CZ": "PauliZ",
    "CRX": "RX",
    "CRY": "RY",
    "CRZ": "RZ",
}
DIAGONAL = {"CCZ", "CRZ", "CZ", "MultiRZ", "PauliZ", "PhaseShift", "RZ", "S", "T", "U1"}
_PAULI_ROTATIONS = {"X": "RX", "Y": "RY", "XX": "IsingXX", "YY": "IsingYY"}
_ROUNDING = 1e-14
DEFER = 'Give the QNode mcm_method="deferred".'


class NamedGate(NamedTuple):
    """A gate by its PennyLane name, "Measure", "Reset", or "XXYY" with an angle for each.

    An angle is a number or has one entry a row. `when` is (i, v): act only if the i-th
    mid-circuit measurement gave v.
    """

    name: str
    wires: tuple[int, ...]
    angles: tuple[Any, ...] = ()
    when: tuple[int, int] | None = None

    @property
    def changed_wires(self) -> tuple[int, ...]:
        """The wires whose bit this gate can change."""
        if self.name in DIAGONAL or self.name == "Measure":
            return ()
        return self.wires[1:] if self.name in CONTROLLED else self.wires


def accepted(op: qml.operation.Operator) -> bool:
    """Whether `op` needs no decomposing. Raises on what IBM cannot run in any form."""
    if isinstance(op, Conditional):
        if isinstance(op.base, Conditional | MidMeasure):
            raise ValueError(
                f"IBM allows no measurement, reset or condition inside a condition. {DEFER}"
            )
        return accepted(op.base)
    if isinstance(op, MidMeasure) and op.postselect is not None:
        raise ValueError(
            "IBM devices cannot postselect. Wrap the QNode in qnn.defer_postselection."
        )
    if op.name == "PauliRot":
        word = op.hyperparameters["pauli_word"].replace("I", "")
        return word in _PAULI_ROTATIONS or set(word) <= {"Z"}
    return op.name in ACCEPTED


def flatten(ops: Sequence[qml.operation.Operator], index: Mapping[Any, int]) -> list[NamedGate]:
    """Accepted operations as gates on the wires `index[label]`."""
    gates: list[NamedGate] = []
    measured = measurement_order(ops)
    for op in ops:
        when = None
        if isinstance(op, Conditional):
            if len(op.meas_val.measurements) > 1:
                raise ValueError(
                    "On IBM devices a condition must test one measurement; this one combines "
                    f"{len(op.meas_val.measurements)}. {DEFER}"
                )
            values = [bit for (bit,), holds in op.meas_val.items() if holds]
            if not values:
                continue
            if len(values) == 1:
                when = (measured[op.meas_val.measurements[0].meas_uid], values[0])
            op = op.base
        # A barrier that names no wires crosses them all.
        labels = op.wires or (index if op.name == "Barrier" else ())
        gates += _named_gates(op, tuple(index[label] for label in labels), when)
    return gates


def measurement_order(ops: Sequence[qml.operation.Operator]) -> dict[Any, int]:
    """The position of each mid-circuit measurement among them all, by its id."""
    measures = (op for op in ops if isinstance(op, MidMeasure))
    return {op.meas_uid: position for position, op in enumerate(measures)}


def _named_gates(
    op: Any, wires: tuple[int, ...], when: tuple[int, int] | None
) -> Iterator[NamedGate]:
    name = op.name
    angles = tuple(np.asarray(angle, dtype=float) for angle in op.data)
    if name == "PauliRot":
        word = op.hyperparameters["pauli_word"]
        wires = tuple(wire for wire, letter in zip(wires, word, strict=True) if letter != "I")
        name = _PAULI_ROTATIONS.get(word.replace("I", ""), "MultiRZ")
    if name in ("GlobalPhase", "Identity") or not wires or op.hyperparameters.get("only_visual"):
        return
    if name == "MidMeasureMP":
        yield NamedGate("Measure", wires)
        if op.reset:
            yield NamedGate("Reset", wires)
    elif name in ("RZ", "IsingZZ"):
        yield NamedGate("MultiRZ", wires, angles, when)
    elif name in ("IsingXX", "IsingYY", "IsingXY"):
        weights = {"IsingXX": (1, 0), "IsingYY": (0, 1), "IsingXY": (-0.5, -0.5)}[name]
        yield NamedGate("XXYY", wires, tuple(weight * angles[0] for weight in weights), when)
    elif name == "CRY" and angles[0].ndim == 0 and abs(abs(angles[0]) - np.pi) < _ROUNDING:
        # A controlled ∓iY: one two-qubit gate, where a bound angle would take two.
        names = ("S", "PauliZ") if angles[0] > 0 else ("S",)
        yield from (NamedGate(phase, wires[:1], (), when) for phase in names)
        yield NamedGate("CY", wires, (), when)
    else:
        yield NamedGate(name, wires, angles, when)


def bind_input_bits(gates: list[NamedGate], n_wires: int) -> list[NamedGate]:
    """Load each wire that only ever holds an input bit by RX(π·bit), so rows share a shape."""
    bits = dict.fromkeys(range(n_wires), 0)
    loads: dict[int, int] = {}
    used: set[int] = set()
    for position, gate in enumerate(gates):
        wire = gate.wires[0]
        if gate.name == "PauliX" and gate.when is None and wire not in used:
            bits[wire] ^= 1
            loads[position] = wire
            continue
        used.update(gate.wires)
        for wire in gate.changed_wires:
            bits.pop(wire, None)
    rest = [gate for position, gate in enumerate(gates) if loads.get(position) not in bits]
    return [NamedGate("RX", (wire,), (np.pi * bit,)) for wire, bit in bits.items()] + rest


def expand(gates: list[NamedGate]) -> Iterator[NamedGate]:
    """Write Z strings and XXYY in the plugin's gates, two CNOTs for a pair of wires."""
    for gate in gates:
        *others, last = gate.wires
        steps = [gate]
        if gate.name == "MultiRZ":
            around = [NamedGate("CNOT", (wire, last)) for wire in others]
            steps = [*around, NamedGate("RZ", (last,), gate.angles), *around[::-1]]
        elif gate.name == "XXYY":
            # SX turns YY into ZZ, and the CNOT takes XX and ZZ onto single wires.
            turn = [NamedGate("SX", (wire,)) for wire in gate.wires]
            back = [*turn, *(NamedGate("PauliX", (wire,)) for wire in gate.wires)]
            join, (xx, yy) = NamedGate("CNOT", gate.wires), gate.angles
            both = NamedGate("RX", gate.wires[:1], (xx,)), NamedGate("RZ", (last,), (yy,))
            steps = [*turn, join, *both, join, *back]
        yield from (step._replace(when=gate.when) for step in steps)


def simplify(gates: list[NamedGate], n_wires: int) -> list[NamedGate]:
    """The same circuit in fewer gates."""
    gates = list(_use_known_bits(gates, n_wires))
    if not any(gate.name == "Measure" for gate in gates):
        gates = list(_fold_pairs(gates, n_wires))
    gates = list(_gather_y_rotations(_merge_rotations(gates)))
    return _drop_last_phases(list(_use_known_bits(gates, n_wires)), n_wires)


def _use_known_bits(gates: list[NamedGate], n_wires: int) -> Iterator[NamedGate]:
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
            for wire in gate.changed_wires:
                holders = [None if holder == wire else holder for holder in holders]
                bit = known.pop(wire, None)
                if gate.name == "Reset":
                    known[wire] = 0
                elif gate.name == "PauliX" and bit is not None:
                    known[wire] = 1 - bit
        if when is not None:
            known = {wire: bit for wire, bit in known.items() if if_skipped.get(wire) == bit}


def _fold_pairs(gates: list[NamedGate], n_wires: int) -> Iterator[NamedGate]:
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
                yield NamedGate("MultiRZ", tuple(sorted(wires)), (sign * gate.angles[0],))
            continue
        if gate.name == "XXYY" and (source.get(first) == last or source.get(last) == first):
            yield NamedGate("RX", (source.get(first, first),), (sum(gate.angles),))
            continue
        for mirror, control in list(source.items()):
            if mirror in gate.wires or control in gate.changed_wires:
                yield NamedGate("CNOT", (source.pop(mirror), mirror))
        if gate.name == "CNOT" and flips.get(last) == 1 and first not in source.values():
            source[last] = first
        else:
            yield gate
        for wire in gate.changed_wires:
            if wire in flips and gate.name == "PauliX":
                flips[wire] ^= 1
            else:
                flips.pop(wire, None)
    yield from (NamedGate("CNOT", (control, mirror)) for mirror, control in source.items())


def _merge_rotations(gates: list[NamedGate]) -> list[NamedGate]:
    """Add up equal Z strings within a run of them, and XX with the YY that follows it."""
    merged: list[NamedGate] = []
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


def _gather_y_rotations(gates: list[NamedGate]) -> Iterator[NamedGate]:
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
        steps: list[NamedGate] = []
        for control in sorted(halves):
            sign = NamedGate("CZ", (control, target), (), when)
            steps += [sign, NamedGate("RY", (target,), (-halves[control],), when), sign]
        # The uncontrolled rotation goes after the first control's three gates.
        steps.insert(3, NamedGate("RY", (target,), (free,), when))
        if halves:
            mirrored[target] = not mirrored.get(target, True)
        yield from reversed(steps) if mirrored.get(target) else steps


def _y_target(gate: NamedGate) -> int | None:
    return gate.wires[-1] if gate.name in ("RY", "CRY") else None


def _drop_last_phases(gates: list[NamedGate], n_wires: int) -> list[NamedGate]:
    """Drop diagonal gates whose wires are only controls from there to their measurement."""
    settled = set(range(n_wires))
    kept = []
    for gate in reversed(gates):
        if gate.name in ("Measure", "Reset"):
            settled.add(gate.wires[0])
        elif gate.name in DIAGONAL and settled.issuperset(gate.wires):
            continue
        else:
            settled.difference_update(gate.changed_wires)
        kept.append(gate)
    return kept[::-1]
