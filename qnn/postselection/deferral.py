"""Rewrite a circuit so that its postselected measurements can be read at the end."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, count
from typing import Any

import numpy as np
import pennylane as qml
from pennylane.measurements import CountsMP, MeasurementProcess
from pennylane.operation import Operator
from pennylane.ops import Adjoint, Conditional, MeasurementValue, MidMeasure
from pennylane.ops.qubit import BasisStateProjector

from qnn._arrays import is_traced
from qnn.errors import TooLargeError

# `qml.defer_measurements` writes postselection as a projector.
MEASURING = (MidMeasure, BasisStateProjector)


def is_postselection(op: Operator) -> bool:
    return isinstance(op, BasisStateProjector) or (
        isinstance(op, MidMeasure) and op.postselect is not None
    )


class Invertible(qml.operation.Operation):
    """A measurement in a wrapper that `qml.adjoint` accepts, so that a circuit can be folded.

    A deferred measurement is unitary, and its inverse is what the adjoint of this stands for.
    """

    num_params = 0

    def __init__(self, wires: Any, measurement: Operator) -> None:
        super().__init__(wires=wires)
        self.hyperparameters["measurement"] = measurement

    @property
    def measurement(self) -> Operator:
        op = self.hyperparameters["measurement"]
        return op.map_wires(dict(zip(op.wires, self.wires, strict=True)))


def without_adjoints(op: Operator) -> tuple[Operator, bool]:
    """The operator inside any number of `qml.adjoint`, and whether they invert it."""
    inverted = False
    while isinstance(op, Adjoint):
        op, inverted = op.base, not inverted
    return op, inverted


@dataclass(frozen=True)
class KnownWire:
    """Stands in a measurement for a wire whose bit is known, and so takes no wire of the device."""

    wire: Hashable


class Deferral:
    """A circuit with no postselection, and the bits that a successful shot shows.

    A postselected wire is left alone from then on, as a *flag*. Its state is known, so whatever
    uses it again moves to a fresh wire in that state, which costs no two-qubit gate. Measurements
    that are not postselected stay where they are if `dynamic`; otherwise each is copied to a
    fresh wire, which controls the gates that depend on it.

    Attributes:
        operations: The new gates.
        measurements: The old measurements, on the wires that now hold what they read.
        flags: The bit that each postselected wire must show, in circuit order.
        known: The flags, and the bit of each `KnownWire` in the measurements.
    """

    @qml.QueuingManager.stop_recording()
    def __init__(
        self,
        tape: qml.tape.QuantumScript,
        device_wires: Sequence[Hashable] | None = None,
        dynamic: bool = True,
    ) -> None:
        folded = any(isinstance(without_adjoints(op)[0], Invertible) for op in tape.operations)
        self._dynamic = dynamic and not folded
        self.operations: list[Operator] = []
        self.flags: dict[Hashable, int] = {}
        self.known: dict[Hashable, int] = {}
        self._moved: dict[Hashable, Hashable] = {}
        # Postselected wires that are not in use again yet: the bit that each goes on with, and
        # the gates that wait to see whether anything will depend on them.
        self._spent: dict[Hashable, int] = {}
        self._waiting: dict[Hashable, list[Operator]] = defaultdict(list)
        # To invert and repeat a postselection: each wire's flags so far, with the bit that it
        # went on with, and the fresh wire that followed each flag.
        self._history: dict[Hashable, list[tuple[Hashable, int]]] = defaultdict(list)
        self._successors: dict[Hashable, Hashable] = {}
        # By the id of a measurement: its postselected outcome, or else the measurement as moved,
        # and the wire that holds its outcome at the end.
        self._outcomes: dict[str, int] = {}
        self._live: dict[str, MidMeasure] = {}
        self._record: dict[str, Hashable] = {}
        self._read_at_end = {
            measured.meas_uid
            for measurement in tape.measurements
            for value in _values_read(measurement)
            for measured in value.measurements
        }
        everywhere = all_wires(tape, device_wires)
        self._used = set(tape.wires)
        self._idle = [wire for wire in everywhere if wire not in self._used]
        numbers = (int(wire) for wire in everywhere if isinstance(wire, int | np.integer))
        self._unused = chain(self._idle, count(max(numbers, default=-1) + 1))

        for op in tape.operations:
            self._add(op)
        measurements = (with_wires(each, everywhere) for each in tape.measurements)
        self.measurements = [self._moved_measurement(each) for each in measurements]
        self.known |= self.flags
        if device_wires and len(self._used) > len(device_wires):
            raise TooLargeError(
                f"With postselection deferred, the circuit needs {len(self._used)} wires, and the "
                f"device has {len(device_wires)}. Give it more, or leave `wires` out."
            )

    def _fresh(self) -> Hashable:
        wire = next(self._unused)
        self._used.add(wire)
        return wire

    def _locate(self, wires: Iterable[Hashable]) -> dict[Hashable, Hashable]:
        """Where each wire now is, once the spent ones among `wires` have moved to fresh ones."""
        for wire in wires:
            if wire in self._spent:
                flag = self._moved.get(wire, wire)
                if flag not in self._successors:
                    self._successors[flag] = self._fresh()
                self._moved[wire] = self._successors[flag]
                if self._spent.pop(wire):
                    self.operations.append(qml.X(self._moved[wire]))
                self.operations += [op.map_wires(self._moved) for op in self._waiting.pop(wire, [])]
        return self._moved

    def _add(self, op: Operator) -> None:
        base, inverted = without_adjoints(op)
        if isinstance(base, Conditional):
            self._add_conditional(base.meas_val, qml.adjoint(base.base) if inverted else base.base)
        elif isinstance(base, Invertible):
            (self._invert if inverted else self._add)(base.measurement)
        elif not isinstance(base, MEASURING):
            self._add_gate(op)
        elif isinstance(base, BasisStateProjector):
            for wire, bit in zip(base.wires, base.data[0], strict=True):
                self._postselect(wire, int(bit))
        elif base.postselect is not None:
            bit = self._outcomes[base.meas_uid] = int(base.postselect)
            self._record[base.meas_uid] = self._postselect(base.wires[0], bit, base.reset)
        else:
            self._add_measurement(base)

    def _add_gate(self, op: Operator) -> None:
        # Noise after an ancilla's last measurement should not cost a wire. A gate that gives the
        # result a batch axis or a gradient is always kept.
        spent = len(op.wires) == 1 and op.wires[0] in self._spent
        if spent and not any(map(is_traced, op.data)) and op.batch_size is None:
            self._waiting[op.wires[0]].append(op)
            return
        moved = self._locate(op.wires)
        self.operations.append(op.map_wires(moved) if moved.keys() & op.wires else op)

    def _postselect(self, wire: Hashable, bit: int, reset: bool = False) -> Hashable:
        flag = self._locate([wire]).get(wire, wire)
        self.flags[flag] = bit
        self._spent[wire] = 0 if reset else bit
        self._history[wire].append((flag, self._spent[wire]))
        return flag

    def _add_measurement(self, op: MidMeasure) -> None:
        moved = self._live[op.meas_uid] = op.map_wires(self._locate(op.wires))
        if op.meas_uid not in self._record and (
            op.meas_uid in self._read_at_end or not self._dynamic
        ):
            self._record[op.meas_uid] = self._fresh()
        if not self._dynamic:
            self.operations += self._as_gates(moved)
            return
        if op.meas_uid in self._record:
            self.operations.append(qml.CNOT([moved.wires[0], self._record[op.meas_uid]]))
        self.operations.append(moved)

    def _as_gates(self, op: MidMeasure) -> list[Operator]:
        wire, record = op.wires[0], self._record[op.meas_uid]
        copy = qml.CNOT([wire, record])
        return [copy, qml.CNOT([record, wire])] if op.reset else [copy]

    def _invert(self, op: Operator) -> None:
        if isinstance(op, MidMeasure) and op.meas_uid not in self._record:
            raise ValueError("Apply qml.defer_measurements before folding, or leave it out.")
        if not is_postselection(op):
            self.operations += reversed(self._as_gates(op.map_wires(self._locate(op.wires))))
            return
        for wire in op.wires:
            flag, bit = self._history[wire].pop()
            if wire in self._spent:
                del self._spent[wire]
                self._waiting.pop(wire, None)
            elif bit:
                self.operations.append(qml.X(self._moved[wire]))
            self._moved[wire] = flag
            del self.flags[flag]

    def _add_conditional(self, value: MeasurementValue, gate: Operator) -> None:
        ids = [measured.meas_uid for measured in value.measurements]
        unknown = [each for each in ids if each not in self._outcomes]

        def condition(*bits: Any) -> Any:
            outcomes = self._outcomes | dict(zip(unknown, bits, strict=True))
            return value.processing_fn(*(outcomes[each] for each in ids))

        if not unknown:
            if condition():
                self._add(gate)
            return
        left = MeasurementValue([self._live[each] for each in unknown], condition)
        gate = gate.map_wires(self._locate(gate.wires))
        if self._dynamic:
            self.operations.append(Conditional(left, gate))
        else:
            controls = [self._record[each] for each in unknown]
            self.operations += [qml.ctrl(gate, controls, bits) for bits, on in left.items() if on]

    def _moved_measurement(self, measurement: MeasurementProcess) -> MeasurementProcess:
        if measurement.mv is not None:
            values = [
                MeasurementValue(
                    [MidMeasure(self._record[each.meas_uid]) for each in value.measurements],
                    value.processing_fn if value.has_processing else None,
                )
                for value in _values_read(measurement)
            ]
            moved = measurement.map_wires({})
            moved.mv = values if isinstance(measurement.mv, list) else values[0]
            return moved
        bits = {}
        if measurement.obs is None:
            untouched = {wire: bit for wire, bit in self._spent.items() if not self._waiting[wire]}
            bits = dict.fromkeys(self._idle, 0) | untouched
        self.known |= {KnownWire(wire): bit for wire, bit in bits.items()}
        located = self._locate(wire for wire in measurement.wires if wire not in bits)
        return measurement.map_wires(located | {wire: KnownWire(wire) for wire in bits})


def all_wires(
    tape: qml.tape.QuantumScript, device_wires: Sequence[Hashable] | None
) -> list[Hashable]:
    """What a measurement with no wires reads, in the order in which a device reports it."""
    if device_wires:
        return list(device_wires)
    return sorted(tape.wires) if set(tape.wires) == set(range(tape.num_wires)) else list(tape.wires)


def with_wires(measurement: MeasurementProcess, wires: Sequence[Hashable]) -> MeasurementProcess:
    """Spell out "all wires", so that it does not take in the fresh ones."""
    if measurement.wires or measurement.obs is not None:
        return measurement
    if isinstance(measurement, CountsMP):
        return qml.counts(wires=wires, all_outcomes=measurement.all_outcomes)
    return type(measurement)(wires=qml.wires.Wires(wires))


def _values_read(measurement: MeasurementProcess) -> list[MeasurementValue]:
    if measurement.mv is None:
        return []
    return measurement.mv if isinstance(measurement.mv, list) else [measurement.mv]
