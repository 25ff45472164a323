"""The parameter-shift rule for a whole neuron, and the built-in simulator's use of it."""

import math
from functools import cache

import numpy as np
import pennylane as qml
from scipy.linalg import block_diag

from qnn._compiled import compiled, inlined
from qnn.rus import closed_form

# Near θ = π/4 the sum cancels to 2^(1 − 2^order); at order 5 its error reaches 1e-6.
MAX_SHIFT_ORDER = 4
MAX_FREQUENCIES = 4096
# Below this a probability's derivative drowns in the rounding of the shifted sum.
RARE = 1e-6
# Angles taken at a time, so that their work arrays stay in the fastest cache.
BLOCK = 512
# Keeps 1 / sin 2θ finite where θ is a multiple of π/2.
LEAST_SQUARED_SINE = 1e-24

_next_order = inlined(closed_form.next_order)


def frequencies(order: int, tries: float) -> int:
    """R: a neuron's joint probabilities are trigonometric polynomials of this degree in 2θ."""
    return (2 if math.isinf(tries) else 2 * int(tries)) ** order


@cache
def rule(n_frequencies: int) -> tuple[np.ndarray, np.ndarray]:
    """Shifts, and two rows of weights: Σ weight · f(θ + shift) is f(θ), then df/dθ.

    With R = 0 there is only the value.
    """
    if not n_frequencies:
        return np.zeros(1), np.ones((1, 1))
    in_theta = tuple(range(2, 2 * n_frequencies + 1, 2))
    coefficients, shifts = qml.gradients.generate_shift_rule(in_theta).T
    return np.append(0.0, shifts), block_diag(1.0, coefficients)


@compiled(fastmath={"contract", "arcp"})
def weighted_pairs(
    tangent: np.ndarray, shifts: np.ndarray, weights: np.ndarray, order: int, tries: int
) -> np.ndarray:
    """Σ_m weights[r, m] · f(θ + shifts[m]), of shape (rows of weights, 2, angles).

    It takes tan θ, which NumPy computes several times faster than a sine and a cosine.
    """
    sums = np.zeros((len(weights), 2, len(tangent)))
    work = np.empty((5, BLOCK))
    cos, sin, q0, q1, success = work[0], work[1], work[2], work[3], work[4]
    for start in range(0, len(tangent), BLOCK):
        some = tangent[start : start + BLOCK]
        size = len(some)
        for i in range(size):
            cos[i] = 1 / math.sqrt(1 + some[i] * some[i])
            sin[i] = some[i] * cos[i]
        for m in range(len(shifts)):
            shift_cos, shift_sin = math.cos(shifts[m]), math.sin(shifts[m])
            for i in range(size):
                q0[i] = (cos[i] * shift_cos - sin[i] * shift_sin) ** 2
                q1[i] = (sin[i] * shift_cos + cos[i] * shift_sin) ** 2
                success[i] = 1.0
            for _ in range(order):
                # With a constant number of tries the loop is vectorised.
                if tries == 1:
                    for i in range(size):
                        q0[i], q1[i], gain = _next_order(q0[i], q1[i], 0.0, 1)
                        success[i] *= success[i] * gain
                else:
                    for i in range(size):
                        inner = success[i] * success[i]
                        q0[i], q1[i], gain = _next_order(q0[i], q1[i], inner, tries)
                        success[i] = inner * gain
            for r in range(len(weights)):
                weight, zeros, ones = weights[r, m], sums[r, 0, start:], sums[r, 1, start:]
                if weight:
                    for i in range(size):
                        zeros[i] += weight * success[i] * q0[i]
                        ones[i] += weight * success[i] * q1[i]
    return sums


@compiled
def mend_rare_derivatives(table: np.ndarray, tangent: np.ndarray, order: int) -> None:
    """Take a rare output's derivative from the common one's, in place, by f₁/f₀ = tan^2N θ.

    Postselection on later neurons can make a rare hidden bit decisive, and would magnify the
    rounding in its derivative without bound.
    """
    for i in range(len(tangent)):
        if min(table[0, 0, i], table[0, 1, i]) < RARE:
            rare = int(table[0, 1, i] < table[0, 0, i])
            sine = 2 * tangent[i] / (1 + tangent[i] * tangent[i])
            # The derivative of log(f₁/f₀) is 4N / sin 2θ.
            odds_rate = 4 * 2**order * sine / (sine * sine + LEAST_SQUARED_SINE)
            if not rare:
                odds_rate = -odds_rate
            common_rate = table[1, 1 - rare, i] / table[0, 1 - rare, i]
            table[1, rare, i] = table[0, rare, i] * (common_rate + odds_rate)
