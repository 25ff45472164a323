"""The device runs a circuit within the memory that it budgets, or refuses it beforehand."""

import subprocess
import sys
import tracemalloc

import autograd
import networkx as nx
import numpy as np
import pennylane as qml
import pytest

from qnn.errors import TooLargeError
from qnn.simulator import memory
from qnn.simulator.general import choice
from tests.simulator.circuits import assert_close, qnodes


def ladder(n_wires, x):
    for wire in range(n_wires):
        qml.RY(x, wire), qml.CNOT([wire, (wire + 1) % n_wires]), qml.RX(x, wire)


@pytest.fixture
def budgets(monkeypatch):
    """The bytes of each choice that the device checks."""
    seen, check = [], choice.require_room
    monkeypatch.setattr(
        choice,
        "require_room",
        lambda chosen, *rest: (seen.append(chosen.peak_bytes), check(chosen, *rest)),
    )
    return seen


def trained_state(x, n_wires=14):
    qml.StatePrep(qml.math.stack([qml.math.cos(x), qml.math.sin(x)]), 0), ladder(n_wires, x)


@pytest.mark.parametrize(
    ("gates", "measure", "derive"),
    [
        (trained_state, lambda: qml.expval(qml.X(0)), autograd.grad),
        (trained_state, lambda: qml.expval(qml.sum(*map(qml.Y, range(14)))), autograd.grad),
        (lambda x: ladder(13, x), lambda: qml.expval(qml.X(0)), autograd.hessian),
        (lambda x: ladder(6, x * np.ones(1000)), qml.probs, lambda f: f),
        (lambda x: trained_state(x, 9), lambda: qml.vn_entropy(0), autograd.grad),
    ],
    ids=["gradient", "sum", "Hessian", "batch", "entropy"],
)
def test_default_qubit_stays_in_its_budget(gates, measure, derive, budgets):
    ours, _ = qnodes(gates, measure)
    tracemalloc.start()
    derive(ours)(0.3)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert ours.device.last_route.device == "default.qubit"
    assert max(budgets) / 4 < peak <= max(budgets)


# Lightning allocates in C++, so each case is measured in a fork of a small process.
ON_LIGHTNING = """
import os, resource
import autograd, pennylane as qml, psutil
from qnn.simulator.general import choice

budgets, check = [], choice.require_room
choice.require_room = lambda chosen, *rest: budgets.append(chosen.peak_bytes)

def run(n, measure, derived, shots):
    @qml.qnode(qml.device("qnn.simulator"), shots=shots)
    def circuit(x):
        for wire in range(n):
            qml.RY(x if wire < 2 else 0.3, wire), qml.CNOT([wire, (wire + 1) % n])
        return measure()
    autograd.grad(lambda x: qml.math.sum(abs(circuit(x)) ** 2))(0.3) if derived else circuit(0.3)

for case in [
    (lambda: qml.expval(qml.X(0)), True, None),
    (lambda: qml.expval(qml.X(0) + qml.Y(1)), False, None),
    (lambda: qml.expval(qml.X(0) + qml.Y(1)), True, None),
    (qml.probs, True, None),
    (qml.state, False, None),
    (qml.state, True, None),
    (qml.sample, False, 20_000),
]:
    if not os.fork():
        run(9, *case)
        before = psutil.Process().memory_info().rss
        run(20, *case)
        print((resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 - before) / budgets[-1])
        raise SystemExit
    os.wait()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="It reads Linux's count of peak memory.")
def test_lightning_stays_in_its_budget():
    shares = subprocess.check_output([sys.executable, "-c", ON_LIGHTNING], text=True).split()
    assert len(shares) == 7
    assert all(0.5 < float(share) < 1.05 for share in shares), shares


@pytest.mark.parametrize(
    ("gates", "derive", "device"),
    [
        (lambda x: ladder(23, x), autograd.grad, "lightning.qubit"),
        (lambda x: ladder(17, x), autograd.hessian, "default.qubit"),
    ],
)
def test_a_derivative_that_does_not_fit_is_refused(gates, derive, device, monkeypatch):
    monkeypatch.setattr(memory, "_available", lambda: 400 * 2**20)
    ours, _ = qnodes(gates, lambda: qml.expval(qml.X(0)))
    with pytest.raises(TooLargeError, match=f"simulated in full, on {device}"):
        derive(ours)(0.3)


def test_a_batch_that_default_qubit_cannot_hold_goes_row_by_row(monkeypatch):
    ours, _ = qnodes(lambda x: ladder(4, x), lambda: qml.expval(qml.X(0)))
    x = np.linspace(0, 1, 50)
    expected = autograd.elementwise_grad(ours)(x)
    assert ours.device.last_route.device == "default.qubit"
    monkeypatch.setattr(memory, "is_free", lambda n_bytes: n_bytes < 100_000)
    assert_close(autograd.elementwise_grad(ours)(x), expected)
    assert ours.device.last_route.device == "lightning.qubit"


@pytest.mark.parametrize("measure", [qml.sample, lambda: qml.expval(qml.X(0))])
def test_too_many_shots_are_refused(measure):
    ours, _ = qnodes(lambda x: ladder(3, x), measure, shots=10**13)
    with pytest.raises(TooLargeError, match="10,000,000,000,000 shots"):
        ours(0.3)


def test_an_entropy_that_needs_the_whole_density_matrix_is_refused():
    ours, _ = qnodes(lambda x: ladder(22, x), lambda: qml.vn_entropy(0))
    with pytest.raises(TooLargeError):
        ours(0.3)


@pytest.mark.skipif(sys.platform != "linux", reason="psutil reads the limit on Linux.")
def test_a_limit_on_the_address_space_counts():
    code = (
        "import psutil; from qnn.simulator.memory import is_free; me = psutil.Process();"
        "me.rlimit(psutil.RLIMIT_AS, (me.memory_info().vms + 2**28,) * 2);"
        "print(is_free(2**27), is_free(2**29))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "True False\n"


@pytest.mark.parametrize("derive", [autograd.grad, autograd.hessian], ids=["first", "second"])
@pytest.mark.parametrize(
    "gate",
    [
        lambda x, n: qml.ctrl(qml.PhaseShift(x, 0), range(1, n)),
        lambda x, n: qml.ctrl(qml.evolve(0.5 * qml.I(0) - 0.5 * qml.Z(0), -x), range(1, n)),
    ],
    ids=["phase", "evolve"],
)
def test_a_phase_shift_with_many_controls(gate, derive):
    n_wires = 16 if derive is autograd.grad else 11

    def gates(x):
        for wire in range(1, n_wires):
            qml.X(wire)
        qml.H(0), gate(x, n_wires), qml.H(0), qml.MultiControlledX([0, 1])

    ours, _ = qnodes(gates, lambda: qml.expval(qml.Z(0)), diff_method="adjoint")
    expected = -np.sin(0.3) if derive is autograd.grad else -np.cos(0.3)
    assert derive(ours)(0.3) == pytest.approx(expected)


def test_the_gradient_of_constrained_independent_sets_on_16_nodes():
    graph = nx.random_regular_graph(3, 16, seed=0)
    cost, mixer = qml.qaoa.max_independent_set(graph, constrained=True)

    def gates(x):
        # From every state at once, the mixer has no smaller space to stay in.
        for wire in graph:
            qml.RY(0.3, wire)
        qml.qaoa.cost_layer(x[0], cost), qml.qaoa.mixer_layer(x[1], mixer)

    ours, _ = qnodes(gates, lambda: qml.expval(cost), diff_method="adjoint")
    theirs = qml.QNode(ours.func, qml.device("lightning.qubit"), diff_method="adjoint")
    x = qml.numpy.array([0.4, 0.7])
    assert_close(qml.grad(ours)(x), qml.grad(theirs)(x), 1e-9)
