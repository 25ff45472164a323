"""Rewrite a circuit so that its postselected measurements can be read at the end."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, count
from typing import Any

import numpy as np
import pennylane as qml
from pennylane.allocation import Deallocate
from pennylane.measurements import CountsMP, MeasurementProcess, SampleMP
from pennylane.operation import Operator
from pennylane.ops import Conditional, MeasurementValue, MidMeasure
from pennylane.ops.qubit import BasisStateProjector

from qnn._arrays import is_traced
from qnn._internals import call_under_way, sample_dtype
from qnn.errors import TooLargeError
from qnn.postselection.detection import is_postselection


@dataclass(frozen=True)
class KnownWire:
    """Stands in a measurement for a wire whose bit is known, and so takes no wire of the device."""

    wire: Hashable
    bit: int


class Deferral:
    """A circuit with no postselection, and the bits that a successful shot shows.

    A postselected wire is left alone from then on, as a *flag*. Its state is known, so whatever
    uses it again moves to a fresh wire in that state, which costs no two-qubit gate. Measurements
    that are not postselected stay where they are if `dynamic`; otherwise each is copied to a
    fresh wire, which controls the gates that depend on it. A `reserved` wire is never taken
    for a fresh one.

    Attributes:
        operations: The new gates.
        measurements: The old measurements, on the wires that now hold what they read.
        flags: The bit that each postselected wire must show, in circuit order.
        n_wires: The circuit's own wires and the fresh ones.
        is_pure: Whether every measurement is postselected, so that a pure state stays pure.
    """

    @qml.QueuingManager.stop_recording()
    def __init__(
        self,
        tape: qml.tape.QuantumScript,
        device_wires: Sequence[Hashable] | None = None,
        dynamic: bool = True,
        reserved: Sequence[Hashable] = (),
    ) -> None:
        self._dynamic = dynamic
        self.operations: list[Operator] = []
        self.flags: dict[Hashable, int] = {}
        # The fresh wire that each reused wire now goes on as.
        self._moved: dict[Hashable, Hashable] = {}
        # A postselected wire is *spent* until it is used again. This is the bit it goes on with.
        self._spent: dict[Hashable, int] = {
            wire: wire.bit for wire in tape.wires if isinstance(wire, KnownWire)
        }
        # One-qubit gates on spent wires, held back until something depends on them.
        self._waiting: dict[Hashable, list[Operator]] = defaultdict(list)
        # These three are keyed by the id of a measurement.
        self._postselected_bit: dict[str, int] = {}
        self._not_postselected: dict[str, MidMeasure] = {}
        self._holder: dict[str, Hashable] = {}  # The wire that holds its outcome at the end.
        self._read_at_end = {
            measured.meas_uid
            for measurement in tape.measurements
            for value in _values_read(measurement)
            for measured in value.measurements
        }
        everywhere = all_wires(tape, device_wires)
        if any(type(op) is qml.PauliRot for op in tape.operations):
            tape = tape.copy(operations=map(_without_identities, tape.operations))
        self._used = set(tape.wires).difference(self._spent)
        self._idle = [wire for wire in everywhere if wire not in tape.wires.labels]
        numbers = (int(wire) for wire in everywhere if isinstance(wire, int | np.integer))
        candidates = chain(self._idle, count(max(numbers, default=-1) + 1))
        self._unused = (wire for wire in candidates if wire not in reserved)

        for op in tape.operations:
            self._add(op)
        measurements = (with_wires(each, everywhere) for each in tape.measurements)
        self.measurements = [self._moved_measurement(each) for each in measurements]
        self.is_pure = not self._not_postselected
        self.n_wires = len(self._used.union(reserved))
        if device_wires and self.n_wires > len(device_wires):
            raise _too_few_wires(self.n_wires, len(device_wires))

    def known_bit(self, wire: Hashable) -> int | None:
        """The bit that a wire of the new measurements shows in every successful shot, if any."""
        return wire.bit if isinstance(wire, KnownWire) else self.flags.get(wire)

    def _fresh(self) -> Hashable:
        wire = next(self._unused)
        self._used.add(wire)
        return wire

    def _locate(self, wires: Iterable[Hashable]) -> dict[Hashable, Hashable]:
        """Where each wire now is, once the spent ones among `wires` have moved to fresh ones."""
        for wire in wires:
            if wire in self._spent:
                self._moved[wire] = self._fresh()
                if self._spent.pop(wire):
                    self.operations.append(qml.X([self._moved[wire]]))
                self.operations += [op.map_wires(self._moved) for op in self._waiting.pop(wire, [])]
        return self._moved

    def _add(self, op: Operator) -> None:
        if isinstance(op, BasisStateProjector):
            for wire, bit in zip(op.wires, op.data[0], strict=True):
                self._postselect(wire, int(bit))
        elif is_postselection(op):
            bit = self._postselected_bit[op.meas_uid] = int(op.postselect)
            self._holder[op.meas_uid] = self._postselect(op.wires[0], bit, op.reset)
        elif isinstance(op, MidMeasure):
            self._add_measurement(op)
        elif isinstance(op, Conditional):
            self._add_conditional(op.meas_val, op.base)
        elif not isinstance(op, Deallocate):
            # A wire that was allocated is never given back, since it may be a flag.
            self._add_gate(op)

    def _add_gate(self, op: Operator) -> None:
        # Noise after an ancilla's last measurement should not cost a wire. A gate that gives the
        # result a batch axis or a gradient is always kept.
        wires = op.wires.labels
        spent = len(wires) == 1 and wires[0] in self._spent
        if spent and not any(is_traced(value) or np.ndim(value) for value in op.data):
            self._waiting[wires[0]].append(op)
            return
        moved = self._locate(wires)
        self.operations.append(op if moved.keys().isdisjoint(wires) else op.map_wires(moved))

    def _postselect(self, wire: Hashable, bit: int, reset: bool = False) -> Hashable:
        flag = self._locate([wire]).get(wire, wire)
        self.flags[flag] = bit
        self._spent[wire] = 0 if reset else bit
        return flag

    def _add_measurement(self, op: MidMeasure) -> None:
        moved = self._not_postselected[op.meas_uid] = op.map_wires(self._locate(op.wires))
        if op.meas_uid in self._read_at_end or not self._dynamic:
            self._holder[op.meas_uid] = self._fresh()
            self.operations.append(qml.CNOT([moved.wires[0], self._holder[op.meas_uid]]))
        if self._dynamic:
            self.operations.append(moved)
        elif op.reset:
            self.operations.append(qml.CNOT([self._holder[op.meas_uid], moved.wires[0]]))

    def _add_conditional(self, value: MeasurementValue, gate: Operator) -> None:
        ids = [measured.meas_uid for measured in value.measurements]
        unknown = [each for each in ids if each not in self._postselected_bit]

        if not self._not_postselected.keys() >= set(unknown):
            raise ValueError(
                f"{gate} is conditional on a measurement that does not come before it. Leave out "
                "any transform that moves it there, as commute_controlled does to the left."
            )

        def condition(*bits: Any) -> Any:
            outcomes = self._postselected_bit | dict(zip(unknown, bits, strict=True))
            return value.processing_fn(*(outcomes[each] for each in ids))

        if not unknown:
            if condition():
                self._add(gate)
            return
        remaining = MeasurementValue([self._not_postselected[each] for each in unknown], condition)
        gate = gate.map_wires(self._locate(gate.wires))
        if self._dynamic:
            self.operations.append(Conditional(remaining, gate))
        else:
            controls = [self._holder[each] for each in unknown]
            cases = [bits for bits, on in remaining.items() if on]
            parts = _controllable(gate)
            self.operations += [qml.ctrl(part, controls, bits) for bits in cases for part in parts]

    def _moved_measurement(self, measurement: MeasurementProcess) -> MeasurementProcess:
        if measurement.mv is not None:
            values = [
                MeasurementValue(
                    [MidMeasure([self._outcome_wire(each)]) for each in value.measurements],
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
        known = {wire: KnownWire(wire, bit) for wire, bit in bits.items()}
        located = self._locate(wire for wire in measurement.wires if wire not in bits)
        return measurement.map_wires(located | known)

    def _outcome_wire(self, op: MidMeasure) -> Hashable:
        # A measurement that was deferred before is no longer in the circuit, and names its wire.
        return self._holder.get(op.meas_uid, self._moved.get(op.wires[0], op.wires[0]))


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
    if isinstance(measurement, SampleMP):
        return qml.sample(wires=wires, dtype=sample_dtype(measurement))
    return type(measurement)(wires=qml.wires.Wires(wires))


def _too_few_wires(needed: int, given: int) -> TooLargeError:
    remedy = "Give it more, or leave `wires` out."
    if call_under_way(qml.RiemannianGradientOptimizer):
        remedy = (
            "RiemannianGradientOptimizer turns every wire of the device, and a postselected wire "
            "needs a spare one to go on. Give the optimiser restriction=, a Hamiltonian of the "
            "Pauli words to turn by, and the device a spare wire for each postselected one that "
            "is used again."
        )
    return TooLargeError(
        f"With postselection deferred, the circuit needs {needed} wires, and the device has "
        f"{given}. {remedy}"
    )


def _without_identities(op: Operator) -> Operator:
    """A Pauli rotation on only the wires that it turns, so that the rest can stay idle or spent."""
    if type(op) is not qml.PauliRot:
        return op
    letters = zip(op.wires, op.hyperparameters["pauli_word"], strict=True)
    turned = {wire: letter for wire, letter in letters if letter != "I"}
    return qml.PauliRot(op.data[0], "".join(turned.values()), list(turned)) if turned else op


def _controllable(gate: Operator) -> list[Operator]:
    """PennyLane finds no shift rule for these rotations under a control, but does for RZ."""
    if not isinstance(gate, qml.PauliRot | qml.MultiRZ):
        return [gate]
    return [part for each in gate.decomposition() for part in _controllable(each)]


def _values_read(measurement: MeasurementProcess) -> list[MeasurementValue]:
    if measurement.mv is None:
        return []
    return measurement.mv if isinstance(measurement.mv, list) else [measurement.mv]
