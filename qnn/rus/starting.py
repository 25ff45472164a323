"""Starting weights."""

from collections.abc import Callable
from importlib import import_module
from itertools import count, pairwise
from typing import Any

from qnn.rus.circuit import Layers, NetworkCircuit
from qnn.rus.closed_form import THRESHOLD

# The spread of an angle, in widths of the activation. Between hidden layers a small one would let
# the signal fade.
OUTER_SPREAD, INNER_SPREAD = 0.5, 3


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
