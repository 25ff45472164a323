"""The parameter-shift rule for a whole neuron, and the built-in simulator's use of it."""

import math
from functools import cache

import numba
import numpy as np

from qnn.rus import closed_form

# Near θ = π/4 the sum cancels to 2^(1 − 2^order); at order 5 its error reaches 1e-6.
MAX_SHIFT_ORDER = 4
MAX_FREQUENCIES = 4096
# Below this a probability's slope drowns in the rounding of the shifted sum.
RARE = 1e-6

_next_order = numba.njit(inline="always", error_model="numpy")(closed_form.next_order)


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
    m = np.arange(2 * n_frequencies)
    shifts = (2 * m + 1) * np.pi / (4 * n_frequencies)
    weights = np.zeros((2, 1 + len(m)))
    weights[0, 0] = 1
    weights[1, 1:] = (-1.0) ** m / (2 * n_frequencies * np.sin(shifts) ** 2)
    return np.append(0.0, shifts), weights


@numba.njit(cache=True, nogil=True, error_model="numpy", fastmath={"contract", "arcp"})
def weighted_pairs(
    tangent: np.ndarray, shifts: np.ndarray, weights: np.ndarray, order: int, tries: int
) -> np.ndarray:
    """Σ_m weights[r, m] · f(θ + shifts[m]), of shape (rows of weights, 2, angles).

    It takes tan θ, which NumPy computes several times faster than a sine and a cosine.
    """
    block = 512
    sums = np.zeros((len(weights), 2, len(tangent)))
    work = np.empty((5, block))
    cos, sin, q0, q1, success = work[0], work[1], work[2], work[3], work[4]
    for start in range(0, len(tangent), block):
        some = tangent[start : start + block]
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


@numba.njit(cache=True, nogil=True, error_model="numpy")
def mend_rare_slopes(table: np.ndarray, tangent: np.ndarray, order: int) -> None:
    """Take a rare output's slope from the common one's, in place, by f₁/f₀ = tan^2N θ.

    Postselection on later neurons can make a rare hidden bit decisive, and would magnify the
    rounding in its slope without bound.
    """
    for i in range(len(tangent)):
        if min(table[0, 0, i], table[0, 1, i]) < RARE:
            rare = int(table[0, 1, i] < table[0, 0, i])
            sine = 2 * tangent[i] / (1 + tangent[i] * tangent[i])
            odds_rate = (4 << order) * (2 * rare - 1) * sine / (sine * sine + 1e-24)
            common_rate = table[1, 1 - rare, i] / table[0, 1 - rare, i]
            table[1, rare, i] = table[0, rare, i] * (common_rate + odds_rate)
