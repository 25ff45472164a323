"""What the classifier and the regressor share: everything but their targets and their loss."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted, validate_data

from qnn import _checks, _split
from qnn._training import Callback
from qnn.devices.kinds import PortableDeviceMixin
from qnn.rus import options, recipes, shapes, starting, training
from qnn.rus.circuit import Layers
from qnn.rus.dataset import Dataset, Moments
from qnn.rus.losses import Loss
from qnn.rus.network import Network

# Angles predicted at once, to bound memory. Hardware takes all rows in one job.
PREDICTION_ANGLES = 2**17
# A step measures thousands of angles, so a few that keep no shot must not end the fit.
EMPTY_SHARE = 0.05
# `partial_fit` goes on standardising until it has seen this many rows.
STANDARDISING_ROWS = 200
# How far from the mean `bounds_` may reach, in standard deviations.
BOUND_DEVIATIONS = 4


class RUSEstimator(PortableDeviceMixin, BaseEstimator, ABC):
    """A `Network` on standardised features, trained by Adam. See `RUSClassifier`."""

    # On hardware, the shots that a neuron should keep at its threshold. In training, noise
    # averages out over a batch.
    _TRAINING_SURVIVORS, _PREDICTION_SURVIVORS = 16, 64

    layers_: list[int]
    passing_: str
    mean_: np.ndarray
    deviation_: np.ndarray
    scale_: np.ndarray
    # The range that each feature is held to, in models saved before angles could be clipped.
    bounds_: np.ndarray | None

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
        passing: str = "auto",
        coherent: bool | None = None,
        diff_method: str = "parameter-shift",
        learning_rate: float = 0.15,
        batch_size: int | str = "auto",
        max_iter: int | str = "auto",
        alpha: float = 1.0,
        dropout: float | str = "auto",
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
        self.passing = passing
        self.coherent = coherent
        self.diff_method = diff_method
        self.learning_rate = learning_rate
        self.batch_size = batch_size
        self.max_iter = max_iter
        self.alpha = alpha
        self.dropout = dropout
        self.clip = clip
        self.early_stopping = early_stopping
        self.validation_fraction = validation_fraction
        self.n_iter_no_change = n_iter_no_change
        self.tol = tol
        self.warm_start = warm_start
        self.initial_weights = initial_weights
        self.callback = callback
        self.progress = progress

    @abstractmethod
    def _checked_table(self, X: Any, y: Any, reset: bool) -> tuple[np.ndarray, np.ndarray]:
        """`X` and `y` as arrays."""

    @abstractmethod
    def _meet_targets(self, y: np.ndarray, weights: np.ndarray, first: bool, classes: Any) -> int:
        """Learn, or if not `first` extend, how outputs stand for targets. Returns their number."""

    @abstractmethod
    def _encoded(self, y: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The targets as the loss takes them, and each row's weight in it."""

    @abstractmethod
    def _loss(self) -> Loss: ...

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train on rows `X` with targets `y`. If interrupted, the last finished step is kept."""
        warm = self.warm_start and hasattr(self, "scaled_params_")
        # Work on a copy until all is checked, so that bad input leaves a fitted model whole.
        new, rng = copy.copy(self), _checks.generator(self.random_state)
        net, data = new._prepare(X, y, sample_weight, rng, first=not warm)
        new._restart(data.fingerprint(), rng)
        new.loss_curve_ = list(self.loss_curve_) if warm else []
        new.training_weight_ = float(data.weights.sum())
        parts = new._split(data)
        self.__dict__ = new.__dict__
        training.Training(self, net, self._loss(), *parts).run()
        return self

    def resume(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Finish an interrupted `fit`, ending where an unbroken one would. Pass the same data."""
        check_is_fitted(self)
        options.check(self)
        net = self._network(None, self._TRAINING_SURVIVORS)
        data = self._dataset(net, *self._checked(X, y, sample_weight, reset=False))
        if data.fingerprint() != self.training_state_["fingerprint"]:
            raise ValueError(
                "resume needs the rows that fit was given. To go on with other rows, set "
                "warm_start=True and call fit."
            )
        training.Training(self, net, self._loss(), *self._split(data)).run()
        return self

    def _partial_fit(self, X: Any, y: Any, sample_weight: Any, classes: Any = None) -> Self:
        if self.early_stopping:
            raise ValueError("partial_fit has no held-out rows; use early_stopping=False.")
        first = not hasattr(self, "scaled_params_")
        new, rng = copy.copy(self), _checks.generator(self.random_state)
        net, data = new._prepare(X, y, sample_weight, rng, first, classes)
        if first:
            new._restart(None, rng)
            new.loss_curve_, new.training_weight_ = [], 0.0
        elif self.training_state_["fingerprint"] is not None:
            new._restart(None, rng)
            new.training_state_["remedy"] = self.training_state_["remedy"]
        state, weight = new.training_state_, float(data.weights.sum())
        new.training_state_ = state | {
            "batch": 0,
            "epoch_loss": 0.0,
            "streamed_weight": state["streamed_weight"] + weight,
            "streamed_rows": state["streamed_rows"] + len(data),
        }
        new.training_weight_ += weight
        self.__dict__ = new.__dict__
        training.Training(self, net, self._loss(), data, None).run()
        return self

    @property
    def network_(self) -> Network:
        """The fitted network, on the model's device: `network_(params_, X)` gives its outputs."""
        check_is_fitted(self)
        return self._network(self.random_state, self._PREDICTION_SURVIVORS)

    @property
    def params_(self) -> np.ndarray:
        """The flat parameters of `network_`, in the features' own units."""
        check_is_fitted(self)
        (weights, bias), *later = shapes.split(self.layers_, self.scaled_params_)
        weights = weights / self.scale_[:, None]
        return shapes.join([(weights, bias - self.mean_ @ weights), *later])

    @property
    def coefs_(self) -> list[np.ndarray]:
        """Each layer's weights, of shape (n_in, n_out), in the features' own units."""
        params = self.params_
        return [weights for weights, _ in shapes.split(self.layers_, params)]

    @property
    def intercepts_(self) -> list[np.ndarray]:
        """Each layer's biases."""
        params = self.params_
        return [biases for _, biases in shapes.split(self.layers_, params)]

    def _outputs(self, X: Any) -> np.ndarray:
        net = self.network_
        X = validate_data(self, X, reset=False, dtype=float)
        size = max(1, PREDICTION_ANGLES // max(net.sizes[1:]))
        if net.neuron.executor.hardware:
            size = len(X)
        parts = (self._scaled(X[start : start + size]) for start in range(0, len(X), size))
        return np.concatenate([net(self.scaled_params_, rows) for rows in parts])

    def _prepare(
        self,
        X: Any,
        y: Any,
        sample_weight: Any,
        rng: np.random.Generator,
        first: bool,
        classes: Any = None,
    ) -> tuple[Network, Dataset]:
        """Check everything, and if these rows are the `first`, choose and start a network."""
        options.check(self)
        X, y, weights = self._checked(X, y, sample_weight, reset=first)
        n_outputs = self._meet_targets(y, weights, first, classes)
        passing = options.passing(self) if first or self.passing != "auto" else self.passing_
        if first or not options.is_auto(self.hidden):
            sizes = [X.shape[1], *options.hidden_widths(self, passing, n_outputs), n_outputs]
        else:
            sizes = [*self.layers_[:-1], n_outputs]
        if not first and (sizes, passing) != (self.layers_, self.passing_):
            raise ValueError(
                f"Training on needs the fitted sizes {self.layers_} and passing="
                f"{self.passing_!r}; got {sizes} and {passing!r}."
            )
        self.layers_, self.passing_ = sizes, passing
        if first:
            self.bounds_ = None
        elif self.bounds_ is not None:
            seen = np.vstack([X.min(0), X.max(0), self.bounds_])
            reach = BOUND_DEVIATIONS * self.scale_
            self.bounds_ = np.clip(
                [seen.min(0), seen.max(0)], self.mean_ - reach, self.mean_ + reach
            )
        if first or self._is_standardising():
            self._standardise(X, weights, first)
        net = self._network(None, self._TRAINING_SURVIVORS)
        if self.dropout not in ("auto", 0) and not recipes.is_wide(net):
            raise ValueError("dropout needs hidden layers with passing='probabilities'.")
        data = self._dataset(net, X, y, weights)
        if first:
            self.scaled_params_ = self._starting_params(net, data, rng)
        return net, data

    def _restart(self, fingerprint: str | None, rng: np.random.Generator) -> None:
        seed = int(rng.integers(2**62))
        self.training_state_ = training.new_state(self.scaled_params_, fingerprint, seed)
        self.validation_curve_: list[float] = []
        self.regularised_from_: int | None = None
        self.n_iter_ = self.n_steps_ = 0

    def _checked(self, X: Any, y: Any, weights: Any, reset: bool) -> tuple[np.ndarray, ...]:
        X, y = self._checked_table(X, y, reset)
        weights = _checks.sample_weights(weights, len(X))
        kept = slice(None) if weights.all() else weights > 0
        return X[kept], y[kept], weights[kept]

    def _network(self, seed: _checks.Seed, survivors: int) -> Network:
        shared = ("order", "tries", "encoding", "coherent", "device", "shots", "diff_method")
        net = Network(
            self.layers_,
            seed=seed,
            passing=self.passing_,
            clip=self._clips_angles(),
            **{name: getattr(self, name) for name in shared},
        )
        if (shots := options.shots(net, survivors)) != net.shots:
            net.shots = shots
        net.neuron.empty_share = EMPTY_SHARE
        return net

    def _clips_angles(self) -> bool:
        # Bits that set qubits have no range to leave.
        all_qubits = self.encoding == "basis" and self.passing_ == "qubits"
        return bool(self.clip) and self.bounds_ is None and not all_qubits

    def _is_standardising(self) -> bool:
        """Whether the model comes from `partial_fit`, with too few rows yet to fix its scales."""
        in_stream = self.training_state_["fingerprint"] is None
        return in_stream and self.training_weight_ < STANDARDISING_ROWS

    def _standardise(self, X: np.ndarray, weights: np.ndarray, first: bool) -> None:
        if self.encoding == "basis":
            moments = Moments(np.zeros(X.shape[1]), np.ones(X.shape[1]), 0.0)
        elif first:
            moments = Moments.of(X, weights)
        else:
            earlier = Moments(self.mean_, self.deviation_, self.training_weight_)
            moments = earlier.pooled(Moments.of(X, weights))
        self.mean_, self.deviation_, self.scale_ = moments.mean, moments.deviation, moments.scale

    def _scaled(self, X: np.ndarray) -> np.ndarray:
        if self.bounds_ is not None and self.clip and self.encoding == "angle":
            X = np.clip(X, *self.bounds_)
        return (X - self.mean_) / self.scale_

    def _starting_params(self, net: Network, data: Dataset, rng: np.random.Generator) -> np.ndarray:
        if self.initial_weights is not None:
            params = np.asarray(net.pack(self.initial_weights), dtype=float)
            _checks.finite("initial_weights", params)
            (weights, bias), *later = net.unpack(params)
            return shapes.join(
                [(weights * self.scale_[:, None], bias + self.mean_ @ weights), *later]
            )
        if recipes.is_wide(net):
            layers = starting.through_rows(net.circuit, data, self._loss().resting_output, rng)
            params = shapes.join(layers)
        else:
            params = np.array(net.init(rng))
        # Nothing is learnt about a constant feature, so another value of it must change nothing.
        weights, _ = shapes.split(net.sizes, params)[0]
        weights[self.deviation_ == 0] = 0
        return params

    def _dataset(self, net: Network, X: np.ndarray, y: np.ndarray, weights: Any) -> Dataset:
        _, rows, _ = net.checked(np.zeros(net.n_params), self._scaled(X))
        if net.passing == "qubits":
            shapes.require_room_for_states(net.sizes, shapes.FUSED_BYTES)
        return Dataset.of(rows, *self._encoded(y, weights))

    def _split(self, data: Dataset) -> tuple[Dataset, Dataset | None]:
        """The training rows, and under early stopping the same share of each class held out."""
        if not self.early_stopping:
            return data, None
        classes = data.targets if data.targets.ndim == 1 else np.zeros(len(data))
        order = np.random.default_rng(self.training_state_["seed"]).permutation(len(data))
        held = _split.held_out(classes, self.validation_fraction, order)
        if not data.weights[held].any():
            raise ValueError(
                f"validation_fraction={self.validation_fraction} holds out none of the "
                f"{len(data)} rows. Raise it, or turn early_stopping off."
            )
        return data[~held], data[held]
