"""Devices and circuits that the IBM tests share."""

import numpy as np
import pennylane as qml

import qnn
from qnn.devices.executor import executor_for

SHOTS = 20_000
# Over four standard errors of a probability; twice that serves for a Pauli's mean.
TOLERANCE = 0.015


def quiet(**options):
    return qnn.IBMDevice("ibm:fake_manila", **{"noise": False, "seed": 0, **options})


def lopsided(wires, angle=0.7):
    first, second, third = wires
    qml.RY(angle, first), qml.RX(2.3, second), qml.CNOT([first, third])
    qml.CRY(1.1, [second, first]), qml.IsingXY(0.9, [second, third]), qml.RX(0.4, first)


def on_both(circuit, device, *arguments):
    exact = qml.QNode(circuit, qml.device("default.qubit"))
    return qml.QNode(circuit, device, shots=SHOTS)(*arguments), exact(*arguments)


def send(device, bits=(1,), shots=10):
    """One row for each bit, which comes out as it went in. Five qubits hold one row at a time."""
    ops = [qml.RY(np.pi * np.array(bits), 0), qml.CNOT([0, 1]), qml.CNOT([1, 2])]
    tape = qml.tape.QuantumScript(ops, [qml.probs(wires=[0, 1, 2])], shots=shots)
    return executor_for(device).run_circuits([tape])[0][:, -1].tolist()


def coin(shots=50, angle=1.0):
    return qml.tape.QuantumScript([qml.RY(angle, 0)], [qml.sample(wires=0)], shots=shots)
