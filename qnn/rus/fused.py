"""A network's outputs and their pullback in NumPy and numba, with no tape: the path of training.

A layer has an angle for each neuron and input. Its inputs are the rows if it is the first, and
otherwise the states of the layer before.

From the last layer to the first, `values` has a column for each input. Row 0 is P(success from
here on) and the others P(success, output = 1), up to one constant.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pennylane as qml

from qnn import _arrays, _frameworks
from qnn.rus.averaging import (
    DERIVATIVE,
    LOG_SUCCESS_DERIVATIVE,
    ONE,
    SUCCESS,
    ZERO,
    Average,
    kernel,
)
from qnn.rus.circuit import Layers
from qnn.rus.closed_form import clipped
from qnn.rus.neuron import Neuron

# From the outputs' cotangent to the flat gradient, followed by the rows' if that is asked for.
Pullback = Callable[[np.ndarray, bool], np.ndarray]
# First-layer angles in a chunk of rows, and their least ratio to the later layers' angles.
CHUNK_ANGLES, LATER_LAYERS_RATIO = 2**13, 2
# First-layer angles whose results are kept for the pullback.
KEPT_ANGLES = 2**17
# The layers' relative chances of success are kept so that their product is above e to this.
LEAST_LOG_WEIGHT = -600
# A product of this many neurons' success is far from underflow.
SAFE_FACTORS = 16


def outputs(
    neuron: Neuron, split: Callable[[Any], Layers], params: Any, rows: Any, clip: bool
) -> Any:
    """The outputs as one operation of the arrays' framework. `split` cuts `params` into layers."""
    function = _Outputs(partial(evaluate, neuron, clip=clip), split, len(params), rows.shape)
    if not _arrays.is_traced(rows):
        return _frameworks.call(function, params, rows)
    return _frameworks.call(function, qml.math.concatenate([params, rows.reshape(-1)]))


class _Outputs(_frameworks.Function):
    """A function of the parameters, with the rows either as a constant or appended to them."""

    def __init__(
        self,
        run: Callable[..., tuple[np.ndarray, Pullback]],
        split: Callable[[Any], Layers],
        n_params: int,
        shape: tuple[int, int],
    ) -> None:
        self._run, self._split, self._n_params, self._rows_shape = run, split, n_params, shape
        _, last_biases = split(np.empty(n_params))[-1]
        self.shape = (shape[0], len(last_biases))

    def _arguments(self, x: np.ndarray, constants: tuple) -> tuple[Layers, np.ndarray]:
        rows = constants[0] if constants else x[self._n_params :].reshape(self._rows_shape)
        return self._split(x[: self._n_params]), rows

    def value(self, x: np.ndarray, *constants: np.ndarray) -> np.ndarray:
        return self._run(*self._arguments(x, constants), gradient=False)[0]

    def value_and_pullback(
        self, x: np.ndarray, *constants: np.ndarray
    ) -> tuple[np.ndarray, _frameworks.Pullback]:
        values, pull = self._run(*self._arguments(x, constants), gradient=True)
        return values, lambda cotangent: pull(cotangent, not constants)


def evaluate(
    neuron: Neuron, parameters: Layers, x: np.ndarray, gradient: bool, clip: bool
) -> tuple[np.ndarray, Pullback]:
    """Outputs of shape (rows, n_out), and their pullback."""
    # Each chunk of rows repeats the later layers, which must stay a small part of its work.
    later_angles = sum(len(bias) << len(weights) for weights, bias in parameters[1:])
    size = max(CHUNK_ANGLES, LATER_LAYERS_RATIO * later_angles) // len(parameters[0][1]) + 1
    if len(x) < 2 * size or not neuron.by_formula:
        return _evaluate(neuron, parameters, x, gradient, clip)
    chunks = [slice(start, start + size) for start in range(0, len(x), size)]
    n_params = sum(weights.size + bias.size for weights, bias in parameters)
    # Past a point, a formula is evaluated again sooner than its results are kept in fresh memory.
    n_kept = KEPT_ANGLES // (size * len(parameters[0][1])) if gradient else 0
    values, pullbacks = [], []
    for index, chunk in enumerate(chunks):
        found, pull = _evaluate(neuron, parameters, x[chunk], index < n_kept, clip)
        values.append(found)
        pullbacks.append(pull if index < n_kept else None)

    def pullback(cotangent: np.ndarray, in_rows: bool) -> np.ndarray:
        d_params, d_rows = np.zeros(n_params), []
        for chunk, kept in zip(chunks, pullbacks, strict=True):
            pull = kept or _evaluate(neuron, parameters, x[chunk], True, clip)[1]
            both = pull(cotangent[chunk], in_rows)
            d_params += both[:n_params]
            d_rows.append(both[n_params:])
        return np.concatenate([d_params, *d_rows])

    return np.concatenate(values), pullback


def _evaluate(
    neuron: Neuron, parameters: Layers, x: np.ndarray, gradient: bool, clip: bool
) -> tuple[np.ndarray, Pullback]:
    (weights, bias), *later = parameters
    first = np.dot(weights.T, x.T) + bias[:, None]
    thetas = [clipped(first, np) if clip else first, *(_bit_angles(*each) for each in later)]
    table = neuron.measure(np.concatenate(thetas, axis=None), gradient)
    layers, start = [], 0
    for theta in thetas:
        layers.append(_conditioned(table, start, *theta.shape))
        start += theta.size

    values = np.empty((1 + len(thetas[-1]), thetas[-1].shape[1]))
    values[0], values[1:] = 1, layers[-1][ONE]
    stages = []
    for depth in range(len(layers) - 1, 0, -1):
        weight = _weigh(layers[depth], values, math.exp(LEAST_LOG_WEIGHT / len(layers)))
        average = Average(layers[depth - 1], values)
        stages.append((layers[depth], weight, values, average))
        values = average.mean
    # The first layer's success is the same for every hidden state, and cancels.
    outputs = np.minimum(values[1:] / values[0], 1)

    def pullback(cotangent: np.ndarray, in_rows: bool) -> np.ndarray:
        d_values = _ratio_pullback(values, np.array(cotangent, dtype=float, order="C"))
        d_thetas = [np.zeros(thetas[0].shape)]
        for layer, weight, weighted, average in reversed(stages):
            d_values = average.pullback(d_values, d_thetas[-1])
            d_thetas.append(_weigh_pullback(layer, weight, weighted, d_values))
        d_thetas[-1] += d_values[1:] * layers[-1][DERIVATIVE]
        d_first, *d_later = d_thetas
        if clip:
            d_first[first != thetas[0]] = 0
        pieces = [np.dot(x.T, d_first.T), np.add.reduce(d_first, axis=1)]
        for d_theta, (later_weights, _) in zip(d_later, later, strict=True):
            pieces.append(_bit_angles_pullback(d_theta, len(later_weights)))
        if in_rows:
            pieces.append(d_first.T @ weights.T)
        return np.concatenate(pieces, axis=None)

    return outputs.T, pullback


@kernel
def _bit_angles(weights: np.ndarray, bias: np.ndarray) -> np.ndarray:
    """w·bits + b for every state of the bits, the first most significant."""
    theta = np.empty((len(bias), 1 << len(weights)))
    for j in range(len(bias)):
        theta[j, 0] = bias[j]
        for bit in range(len(weights)):
            weight, with_bit = weights[len(weights) - 1 - bit, j], theta[j, 1 << bit :]
            for state in range(1 << bit):
                with_bit[state] = theta[j, state] + weight
    return theta


@kernel
def _bit_angles_pullback(d_theta: np.ndarray, bits: int) -> np.ndarray:
    """The gradient of the weights, and of the biases as one more row. It uses up `d_theta`."""
    gradient = np.empty((bits + 1, len(d_theta)))
    for j in range(len(d_theta)):
        for bit in range(bits):
            size, total = 1 << (bits - 1 - bit), 0.0
            with_bit = d_theta[j, size:]
            for state in range(size):
                total += with_bit[state]
                d_theta[j, state] += with_bit[state]
            gradient[bit, j] = total
        gradient[bits, j] = d_theta[j, 0]
    return gradient


@kernel
def _conditioned(table: np.ndarray, start: int, width: int, inputs: int) -> np.ndarray:
    """A layer's planes, from its stretch of the measured pairs and of their derivatives, if any."""
    planes = np.empty((1 + 2 * len(table), width * inputs))
    zeros, ones = table[0, 0, start:], table[0, 1, start:]
    for i in range(width * inputs):
        success = zeros[i] + ones[i]
        planes[ZERO, i], planes[ONE, i] = zeros[i] / success, ones[i] / success
        planes[SUCCESS, i] = success
    if len(table) > 1:
        d_zeros, d_ones = table[1, 0, start:], table[1, 1, start:]
        for i in range(width * inputs):
            scale = 1 / planes[SUCCESS, i]
            planes[LOG_SUCCESS_DERIVATIVE, i] = (d_zeros[i] + d_ones[i]) * scale
            # In this form the derivative of P(1) keeps its precision near 0 and near 1.
            planes[DERIVATIVE, i] = (
                d_ones[i] * planes[ZERO, i] - d_zeros[i] * planes[ONE, i]
            ) * scale
    return planes.reshape((len(planes), width, inputs))


@kernel
def _weigh(layer: np.ndarray, values: np.ndarray, least: float) -> np.ndarray:
    """Multiply `values` by each input's relative chance that the layer succeeds, and return it."""
    _, width, inputs = layer.shape
    weight = np.empty(inputs)
    for j in range(width):
        for i in range(inputs):
            weight[i] = layer[SUCCESS, j, i] * (weight[i] if j else 1.0)
        if (width - 1 - j) % SAFE_FACTORS == 0:
            greatest = 0.0
            for i in range(inputs):
                greatest = max(greatest, weight[i])
            for i in range(inputs):
                weight[i] /= greatest
    for i in range(inputs):
        weight[i] = max(weight[i], least)
    for row in range(len(values)):
        for i in range(inputs):
            values[row, i] *= weight[i]
    return weight


@kernel
def _weigh_pullback(
    layer: np.ndarray, weight: np.ndarray, weighted: np.ndarray, d_values: np.ndarray
) -> np.ndarray:
    """Pull `d_values` back in place, and return dθ through the layer's success."""
    _, width, inputs = layer.shape
    d_log_weight, d_theta = np.zeros(inputs), np.empty((width, inputs))
    for row in range(len(weighted)):
        for i in range(inputs):
            d_log_weight[i] += d_values[row, i] * weighted[row, i]
            d_values[row, i] *= weight[i]
    for j in range(width):
        for i in range(inputs):
            d_theta[j, i] = d_log_weight[i] * layer[LOG_SUCCESS_DERIVATIVE, j, i]
    return d_theta


@kernel
def _ratio_pullback(values: np.ndarray, cotangent: np.ndarray) -> np.ndarray:
    d_values = np.zeros(values.shape)
    for row in range(1, len(values)):
        for i in range(values.shape[1]):
            d_values[row, i] = cotangent[i, row - 1] / values[0, i]
            d_values[0, i] -= d_values[row, i] * (values[row, i] / values[0, i])
    return d_values
