"""A scikit-learn regressor on a network of repeat-until-success neurons."""

from typing import Any, Self

import numpy as np
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.utils.validation import validate_data

from qnn.rus import shapes
from qnn.rus.closed_form import THRESHOLD
from qnn.rus.dataset import Moments
from qnn.rus.estimator import RUSEstimator
from qnn.rus.losses import Loss, Squares

# Outputs from 0 to 1 span at least this many standard deviations of the targets, and reach this
# many times as far from the mean as any target. The activation is then nearly straight over them.
LEAST_SPAN, HEADROOM = 8.0, 1.5


class RUSRegressor(MultiOutputMixin, RegressorMixin, RUSEstimator):
    """A regressor that trains a `Network` by Adam on the squared error.

    Each target has one output neuron, whose probability q stands for
    `target_mean_ + target_scale_ * span_ * (q − 1/2)`. Predictions therefore stay in a range, which
    is wider than the training targets'. Features and targets are standardised inside.

    It takes the arguments of `RUSClassifier`, apart from `class_weight`, and has the same
    attributes, apart from `classes_`.

    Attributes:
        target_mean_: The mean of each target.
        target_scale_: Its standard deviation.
        span_: The standard deviations between an output of 0 and one of 1.

    Example:
        >>> X = np.linspace(-3, 3, 100)[:, None]
        >>> model = qnn.RUSRegressor(random_state=0).fit(X, np.sin(X[:, 0]))
        >>> model.score(X, np.sin(X[:, 0])) > 0.99
        True
    """

    # An output's noise is the prediction's, magnified by the span, and not just a vote's.
    _TRAINING_SURVIVORS, _PREDICTION_SURVIVORS = 64, 512

    target_mean_: np.ndarray
    target_scale_: np.ndarray

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train for one epoch on these rows, going on from any earlier training.

        Features and targets are standardised by the first 200 rows or more.
        """
        return self._partial_fit(X, y, sample_weight)

    def predict(self, X: Any) -> np.ndarray:
        """The targets, of shape (rows,) or (rows, targets) as in training."""
        outputs = self._outputs(X)
        predictions = self.target_mean_ + self.target_scale_ * self._loss().predictions(outputs)
        return predictions[:, 0] if self.flat_targets_ else predictions

    def _checked_table(self, X: Any, y: Any, reset: bool) -> tuple[np.ndarray, np.ndarray]:
        X, y = validate_data(
            self, X, y, reset=reset, dtype=float, multi_output=True, y_numeric=True
        )
        if reset:
            self.flat_targets_ = y.ndim == 1
        elif y.size != len(y) * self.layers_[-1]:
            raise ValueError(f"y must have {self.layers_[-1]} targets, as before; got {y.shape}.")
        return X, y.astype(float).reshape(len(y), -1)

    def _meet_targets(self, y: np.ndarray, weights: np.ndarray, first: bool, classes: Any) -> int:
        # A target that has been constant has no scale yet.
        if first or self._is_standardising() or not self.target_scale_.all():
            moments = Moments.of(y, weights)
            if not first:
                earlier = Moments(self.target_mean_, self.target_scale_, self.training_weight_)
                moments = earlier.pooled(moments)
            self.target_mean_, self.target_scale_ = moments.mean, moments.deviation
        span = max(LEAST_SPAN, 2 * HEADROOM * float(np.abs(self._encoded(y, weights)[0]).max()))
        if first:
            self.span_ = span
        elif span > self.span_:
            self._widen(span)
        return y.shape[1]

    def _widen(self, span: float) -> None:
        """Make room for new targets. Angles shrink to match, so that predictions hardly move."""
        self.scaled_params_ = self.scaled_params_.copy()
        weights, bias = shapes.split(self.layers_, self.scaled_params_)[-1]
        weights *= self.span_ / span
        bias[:] = THRESHOLD + (bias - THRESHOLD) * self.span_ / span
        self.span_ = span

    def _encoded(self, y: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        scale = np.where(self.target_scale_ > 0, self.target_scale_, 1)
        return (y - self.target_mean_) / scale, weights

    def _loss(self) -> Loss:
        return Squares(self.span_)
