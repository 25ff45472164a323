"""`qnn.QAOA` with fixed weights and higher degrees, and what its circuits keep on hardware."""

import itertools
from collections.abc import Iterator

import networkx as nx
import numpy as np

import qnn
from benchmarks.harness import Figure, once

LABS_P_OPTIMUM = 0.0246182859


def choice(k: int, n: int, seed: int) -> qnn.Problem:
    return qnn.Problem.from_qubo(np.random.default_rng(seed).normal(size=(n, n)), choose=k)


def chance(p_optimum: float, shots: int) -> float:
    """The probability that some shot is optimal."""
    return 1 - (1 - p_optimum) ** shots


def fixed_weight(k: int, n: int, n_seeds: int, n_penalised: int) -> Iterator[Figure]:
    hits, chances, uniform, penalised, seconds = [], [], [], [], []
    for seed in range(n_seeds):
        qaoa = qnn.QAOA(choice(k, n, seed), seed=seed)
        timing, quality = once(qaoa.solve), qaoa.evaluate()
        shots = timing.answer.shots
        hits.append(np.isclose(timing.answer.cost, quality.optimum, rtol=1e-10, atol=0))
        chances.append(quality.p_optimum)
        uniform.append(chance(quality.uniform_p_optimum, shots))
        seconds.append(timing.median)
        if seed < n_penalised:
            qaoa.mixer = "x"
            penalised.append(chance(qaoa.evaluate(qaoa.tune().angles).p_optimum, shots))
    case = f"Dense {k} of {n}"
    solved = f"{case}: share of {n_seeds} seeds solved with defaults"
    yield Figure(
        solved, np.mean(hits), "", "as many uniform shots", np.mean(uniform), at_least=0.95
    )
    yield Figure(
        f"{case}: the least chance of any of those seeds to be solved",
        chance(min(chances), shots),
        peer=f"penalty form with as many shots, mean of {n_penalised} seeds",
        peer_value=np.mean(penalised),
    )
    yield Figure(f"{case}: solve() with defaults", np.median(seconds), "s")


def labs() -> Iterator[Figure]:
    terms = {
        (i, i + k, j, j + k): 1
        for k in range(1, 12)
        for i, j in itertools.product(range(12 - k), repeat=2)
    }
    qaoa = qnn.QAOA(qnn.Problem.from_terms(terms, spin=True))
    quality = qaoa.evaluate([[0.0374163512, -0.2024329336]])
    yield Figure(
        "LABS on 12 spins: P(optimum) at QOKit's angles of depth 1",
        quality.p_optimum,
        peer="uniform",
        peer_value=quality.uniform_p_optimum,
        at_least=LABS_P_OPTIMUM - 1e-9,
        at_most=LABS_P_OPTIMUM + 1e-9,
    )


def hardware(quick: bool) -> Iterator[Figure]:
    fez, n_nodes = qnn.IBMDevice("ibm:fake_fez"), 20 if quick else 150
    graph = nx.random_regular_graph(3, n_nodes, seed=0)
    plan = qnn.dry_run(qnn.QAOA(qnn.Problem.from_graph(graph, 2), device=fez))
    case = f"{n_nodes} nodes in 2 clusters on fake_fez"
    yield Figure(f"{case}: qubits", plan.qubits, at_most=156)
    yield Figure(f"{case}: share of shots kept", plan.surviving_share, at_least=1)
    noisy = {
        "3 of 6": choice(3, 6, 0),
        "3 of 8": choice(3, 8, 0),
        "10 nodes in 2 clusters": qnn.Problem.from_graph(nx.random_regular_graph(3, 10, seed=0), 2),
        "5 of 10": choice(5, 10, 0),
    }
    for name, problem in list(noisy.items())[: 1 if quick else None]:
        qaoa = qnn.QAOA(problem, device=fez, shots=500 if quick else 8000, seed=0)
        quality = qaoa.evaluate(qaoa.tune().angles)
        case = f"{name} under fake_fez's noise"
        yield Figure(f"{case}: two-qubit gates", qnn.dry_run(qaoa.evaluate).two_qubit_gates)
        yield Figure(
            f"{case}: P(optimum) of a shot, the invalid included",
            quality.p_optimum,
            peer="uniform valid shots",
            peer_value=quality.uniform_p_optimum,
        )


def run(quick: bool) -> Iterator[Figure]:
    if quick:
        yield from fixed_weight(5, 16, n_seeds=3, n_penalised=1)
    else:
        yield from fixed_weight(5, 16, n_seeds=100, n_penalised=20)
        # Each of these takes seconds, so the least chance to be solved speaks for further seeds.
        yield from fixed_weight(10, 20, n_seeds=12, n_penalised=3)
    yield from labs()
    yield from hardware(quick)
