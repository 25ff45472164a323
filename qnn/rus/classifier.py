"""A scikit-learn classifier on a network of repeat-until-success neurons."""

import copy
from collections.abc import Sequence
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import _check_sample_weight, check_is_fitted, validate_data

from qnn import _checks
from qnn._training import Callback
from qnn.devices.executor import executor_for
from qnn.devices.kinds import portable
from qnn.rus import training
from qnn.rus.circuit import Layers
from qnn.rus.network import Network

# Rows predicted at once on the built-in simulator, to bound memory.
PREDICTION_ROWS = 2**16
MAX_DEVIATIONS = 4
# A step measures thousands of angles, so a few that keep no shot must not end the fit.
EMPTY_SHARE = 0.05


class RUSClassifier(ClassifierMixin, BaseEstimator):
    """A classifier that trains a `Network` by Adam on cross-entropy.

    Two classes take one output neuron. More take one each, and the outputs are normalised.
    Under `encoding="angle"` features are standardised inside, so pass them raw.

    Args:
        hidden: Neurons in each hidden layer. `()` is the single neuron; "auto" is one layer
            of 8, or of 4 on IBM, with 2 more from four classes on. It is 3 if the network is
            one circuit, and follows `initial_weights` if there are any.
        order: See `Network`, as for `tries`, `encoding`, `device`, `shots`, `coherent` and
            `diff_method`.
        random_state: Seeds the starting weights, the batches and the shots.
        learning_rate: Adam's step, in units of the activation's width. It falls to zero over the
            second half of training.
        batch_size: Rows a step. "auto" is all of up to 128 rows, and otherwise 64 to 256.
        max_iter: Epochs. "auto" is 50, kept between 150 and 3,000 steps; on IBM, 30 steps.
        alpha: Strength of the L2 penalty on the weights of standardised features.
        clip: Hold each real feature within its training range, and within four standard
            deviations. The activation is periodic, so a far value would wrap round.
        early_stopping: Hold out `validation_fraction` of the rows, stop once their loss has not
            fallen by `tol` for `n_iter_no_change` epochs, and keep the best weights.
        warm_start: Let `fit` start from the fitted weights, on whatever `device` is now set.
        initial_weights: A (weights, biases) pair for each layer, in the features' own units.
        callback: Called with a `Step` after each step. Return True to stop.
        progress: Show a progress bar.

    Attributes:
        classes_: The labels, in the order of `predict_proba`'s columns.
        coefs_: Each layer's weights, (n_in, n_out), in the features' own units.
        intercepts_: Each layer's biases.
        bounds_: The lowest and highest value of each feature that `clip` lets through.
        layers_: The sizes of the network.
        loss_curve_: The mean training loss of each epoch.
        validation_curve_: The held-out loss of each epoch, under early stopping.
        n_iter_: Epochs finished.
        n_steps_: Steps finished.

    Example:
        >>> from sklearn.datasets import load_iris
        >>> X, y = load_iris(return_X_y=True)
        >>> qnn.RUSClassifier(random_state=0).fit(X, y).predict(X[[0, 60, 120]])
        array([0, 1, 2])
    """

    def __init__(
        self,
        hidden: str | int | Sequence[int] = "auto",
        order: int = 1,
        tries: float = 1,
        encoding: str = "angle",
        device: Any = None,
        shots: int | None = None,
        random_state: _checks.Seed = None,
        *,
        coherent: bool | None = None,
        diff_method: str = "parameter-shift",
        learning_rate: float = 0.15,
        batch_size: int | str = "auto",
        max_iter: int | str = "auto",
        alpha: float = 1.0,
        clip: bool = True,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 10,
        tol: float = 1e-4,
        warm_start: bool = False,
        initial_weights: Layers | None = None,
        callback: Callback | None = None,
        progress: bool = False,
    ) -> None:
        self.hidden = hidden
        self.order = order
        self.tries = tries
        self.encoding = encoding
        self.device = device
        self.shots = shots
        self.random_state = random_state
        self.coherent = coherent
        self.diff_method = diff_method
        self.learning_rate = learning_rate
        self.batch_size = batch_size
        self.max_iter = max_iter
        self.alpha = alpha
        self.clip = clip
        self.early_stopping = early_stopping
        self.validation_fraction = validation_fraction
        self.n_iter_no_change = n_iter_no_change
        self.tol = tol
        self.warm_start = warm_start
        self.initial_weights = initial_weights
        self.callback = callback
        self.progress = progress

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "device": portable(self.device)}

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train on rows `X` with labels `y`. If interrupted, the last finished step is kept."""
        training.check_options(self)
        # Work on a copy until all is checked, so that bad input leaves a fitted model whole.
        new = copy.copy(self)
        warm = self.warm_start and hasattr(self, "params_")
        X, y, weights = new._checked(X, y, sample_weight, reset=not warm)
        rng = _checks.generator(self.random_state)
        if not warm:
            new.classes_ = np.unique(y)
            if len(new.classes_) < 2:
                raise ValueError("y holds one class; a classifier needs at least 2 classes.")
            new._standardise(X, weights)
        seen = np.vstack([X.min(0), X.max(0), *([self.bounds_] if warm else [])])
        reach = MAX_DEVIATIONS * new.scale_
        new.bounds_ = np.clip([seen.min(0), seen.max(0)], new.mean_ - reach, new.mean_ + reach)
        if not (warm and isinstance(self.hidden, str) and self.hidden == "auto"):
            new.layers_ = new._sizes()
        if warm and new.layers_ != self.layers_:
            raise ValueError(
                f"warm_start needs the fitted sizes {self.layers_}; got {new.layers_}."
            )
        net = new._network(rng)
        if not warm:
            new.params_ = new._starting_params(net, rng)
        data = new._dataset(net, X, y, weights)
        new.training_state_ = training.start(new.params_, data, rng)
        new.loss_curve_ = list(self.loss_curve_) if warm else []
        new.validation_curve_, new.n_iter_, new.n_steps_ = [], 0, 0
        parts = training.split(new, data)
        self.__dict__ = new.__dict__
        training.run(self, net, *parts)
        return self

    def resume(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Finish an interrupted `fit`, ending where an unbroken one would. Pass the same data."""
        check_is_fitted(self)
        training.check_options(self)
        net = self._network(None)
        data = self._dataset(net, *self._checked(X, y, sample_weight, reset=False))
        if data.fingerprint() != self.training_state_["fingerprint"]:
            raise ValueError(
                "resume needs the rows that fit was given. To go on with other rows, set "
                "warm_start=True and call fit."
            )
        training.run(self, net, *training.split(self, data))
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """Class probabilities, of shape (rows, classes)."""
        check_is_fitted(self)
        X = validate_data(self, X, reset=False, dtype=float)
        net = self._network(self.random_state)
        step = PREDICTION_ROWS if net.neuron.executor.builtin else len(X)
        starts = range(0, len(X), step)
        parts = [net(self.params_, self._scaled(X[at : at + step])) for at in starts]
        return training.class_probabilities(np.concatenate(parts))

    def predict(self, X: Any) -> np.ndarray:
        """The most probable label of each row."""
        best = self.predict_proba(X).argmax(1)
        return self.classes_[best]

    @property
    def coefs_(self) -> list[np.ndarray]:
        first, *later = (weights for weights, _ in self._fitted_layers())
        return [first / self.scale_[:, None], *later]

    @property
    def intercepts_(self) -> list[np.ndarray]:
        first, *later = (biases for _, biases in self._fitted_layers())
        return [first - self.mean_ @ self.coefs_[0], *later]

    def _fitted_layers(self) -> Layers:
        check_is_fitted(self)
        return Network(self.layers_).unpack(self.params_.copy())

    def _checked(self, X: Any, y: Any, weights: Any, reset: bool) -> tuple[np.ndarray, ...]:
        X, y = validate_data(self, X, y, reset=reset, dtype=float)
        check_classification_targets(y)
        weights = _check_sample_weight(weights, X, dtype=float)
        if (weights < 0).any() or not weights.any():
            raise ValueError("sample_weight must not be negative, or all zero.")
        kept = slice(None) if weights.all() else weights > 0
        return X[kept], y[kept], weights[kept]

    def _sizes(self) -> list[int]:
        n_classes = len(self.classes_)
        hidden: Any = [self.hidden] if isinstance(self.hidden, Integral) else self.hidden
        if isinstance(hidden, str) and hidden == "auto":
            hidden = self._automatic_widths(n_classes)
        elif np.ndim(hidden) != 1:
            raise ValueError(f"hidden must be 'auto' or a sequence of widths; got {hidden!r}.")
        widths = [_checks.integer("Each width in hidden", width) for width in hidden]
        return [self.n_features_in_, *widths, 1 if n_classes == 2 else n_classes]

    def _automatic_widths(self, n_classes: int) -> list[int]:
        if self.initial_weights is not None:
            return [np.size(layer[-1]) for layer in self.initial_weights[:-1]]
        if self.encoding == "basis" if self.coherent is None else self.coherent:
            # In one circuit every neuron halves the surviving shots.
            return [3]
        # Each hidden neuron doubles the circuits that the outputs take.
        width = 4 if executor_for(self.device).hardware else 8
        return [width if n_classes < 4 else width + 2]

    def _network(self, seed: _checks.Seed) -> Network:
        shared = ("order", "tries", "encoding", "coherent", "device", "shots", "diff_method")
        net = Network(self.layers_, seed=seed, **{name: getattr(self, name) for name in shared})
        net.neuron.empty_share = EMPTY_SHARE
        return net

    def _standardise(self, X: np.ndarray, weights: np.ndarray) -> None:
        self.mean_, self.scale_ = np.zeros(X.shape[1]), np.ones(X.shape[1])
        if self.encoding == "angle":
            self.mean_ = np.average(X, axis=0, weights=weights)
            # In units of the range, since squares of the features themselves may overflow.
            span = np.ptp(X, axis=0)
            unit = np.where(span > 0, span, 1)
            spread = np.average(((X - self.mean_) / unit) ** 2, axis=0, weights=weights) ** 0.5
            self.scale_ = np.where(span > 0, spread * unit, 1)

    def _scaled(self, X: np.ndarray) -> np.ndarray:
        if self.clip and self.encoding == "angle":
            X = np.clip(X, *self.bounds_)
        return (X - self.mean_) / self.scale_

    def _starting_params(self, net: Network, rng: np.random.Generator) -> np.ndarray:
        if self.initial_weights is None:
            return np.asarray(net.init(rng))
        (weights, bias), *later = net.unpack(np.asarray(net.pack(self.initial_weights)))
        first = (weights * self.scale_[:, None], bias + self.mean_ @ weights)
        return np.asarray(net.pack([first, *later]))

    def _dataset(self, net: Network, X: np.ndarray, y: Any, weights: Any) -> training.Dataset:
        unknown = np.setdiff1d(y, self.classes_)
        if len(unknown):
            raise ValueError(f"y holds labels that the model was not built for: {unknown[:5]}.")
        rows = self._scaled(X)
        net.checked(self.params_, rows)
        return training.Dataset(rows, np.searchsorted(self.classes_, y), weights)
