"""`qnn.QAOA`: speed beside `lightning.qubit`, how often it finds the optimum, and what XY gains."""

from collections.abc import Iterator
from functools import partial

import networkx as nx
import numpy as np
import pennylane as qml
from scipy.optimize import minimize

import qnn
from benchmarks.harness import Figure, Race, race, timed

TEN_NODES = qnn.Problem.from_graph(nx.gnm_random_graph(10, 30, seed=15), 2)
SIX_NODES = qnn.Problem.from_graph(nx.gnm_random_graph(6, 10, seed=15), 2)


def points(n_points: int, n_clusters: int, rng: np.random.Generator) -> qnn.Problem:
    places = rng.normal(size=(n_points, 2))
    distances = np.linalg.norm(places[:, None] - places, axis=2)
    return qnn.Problem.from_graph(nx.from_numpy_array(distances), n_clusters)


def dense(n_bits: int, rng: np.random.Generator) -> qnn.Problem:
    return qnn.Problem.from_qubo(rng.normal(size=(n_bits, n_bits)) * 10 ** rng.uniform(-6, 6))


def assignment(n: int, rng: np.random.Generator) -> qnn.Problem:
    sharing = np.kron(np.triu(np.ones((n, n)), 1), np.eye(n))
    Q = np.diag(rng.uniform(0, 10, n * n)) + 20 * sharing
    return qnn.Problem.from_qubo(Q, np.arange(n * n).reshape(n, n))


def knapsack(n_items: int, rng: np.random.Generator) -> qnn.Problem:
    """Half of the total weight, as a penalty that dwarfs the values: hard for QAOA."""
    weights, values = rng.integers(1, 10, n_items), rng.uniform(1, 10, n_items)
    penalty = np.outer(weights, weights) - np.diag(2 * weights * (weights.sum() // 2))
    return qnn.Problem.from_qubo(3 * penalty - np.diag(values))


def on_lightning(qaoa: qnn.QAOA) -> qml.QNode:
    """The same circuit as a stock QNode, with the quickest gradient that lightning has."""
    device = qml.device("lightning.qubit", wires=qaoa.problem.n_qubits)
    return qml.QNode(qaoa.qnode.func, device, diff_method="adjoint")


def value_and_grad(function, angles: np.ndarray) -> tuple[float, np.ndarray]:
    gradient = qml.grad(function)
    derivatives = gradient(qml.numpy.array(angles))
    return float(gradient.forward), np.asarray(derivatives)


def speed(quick: bool) -> Iterator[Race | Figure]:
    qaoa = qnn.QAOA(SIX_NODES if quick else TEN_NODES, depth=3)
    case, angles = f"XY, {qaoa.problem.n_qubits} qubits, depth 3", qaoa.ramp()
    theirs = timed(partial(value_and_grad, on_lightning(qaoa), angles))
    for name, ours in (
        ("qml.grad(qaoa.energy)", partial(value_and_grad, qaoa.energy, angles)),
        ("qaoa.value_and_grad", partial(qaoa.value_and_grad, angles)),
    ):
        yield race(f"{case}: {name}", ours, "lightning.qubit", theirs, goal=None if quick else 5000)

    small = qnn.QAOA(SIX_NODES, depth=3)
    stock = on_lightning(small)

    def by_hand() -> float:
        def flat(point: np.ndarray) -> tuple[float, np.ndarray]:
            value, gradient = value_and_grad(stock, point.reshape(-1, 2))
            return value, gradient.ravel()

        return minimize(flat, small.ramp().ravel(), jac=True, method="L-BFGS-B", tol=1e-6).fun

    yield race(
        "XY, 12 qubits, depth 3: tuning the mean cost, as solve()",
        lambda: qnn.QAOA(SIX_NODES, 3).solve(objective="mean", tol=1e-6).history[-1],
        "L-BFGS on lightning.qubit",
        by_hand,
        agree=partial(np.testing.assert_allclose, rtol=1e-3),
    )
    rng = np.random.default_rng(0)
    large = [] if quick else [dense(20, rng), points(12, 3, rng)]
    for problem in (TEN_NODES, *large):
        seconds = timed(qnn.QAOA(problem, seed=0).solve, 0.2).median
        yield Figure(f"solve() with defaults, {problem.n_states:,} states", seconds, "s")


def answers(quick: bool) -> Iterator[Figure]:
    seeds = range(10 if quick else 100)
    share = np.mean([qnn.QAOA(TEN_NODES, seed=seed).solve().cost == 10 for seed in seeds])
    yield Figure(f"10-node graph: share of {len(seeds)} seeds with cost 10", share, at_least=1)
    families = {
        "14-bit dense QUBOs of any scale": partial(dense, 14),
        "8 points in 3 clusters": partial(points, 8, 3),
        "5 × 5 assignments": partial(assignment, 5),
        "11-item knapsacks": partial(knapsack, 11),
    }
    for name, draw in families.items():
        hits, chances = [], []
        for seed in seeds:
            qaoa = qnn.QAOA(draw(np.random.default_rng(seed)), seed=seed)
            result, quality = qaoa.solve(), qaoa.evaluate()
            hits.append(np.isclose(result.cost, quality.optimum, rtol=1e-10, atol=0))
            chances.append(1 - (1 - quality.uniform_p_optimum) ** result.shots)
        case = f"{name}: share solved with defaults"
        yield Figure(case, np.mean(hits), "", "as many uniform shots", np.mean(chances))


def tuned(problem: qnn.Problem, depth: int, **options):
    qaoa = qnn.QAOA(problem, depth, shots=4096, seed=0, **options)
    return qaoa.evaluate(qaoa.solve().angles)


def mixers() -> Iterator[Figure]:
    for depth in (1, 2, 3, 6, 10):
        found = tuned(TEN_NODES, depth)
        yield Figure(
            f"10-node graph: P(optimum) at depth {depth}",
            found.p_optimum,
            peer="uniform",
            peer_value=found.uniform_p_optimum,
            at_least=0.9 if depth == 10 else None,
        )
    colouring = qnn.Problem.from_graph(nx.wheel_graph(5), 3)
    for depth in (1, 3, 6):
        penalised = max(tuned(colouring, depth, penalty=p).p_optimum for p in (0.5, 1, 2, 4))
        yield Figure(
            f"3-colouring a 5-node wheel under XY: P(optimum) at depth {depth}",
            tuned(colouring, depth).p_optimum,
            peer="X mixer, best of 4 penalties",
            peer_value=penalised,
        )


def run(quick: bool) -> Iterator[Race | Figure]:
    yield from speed(quick)
    yield from answers(quick)
    yield from mixers()
