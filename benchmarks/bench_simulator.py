"""Stock PennyLane QAOA scripts on `qnn.simulator`, beside other simulators."""

import math
import os
import subprocess
import sys
import tempfile
import tracemalloc
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from importlib.util import find_spec
from itertools import combinations, count
from typing import Any

import networkx as nx
import numpy as np
import pennylane as qml

from benchmarks.harness import Figure, Race, once, race, timed
from qnn.simulator import engine, memory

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
    """A QAOA circuit as a tutorial writes it. `states` is the size of the space that it reaches."""

    name: str
    prepare: Callable[[], Any]
    cost: Any
    mixer: Any
    depth: int
    states: int
    # Whether the layers are written as single gates, which needs the X mixer.
    spelled: bool = False
    observable: Any = None

    def __post_init__(self) -> None:
        self.wires = len(self.mixer.wires)
        self.angles = np.random.default_rng(0).uniform(0.1, 0.6, (self.depth, 2))
        self.terms = [(list(word), float(c)) for word, c in self.cost.pauli_rep.items() if word]

    def circuit(self, angles: Any) -> Any:
        self.prepare()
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
        return qml.expval(self.cost if self.observable is None else self.observable)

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


def dicke(n: int, k: int) -> np.ndarray:
    return (np.bitwise_count(np.arange(2**n)) == k) / math.comb(n, k) ** 0.5


def in_groups(name: str, cost: Any, groups: int, n: int, k: int, shape: Any) -> Script:
    """Groups of n wires at weight k, each from a Dicke state under an XY mixer on `shape`."""
    wires, state = np.arange(groups * n).reshape(groups, n).tolist(), dicke(n, k)
    mixer = qml.qaoa.xy_mixer(nx.union_all(map(shape, wires)))

    def prepare() -> None:
        for group in wires:
            qml.StatePrep(state, group)

    return Script(f"{name}, depth 3", prepare, cost, mixer, 3, math.comb(n, k) ** groups)


def on_bits(name: str, cost: Any, n: int, spelled: bool = False) -> Script:
    def prepare() -> None:
        for wire in range(n):
            qml.H(wire)

    name = f"{name}, {n} qubits, depth 6"
    return Script(name, prepare, cost, qml.qaoa.x_mixer(range(n)), 6, 2**n, spelled)


def clusters(graph: nx.Graph, k: int, name: str) -> Script:
    """Σ weight·[same cluster], less its constant, on k one-hot wires a node."""
    words, weights = [], []
    for a, b, weight in graph.edges(data="weight", default=1.0):
        words += [qml.Z(k * a + c) @ qml.Z(k * b + c) for c in range(k)]
        weights += [weight / 4] * k
    cost = qml.Hamiltonian(weights, words)
    return in_groups(f"{name}, XY", cost, len(graph), k, 1, nx.complete_graph)


def points(n: int, k: int) -> Script:
    places, graph = np.random.default_rng(n).random((n, 2)), nx.complete_graph(n)
    for a, b in graph.edges:
        graph.edges[a, b]["weight"] = float(np.linalg.norm(places[a] - places[b]))
    return clusters(graph, k, f"{n} points × {k} clusters")


def max_cut(n: int, spelled: bool = False) -> Script:
    degree = 3 + n % 2
    cost, _ = qml.qaoa.maxcut(nx.random_regular_graph(degree, n, seed=1))
    name = f"{degree}-regular Max-Cut" + (" in single gates" if spelled else "")
    return on_bits(name, cost, n, spelled)


def from_one_vector(script: Script) -> Script:
    plus = np.full(script.states, script.states**-0.5)
    name = f"{script.name}, from one StatePrep"
    return replace(script, name=name, prepare=lambda: qml.StatePrep(plus, range(script.wires)))


def falqon(script: Script) -> Script:
    """The script measuring i[mixer, cost], a sum of words YZ."""
    commutator = qml.simplify(
        1j * qml.commutator(script.mixer, script.cost, pauli=True).operation()
    )
    words, weights = zip(*commutator.pauli_rep.items(), strict=True)
    observable = qml.Hamiltonian(np.real(weights), [word.operation() for word in words])
    return replace(script, name=f"{script.name}, FALQON's commutator", observable=observable)


def dense_cost(n: int) -> Any:
    words = [*map(qml.Z, range(n)), *(qml.Z(a) @ qml.Z(b) for a, b in combinations(range(n), 2))]
    return qml.Hamiltonian(np.random.default_rng(n).normal(size=len(words)) / n**0.5, words)


def qubo(n: int) -> Script:
    return on_bits("dense QUBO", dense_cost(n), n)


def against_lightning(script: Script, work: str, goal: float | None) -> Race:
    ours, theirs = getattr(script, work)(), getattr(script, work)(LIGHTNING)
    title = "energy" if work == "energy" else "value and gradient"
    # Lightning's own time varies by a third, so where it takes about a second, the two take turns.
    peer = theirs if script.states == 2**script.wires <= 2**20 else once(theirs)
    return race(f"{script.name}: {title}", ours, LIGHTNING, peer, goal=goal, budget=0.5)


def on_qulacs(script: Script, constant: float) -> Callable[[], float]:
    import qulacs

    n = script.wires
    circuit, observable = qulacs.QuantumCircuit(n), qulacs.Observable(n)
    state = qulacs.QuantumState(n)
    for wire in range(n):
        circuit.add_H_gate(wire)
    for gamma, beta in script.angles:
        for wires, weight in script.terms:
            circuit.add_multi_Pauli_rotation_gate(wires, [3, 3], -2 * gamma * weight)
        for wire in range(n):
            circuit.add_RX_gate(wire, -2 * beta)
    for (a, b), weight in script.terms:
        observable.add_operator(weight, f"Z {a} Z {b}")

    def energy() -> float:
        state.set_zero_state()
        circuit.update_quantum_state(state)
        return observable.get_expectation_value(state) + constant

    return energy


def against_others(script: Script) -> Iterator[Race]:
    """Each peer with its circuit built or compiled beforehand, while ours is a whole QNode."""
    import jax
    from qiskit import QuantumCircuit
    from qiskit.quantum_info import SparsePauliOp
    from qiskit_aer import AerSimulator

    n, case = script.wires, f"{script.name}: energy"
    ours = timed(script.energy(), 0.5)
    constant = float(script.cost.pauli_rep.get(qml.pauli.PauliWord({}), 0))
    circuit = QuantumCircuit(n)
    circuit.h(range(n))
    for gamma, beta in script.angles:
        for wires, weight in script.terms:
            circuit.rzz(2 * gamma * weight, *wires)
        circuit.rx(2 * beta, range(n))
    terms = [("ZZ", wires, weight) for wires, weight in script.terms]
    circuit.save_expectation_value(SparsePauliOp.from_sparse_list(terms, n), range(n))
    aer = AerSimulator(method="statevector")

    def on_aer() -> float:
        return aer.run(circuit, shots=1).result().data()["expectation_value"] + constant

    yield race(case, ours, "Qiskit Aer", on_aer, goal=2, budget=0.5)
    # qulacs has no wheel for this Python, so it is raced only where someone has compiled it.
    if find_spec("qulacs"):
        yield race(case, ours, "qulacs", on_qulacs(script, constant), goal=2, budget=0.5)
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


def large_gradient(script: Script, most_bytes: int = 48) -> Iterator[Figure]:
    tracemalloc.start()
    seconds = once(script.gradient()).median
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    each = peak / script.states
    yield Figure(f"{script.name}: value and gradient", seconds, "s")
    yield Figure(
        f"{script.name}: a gradient's memory", each, "bytes an amplitude", at_most=most_bytes
    )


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
    yield against_lightning(max_cut(20), "energy", 80)
    yield against_lightning(max_cut(20), "gradient", 25)
    for script in [] if quick else [qubo(20), max_cut(21), max_cut(24)]:
        yield against_lightning(script, "energy", 25)
        yield against_lightning(script, "gradient", 25)
    yield from (table_share(k, n) for k, n in [(2, 12), (2, 21), (3, 13), (4, 10), (5, 9)])
    yield from (small_problem(k, n) for k, n in [(2, 10), (2, 13), (3, 8)])
    yield from map(busy_core, (max_cut(18), max_cut(20)))
    yield from large_gradient(qubo(22))
    if quick:
        return
    yield against_lightning(qubo(24), "energy", 25)
    yield against_lightning(max_cut(20, spelled=True), "gradient", 70)
    yield against_lightning(from_one_vector(max_cut(20)), "energy", 25)
    yield against_lightning(falqon(max_cut(20)), "energy", 2)
    yield from against_others(max_cut(20))
    yield from first_calls()
    for script in (points(16, 3), qubo(28)):
        if memory.fits([script.states]):
            yield from large_gradient(script)
