"""Mixers that keep a constraint, in stock PennyLane scripts and through the engine."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise

import networkx as nx
import numpy as np
import pennylane as qml

from benchmarks.bench_simulator import (
    Script,
    against_lightning,
    dense_cost,
    in_groups,
    large_gradient,
)
from benchmarks.harness import Figure, Race, race, timed
from qnn.simulator import engine, memory

MIXERS = {"ring": nx.cycle_graph, "complete": nx.complete_graph}
# Two states, the cost's table, the start, and the indices of the mixer's stages.
MOST_BYTES = 96


def portfolio(n: int, k: int, mixer: str, groups: int = 1) -> Script:
    name = (
        f"{groups} groups of " if groups > 1 else ""
    ) + f"{n} wires at weight {k}, {mixer} mixer"
    return in_groups(name, dense_cost(groups * n), groups, n, k, MIXERS[mixer])


def from_a_basis_state(n: int, k: int) -> Script:
    """A ring over more wires than a vector of amplitudes could be given for."""
    ones = np.diff(np.arange(n + 1) * k // n)
    mixer, name = qml.qaoa.xy_mixer(nx.cycle_graph(n)), f"{n} wires at weight {k}, ring, depth 3"
    prepare = partial(qml.BasisState, ones, range(n))
    return Script(name, prepare, dense_cost(n), mixer, 3, math.comb(n, k))


def constrained(problem: str, n: int) -> Script:
    """A problem of `qml.qaoa` whose feasible states match a 3-regular graph's independent sets."""
    graph = nx.random_regular_graph(3, n, seed=1)
    states = 1 + sum(1 for _ in nx.enumerate_all_cliques(nx.complement(graph)))
    given = nx.complement(graph) if problem == "max_clique" else graph
    cost, mixer = getattr(qml.qaoa, problem)(given, constrained=True)
    prepare = partial(qml.BasisState, np.full(n, int(problem == "min_vertex_cover")), range(n))
    return Script(f"constrained {problem}, {n} nodes, depth 3", prepare, cost, mixer, 3, states)


def against_ffsim(n: int, k: int) -> Iterator[Race]:
    """A dense cost and a chain, where ffsim's hopping fermions are the XY mixer's qubits."""
    import ffsim

    rng, sizes, electrons = np.random.default_rng(0), [engine.FixedWeight(n, k)], (k, 0)
    matrix, angles = np.triu(rng.normal(size=(n, n))) / n**0.5, rng.uniform(0.1, 0.6, (3, 2))
    chain = list(pairwise(range(n)))
    table, ansatz = engine.cost_table(sizes, np.zeros(n), matrix), engine.Ansatz(sizes, [chain])
    # ffsim has ½ Σ Z[i, j]·nᵢ·nⱼ for each spin, and here all have one spin.
    coulomb = matrix + matrix.T
    ones = np.ones(ansatz.count, dtype=complex)
    costs = ffsim.contract.contract_diag_coulomb(ones, coulomb, n, electrons).real.copy()

    def gate_by_gate(state: np.ndarray, beta: float) -> np.ndarray:
        for pair in chain:
            state = ffsim.apply_tunneling_interaction(state, -beta, pair, n, electrons, copy=False)
        return state

    def layer_at_once(state: np.ndarray, beta: float) -> np.ndarray:
        """Hops along a chain are free fermions, so a layer is one rotation of the orbitals."""
        layer = np.eye(n, dtype=complex)
        for a, b in chain:
            layer[[a, b]] = np.cos(beta) * layer[[a, b]] - 1j * np.sin(beta) * layer[[b, a]]
        return ffsim.apply_orbital_rotation(state, layer, n, electrons, copy=False)

    def on_ffsim(mix: Callable[[np.ndarray, float], np.ndarray]) -> float:
        state = ones / ansatz.count**0.5
        for gamma, beta in angles:
            state = mix(state * np.exp(-1j * gamma * costs), beta)
        return float(np.einsum("i,i", np.abs(state) ** 2, costs))

    case = f"{n} wires at weight {k}, chain mixer, depth 3: energy through the engine"
    ours = timed(lambda: ansatz.run(table, angles).expectation(table), 0.5)
    # The second way works for a chain alone, and is held to the goal for any peer.
    for way, mix, goal in (("gate by gate", gate_by_gate, 50), ("layer at once", layer_at_once, 2)):
        yield race(case, ours, f"ffsim, {way}", partial(on_ffsim, mix), goal=goal, budget=0.5)


def run(quick: bool) -> Iterator[Race | Figure]:
    yield against_lightning(portfolio(14, 7, "ring"), "gradient", 2)
    yield against_lightning(constrained("max_independent_set", 14), "gradient", 2)
    if quick:
        return
    for k, goal in ((10, 200), (5, 300)):
        for mixer in MIXERS:
            yield against_lightning(portfolio(20, k, mixer), "gradient", goal)
    for problem in ("max_independent_set", "min_vertex_cover", "max_clique"):
        yield against_lightning(constrained(problem, 20), "gradient", 200)
    for script in (portfolio(19, 7, "ring"), portfolio(9, 4, "complete", groups=2)):
        yield against_lightning(script, "gradient", 50)
    yield from against_ffsim(20, 10)
    for script in (from_a_basis_state(60, 5), from_a_basis_state(28, 14)):
        if memory.fits([script.states], MOST_BYTES):
            yield from large_gradient(script, MOST_BYTES)
