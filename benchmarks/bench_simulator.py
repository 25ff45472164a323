"""Stock PennyLane QAOA scripts on `qnn.simulator`, beside other simulators."""

import os
import subprocess
import sys
import tempfile
import tracemalloc
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import combinations, count
from typing import Any

import networkx as nx
import numpy as np
import pennylane as qml

from benchmarks.harness import Figure, Race, once, race, timed
from qnn.simulator import engine

LIGHTNING = "lightning.qubit"
FIRST_CALL = """
import time, pennylane as qml
start = time.perf_counter()
@qml.qnode(qml.device("qnn.simulator"))
def energy(x):
    qml.H(0), qml.H(1), qml.IsingZZ(x, [0, 1]), qml.RX(x, 0)
    return qml.expval(qml.Z(0) @ qml.Z(1))
qml.grad(energy)(qml.numpy.array(0.3))
print(time.perf_counter() - start)
"""


@dataclass
class Script:
    """A QAOA circuit as a tutorial writes it. With one level a variable, the variables are bits."""

    name: str
    cost: Any
    variables: int
    levels: int
    depth: int
    spelled: bool = False

    def __post_init__(self) -> None:
        self.wires = self.variables * self.levels
        self.groups = np.arange(self.wires).reshape(-1, self.levels).tolist()
        cliques = nx.union_all(map(nx.complete_graph, self.groups))
        bits = self.levels == 1
        self.mixer = qml.qaoa.x_mixer(range(self.wires)) if bits else qml.qaoa.xy_mixer(cliques)
        self.angles = np.random.default_rng(0).uniform(0.1, 0.6, (self.depth, 2))
        self.terms = [(list(word), float(c)) for word, c in self.cost.pauli_rep.items() if word]
        self.w_state = np.zeros(2**self.levels)
        self.w_state[2 ** np.arange(self.levels)] = self.levels**-0.5

    def circuit(self, angles: Any) -> Any:
        for group in self.groups:
            qml.StatePrep(self.w_state, group) if self.levels > 1 else qml.H(group)
        for layer in range(self.depth):
            gamma, beta = angles[layer, 0], angles[layer, 1]
            if self.spelled:
                for wires, weight in self.terms:
                    qml.MultiRZ(2 * weight * gamma, wires)
                for wire in range(self.wires):
                    qml.RX(2 * beta, wire)
            else:
                qml.qaoa.cost_layer(gamma, self.cost)
                qml.qaoa.mixer_layer(beta, self.mixer)
        return qml.expval(self.cost)

    def qnode(self, device: str, **options: Any) -> Any:
        return qml.QNode(self.circuit, qml.device(device, wires=self.wires), **options)

    def drifting(self) -> Iterator[np.ndarray]:
        """New angles for every call, as in training, so that nothing is answered from a cache."""
        return (self.angles + 1e-4 * call for call in count())

    def energy(self, device: str = "qnn.simulator") -> Callable[[], Any]:
        qnode = self.qnode(device, **({"diff_method": None} if device == LIGHTNING else {}))
        angles = self.drifting()
        return lambda: qnode(next(angles))

    def gradient(self, device: str = "qnn.simulator") -> Callable[[], Any]:
        qnode = self.qnode(device, **({"diff_method": "adjoint"} if device == LIGHTNING else {}))
        gradient, angles = qml.grad(qnode), map(qml.numpy.array, self.drifting())
        return lambda: (gradient(next(angles)), gradient.forward)


def clusters(graph: nx.Graph, k: int, name: str) -> Script:
    """Σ weight·[same cluster], less its constant, on k one-hot wires a node."""
    words, weights = [], []
    for a, b, weight in graph.edges(data="weight", default=1.0):
        words += [qml.Z(k * a + c) @ qml.Z(k * b + c) for c in range(k)]
        weights += [weight / 4] * k
    return Script(f"{name}, XY, depth 3", qml.Hamiltonian(weights, words), len(graph), k, 3)


def points(n: int, k: int) -> Script:
    places, graph = np.random.default_rng(n).random((n, 2)), nx.complete_graph(n)
    for a, b in graph.edges:
        graph.edges[a, b]["weight"] = float(np.linalg.norm(places[a] - places[b]))
    return clusters(graph, k, f"{n} points × {k} clusters")


def max_cut(n: int, spelled: bool = False) -> Script:
    degree = 3 + n % 2
    cost, _ = qml.qaoa.maxcut(nx.random_regular_graph(degree, n, seed=1))
    name = f"{degree}-regular Max-Cut{' in single gates' * spelled}, {n} qubits, depth 6"
    return Script(name, cost, n, 1, 6, spelled)


def qubo(n: int) -> Script:
    words = [*map(qml.Z, range(n)), *(qml.Z(a) @ qml.Z(b) for a, b in combinations(range(n), 2))]
    weights = np.random.default_rng(n).normal(size=len(words)) / n**0.5
    return Script(f"dense QUBO, {n} qubits, depth 6", qml.Hamiltonian(weights, words), n, 1, 6)


def against_lightning(script: Script, work: str, goal: float | None) -> Race:
    ours, theirs = getattr(script, work)(), getattr(script, work)(LIGHTNING)
    title = "energy" if work == "energy" else "value and gradient"
    return race(f"{script.name}: {title}", ours, LIGHTNING, once(theirs), goal=goal, budget=0.5)


def against_others(script: Script) -> Iterator[Race]:
    """Each peer with its circuit built or compiled beforehand, while ours is a whole QNode."""
    import jax
    import qulacs
    from qiskit import QuantumCircuit
    from qiskit.quantum_info import SparsePauliOp
    from qiskit_aer import AerSimulator

    n, case = script.wires, f"{script.name}: energy"
    ours = timed(script.energy(), 0.5)
    constant = float(script.cost.pauli_rep.get(qml.pauli.PauliWord({}), 0))
    for_aer, for_qulacs, observable = (
        QuantumCircuit(n),
        qulacs.QuantumCircuit(n),
        qulacs.Observable(n),
    )
    for wire in range(n):
        for_aer.h(wire), for_qulacs.add_H_gate(wire)
    for gamma, beta in script.angles:
        for wires, weight in script.terms:
            for_aer.rzz(2 * gamma * weight, *wires)
            for_qulacs.add_multi_Pauli_rotation_gate(wires, [3, 3], -2 * gamma * weight)
        for wire in range(n):
            for_aer.rx(2 * beta, wire), for_qulacs.add_RX_gate(wire, -2 * beta)
    for (a, b), weight in script.terms:
        observable.add_operator(weight, f"Z {a} Z {b}")
    terms = [("ZZ", wires, weight) for wires, weight in script.terms]
    for_aer.save_expectation_value(SparsePauliOp.from_sparse_list(terms, n), range(n))
    aer, state = AerSimulator(method="statevector"), qulacs.QuantumState(n)

    def on_aer() -> float:
        return aer.run(for_aer, shots=1).result().data()["expectation_value"] + constant

    def on_qulacs() -> float:
        state.set_zero_state()
        for_qulacs.update_quantum_state(state)
        return observable.get_expectation_value(state) + constant

    yield race(case, ours, "Qiskit Aer", on_aer, goal=2, budget=0.5)
    yield race(case, ours, "qulacs", on_qulacs, goal=2, budget=0.5)
    with jax.enable_x64():
        mine, other = (jax.jit(script.qnode(name)) for name in ("qnn.simulator", "default.qubit"))
        result = race(
            f"{case}, under jax.jit",
            lambda: float(mine(script.angles)),
            "default.qubit",
            lambda: float(other(script.angles)),
            goal=2,
            budget=0.5,
        )
    yield result


def random_problem(sizes: tuple[int, ...]) -> tuple[Callable[[], Any], engine.Ansatz, np.ndarray]:
    rng, total = np.random.default_rng(0), sum(sizes)
    terms = rng.normal(size=total), rng.normal(size=(total, total))
    return lambda: engine.cost_table(sizes, *terms), engine.Ansatz(sizes), rng.random((6, 2))


def table_share(k: int, n: int) -> Figure:
    build, ansatz, angles = random_problem((k,) * n)
    built = timed(build, 0.1)
    energy = timed(lambda: ansatz.run(built.answer, angles).expectation(built.answer), 0.1)
    case = f"cost table of {k}^{n} entries, in energies at depth 6"
    return Figure(case, built.median / energy.median, "×", at_most=1)


def small_problem(k: int, n: int) -> Figure:
    build, ansatz, angles = random_problem((k,) * n)
    rng = np.random.default_rng(0)
    seconds = timed(lambda: ansatz.run(build(), angles).sample(32, rng), 0.1).median
    return Figure(f"table, depth 6 and 32 shots at {k}^{n} amplitudes", seconds * 1e6, "µs")


def large_gradient(script: Script) -> Iterator[Figure]:
    tracemalloc.start()
    seconds = once(script.gradient()).median
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    each = peak / max(script.levels, 2) ** script.variables
    yield Figure(f"{script.name}: value and gradient", seconds, "s")
    yield Figure(f"{script.name}: a gradient's memory", each, "bytes an amplitude", at_most=48)


def busy_core(script: Script) -> Figure:
    work = script.energy()
    idle = timed(work, 0.3).median
    spin = "import time\nprint(flush=True)\nwhile time.process_time() < 30: pass"
    with subprocess.Popen([sys.executable, "-c", spin], stdout=subprocess.PIPE) as spinner:
        spinner.stdout.readline()
        busy = timed(work, 0.3).median
        spinner.kill()
    return Figure(f"{script.name}: slowdown beside a busy core", busy / idle, "×", at_most=3)


def first_calls() -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as cache:
        for case in ("compiling the kernels", "with the kernels cached"):
            environment = {**os.environ, "NUMBA_CACHE_DIR": cache}
            seconds = subprocess.check_output([sys.executable, "-c", FIRST_CALL], env=environment)
            yield Figure(f"first gradient in a new process, {case}", float(seconds), "s")


def run(quick: bool) -> Iterator[Race | Figure]:
    graph = clusters(nx.gnm_random_graph(10, 30, seed=15), 2, "10 nodes × 2 clusters")
    yield against_lightning(graph, "gradient", 200)
    for script in [] if quick else [points(7, 3), points(5, 4), points(4, 5)]:
        yield against_lightning(script, "gradient", 200)
    scripts = [max_cut(20), qubo(20), max_cut(21), max_cut(24), qubo(24)]
    for script in scripts[: 1 if quick else None]:
        yield against_lightning(script, "energy", 25)
        yield against_lightning(script, "gradient", 25)
    yield from (table_share(k, n) for k, n in [(2, 12), (2, 21), (3, 13), (4, 10), (5, 9)])
    yield from (small_problem(k, n) for k, n in [(2, 10), (2, 13), (3, 8)])
    yield from map(busy_core, (max_cut(18), max_cut(20)))
    yield from large_gradient(qubo(22))
    if quick:
        return
    yield against_lightning(max_cut(20, spelled=True), "gradient", 25)
    yield from against_others(max_cut(20))
    yield from first_calls()
    for script in (points(16, 3), qubo(28)):
        if engine.fits((max(script.levels, 2),) * script.variables):
            yield from large_gradient(script)
