"""The one contract between qnn's computations and the frameworks that differentiate them."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

# From the cotangent of a result to the gradient in x: the vector-Jacobian product.
Pullback = Callable[[np.ndarray], np.ndarray]
# With up to this many results, a pullback for each is an affordable way to the Jacobian.
FEW_RESULTS = 8


class Function(ABC):
    """A function of an array x, computed on NumPy's float64, that knows its first derivative.

    Attributes:
        shape: The shape of the result.
        takes_batches: Whether x and the constants may have further leading axes, which the result
            then has too. Mapping over them is then one call, and so one job on a device.
    """

    shape: tuple[int, ...]
    takes_batches = False

    @abstractmethod
    def value(self, x: np.ndarray, *constants: np.ndarray) -> np.ndarray:
        """The result alone."""

    @abstractmethod
    def value_and_pullback(
        self, x: np.ndarray, *constants: np.ndarray
    ) -> tuple[np.ndarray, Pullback]:
        """The result and its pullback, which may be called many times. x is one-dimensional,
        unless the pullback is a `Jacobian`."""

    def reference(self, x: Any) -> Any:
        """The result in the operations of x's own framework, for derivatives past the first."""
        raise NotImplementedError(
            "Parameter-shift here gives first derivatives only. For second derivatives use "
            "diff_method='backprop' on a simulator, or max_diff=2 in your own QNode."
        )

    @property
    def has_reference(self) -> bool:
        return type(self).reference is not Function.reference

    @property
    def has_cheap_jacobian(self) -> bool:
        """Whether the whole Jacobian costs little more than one pullback."""
        return math.prod(self.shape) <= FEW_RESULTS

    def jacobian(self, pullback: Pullback) -> np.ndarray:
        """The derivative of each result in the last axis of x: shape (*results, x.shape[-1])."""
        if isinstance(pullback, Jacobian):
            return pullback.derivatives
        rows = [pullback(unit.reshape(self.shape)) for unit in np.eye(math.prod(self.shape))]
        return np.reshape(rows, (*self.shape, -1))


@dataclass(frozen=True)
class Jacobian:
    """A pullback whose derivatives are already known, as after a device has run the shifts.

    Attributes:
        derivatives: Shape (*batch, results, n).
        shared: Whether the results share their x, of shape (*batch, 1, n). Otherwise x has the
            shape of `derivatives`, and each result depends on its own row.
    """

    derivatives: np.ndarray
    shared: bool

    def __call__(self, cotangent: np.ndarray) -> np.ndarray:
        each = cotangent[..., None] * self.derivatives
        return each.sum(axis=-2, keepdims=True) if self.shared else each
