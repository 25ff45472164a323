"""A network whose layers are measured one by one, and pass on their probabilities."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from qnn._compiled import compiled
from qnn.rus.circuit import Layers
from qnn.rus.closed_form import PEAK, clipped
from qnn.rus.neuron import Neuron

# For each hidden layer, which neurons each row keeps, and by how much the rest are then scaled up.
Dropout = tuple[Sequence[np.ndarray], float]


def outputs(neuron: Neuron, layers: Layers, x: Any, clip: bool) -> Any:
    """The last layer's probabilities, differentiable in any framework. A layer is one job."""
    for weights, bias in layers:
        theta = x @ weights + bias
        x = neuron.activation(clipped(theta) if clip else theta)
    return x


def evaluate(
    neuron: Neuron, layers: Layers, x: np.ndarray, clip: bool, dropout: Dropout | None
) -> tuple[np.ndarray, Callable[[np.ndarray], np.ndarray]]:
    """`outputs` in NumPy with no tape, and the map from their cotangent to the flat gradient."""
    masks, gain = dropout or ((), 1.0)
    stages = []
    for depth, (weights, bias) in enumerate(layers):
        theta, kept = np.dot(x, weights), masks[depth] if depth < len(masks) else None
        _finish_angles(theta, gain if depth else 1.0, bias, clip, kept)
        q, derivative = neuron.activation_and_derivative(theta)
        stages.append((x, weights, derivative))
        x = q

    def pullback(cotangent: np.ndarray) -> np.ndarray:
        pieces: list[np.ndarray] = []
        for depth in range(len(stages) - 1, -1, -1):
            inputs, weights, derivative = stages[depth]
            d_sums = cotangent if pieces else np.array(cotangent, dtype=float, order="C")
            d_bias = _pull_through_neurons(d_sums, derivative, gain if depth else 1.0)
            pieces = [np.dot(inputs.T, d_sums), d_bias, *pieces]
            if depth:
                cotangent = np.dot(d_sums, weights.T)
        return np.concatenate(pieces, axis=None)

    return x, pullback


@compiled
def _finish_angles(theta: np.ndarray, gain: float, bias: np.ndarray, clip: bool, kept: Any) -> None:
    """Scale the weighted sums, add the biases, clip, and drop neurons, in place and in one pass."""
    least, most = (0.0, PEAK) if clip else (-np.inf, np.inf)
    for row in range(len(theta)):
        for neuron in range(len(bias)):
            angle = min(max(gain * theta[row, neuron] + bias[neuron], least), most)
            # At θ = 0 a neuron gives 0, and has no derivative.
            theta[row, neuron] = angle if kept is None or kept[row, neuron] else 0.0


@compiled
def _pull_through_neurons(cotangent: np.ndarray, derivative: np.ndarray, gain: float) -> np.ndarray:
    """Turn the outputs' cotangent into the weighted sums' in place, and return the biases'."""
    d_bias = np.zeros(cotangent.shape[1])
    for row in range(len(cotangent)):
        for neuron in range(len(d_bias)):
            d_theta = cotangent[row, neuron] * derivative[row, neuron]
            d_bias[neuron] += d_theta
            cotangent[row, neuron] = gain * d_theta
    return d_bias
