"""A `Function` as one autograd operation."""

from collections.abc import Callable, Sequence
from typing import Any

import autograd
import numpy as np
from autograd.extend import defjvp, defjvp_argnums, defvjp, defvjp_argnums, primitive
from autograd.tracer import getval, isbox

from qnn._frameworks.function import Function, Pullback


def call(function: Function, x: Any, *constants: Any) -> Any:
    # Copies, since the pullback may be called after the user has changed an array in place.
    numbers = [np.array(getval(each), dtype=float) for each in (x, *constants)]
    if not isbox(x):
        return function.value(*numbers).astype(x.dtype, copy=False)
    value, pullback = function.value_and_pullback(*numbers)
    return _attach(x, value.astype(x.dtype, copy=False), function, pullback)


def stack(values: Sequence[Any]) -> Any:
    return _stack(*values)


@primitive
def _stack(*values: Any) -> np.ndarray:
    """As `autograd.numpy.array`, which takes milliseconds for the angles of a few hundred gates."""
    return np.array(values, dtype=float)


def _stack_tangents(places: Sequence[int], tangents: Any, stacked: Any, *_: Any) -> Any:
    given = dict(zip(places, tangents, strict=True))
    still = np.zeros(stacked.shape[1:])
    return _stack(*(given.get(place, still) for place in range(len(stacked))))


@primitive
def _attach(x: np.ndarray, value: np.ndarray, function: Function, pullback: Pullback) -> Any:
    """`value`, marked as depending on `x`."""
    return value


@primitive
def _gradient(x: np.ndarray, cotangent: Any, function: Function, pullback: Pullback) -> Any:
    return pullback(np.asarray(cotangent, dtype=float)).astype(x.dtype, copy=False)


@primitive
def _jacobian(x: np.ndarray, function: Function, pullback: Pullback) -> np.ndarray:
    return function.jacobian(pullback).astype(x.dtype, copy=False)


def _push_forward(x: Any, tangent: Any, function: Function, pullback: Pullback) -> Any:
    if function.has_reference:
        # autograd has no forward rule for some of PennyLane's operations, such as a cast, so this
        # transposes the backward pass.
        pull_back, result = autograd.make_vjp(function.reference)(x)
        return autograd.make_vjp(pull_back)(np.zeros_like(getval(result)))[0](tangent)
    return (_jacobian(x, function, pullback) * tangent).sum(-1)


# Each rule below returns a function, so that a second derivative is computed, or refused, only
# if it is really pulled back. Taking a first derivative inside another trace does not do that.
def _gradient_in_x(_: Any, x: Any, cotangent: Any, function: Function, __: Any) -> Callable:
    def gradient(point: Any) -> Any:
        return autograd.make_vjp(function.reference)(point)[0](cotangent)

    return lambda outer: autograd.make_vjp(gradient)(x)[0](outer)


def _gradient_in_cotangent(_: Any, x: Any, __: Any, function: Function, pullback: Any) -> Callable:
    # The gradient is linear in the cotangent, and its transpose is forward mode.
    return lambda outer: _push_forward(x, outer, function, pullback)


defvjp_argnums(_stack, lambda places, *_: lambda cotangent: [cotangent[each] for each in places])
defjvp_argnums(_stack, _stack_tangents)
defvjp(_attach, lambda _, x, __, *rest: lambda cotangent: _gradient(x, cotangent, *rest))
defjvp(_attach, lambda tangent, _, x, __, *rest: _push_forward(x, tangent, *rest))
defvjp(_gradient, _gradient_in_x, _gradient_in_cotangent)
# Only a function with no reference gets here, so this is the refusal.
defvjp(_jacobian, lambda _, x, function, __: lambda outer: function.reference(x))
