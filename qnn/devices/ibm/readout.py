"""Readout-error mitigation, for errors that are independent between qubits.

Each qubit's 2 × 2 confusion matrix A[read, prepared] is measured in the job that needs it. The
corrected distribution is (⊗ A⁻¹)·p (Bravyi et al., arXiv 2006.14044).
"""

from typing import Any

import numpy as np
from qiskit import transpile

from qnn.devices.ibm.circuits import Compiled, empty_circuit

LEAST_SHOTS = 2048
_CHUNK = 1 << 20


def calibration_circuits(qubits: tuple[int, ...], target: Any) -> list[Compiled]:
    """Prepare all zeros and all ones on these physical qubits, and read them in that order."""
    circuits = []
    for prepared in (0, 1):
        circuit = empty_circuit(len(qubits), len(qubits))
        if prepared:
            circuit.x(circuit.qubits)
        circuit.measure(circuit.qubits, circuit.clbits[::-1])
        placed = transpile(circuit, target=target, initial_layout=[*qubits], optimization_level=0)
        circuits.append(Compiled(placed, target))
    return circuits


def inverse_confusions(zeros: np.ndarray, ones: np.ndarray) -> np.ndarray:
    """A⁻¹ of each qubit, (qubits, 2, 2), from the two circuits' bits, each (shots, qubits)."""
    reads_one = np.stack([zeros.mean(axis=0), ones.mean(axis=0)], axis=-1)
    confusions = np.stack([1 - reads_one, reads_one], axis=1)
    # Inverting a qubit that reads almost at random would only magnify its shot noise.
    confusions[np.abs(np.linalg.det(confusions)) < 0.1] = np.eye(2)
    return np.linalg.inv(confusions)


def on_each_bit(shares: np.ndarray, matrices: np.ndarray) -> np.ndarray:
    """Apply the Kronecker product of the 2 × 2 `matrices` to rows of all 2ⁿ outcomes."""
    product = shares
    for position, matrix in enumerate(matrices):
        product = matrix @ product.reshape(
            len(shares) << position, 2, shares.shape[1] >> position + 1
        )
    return product.reshape(shares.shape)


def correct_seen(outcomes: np.ndarray, shares: np.ndarray, inverses: np.ndarray) -> np.ndarray:
    """The corrected shares of the `outcomes` seen alone, so that no width is too large."""
    corrected = []
    for part in np.array_split(outcomes, 1 + len(outcomes) ** 2 // _CHUNK):
        weights = np.ones((len(part), len(outcomes)))
        for column, inverse in enumerate(inverses):
            weights *= inverse[:, outcomes[:, column]][part[:, column]]
        corrected.append(weights @ shares)
    return np.concatenate(corrected)


def nearest_distribution(rows: np.ndarray) -> np.ndarray:
    """Project each row onto the probability vectors (Smolin et al., arXiv 1106.5458)."""
    largest_first = -np.sort(-rows, axis=1)
    excess = (np.cumsum(largest_first, axis=1) - 1) / np.arange(1, rows.shape[1] + 1)
    return np.maximum(rows - excess.max(axis=1, keepdims=True), 0)
