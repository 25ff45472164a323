"""Values that a device measured together with their derivatives, as a differentiable function."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pennylane as qml

from qnn import _arrays, _frameworks
from qnn._frameworks import Jacobian

Measure = Callable[[np.ndarray, bool], np.ndarray]


def measured(measure: Measure, theta: Any, width: int, settings: Any = None) -> Any:
    """Values from a device, differentiable once through the angles that they depend on.

    Args:
        measure: Takes settings of shape (circuits, k), and whether derivatives are wanted.
            Returns values of shape (circuits, width, 1), or values and then their derivatives,
            of shape (circuits, width, 1 + n).
        theta: The angles that the derivatives are taken in, of shape (*batch, n). With `settings`
            each value has its own, in shape (*batch, width, n).
        width: The number of values that each circuit gives.
        settings: What chooses the circuits, if `theta` does not: shape (*batch, k). It carries no
            gradient.

    Returns:
        Shape (*batch, width), in the framework and precision of `theta`.
    """
    arrays = [theta[..., None, :]] if settings is None else [theta, settings]
    return _frameworks.call(_Measured(measure, (*arrays[0].shape[:-2], width)), *arrays)


def differentiable_once(values: Any, sources: list[Any]) -> Any:
    """`values` unchanged, with a first derivative and a refusal of the second in `sources`."""

    def identity(numbers: np.ndarray, gradient: bool) -> np.ndarray:
        return np.stack([numbers, np.ones_like(numbers)] if gradient else [numbers], axis=-1)

    if not _arrays.is_traced(values):
        return values
    # PennyLane hides its results from an outer derivative, so tie them to the sources again.
    traced = filter(_arrays.is_traced, sources)
    values = values + sum(0 * qml.math.real(each.sum()) for each in traced)
    return measured(identity, values[..., None], 1)[..., 0]


class _Measured(_frameworks.Function):
    takes_batches = True
    has_cheap_jacobian = True

    def __init__(self, measure: Measure, shape: tuple[int, ...]) -> None:
        self._measure, self.shape = measure, shape

    def value(self, theta: np.ndarray, *constants: np.ndarray) -> np.ndarray:
        return self._table(theta, constants, gradient=False)[..., 0]

    def value_and_pullback(
        self, theta: np.ndarray, *constants: np.ndarray
    ) -> tuple[np.ndarray, Jacobian]:
        table = self._table(theta, constants, gradient=True)
        return table[..., 0], Jacobian(table[..., 1:], shared=theta.shape[-2] == 1)

    def _table(self, theta: np.ndarray, constants: tuple, gradient: bool) -> np.ndarray:
        settings = constants[0] if constants else theta[..., 0, :]
        table = self._measure(settings.reshape(-1, settings.shape[-1]), gradient)
        return table.reshape(*settings.shape[:-1], *table.shape[1:])
