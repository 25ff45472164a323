"""How long to train, how far each parameter steps, and how hard it is pulled towards zero.

There are two recipes. One is for a few neurons, and one for wide layers that pass on probabilities.
The constants of the second were chosen on the tables of `benchmarks/bench_accuracy.py`.
"""

import math
from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from qnn.rus import overfitting, shapes, starting
from qnn.rus.closed_form import PEAK
from qnn.rus.dataset import Dataset
from qnn.rus.descent import Coordinates
from qnn.rus.losses import Loss
from qnn.rus.network import Network

FULL_BATCH_ROWS, LARGEST_BATCH, BATCHES_WANTED = 128, 256, 32
# How far past [0, π/2] a neuron that qubits control may turn. At order 1 it is then 3% off.
OVERSHOOT = math.pi / 8
NO_WHITENING = np.empty((0, 0))


def is_wide(net: Network) -> bool:
    return net.passing == "probabilities" and len(net.sizes) > 2


def recipe_for(net: Network, loss: Loss, data: Dataset | None) -> Recipe:
    """The recipe for a network. `data` is all the training rows, or None for a stream of them."""
    return Wide(net, loss, data) if is_wide(net) else Narrow(net, loss)


class Recipe(ABC):
    """The defaults that suit one kind of network."""

    SMALLEST_BATCH: int
    # Every step is billed, and two seconds go to each job.
    HARDWARE_STEPS: int
    # The penalty stops growing below this many rows, or a truth table could not be fitted.
    PENALTY_ROWS: int

    coordinates: Coordinates

    def __init__(self, net: Network, loss: Loss) -> None:
        self.net, self.loss = net, loss
        # The activation's width halves with each order, and so do useful weights and steps.
        self.width = 0.5**net.neuron.order

    def schedule(self, n_rows: int, batch_size: Any, max_iter: Any) -> tuple[int, int]:
        """Steps an epoch, and epochs."""
        if batch_size == "auto":
            batch_size = min(max(self.SMALLEST_BATCH, n_rows // BATCHES_WANTED), LARGEST_BATCH)
            batch_size = n_rows if n_rows <= FULL_BATCH_ROWS else batch_size
        batches = math.ceil(n_rows / batch_size)
        if max_iter != "auto":
            return batches, max_iter
        if self.net.neuron.executor.hardware:
            return batches, max(1, self.HARDWARE_STEPS // batches)
        return batches, math.ceil(self._steps(n_rows, batches) / batches)

    def most_rows(self, batch_size: Any, max_iter: Any) -> float:
        """The rows that training can visit. On hardware "auto" may not afford a whole epoch."""
        if max_iter != "auto" or not self.net.neuron.executor.hardware:
            return math.inf
        return self.HARDWARE_STEPS * (self.SMALLEST_BATCH if batch_size == "auto" else batch_size)

    def smoothing(self, shots: int) -> float:
        """What to add to a measured probability, below which shots cannot tell it from zero."""
        return 1 / shots

    def decay(self, total_weight: float, boost: float) -> np.ndarray:
        """The penalty is half the sum of `alpha` times this times each parameter's square."""
        decay = self._penalties(boost)
        return decay / (max(total_weight, self.PENALTY_ROWS) * self.width**2)

    def _per_layer(self, of_weights: Any, of_biases: Any) -> np.ndarray:
        """A flat array from one number for each layer's weights, and one for its biases."""
        flat = np.empty(self.net.n_params)
        layers = shapes.split(self.net.sizes, flat)
        values = np.broadcast_arrays(of_weights, of_biases)
        for (weights, biases), weight, bias in zip(layers, *values, strict=True):
            weights[:], biases[:] = weight, bias
        return flat

    @abstractmethod
    def _steps(self, n_rows: int, batches: int) -> float:
        """The steps that "auto" aims at on a simulator."""

    @abstractmethod
    def _penalties(self, boost: float) -> np.ndarray:
        """A flat array of each parameter's penalty, before the rows and the order count."""

    def bound(self, params: np.ndarray) -> None:
        """After a step, bring the parameters back in place to where they may be."""
        if self.net.passing == "qubits" and self.net.circuit.clip:
            for weights, bias in shapes.split(self.net.sizes, params)[1:]:
                _bound_angles(weights, bias)


class Narrow(Recipe):
    """For a single layer, and for hidden layers that pass on qubits."""

    SMALLEST_BATCH, HARDWARE_STEPS, PENALTY_ROWS = 64, 30, 200
    # "auto" aims at this many epochs, within these numbers of steps.
    EPOCHS, FEWEST_STEPS, MOST_STEPS = 50, 150, 3000
    # Adam moves all of a neuron's weights at once. With many inputs a full step would carry its
    # angle round the activation's period, so the step falls as this power of their number.
    STEP_POWER = -0.6

    def __init__(self, net: Network, loss: Loss) -> None:
        super().__init__(net, loss)
        n_inputs = np.array(net.sizes[:-1], dtype=float)
        shares = self.width * self._per_layer(n_inputs**self.STEP_POWER, 1.0)
        self.coordinates = Coordinates(np.array(net.sizes), shares, NO_WHITENING, 0.0)

    def _steps(self, n_rows: int, batches: int) -> float:
        return min(max(self.FEWEST_STEPS, self.EPOCHS * batches), self.MOST_STEPS)

    def _penalties(self, boost: float) -> np.ndarray:
        return self._per_layer(np.full(len(self.net.sizes) - 1, boost), 0.0)


def _bound_angles(weights: np.ndarray, bias: np.ndarray) -> None:
    """Shrink a layer in place until no state of its input qubits turns a neuron too far.

    Such angles are made by gates, so they cannot be clipped.
    """
    middle = np.clip(bias + weights.sum(0) / 2, 0, PEAK)
    room = np.minimum(middle, PEAK - middle) + OVERSHOOT
    weights *= room / np.maximum(np.abs(weights).sum(0) / 2, room)
    bias[:] = middle - weights.sum(0) / 2


class Wide(Recipe):
    """For hidden layers that pass on probabilities. Adam sees centred and whitened inputs."""

    SMALLEST_BATCH, HARDWARE_STEPS, PENALTY_ROWS = 128, 24, 100
    # "auto" takes this many steps for each of √rows, within these bounds.
    STEPS_PER_ROOT_ROW, FEWEST_STEPS, MOST_STEPS = 30, 300, 6000
    # Past this many features rows are fitted ever sooner, and the steps fall as this power of
    # their number, down to the fewest that can measure overfitting.
    MANY_FEATURES, FEATURE_POWER = 100, -0.6
    # Steps as multiples of the learning rate: over √inputs in the first layer; in later ones over
    # the inputs for weights, and over √inputs for biases.
    FIRST_STEP, LATER_STEP, LATER_BIAS_STEP = 1.5, 11.0, 6.5
    # Penalties for each input of a layer. Both fall as this power of the number of classes, which
    # share the rows.
    HIDDEN_PENALTY, OUTPUT_PENALTY, CLASS_POWER = 0.012, 0.075, -0.25
    # The outputs' penalty follows only this power of the boost against overfitting.
    OUTPUT_BOOST_POWER = 0.4
    # A neuron that starts on a pair of features pays for them as if there were no others, and for
    # any other this many times what a dense neuron pays.
    STRAY_PENALTY = 4
    # About the mean of a hidden probability.
    CENTRE = 1 / 3
    # Added to each variance before whitening, so that no direction's step grows more than fivefold.
    WHITENING_FLOOR = 0.04
    # Past this, whitening would cost more than the rest of a step.
    MOST_WHITENED_FEATURES = 256
    # The survivors that an outcome is credited with, besides those that showed it.
    UNSEEN_SHOTS = 2

    def __init__(self, net: Network, loss: Loss, data: Dataset | None) -> None:
        super().__init__(net, loss)
        n_inputs = np.array(net.sizes[:-1], dtype=float)
        of_weights, of_biases = self.LATER_STEP / n_inputs, self.LATER_BIAS_STEP / n_inputs**0.5
        of_weights[0] = of_biases[0] = self.FIRST_STEP / n_inputs[0] ** 0.5
        of_weights[-1] /= loss.gain
        of_biases[-1] /= loss.gain
        shares = self.width * self._per_layer(of_weights, of_biases)
        whitening = NO_WHITENING
        if data is not None and 1 < net.sizes[0] <= self.MOST_WHITENED_FEATURES:
            whitening = self._whitening(data)
        self.coordinates = Coordinates(np.array(net.sizes), shares, whitening, self.CENTRE)

    def _whitening(self, data: Dataset) -> np.ndarray:
        covariance = np.cov(data.rows.T, aweights=data.weights, bias=True)
        variances, axes = np.linalg.eigh(covariance)
        gains = np.sqrt((1 + self.WHITENING_FLOOR) / (variances + self.WHITENING_FLOOR))
        # Adam would magnify even rounding errors into weights for a constant feature.
        axes[np.diag(covariance) == 0] = 0
        return (axes * gains) @ axes.T

    def _steps(self, n_rows: int, batches: int) -> float:
        # Batches smaller than the default need more steps to see each row as often.
        rows = max(n_rows, (batches - 1) * self.SMALLEST_BATCH)
        steps = min(max(self.STEPS_PER_ROOT_ROW * rows**0.5, self.FEWEST_STEPS), self.MOST_STEPS)
        share = min((self.net.sizes[0] / self.MANY_FEATURES) ** self.FEATURE_POWER, 1)
        return max(share * steps, overfitting.FEWEST_STEPS)

    def smoothing(self, shots: int) -> float:
        # An output is one neuron's share of its survivors, and not a mean over hidden states.
        fewest_survivors = shots * self.net.neuron.least_success
        return self.UNSEEN_SHOTS / (fewest_survivors + 4 * self.UNSEEN_SHOTS)

    def _penalties(self, boost: float) -> np.ndarray:
        sizes, shared = self.net.sizes, self.loss.n_choices**self.CLASS_POWER
        # A probability has about half the spread of a standardised feature.
        by_layer = self.HIDDEN_PENALTY * boost * np.array(sizes[:-1]) / 4
        by_layer[-1] = self.OUTPUT_PENALTY * boost**self.OUTPUT_BOOST_POWER * sizes[-2]
        by_layer[-1] *= self.loss.gain**2
        penalties = self._per_layer(by_layer, 0.0)
        own = starting.own_features(*sizes[:2])
        n_inputs = np.where(own, own.sum(0), self.STRAY_PENALTY * sizes[0])
        penalties[: own.size] = self.HIDDEN_PENALTY * boost * n_inputs.ravel()
        return penalties * shared
