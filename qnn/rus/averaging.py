"""The mean of functions of a layer's bits, and its pullback.

The bits are independent given the layer's input, so their distribution is the Kronecker product
of two halves. The mean is then a matrix product, and 2^width numbers an input are never stored.
Arrays have inputs on their last axis, along which the loops are vectorised.
"""

import numpy as np

from qnn._compiled import compiled

# Inputs are taken in chunks whose temporary arrays hold about this many numbers.
CHUNK, FEWEST_INPUTS = 2**17, 64
# The planes of a layer, each (width, inputs): P(bit | success), P(success), and the
# derivatives of P(1 | success) and of log P(success) in the angle.
ZERO, ONE, SUCCESS, DERIVATIVE, LOG_SUCCESS_DERIVATIVE = range(5)
kernel = compiled(fastmath={"contract", "reassoc"})


class Average:
    """`mean`, (functions, inputs), of `values`, (functions, states of the layer's bits)."""

    def __init__(self, layer: np.ndarray, values: np.ndarray) -> None:
        self.layer, self.half = layer, layer.shape[1] // 2
        self.matrix = values.reshape(len(values) << self.half, -1)
        step = max(FEWEST_INPUTS, CHUNK // max(self.matrix.shape))
        self.starts = range(0, layer.shape[2], step)
        self.mean, self.kept = np.empty((len(values), layer.shape[2])), None
        for start in self.starts:
            high, low, partial = self._halves(start)
            _finish(partial, high, self.mean, start)
        if len(self.starts) == 1:
            self.kept = high, low, partial

    def _halves(self, start: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        high = _tree(self.layer, 0, self.half, start, self.starts.step)
        low = _tree(self.layer, self.half, self.layer.shape[1], start, self.starts.step)
        return high, low, np.dot(self.matrix, low[len(low) // 2 :])

    def pullback(self, d_mean: np.ndarray, d_theta: np.ndarray) -> np.ndarray:
        """Add the cotangent of the layer's angles to `d_theta`, and return that of `values`."""
        d_matrix = np.zeros(self.matrix.shape)
        for start in self.starts:
            high, low, partial = self.kept or self._halves(start)
            d_partial, d_high = _finish_pullback(partial, high, d_mean, start)
            d_matrix += np.dot(d_partial, low[len(low) // 2 :].T)
            d_low = np.dot(self.matrix.T, d_partial)
            _tree_pullback(self.layer, 0, self.half, start, high, d_high, d_theta)
            _tree_pullback(self.layer, self.half, len(d_theta), start, low, d_low, d_theta)
        return d_matrix.reshape(len(d_mean), -1)


@kernel
def _tree(layer: np.ndarray, first: int, end: int, start: int, most: int) -> np.ndarray:
    """Row 2^j + s is the probability that the j bits from `first` on are s."""
    size = min(most, layer.shape[2] - start)
    tree = np.empty((2 << (end - first), size))
    for i in range(size):
        tree[1, i] = 1
    for j in range(end - first):
        for bit in (ZERO, ONE):
            chance = layer[bit, first + j, start:]
            for node in range(1 << j, 2 << j):
                for i in range(size):
                    tree[2 * node + bit, i] = tree[node, i] * chance[i]
    return tree


@kernel
def _tree_pullback(
    layer: np.ndarray,
    first: int,
    end: int,
    start: int,
    tree: np.ndarray,
    d_leaves: np.ndarray,
    d_theta: np.ndarray,
) -> None:
    """Fold `d_leaves` up the tree in place, adding each bit's share to `d_theta`."""
    for j in range(end - 1, first - 1, -1):
        zero, one = layer[ZERO, j, start:], layer[ONE, j, start:]
        derivative = layer[DERIVATIVE, j, start:]
        d_angle, nodes, gap = d_theta[j, start:], 1 << (j - first), 1 << (end - 1 - j)
        for node in range(nodes):
            left, right = d_leaves[2 * node * gap], d_leaves[(2 * node + 1) * gap]
            for i in range(len(left)):
                d_angle[i] += tree[nodes + node, i] * (right[i] - left[i]) * derivative[i]
            for i in range(len(left)):
                left[i] = left[i] * zero[i] + right[i] * one[i]


@kernel
def _finish(partial: np.ndarray, high: np.ndarray, mean: np.ndarray, start: int) -> None:
    """Sum the high bits out of `partial`, from which the low ones are gone."""
    states = len(high) // 2
    for function in range(len(mean)):
        total = mean[function, start:]
        for i in range(high.shape[1]):
            total[i] = 0
        for state in range(states):
            for i in range(high.shape[1]):
                total[i] += partial[function * states + state, i] * high[states + state, i]


@kernel
def _finish_pullback(
    partial: np.ndarray, high: np.ndarray, d_mean: np.ndarray, start: int
) -> tuple[np.ndarray, np.ndarray]:
    states = len(high) // 2
    d_partial, d_high = np.empty(partial.shape), np.zeros((states, high.shape[1]))
    for function in range(len(d_mean)):
        d_total = d_mean[function, start:]
        for state in range(states):
            for i in range(high.shape[1]):
                d_high[state, i] += partial[function * states + state, i] * d_total[i]
                d_partial[function * states + state, i] = high[states + state, i] * d_total[i]
    return d_partial, d_high
