"""A tape as a flat list of gates, whose shape is apart from its angles."""

from collections.abc import Iterator, Mapping, Sequence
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
ACCEPTED = PLUGIN_GATES | {"GlobalPhase", "IsingXY", "MidMeasureMP", "MultiRZ", "PauliRot"}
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
_REMEDY = 'Give the QNode mcm_method="deferred".'


class Gate(NamedTuple):
    """A gate by its PennyLane name, "Measure", "Reset", or "XXYY" with an angle for each.

    An angle is a number or has one entry a row. `when` is (i, v): act only if the i-th
    mid-circuit measurement gave v.
    """

    name: str
    wires: tuple[int, ...]
    angles: tuple[Any, ...] = ()
    when: tuple[int, int] | None = None

    @property
    def turned(self) -> tuple[int, ...]:
        """The wires whose bit this gate can change."""
        if self.name in DIAGONAL or self.name == "Measure":
            return ()
        return self.wires[1:] if self.name in CONTROLLED else self.wires


def accepted(op: qml.operation.Operator) -> bool:
    """Whether `op` needs no decomposing. Raises on what IBM cannot run in any form."""
    if isinstance(op, Conditional):
        if isinstance(op.base, Conditional | MidMeasure):
            raise ValueError(
                f"IBM allows no measurement, reset or condition inside a condition. {_REMEDY}"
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


def flatten(ops: Sequence[qml.operation.Operator], index: Mapping[Any, int]) -> list[Gate]:
    """Accepted operations as gates on the wires `index[label]`."""
    gates: list[Gate] = []
    measured = measurement_order(ops)
    for op in ops:
        when = None
        if isinstance(op, Conditional):
            if len(op.meas_val.measurements) > 1:
                raise ValueError(
                    "On IBM devices a condition must test one measurement; this one combines "
                    f"{len(op.meas_val.measurements)}. {_REMEDY}"
                )
            values = [bit for (bit,), holds in op.meas_val.items() if holds]
            if not values:
                continue
            if len(values) == 1:
                when = (measured[op.meas_val.measurements[0].meas_uid], values[0])
            op = op.base
        gates += _spell(op, tuple(index[label] for label in op.wires), when)
    return gates


def measurement_order(ops: Sequence[qml.operation.Operator]) -> dict[Any, int]:
    """The position of each mid-circuit measurement among them all, by its id."""
    measures = (op for op in ops if isinstance(op, MidMeasure))
    return {op.meas_uid: position for position, op in enumerate(measures)}


def _spell(op: Any, wires: tuple[int, ...], when: tuple[int, int] | None) -> Iterator[Gate]:
    name = op.name
    angles = tuple(np.asarray(angle, dtype=float) for angle in op.data)
    if name == "PauliRot":
        word = op.hyperparameters["pauli_word"]
        wires = tuple(wire for wire, letter in zip(wires, word, strict=True) if letter != "I")
        name = _PAULI_ROTATIONS.get(word.replace("I", ""), "MultiRZ")
    if name in ("GlobalPhase", "Identity") or not wires:
        return
    if name == "MidMeasureMP":
        yield Gate("Measure", wires)
        if op.reset:
            yield Gate("Reset", wires)
    elif name in ("RZ", "IsingZZ"):
        yield Gate("MultiRZ", wires, angles, when)
    elif name in ("IsingXX", "IsingYY", "IsingXY"):
        weights = {"IsingXX": (1, 0), "IsingYY": (0, 1), "IsingXY": (-0.5, -0.5)}[name]
        yield Gate("XXYY", wires, tuple(weight * angles[0] for weight in weights), when)
    elif name == "CRY" and angles[0].ndim == 0 and abs(abs(angles[0]) - np.pi) < 1e-14:
        # A controlled ∓iY: one two-qubit gate, where a bound angle would take two.
        names = ("S", "PauliZ") if angles[0] > 0 else ("S",)
        yield from (Gate(phase, wires[:1], (), when) for phase in names)
        yield Gate("CY", wires, (), when)
    else:
        yield Gate(name, wires, angles, when)


def bind_input_bits(gates: list[Gate], n_wires: int) -> list[Gate]:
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
        for wire in gate.turned:
            bits.pop(wire, None)
    rest = [gate for position, gate in enumerate(gates) if loads.get(position) not in bits]
    return [Gate("RX", (wire,), (np.pi * bit,)) for wire, bit in bits.items()] + rest


def expand(gates: list[Gate]) -> Iterator[Gate]:
    """Write Z strings and XXYY in the plugin's gates, two CNOTs for a pair of wires."""
    for gate in gates:
        *others, last = gate.wires
        steps = [gate]
        if gate.name == "MultiRZ":
            around = [Gate("CNOT", (wire, last)) for wire in others]
            steps = [*around, Gate("RZ", (last,), gate.angles), *around[::-1]]
        elif gate.name == "XXYY":
            # SX turns YY into ZZ, and the CNOT takes XX and ZZ onto single wires.
            turn = [Gate("SX", (wire,)) for wire in gate.wires]
            back = [*turn, *(Gate("PauliX", (wire,)) for wire in gate.wires)]
            join, (xx, yy) = Gate("CNOT", gate.wires), gate.angles
            both = Gate("RX", gate.wires[:1], (xx,)), Gate("RZ", (last,), (yy,))
            steps = [*turn, join, *both, join, *back]
        yield from (step._replace(when=gate.when) for step in steps)
