"""Linear regression whose weights are found by sampling QAOA circuits."""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import _check_sample_weight, check_is_fitted, check_X_y, validate_data

from qnn import _checks
from qnn._training import Callback, Step, progress_bar
from qnn.errors import TooLargeError
from qnn.qaoa.estimator import QAOAEstimator
from qnn.qaoa.problem import Problem
from qnn.qaoa.sampler import Budget, Sampler
from qnn.regression.grid_search import GridSearch, grid_budget
from qnn.regression.least_norm import LeastNorm
from qnn.regression.least_squares import Grid, LeastSquares
from qnn.regression.refinement import STEP_LEVELS, STEP_PRECISION

MAX_FEATURES = 5000
# The XY mixer has a gate for each pair of levels.
MAX_LEVELS = 256
# By encoding: a few thousand states a circuit, and far fewer shots.
QUBITS = {"one-hot": 24, "binary": 12}


class QAOARegressor(RegressorMixin, QAOAEstimator):
    """Minimise Σ sᵢ(xᵢ·w + b − yᵢ)² + α‖w‖², moving the weights only by QAOA samples.

    By default a small grid is re-centred and rescaled round by round, on a fixed number of qubits,
    until the weights are those of least squares. Given `levels` or `precision`, the fit is one
    round on that grid, as in Date and Potok (arXiv 2008.02355).

    Args:
        encoding: "one-hot", a qubit for each level under the XY mixer; or "binary", a weighted sum
            of bits under the X mixer.
        fit_intercept: Whether to fit b. It takes no qubits: the columns are centred.
        device: None, a PennyLane device or its name, a Qiskit backend, or "ibm:NAME".
        random_state: Makes the fit repeat.
        alpha: The ridge term, as in scikit-learn's `Ridge`.
        levels: For "one-hot", the values that a weight may take: shape (k,) or (n_features, k).
        precision: For "binary", the vector P with w = P·bits, of the same shapes.
        refine: Whether to refine until converged. "auto" does unless a grid is given.
        tol: Converged means that the weights are the exact answer for columns that differ from
            the given ones by this share of their norm.
        max_iter: The most rounds. By default 2,000, and 200 more for each feature.
        max_qubits, depth, shots: The size of each circuit. By default they suit the device.
        mixer: "complete" or "ring", the graph of the XY mixer.
        n_jobs: Threads that read the rows. Rounds depend on each other, and run in turn.
        callback: Called with a `qnn.Step` after each round. Return True to stop.
        progress: Show a bar.

    Attributes:
        coef_, intercept_: w, of shape (n_features,), and b.
        converged_: Whether refinement reached `tol`; without it, whether the grid search ended.
        n_iter_: The rounds run, one circuit each.
        history_: The loss over the total sample weight after each round: the mean squared error.
        most_frequent_, angles_: On a given grid, the weights that the last round drew most
            often, and that round's angles in the units of `grid_problem`. Otherwise None.
        max_qubits_, depth_, shots_, n_qubits_, n_circuits_, n_shots_, valid_share_: What was run.

    Example:
        >>> X, y = [[0, 1], [1, 0], [1, 1], [2, 1]], [-2, 3, 0, 2]
        >>> qnn.QAOARegressor(random_state=0).fit(X, y).coef_.round(6)
        array([ 2., -3.])
    """

    def __init__(
        self,
        encoding: str = "one-hot",
        fit_intercept: bool = True,
        device: Any = None,
        random_state: Any = None,
        *,
        alpha: float = 0.0,
        levels: Any = None,
        precision: Any = None,
        refine: bool | str = "auto",
        tol: float = 1e-14,
        max_iter: int | None = None,
        max_qubits: int | None = None,
        depth: int | None = None,
        shots: int | None = None,
        mixer: str = "complete",
        n_jobs: int | None = None,
        callback: Callback | None = None,
        progress: bool = False,
    ) -> None:
        self.encoding = encoding
        self.fit_intercept = fit_intercept
        self.device = device
        self.random_state = random_state
        self.alpha = alpha
        self.levels = levels
        self.precision = precision
        self.refine = refine
        self.tol = tol
        self.max_iter = max_iter
        self.max_qubits = max_qubits
        self.depth = depth
        self.shots = shots
        self.mixer = mixer
        self.n_jobs = n_jobs
        self.callback = callback
        self.progress = progress

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> "QAOARegressor":
        """Fit to X, of shape (n_rows, n_features), and y, of shape (n_rows,).

        If a device fails or the user interrupts, the last finished round's weights stay usable.
        """
        X, y = validate_data(self, X, y, dtype=np.float64, y_numeric=True)
        grid = self._grid(X.shape[1])
        refine = _checks.choice("refine", self.refine, ("auto", True, False))
        refine = grid is None if refine == "auto" else refine
        if grid is None and not refine:
            raise ValueError("refine=False needs a grid: give levels, or precision for 'binary'.")
        _checks.number("tol", self.tol)
        max_iter = 2000 + 200 * X.shape[1] if self.max_iter is None else self.max_iter
        _checks.integer("max_iter", max_iter)
        sampler = self._sampler_for(grid, refine)
        table = self._table(X, y, sample_weight)

        self.converged_ = False
        self.most_frequent_: np.ndarray | None = None
        self.angles_: np.ndarray | None = None
        self.coef_, history, stopped = np.zeros(X.shape[1]), [], False
        try:
            with progress_bar(self.progress, "QAOARegressor", unit="round") as bar:
                for coef, loss in self._rounds(table, sampler, grid, refine, max_iter):
                    self.coef_ = coef
                    history.append(loss * table.loss_unit / table.total_weight)
                    bar.update()
                    if self.callback is not None:
                        self.intercept_ = table.intercept(self.coef_)
                        step = Step(len(history), history[-1], self.coef_.copy(), self)
                        stopped = bool(self.callback(step))
                    if stopped or len(history) == max_iter:
                        break
        finally:
            self.intercept_ = table.intercept(self.coef_)
            self.history_, self.n_iter_ = np.array(history), len(history)
            self._report(sampler)
        if not self.converged_ and not stopped:
            warnings.warn(
                f"QAOARegressor has not converged after {self.n_iter_} rounds, so its weights may "
                "be far from those of least squares. Raise max_iter, or, if features are nearly "
                "collinear, set alpha above 0.",
                ConvergenceWarning,
                stacklevel=2,
            )
        return self

    def predict(self, X: Any) -> np.ndarray:
        """X·w + b, of shape (n_rows,). No device is used."""
        check_is_fitted(self, "coef_")
        return validate_data(self, X, reset=False, dtype=np.float64) @ self.coef_ + self.intercept_

    def grid_problem(self, X: Any, y: Any, sample_weight: Any = None) -> Problem:
        """The loss over the given grid, for `qnn.QAOA`. Wire i·k + j is entry j of weight i."""
        X, y = check_X_y(X, y, dtype=np.float64, y_numeric=True)
        grid = self._grid(X.shape[1])
        if grid is None:
            raise ValueError("grid_problem needs a grid: give levels, or precision for 'binary'.")
        table = self._table(X, y, sample_weight)
        gram = table.gram[0] * table.loss_unit
        scaled = Grid(grid.values / table.units[:, None], grid.one_hot)
        plain = scaled.problem(gram[:-1, :-1], -gram[-1, :-1])
        return Problem(plain.matrix, plain.encoding.groups, float(gram[-1, -1]))

    def _rounds(
        self, table: LeastSquares, sampler: Sampler, grid: Grid | None, refine: bool, max_iter: int
    ) -> Iterator[tuple[np.ndarray, float]]:
        """The weights and the scaled loss after each round."""
        if grid is not None:
            search = GridSearch(table, sampler, grid)
            while not search.settled:
                search.advance()
                self.most_frequent_, self.angles_ = search.most_frequent, search.own_angles
                self.converged_ = search.settled and not refine
                yield search.coef.copy(), search.loss
        if refine:
            fit = LeastNorm(table, sampler, self.encoding == "one-hot", self.tol)
            for _ in fit.rounds(self.coef_ / table.units, max_iter):
                self.converged_ = fit.converged
                yield fit.weights * table.units, fit.loss
            self.coef_, self.converged_ = fit.weights * table.units, True

    def _table(self, X: np.ndarray, y: np.ndarray, sample_weight: Any) -> LeastSquares:
        if X.shape[1] > MAX_FEATURES:
            raise TooLargeError(
                f"X has {X.shape[1]:,} features, and the limit is {MAX_FEATURES:,}. Select fewer."
            )
        if sample_weight is not None:
            sample_weight = _check_sample_weight(
                sample_weight, X, dtype=np.float64, ensure_non_negative=True
            )
            if not sample_weight.any():
                raise ValueError("sample_weight must have at least one weight above zero.")
        alpha = _checks.number("alpha", self.alpha)
        centre = _checks.choice(
            "fit_intercept", self.fit_intercept, (True, False, np.True_, np.False_)
        )
        return LeastSquares(X, y.astype(float), sample_weight, alpha, centre, self.n_jobs)

    def _grid(self, n_features: int) -> Grid | None:
        one_hot = _checks.choice("encoding", self.encoding, tuple(QUBITS)) == "one-hot"
        name, other = ("levels", "precision") if one_hot else ("precision", "levels")
        if getattr(self, other) is not None:
            raise ValueError(f"encoding={self.encoding!r} takes {name}; got {other}.")
        if getattr(self, name) is None:
            return None
        values = np.asarray(getattr(self, name), dtype=float)
        if not values.ndim or not values.size or values.shape[:-1] not in ((), (n_features,)):
            raise ValueError(
                f"{name} must have shape (k,) or ({n_features}, k); got {values.shape}."
            )
        if values.shape[-1] > MAX_LEVELS:
            raise TooLargeError(
                f"{name} has {values.shape[-1]:,} entries for each weight, and the limit is "
                f"{MAX_LEVELS}. Use a coarser grid with refine=True, or a few binary digits."
            )
        _checks.finite(name, values)
        return Grid(np.broadcast_to(values, (n_features, values.shape[-1])), one_hot)

    def _sampler_for(self, grid: Grid | None, refine: bool) -> Sampler:
        steps = STEP_LEVELS if self.encoding == "one-hot" else STEP_PRECISION
        narrowest = max(len(steps) if refine else 1, 1 if grid is None else grid.values.shape[1])
        budget = Budget(QUBITS[self.encoding], depth=6, shots=32)
        if grid is not None:
            own = grid_budget(grid)
            budget = own._replace(qubits=max(budget.qubits, narrowest)) if refine else own
        sampler = self._sampler(budget)
        if sampler.max_qubits < narrowest:
            raise ValueError(
                f"One weight takes {narrowest} qubits, and the budget is {sampler.max_qubits}. "
                "Raise max_qubits, or use a coarser grid."
            )
        return sampler
