"""A network's outputs and their pullback in NumPy, with no tape: the path that training takes.

A layer's bits are independent given its input, so their distribution is the Kronecker product
of two halves. Averaging over it is then a matrix product, and 2^width numbers a row are never
stored. Arrays here have rows on their last axis, along which the loops are vectorised.
"""

from collections.abc import Callable

import numba
import numpy as np

from qnn.rus.contraction import Layers, bit_table
from qnn.rus.neuron import Neuron

Pullback = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
# Numbers in the largest temporary array.
CHUNK = 2**18
_kernel = numba.njit(cache=True, nogil=True, error_model="numpy", fastmath={"contract", "reassoc"})


@_kernel
def _tree(pairs: np.ndarray) -> np.ndarray:
    """Row 2^j + s is the probability that the first j bits are s."""
    tree = np.empty((2 << pairs.shape[1], pairs.shape[2]))
    rows = pairs.shape[2]
    for row in range(rows):
        tree[1, row] = 1
    for j in range(pairs.shape[1]):
        for node in range(1 << j, 2 << j):
            for bit in range(2):
                for row in range(rows):
                    tree[2 * node + bit, row] = tree[node, row] * pairs[bit, j, row]
    return tree


@_kernel
def _tree_pullback(pairs: np.ndarray, tree: np.ndarray, leaves: np.ndarray) -> np.ndarray:
    """The cotangent of each bit's probability of 1, from that of the tree's leaves."""
    width, rows = pairs.shape[1:]
    d_ones = np.zeros((width, rows))
    for j in range(width - 1, -1, -1):
        parents = np.empty((1 << j, rows))
        for state in range(1 << j):
            for row in range(rows):
                zero, one = leaves[2 * state, row], leaves[2 * state + 1, row]
                d_ones[j, row] += tree[(1 << j) + state, row] * (one - zero)
                parents[state, row] = zero * pairs[0, j, row] + one * pairs[1, j, row]
        leaves = parents
    return d_ones


@_kernel
def _normalise(table: np.ndarray) -> np.ndarray:
    """Condition pairs on success, in place. Returns each one's success and d log success / dθ."""
    size = table.shape[2]
    success = np.empty((2, size))
    for i in range(size):
        success[0, i] = table[0, 0, i] + table[0, 1, i]
    for bit in range(2):
        for i in range(size):
            table[0, bit, i] /= success[0, i]
    if len(table) > 1:
        for i in range(size):
            success[1, i] = (table[1, 0, i] + table[1, 1, i]) / success[0, i]
        # Only the slope of P(1) is used. In this form it keeps its precision near 0 and near 1.
        for i in range(size):
            cross = table[1, 1, i] * table[0, 0, i] - table[1, 0, i] * table[0, 1, i]
            table[1, 1, i] = cross / success[0, i]
    return success


class _Average:
    """The mean of `values`, one column a state of a layer's bits, for each row of `table`."""

    def __init__(self, table: np.ndarray, values: np.ndarray) -> None:
        width, rows = table.shape[2:]
        self.table, self.split = table, width // 2
        self.values = values.reshape(len(values) << self.split, -1)
        step = max(1, CHUNK // max(self.values.shape))
        self.parts = [slice(start, start + step) for start in range(0, rows, step)]
        self.kept = None
        self.mean = np.empty((len(values), rows))
        for part in self.parts:
            *_, high, _, partial = halves = self._halves(part)
            np.einsum("car,ar->cr", partial, high[len(high) // 2 :], out=self.mean[:, part])
            self.kept = halves if len(self.parts) == 1 else None

    def _halves(self, part: slice) -> tuple[np.ndarray, ...]:
        if self.kept is not None:
            return self.kept
        first = np.ascontiguousarray(self.table[0, :, : self.split, part])
        second = np.ascontiguousarray(self.table[0, :, self.split :, part])
        high, low = _tree(first), _tree(second)
        partial = self.values @ low[len(low) // 2 :]
        return first, second, high, low, partial.reshape(len(self.mean), len(high) // 2, -1)

    def pullback(self, d_mean: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        d_theta, d_values = np.empty(self.table.shape[2:]), np.zeros(self.values.shape)
        for part in self.parts:
            first, second, high, low, partial = self._halves(part)
            d_partial = d_mean[:, None, part] * high[len(high) // 2 :]
            d_partial = d_partial.reshape(len(self.values), -1)
            d_values += d_partial @ low[len(low) // 2 :].T
            d_high = np.einsum("car,cr->ar", partial, d_mean[:, part], order="C")
            d_theta[: self.split, part] = _tree_pullback(first, high, d_high)
            d_theta[self.split :, part] = _tree_pullback(second, low, self.values.T @ d_partial)
        d_theta *= self.table[1, 1]
        return d_theta, d_values.reshape(len(d_mean), -1)


def evaluate(
    neuron: Neuron, layers: Layers, x: np.ndarray, gradient: bool
) -> tuple[np.ndarray, Pullback]:
    """Outputs (rows, n_out), and the map from their cotangent to the flat gradient and to dθ.

    dθ, of shape (width, rows), is the cotangent of the first layer's angles.
    """
    sources = [x, *(bit_table(len(weights)) for weights, _ in layers[1:])]
    ends, thetas = [0], []
    for source, (weights, bias) in zip(sources, layers, strict=True):
        thetas.append((weights.T @ source.T + bias[:, None]).ravel())
        ends.append(ends[-1] + len(thetas[-1]))
    flat = neuron.measure(np.concatenate(thetas), gradient)
    flat_success = _normalise(flat)
    tables, successes = [], []
    for start, end, source, (_, bias) in zip(ends, ends[1:], sources, layers, strict=False):
        tables.append(flat[..., start:end].reshape(len(flat), 2, len(bias), len(source)))
        successes.append(flat_success[:, start:end].reshape(2, len(bias), len(source)))

    # Row 0 of `values` is P(success) and the others P(success, output = 1), up to a constant.
    values = np.empty((1 + tables[-1].shape[2], len(sources[-1])))
    values[0], values[1:] = 1, tables[-1][0, 1]
    stages = []
    for depth in range(len(layers) - 1, 0, -1):
        log_weight = np.log(successes[depth][0]).sum(0)
        weight = np.exp(np.maximum(log_weight - log_weight.max(), -600 / len(layers)))
        values = values * weight
        average = _Average(tables[depth - 1], values)
        stages.append((depth, weight, values, average))
        values = average.mean
    # The first layer's success is the same for every hidden state, and cancels.
    total = values[0]
    outputs = np.minimum(values[1:] / total, 1)

    def pullback(cotangent: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        d_values = np.empty_like(values)
        np.divide(cotangent.T, total, out=d_values[1:])
        d_values[0] = -np.einsum("cr,cr->r", d_values[1:], outputs)
        d_thetas: list = [0.0] * len(layers)
        for depth, weight, weighted, average in reversed(stages):
            d_theta, d_weighted = average.pullback(d_values)
            d_thetas[depth - 1] = d_thetas[depth - 1] + d_theta
            d_thetas[depth] = successes[depth][1] * np.einsum("cr,cr->r", d_weighted, weighted)
            d_values = d_weighted * weight
        d_thetas[-1] = d_thetas[-1] + d_values[1:] * tables[-1][1, 1]
        pieces = []
        for source, d_theta in zip(sources, d_thetas, strict=True):
            pieces += [(source.T @ d_theta.T).ravel(), d_theta.sum(1)]
        return np.concatenate(pieces), d_thetas[0]

    return outputs.T, pullback
