"""The QAOA circuit: as PennyLane's layers, and as the single gates that hardware runs."""

import math
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, NamedTuple

import networkx as nx
import numpy as np
import pennylane as qml

from qnn.qaoa.encoding import Encoding
from qnn.qaoa.problem import Problem

XY_MIXERS = ("complete", "ring")


@cache
def mixer_pairs(n_levels: int, mixer: str) -> tuple[tuple[int, int], ...]:
    """The pairs of levels that one mixer layer rotates, in order."""
    ring = mixer == "ring" and n_levels > 3
    return tuple((nx.cycle_graph if ring else nx.complete_graph)(n_levels).edges)


def prepare(encoding: Encoding) -> list[qml.operation.Operator]:
    """A W state on each one-hot group, in 2k − 3 CNOTs along a line, and |+⟩ on each free bit."""
    gates = []
    for group in encoding.groups:
        # First make level l the string of l + 1 ones, then clear all but the last.
        gates.append(qml.X(group[0]))
        for level, wire in enumerate(group[1:], start=1):
            stop = math.asin((len(group) - level + 1) ** -0.5)
            if level == 1:
                gates.append(qml.RY(math.pi - 2 * stop, wire))
            else:
                gates += [qml.RY(stop, wire), qml.CNOT([group[level - 1], wire])]
                gates.append(qml.RY(-stop, wire))
        gates += [qml.CNOT([group[level], group[level - 1]]) for level in range(1, len(group))]
    return gates + [qml.Hadamard(wire) for wire in encoding.free]


def mixer_hamiltonian(encoding: Encoding, mixer: str) -> qml.Hamiltonian:
    """`xy_mixer` inside each one-hot group, and `x_mixer` on the free bits."""
    graph = nx.Graph()
    for group in encoding.groups:
        graph.add_nodes_from(group)
        graph.add_edges_from((group[a], group[b]) for a, b in mixer_pairs(len(group), mixer))
    parts = [qml.qaoa.xy_mixer(graph), qml.qaoa.x_mixer(encoding.free)]
    terms = [term for part in parts for term in part.ops]
    weights = [weight for part in parts for weight in part.coeffs]
    return qml.Hamiltonian(weights or [0.0], terms or [qml.Identity(0)])


def layered_circuit(problem: Problem, mixer: str, labels: dict[int, Any]) -> Callable[[Any], Any]:
    """The quantum function that specifies the model. It returns the mean cost."""
    with qml.QueuingManager.stop_recording():
        start = prepare(problem.encoding)
        cost, mixing = problem.hamiltonian(), mixer_hamiltonian(problem.encoding, mixer)
        if labels:
            *start, cost, mixing = (qml.map_wires(op, labels) for op in (*start, cost, mixing))

    def circuit(angles: Any) -> Any:
        for gate in start:
            qml.apply(gate)
        for layer in range(len(angles)):
            qml.qaoa.cost_layer(angles[layer][0], cost)
            qml.qaoa.mixer_layer(angles[layer][1], mixing)
        return qml.expval(cost)

    return circuit


class Rotation(NamedTuple):
    """The gate `kind(rate · angle, wires)` of each layer; `column` is 0 for γ and 1 for β."""

    kind: type
    wires: tuple[int, ...]
    column: int
    rate: float


def layer_rotations(problem: Problem, mixer: str) -> Iterator[Rotation]:
    """One layer in few gates. On one-hot states it equals the layers above, up to a phase.

    XX and YY stay together as `IsingXY`, so that shifting a gate keeps the state one-hot.
    """
    encoding = problem.encoding
    fields, couplings = _fewest_terms(problem)
    for wire in np.flatnonzero(fields).tolist():
        yield Rotation(qml.RZ, (wire,), 0, 2 * fields[wire])
    for i, j in np.argwhere(couplings).tolist():
        yield Rotation(qml.IsingZZ, (i, j), 0, 2 * couplings[i, j])
    for group in encoding.groups:
        for a, b in mixer_pairs(len(group), mixer):
            yield Rotation(qml.IsingXY, (group[a], group[b]), 1, -2.0)
    for wire in encoding.free:
        yield Rotation(qml.RX, (wire,), 1, 2.0)


def _fewest_terms(problem: Problem) -> tuple[np.ndarray, np.ndarray]:
    """Z and ZZ weights that give the cost on one-hot states, up to a constant."""
    matrix, owners = problem.matrix.copy(), problem.encoding.owners
    linear = matrix.diagonal().copy()
    matrix[owners[:, None] == owners] = 0
    # A group of two holds one bit: write its first wire as one minus its second.
    for first, second in (group for group in problem.encoding.groups if len(group) == 2):
        linear += 2 * matrix[first]
        linear[second] -= linear[first]
        matrix[second] -= matrix[first]
        matrix[:, second] -= matrix[:, first]
        matrix[first] = matrix[:, first] = linear[first] = 0
    fields = -(linear + matrix.sum(axis=1)) / 2
    # Left in, rounding errors would give like problems circuits of unlike shape.
    fields[np.abs(fields) < 1e-14 * np.abs(matrix).max()] = 0
    return fields, np.triu(matrix, 1) / 2
