"""How often outputs equal their labels, when a whole table is in superposition."""

from typing import Any

import numpy as np
import pennylane as qml

from qnn import _arrays, _bits
from qnn.rus.coherent import Coherent


def checked_labels(labels: Any, shape: tuple[int, int]) -> np.ndarray:
    wanted = np.asarray(labels, dtype=float)
    wanted = wanted[:, None] if wanted.ndim == 1 else wanted
    if not shape[0] or wanted.shape != shape or not np.isin(wanted, (0, 1)).all():
        raise ValueError(
            f"labels must be bits of shape {shape}, for at least one row; got "
            f"shape {wanted.shape} and values {np.unique(wanted)[:5]}."
        )
    return wanted


def from_rows(outputs: Any, log_success: Any, labels: np.ndarray, equal_rows: bool) -> Any:
    """From each row's outputs and chance of success."""
    wanted = _arrays.like(labels, outputs)
    matches = outputs * wanted + (1 - outputs) * (1 - wanted)
    if equal_rows:
        return matches.mean(0)
    weights = qml.math.exp(log_success - qml.math.detach(qml.math.max(log_success)))
    return weights @ matches / weights.sum()


def from_circuit(run: Coherent, params: Any, rows: Any, equal_rows: bool) -> Any:
    """From the one circuit, each of whose shots shows a row, its labels and the outputs."""
    assert run.table is not None
    n_in, n_out = run.circuit.sizes[0], run.circuit.sizes[-1]
    joint, bits = run.joint(params, rows)[0], _bits.table(len(run.read))
    matches = _arrays.like(bits[:, n_in : n_in + n_out] == bits[:, -n_out:], joint)
    if not equal_rows:
        return joint @ matches / joint.sum()
    by_row = joint.reshape((2 ** (n_in + n_out), -1))
    success = by_row.sum(1)
    # A row that kept no shot counts as wrong. Its divisor is then any number but zero.
    scale = _arrays.like(run.shares, joint) / (success + (success == 0))
    return (by_row * scale[:, None]).reshape(-1) @ matches
