"""The losses of subsets of columns, from `gram`, which is [X y]ᵀ[X y] at norms near 1."""

import numpy as np

from qnn._compiled import compiled

# A ridge just above the rounding of XᵀX. Without it, nearly collinear columns could seem to gain.
RIDGE = 5e-15
# This larger one keeps the guesses at swaps finite among collinear columns. No loss includes it.
GUESS_RIDGE = 1e-10


@compiled
def eliminate(matrix: np.ndarray, count: int) -> np.ndarray:
    """The Gram matrix of the residuals of the other columns, after fitting the first `count`.

    This is Gaussian elimination, in place, on the upper triangle. It passes over a column of which
    rounding has left nothing.
    """
    size = len(matrix)
    for pivot in range(count):
        if matrix[pivot, pivot] > RIDGE / 2:
            for i in range(pivot + 1, size):
                factor = matrix[pivot, i] / matrix[pivot, pivot]
                row, pivot_row = matrix[i, i:], matrix[pivot, i:]
                for j in range(len(row)):
                    row[j] -= factor * pivot_row[j]
    rest = matrix[count:, count:].copy()
    for i in range(len(rest)):
        rest[i:, i] = rest[i, i:]
    return rest


@compiled
def _loss(gram: np.ndarray, bits: np.ndarray) -> float:
    """The least-squares loss of the columns whose bits are set."""
    kept = np.append(np.flatnonzero(bits), len(gram) - 1)
    matrix = np.empty((len(kept), len(kept)))
    for i in range(len(kept)):
        for j in range(i, len(kept)):
            matrix[i, j] = gram[kept[i], kept[j]]
    return max(eliminate(matrix, len(kept) - 1)[0, 0], 0.0)


@compiled
def losses_of(gram: np.ndarray, shots: np.ndarray) -> np.ndarray:
    return np.array([_loss(gram, bits) for bits in shots])


@compiled
def quadratic_model(gram: np.ndarray, n_chosen: int) -> np.ndarray:
    """The Q for which x·Qx changes as the loss does, if x differs from now in one bit or two.

    Now the first `n_chosen` bits are set.
    """
    width = len(gram) - 1
    bits = (np.arange(width) < n_chosen).astype(np.int64)
    turns, now = 1 - 2 * bits, _loss(gram, bits)
    singles, matrix = np.empty(width), np.zeros((width, width))
    for i in range(width):
        bits[i] ^= 1
        singles[i] = _loss(gram, bits) - now
        for j in range(i):
            bits[j] ^= 1
            joint = _loss(gram, bits) - now - singles[i] - singles[j]
            matrix[i, j] = matrix[j, i] = turns[i] * turns[j] * joint / 2
            bits[j] ^= 1
        bits[i] ^= 1
    for i in range(width):
        matrix[i, i] = turns[i] * singles[i] - 2 * matrix[i, :n_chosen].sum()
    return matrix


def swap_losses(
    rows: np.ndarray, columns: np.ndarray, diagonal: np.ndarray, target: np.ndarray
) -> np.ndarray:
    """A guess at what swapping each chosen column for each other one would add to the loss.

    It needs only the Gram matrix's `rows` for the chosen `columns`, its diagonal and its last row.
    """
    inverse = np.linalg.inv(rows[:, columns] + GUESS_RIDGE * np.eye(len(columns)))
    return _swap_table(rows, columns, diagonal, target, inverse @ rows, inverse.diagonal().copy())


@compiled
def _swap_table(
    rows: np.ndarray,
    columns: np.ndarray,
    diagonal: np.ndarray,
    target: np.ndarray,
    fits: np.ndarray,
    precisions: np.ndarray,
) -> np.ndarray:
    """`swap_losses`, from each column's and the target's weights on the chosen ones, `fits`."""
    count = len(diagonal) - 1
    # What the chosen columns leave of each column: its squared norm, and its product with y.
    norms, products = diagonal[:count].copy(), target[:count].copy()
    for i in range(len(columns)):
        for j in range(count):
            norms[j] -= rows[i, j] * fits[i, j]
            products[j] -= rows[i, j] * fits[i, count]
    swaps = np.empty((len(columns), count))
    for i in range(len(columns)):
        weight, own_norm = fits[i, count], 1 / precisions[i]
        for j in range(count):
            product = products[j] + fits[i, j] * weight * own_norm
            norm = max(norms[j], 0.0) + fits[i, j] ** 2 * own_norm + GUESS_RIDGE
            swaps[i, j] = weight**2 * own_norm - product**2 / norm
        for j in columns:
            swaps[i, j] = np.inf
    return swaps
