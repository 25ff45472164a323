"""From a tape to a transpiled circuit, whose angles are bound afterwards."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import count, groupby
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
import pennylane as qml
from pennylane.ops import MeasurementValue
from pennylane_qiskit.converter import QISKIT_OPERATION_MAP
from qiskit import ClassicalRegister, QuantumCircuit, QuantumRegister
from qiskit.circuit import Measure, ParameterVector

from qnn.devices.ibm import gates as rewriting
from qnn.devices.ibm.gates import NamedGate

REGISTER = "bits"
# IBM's shorter measurement, for results that the circuit goes on to use.
MID_MEASURE = "measure_2"
# What each instruction takes of a qubit's control memory, from IBM's guide "Job limits".
_MEMORY = {"rz": 1, "delay": 1, "sx": 2, "x": 2, "measure": 10, MID_MEASURE: 10, "reset": 17}
_MEMORY_OTHER, _MEMORY_START = 5, 50


class Shape(NamedTuple):
    """All that transpiling depends on. Each gate's `angles` are columns of the angle matrix.

    A shot has one bit for each wire in `read`, then one for each mid-circuit measurement.
    `layout` is the physical qubit of each wire, if the user chose them.
    """

    n_wires: int
    gates: tuple[NamedGate, ...]
    read: tuple[int, ...]
    layout: tuple[int, ...] | None = None

    @property
    def n_bits(self) -> int:
        return len(self.read) + sum(gate.name == "Measure" for gate in self.gates)

    @property
    def dynamic(self) -> bool:
        return any(gate.when for gate in self.gates)


class FlatTape:
    """A preprocessed tape, taken apart into a shape and rows of angles.

    Args:
        tape: The tape.
        simplify: Whether to remove the gates that cannot change what is measured.
        qubits_of: Gives the shape's `layout` from the labels of its wires.

    Attributes:
        shape: The circuit without its angles.
        angles: Shape (rows, angles).
        columns: For each measurement, the bits of a shot that it reads.
    """

    def __init__(
        self, tape: qml.tape.QuantumScript, simplify: bool, qubits_of: Any = lambda labels: None
    ) -> None:
        self.tape = tape
        self.shots = int(tape.shots.total_shots)
        # Sorted, so that the numbering does not depend on which input bits are set.
        labels = sorted(tape.wires, key=lambda label: (len(repr(label)), repr(label)))
        index = {label: position for position, label in enumerate(labels)}
        gates = rewriting.bind_input_bits(rewriting.flatten(tape.operations, index), len(labels))
        if simplify:
            gates = rewriting.simplify(gates, len(labels))
        gates = list(rewriting.expand(gates))

        values = [angle for gate in gates for angle in gate.angles]
        self.angles = np.empty((1 if tape.batch_size is None else tape.batch_size, len(values)))
        for column, value in enumerate(values):
            self.angles[:, column] = value
        if not np.isfinite(self.angles).all():
            raise ValueError("A gate's angle is NaN or infinite; nothing was sent.")
        counter = count()
        numbered = (
            gate._replace(angles=tuple(next(counter) for _ in gate.angles)) for gate in gates
        )

        order = rewriting.measurement_order(tape.operations)
        sources = [_sources(mp, order) for mp in tape.measurements]
        ends = dict.fromkeys(each for own in sources for each in own if each in index)
        read = list(ends) or labels[:1]
        columns = {label: column for column, label in enumerate(read)}
        columns |= {_Midway(uid): len(read) + position for uid, position in order.items()}
        self.columns = [[columns[each] for each in own] for own in sources]
        positions = tuple(index[label] for label in read)
        self.shape = Shape(len(labels), tuple(numbered), positions, qubits_of(labels))


@dataclass(frozen=True)
class _Midway:
    """The bit of a mid-circuit measurement, where a wire's label stands for its final bit."""

    uid: Any


def _sources(mp: Any, order: Mapping[Any, int]) -> list[Any]:
    """What a measurement reads. A deferred mid-circuit result is on a wire like any other."""
    if mp.mv is None:
        return list(mp.wires)
    values = [mp.mv] if isinstance(mp.mv, MeasurementValue) else mp.mv
    measures = (measure for value in values for measure in value.measurements)
    return [_Midway(m.meas_uid) if m.meas_uid in order else m.wires[0] for m in measures]


def empty_circuit(n_qubits: int, n_bits: int) -> QuantumCircuit:
    """Column i of a shot is `circuit.clbits[~i]`, since Qiskit writes bit 0 last."""
    return QuantumCircuit(QuantumRegister(n_qubits, "q"), ClassicalRegister(n_bits, REGISTER))


def to_qiskit(shape: Shape, mid_measure: Any = None) -> QuantumCircuit:
    """The circuit with unbound angles, in the Qiskit gates that the plugin maps ours to."""
    circuit = empty_circuit(shape.n_wires, shape.n_bits)
    angles = ParameterVector("a", sum(len(gate.angles) for gate in shape.gates))
    mid_bits = circuit.clbits[::-1][len(shape.read) :]
    unwritten = iter(mid_bits)
    for when, run in groupby(shape.gates, attrgetter("when")):
        with circuit.if_test((mid_bits[when[0]], when[1])) if when else nullcontext():
            for gate in run:
                if gate.name == "Measure":
                    circuit.append(mid_measure or Measure(), gate.wires, [next(unwritten)])
                elif gate.name == "Reset":
                    circuit.reset(gate.wires[0])
                elif gate.name == "Barrier":
                    circuit.barrier(gate.wires)
                else:
                    kind = QISKIT_OPERATION_MAP[gate.name]
                    circuit.append(kind(*(angles[i] for i in gate.angles)), gate.wires)
    for column, wire in enumerate(shape.read):
        circuit.measure(wire, circuit.clbits[~column])
    return circuit


class Instruction(NamedTuple):
    """One instruction of a transpiled circuit, taken out of any condition.

    Attributes:
        qubits: Positions in `Transpiled.qubits`.
        column: The bit of a shot that a measurement writes.
        when: (column, value): it acts only if that bit has that value.
    """

    operation: Any
    qubits: tuple[int, ...]
    column: int | None
    when: tuple[int, int] | None


class Transpiled:
    """A shape in the backend's own gates, and what a shot of it costs.

    Every condition is counted as taken.

    Attributes:
        qubits: The physical qubits that the transpiler chose.
        circuit: The circuit on those qubits alone, numbered from 0, so that it can be moved.
        angle_columns: The shape's angle behind each of the circuit's parameters.
        counts: How often each (name, qubits) occurs.
        readers: The (name, qubit) of the measurement behind each bit of a shot.
        measures_midway: Whether a measured qubit or its result is used again.
        tested_bits: The number of measured bits that conditions test.
        memory: Control instructions on the busiest qubit.
    """

    def __init__(self, shape: Shape, whole: QuantumCircuit, target: Any) -> None:
        self.shape, self._target = shape, target
        self._durations: dict[tuple[int, ...], float] = {}
        # A scheduled circuit has delays on every qubit of the chip, which use none of them.
        acting = (step for step in whole.data if step.name not in ("barrier", "delay"))
        self.qubits = tuple(sorted({whole.find_bit(q).index for s in acting for q in s.qubits}))
        in_use = [whole.qubits[qubit] for qubit in self.qubits]
        self.circuit = QuantumCircuit(QuantumRegister(len(in_use), "q"), *whole.cregs)
        moved = dict(zip(in_use, self.circuit.qubits, strict=True))
        for step in whole.data:
            if step.name != "barrier" and step.qubits[0] in moved:
                self.circuit.append(step.replace(qubits=[moved[qubit] for qubit in step.qubits]))
        self.angle_columns = [parameter.index for parameter in self.circuit.parameters]

        columns = range(shape.n_bits)[::-1]
        self.instructions = list(_walk(self.circuit, range(len(in_use)), columns, None))
        self.counts = Counter((each.operation.name, each.qubits) for each in self.instructions)
        self.two_qubit_gates = sum(n for (_, on), n in self.counts.items() if len(on) == 2)
        self.tested_bits = len({each.when[0] for each in self.instructions if each.when})
        self.readers = [("measure", 0)] * shape.n_bits
        self.measures_midway = self.tested_bits > 0
        measured: set[int] = set()
        memory: Counter[int] = Counter()
        for operation, qubits, column, _ in self.instructions:
            self.measures_midway |= not measured.isdisjoint(qubits)
            if column is not None:
                measured.update(qubits)
                self.readers[column] = operation.name, qubits[0]
            for qubit in qubits:
                memory[qubit] += _MEMORY.get(operation.name, _MEMORY_OTHER)
        self.memory = _MEMORY_START + max(memory.values())

    def seconds(self, physical: tuple[int, ...]) -> float:
        """The length of the longest path, on these physical qubits."""
        if physical not in self._durations:
            lengths = {
                (name, on): self._duration(name, tuple(physical[qubit] for qubit in on))
                for name, on in self.counts
            }
            clock = [0.0] * len(physical)
            for operation, qubits, _, _ in self.instructions:
                end = max(clock[qubit] for qubit in qubits) + lengths[operation.name, qubits]
                for qubit in qubits:
                    clock[qubit] = end
            self._durations[physical] = max(clock)
        return self._durations[physical]

    def _duration(self, name: str, physical: tuple[int, ...]) -> float:
        return getattr(self._target.get(name, {}).get(physical), "duration", None) or 0.0


def _walk(
    circuit: QuantumCircuit, qubits: Sequence[int], columns: Sequence[int], when: Any
) -> Iterator[Instruction]:
    position = dict(zip(circuit.qubits, qubits, strict=True))
    column = dict(zip(circuit.clbits, columns, strict=True))
    for step in circuit.data:
        on = tuple(position[qubit] for qubit in step.qubits)
        bits = [column[bit] for bit in step.clbits]
        if step.is_control_flow():
            bit, value = step.operation.condition
            yield from _walk(step.operation.blocks[0], on, bits, (column[bit], int(value)))
        elif step.name != "barrier":
            yield Instruction(step.operation, on, bits[0] if bits else None, when)
