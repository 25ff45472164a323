"""Which wires hold which variable, and the conversions between bits and levels."""

import math

import numpy as np
from numba import njit

Groups = tuple[tuple[int, ...], ...]


class Encoding:
    """The one-hot `groups` in their order, then every other wire as a free bit.

    Attributes:
        sizes: The number of levels of each variable.
        wires: For each level of each variable in turn, the wire that it sets. Level 0 of a free
            bit sets none, which is written as `n_qubits`.
        in_order: Whether `wires` is simply 0 to n_qubits − 1.
        starts: Where each variable begins in `wires`.
        owners: The variable of each wire.
        shares: How often each wire is set, among valid states.
    """

    def __init__(self, n_qubits: int, groups: Groups) -> None:
        self.n_qubits = n_qubits
        self.groups = groups
        self.free = sorted(set(range(n_qubits)).difference(*groups))
        variables = [*groups, *((n_qubits, wire) for wire in self.free)]
        self.sizes = tuple(map(len, variables))
        self.n_states = math.prod(self.sizes)
        self.wires = np.concatenate(variables)
        self.in_order = np.array_equal(self.wires, np.arange(n_qubits))
        self.starts = np.cumsum((0, *self.sizes[:-1]))
        self._sizes = np.array(self.sizes)
        owners = np.empty(n_qubits + 1, dtype=np.int64)
        owners[self.wires] = np.repeat(np.arange(len(variables)), self.sizes)
        self.owners = owners[:-1]
        self.shares = 1 / self._sizes[self.owners]

    def bits(self, levels: np.ndarray) -> np.ndarray:
        """Levels of shape (..., n_variables) as bits of shape (..., n_qubits)."""
        bits = np.zeros((*levels.shape[:-1], self.n_qubits + 1))
        np.put_along_axis(bits, self.wires[self.starts + levels], 1.0, axis=-1)
        return bits[..., :-1]

    def levels(self, bits: np.ndarray) -> np.ndarray:
        """The inverse of `bits`, for valid rows."""
        columns = [bits[..., list(group)].argmax(axis=-1) for group in self.groups]
        return np.stack(columns + [bits[..., wire] for wire in self.free], axis=-1).astype(np.int64)

    def valid(self, bits: np.ndarray) -> np.ndarray:
        """Whether each row has exactly one bit set in every group."""
        valid = np.ones(bits.shape[:-1], dtype=bool)
        for group in self.groups:
            valid &= bits[..., list(group)].sum(axis=-1) == 1
        return valid

    def unravel(self, indices: np.ndarray) -> np.ndarray:
        """The levels of the valid states with these numbers; the last variable runs fastest."""
        return indices[..., None] // (self.n_states // self._sizes.cumprod()) % self._sizes


@njit(cache=True, nogil=True)
def moments(matrix: np.ndarray, owners: np.ndarray, shares: np.ndarray) -> tuple[float, float]:
    """The mean and standard deviation of x·Qx for independent, uniform variables.

    The variance is the sum of each variable's and each pair's own, as in an analysis of variance.
    Terms are centred before they are squared, so that a large constant costs no digits.
    """
    n_wires, n_variables = len(matrix), owners.max() + 1
    unit = np.abs(matrix).max()
    if unit == 0:
        return 0.0, 0.0
    # pulls[i, v] is the mean coupling of wire i to variable v, and means[u, v] its mean over u.
    pulls = np.zeros((n_wires, n_variables))
    means = np.zeros((n_variables, n_variables))
    # The share of a variable's states that set no wire: a half for a free bit.
    unset = np.ones(n_variables)
    fields, field_means = np.empty(n_wires), np.zeros(n_variables)
    mean = 0.0
    for i in range(n_wires):
        for j in range(n_wires):
            if owners[i] != owners[j]:
                pulls[i, owners[j]] += shares[j] * matrix[i, j] / unit
        for v in range(n_variables):
            means[owners[i], v] += shares[i] * pulls[i, v]
        fields[i] = matrix[i, i] / unit + 2 * pulls[i].sum()
        field_means[owners[i]] += shares[i] * fields[i]
        mean += shares[i] * (matrix[i, i] / unit + pulls[i].sum())
        unset[owners[i]] -= shares[i]
    unset = np.where(unset > 0.25, 0.5, 0.0)
    variance = (unset * field_means**2).sum()
    for u in range(n_variables):
        variance += 2 * unset[u] * (unset * means[u] ** 2).sum()
    for i in range(n_wires):
        u = owners[i]
        variance += shares[i] * (fields[i] - field_means[u]) ** 2
        for v in range(n_variables):
            variance += 4 * shares[i] * unset[v] * (pulls[i, v] - means[u, v]) ** 2
        for j in range(n_wires):
            v = owners[j]
            if u != v:
                centred = matrix[i, j] / unit - pulls[i, v] - pulls[j, u] + means[u, v]
                variance += 2 * shares[i] * shares[j] * centred**2
    # What rounding leaves of a constant cost is no spread.
    return mean * unit, (math.sqrt(variance) * unit if variance > 1e-28 else 0.0)
