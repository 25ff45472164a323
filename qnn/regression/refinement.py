"""Least squares by QAOA rounds, each on a small grid around the weights so far.

A round offers a few directions, each with the steps −1, 0 and 1. The weights move only by a shot
of that round's circuit. Directions are the gradient, recent displacements, and members of a basis
that starts as the features. As in Powell's method, a displacement may take a member's place, which
is how the search learns the narrow valleys of an ill-conditioned table from its own moves.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from qnn.qaoa.angles import ramp
from qnn.qaoa.sampler import Sampler
from qnn.regression import compensated
from qnn.regression.least_squares import Grid, LeastSquares, costs
from qnn.regression.scaled_table import EPSILON

STEP_LEVELS = np.array([-1.0, 0.0, 1.0])
STEP_PRECISION = np.array([-1.0, 1.0])
# Displacements are sums of accepted steps that fade over this many steps; the most useful first.
MEMORIES = np.array([4, 16, 1, 64])
FADING = 1 - 1 / MEMORIES[:, None, None]
# The γ and β of the ramp, for one-hot steps and for binary ones.
RAMPS = {True: (1.8, 0.4), False: (1.8, 0.6)}
NOISY_RAMP = 1.0, 0.9
# On a noisy device a round is a job, which costs far more than its shots, so it has many circuits:
# this many for each feature, within these limits.
CIRCUITS_A_FEATURE, NOISY_CIRCUITS = 3, (32, 128)
# The grid's first spacing, in the scaled target's norm. A round without a gain shrinks it.
FIRST_SPACING, SHRINKING, LEAST_SPACING = 0.3, 0.3, 1e-60
# A move is about this many spacings long, since it takes several directions at once.
SPACINGS_A_MOVE = 1.7
# The damping is at most this share of the gradient over the weights' squared size. After a step
# that followed rounding, its floor is this many times higher.
DAMPING_SHARE, DAMPING_BACKOFF = 0.01, 1e3
# A displacement enters the basis if that multiplies the squared volume by this much.
LEAST_WIDENING = 1.5
# Convergence allows for the table's own rounding, up to this many times `tol`.
MOST_ROUNDING = 1e4
# The gradient has left a span if less than this share of it is along any of its directions.
OUTSIDE_SPAN = 1e-4
# A direction is three vectors: itself, XᵀX times it, and its coordinates in the basis.
WEIGHTS, IMAGE, COORDINATES = range(3)


class _Offer(NamedTuple):
    """One circuit's directions, the loss's curvature among them, and the steps along each."""

    directions: np.ndarray
    curvature: np.ndarray
    grid: Grid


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
        self._angles = ramp(sampler.depth, *(NOISY_RAMP if sampler.noisy else RAMPS[one_hot]))
        noisy_circuits = int(np.clip(CIRCUITS_A_FEATURE * len(start), *NOISY_CIRCUITS))
        self._circuits = noisy_circuits if sampler.noisy else 1
        # Gradients below this share of ‖r‖ may be the table's own rounding.
        self._rounding = min(max(table.resolution, EPSILON), MOST_ROUNDING * tol)
        self._span = np.eye(len(start))[table.varying] if span is None else span
        self._gram = table.gram
        self._set_basis(self._span)
        self.restart(table.gram, start)

    def restart(self, gram: np.ndarray, start: np.ndarray) -> None:
        """Take up another target for the same XᵀX, from the weights `start`. The basis stays."""
        self._gram = gram
        self._displacements[:] = 0.0
        self._spacing, self._damping, self._least_damping = FIRST_SPACING, math.inf, 0.0
        self.weights = start.copy()
        # [X y]ᵀ(Xw − y), kept as a pair: its rounding would hide the gradient along a valley.
        self._residuals = compensated.product(np.append(start, -1.0), gram)
        self._measure()

    def add_row(self, gram: np.ndarray, row: np.ndarray) -> None:
        """Take up `gram`, whose XᵀX has gained row·rowᵀ, and keep the valleys learnt so far.

        One member of the basis is left to feel the new row. It is taken out of the others, which
        then have the curvature that they had.
        """
        vectors = self._basis[:, WEIGHTS]
        along_row = vectors @ row
        pivot = np.argmax(along_row**2 / (self._curvatures + EPSILON**2 * self._norms))
        multiples = along_row / along_row[pivot]
        multiples[pivot] = 0.0
        self._gram = gram
        self._set_basis(vectors - np.outer(multiples, vectors[pivot]))

    def _set_basis(self, vectors: np.ndarray) -> None:
        self._basis = np.zeros((len(vectors), 3, vectors.shape[1]))
        self._curvatures, self._norms = np.empty((2, len(vectors)))
        for place, vector in enumerate(vectors):
            self._set_member(place, vector)
        self._displacements = np.zeros((len(MEMORIES), *self._basis.shape[1:]))
        # The round's circuits whose shots are still to be taken.
        self._offers: list[_Offer] = []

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
        return np.abs(self._span @ self._gradient).max() < OUTSIDE_SPAN * self._gradient_norm

    def advance(self) -> None:
        """Run one round."""
        # Lengths are measured with XᵀX + damping, or steps would have no bound along collinear
        # features. It falls as the fit closes in.
        wanted = DAMPING_SHARE * self._gradient_norm / self._size**2
        self._damping = max(min(self._damping, wanted), self._least_damping)
        self._offers = [self._offer(directions) for directions in self._directions()]
        problems = [
            grid.problem(curvature, directions[:, WEIGHTS] @ self._gradient)
            for directions, curvature, grid in self._offers
        ]
        gain = 0.0
        for levels in self._sampler.sample(problems, self._angles):
            # A new basis withdraws the offers, whose coordinates are in the old one.
            if self._offers:
                gain += self._take_best(self._offers.pop(0), levels)
        if gain:
            # The grid follows the length of a circuit's mean move, halfway on a log scale.
            move = math.sqrt(gain / self._circuits)
            self._spacing = math.sqrt(self._spacing * move / SPACINGS_A_MOVE)
        else:
            self._spacing = max(SHRINKING * self._spacing, LEAST_SPACING)

    @property
    def _lengths(self) -> np.ndarray:
        """The squared length of each member of the basis."""
        return self._curvatures + self._damping * self._norms

    def _offer(self, directions: np.ndarray) -> _Offer:
        curvature = directions[:, WEIGHTS] @ directions[:, IMAGE].T
        sizes = self._spacing * np.exp2(self._sampler.rng.uniform(-1, 1, len(directions)))
        sizes /= np.sqrt(self._squared_lengths(directions))
        grid = Grid(np.multiply.outer(sizes, self._values), self._one_hot)
        return _Offer(directions, (curvature + curvature.T) / 2, grid)

    def _take_best(self, offer: _Offer, levels: np.ndarray) -> float:
        """Move by a circuit's best shot if that lowers the loss, and return by how much."""
        directions, points = offer.directions, offer.grid.points(levels)
        changes = costs(points, offer.curvature, directions[:, WEIGHTS] @ self._gradient)
        gain = -changes.min(initial=0.0)
        if not gain:
            return 0.0
        step = (points[changes.argmin()] @ directions.reshape(len(directions), -1)).reshape(3, -1)
        self._move(step)
        if self._follows_rounding(step, gain):
            self._least_damping = min(DAMPING_BACKOFF * self._damping, DAMPING_SHARE)
            self._set_basis(self._span)
        else:
            self._exchange()
        return gain

    def _follows_rounding(self, step: np.ndarray, gain: float) -> bool:
        """Whether a step ran along a flat valley, down a gradient that rounding could have made."""
        reach = step[WEIGHTS] @ step[WEIGHTS]
        flat = step[WEIGHTS] @ step[IMAGE] < self._damping * reach
        return flat and gain < 2 * self._rounding * self._residual_norm * math.sqrt(reach)

    def _directions(self) -> Iterator[np.ndarray]:
        """For each circuit: the gradient in the basis, some displacements, and steep members."""
        basis = self._basis
        derivatives = basis[:, WEIGHTS] @ self._gradient
        newton_steps = derivatives / self._lengths
        gradient = (newton_steps @ basis.reshape(len(basis), -1)).reshape(1, 3, -1)
        moved = self._displacements[0, WEIGHTS].any()
        recent = self._displacements[: self._width // 2 if moved and self._width > 2 else 0]
        steepest = (-derivatives * newton_steps).argsort()
        yield np.concatenate([gradient, recent, basis[steepest[: self._width - 1 - len(recent)]]])
        # Further circuits offer other directions, since their shots are taken after the first's.
        rng = self._sampler.rng
        for _ in range(self._circuits - 1):
            members = basis[rng.permutation(len(basis))[: self._width - 1]]
            yield np.concatenate([rng.choice([*gradient, *recent], 1), members])

    def _squared_lengths(self, directions: np.ndarray) -> np.ndarray:
        """Never quite 0, since they divide."""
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

    def _exchange(self) -> None:
        """Swap a displacement into the basis, if that widens the volume that unit members span."""
        lengths = self._lengths
        coordinates = self._displacements[:, COORDINATES, : len(lengths)]
        own_lengths = self._squared_lengths(self._displacements)
        widening = coordinates**2 * lengths / own_lengths[:, None]
        entering, leaving = divmod(int(widening.argmax()), len(lengths))
        if widening[entering, leaving] < LEAST_WIDENING:
            return
        length = math.sqrt(own_lengths[entering])
        self._set_member(leaving, self._displacements[entering, WEIGHTS] / length)
        entered = coordinates[entering].copy()
        for directions in self._displacements, *(offer.directions for offer in self._offers):
            coordinates = directions[:, COORDINATES, : len(lengths)]
            amounts = coordinates[:, leaving] / entered[leaving]
            coordinates -= np.multiply.outer(amounts, entered)
            coordinates[:, leaving] = amounts * length
