"""Sum a network's hidden bits out, in logarithms, for arrays of any framework.

Hidden qubits act only as controls, so the joint probability of all bits and of success is a
product over neurons. Logarithms keep it in range at any order and precision.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import accumulate
from typing import Any

import numpy as np
import pennylane as qml

from qnn import _arrays

Layers = Sequence[tuple[Any, Any]]
# Rows × hidden states held at once.
CHUNK = 2**22


@lru_cache(maxsize=8)
def bit_table(width: int) -> np.ndarray:
    """Every state of `width` bits, one a row, the first bit most significant."""
    return (np.arange(2**width)[:, None] >> np.arange(width)[::-1] & 1).astype(float)


def angles(layers: Layers, x: Any) -> list[Any]:
    """Each layer's angles: the first for each row, the others for each state of their inputs."""
    sources = [x, *(_arrays.like(bit_table(len(weights)), x) for weights, _ in layers[1:])]
    return [
        source @ weights + bias for source, (weights, bias) in zip(sources, layers, strict=True)
    ]


def contract(layers: Layers, x: Any, log_pair: Callable[[Any], Any]) -> tuple[Any, Any]:
    """P(output = 1 | success) of shape (rows, outputs), and log P(success) of shape (rows,)."""
    thetas = angles(layers, x)
    flat = log_pair(qml.math.concatenate([theta.reshape(-1) for theta in thetas]))
    ends = accumulate(theta.shape[0] * theta.shape[1] for theta in thetas)
    *hidden, last = (
        flat[end - theta.shape[0] * theta.shape[1] : end].reshape((*theta.shape, 2))
        for theta, end in zip(thetas, ends, strict=True)
    )
    each_success = qml.math.logaddexp(last[..., 0], last[..., 1])
    outputs, log_success = qml.math.exp(last[..., 1] - each_success), each_success.sum(-1)
    for logs in reversed(hidden):
        step = max(1, CHUNK >> logs.shape[1])
        starts = range(0, max(1, len(logs)), step)
        parts = [_average(logs[start : start + step], outputs, log_success) for start in starts]
        outputs, log_success = (qml.math.concatenate(each) for each in zip(*parts, strict=True))
    return outputs, log_success


def _average(logs: Any, outputs: Any, log_success: Any) -> tuple[Any, Any]:
    """Weigh each state of a layer by its probability and by the later neurons' success."""
    bits = _arrays.like(bit_table(logs.shape[1]).T, logs)
    joint = logs[..., 0] @ (1 - bits) + logs[..., 1] @ bits + log_success
    peak = qml.math.detach(qml.math.max(joint, axis=1))
    weights = qml.math.exp(joint - peak[:, None])
    total = weights.sum(1)
    # Rounding must not lift a probability above 1.
    ones, zeros = weights @ outputs, weights @ qml.math.abs(1 - outputs)
    return ones / (ones + zeros), peak + qml.math.log(total)
