"""One step of the estimators' optimiser, compiled, in coordinates that make the loss rounder."""

from typing import NamedTuple

import numpy as np

from qnn import _adam
from qnn._compiled import compiled, inlined

ADAM = _adam.Adam(momentum=0.9, variance_momentum=0.99)

_update = inlined(_adam.update)


class Coordinates(NamedTuple):
    """How Adam sees a network's flat parameters.

    Attributes:
        sizes: The network's sizes.
        shares: Each parameter's step, as a multiple of the learning rate.
        whitening: The symmetric matrix that whitens the features, or an empty one.
        centre: Later layers see their inputs less this.
    """

    sizes: np.ndarray
    shares: np.ndarray
    whitening: np.ndarray
    centre: float


def step(
    coordinates: Coordinates,
    params: np.ndarray,
    gradient: np.ndarray,
    decay: np.ndarray,
    moments: tuple[np.ndarray, np.ndarray],
    count: int,
    rate: float,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """New parameters, and Adam's new mean and variance. It uses up `gradient`.

    `decay` times the parameters is the gradient of their penalty. `count` starts at 1.
    """
    momenta, rate = (ADAM.momentum, ADAM.variance_momentum), rate * ADAM.unbias(count)
    return _step(*coordinates, params, gradient, decay, *moments, momenta, rate)


@compiled(fastmath={"contract"})
def _step(
    sizes: np.ndarray,
    shares: np.ndarray,
    whitening: np.ndarray,
    centre: float,
    params: np.ndarray,
    gradient: np.ndarray,
    decay: np.ndarray,
    mean: np.ndarray,
    variance: np.ndarray,
    momenta: tuple[float, float],
    rate: float,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Take the gradient into Adam's coordinates, find the move there, and take that back out."""
    for i in range(len(params)):
        gradient[i] += decay[i] * params[i]
    _whiten(gradient, whitening, sizes[1])
    for weights, bias in _later_layers(gradient, sizes):
        for i in range(len(weights)):
            for j in range(len(bias)):
                weights[i, j] -= centre * bias[j]

    move, new_mean, new_variance = gradient, np.empty(len(params)), np.empty(len(params))
    for i in range(len(params)):
        direction, new_mean[i], new_variance[i] = _update(
            gradient[i], gradient[i] * gradient[i], mean[i], variance[i], momenta[0], momenta[1]
        )
        move[i] = rate * shares[i] * direction

    _whiten(move, whitening, sizes[1])
    for weights, bias in _later_layers(move, sizes):
        for i in range(len(weights)):
            for j in range(len(bias)):
                bias[j] -= centre * weights[i, j]
    for i in range(len(params)):
        move[i] = params[i] - move[i]
    return move, new_mean, new_variance


@compiled
def _whiten(flat: np.ndarray, whitening: np.ndarray, width: int) -> None:
    """Multiply the first layer's weights by `whitening`, in place."""
    first = flat[: len(whitening) * width]
    whitened = np.dot(whitening, first.reshape((len(whitening), width))).ravel()
    for i in range(len(first)):
        first[i] = whitened[i]


@compiled
def _later_layers(flat: np.ndarray, sizes: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """Views of the weights and biases of each layer but the first."""
    layers, start = [], (sizes[0] + 1) * sizes[1]
    for depth in range(1, len(sizes) - 1):
        n_in, n_out = sizes[depth], sizes[depth + 1]
        layer = flat[start : start + (n_in + 1) * n_out].reshape((n_in + 1, n_out))
        layers.append((layer[:n_in], layer[n_in]))
        start += layer.size
    return layers
