"""Sum a network's hidden bits out, in logarithms, for arrays of any framework.

Hidden qubits act only as controls, so the joint probability of all bits and of success is a
product over neurons. Logarithms keep it in range at any order and precision.
"""

from itertools import accumulate
from typing import Any

import pennylane as qml

from qnn import _arrays, _bits
from qnn.rus import shapes
from qnn.rus.circuit import Layers
from qnn.rus.closed_form import clipped
from qnn.rus.neuron import Neuron

# Numbers in the largest temporary array.
CHUNK = 2**22
# From this width on, summing a layer's bits out in two halves saves time.
WIDE = 7
# By bytes a float: how far below 0 a logarithm can lie before its exponential's square underflows.
LOG_RANGE = {4: 35, 8: 300}


def log_pairs(layers: Layers, x: Any, neuron: Neuron, clip: bool) -> list[Any]:
    """Each layer's log P(success, output), of shape (inputs, width, 2), from one job.

    The first layer's inputs are the rows, and a later one's the states of the layer before.
    """
    sizes = [len(layers[0][0]), *(len(bias) for _, bias in layers)]
    shapes.require_room_for_states(sizes, shapes.TRACED_BYTES)
    sources = [x, *(_arrays.like(_bits.table(len(weights)), x) for weights, _ in layers[1:])]
    thetas = [
        source @ weights + bias for source, (weights, bias) in zip(sources, layers, strict=True)
    ]
    if clip:
        thetas[0] = clipped(thetas[0])
    if len(thetas) == 1:
        return [neuron.log_pair(thetas[0])]
    flat = neuron.log_pair(qml.math.concatenate([theta.reshape(-1) for theta in thetas]))
    ends = accumulate(theta.shape[0] * theta.shape[1] for theta in thetas)
    return [
        flat[end - theta.shape[0] * theta.shape[1] : end].reshape((*theta.shape, 2))
        for theta, end in zip(thetas, ends, strict=True)
    ]


def contract(layers: Layers, x: Any, neuron: Neuron, clip: bool) -> tuple[Any, Any]:
    """P(output = 1 | success) of shape (rows, outputs), and log P(success) of shape (rows,)."""
    *hidden, last = log_pairs(layers, x, neuron, clip)
    each_success = qml.math.logaddexp(last[..., 0], last[..., 1])
    outputs, log_success = qml.math.exp(last[..., 1] - each_success), each_success.sum(-1)
    later_neurons = last.shape[1]
    for logs in reversed(hidden):
        width = logs.shape[1]
        in_range = -later_neurons * neuron.least_log_success < LOG_RANGE[logs.dtype.itemsize]
        low = width // 2 if width >= WIDE and in_range else 0
        outputs, log_success = _average(logs, outputs, log_success, low)
        later_neurons += width
    return outputs, log_success


def _average(logs: Any, outputs: Any, log_success: Any, low: int) -> tuple[Any, Any]:
    """Weigh each state of a layer by its probability and by the later neurons' success.

    The last `low` bits are summed out apart, so that no row needs a number for every state.
    The success of states that differ only in them is then compared without logarithms.
    """
    high, n_out = logs.shape[1] - low, outputs.shape[1]
    # Summing both outcomes keeps rounding from lifting a probability above 1.
    values = qml.math.concatenate([outputs, qml.math.abs(1 - outputs)], axis=1)
    if low:
        shares, log_success = below_peak(log_success.reshape((2**high, 2**low)))
        values = (values * shares.reshape((-1, 1))).reshape((2**high, -1))
    step, parts = max(1, CHUNK // max(values.shape)), []
    for start in range(0, max(1, len(logs)), step):
        some = logs[start : start + step]
        weights, peak = below_peak(state_logs(some[:, :high] if low else some) + log_success)
        sums = weights @ values
        if low:
            weights, low_peak = below_peak(state_logs(some[:, high:]))
            sums = (sums.reshape((len(some), 2**low, 2 * n_out)) * weights[..., None]).sum(1)
            peak = peak + low_peak
        totals = sums[:, :n_out] + sums[:, n_out:]
        parts.append((sums[:, :n_out] / totals, peak + qml.math.log(totals[:, 0])))
    means, log_totals = zip(*parts, strict=True)
    return qml.math.concatenate(means), qml.math.concatenate(log_totals)


def state_logs(logs: Any) -> Any:
    """The logarithm of each state's probability, from those of its independent bits."""
    bits = _arrays.like(_bits.table(logs.shape[-2]).T, logs)
    return logs[..., 0] @ (1 - bits) + logs[..., 1] @ bits


def below_peak(logs: Any) -> tuple[Any, Any]:
    """Each row's exponentials as shares of its greatest, and that one's logarithm."""
    peak = qml.math.detach(qml.math.max(logs, axis=1))
    return qml.math.exp(logs - peak[:, None]), peak
