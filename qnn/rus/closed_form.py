"""The neuron's probabilities as formulas, for arrays of any framework."""

import math
from typing import Any

import numpy as np
import pennylane as qml

from qnn import _arrays, _checks
from qnn._compiled import compiled, inlined

MAX_ORDER = 10
# The activation rises from 0 at θ = 0, through 1/2 at the threshold, to 1 at the peak.
THRESHOLD, PEAK = math.pi / 4, math.pi / 2


def checked_order(order: Any) -> int:
    if _checks.integer("order", order) > MAX_ORDER:
        raise ValueError(
            f"order must be at most {MAX_ORDER}, since each order doubles the circuit; got {order}."
        )
    return int(order)


def floor(values: Any) -> float:
    """What to add before a logarithm: far below rounding, yet its square does not underflow."""
    return 1e-140 if values.dtype.itemsize == 8 else 1e-18


def clipped(theta: Any, xp: Any = qml.math) -> Any:
    """θ held to [0, π/2], where the activation only rises. It is flat at both ends."""
    return xp.clip(theta, 0.0, PEAK)


def log_odds(tangent: Any, order: int, xp: Any = qml.math) -> Any:
    """log(q / (1 − q)) from tan θ. `xp` is the array module."""
    return xp.log(tangent * tangent + floor(tangent)) * 2**order


def activation(theta: Any, order: int = 1) -> Any:
    """The probability that a neuron outputs 1, given that it succeeds.

    With N = 2^order, q(θ) = sin^2N θ / (sin^2N θ + cos^2N θ). It has period π, crosses 1/2 at
    θ = π/4 with slope N, and does not depend on the number of tries (Cao, Guerreschi and
    Aspuru-Guzik, arXiv:1711.11240).

    Args:
        theta: Angles w·x + b of any shape: numbers, or NumPy, autograd, torch or jax arrays.
        order: From 1 to 10.

    Returns:
        An array of the shape, framework and precision of `theta`, differentiable to any order.

    Example:
        >>> round(float(qnn.activation(1.05, order=2)), 6)
        0.988414
    """
    tangent = qml.math.tan(_arrays.floating(theta))
    return _arrays.sigmoid(log_odds(tangent, checked_order(order)))


@inlined
def _folded(theta: float) -> tuple[float, bool]:
    """θ less the nearest multiple of π/2, and whether that is an odd one, where q peaks."""
    multiple = np.rint(theta / PEAK)
    rest = theta - multiple * PEAK
    # Rounding leaves nothing of an enormous angle's phase.
    return 0.0 if abs(rest) > 1 else rest, multiple != 2 * np.floor(multiple / 2)


@inlined
def _small_tangent(x: float) -> float:
    """tan x for |x| ≤ π/4, to rounding: eight terms of Lambert's continued fraction.

    Unlike a library's tangent, it is vectorised with the loop around it.
    """
    square = x * x
    numerator = 2027025 - square * (270270 - square * (6930 - square * 36))
    denominator = 2027025 - square * (945945 - square * (51975 - square * (630 - square)))
    return x * numerator / denominator


@inlined
def _activation_and_derivative(theta: float, order: int, bound: int) -> tuple[float, float]:
    """`bound` is a constant of at least `order`. Only a loop of constant length is vectorised."""
    rest, near_peak = _folded(theta)
    # t is the smaller of tan θ and cot θ, so that no power of it overflows.
    t = _small_tangent(-rest if near_peak else rest)
    odds, derivative = t * t, t * (1 + t * t)
    # Each order squares the odds t^(2N), which `derivative` follows as t^(2N − 1)·(1 + t²).
    for level in range(bound):
        if level < order:
            odds, derivative = odds * odds, derivative * odds * 2
    likelier = 1 / (1 + odds)
    return likelier if near_peak else odds * likelier, 2 * derivative * likelier * likelier


@compiled(fastmath={"contract", "arcp"})
def activation_and_derivative(theta: np.ndarray, order: int) -> tuple[np.ndarray, np.ndarray]:
    """q and dq/dθ at flat angles: the inner loop of a wide layer's training."""
    q, derivative = np.empty_like(theta), np.empty_like(theta)
    if order == 1:
        for i in range(len(theta)):
            q[i], derivative[i] = _activation_and_derivative(theta[i], 1, 1)
    else:
        for i in range(len(theta)):
            q[i], derivative[i] = _activation_and_derivative(theta[i], order, MAX_ORDER)
    return q, derivative


def next_order(q0: Any, q1: Any, inner_success: Any, tries: int) -> tuple[Any, Any, Any]:
    """The output probabilities one order up, and the factor by which success exceeds a.

    a = `inner_success` is the chance that both inner blocks succeed. This is plain arithmetic,
    so that numba compiles it too.
    """
    passes = q0 * q0 + q1 * q1
    gain = passes
    for _ in range(tries - 1):
        gain = passes + gain * inner_success * (1 - passes)
    return q0 * q0 / passes, q1 * q1 / passes, gain


def log_pair(theta: Any, order: int, tries: float) -> Any:
    """log P(success, output = 0 and 1), on a new last axis. Finite at every angle and order."""
    odds = log_odds(qml.math.tan(theta), order)
    signed = qml.math.stack([-odds, odds], axis=-1)
    result = -qml.math.logaddexp(0 * signed, -signed)
    if math.isinf(tries):
        return result
    q0, q1, log_success = qml.math.cos(theta) ** 2, qml.math.sin(theta) ** 2, 0 * theta
    for _ in range(order):
        q0, q1, gain = next_order(q0, q1, qml.math.exp(2 * log_success), int(tries))
        log_success = 2 * log_success + qml.math.log(gain)
    return result + log_success[..., None]
