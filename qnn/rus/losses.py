"""What the estimators minimise, as functions of a network's output probabilities."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from qnn._compiled import compiled

# The weight of log²(sum of outputs) in the loss of several classes.
ANCHOR = 0.01


class Loss(ABC):
    """A loss, and how outputs stand for targets under it.

    Attributes:
        gain: How fast a prediction follows an output neuron's angle, as a multiple of a logit's
            speed. The last layer's steps and penalty are scaled by it.
        resting_output: What each output should be before anything is learnt.
        n_choices: The outputs that compete for a row.
        noise_power: The penalty grows as this power of the held-out error. Misplaced class
            boundaries give middling errors with no noise at all, so for them it is high.
    """

    gain: float = 1.0
    resting_output: float = 0.5
    n_choices: int = 1
    noise_power: float = 3.5

    @abstractmethod
    def __call__(
        self, outputs: np.ndarray, targets: np.ndarray, weights: np.ndarray, smoothing: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each row's loss, and the gradient in the outputs of their sum under `weights`.

        `smoothing` is added to a probability before its logarithm is taken.
        """

    def predictions(self, outputs: np.ndarray) -> np.ndarray:
        """What the outputs expect of `vectors(targets)`."""
        return outputs

    def vectors(self, targets: np.ndarray) -> np.ndarray:
        """The targets with a column for each output."""
        return targets.reshape(len(targets), -1)


class IndependentBits(Loss):
    """Cross-entropy for two classes, or for several labels at once: an output for each bit."""

    def __call__(
        self, outputs: np.ndarray, targets: np.ndarray, weights: np.ndarray, smoothing: float
    ) -> tuple[np.ndarray, np.ndarray]:
        return _cross_entropy_of_bits(outputs, self.vectors(targets), weights, smoothing)


@compiled
def _cross_entropy_of_bits(
    outputs: np.ndarray, bits: np.ndarray, weights: np.ndarray, smoothing: float
) -> tuple[np.ndarray, np.ndarray]:
    losses, gradient = np.zeros(len(outputs)), np.empty(outputs.shape)
    for row in range(len(outputs)):
        for label in range(outputs.shape[1]):
            bit, output = bits[row, label], outputs[row, label]
            right = (output if bit else 1 - output) + smoothing
            losses[row] -= np.log(right)
            gradient[row, label] = (-weights[row] if bit else weights[row]) / right
    return losses, gradient


class OneOfSeveral(Loss):
    """Cross-entropy of normalised outputs, one for each class. Targets are class indices."""

    def __init__(self, n_classes: int) -> None:
        self.n_choices, self.resting_output = n_classes, 1 / n_classes

    def __call__(
        self, outputs: np.ndarray, targets: np.ndarray, weights: np.ndarray, smoothing: float
    ) -> tuple[np.ndarray, np.ndarray]:
        return _normalised_cross_entropy(outputs, targets, weights, smoothing)

    def predictions(self, outputs: np.ndarray) -> np.ndarray:
        scores = outputs + np.finfo(float).tiny
        return scores / scores.sum(1, keepdims=True)

    def vectors(self, targets: np.ndarray) -> np.ndarray:
        return (targets[:, None] == np.arange(self.n_choices)).astype(float)


@compiled
def _normalised_cross_entropy(
    outputs: np.ndarray, classes: np.ndarray, weights: np.ndarray, smoothing: float
) -> tuple[np.ndarray, np.ndarray]:
    losses, gradient = np.empty(len(outputs)), np.empty(outputs.shape)
    for row in range(len(outputs)):
        right, total = outputs[row, classes[row]] + smoothing, 0.0
        for output in outputs[row]:
            total += output + smoothing
        # Only ratios decide the class. Left free, the outputs sink below a device's noise.
        log_total = np.log(total)
        losses[row] = log_total - np.log(right) + ANCHOR * log_total**2
        for each in range(outputs.shape[1]):
            gradient[row, each] = weights[row] * (1 + 2 * ANCHOR * log_total) / total
        gradient[row, classes[row]] -= weights[row] / right
    return losses, gradient


@dataclass
class Squares(Loss):
    """Half the squared error of standardised targets, which outputs give as span · (q − 1/2)."""

    span: float
    noise_power = 1

    def __post_init__(self) -> None:
        # At q = 1/2 a logit moves four times as fast as q.
        self.gain = self.span / 4

    def __call__(
        self, outputs: np.ndarray, targets: np.ndarray, weights: np.ndarray, smoothing: float
    ) -> tuple[np.ndarray, np.ndarray]:
        errors = self.predictions(outputs) - targets
        return (errors**2).sum(1) / 2, self.span * weights[:, None] * errors

    def predictions(self, outputs: np.ndarray) -> np.ndarray:
        return self.span * (outputs - 0.5)
