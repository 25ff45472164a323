"""Give autograd, torch and jax the slopes that a device measured."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any, NoReturn

import numpy as np
import pennylane as qml
from autograd.extend import defjvp, defvjp, primitive
from autograd.tracer import getval, isbox

from qnn.simulator.autodiff import is_traced

Measure = Callable[[np.ndarray, bool], np.ndarray]


def refuse_second_derivative(*_: Any) -> NoReturn:
    raise NotImplementedError(
        "Parameter-shift here gives first derivatives only. For second derivatives use "
        "diff_method='backprop' on a simulator, or max_diff=2 in your own QNode."
    )


def measured(measure: Measure, settings: Any, theta: Any, width: int) -> Any:
    """Values from a device, differentiable once through the angles that they depend on.

    Args:
        measure: Takes settings (circuits, k) and whether slopes are wanted. Returns
            (circuits, width, 1) values, or (circuits, width, 1 + n) values and slopes.
        settings: Shape (*batch, k). They choose the circuits, and carry no gradient.
        theta: Shape (*batch, width or 1, n): the angles that the slopes are taken in.
        width: Values a circuit.

    Returns:
        Shape (*batch, width), in the framework and precision of `theta`.
    """
    run = partial(_run, measure)
    interface = qml.math.get_interface(theta)
    if interface in ("torch", "jax"):
        return import_module(f"qnn.devices.autodiff_{interface}").measured(
            run, settings, theta, width
        )
    table = run(np.asarray(getval(settings)), isbox(theta)).astype(theta.dtype)
    return _attach(theta, table) if isbox(theta) else table[..., 0]


def once(values: Any, sources: list[Any]) -> Any:
    """`values` unchanged, with a first derivative and a refusal of the second in `sources`."""

    def unit_slopes(numbers: np.ndarray, gradient: bool) -> np.ndarray:
        return np.stack([numbers, np.ones_like(numbers)][: 1 + gradient], axis=-1)

    if not is_traced(values):
        return values
    # PennyLane hides its results from an outer derivative, so tie them to the sources again.
    values = values + sum(0 * qml.math.real(each.sum()) for each in sources if is_traced(each))
    return measured(unit_slopes, values[..., None], values[..., None, None], 1)[..., 0]


def _run(measure: Measure, settings: np.ndarray, gradient: bool) -> np.ndarray:
    table = measure(settings.reshape(-1, settings.shape[-1]).astype(float), gradient)
    return table.reshape(*settings.shape[:-1], *table.shape[1:])


@primitive
def _attach(theta: np.ndarray, table: np.ndarray) -> np.ndarray:
    return table[..., 0]


@primitive
def final(value: np.ndarray, *sources: Any) -> np.ndarray:
    """`value`, marked as depending on `sources` in a way that autograd must not take for zero."""
    return value


def _pull_back(_: Any, theta: Any, table: np.ndarray) -> Callable[[Any], Any]:
    def pull(cotangent: Any) -> Any:
        each = cotangent[..., None] * final(table[..., 1:], theta)
        return each.sum(axis=-2, keepdims=True) if theta.shape[-2] == 1 else each

    return pull


defvjp(_attach, _pull_back)
defjvp(_attach, lambda step, _, theta, table: (final(table[..., 1:], theta) * step).sum(-1))
# Refused only if the derivative is really pulled back, which a first derivative never does.
defvjp(final, *[lambda *_: refuse_second_derivative] * 4)
