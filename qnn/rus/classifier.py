"""A scikit-learn classifier on a network of repeat-until-success neurons."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import scipy.sparse
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.class_weight import compute_class_weight, compute_sample_weight
from sklearn.utils.multiclass import check_classification_targets, is_multilabel
from sklearn.utils.validation import column_or_1d, validate_data

from qnn import _checks
from qnn._training import Callback
from qnn.rus.circuit import Layers
from qnn.rus.estimator import RUSEstimator
from qnn.rus.losses import IndependentBits, Loss, OneOfSeveral
from qnn.rus.training import CLIPPED_SMOOTHING


class RUSClassifier(ClassifierMixin, RUSEstimator):
    """A classifier that trains a `Network` by Adam on cross-entropy.

    Two classes take one output neuron. More take one each, and the outputs are normalised. A `y`
    of several columns of bits is multilabel, with one output each. Under `encoding="angle"`
    features are standardised inside, so pass them raw.

    Args:
        hidden: Neurons in each hidden layer; `()` is the single neuron. "auto" is one layer: 128
            that pass on probabilities, 8 to 10 that pass on qubits, or 3 in one circuit. It is
            narrower on IBM, and follows `initial_weights` if there are any.
        order: The steepness of the activation.
        tries: Runs of each block before the shot is dropped.
        encoding: "angle" for real features; "basis" gives each bit a qubit.
        device: Where the circuits run, as for `Network`.
        shots: Shots a circuit. None is exact, or a default on a device that can only sample.
        random_state: Seeds the starting weights, the batches, dropout and the shots.
        passing: What hidden neurons pass on. "auto" is "probabilities", unless `encoding="basis"`
            or `coherent=True` asks for "qubits". Only with "qubits" is the network one circuit.
        coherent: Whether a device runs the network as one circuit, or neuron by neuron.
        diff_method: "parameter-shift", "backprop" or "best", as for `Network`.
        learning_rate: Adam's step, which each layer scales to its inputs and to the activation's
            width. It falls to zero over the second half of training.
        batch_size: Rows a step. "auto" is all of up to 128 rows, and otherwise up to 256.
        max_iter: Epochs. "auto" makes 30·√rows steps, from 300 to 6,000, and fewer past 100
            features. If qubits are passed it is 50, within 150 and 3,000 steps. On IBM it is a
            few dozen steps.
        alpha: A factor on the L2 penalty, which grows by itself if a wide network overfits.
        dropout: The share of hidden probabilities left out for each row of a step. "auto" is 5%
            to 30%, by how much the network overfits, and less in a layer narrower than 64.
        clip: Keep every angle near [0, π/2]. The activation is periodic, so without this a far
            row can wrap round into another class.
        early_stopping: Stop once the loss of held-out rows stalls, and keep the best weights.
        validation_fraction: The share of rows that early stopping holds out.
        n_iter_no_change: The epochs for which their loss may fail to fall by `tol`.
        tol: The least fall that counts.
        warm_start: Let `fit` start from the fitted weights, on whatever `device` is now set.
        initial_weights: A (weights, biases) pair for each layer, in the features' own units.
        callback: Called with a `Step` after each step. Return True to stop.
        progress: Show a progress bar.
        class_weight: A weight for each label, or "balanced" to give every class the same total.
            Multilabel targets take "balanced" or a list with a dict for each column.

    Attributes:
        classes_: The labels, in the order of `predict_proba`'s columns.
        network_: The fitted `Network`. `network_(params_, X)` gives the outputs.
        params_: Its flat parameters, in the features' own units.
        coefs_: The same as each layer's weights, of shape (n_in, n_out).
        intercepts_: And as each layer's biases.
        layers_: The sizes of the network.
        passing_: What its hidden neurons pass on.
        loss_curve_: The mean loss of the training rows in each epoch, without the penalty.
        regularised_from_: How many of those epochs came before overfitting was measured, and the
            penalty and dropout were raised to match. None if it was not.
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
        class_weight: Mapping[Any, float] | Sequence[Mapping[int, float]] | str | None = None,
    ) -> None:
        super().__init__(
            hidden=hidden,
            order=order,
            tries=tries,
            encoding=encoding,
            device=device,
            shots=shots,
            random_state=random_state,
            passing=passing,
            coherent=coherent,
            diff_method=diff_method,
            learning_rate=learning_rate,
            batch_size=batch_size,
            max_iter=max_iter,
            alpha=alpha,
            dropout=dropout,
            clip=clip,
            early_stopping=early_stopping,
            validation_fraction=validation_fraction,
            n_iter_no_change=n_iter_no_change,
            tol=tol,
            warm_start=warm_start,
            initial_weights=initial_weights,
            callback=callback,
            progress=progress,
        )
        self.class_weight = class_weight

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Train for one epoch on these rows, going on from any earlier training.

        Args:
            X: The rows. Features are standardised by the first 200 rows or more.
            y: Their labels.
            classes: Every label that will come. The first call needs it, unless `y` is multilabel.
            sample_weight: A weight for each row.
        """
        if isinstance(self.class_weight, str):
            raise ValueError(
                "partial_fit cannot balance classes that it has yet to count. Give class_weight a "
                "dict, as from sklearn.utils.compute_class_weight."
            )
        if classes is None and not hasattr(self, "classes_") and not is_multilabel(y):
            raise ValueError("classes must be passed on the first call to partial_fit.")
        return self._partial_fit(X, y, sample_weight, classes)

    def predict_proba(self, X: Any) -> np.ndarray:
        """Each class's or label's probability, of shape (rows, classes)."""
        outputs = self._outputs(X)
        # A clipped angle gives exactly 0 or 1, which no training set could justify.
        least = CLIPPED_SMOOTHING if self._clips_angles() else 0
        if isinstance(loss := self._loss(), OneOfSeveral):
            return loss.predictions(np.maximum(outputs, least))
        outputs = outputs if self.multilabel_ else np.hstack([1 - outputs, outputs])
        return np.clip(outputs, least, 1 - least)

    def predict(self, X: Any) -> np.ndarray:
        """The most probable label of each row, or for multilabel targets a bit for each label."""
        probabilities = self.predict_proba(X)
        if self.multilabel_:
            return (probabilities > 0.5).astype(self.label_dtype_)
        return self.classes_[probabilities.argmax(1)]

    def _checked_table(self, X: Any, y: Any, reset: bool) -> tuple[np.ndarray, np.ndarray]:
        y = y.toarray() if scipy.sparse.issparse(y) else y
        X, y = validate_data(self, X, y, reset=reset, dtype=float, multi_output=True)
        if y.ndim > 1 and y.shape[1] == 1:
            y = column_or_1d(y, warn=True)
        check_classification_targets(y)
        if y.ndim > 1 and not np.isin(y, (0, 1)).all():
            raise ValueError("A y of several columns is multilabel, and must hold only 0 and 1.")
        return X, y

    def _meet_targets(self, y: np.ndarray, weights: np.ndarray, first: bool, classes: Any) -> int:
        if first:
            self.multilabel_, self.label_dtype_ = y.ndim > 1, y.dtype.str
            self.classes_ = np.unique(y if classes is None else classes)
            if self.multilabel_:
                self.classes_ = np.arange(y.shape[1])
            if len(self.classes_) < 2:
                raise ValueError("y holds one class; a classifier needs at least 2 classes.")
        elif not (
            classes is None or self.multilabel_ or np.array_equal(np.unique(classes), self.classes_)
        ):
            raise ValueError(f"classes must stay {self.classes_}; got {classes}.")
        return len(self.classes_) if self.multilabel_ or len(self.classes_) > 2 else 1

    def _encoded(self, y: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        columns = (len(self.classes_),) if self.multilabel_ else ()
        if y.shape[1:] != columns:
            raise ValueError(f"y must have shape {(len(y), *columns)}, as before; got {y.shape}.")
        if self.multilabel_:
            targets = y.astype(np.int64)
        elif len(unknown := np.setdiff1d(y, self.classes_)):
            raise ValueError(f"y holds labels that the model was not built for: {unknown[:5]}.")
        else:
            targets = np.searchsorted(self.classes_, y).astype(np.int64)
        if self.class_weight is None:
            return targets, weights
        weights = weights * self._class_weights(targets, weights)
        if not (np.isfinite(weights).all() and weights.min() >= 0 and weights.any()):
            raise ValueError(
                f"class_weight must be finite, not negative and not all 0; got {self.class_weight}."
            )
        return targets, weights

    def _class_weights(self, targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Each row's factor."""
        if self.multilabel_:
            return compute_sample_weight(self.class_weight, targets)
        if isinstance(self.class_weight, str) and self.class_weight == "balanced":
            totals = np.bincount(targets, weights)
            return totals.sum() / (np.count_nonzero(totals) * totals[targets])
        classes = self.classes_
        return compute_class_weight(self.class_weight, classes=classes, y=classes)[targets]

    def _loss(self) -> Loss:
        several = len(self.classes_) > 2 and not self.multilabel_
        return OneOfSeveral(len(self.classes_)) if several else IndependentBits()
