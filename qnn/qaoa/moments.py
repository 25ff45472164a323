"""The mean and standard deviation of a cost over its valid states, which set its scale."""

import math
from functools import lru_cache

import numpy as np

from qnn._compiled import compiled
from qnn.qaoa.encoding import Encoding
from qnn.qaoa.polynomial import Polynomial

# Above degree 2, the most states that are listed. Draws stand in for more, to about 2%.
_MOST_LISTED = 2**20
_BATCHES, _DRAWS_A_BATCH = 16, 128
# A deviation below this share of the largest coefficient is what rounding leaves of a constant.
_ROUNDING = 1e-14


def moments(cost: Polynomial, encoding: Encoding) -> tuple[float, float]:
    """The mean without `cost.offset`, and the standard deviation, of uniform valid states."""
    if cost.higher:
        return _from_values(cost, encoding)
    matrix = cost.matrix
    if isinstance(matrix, np.ndarray):
        rows = (*_dense_pattern(len(matrix)), matrix.flatten())
    else:
        rows = (matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32), matrix.data)
    blocks = (encoding.owners, encoding.members, encoding.bounds, encoding.weights)
    return _quadratic(*rows, *blocks)


def _from_values(cost: Polynomial, encoding: Encoding) -> tuple[float, float]:
    unit = cost.largest_coefficient()
    if encoding.n_states <= _MOST_LISTED:
        values = cost.table(encoding, unit)
    else:
        # A fixed seed, since a problem's scale must not vary.
        rng = np.random.default_rng(0)
        batches = (encoding.bits(encoding.uniform(_DRAWS_A_BATCH, rng)) for _ in range(_BATCHES))
        values = np.concatenate([cost.values(bits) / unit for bits in batches])
    deviation = float(values.std())
    return float(values.mean()) * unit, deviation * unit if deviation > _ROUNDING else 0.0


@lru_cache(maxsize=32)
def _dense_pattern(width: int) -> tuple[np.ndarray, np.ndarray]:
    """The row pointers and column indices under which a full matrix is a sparse one."""
    return np.arange(width + 1) * width, np.tile(np.arange(width, dtype=np.int32), width)


@compiled
def _quadratic(
    pointers: np.ndarray,
    columns: np.ndarray,
    entries: np.ndarray,
    owners: np.ndarray,
    members: np.ndarray,
    bounds: np.ndarray,
    weights: np.ndarray,
) -> tuple[float, float]:
    """The moments of x·Qx in closed form, for a symmetric Q in compressed rows.

    As in an analysis of variance, the cost splits into uncorrelated parts: each block's fields,
    the couplings inside it, and those between two blocks. Each part is centred before it is
    squared, so that a large constant costs no digits.
    """
    n_wires, n_blocks = len(owners), len(weights)
    unit = 0.0
    for entry in entries:
        unit = max(unit, abs(entry))
    if unit == 0:
        return 0.0, 0.0
    # A group's bits have the covariance spread·(1 − centring·ones). A free bit is not centred.
    share, spread, centring = np.empty(n_blocks), np.full(n_blocks, 0.25), np.zeros(n_blocks)
    for u in range(n_blocks):
        n, k = bounds[u + 1] - bounds[u], weights[u]
        share[u] = k / n
        if k != 0.5:
            spread[u], centring[u] = k * (n - k) / max(n * (n - 1), 1), 1 / n
    row, column_sums, fields = np.zeros(n_wires), np.zeros(n_wires), np.zeros(n_wires)
    totals = np.zeros(n_blocks)
    coupled, last_seen_from = np.empty(n_blocks, np.int64), np.full(n_blocks, -1)
    mean = variance = 0.0
    for u in range(n_blocks):
        n, k, n_coupled = bounds[u + 1] - bounds[u], weights[u], 0
        for a in range(bounds[u], bounds[u + 1]):
            for place in range(pointers[members[a]], pointers[members[a] + 1]):
                j, v = columns[place], owners[columns[place]]
                if j == members[a] or entries[place] == 0 or (v == u and k < 2):
                    continue
                if last_seen_from[v] != u:
                    last_seen_from[v], coupled[n_coupled] = u, v
                    n_coupled += 1
                column_sums[j] += entries[place] / unit
                totals[v] += entries[place] / unit

        field_sum = 0.0
        for a in range(bounds[u], bounds[u + 1]):
            i = members[a]
            for place in range(pointers[i], pointers[i + 1]):
                row[columns[place]] = entries[place] / unit
            fields[i], row[i] = row[i], 0.0
            mean += share[u] * fields[i]
            for v in coupled[:n_coupled]:
                row_sum = squares = 0.0
                for b in range(bounds[v], bounds[v + 1]):
                    row_sum += row[members[b]]
                if v != u:
                    mean += share[u] * share[v] * row_sum
                    fields[i] += 2 * share[v] * row_sum
                    shift = centring[v] * (row_sum - centring[u] * totals[v])
                    for b in range(bounds[v], bounds[v + 1]):
                        j = members[b]
                        squares += (row[j] - shift - centring[u] * column_sums[j]) ** 2
                    variance += 2 * spread[u] * spread[v] * squares
                    continue
                # Inside a group, Qᵢⱼ is a constant, plus rᵢ + rⱼ, which act as fields, plus a rest.
                both_set = k * (k - 1) / (n * (n - 1))
                mean += both_set * row_sum
                if n > 2:
                    fields[i] += 2 * (k - 1) * (row_sum - totals[u] / n) / (n - 2)
                if n > 3:
                    for b in range(bounds[u], bounds[u + 1]):
                        j = members[b]
                        additive = (row_sum + column_sums[j] - totals[u] / (n - 1)) / (n - 2)
                        squares += (row[j] - additive) ** 2 if j != i else 0.0
                    both_unset = (n - k) * (n - k - 1) / ((n - 2) * (n - 3))
                    variance += 2 * both_set * both_unset * squares
            field_sum += fields[i]
            for place in range(pointers[i], pointers[i + 1]):
                row[columns[place]] = 0.0

        for a in range(bounds[u], bounds[u + 1]):
            variance += spread[u] * (fields[members[a]] - centring[u] * field_sum) ** 2
        for v in coupled[:n_coupled]:
            totals[v] = 0.0
            for b in range(bounds[v], bounds[v + 1]):
                column_sums[members[b]] = 0.0
    deviation = math.sqrt(variance)
    return mean * unit, deviation * unit if deviation > _ROUNDING else 0.0
