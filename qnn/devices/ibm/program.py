"""A tape as IBM takes it: a circuit shape, rows of angles, and the bits that are read."""

from typing import Any, NamedTuple

import numpy as np
import pennylane as qml
from pennylane.ops import MeasurementValue

from qnn.devices.ibm.cuts import cut
from qnn.devices.ibm.gates import Gate, bind_input_bits, expand, flatten, measurement_order


class Shape(NamedTuple):
    """All that transpiling depends on. Each gate's `angles` are columns of the angle matrix.

    A shot has one bit for each wire in `read`, then one for each mid-circuit measurement.
    """

    n_wires: int
    gates: tuple[Gate, ...]
    read: tuple[int, ...]

    @property
    def n_bits(self) -> int:
        return len(self.read) + sum(gate.name == "Measure" for gate in self.gates)

    @property
    def dynamic(self) -> bool:
        return any(gate.when for gate in self.gates)


class Program:
    """One preprocessed tape, whose observables are already rotated onto Z.

    Attributes:
        shape: The circuit without its angles.
        angles: Shape (rows, angles).
        columns: For each measurement, the bits of a shot that it reads.
        read_labels: The tape's labels of `shape.read`.
    """

    def __init__(self, tape: qml.tape.QuantumScript, *, optimise: bool) -> None:
        self.tape = tape
        self.shots = int(tape.shots.total_shots)
        # Sorted, so that the numbering does not depend on which input bits are set.
        labels = sorted(tape.wires, key=lambda label: (len(repr(label)), repr(label)))
        index = {label: position for position, label in enumerate(labels)}
        gates = bind_input_bits(flatten(tape.operations, index), len(labels))
        gates = list(expand(cut(gates, len(labels)) if optimise else gates))

        values = [angle for gate in gates for angle in gate.angles]
        self.angles = np.empty((1 if tape.batch_size is None else tape.batch_size, len(values)))
        for column, value in enumerate(values):
            self.angles[:, column] = value
        if not np.isfinite(self.angles).all():
            raise ValueError("A gate's angle is NaN or infinite; nothing was sent.")
        counter = iter(range(len(values)))
        numbered = (
            gate._replace(angles=tuple(next(counter) for _ in gate.angles)) for gate in gates
        )

        on_wires = (mp.wires for mp in tape.measurements if mp.mv is None)
        self.read_labels = list(qml.wires.Wires.all_wires(list(on_wires))) or labels[:1]
        read = tuple(index[label] for label in self.read_labels)
        self.shape = Shape(len(labels), tuple(numbered), read)
        self.columns = [self._columns(mp) for mp in tape.measurements]

    def _columns(self, mp: Any) -> list[int]:
        if mp.mv is None:
            return [self.read_labels.index(label) for label in mp.wires]
        order = measurement_order(self.tape.operations)
        values = [mp.mv] if isinstance(mp.mv, MeasurementValue) else mp.mv
        measures = (measure for value in values for measure in value.measurements)
        return [len(self.read_labels) + order[measure.meas_uid] for measure in measures]
