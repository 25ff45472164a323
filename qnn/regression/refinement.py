"""Least squares by QAOA rounds, each on a small grid around the weights so far.

A round offers a few directions, each with the steps −1, 0 and 1. The weights move only by a shot
of that round's circuit. Directions are the gradient, recent displacements, and members of a basis
that starts as the features. As in Powell's method, a displacement may take a member's place, which
is how the search learns the narrow valleys of an ill-conditioned table from its own moves.
"""

import math

import numpy as np

from qnn.qaoa.angles import ramp
from qnn.qaoa.sampler import Sampler
from qnn.regression import compensated
from qnn.regression.least_squares import EPSILON, Grid, LeastSquares, costs

STEP_LEVELS = np.array([-1.0, 0.0, 1.0])
STEP_PRECISION = np.array([-1.0, 1.0])
# Displacements are sums of accepted steps that fade over this many steps; the most useful first.
MEMORIES = np.array([4, 16, 1, 64])
FADING = 1 - 1 / MEMORIES[:, None, None]
# A direction is three vectors: itself, XᵀX times it, and its coordinates in the basis.
WEIGHTS, IMAGE, COORDINATES = range(3)


class Refinement:
    """The state of the search, in the scaled units of `table`.

    Args:
        span: Directions, one a row, that the weights stay among. By default, the features.

    Attributes:
        weights: The weights so far.
        loss: Their sum of squares.
    """

    def __init__(
        self,
        table: LeastSquares,
        sampler: Sampler,
        one_hot: bool,
        start: np.ndarray,
        tol: float,
        span: np.ndarray | None = None,
    ) -> None:
        self._sampler, self._one_hot, self._tol = sampler, one_hot, tol
        self._values = STEP_LEVELS if one_hot else STEP_PRECISION
        self._width = sampler.max_qubits // len(self._values)
        self._angles = ramp(sampler.depth, *((1.8, 0.4) if one_hot else (1.8, 0.6)))
        # Gradients below this share of ‖r‖ may be the table's own rounding.
        self._rounding = min(max(table.resolution, EPSILON), 1e4 * tol)
        self._span = np.eye(len(start))[table.varying] if span is None else span
        self.restart(table.gram, start, afresh=True)

    def restart(self, gram: np.ndarray, start: np.ndarray, afresh: bool = False) -> None:
        """Take up another table. Unless `afresh`, it has the same XᵀX, and the basis stays."""
        self._gram = gram
        if afresh:
            self._reset_directions()
        self._displacements[:] = 0.0
        self._spacing, self._damping, self._least_damping = 0.3, math.inf, 0.0
        self.weights = start.copy()
        # [X y]ᵀ(Xw − y), kept as a pair: its rounding would hide the gradient along a valley.
        self._residuals = compensated.product(np.append(start, -1.0), gram)
        self._measure()

    def _reset_directions(self) -> None:
        vectors = self._span
        self._basis = np.zeros((len(vectors), 3, vectors.shape[1]))
        self._curvatures, self._norms = np.empty((2, len(vectors)))
        for place, vector in enumerate(vectors):
            self._set_member(place, vector)
        self._displacements = np.zeros((len(MEMORIES), *self._basis.shape[1:]))

    def _set_member(self, place: int, vector: np.ndarray) -> None:
        image = compensated.product(vector, self._gram)[0, :-1]
        self._basis[place, :COORDINATES] = vector, image
        self._basis[place, COORDINATES, place] = 1.0
        self._curvatures[place], self._norms[place] = abs(vector @ image), vector @ vector

    def _measure(self) -> None:
        self._gradient = self._residuals[0, :-1]
        self.loss = max(float(self.weights @ self._gradient - self._residuals[0, -1]), 0.0)
        self._gradient_norm = math.sqrt(self._gradient @ self._gradient)
        self._size = math.sqrt(1 + self.weights @ self.weights)
        # ‖r‖, with a floor for perfect fits.
        self._residual_norm = math.sqrt(self.loss) + self._tol**0.75 * self._size

    @property
    def converged(self) -> bool:
        """Whether the weights are the exact answer for columns within `tol` of the table's.

        That backward error is at most ‖Xᵀr‖ / ‖r‖ (Stewart's bound, as in LSQR), at any condition
        number.
        """
        return self._gradient_norm <= max(self._tol, 4 * self._rounding) * self._residual_norm

    @property
    def gradient_leaves_span(self) -> bool:
        """Whether the way down leaves the span. Further rounds would follow it by rounding."""
        return np.abs(self._span @ self._gradient).max() < 1e-4 * self._gradient_norm

    def advance(self) -> None:
        """Run one round."""
        # Lengths are measured with XᵀX + damping, or steps would have no bound along collinear
        # features. It falls as the fit closes in.
        wanted = 0.01 * self._gradient_norm / self._size**2
        self._damping = max(min(self._damping, wanted), self._least_damping)
        lengths = self._curvatures + self._damping * self._norms
        directions = self._directions(lengths)
        vectors = directions[:, WEIGHTS]
        curvature = vectors @ directions[:, IMAGE].T
        curvature = (curvature + curvature.T) / 2
        derivatives = vectors @ self._gradient

        sizes = self._spacing * np.exp2(self._sampler.rng.uniform(-1, 1, len(vectors)))
        sizes /= np.sqrt(self._squared_lengths(directions))
        grid = Grid(np.multiply.outer(sizes, self._values), self._one_hot)
        (levels,) = self._sampler.sample([grid.problem(curvature, derivatives)], self._angles)
        points = grid.points(levels)
        changes = costs(points, curvature, derivatives)
        best = changes.argmin()
        if changes[best] >= 0:
            self._spacing = max(0.3 * self._spacing, 1e-60)
            return
        # The grid follows the size of the last gain, halfway on a log scale.
        self._spacing = math.sqrt(self._spacing * math.sqrt(-changes[best]) / 1.7)
        step = (points[best] @ directions.reshape(len(vectors), -1)).reshape(3, -1)
        self._move(step)
        if self._follows_rounding(step, -changes[best]):
            self._least_damping = min(1e3 * self._damping, 0.01)
            self._reset_directions()
        else:
            self._exchange(lengths)

    def _follows_rounding(self, step: np.ndarray, gain: float) -> bool:
        """Whether a step ran along a flat valley, down a gradient that rounding could have made."""
        reach = step[WEIGHTS] @ step[WEIGHTS]
        flat = step[WEIGHTS] @ step[IMAGE] < self._damping * reach
        return flat and gain < 2 * self._rounding * self._residual_norm * math.sqrt(reach)

    def _directions(self, lengths: np.ndarray) -> np.ndarray:
        """The gradient in the basis, some displacements, and the basis' steepest members."""
        basis = self._basis
        derivatives = basis[:, WEIGHTS] @ self._gradient
        newton_steps = derivatives / lengths
        gradient = (newton_steps @ basis.reshape(len(basis), -1)).reshape(1, 3, -1)
        moved = self._displacements[0, WEIGHTS].any()
        recent = self._displacements[: self._width // 2 if moved and self._width > 2 else 0]
        steepest = (-derivatives * newton_steps).argsort()[: self._width - 1 - len(recent)]
        return np.concatenate([gradient, recent, basis[steepest]])

    def _squared_lengths(self, directions: np.ndarray) -> np.ndarray:
        vectors = directions[:, WEIGHTS]
        curvatures = np.abs(np.vecdot(vectors, directions[:, IMAGE]))
        return curvatures + self._damping * np.vecdot(vectors, vectors) + 1e-290

    def _move(self, step: np.ndarray) -> None:
        change = compensated.product(step[WEIGHTS], self._gram)
        compensated.add_pair(self._residuals, change)
        self.weights += step[WEIGHTS]
        self._measure()
        step[IMAGE] = change[0, :-1]
        self._displacements *= FADING
        self._displacements += step

    def _exchange(self, lengths: np.ndarray) -> None:
        """Swap a displacement into the basis, if that widens the volume that unit members span."""
        coordinates = self._displacements[:, COORDINATES, : len(lengths)]
        own_lengths = self._squared_lengths(self._displacements)
        widening = coordinates**2 * lengths / own_lengths[:, None]
        entering, leaving = divmod(int(widening.argmax()), len(lengths))
        if widening[entering, leaving] < 1.5:
            return
        length = math.sqrt(own_lengths[entering])
        self._set_member(leaving, self._displacements[entering, WEIGHTS] / length)
        amounts = coordinates[:, leaving] / coordinates[entering, leaving]
        coordinates -= np.multiply.outer(amounts, coordinates[entering])
        coordinates[:, leaving] = amounts * length
