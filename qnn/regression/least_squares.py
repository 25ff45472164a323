"""A table reduced to XᵀX and Xᵀy, and the QAOA problem of choosing weights on a grid."""

from dataclasses import dataclass

import numpy as np
from joblib import Parallel, delayed

from qnn.qaoa.problem import Problem
from qnn.regression.compensated import add_gram, add_pair

EPSILON = np.finfo(float).eps
# XᵀX is summed from blocks of rows that stay in the cache, and threads take many blocks at a time.
CELLS_IN_CACHE, ROWS_A_TASK = 16_384, 32_768


class LeastSquares:
    """Σ sᵢ(xᵢ·w + b − yᵢ)² + α‖w‖², with the intercept b taken out by centring.

    Columns are brought to a norm near 1 by powers of two, which round nothing. Weights and losses
    in those units are called *scaled*.

    Args:
        precise: Whether to sum XᵀX in twice the precision of a float, which takes much longer.

    Attributes:
        gram: [X y]ᵀ[X y] + α, scaled, as a pair of shape (2, p + 1, p + 1). The row and the
            column of a constant feature are zero.
        units: The weight of each feature that a scaled weight of 1 stands for.
        loss_unit: The sum of squares that a scaled loss of 1 stands for.
        resolution: The relative size of a gradient that the table's own rounding could cause.
        noise: The share of each centred column that may be the rounding of its entries.
        varying: The features that are not constant.
        ridged: Whether α is above 0, which makes the answer unique.
        wide: Whether the rows are too few to fix the weights.
        rows: Scaled rows from all over X, at most one for each feature.
    """

    def __init__(
        self,
        X: np.ndarray,
        y: np.ndarray,
        weights: np.ndarray,
        alpha: float,
        fit_intercept: bool,
        n_jobs: int | None = None,
        precise: bool = True,
    ) -> None:
        if not weights.all():
            X, y, weights = X[weights > 0], y[weights > 0], weights[weights > 0]
        heaviest = weights.max()
        weights = weights / heaviest
        self.total_weight = weights.sum() * heaviest
        shares = weights / weights.sum()
        low, high = np.append(X.min(axis=0), y.min()), np.append(X.max(axis=0), y.max())
        self.means = np.append(shares @ X, shares @ y).clip(low, high) * fit_intercept
        reach = np.maximum(high - self.means, self.means - low)
        varies = reach > 4 * EPSILON * np.abs(self.means)
        ridge = np.append(np.full(X.shape[1], np.sqrt(alpha / heaviest)), 0.0)
        scales = _power_of_two(np.maximum(reach, ridge))

        tasks = (slice(first, first + ROWS_A_TASK) for first in range(0, len(y), ROWS_A_TASK))
        gram = np.zeros((2, len(scales), len(scales)))
        for part in Parallel(n_jobs, require="sharedmem", return_as="generator")(
            delayed(_gram)(X[rows], y[rows], weights[rows], self.means, varies / scales, precise)
            for rows in tasks
        ):
            add_pair(gram.reshape(2, -1), part.reshape(2, -1))
        add_pair(gram.reshape(2, -1), _as_pair(np.diag((ridge / scales) ** 2).ravel()))
        gram = np.tril(gram) + np.tril(gram, -1).transpose(0, 2, 1)

        norms = _power_of_two(np.sqrt(gram[0].diagonal()))
        self.gram = gram / np.outer(norms, norms)
        self.units = (scales[-1] / scales[:-1]) * (norms[-1] / norms[:-1])
        with np.errstate(over="ignore"):
            self.loss_unit = float(heaviest * (scales[-1] * norms[-1]) ** 2)
        errors = EPSILON * (varies * np.abs(self.means) / scales / norms)[:-1]
        self.resolution, self.noise = float(errors.max()), 2 * np.sqrt(weights.sum()) * errors
        self.varying, self.ridged = np.flatnonzero(self.gram[0].diagonal()[:-1]), alpha > 0
        # Centred rows add up to zero, so one of them says nothing new.
        count = len(y) - int(fit_intercept)
        self.wide = count < len(self.varying)
        picked = np.linspace(0, count, min(count, len(self.varying)), False, dtype=int)
        self.rows = (X[picked] - self.means[:-1]) * (varies / scales / norms)[:-1]

    def intercept(self, coef: np.ndarray) -> float:
        return float(self.means[-1] - self.means[:-1] @ coef)

    def mean_loss(self, scaled: float) -> float:
        """A scaled loss in the target's own units, over the total sample weight."""
        return scaled * self.loss_unit / self.total_weight

    def loss_and_half_gradient(self, scaled: np.ndarray) -> tuple[float, np.ndarray]:
        """The scaled loss and half of its gradient, in plain floats."""
        extended = np.append(scaled, -1.0)
        product = self.gram[0] @ extended
        return float(extended @ product), product[:-1]


def _power_of_two(sizes: np.ndarray) -> np.ndarray:
    """The nearest to each size, and 1 for 0."""
    return np.exp2(np.log2(np.where(sizes > 0, sizes, 1.0)).round().clip(-1000, 1000))


def _as_pair(values: np.ndarray) -> np.ndarray:
    return np.stack([values, np.zeros(len(values))])


def _gram(
    X: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray,
    means: np.ndarray,
    factors: np.ndarray,
    precise: bool,
) -> np.ndarray:
    pair = np.zeros((2, len(means), len(means)))
    # BLAS makes its own blocks.
    height = max(CELLS_IN_CACHE // len(means), 64 if precise else 2048)
    for first in range(0, len(y), height):
        rows = slice(first, first + height)
        block = np.ascontiguousarray(np.column_stack([X[rows], y[rows]]))
        block = (block - means) * factors * np.sqrt(weights[rows, None])
        if precise:
            add_gram(pair, block)
        else:
            pair[0] += block.T @ block
    return pair


@dataclass(frozen=True)
class Grid:
    """The values that m numbers may take.

    Attributes:
        values: Shape (m, k): what each of a number's k qubits adds to it when set.
        one_hot: Whether exactly one is set (levels), or any may be (a precision vector).
    """

    values: np.ndarray
    one_hot: bool

    @property
    def n_qubits(self) -> int:
        """The qubits of one number."""
        return self.values.shape[1]

    def problem(self, curvature: np.ndarray, derivatives: np.ndarray) -> Problem:
        """Minimise c·curvature·c + 2·derivatives·c over the grid's points c."""
        values, size = self.values, self.values.size
        matrix = (curvature[:, None, :, None] * np.multiply.outer(values, values)).reshape(size, -1)
        matrix.ravel()[:: size + 1] += (2 * derivatives[:, None] * values).ravel()
        return Problem.from_arrays(matrix, values.shape[1] if self.one_hot else None)

    def points(self, levels: np.ndarray) -> np.ndarray:
        """The numbers that each sample stands for, of shape (shots, m)."""
        if self.one_hot:
            return self.values[np.arange(len(self.values)), levels]
        return np.vecdot(levels.reshape(len(levels), *self.values.shape), self.values)


def costs(points: np.ndarray, curvature: np.ndarray, derivatives: np.ndarray) -> np.ndarray:
    """What `Grid.problem` minimises, at each point."""
    return np.vecdot(points @ curvature + 2 * derivatives, points)
