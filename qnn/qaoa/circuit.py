"""The QAOA circuit in `qml.qaoa`'s layers and mixers, and the transform to hardware's few gates."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cache, lru_cache
from itertools import combinations
from typing import Any

import networkx as nx
import pennylane as qml
from pennylane.operation import Operator
from pennylane.tape import QuantumScript

from qnn.qaoa.encoding import Encoding
from qnn.qaoa.polynomial import Terms

XY_MIXERS = ("complete", "ring")
_Z_ROTATIONS = {1: qml.RZ, 2: qml.IsingZZ}


@cache
def mixer_pairs(n_wires: int, mixer: str) -> tuple[tuple[int, int], ...]:
    """The pairs of a group's wires that a mixer layer rotates, in networkx's order."""
    if mixer == "ring" and n_wires > 3:
        return tuple(nx.cycle_graph(n_wires).edges)
    return tuple(combinations(range(n_wires), 2))


def dicke_state(wires: Sequence[int], weight: int) -> list[Operator]:
    """The even superposition of all strings with `weight` ones, in CNOTs between neighbours.

    As in Bärtschi and Eidenbenz (arXiv 1904.07358), the wires not yet settled count the ones that
    are left, in unary. Each step settles the first of them: of m wires with l ones, it stays 1 with
    probability l/m, and otherwise the first zero moves to the front. For k of n that takes under
    6k(n − k) CNOTs, and 2n − 3 for a W state.
    """
    if 2 * weight > len(wires):
        return dicke_state(wires, len(wires) - weight) + [qml.X(wire) for wire in wires]
    gates = [qml.X(wire) for wire in wires[:weight]]
    # A W state's closing CNOTs can wait to the end, which saves swaps on IBM's chips.
    closing: list[Operator] = []
    for settled in range(len(wires) - 1):
        rest = wires[settled:]
        for ones in range(min(weight, len(rest) - 1), 0, -1):
            last_one, first_zero = rest[ones - 1], rest[ones]
            # The pair turns from |10⟩ to sin(stay)|10⟩ + cos(stay)|01⟩.
            stay = math.asin(math.sqrt(ones / len(rest)))
            forward, back = qml.CNOT([last_one, first_zero]), qml.CNOT([first_zero, last_one])
            if ones < weight - settled:
                # More ones than this are left, so a zero that is here only passes through.
                gates += [qml.X(last_one), back, forward, qml.X(first_zero)]
                continue
            if not settled:
                gates.append(qml.RY(math.pi - 2 * stay, first_zero))
            elif ones == weight:
                gates += [qml.RY(stay, first_zero), forward, qml.RY(-stay, first_zero)]
            else:
                # If the next wire is set, the zero came from further on, and passes through.
                behind = [qml.CNOT([rest[ones + 1], first_zero])] if ones + 1 < len(rest) else []
                up, down = qml.RY(stay / 2, first_zero), qml.RY(-stay / 2, first_zero)
                gates += [back, up, *behind, up, forward, down, *behind, down]
            (closing if weight == 1 else gates).append(back)
    return gates + closing


@lru_cache(maxsize=4096)
def _z_word(wires: tuple[int, ...]) -> Operator:
    if len(wires) < 2:
        return qml.Z(*wires) if wires else qml.Identity(0)
    return qml.prod(*map(qml.Z, wires))


@qml.QueuingManager.stop_recording()
def hamiltonian(z_terms: Terms) -> qml.Hamiltonian:
    """The sum of these products of Z."""
    return qml.Hamiltonian(list(z_terms.values()), list(map(_z_word, z_terms)))


@lru_cache(maxsize=32)
@qml.QueuingManager.stop_recording()
def _start_and_mixer(encoding: Encoding, mixer: str) -> tuple[list[Operator], qml.Hamiltonian]:
    """A Dicke state and `xy_mixer` for each group, and |+⟩ and `x_mixer` for the free bits."""
    start, graph = [], nx.Graph()
    for group, weight in encoding.constraints:
        start += dicke_state(group, weight)
        if 0 < weight < len(group):
            graph.add_nodes_from(group)
            graph.add_edges_from((group[a], group[b]) for a, b in mixer_pairs(len(group), mixer))
    start += [qml.Hadamard(wire) for wire in encoding.free]
    parts = [qml.qaoa.xy_mixer(graph), qml.qaoa.x_mixer(encoding.free)]
    terms = [term for part in parts for term in part.ops]
    weights = [weight for part in parts for weight in part.coeffs]
    return start, qml.Hamiltonian(weights or [0.0], terms or [qml.Identity(0)])


def layered_circuit(
    cost: qml.Hamiltonian, encoding: Encoding, mixer: str, labels: dict[int, Any] | None = None
) -> Callable[[Any], Any]:
    """The quantum function that specifies the model. From angles, it returns the mean cost."""
    start, mixing = _start_and_mixer(encoding, mixer)
    if labels:
        with qml.QueuingManager.stop_recording():
            *start, cost, mixing = (qml.map_wires(op, labels) for op in (*start, cost, mixing))

    def circuit(angles: Any) -> Any:
        for gate in start:
            qml.apply(gate)
        for layer in range(len(angles)):
            qml.qaoa.cost_layer(angles[layer][0], cost)
            qml.qaoa.mixer_layer(angles[layer][1], mixing)
        return qml.expval(cost)

    return circuit


@qml.transform
def few_gates(tape: QuantumScript) -> tuple[list[QuantumScript], Callable[[Any], Any]]:
    """Write each layer of `layered_circuit` as one rotation a term, up to a global phase.

    XX and YY stay together as `IsingXY`, so that shifting a gate keeps the state valid.
    """
    gates: list[Operator] = []
    for op in tape.operations:
        gates += _rotations(op) if isinstance(op, qml.ApproxTimeEvolution) else [op]
    return [tape.copy(operations=gates)], lambda results: results[0]


def _rotations(layer: qml.ApproxTimeEvolution) -> Iterator[Operator]:
    time = layer.parameters[-1]
    for word, weight in layer.hyperparameters["hamiltonian"].pauli_rep.items():
        letters, wires, angle = "".join(word.values()), list(word), 2 * time * weight
        if letters == "X":
            yield qml.RX(angle, wires)
        elif letters == "XX":
            # `xy_mixer` follows each XX with a YY of the same weight, and this gate is both.
            yield qml.IsingXY(-2 * angle, wires)
        elif "Z" in letters:
            yield _Z_ROTATIONS.get(len(wires), qml.MultiRZ)(angle, wires)
