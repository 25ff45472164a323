"""Linear regression whose weights are found by sampling QAOA circuits."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted, check_X_y, validate_data

from qnn import _arrays, _checks
from qnn._training import Callback, Step, progress_bar
from qnn.errors import TooLargeError
from qnn.qaoa.estimator import QAOAEstimator
from qnn.qaoa.problem import Problem
from qnn.qaoa.sampler import NOISY_BUDGET, Budget, Sampler
from qnn.regression.grid_search import GridSearch, grid_budget, noisy_grid_budget
from qnn.regression.least_norm import LeastNorm
from qnn.regression.least_squares import Grid, LeastSquares
from qnn.regression.refinement import STEP_LEVELS, STEP_PRECISION
from qnn.regression.subset_gram import SubsetGram
from qnn.regression.subsets import NOISY_SUBSET_BUDGET, SubsetSearch

# The weights of one fit. A subset may be chosen from any number of columns.
MAX_FEATURES = 5000
# The XY mixer has a gate for each pair of levels.
MAX_LEVELS = 256
# By encoding: a few thousand states a circuit, and far fewer shots.
QUBITS = {"one-hot": 24, "binary": 12}
# The default `tol`. On a noisy device it is looser and rounds are few, since each is a job, for
# which IBM bills about 2 s.
TOL, NOISY_TOL, NOISY_ROUNDS = 1e-14, 3e-3, 26


@dataclass(frozen=True)
class _Plan:
    """The checked arguments of one fit, with the defaults that suit its device."""

    sampler: Sampler
    grid: Grid | None
    refine: bool
    one_hot: bool
    n_columns: int | None
    tol: float
    max_iter: int


class QAOARegressor(RegressorMixin, QAOAEstimator):
    """Minimise Σ sᵢ(xᵢ·w + b − yᵢ)² + α‖w‖², moving the weights only by QAOA samples.

    By default a small grid is re-centred and rescaled round by round, on a fixed number of qubits,
    until the weights are those of least squares. Given `levels` or `precision`, the fit is one
    round on that grid, as in Date and Potok (arXiv 2008.02355). With `n_nonzero_coefs`, circuits
    of fixed Hamming weight first search for the best subset of the columns. Their shots are ranked
    by classical least squares, and refinement starts from the best one's weights.

    Args:
        encoding: "one-hot", a qubit for each level under the XY mixer; or "binary", a weighted sum
            of bits under the X mixer. "auto" is "one-hot", but "binary" if `precision` is given,
            or on a noisy device if no grid is.
        fit_intercept: Whether to fit b. It takes no qubits: the columns are centred.
        device: None, a PennyLane device or its name, a Qiskit backend, or "ibm:NAME".
        random_state: Makes the fit repeat.
        alpha: The ridge term, as in scikit-learn's `Ridge`.
        n_nonzero_coefs: Fit only the best this many columns, and give the others the weight 0.
        levels: For "one-hot", the values that a weight may take: shape (k,) or (n_features, k).
        precision: For "binary", the vector P with w = P·bits, of the same shapes.
        refine: Whether to refine until converged. "auto" does unless a grid is given.
        tol: Converged means that the weights are the exact answer for columns that differ from
            the given ones by this share of their norm. None is 1e-14, or on a noisy device 0.003.
        max_iter: The most rounds. None is 2,000 and 200 more for each feature, or on a noisy
            device 26.
        max_qubits: The widest circuit. By default it suits the device, as do the next two.
        depth: The QAOA layers of a circuit.
        shots: The shots of a circuit.
        mixer: "complete" or "ring", the graph of the XY mixer.
        n_jobs: Threads that read the rows. Rounds depend on each other, and run in turn.
        callback: Called with a `qnn.Step` after each round. Return True to stop.
        progress: Show a bar.

    Attributes:
        coef_, intercept_: w, of shape (n_features,), and b.
        support_: A mask of the columns that were fitted: all, or the best `n_nonzero_coefs`.
        converged_: Whether refinement reached `tol`; without it, whether the grid search ended.
        n_iter_: The rounds run. On a device each is one batch of circuits.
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
        encoding: str = "auto",
        fit_intercept: bool = True,
        device: Any = None,
        random_state: Any = None,
        *,
        alpha: float = 0.0,
        n_nonzero_coefs: int | None = None,
        levels: Any = None,
        precision: Any = None,
        refine: bool | str = "auto",
        tol: float | None = None,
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
        self.n_nonzero_coefs = n_nonzero_coefs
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

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> QAOARegressor:
        """Fit to X, of shape (n_rows, n_features), and y, of shape (n_rows,).

        If a device fails or the user interrupts, the last finished round's weights stay usable.
        """
        X, y = validate_data(self, X, y, dtype=np.float64, y_numeric=True)
        weights = _checks.sample_weights(sample_weight, len(y))
        plan = self._plan(X.shape[1])
        table: LeastSquares | SubsetGram
        if plan.n_columns is None:
            table = self._table(X, y, weights)
            rounds = self._weight_rounds(table, plan)
        else:
            table = SubsetGram(X, y.astype(float), weights, *self._loss_settings())
            rounds = self._subset_rounds(
                table, plan, plan.n_columns, lambda kept: self._table(X[:, kept], y, weights)
            )

        self.converged_ = False
        self.most_frequent_: np.ndarray | None = None
        self.angles_: np.ndarray | None = None
        self.support_ = np.ones(X.shape[1], dtype=bool)
        self.coef_, history, stopped = np.zeros(X.shape[1]), [], False
        try:
            with progress_bar(self.progress, "QAOARegressor", unit="round") as bar:
                for loss in rounds:
                    history.append(loss)
                    bar.update()
                    if self.callback is not None:
                        self.intercept_ = table.intercept(self.coef_)
                        step = Step(len(history), loss, self.coef_.copy(), self)
                        stopped = bool(self.callback(step))
                    if stopped or len(history) == plan.max_iter:
                        break
        finally:
            self.intercept_ = table.intercept(self.coef_)
            self.history_, self.n_iter_ = np.array(history), len(history)
            self._report(plan.sampler)
        if not self.converged_ and not stopped:
            warnings.warn(
                f"QAOARegressor has not converged after {self.n_iter_} rounds, so its weights may "
                "be far from the best. Raise max_iter, or, if features are nearly collinear, set "
                "alpha above 0.",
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
        table = self._table(X, y, _checks.sample_weights(sample_weight, len(y)))
        gram = table.gram[0] * table.loss_unit
        scaled = Grid(grid.values / table.units[:, None], grid.one_hot)
        plain = scaled.problem(gram[:-1, :-1], -gram[-1, :-1])
        return Problem(plain.matrix, plain.encoding.groups, float(gram[-1, -1]))

    def _subset_rounds(
        self,
        table: SubsetGram,
        plan: _Plan,
        count: int,
        table_of: Callable[[np.ndarray], LeastSquares],
    ) -> Iterator[float]:
        """Choose the columns, and then refine their weights. Yields the mean loss of each round."""
        search = SubsetSearch(table, plan.sampler, count, self.shots)
        self.support_, self.coef_ = search.support, search.weights * table.units
        while not search.settled:
            search.advance()
            self.support_, self.coef_ = search.support, search.weights * table.units
            yield table.mean_loss(search.loss)
        yield from self._weight_rounds(table_of(self.support_), plan)

    def _weight_rounds(self, table: LeastSquares, plan: _Plan) -> Iterator[float]:
        """Fit the weights of `support_`, from their own table. Yields each round's mean loss."""
        if plan.grid is not None:
            search = GridSearch(table, plan.sampler, plan.grid)
            while not search.settled:
                search.advance()
                self.most_frequent_, self.angles_ = search.most_frequent, search.own_angles
                self.coef_, self.converged_ = search.coef.copy(), search.settled and not plan.refine
                yield table.mean_loss(search.loss)
        if plan.refine:
            fit = LeastNorm(table, plan.sampler, plan.one_hot, plan.tol)
            for _ in fit.rounds(self.coef_[self.support_] / table.units, plan.max_iter):
                self.coef_[self.support_], self.converged_ = (
                    fit.weights * table.units,
                    fit.converged,
                )
                yield table.mean_loss(fit.loss)
            self.coef_[self.support_], self.converged_ = fit.weights * table.units, True

    def _table(self, X: np.ndarray, y: np.ndarray, weights: np.ndarray) -> LeastSquares:
        if X.shape[1] > MAX_FEATURES:
            raise TooLargeError(
                f"X has {X.shape[1]:,} features, and the limit is {MAX_FEATURES:,}. Set "
                "n_nonzero_coefs to fit the best few."
            )
        return LeastSquares(X, y.astype(float), weights, *self._loss_settings(), self.n_jobs)

    def _loss_settings(self) -> tuple[float, bool]:
        """`alpha` and `fit_intercept`, checked."""
        truths = (True, False, np.True_, np.False_)
        alpha = _checks.number("alpha", self.alpha)
        return alpha, _checks.choice("fit_intercept", self.fit_intercept, truths)

    def _plan(self, n_features: int) -> _Plan:
        grid = self._grid(n_features)
        refine = _checks.choice("refine", self.refine, ("auto", True, False))
        refine = grid is None if refine == "auto" else refine
        if grid is None and not refine:
            raise ValueError("refine=False needs a grid: give levels, or precision for 'binary'.")
        n_columns = self._n_columns(n_features, grid)
        one_hot = self.encoding != "binary" if grid is None else grid.one_hot
        budget = Budget(QUBITS["one-hot" if one_hot else "binary"], depth=6, shots=32)
        noisy_budget = NOISY_BUDGET if n_columns is None else NOISY_SUBSET_BUDGET
        if grid is not None:
            own, noisy_budget = grid_budget(grid), noisy_grid_budget(grid)
            budget = own._replace(qubits=max(budget.qubits, grid.n_qubits)) if refine else own
        sampler = self._sampler(budget, noisy_budget)
        if sampler.noisy and self.encoding == "auto" and grid is None:
            # Bits lose no shot to noise, and need no state to be prepared.
            one_hot = False
        steps = STEP_LEVELS if one_hot else STEP_PRECISION
        narrowest = max(len(steps) if refine else 1, 1 if grid is None else grid.n_qubits)
        if sampler.max_qubits < narrowest:
            raise ValueError(
                f"One weight takes {narrowest} qubits, and the budget is {sampler.max_qubits}. "
                "Raise max_qubits, or use a coarser grid."
            )
        tol, max_iter = (
            (NOISY_TOL, NOISY_ROUNDS) if sampler.noisy else (TOL, 2000 + 200 * n_features)
        )
        tol = _checks.number("tol", tol if self.tol is None else self.tol)
        max_iter = _checks.integer("max_iter", max_iter if self.max_iter is None else self.max_iter)
        return _Plan(sampler, grid, refine, one_hot, n_columns, tol, max_iter)

    def _n_columns(self, n_features: int, grid: Grid | None) -> int | None:
        if self.n_nonzero_coefs is None:
            return None
        count = _checks.integer("n_nonzero_coefs", self.n_nonzero_coefs)
        if count > n_features:
            raise ValueError(
                f"n_nonzero_coefs must be at most the number of columns; got {count:,} and "
                f"n_features={n_features:,}."
            )
        if count > MAX_FEATURES:
            raise TooLargeError(f"n_nonzero_coefs is {count:,}, and the limit is {MAX_FEATURES:,}.")
        if grid is not None:
            raise ValueError(
                "n_nonzero_coefs does not go with levels or precision. Select the columns first, "
                "and fit the grid to X[:, support_]."
            )
        return None if count == n_features else count

    def _grid(self, n_features: int) -> Grid | None:
        encoding = _checks.choice("encoding", self.encoding, ("auto", *QUBITS))
        one_hot = self.precision is None if encoding == "auto" else encoding == "one-hot"
        name, other = ("levels", "precision") if one_hot else ("precision", "levels")
        if self.levels is not None and self.precision is not None:
            raise ValueError("Give levels or precision, not both.")
        if getattr(self, other) is not None:
            raise ValueError(f"encoding={self.encoding!r} takes {name}; got {other}.")
        if getattr(self, name) is None:
            return None
        values = np.asarray(_arrays.floating(getattr(self, name)), dtype=float)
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
