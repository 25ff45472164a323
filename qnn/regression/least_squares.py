"""A table reduced to XᵀX and Xᵀy, and the QAOA problem of choosing weights on a grid."""

from dataclasses import dataclass

import numpy as np
from joblib import Parallel, delayed

from qnn.qaoa.problem import Problem
from qnn.regression.compensated import add_gram, add_pair
from qnn.regression.scaled_table import EPSILON, ScaledTable

# XᵀX is summed from blocks of rows that stay in the cache, and threads take many blocks at a time.
CELLS_IN_CACHE, FEWEST_ROWS, ROWS_A_TASK = 16_384, 64, 32_768


class LeastSquares(ScaledTable):
    """The whole table's loss, summed in twice the precision of a float.

    Attributes:
        gram: [X y]ᵀ[X y] + α, scaled, as a pair of shape (2, p + 1, p + 1). The row and the
            column of a constant feature are zero.
        resolution: The relative size of a gradient that the table's own rounding could cause.
        noise: The share of each centred column that may be the rounding of its entries.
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
    ) -> None:
        super().__init__(X, y, weights, alpha, fit_intercept)
        n_rows, width = len(self._y), len(self._means)
        gram = np.zeros((2, width, width))
        for part in Parallel(n_jobs, require="sharedmem", return_as="generator")(
            delayed(self._gram_of)(first, min(first + ROWS_A_TASK, n_rows))
            for first in range(0, n_rows, ROWS_A_TASK)
        ):
            add_pair(gram.reshape(2, -1), part.reshape(2, -1))
        add_pair(gram.reshape(2, -1), _as_pair(np.diag(self._ridge).ravel()))
        gram = np.tril(gram) + np.tril(gram, -1).transpose(0, 2, 1)

        norms = self._normalise(gram[0].diagonal())
        self.gram, self.ridged = gram / np.outer(norms, norms), alpha > 0
        means, factors = self._means[:-1], (self._factors / norms)[:-1]
        errors = EPSILON * np.abs(means) * factors
        self.resolution, self.noise = float(errors.max()), 2 * np.sqrt(self._weights.sum()) * errors
        # Centred rows add up to zero, so one of them says nothing new.
        count = n_rows - int(fit_intercept)
        self.wide = count < len(self.varying)
        picked = np.linspace(0, count, min(count, len(self.varying)), False, dtype=int)
        self.rows = (self._X[picked] - means) * factors

    def loss_and_half_gradient(self, scaled: np.ndarray) -> tuple[float, np.ndarray]:
        """The scaled loss and half of its gradient, in plain floats."""
        extended = np.append(scaled, -1.0)
        product = self.gram[0] @ extended
        return float(extended @ product), product[:-1]

    def _gram_of(self, start: int, stop: int) -> np.ndarray:
        width = len(self._means)
        pair, height = np.zeros((2, width, width)), max(CELLS_IN_CACHE // width, FEWEST_ROWS)
        for first in range(start, stop, height):
            add_gram(pair, self._block(slice(first, min(first + height, stop))))
        return pair


def _as_pair(values: np.ndarray) -> np.ndarray:
    return np.stack([values, np.zeros(len(values))])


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
