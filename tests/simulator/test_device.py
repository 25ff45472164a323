"""The device as PennyLane and its users drive it: frameworks, shots, batches, copies and limits."""

import copy
import os
import pickle
import re
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import autograd
import jax
import networkx as nx
import numpy as np
import pennylane as qml
import pytest
import torch

from qnn.errors import TooLargeError
from qnn.simulator.kernels import buffers
from qnn.simulator.tapes import phases
from tests.simulator.circuits import assert_agree, assert_close, qaoa, qnodes, random_cost

ANGLES = np.array([[0.4, -0.7], [0.9, 0.3]])
COST = random_cost(range(4), np.random.default_rng(0), terms=2)
GATES = qaoa([[0, 1, 2], [3]], COST)
MEASURES = {
    "energy": lambda: qml.expval(COST),
    "probs": lambda: qml.probs([3, 0, 1, 2]),
}


@pytest.fixture(autouse=True)
def double_precision():
    with jax.enable_x64():
        yield


@pytest.mark.parametrize("measure", MEASURES)
def test_torch(measure):
    ours, theirs = qnodes(GATES, MEASURES[measure])
    x, expected = torch.tensor(ANGLES), autograd.jacobian(theirs)(ANGLES)
    assert isinstance(ours(x), torch.Tensor)
    assert_close(torch.autograd.functional.jacobian(ours, x), expected)
    assert_close(torch.func.jacrev(ours)(x), expected)
    assert_close(torch.vmap(ours)(torch.stack([x, 2 * x]))[1], theirs(2 * ANGLES))
    assert ours.device.last_route.fast
    assert_close(torch.func.jacfwd(ours)(x), expected)

    single = x.float().requires_grad_()
    ours(single).sum().backward()
    assert single.grad.dtype == torch.float32
    assert ours(single).dtype == theirs(single).dtype


@pytest.mark.parametrize("compile", [jax.jit, lambda function: function], ids=["jit", "eager"])
@pytest.mark.parametrize("measure", MEASURES)
def test_jax(measure, compile):
    ours, theirs = qnodes(GATES, MEASURES[measure])
    x, expected = jax.numpy.array(ANGLES), autograd.jacobian(theirs)(ANGLES)
    assert isinstance(ours(x), jax.Array)
    assert_close(compile(jax.vmap(ours))(jax.numpy.stack([x, 2 * x]))[1], theirs(2 * ANGLES))
    assert_close(compile(jax.jacobian(ours))(x), expected)
    assert_close(jax.jacobian(compile(ours))(x), expected)
    if measure == "energy":
        assert_close(compile(jax.jacfwd(ours))(x), expected)
    assert ours.device.last_route.fast


def test_jax_constants_stay_constant_under_jit():
    cost = qml.Hamiltonian(jax.numpy.array(COST.coeffs), COST.ops)
    ours, _ = qnodes(qaoa([[0, 1, 2], [3]], cost), lambda: qml.expval(cost))
    assert_close(jax.jit(ours)(ANGLES), qnodes(GATES, MEASURES["energy"])[1](ANGLES))
    assert ours.device.last_route.fast


def test_jax_in_single_precision():
    ours, theirs = qnodes(GATES, MEASURES["energy"])
    with jax.enable_x64(False):
        gradient = jax.jit(jax.grad(ours))(jax.numpy.array(ANGLES))
    assert_close(gradient, autograd.grad(theirs)(ANGLES).astype(np.float32), 1e-5)


HESSIANS = {
    "autograd": lambda f, x: autograd.hessian(f)(x),
    "torch": lambda f, x: torch.autograd.functional.hessian(f, torch.tensor(x)),
    "torch.func": lambda f, x: torch.func.hessian(f)(torch.tensor(x)),
    "jax": lambda f, x: jax.jit(jax.hessian(f))(jax.numpy.array(x)),
}


@pytest.mark.parametrize("hessian", HESSIANS.values(), ids=HESSIANS)
@pytest.mark.parametrize("fast", [True, False])
def test_second_derivatives(hessian, fast):
    def gates(x):
        qml.H(0), qml.H(1), qml.evolve(qml.Z(0) @ qml.Z(1), x[0]), qml.RX(x[1], 0)
        if not fast:
            qml.SWAP([0, 1])

    ours, _ = qnodes(gates, lambda: qml.expval(qml.Z(0) @ qml.Z(1)))
    x = np.array([0.3, 0.8])
    expected = autograd.hessian(lambda x: autograd.numpy.sin(x * np.array([2, 1])).prod())(x)
    assert_close(autograd.make_jvp(ours)(x)(x)[1], autograd.grad(ours)(x) @ x)
    assert_close(hessian(ours, x), expected)


@pytest.mark.parametrize(
    "options",
    [
        {"diff_method": "adjoint"},
        {"diff_method": "adjoint", "device_vjp": True},
        {"diff_method": "backprop"},
        {"diff_method": "parameter-shift"},
    ],
    ids=str,
)
@pytest.mark.parametrize("fast", [True, False])
def test_other_methods(options, fast):
    def gates(angles):
        GATES(angles)
        if not fast:
            qml.CNOT([0, 3])

    ours, theirs = qnodes(gates, MEASURES["energy"], **options)
    x = qml.numpy.array(ANGLES)
    assert_close(qml.grad(ours)(x), qml.grad(theirs)(x))
    assert ours.device.last_route.fast == fast
    assert ours.device.route(qml.workflow.construct_tape(ours)(x)).fast == fast


def test_adjoint_through_postselection_is_right():
    @qml.qnode(qml.device("qnn.simulator"), diff_method="adjoint")
    def circuit(x):
        qml.H(0), qml.CNOT([0, 1]), qml.RX(x, 1), qml.measure(1, postselect=1)
        return qml.expval(qml.Z(0))

    assert qml.grad(circuit)(qml.numpy.array(0.512)) == pytest.approx(np.sin(0.512), abs=1e-10)


@pytest.mark.parametrize(
    "evolve",
    [
        qml.evolve,
        lambda operator, x: qml.exp(operator, -1j * x),
        lambda operator, x: qml.adjoint(qml.evolve(operator, -x)),
        lambda operator, x: qml.TrotterProduct(qml.sum(operator, qml.I(0)), -x),
    ],
)
@pytest.mark.parametrize("x", [0.3, [0.3, 0.8]])
def test_evolution_off_the_fast_path_agrees_with_torch(evolve, x):
    """default.qubit's own value is wrong here under autograd, so torch is the judge."""

    def gates(x):
        qml.RY(0.7, 0), qml.RX(0.2, 1), qml.CNOT([0, 1])
        evolve(qml.X(0) + qml.Z(0) @ qml.Y(1), x)

    ours, theirs = qnodes(gates, lambda: qml.expval(qml.X(0) + qml.Z(1)))
    tensor, x = torch.tensor(x, dtype=torch.float64, requires_grad=True), qml.numpy.array(x)
    theirs(tensor).sum().backward()
    assert_close(ours(x), theirs(tensor))
    assert_close(qml.grad(lambda x: ours(x).sum())(x), tensor.grad)
    assert not ours.device.last_route.fast


def test_a_wide_batch_off_the_fast_path_is_right():
    """From 12 wires, default.qubit mixes the rows under autograd."""

    def gates(x):
        qml.StatePrep(qml.math.stack([1 + 0 * x[0], 0 * x[0]]), 12)
        for wire in range(12):
            qml.RY(x, wire)

    # The trained state keeps the gradient off lightning.
    ours, _ = qnodes(gates, lambda: qml.expval(qml.X(3)))
    x = qml.numpy.array([0.3, 0.8])
    assert_close(ours(x), np.sin(x))
    assert_close(qml.jacobian(ours)(x), np.diag(np.cos(x)))
    assert ours.device.last_route.device == "default.qubit"


def test_an_optimisers_cost_is_a_number():
    ours, theirs = qnodes(GATES, MEASURES["energy"])
    _, cost = qml.AdamOptimizer().step_and_cost(ours, qml.numpy.array(ANGLES))
    assert round(cost, 6) == round(float(theirs(ANGLES)), 6)


def test_a_diagonal_matrix_from_shots():
    matrix = qml.Hermitian(np.diag([0.5, -1.0, 2.0, 0.0]), [3, 1])
    ours, _ = qnodes(
        GATES, lambda: (qml.expval(matrix), qml.var(matrix), qml.sample(wires=[3, 1])), shots=50
    )
    mean, variance, bits = ours(ANGLES)
    values = matrix.matrix().diagonal()[bits @ [2, 1]]
    assert_close((mean, variance), (values.mean(), values.var()))
    assert ours.device.last_route.fast


def test_sparse_observable():
    sparse = qml.SparseHamiltonian(COST.sparse_matrix(range(4)), range(4))
    ours, _ = qnodes(GATES, lambda: qml.expval(sparse))
    x = qml.numpy.array(ANGLES[:1])
    assert_close(qml.grad(ours)(x), qml.grad(qnodes(GATES, MEASURES["energy"])[1])(x))


@pytest.mark.parametrize(
    "array",
    [qml.numpy.array, lambda x: torch.tensor(x), jax.numpy.array],
    ids=["autograd", "torch", "jax"],
)
def test_without_a_method_the_tape_is_left_as_it_was(array):
    ours, theirs = qnodes(GATES, MEASURES["energy"])
    tape = qml.workflow.construct_tape(ours)(array(ANGLES))
    before = tape.get_parameters(trainable_only=False)
    assert_close(qml.execute([tape], ours.device)[0], theirs(ANGLES))
    assert all(a is b for a, b in zip(before, tape.get_parameters(False), strict=True))


def test_finite_differences():
    ours, theirs = qnodes(GATES, MEASURES["energy"], diff_method="finite-diff")
    x = qml.numpy.array(ANGLES)
    assert_close(qml.grad(ours)(x), qml.grad(theirs)(x), 1e-5)


def test_a_batch_that_mixes_both_paths():
    def energies(x, device):
        tapes = [
            qml.tape.QuantumScript([qml.RY(x, 0), gate(wires=[0, 1])], [qml.expval(qml.Z(0))])
            for gate in (qml.CZ, qml.CNOT)
        ]
        return sum(qml.execute(tapes, device, diff_method="adjoint"))

    assert autograd.grad(energies)(0.3, qml.device("qnn.simulator")) == pytest.approx(
        -2 * np.sin(0.3)
    )


@pytest.mark.parametrize("n_wires", [4, 10])
def test_broadcasting(n_wires):
    cost = random_cost(range(n_wires), np.random.default_rng(1), terms=2)
    gates = qaoa([[wire] for wire in range(n_wires)], cost)
    assert_agree(
        lambda x: gates([(x[:3], x[3])]),
        lambda: (qml.expval(cost), qml.probs([1, 0])),
        ANGLES.ravel(),
        fast=n_wires == 10,
    )
    ours, theirs = qnodes(gates, lambda: (qml.sample(wires=[1, 2]), qml.counts(wires=[0])))
    mine, other = (qml.set_shots(q, (5, 7))([(ANGLES[0], 0.2)]) for q in (ours, theirs))
    assert outline(mine) == outline(other)


def outline(result):
    if isinstance(result, dict):
        return sum(result.values())
    if isinstance(result, tuple | list):
        return [outline(part) for part in result]
    return np.shape(result), np.asarray(result).dtype


@pytest.mark.parametrize("shots", [1, 6, (3, 4)])
def test_sampled_results_have_pennylanes_shapes(shots):
    def measure():
        return (
            *(qml.sample(), qml.sample(wires=2), qml.sample(qml.Z(1)), qml.sample(dtype=np.int8)),
            *(qml.counts(), qml.counts(qml.Z(0)), qml.probs([1]), qml.expval(COST), qml.var(COST)),
        )

    ours, theirs = (qml.set_shots(qnode, shots) for qnode in qnodes(GATES, measure))
    assert outline(ours(ANGLES)) == outline(theirs(ANGLES))
    assert ours.device.last_route.fast


@pytest.mark.parametrize("symmetric", [False, True])
def test_sampled_results_follow_the_exact_ones(symmetric):
    cost = random_cost(range(9), np.random.default_rng(2), (2,) if symmetric else (1, 2), 9)
    gates = qaoa(
        [[w] for w in range(9)] if symmetric else [[0, 1, 2], [3, 4, 5, 6], [7], [8]], cost
    )
    wires, word, shots = [8, 0, 4], qml.Z(1) @ qml.Z(7), 200_000
    _, exact = qnodes(gates, lambda: (qml.probs(wires), qml.expval(cost), qml.var(cost)))
    _, signs = qnodes(gates, lambda: qml.expval(word))
    ours, _ = qnodes(
        gates,
        lambda: (
            *(qml.probs(wires), qml.expval(cost), qml.var(cost), qml.sample(wires=wires)),
            *(qml.counts(wires=wires, all_outcomes=True), qml.counts(word, all_outcomes=True)),
        ),
    )
    probs, mean, variance, bits, counts, parities = qml.set_shots(ours, shots)(ANGLES)
    true_probs, true_mean, true_variance = exact(ANGLES)
    assert_close(probs, true_probs, 0.005)
    assert mean == pytest.approx(true_mean, abs=4 * (true_variance / shots) ** 0.5)
    assert variance == pytest.approx(true_variance, rel=0.02)
    assert_close(np.bincount(bits @ [4, 2, 1]) / shots, probs)
    assert counts == {f"{outcome:03b}": round(p * shots) for outcome, p in enumerate(probs)}
    assert (parities[1] - parities[-1]) / shots == pytest.approx(signs(ANGLES), abs=0.01)
    assert ours.device.last_route.fast


def test_gradient_from_shots():
    ours, theirs = qnodes(GATES, MEASURES["energy"])
    x = qml.numpy.array(ANGLES[:1])
    assert_close(qml.grad(qml.set_shots(ours, 100_000))(x), qml.grad(theirs)(x), 0.05)
    assert ours.device.last_route.fast


@pytest.mark.parametrize("method", ["one-shot", "tree-traversal", "deferred"])
def test_postselection_with_shots(method):
    @qml.set_shots(200)
    @qml.qnode(qml.device("qnn.simulator", seed=0), mcm_method=method)
    def circuit():
        qml.H(0), qml.CNOT([0, 1]), qml.measure(0, postselect=1)
        return qml.counts(wires=[1])

    assert list(circuit()) == ["1"]
    assert circuit.device.last_route.reason == "the circuit measures before its end"


@pytest.mark.parametrize("entangler", [qml.CZ, qml.CNOT])
def test_seeds_and_copies(entangler):
    ops = [qml.H(0), qml.H(1), entangler([0, 1])]
    tape = qml.tape.QuantumScript(ops, [qml.sample()], shots=50)

    def draw(device):
        return qml.execute([tape], device)[0].tolist()

    untouched = pickle.dumps(np.random.get_state())  # noqa: NPY002
    device = qml.device("qnn.simulator", seed=1)
    first = draw(device)
    assert first == draw(qml.device("qnn.simulator", seed=1))
    assert first != draw(qml.device("qnn.simulator", seed=2))
    assert first != draw(qml.device("qnn.simulator", seed=None))
    copies = [copy.deepcopy(device), pickle.loads(pickle.dumps(device))]
    assert draw(device) == draw(copies[0]) == draw(copies[1]) != first
    keyed = [qml.device("qnn.simulator", seed=jax.random.PRNGKey(3)) for _ in range(2)]
    assert (
        draw(keyed[0])
        == draw(keyed[1])
        == draw(qml.device("qnn.simulator", seed=jax.random.key(3)))
    )
    assert pickle.dumps(np.random.get_state()) == untouched  # noqa: NPY002


@pytest.mark.parametrize("entangler", [qml.CZ, qml.CNOT])
def test_the_global_generator_is_used_as_by_default_qubit(entangler):
    tape = qml.tape.QuantumScript([qml.H(0), qml.H(1), entangler([0, 1])], [qml.sample()], shots=50)

    def script(name, seed):
        np.random.seed(seed)  # noqa: NPY002
        samples = qml.execute([tape], qml.device(name))[0].tolist()
        return samples, np.random.random()  # noqa: NPY002

    samples, next_number = script("qnn.simulator", 339)
    assert samples == script("qnn.simulator", 339)[0] != script("qnn.simulator", 340)[0]
    assert next_number == script("default.qubit", 339)[1]


def test_a_key_that_jax_compiles_and_maps():
    def samples(key):
        device = qml.device("qnn.simulator", seed=key)
        return qml.QNode(lambda: (qml.H(0), qml.sample(wires=0))[1], device, shots=40)()

    keys = jax.vmap(jax.random.key)(jax.numpy.array([1, 1, 2]))
    with jax.enable_x64():
        first, again, other = jax.jit(jax.vmap(samples))(keys).tolist()
    assert first == again != other


def test_tracker_counts_each_circuit_once():
    device = qml.device("qnn.simulator")
    tapes = [
        qml.tape.QuantumScript([qml.H(0), gate([0, 1])], [qml.probs([0])], shots=10)
        for gate in (qml.CZ, qml.CNOT)
    ]
    with qml.Tracker(device) as tracker:
        qml.execute(tapes, device)
    assert [tracker.totals[key] for key in ("batches", "executions", "shots")] == [1, 2, 20]


def test_unknown_wires_are_refused():
    ours, _ = qnodes(GATES, MEASURES["energy"], wires=3)
    with pytest.raises(qml.exceptions.WireError, match="not found on the device"):
        ours(ANGLES)


def test_threads_share_a_device():
    cost, _ = qml.qaoa.maxcut(nx.random_regular_graph(3, 18, seed=0))
    gates, device = qaoa([[wire] for wire in range(18)], cost), qml.device("qnn.simulator")
    tapes = [
        qml.tape.make_qscript(lambda x: (gates(x), qml.expval(cost)))(ANGLES * scale)
        for scale in range(8)
    ]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(device.execute, tapes)) == list(device.execute(tapes))


@pytest.mark.parametrize("wired", [qml.CZ, qml.CNOT])
def test_too_large_is_refused_with_its_size(wired):
    @qml.qnode(qml.device("qnn.simulator"))
    def circuit():
        for wire in range(49):
            qml.H(wire), qml.H(wire + 1), qml.RY(0.3, wire), wired([wire, wire + 1])
        return qml.expval(qml.Z(0))

    with pytest.raises(TooLargeError, match=r"1\.13e\+15 amplitudes needs \S+ GiB"):
        circuit()


def test_a_gradient_takes_at_most_48_bytes_an_amplitude():
    def gates(angles):
        for wire in range(20):
            qml.H(wire)
        for layer in angles:
            for wire in range(20):
                qml.IsingZZ(layer[wire], [wire, (wire + 3) % 20]), qml.RZ(layer[wire], wire)
            qml.qaoa.mixer_layer(layer[0], qml.qaoa.x_mixer(range(20)))

    ours, _ = qnodes(gates, MEASURES["energy"])
    angles = np.random.default_rng(0).normal(size=(2, 20))
    autograd.grad(ours)(angles)
    # What the first call left for reuse would not be counted.
    buffers._freed.clear()
    phases._left.clear()
    tracemalloc.start()
    autograd.grad(ours)(angles)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert 32 < peak / 2**20 <= 48


# Why the suite skips a test here. It skips the same tests for default.qubit.
SKIPS = (
    "old (device )?interface",
    "only works with (backprop|parameter-shift)",
    "analytic mode|Shots must be specified|shots!?=None",
    "only works on qutrit devices",
    # QubitDensityMatrix, which needs a mixed state.
    "operation not supported on the device",
)


@pytest.mark.parametrize(
    ("shots", "chosen", "least"),
    [("None", "", 400), ("20000", "Sample", 10)],
    ids=["exact", "shots"],
)
def test_pennylanes_device_suite(shots, chosen, least, tmp_path):
    suite = Path(qml.__file__).parent / "devices" / "tests"
    command = [sys.executable, "-m", "pytest", str(suite), "--device=qnn.simulator", "-k", chosen]
    options = [f"--shots={shots}", "-rsf", "-p", "no:cacheprovider", "--benchmark-disable"]
    ran = subprocess.run(
        [*command, *options, "-c", os.devnull], capture_output=True, text=True, cwd=tmp_path
    )
    assert ran.returncode == 0, ran.stdout[-5000:]
    assert int(re.findall(r"(\d+) passed", ran.stdout)[-1]) >= least
    reasons = re.findall(r"SKIPPED \[\d+\] \S+ (.*)", ran.stdout)
    assert [reason for reason in reasons if not re.search("|".join(SKIPS), reason)] == []
