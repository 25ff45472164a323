"""Adam (Kingma and Ba, arXiv:1412.6980), with its state left to the caller so it can be saved."""

import math
from typing import Any, NamedTuple

import numpy as np

# Keeps the step finite for a parameter whose gradient has always been zero.
_EPSILON = 1e-8


class Adam(NamedTuple):
    """The optimiser's constants.

    Attributes:
        momentum: β₁, the share of the gradient's running mean that each step keeps.
        variance_momentum: β₂, the same for its running square.
        shared_variance: Whether all parameters share one variance, which keeps a noisy
            gradient's direction.
    """

    momentum: float
    variance_momentum: float
    shared_variance: bool = False

    def step(self, gradient: np.ndarray, mean: Any, variance: Any, count: int) -> tuple[Any, ...]:
        """The direction to move against, and the new mean and variance. `count` starts at 1."""
        square = np.mean(gradient**2) if self.shared_variance else gradient**2
        direction, mean, variance = update(
            gradient, square, mean, variance, self.momentum, self.variance_momentum
        )
        return self.unbias(count) * direction, mean, variance

    def unbias(self, count: int) -> float:
        """The factor on a direction: both averages start at zero, and are too small at first."""
        return math.sqrt(1 - self.variance_momentum**count) / (1 - self.momentum**count)


def update(
    gradient: Any, square: Any, mean: Any, variance: Any, momentum: float, variance_momentum: float
) -> tuple[Any, Any, Any]:
    """`Adam.step` before `unbias`. This is plain arithmetic, so that numba compiles it too."""
    mean = momentum * mean + (1 - momentum) * gradient
    variance = variance_momentum * variance + (1 - variance_momentum) * square
    return mean / (np.sqrt(variance) + _EPSILON), mean, variance
