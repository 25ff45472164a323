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
WIDE_SPREADS = 0.6, 3.0
# Its neurons start this many widths below the threshold at their own row, so most are mostly off.
WIDE_OFFSET = 0.4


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


def through_rows(
    circuit: NetworkCircuit, data: Dataset, output: float, rng: np.random.Generator
) -> Layers:
    """Wide layers in which each neuron turns on near a training row. Outputs start at `output`."""
    layers: list[tuple[np.ndarray, np.ndarray]] = []
    width, (least, most) = 0.5**circuit.order, np.log(WIDE_SPREADS)
    rows = data.draw(max(circuit.sizes[1:-1]), rng)
    for n_in, n_out in pairwise(circuit.sizes[:-1]):
        spreads = width * np.exp(rng.uniform(least, most, n_out))
        # A probability has about half the spread of a standardised feature.
        weights = rng.normal(size=(n_in, n_out)) * spreads * (2 if layers else 1) / n_in**0.5
        bias = THRESHOLD - WIDE_OFFSET * width - (rows[:n_out].T * weights).sum(0)
        layers.append((weights, bias))
        if len(layers) < len(circuit.sizes) - 2:
            rows = activation(clipped(rows @ weights + bias, np), circuit.order)
    angle = np.arctan((output / (1 - output)) ** (width / 2))
    return [*layers, (np.zeros(circuit.sizes[-2:]), np.full(circuit.sizes[-1], angle))]
