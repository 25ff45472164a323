"""Turn a circuit shape into a Qiskit circuit, and price the transpiled one."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from itertools import groupby
from operator import attrgetter
from typing import Any

import numpy as np
import pennylane as qml
from pennylane_qiskit.converter import circuit_to_qiskit
from qiskit import ClassicalRegister, QuantumCircuit, QuantumRegister
from qiskit.circuit import ParameterVector

from qnn.devices.ibm.program import Shape

REGISTER = "bits"
# What each instruction takes of a qubit's control memory, from IBM's guide "Job limits".
_MEMORY = {"rz": 1, "delay": 1, "sx": 2, "x": 2, "measure": 10, "reset": 17}
_MEMORY_OTHER, _MEMORY_START = 5, 50


def empty_circuit(n_qubits: int, n_bits: int) -> QuantumCircuit:
    """Column i of a shot is `circuit.clbits[~i]`, since Qiskit writes bit 0 last."""
    return QuantumCircuit(QuantumRegister(n_qubits, "q"), ClassicalRegister(n_bits, REGISTER))


@qml.QueuingManager.stop_recording()
def to_qiskit(shape: Shape) -> QuantumCircuit:
    """The circuit with unbound angles. The plugin converts each unitary stretch."""
    circuit = empty_circuit(shape.n_wires, shape.n_bits)
    angles = ParameterVector("a", sum(len(gate.angles) for gate in shape.gates))
    mid_bits = circuit.clbits[::-1][len(shape.read) :]
    unwritten = iter(mid_bits)
    for when, run in groupby(shape.gates, attrgetter("when")):
        with circuit.if_test((mid_bits[when[0]], when[1])) if when else nullcontext():
            for unitary, gates in groupby(run, lambda gate: gate.name not in ("Measure", "Reset")):
                if unitary:
                    ops = [
                        getattr(qml, gate.name)(*(angles[i] for i in gate.angles), wires=gate.wires)
                        for gate in gates
                    ]
                    body = circuit_to_qiskit(
                        qml.tape.QuantumScript(ops), shape.n_wires, measure=False
                    )
                    # One by one, so that a condition holds up only the qubits that it uses.
                    for step in body.data:
                        circuit.append(step.operation, [body.find_bit(q)[0] for q in step.qubits])
                    continue
                for gate in gates:
                    if gate.name == "Reset":
                        circuit.reset(gate.wires[0])
                    else:
                        circuit.measure(gate.wires[0], next(unwritten))
    for column, wire in enumerate(shape.read):
        circuit.measure(wire, circuit.clbits[~column])
    return circuit


class Compiled:
    """A circuit in the backend's own gates, and what a shot of it costs.

    Every condition is counted as taken.

    Attributes:
        instructions: How often each (name, qubits) occurs.
        qubits: The physical qubits in use.
        readers: The physical qubit behind each bit of a shot.
        readout_errors: The chance that each bit of a shot is misread.
        measures_midway: Whether a measured qubit or its result is used again.
        broadcasts: The measured bits that conditions test.
        fidelity: The chance that no gate errs.
        seconds: The length of the longest path.
        memory: Control instructions on the busiest qubit.
    """

    def __init__(self, circuit: QuantumCircuit, target: Any) -> None:
        circuit.global_phase = 0
        self.circuit = circuit
        self.angle_columns = [parameter.index for parameter in circuit.parameters]
        self.instructions: Counter[tuple[str, tuple[int, ...]]] = Counter()
        self.readers = [0] * circuit.num_clbits
        self.readout_errors = np.zeros(circuit.num_clbits)
        self.fidelity = 1.0
        conditions = (step.operation for step in circuit.data if step.is_control_flow())
        self.broadcasts = len({operation.condition[0] for operation in conditions})
        self.measures_midway = self.broadcasts > 0
        measured: set[int] = set()
        clock: dict[int, float] = defaultdict(float)
        memory: dict[int, int] = defaultdict(int)
        for step, qubits in _walk(circuit, range(circuit.num_qubits)):
            self.instructions[step.name, qubits] += 1
            properties = target[step.name].get(qubits) if step.name in target else None
            error = getattr(properties, "error", None) or 0.0
            self.measures_midway |= not measured.isdisjoint(qubits)
            if step.name == "measure":
                measured.update(qubits)
                column = ~circuit.find_bit(step.clbits[0]).index
                self.readers[column], self.readout_errors[column] = qubits[0], error
            else:
                self.fidelity *= 1 - error
            end = max(clock[qubit] for qubit in qubits) + (getattr(properties, "duration", 0) or 0)
            for qubit in qubits:
                clock[qubit] = end
                memory[qubit] += _MEMORY.get(step.name, _MEMORY_OTHER)
        self.qubits = sorted(clock)
        self.seconds = max(clock.values())
        self.memory = _MEMORY_START + max(memory.values())
        self.two_qubit_gates = sum(n for (_, on), n in self.instructions.items() if len(on) == 2)


def _walk(
    circuit: QuantumCircuit, physical: Sequence[int]
) -> Iterator[tuple[Any, tuple[int, ...]]]:
    place = dict(zip(circuit.qubits, physical, strict=True))
    for step in circuit.data:
        qubits = tuple(place[qubit] for qubit in step.qubits)
        if step.is_control_flow():
            for block in step.operation.blocks:
                yield from _walk(block, qubits)
        elif step.name != "barrier":
            yield step, qubits
