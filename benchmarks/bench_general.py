"""Circuits that are not QAOA: `qnn.simulator` beside the better of PennyLane's two simulators.

Each script is run with only the device's name changed, except that lightning is also tried with
`device_vjp=True` wherever several results are differentiated. The goal is at most 1.3 times the
better peer's time, plus a millisecond, and 1.3 times its memory.
"""

import multiprocessing
import resource
from collections.abc import Callable
from functools import partial
from importlib import import_module
from itertools import combinations, product
from typing import NamedTuple

import networkx as nx
import numpy as np
import pennylane as qml

from benchmarks.harness import Figure, assert_close, in_turns, race

OURS, LIGHTNING, DEFAULT = "qnn.simulator", "lightning.qubit", "default.qubit"
ALLOWANCE, SLACK_SECONDS = 1.3, 1e-3
SHOTS = 1000


def layers(n, depth=2):
    """Entangling layers on a row of data, which may be a batch."""

    def gates(weights, x):
        qml.AngleEmbedding(x, range(n))
        qml.StronglyEntanglingLayers(weights, range(n))

    return gates, (depth, n, 3)


def ladder(n, depth=2):
    """Single gates, written out."""

    def gates(weights, x):
        for wire in range(n):
            qml.RX(x[..., wire], wire)
        for layer in range(depth):
            for wire in range(n):
                qml.RY(weights[layer, wire], wire)
            for wire in range(n - 1):
                qml.CNOT([wire, wire + 1])

    return gates, (depth, n)


def rings(n, depth=2):
    """Rotations between single CZs: the shape of QAOA, with nothing for the fast path to merge."""

    def gates(weights, x):
        qml.AngleEmbedding(x, range(n))
        for layer, wire in product(range(depth), range(n)):
            qml.RY(weights[layer, wire], wire)
            qml.CZ([wire, (wire + 1) % n])

    return gates, (depth, n)


def chemistry(n):
    """Excitations of a reference state, after rotations that mix the number of electrons."""
    pairs = list(combinations(range(0, n, 2), 2))

    def gates(weights, x):
        qml.BasisState(np.arange(n) < n // 2, range(n))
        qml.AngleEmbedding(x, range(n), "Y")
        for index, (a, b) in enumerate(pairs):
            qml.DoubleExcitation(weights[index], [a, a + 1, b, b + 1])

    return gates, (len(pairs),)


def arithmetic(n):
    """Wide fixed gates and templates, between two trained layers."""

    def gates(weights, x):
        qml.AngleEmbedding(weights[0] + x, range(n), "Y")
        qml.QFT(range(n))
        qml.GroverOperator(range(n))
        qml.ctrl(qml.RY(weights[1, 0], 0), range(1, 5))
        qml.AngleEmbedding(weights[1], range(n))

    return gates, (2, n)


def branching(n):
    """A measurement that a later gate depends on."""
    first, shape = ladder(n, 1)

    def gates(weights, x):
        first(weights, x)
        qml.cond(qml.measure(0), qml.RX)(0.4, 1)

    return gates, shape


def overlap(n):
    """A kernel between two vectors of amplitudes, whose second preparation is decomposed."""

    def gates(weights, x):
        first, second = np.cos(np.outer(x[:2], np.arange(2**n)))
        qml.AmplitudeEmbedding(first, range(n), normalize=True)
        qml.adjoint(qml.AmplitudeEmbedding(second, range(n), normalize=True))

    return gates, (0,)


def heisenberg(n):
    words = [pauli(w) @ pauli(w + 1) for w in range(n - 1) for pauli in (qml.X, qml.Y, qml.Z)]
    hamiltonian = qml.Hamiltonian(np.linspace(0.5, 1, len(words)), words)
    return lambda: qml.expval(hamiltonian)


MEASUREMENTS = {
    "⟨X₀⟩": lambda n: lambda: qml.expval(qml.X(0)),
    "each ⟨Z⟩": lambda n: lambda: [qml.expval(qml.Z(wire)) for wire in range(n)],
    "energy": heisenberg,
    "probs": lambda n: lambda: qml.probs(range(min(n, 6))),
    "samples": lambda n: qml.sample,
    "state": lambda n: qml.state,
}


class Case(NamedTuple):
    circuit: Callable
    wires: int
    measurement: str
    framework: str
    work: str = "gradient"
    rows: int = 0
    shots: int | None = None

    def __str__(self):
        extras = [f"{self.rows} rows"] * bool(self.rows) + [f"{self.shots} shots"] * bool(
            self.shots
        )
        what = f"{self.work} of {self.measurement}"
        return ", ".join(
            [self.circuit.__name__, f"{self.wires} wires", what, *extras, self.framework]
        )

    def peers(self):
        """Those that can run it. From 14 wires `default.qubit` takes several times longer."""
        several = self.measurement == "each ⟨Z⟩" and self.work == "gradient"
        found = [] if self.work == "Hessian" else [(LIGHTNING, {})]
        if several and "jax" not in self.framework:
            found.append((LIGHTNING, {"device_vjp": True}))
        return found if self.wires >= 14 else [*found, (DEFAULT, {})]


CASES = [
    Case(layers, 4, "⟨X₀⟩", "autograd", "value"),
    Case(ladder, 4, "⟨X₀⟩", "autograd"),
    Case(layers, 4, "each ⟨Z⟩", "torch"),
    Case(ladder, 4, "energy", "jax"),
    Case(layers, 4, "⟨X₀⟩", "jax.jit"),
    Case(ladder, 4, "⟨X₀⟩", "autograd", "Hessian"),
    Case(ladder, 4, "⟨X₀⟩", "torch", "Hessian"),
    Case(rings, 4, "⟨X₀⟩", "autograd", "Hessian"),
    Case(rings, 4, "⟨X₀⟩", "torch", "Hessian"),
    Case(ladder, 4, "each ⟨Z⟩", "torch", "Hessian", rows=3),
    Case(ladder, 4, "probs", "jax", "forward-mode Jacobian"),
    Case(layers, 4, "each ⟨Z⟩", "torch", rows=32),
    Case(rings, 4, "each ⟨Z⟩", "torch"),
    Case(layers, 5, "⟨X₀⟩", "autograd", "value", rows=100),
    Case(overlap, 5, "probs", "autograd", "value"),
    Case(rings, 6, "⟨X₀⟩", "jax.jit"),
    Case(ladder, 6, "⟨X₀⟩", "jax.jit and vmap", rows=32),
    Case(ladder, 6, "each ⟨Z⟩", "autograd", "Jacobian"),
    Case(ladder, 6, "probs", "autograd", "Jacobian"),
    Case(ladder, 6, "⟨X₀⟩", "autograd", shots=SHOTS),
    Case(branching, 6, "⟨X₀⟩", "autograd", "value", shots=50),
    Case(ladder, 8, "samples", "autograd", "value", shots=SHOTS),
    Case(ladder, 8, "energy", "autograd", "value", shots=SHOTS),
    Case(ladder, 8, "probs", "torch"),
    Case(chemistry, 8, "energy", "autograd"),
    Case(layers, 8, "⟨X₀⟩", "autograd", rows=8),
    Case(ladder, 9, "⟨X₀⟩", "jax", rows=16),
    Case(rings, 10, "⟨X₀⟩", "torch", rows=32),
    Case(ladder, 10, "⟨X₀⟩", "torch", rows=32),
    Case(ladder, 10, "⟨X₀⟩", "jax.jit"),
    Case(arithmetic, 10, "⟨X₀⟩", "torch"),
    Case(ladder, 12, "⟨X₀⟩", "torch", "value", rows=32),
    Case(ladder, 12, "each ⟨Z⟩", "jax.jit"),
    Case(ladder, 13, "⟨X₀⟩", "jax.jit", "value"),
    Case(ladder, 14, "probs", "jax"),
    Case(branching, 14, "⟨X₀⟩", "autograd"),
    Case(chemistry, 14, "energy", "torch"),
    Case(rings, 16, "energy", "autograd"),
    Case(ladder, 16, "⟨X₀⟩", "jax.jit"),
    Case(ladder, 16, "state", "jax.jit", "value"),
    Case(ladder, 16, "state", "torch", "value with trained weights"),
    Case(arithmetic, 16, "probs", "autograd", "value"),
    Case(layers, 17, "⟨X₀⟩", "autograd"),
    Case(ladder, 19, "each ⟨Z⟩", "torch"),
    Case(ladder, 20, "samples", "autograd", "value", shots=SHOTS),
    Case(ladder, 20, "⟨X₀⟩", "jax"),
    Case(ladder, 24, "⟨X₀⟩", "autograd", "value"),
]
MEMORY_CASES = [
    Case(layers, 4, "⟨X₀⟩", "autograd"),
    Case(ladder, 22, "⟨X₀⟩", "autograd"),
    Case(ladder, 20, "energy", "torch"),
    Case(ladder, 22, "⟨X₀⟩", "jax.jit"),
    Case(ladder, 23, "samples", "autograd", "value", shots=SHOTS),
]


def script(case, device, options):
    """The case as a call that returns NumPy arrays."""
    gates, shape = case.circuit(case.wires)
    measure, rng = MEASUREMENTS[case.measurement](case.wires), np.random.default_rng(0)
    weights = rng.normal(size=shape)
    x = rng.normal(size=(case.rows, case.wires) if case.rows else case.wires)

    @qml.qnode(device, shots=case.shots, **options)
    def circuit(weights, x):
        gates(weights, x)
        return measure()

    def outputs(weights, x):
        results = circuit(weights, x)
        return qml.math.stack(results) if isinstance(results, list) else results

    run = {"autograd": _in_autograd, "torch": _in_torch}.get(case.framework, _in_jax)
    return run(case, outputs, weights, x)


def _loss(outputs):
    return qml.math.sum(outputs**2)


def _in_autograd(case, outputs, weights, x):
    weights = qml.numpy.array(weights)
    gradient = qml.grad(lambda w: _loss(outputs(w, x)))
    work = {
        "value": lambda w: outputs(w, x),
        "gradient": gradient,
        "Jacobian": qml.jacobian(lambda w: outputs(w, x)),
        "Hessian": qml.jacobian(gradient),
    }[case.work]
    return lambda: np.asarray(work(weights))


def _in_torch(case, outputs, weights, x):
    torch = import_module("torch")
    weights, x = torch.tensor(weights, requires_grad=case.work != "value"), torch.tensor(x)
    work = {
        "value": lambda: outputs(weights, x),
        "value with trained weights": lambda: outputs(weights, x),
        "gradient": lambda: torch.autograd.grad(_loss(outputs(weights, x)), weights)[0],
        "Hessian": lambda: torch.autograd.functional.hessian(
            lambda w: _loss(outputs(w, x)), weights
        ),
    }[case.work]
    return lambda: work().numpy(force=True)


def _in_jax(case, outputs, weights, x):
    jax = import_module("jax")
    jax.config.update("jax_enable_x64", True)
    mapped = jax.vmap(outputs, (None, 0)) if "vmap" in case.framework else outputs
    work = {
        "value": mapped,
        "gradient": jax.grad(lambda *both: _loss(mapped(*both))),
        "forward-mode Jacobian": jax.jacfwd(mapped),
    }[case.work]
    work = jax.jit(work) if "jit" in case.framework else work
    weights, x = jax.numpy.array(weights), jax.numpy.array(x)
    return lambda: np.asarray(work(weights, x))


def portfolio(n_assets, device, options):
    """Choose half of the assets, as a user would write it: the gradient of a depth-3 QAOA."""
    rng, wires = np.random.default_rng(0), range(n_assets)
    risk, gain = np.cov(rng.normal(size=(n_assets, 60))), rng.random(n_assets)
    pairs = list(combinations(wires, 2))
    words = [qml.Z(a) @ qml.Z(b) for a, b in pairs] + [qml.Z(wire) for wire in wires]
    cost = qml.Hamiltonian([*(float(risk[pair]) for pair in pairs), *gain.tolist()], words)
    mixer = qml.qaoa.xy_mixer(nx.cycle_graph(n_assets))
    chosen = np.bitwise_count(np.arange(2**n_assets)) == n_assets // 2

    @qml.qnode(device, **options)
    def energy(angles):
        qml.StatePrep(chosen / chosen.sum() ** 0.5, wires)
        for gamma, beta in angles:
            qml.qaoa.cost_layer(gamma, cost)
            qml.qaoa.mixer_layer(beta, mixer)
        return qml.expval(cost)

    return lambda: qml.grad(energy)(qml.numpy.array([[0.2, -0.5], [0.4, -0.3], [0.6, -0.1]]))


def _label(name, options):
    return ", ".join([name, *(f"{key}={value}" for key, value in options.items())])


def timed_case(title, make, peers, budget, sampled=False):
    """`make(device, options)` gives the work. The row names the quickest peer, and our route."""
    device = qml.device(OURS, seed=0)
    works = [make(device, {}), *(make(qml.device(name, seed=0), o) for name, o in peers)]
    ours, *theirs = in_turns(works, budget)
    best, peer = min(zip(theirs, peers, strict=True), key=lambda pair: pair[0].median)

    def agree(mine, _):
        # default.qubit's answer where it ran: under torch, lightning's gradients are off by 1e-7.
        other = theirs[-1].answer
        if sampled:
            assert np.shape(mine) == np.shape(other)
            assert_close(np.mean(mine), np.mean(other), 0.5)
        else:
            assert_close(mine, other, 1e-8 if peers[-1][0] == DEFAULT else 1e-6)

    goal = best.median / (ALLOWANCE * best.median + SLACK_SECONDS)
    route = "the fast path" if device.last_route.fast else device.last_route.device
    return race(f"{title} (on {route})", ours, _label(*peer), best, goal=goal, agree=agree)


def _peak_mib(make, subject, name, options):
    make(subject, qml.device(name), options)()
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**10


def measured_case(title, make, subject, peers):
    """The peak memory of a whole new process, imports included."""
    # A process forked from this one would inherit its peak.
    with multiprocessing.get_context("forkserver").Pool(1, maxtasksperchild=1) as pool:
        ours, *theirs = (
            pool.apply(_peak_mib, (make, subject, *each)) for each in [(OURS, {}), *peers]
        )
    least, peer = min(zip(theirs, peers, strict=True), key=lambda pair: pair[0])
    return Figure(
        f"{title}: peak memory", ours, "MiB", _label(*peer), least, None, ALLOWANCE * least
    )


def run(quick):
    budget = 0 if quick else 0.2
    for case in CASES[:3] if quick else CASES:
        make = partial(script, case)
        yield timed_case(str(case), make, case.peers(), budget, sampled=bool(case.shots))
    n_assets = 6 if quick else 14
    title, peers = f"portfolio, {n_assets} assets, gradient, autograd", [(LIGHTNING, {})]
    yield timed_case(title, partial(portfolio, n_assets), peers, budget)
    if not quick:
        yield measured_case(title, portfolio, n_assets, peers)
        for case in MEMORY_CASES:
            yield measured_case(str(case), script, case, peers)
