"""A network's whole circuit, to draw, call or sample raw."""

from collections.abc import Callable
from typing import Any

import pennylane as qml

from qnn.devices import DEFAULT_SHOTS
from qnn.devices.executor import wire_labels
from qnn.postselection.transform import PostselectedQNode
from qnn.rus import readout
from qnn.rus.circuit import NetworkCircuit
from qnn.rus.neuron import Neuron


class _NetworkQNode(PostselectedQNode):
    """Draws its real measurements, and refuses a call for which the device is too narrow."""

    draws_deferred = False
    check: Callable[[], Any]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        self.check()
        return super().__call__(*args, **kwargs)


def qnode(gates: Callable[[Any, Any], None], circuit: NetworkCircuit, neuron: Neuron) -> qml.QNode:
    executor = neuron.executor
    dynamic = readout.runs_retries(executor, neuron.shots, circuit.n_wires)
    # A circuit too wide to run can still be drawn.
    device = executor.open(min(circuit.n_wires(dynamic), readout.wire_limit(executor)))
    labels = wire_labels(device)

    def network(params: Any, row: Any = None) -> Any:
        (qml.map_wires(gates, labels) if labels else gates)(params, row)
        return qml.probs(wires=[labels.get(wire, wire) for wire in circuit.outputs])

    method = None if dynamic or circuit.tries == 1 else "deferred"
    node = _NetworkQNode(
        network, device, shots=neuron.shots, diff_method=neuron.diff_method, mcm_method=method
    )
    node.check = lambda: readout.checked_width(executor, neuron.shots, circuit.n_wires)
    return node


def counts(gates: Callable[[], None], circuit: NetworkCircuit, neuron: Neuron) -> dict[str, int]:
    shots = neuron.shots or DEFAULT_SHOTS
    dynamic, n_wires = readout.checked_width(neuron.executor, shots, circuit.n_wires)
    readout.require_room_for_shots(neuron.executor, shots, n_wires)
    tape = readout.deferred(gates, circuit.neurons, dynamic)
    tape = tape.copy(measurements=[qml.counts(wires=tape.measurements[0].wires)], shots=shots)
    [found] = neuron.executor.run_circuits([tape])
    return {str(outcome): int(number) for outcome, number in sorted(found.items())}
