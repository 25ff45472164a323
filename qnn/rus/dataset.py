"""Training rows, and their standardisation."""

import hashlib
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

# A row's key is this multiple of a projection of it, rounded down: fine enough to tell rows apart,
# and too coarse to see rounding errors.
KEY_RESOLUTION, KEY_RANGE = 2.0**20, 2.0**52
# A column whose range is below this share of its size differs only by rounding, and is constant.
ROUNDING = 4 * np.finfo(float).eps


@dataclass(frozen=True)
class Dataset:
    """Standardised rows with their targets and weights.

    Attributes:
        keys: A hash of each row. Random choices about a row follow from it, and not from the row's
            place, so that a weight of 2 trains exactly as two copies do.
    """

    rows: np.ndarray
    targets: np.ndarray
    weights: np.ndarray
    keys: np.ndarray

    @classmethod
    def of(cls, rows: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> Self:
        # No whole multiples of these sines add up to zero, so rows on a grid differ too.
        projection = rows @ np.sin(np.arange(1, rows.shape[1] + 1))
        keys = np.floor(np.fmod(np.abs(projection + np.e) * KEY_RESOLUTION, KEY_RANGE))
        return cls(rows, targets, weights, keys.astype(np.int64))

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: np.ndarray | slice) -> Dataset:
        return Dataset(self.rows[index], self.targets[index], self.weights[index], self.keys[index])

    def draw(self, n_rows: int, rng: np.random.Generator) -> np.ndarray:
        """Rows drawn by their weight, with replacement."""
        order = np.argsort(self.keys)
        ends = np.cumsum(self.weights[order])
        return self.rows[order[np.searchsorted(ends, ends[-1] * rng.random(n_rows))]]

    def fingerprint(self) -> str:
        digest = hashlib.sha256()
        for array in (self.rows, self.targets, self.weights):
            digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()


class Moments(NamedTuple):
    """Each column's mean and standard deviation, and the weight of the rows that they come from."""

    mean: np.ndarray
    deviation: np.ndarray
    weight: float

    @classmethod
    def of(cls, values: np.ndarray, weights: np.ndarray) -> Self:
        mean, span = np.average(values, axis=0, weights=weights), np.ptp(values, axis=0)
        span = np.where(span > ROUNDING * np.abs(values[0]), span, 0)
        # In units of the range, since squares of the values themselves may overflow.
        unit = np.where(span > 0, span, 1)
        spread = np.average(((values - mean) / unit) ** 2, axis=0, weights=weights) ** 0.5
        return cls(np.where(span > 0, mean, values[0]), spread * span, float(weights.sum()))

    def pooled(self, other: Moments) -> Moments:
        weight = self.weight + other.weight
        share, gap = other.weight / weight, other.mean - self.mean
        within = np.hypot(self.deviation * (1 - share) ** 0.5, other.deviation * share**0.5)
        deviation = np.hypot(within, gap * (share * (1 - share)) ** 0.5)
        return Moments(self.mean + share * gap, deviation, weight)

    @property
    def scale(self) -> np.ndarray:
        """What to divide by. A constant column is left as it is."""
        return np.where(self.deviation > 0, self.deviation, 1)
