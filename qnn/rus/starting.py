"""Starting weights."""

from collections.abc import Callable
from importlib import import_module
from itertools import count, pairwise
from typing import Any

import numpy as np

from qnn.rus.circuit import Layers, NetworkCircuit
from qnn.rus.closed_form import THRESHOLD, activation, clipped
from qnn.rus.dataset import Dataset

# The spread of an angle, in widths of the activation. Between hidden layers a small one would let
# the signal fade.
OUTER_SPREAD, INNER_SPREAD = 0.5, 3
# In a wide layer the spreads are log-uniform in this range: some neurons start smooth, some sharp.
WIDE_SPREADS = 0.7, 2.4
# Its neurons start this many widths below the threshold at their own row, so most are mostly off.
WIDE_OFFSET = 0.55
# This many of a wide first layer's neurons look at every feature, or this share if that is more.
FEWEST_DENSE, DENSE_SHARE = 16, 1 / 8


def near_threshold(circuit: NetworkCircuit, normals: Callable[[tuple[int, int]], Any]) -> Layers:
    """Small weights, from a source of standard normal arrays, and mean angles at the threshold."""
    layers = []
    for depth, (n_in, n_out) in enumerate(pairwise(circuit.sizes)):
        spread = INNER_SPREAD if 0 < depth < len(circuit.sizes) - 2 else OUTER_SPREAD
        weights = spread / (2**circuit.order * n_in**0.5) * normals((n_in, n_out))
        mean_input = 0.5 if depth or circuit.encoding == "basis" else 0
        layers.append((weights, THRESHOLD - mean_input * weights.sum(0)))
    return layers


def jax_normals(key: Any) -> Callable[[tuple[int, int]], Any]:
    """A source of normal arrays from a jax key, which may be traced."""
    random, calls = import_module("jax.random"), count()
    return lambda shape: random.normal(random.fold_in(key, next(calls)), shape)


def own_features(n_features: int, width: int) -> np.ndarray:
    """Which features each neuron of a wide first layer starts on: a mask, (n_features, width).

    Most get a pair, and the pairs are spread evenly. A table's columns mostly act alone or two at
    a time, each through a curve of its own, which such neurons learn from few rows. With more
    features than neurons, pairs would favour a few by chance, and there are none.
    """
    own = np.ones((n_features, width), dtype=bool)
    n_pairs = width - max(FEWEST_DENSE, int(DENSE_SHARE * width))
    if 2 < n_features <= width and n_pairs > 0:
        neurons = np.arange(n_pairs)
        first = neurons * n_features // n_pairs
        second = (first + 1 + neurons % (n_features - 1)) % n_features
        own[:, neurons] = False
        own[first, neurons] = own[second, neurons] = True
    return own


def through_rows(
    circuit: NetworkCircuit, data: Dataset, output: float, rng: np.random.Generator
) -> Layers:
    """Wide layers in which each neuron turns on near a training row. Outputs start at `output`."""
    layers: list[tuple[np.ndarray, np.ndarray]] = []
    width, (least, most) = 0.5**circuit.order, np.log(WIDE_SPREADS)
    rows = data.draw(max(circuit.sizes[1:-1]), rng)
    for n_in, n_out in pairwise(circuit.sizes[:-1]):
        spreads = width * np.exp(rng.uniform(least, most, n_out))
        weights = rng.normal(size=(n_in, n_out)) * spreads
        if layers:
            # A probability has about half the spread of a standardised feature.
            weights *= 2 / n_in**0.5
        else:
            own = own_features(n_in, n_out)
            weights *= own / own.sum(0) ** 0.5
        bias = THRESHOLD - WIDE_OFFSET * width - (rows[:n_out].T * weights).sum(0)
        layers.append((weights, bias))
        if len(layers) < len(circuit.sizes) - 2:
            rows = activation(clipped(rows @ weights + bias, np), circuit.order)
    angle = np.arctan((output / (1 - output)) ** (width / 2))
    return [*layers, (np.zeros(circuit.sizes[-2:]), np.full(circuit.sizes[-1], angle))]
