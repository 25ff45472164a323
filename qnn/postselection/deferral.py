"""Rewrite a circuit so that its postselected measurements can be read at the end."""

from collections.abc import Hashable, Iterable, Sequence
from itertools import count
from typing import Any

import numpy as np
import pennylane as qml
from pennylane.measurements import CountsMP, MeasurementProcess
from pennylane.ops import Conditional, MeasurementValue, MidMeasure
from pennylane.ops.qubit import BasisStateProjector

from qnn.errors import TooLargeError


def is_postselection(op: qml.operation.Operator) -> bool:
    # `qml.defer_measurements` writes postselection as a projector.
    return isinstance(op, BasisStateProjector) or (
        isinstance(op, MidMeasure) and op.postselect is not None
    )


def _values_read(measurement: MeasurementProcess) -> list[MeasurementValue]:
    if measurement.mv is None:
        return []
    return measurement.mv if isinstance(measurement.mv, list) else [measurement.mv]


class Deferral:
    """A circuit with no postselection, and the bits that a successful shot shows.

    A postselected wire is left alone from then on. Its state is known, so whatever uses it
    again moves to a fresh wire in that state, which costs no two-qubit gate. Measurements that
    are not postselected stay where they are if `dynamic`; otherwise each is copied to a fresh
    wire, which controls the gates that depend on it.

    Attributes:
        operations: The new gates.
        measurements: The old measurements, on the wires that now hold what they read.
        flags: The bit that each postselected wire must show, in circuit order.
    """

    @qml.QueuingManager.stop_recording()
    def __init__(
        self,
        tape: qml.tape.QuantumScript,
        device_wires: Sequence[Hashable] | None = None,
        dynamic: bool = True,
    ) -> None:
        self._dynamic = dynamic
        self.operations: list[qml.operation.Operator] = []
        self.flags: dict[Hashable, int] = {}
        self._moved: dict[Hashable, Hashable] = {}
        self._spent: dict[Hashable, int] = {}  # Postselected wires, and the bit they go on with.
        self._known: dict[str, int] = {}  # Postselected outcomes.
        self._live: dict[str, MidMeasure] = {}
        self._record: dict[str, Hashable] = {}  # The wire that holds an outcome at the end.
        self._read_at_end = {
            measured.meas_uid
            for measurement in tape.measurements
            for value in _values_read(measurement)
            for measured in value.measurements
        }
        everywhere = device_wires or _in_default_order(tape.wires)
        measurements = [_with_wires(each, everywhere) for each in tape.measurements]
        self._used = set(tape.wires).union(*(each.wires for each in measurements))
        self._spare = [wire for wire in everywhere if wire not in self._used]
        numbers = (int(wire) for wire in everywhere if isinstance(wire, int | np.integer))
        self._beyond = count(max(numbers, default=-1) + 1)

        for op in tape.operations:
            self._add(op)
        self.measurements = [self._moved_measurement(each) for each in measurements]
        if device_wires and len(self._used) > len(device_wires):
            raise TooLargeError(
                f"With postselection deferred, the circuit needs {len(self._used)} wires, and the "
                f"device has {len(device_wires)}. Give it more, or leave `wires` out, and name the "
                "wires of each measurement."
            )

    def _fresh(self) -> Hashable:
        wire = self._spare.pop(0) if self._spare else next(self._beyond)
        self._used.add(wire)
        return wire

    def _locate(self, wires: Iterable[Hashable]) -> dict[Hashable, Hashable]:
        for wire in wires:
            if wire in self._spent:
                self._moved[wire] = self._fresh()
                if self._spent.pop(wire):
                    self.operations.append(qml.X(self._moved[wire]))
        return self._moved

    def _postselect(self, wire: Hashable, bit: int, reset: bool = False) -> Hashable:
        flag = self._locate([wire]).get(wire, wire)
        self.flags[flag] = bit
        self._spent[wire] = 0 if reset else bit
        return flag

    def _add(self, op: qml.operation.Operator) -> None:
        if isinstance(op, BasisStateProjector):
            for wire, bit in zip(op.wires, op.data[0], strict=True):
                self._postselect(wire, int(bit))
        elif is_postselection(op):
            self._known[op.meas_uid] = int(op.postselect)
            self._record[op.meas_uid] = self._postselect(op.wires[0], int(op.postselect), op.reset)
        elif isinstance(op, MidMeasure):
            moved = self._live[op.meas_uid] = op.map_wires(self._locate(op.wires))
            if op.meas_uid in self._read_at_end or not self._dynamic:
                self._record[op.meas_uid] = self._fresh()
                self.operations.append(qml.CNOT([moved.wires[0], self._record[op.meas_uid]]))
            if self._dynamic:
                self.operations.append(moved)
            elif op.reset:
                self.operations.append(qml.CNOT([self._record[op.meas_uid], moved.wires[0]]))
        elif isinstance(op, Conditional):
            self._add_conditional(op)
        else:
            moved = self._locate(op.wires)
            self.operations.append(op.map_wires(moved) if moved.keys() & op.wires else op)

    def _add_conditional(self, op: Conditional) -> None:
        ids = [measured.meas_uid for measured in op.meas_val.measurements]
        unknown = [each for each in ids if each not in self._known]

        def condition(*bits: Any) -> Any:
            outcomes = self._known | dict(zip(unknown, bits, strict=True))
            return op.meas_val.processing_fn(*(outcomes[each] for each in ids))

        if unknown:
            value = MeasurementValue([self._live[each] for each in unknown], condition)
            gate = op.base.map_wires(self._locate(op.wires))
            if self._dynamic:
                self.operations.append(Conditional(value, gate))
                return
            controls = [self._record[each] for each in unknown]
            self.operations += [qml.ctrl(gate, controls, bits) for bits, on in value.items() if on]
        elif condition():
            self._add(op.base)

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
        # Read in the computational basis, a flag already shows the bit that its wire goes on with.
        changed = [
            wire
            for wire in measurement.wires
            if measurement.obs is not None
            or self._spent.get(wire) != self.flags.get(self._moved.get(wire, wire))
        ]
        return measurement.map_wires(self._locate(changed))


def _in_default_order(wires: qml.wires.Wires) -> list[Hashable]:
    """The order in which a device with no wires of its own reports them."""
    return sorted(wires) if set(wires) == set(range(len(wires))) else list(wires)


def _with_wires(measurement: MeasurementProcess, wires: Sequence[Hashable]) -> MeasurementProcess:
    """Spell out "all wires", so that it does not take in the fresh ones."""
    if measurement.wires or measurement.obs is not None:
        return measurement
    if isinstance(measurement, CountsMP):
        return qml.counts(wires=wires, all_outcomes=measurement.all_outcomes)
    return type(measurement)(wires=qml.wires.Wires(wires))
