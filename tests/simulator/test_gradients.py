"""Gradients that PennyLane's own methods get wrong or refuse, against closed forms."""

import autograd
import jax
import networkx as nx
import numpy as np
import pennylane as qml
import pytest
import torch
from scipy.linalg import expm

from tests.simulator.circuits import assert_close, qnodes

METHODS = ["best", "adjoint", "parameter-shift"]


def by_torch(function, x):
    return torch.autograd.functional.jacobian(function, torch.tensor(x, dtype=torch.float64))


GRADIENTS = {
    "autograd": lambda function, x: qml.jacobian(function)(qml.numpy.array(x)),
    "torch": by_torch,
    "jax": lambda function, x: jax.jacobian(function)(jax.numpy.array(x)),
    "jax.jit": lambda function, x: jax.jit(jax.jacobian(function))(jax.numpy.array(x)),
}
in_each_framework = pytest.mark.parametrize("gradient", GRADIENTS.values(), ids=GRADIENTS)


@pytest.fixture(autouse=True)
def double_precision():
    with jax.enable_x64():
        yield


def ours(gates, measure, **options):
    return qnodes(gates, measure, **options)[0]


def difference(function, x, step=1e-5):
    units = np.eye(np.size(x)).reshape(-1, *np.shape(x))
    rows = [(function(x + step * e) - function(x - step * e)) / (2 * step) for e in units]
    return np.reshape(rows, np.shape(x))


@in_each_framework
@pytest.mark.parametrize("shots", [100_000, (100_000, 200_000)], ids=["shots", "vector"])
def test_the_variance_of_a_sum_from_shots(gradient, shots):
    qnode = ours(lambda x: qml.RY(x, 1), lambda: qml.var(qml.Z(0) + 2 * qml.Z(1)), shots=shots)
    last = qnode if isinstance(shots, int) else lambda x: qnode(x)[1]
    assert float(gradient(last, 1.2)) == pytest.approx(4 * np.sin(2.4), abs=0.05)


@pytest.mark.parametrize(
    "observable",
    [
        qml.X(0) + 2 * qml.Z(0) @ qml.Y(1) + 0.5 * qml.I(0),
        (qml.X(0) + qml.Z(1)) @ qml.Z(2),
        3 * qml.Projector(np.array([1]), [1]),
        qml.Hamiltonian([0.3, 0.9], [qml.Z(0), qml.Z(0) @ qml.Z(1)]),
    ],
    ids=["sum", "product", "projector", "Hamiltonian"],
)
def test_any_variance_by_shifts_to_second_order(observable):
    def gates(x):
        qml.RY(x[0], 0), qml.CNOT([0, 1]), qml.RX(x[1], 1), qml.CRY(0.4, [1, 2])

    def measure():
        return qml.expval(qml.Z(1)), qml.var(observable)

    mine, theirs = qnodes(gates, measure, diff_method="parameter-shift", max_diff=2)
    x = qml.numpy.array([0.7, 0.4])
    assert_close(mine(x), theirs(x))
    for derive in (autograd.grad, autograd.hessian):
        assert_close(derive(lambda x: mine(x)[1])(x), derive(lambda x: theirs(x)[1])(x))


def test_the_hadamard_method_still_refuses_a_variance():
    qnode = ours(
        lambda x: qml.RY(x, 1),
        lambda: qml.var(qml.Z(0) + 2 * qml.Z(1)),
        diff_method="direct-hadamard",
    )
    with pytest.raises(ValueError, match="variances"):
        autograd.grad(qnode)(1.2)


def test_a_variance_from_one_shot_is_zero():
    def gates(x):
        qml.RY(x, 0), qml.CNOT([0, 1]), qml.H(1)

    qnode = ours(gates, lambda: qml.var(qml.Z(0) + 2 * qml.Z(1)), shots=1)
    assert {float(qnode(qml.numpy.array(1.2))) for _ in range(10)} == {0}


@in_each_framework
@pytest.mark.parametrize("method", [*METHODS, "finite-diff"])
def test_the_time_of_an_evolution(gradient, method):
    def gates(t):
        qml.evolve(0.6 * qml.X(0) + 0.8 * qml.Y(0), t)

    qnode = ours(gates, lambda: qml.expval(qml.Z(0)), diff_method=method)
    assert float(gradient(qnode, 0.3)) == pytest.approx(-2 * np.sin(0.6), abs=1e-6)


SUM = 0.6 * qml.X(0) + 0.8 * qml.Y(0) @ qml.Z(1) + 0.4 * qml.I(0)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    "evolve",
    [
        lambda t: qml.exp(SUM, 1j * t),
        lambda t: qml.adjoint(qml.evolve(SUM, t)),
        lambda t: qml.ctrl(qml.evolve(SUM, t), 2),
        lambda t: qml.evolve(qml.Hermitian(SUM.matrix(), [1, 0]), t),
        lambda t: qml.TrotterProduct(qml.sum(SUM, 0.5 * qml.X(1)), t, order=2),
        lambda t: (qml.evolve(SUM, qml.numpy.array(0.2, requires_grad=False)), qml.RX(t, 0)),
        lambda t: qml.evolve(qml.Hamiltonian([t, 2 * t], [qml.Z(0) @ qml.Z(1), qml.Z(2)]), 0.9),
        lambda t: qml.pow(qml.evolve(SUM, t), 3),
        lambda t: qml.QuantumPhaseEstimation(qml.evolve(SUM, t), estimation_wires=[2, 3]),
    ],
    ids=[
        "exp",
        "adjoint",
        "controlled",
        "matrix",
        "Trotter",
        "fixed",
        "coefficients",
        "power",
        "phase",
    ],
)
def test_every_spelling_of_an_evolution(evolve, method):
    def gates(t):
        qml.RY(0.7, 0), qml.RX(0.2, 1), qml.H(2), evolve(t)

    mine, theirs = qnodes(
        gates, lambda: qml.expval(qml.Y(0) + qml.X(1) + qml.X(2)), diff_method=method
    )
    assert_close(qml.grad(mine)(qml.numpy.array(0.3)), difference(theirs, 0.3), 1e-7)


def test_trained_coefficients_of_terms_that_do_not_commute():
    def gates(c):
        qml.evolve(qml.dot([c[0], c[1], 1], [qml.X(0), qml.Z(0) @ qml.Y(1), qml.Z(1)]), 1.7)

    def closed_form(c):
        terms = [qml.X(0), qml.Z(0) @ qml.Y(1), qml.Z(1)]
        matrix = sum(w * term.matrix([0, 1]) for w, term in zip([*c, 1], terms, strict=True))
        return np.abs(expm(-1.7j * matrix)[:, 0]) ** 2 @ [1, 1, -1, -1]

    qnode, c = ours(gates, lambda: qml.expval(qml.Z(0))), np.array([0.6, 0.8])
    assert_close(autograd.grad(qnode)(c), difference(closed_form, c), 1e-7)
    with pytest.raises(ValueError, match="cannot be shifted unless its terms commute"):
        autograd.grad(qnode.update(diff_method="parameter-shift"))(c)


def block(weights, wires):
    qml.CNOT(wires), qml.RY(weights[0], wires[0]), qml.RX(weights[1], wires[1])


@pytest.mark.parametrize(
    "gate",
    [
        lambda x: qml.MPS(range(3), 2, block, 2, x.reshape(2, 2)),
        lambda x: qml.adjoint(qml.MPS(range(3), 2, block, 2, x.reshape(2, 2))),
        lambda x: qml.ctrl(qml.Rot(x[0], x[1], x[2], 0), [1, 2]),
        lambda x: qml.AmplitudeEmbedding(x, [0, 1], normalize=True),
    ],
    ids=["MPS", "adjoint", "controlled Rot", "a state on used wires"],
)
def test_shifts_of_operations_with_many_parameters(gate):
    def gates(x):
        qml.RY(0.7, 0), qml.RX(0.2, 1), qml.H(2), gate(x)

    mine, theirs = qnodes(
        gates, lambda: qml.expval(qml.Y(0) + qml.X(1) + qml.Z(2)), diff_method="parameter-shift"
    )
    x = np.array([0.3, 0.8, 0.5, 1.1])
    assert_close(qml.grad(mine)(qml.numpy.array(x)), difference(theirs, x), 1e-7)


def test_a_second_derivative_by_shifts_of_the_variance_of_one_word():
    options = {"diff_method": "parameter-shift", "max_diff": 2}
    qnode = ours(lambda x: qml.RY(x, 1), lambda: qml.var(2 * qml.Z(0) @ qml.Z(1)), **options)
    found = qml.jacobian(qml.grad(qnode))(qml.numpy.array(1.2))
    assert float(found) == pytest.approx(8 * np.cos(2.4))


@in_each_framework
def test_a_cost_layer_by_evolve_with_shots(gradient):
    cost, mixer = qml.qaoa.maxcut(nx.cycle_graph(4))

    def gates(x):
        for wire in range(4):
            qml.H(wire)
        qml.evolve(cost, x[0]), qml.evolve(mixer, x[1])

    x, (sampled, theirs) = (
        np.array([0.4, 0.3]),
        qnodes(gates, lambda: qml.expval(cost), shots=10**5),
    )
    assert_close(gradient(sampled, x), difference(theirs, x), 0.05)


@pytest.mark.parametrize(
    ("array", "compile"),
    [(qml.numpy.array, lambda f: f), (jax.numpy.array, lambda f: f), (jax.numpy.array, jax.jit)],
    ids=["autograd", "jax", "jax.jit"],
)
def test_an_evolution_with_no_gradient_method(array, compile):
    qnode = ours(lambda t: qml.evolve(SUM, t), lambda: qml.expval(qml.Z(0)), diff_method=None)
    assert float(compile(qnode)(array(0.3))) == pytest.approx(np.cos(0.6))


@in_each_framework
@pytest.mark.parametrize("method", METHODS)
def test_the_coefficients_of_an_observable(gradient, method):
    @qml.qnode(qml.device("qnn.simulator"), diff_method=method)
    def energy(x):
        qml.RY(x[2], 0)
        return qml.expval(qml.Hamiltonian(x[:2], [qml.Z(0), qml.X(0)]))

    cosine, sine = np.cos(0.7), np.sin(0.7)
    assert_close(gradient(energy, [1.0, 2.0, 0.7]), np.array([cosine, sine, 2 * cosine - sine]))


def test_a_trained_matrix_as_the_observable():
    z, x = qml.Z.compute_matrix(), qml.X.compute_matrix()

    @qml.qnode(qml.device("qnn.simulator"), diff_method="adjoint")
    def energy(c):
        qml.RY(0.7, 0)
        return qml.expval(qml.Hermitian(c[0] * z + c[1] * x, 0))

    assert_close(autograd.grad(energy)(np.ones(2)), np.array([np.cos(0.7), np.sin(0.7)]))


@pytest.mark.parametrize("entangler", [qml.CZ, qml.SWAP])
@pytest.mark.parametrize("trained", [True, False])
@pytest.mark.parametrize(
    "build",
    [
        lambda c: c[0] * qml.Z(0) + c[1] * qml.Z(1),
        lambda c: qml.Hamiltonian(c, [qml.Z(0), qml.Z(1)]),
    ],
    ids=["sum", "Hamiltonian"],
)
def test_a_torch_coefficient_changed_in_place(entangler, trained, build):
    c = torch.tensor([1.0, 0.5], dtype=torch.float64, requires_grad=trained)
    hamiltonian = build(c)

    def gates():
        entangler([0, 1]), qml.RX(0.3, 0), qml.RX(0.4, 1)

    qnode = ours(gates, lambda: qml.expval(hamiltonian))
    qnode()
    with torch.no_grad():
        c[0] = 5
    assert qnode().item() == pytest.approx(5 * np.cos(0.3) + 0.5 * np.cos(0.4))


@in_each_framework
@pytest.mark.parametrize("method", METHODS)
def test_a_trained_state(gradient, method):
    def gates(v):
        qml.StatePrep(v / qml.math.sqrt(qml.math.sum(v**2)), [0, 1]), qml.RY(0.4, 0)

    qnode = ours(gates, lambda: qml.expval(qml.Z(0)), diff_method=method)
    expected = np.array([0.2912, 0.0158, -0.2596, -0.5982])
    assert_close(gradient(qnode, [2.0, 1.0, 0.0, 1.0]), expected, 1e-4)


def test_a_trained_unitary():
    def gates(x):
        qml.QubitUnitary(
            qml.math.cos(x) * np.eye(2) + qml.math.sin(x) * np.array([[0, -1], [1, 0]]), 0
        )

    qnode = ours(gates, lambda: qml.expval(qml.X(0)), diff_method="adjoint")
    assert autograd.grad(qnode)(0.0) == pytest.approx(2)


COST = 0.9 * qml.Z(1) + 1.3 * qml.I(1)


@pytest.mark.parametrize("derive", [autograd.grad, autograd.hessian], ids=["first", "second"])
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    "controlled",
    [
        lambda gamma: qml.ctrl(qml.qaoa.cost_layer, 0)(gamma, COST),
        lambda gamma: qml.ControlledSequence(qml.ApproxTimeEvolution(COST, gamma, 1), [0]),
    ],
    ids=["ctrl", "template"],
)
def test_a_hadamard_test_of_a_cost_with_a_constant(controlled, method, derive):
    def gates(gamma):
        qml.H(0), controlled(gamma), qml.H(0), qml.CNOT([0, 1])

    qnode = ours(gates, lambda: qml.expval(qml.Z(0)), diff_method=method, max_diff=2)
    expected = -2.2 * np.sin(1.32) if derive is autograd.grad else -(2.2**2) * np.cos(1.32)
    assert qnode(0.6) == pytest.approx(np.cos(1.32))
    assert derive(qnode)(qml.numpy.array(0.6)) == pytest.approx(expected)


@pytest.mark.parametrize("evolve", [qml.evolve, lambda h, t: qml.qaoa.mixer_layer(t, h)])
def test_a_torch_coefficient_of_an_evolution_changed_in_place(evolve):
    c = torch.tensor(1.0, dtype=torch.float64, requires_grad=True)
    hamiltonian = c * qml.X(0) + 0.5 * qml.X(1)
    qnode = ours(lambda: (evolve(hamiltonian, 0.1), qml.CNOT([0, 1])), lambda: qml.expval(qml.Z(0)))
    with torch.no_grad():
        c.fill_(5)
    (value := qnode()).backward()
    assert (value.item(), c.grad.item()) == pytest.approx((np.cos(1), -0.2 * np.sin(1)))


def test_forward_mode_and_a_hessian_of_a_ratio_through_a_phase_shift():
    def gates(x):
        qml.RY(x[0], 0), qml.PhaseShift(x[1], 0), qml.H(0)

    def odds(qnode):
        return lambda x: (both := qnode(x))[0] / both[1]

    def closed_form(x):
        mean = qml.math.sin(x[0]) * qml.math.cos(x[1])
        return (1 + mean) / (1 - mean)

    x = np.array([0.4, 0.9])
    function = odds(ours(gates, lambda: qml.probs(0)))
    assert_close(autograd.hessian(function)(x), autograd.hessian(closed_form)(x))
    assert autograd.make_jvp(function)(x)(x)[1] == pytest.approx(autograd.grad(closed_form)(x) @ x)
