"""A regression table's columns, centred and brought to one size."""

import numpy as np

EPSILON = np.finfo(float).eps


class ScaledTable:
    """Σ sᵢ(xᵢ·w + b − yᵢ)² + α‖w‖², with the intercept b taken out by centring.

    Columns are brought to a norm near 1 by powers of two, which round nothing. Weights and losses
    in those units are called *scaled*. This takes two steps, so that no square overflows: `_block`
    gives entries of about 1 at most, and a subclass passes their sums of squares to `_normalise`.

    Attributes:
        units: The weight of each feature that a scaled weight of 1 stands for.
        loss_unit: The sum of squares that a scaled loss of 1 stands for.
        varying: The features that are not constant.
    """

    def __init__(
        self, X: np.ndarray, y: np.ndarray, weights: np.ndarray, alpha: float, fit_intercept: bool
    ) -> None:
        if not weights.all():
            X, y, weights = X[weights > 0], y[weights > 0], weights[weights > 0]
        self._heaviest = weights.max()
        self._X, self._y, self._weights = X, y, weights / self._heaviest
        self._total_weight = self._weights.sum() * self._heaviest
        shares = self._weights / self._weights.sum()
        low, high = np.append(X.min(axis=0), y.min()), np.append(X.max(axis=0), y.max())
        self._means = np.append(shares @ X, shares @ y).clip(low, high) * fit_intercept
        reach = np.maximum(high - self._means, self._means - low)
        varies = reach > 4 * EPSILON * np.abs(self._means)
        ridge = np.append(np.full(X.shape[1], np.sqrt(alpha / self._heaviest)), 0.0)
        self._scales = _power_of_two(np.maximum(reach, ridge))
        self._factors, self._ridge = varies / self._scales, (ridge / self._scales) ** 2

    def intercept(self, coef: np.ndarray) -> float:
        return float(self._means[-1] - self._means[:-1] @ coef)

    def mean_loss(self, scaled: float) -> float:
        """A scaled loss in the target's own units, over the total sample weight."""
        return scaled * self.loss_unit / self._total_weight

    def _block(self, rows: slice) -> np.ndarray:
        """These rows of [X y], centred and weighted. A constant column is zero."""
        block = np.ascontiguousarray(np.column_stack([self._X[rows], self._y[rows]]))
        block -= self._means
        block *= self._factors
        block *= np.sqrt(self._weights[rows, None])
        return block

    def _normalise(self, squares: np.ndarray) -> np.ndarray:
        """Set the units from each column's sum of squares, ridge included. Returns the divisors."""
        norms, scales = _power_of_two(np.sqrt(squares)), self._scales
        self.units = (scales[-1] / scales[:-1]) * (norms[-1] / norms[:-1])
        with np.errstate(over="ignore"):
            self.loss_unit = float(self._heaviest * (scales[-1] * norms[-1]) ** 2)
        self.varying = np.flatnonzero(squares[:-1])
        return norms


def _power_of_two(sizes: np.ndarray) -> np.ndarray:
    """The nearest to each size, and 1 for 0."""
    return np.exp2(np.log2(np.where(sizes > 0, sizes, 1.0)).round().clip(-1000, 1000))
