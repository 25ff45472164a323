"""Which simulator a general circuit goes to, and that each way of calling it gets its numbers."""

import autograd
import jax
import numpy as np
import pennylane as qml
import pytest
import torch
from scipy.stats import unitary_group

from tests.simulator.circuits import assert_close, qnodes

LIGHTNING, DEFAULT = "lightning.qubit", "default.qubit"
X = np.array([0.4, -0.9])


@pytest.fixture(autouse=True)
def double_precision():
    with jax.enable_x64():
        yield


def ghz(n_wires, measure, **options):
    """cos(x₀/2)|0…0⟩ + sin(x₀/2)|1…1⟩, with the last wire then turned by x₁ and the rest mixed."""

    def gates(x):
        qml.RY(x[..., 0], 0)
        for wire in range(1, n_wires):
            qml.CNOT([wire - 1, wire])
        for wire in range(n_wires - 1):
            qml.H(wire)
        qml.RX(x[..., 1], n_wires - 1)

    return qnodes(gates, measure, **options)


def parity(n_wires, **options):
    """Its value is cos x₀ cos x₁."""
    return ghz(n_wires, lambda: qml.expval(qml.Z(n_wires - 1)), **options)[0]


def route(qnode):
    return qnode.device.last_route.device


@pytest.mark.parametrize(
    ("n_wires", "rows", "expected"),
    [(4, (), LIGHTNING), (4, (2,), LIGHTNING), (4, (200,), DEFAULT), (13, (10,), LIGHTNING)],
)
def test_batches_on_few_wires_go_to_default_qubit(n_wires, rows, expected):
    qnode, x = parity(n_wires), np.random.default_rng(0).normal(size=(*rows, 2))
    assert_close(qnode(x), np.cos(x).prod(-1))
    assert qnode.device.route(qml.workflow.construct_tape(qnode)(x)) == qnode.device.last_route
    assert route(qnode) == expected
    assert_close(autograd.elementwise_grad(qnode)(x), -np.sin(x) * np.cos(x[..., ::-1]))
    assert route(qnode) == expected


@pytest.mark.parametrize(("n_wires", "expected"), [(4, DEFAULT), (13, LIGHTNING)])
def test_jax_compiles_few_wires_whole(n_wires, expected):
    qnode, x = parity(n_wires), jax.numpy.array([X, 2 * X])
    found = jax.jit(jax.vmap(jax.grad(qnode)))(x)
    assert_close(found, np.array(-np.sin(x) * np.cos(x[:, ::-1])))
    assert route(qnode) == expected


def test_jax_maps_many_rows_of_a_small_qaoa_circuit_as_one_batch():
    qnode, _ = qnodes(lambda x: (qml.RY(x, 0), qml.CZ([0, 1])), lambda: qml.expval(qml.Z(0)))
    x = np.linspace(0, 1, 500)
    assert_close(jax.vmap(qnode)(jax.numpy.array(x)), np.cos(x))
    assert route(qnode) == DEFAULT


def test_a_batch_of_single_gates_on_few_wires_leaves_the_fast_path():
    def gates(x):
        for wire in range(10):
            qml.RY(x, wire), qml.CZ([wire, (wire + 1) % 10])

    ours, theirs = qnodes(gates, lambda: qml.expval(qml.Z(3)))
    for rows, expected in ((2, "qnn.simulator"), (100, DEFAULT)):
        assert_close(ours(x := np.linspace(0, 1, rows)), theirs(x))
        assert route(ours) == expected


def test_torch_maps_and_differentiates_on_lightning():
    ours, theirs = ghz(9, lambda: qml.probs([8, 0]))
    x = torch.tensor(np.array([X, 2 * X]))
    expected = np.array([autograd.jacobian(theirs)(row) for row in x.numpy()])
    assert_close(torch.vmap(torch.func.jacrev(ours))(x), expected)
    assert route(ours) == LIGHTNING
    assert_close(torch.func.jacfwd(ours)(x[0]), expected[0])


def test_torch_maps_a_gate_whose_decomposition_fails():
    ours, _ = qnodes(lambda x: (qml.H(0), qml.s_prod(torch.exp(1j * x), qml.X(0))), qml.state)
    assert_close(torch.vmap(ours)(torch.tensor(X)), np.outer(np.exp(1j * X), [1, 1]) / 2**0.5)


def test_jax_pushes_tangents_to_many_results():
    for entangler in (qml.CZ, qml.CNOT):

        def gates(x, entangler=entangler):
            for wire in range(4):
                qml.RY(x[wire % 2], wire), entangler([wire, (wire + 1) % 4])

        ours, theirs = qnodes(gates, qml.probs)
        for node in (ours, jax.jit(ours)):
            assert_close(jax.jacfwd(node)(jax.numpy.array(X)), autograd.jacobian(theirs)(X))
            assert route(ours) == (LIGHTNING if node is ours else DEFAULT)


def test_jax_compiles_the_state_from_lightning_and_can_differentiate_it():
    ours, theirs = ghz(12, lambda: (qml.state(), qml.expval(qml.Z(11))))
    compiled, x = jax.jit(ours), jax.numpy.array(X)
    assert_close(compiled(x), theirs(X))
    assert route(ours) == LIGHTNING
    expected = autograd.grad(lambda x: qml.math.imag(theirs(x)[0][1]))(X)
    assert_close(jax.grad(lambda x: compiled(x)[0][1].imag)(x), expected)


def test_torch_differentiates_functions_of_the_state_twice():
    def loss(qnode):
        return lambda x: sum(qnode(x))

    ours, theirs = ghz(3, lambda: (qml.purity([2, 0]), qml.expval(qml.Z(2) + qml.X(0))))
    x, derive = torch.tensor(X), torch.autograd.functional
    assert_close(derive.jacobian(loss(ours), x), derive.jacobian(loss(theirs), x))
    assert route(ours) == LIGHTNING
    assert_close(derive.hessian(loss(ours), x), derive.hessian(loss(theirs), x))


def test_a_torch_hessian_of_a_batch():
    x = torch.tensor(np.array([X, 2 * X]))
    qnode = parity(9)
    found = torch.autograd.functional.hessian(lambda x: (qnode(x) ** 2).sum(), x)
    assert_close(
        found, torch.autograd.functional.hessian(lambda x: (x.cos().prod(-1) ** 2).sum(), x)
    )


def test_a_torch_hessian_on_a_device_with_labels_of_its_own():
    @qml.qnode(qml.device("qnn.simulator", wires=["b", "a"]))
    def qnode(x):
        qml.RY(x[0], "a"), qml.CNOT(["a", "b"]), qml.RX(x[1], "b")
        return qml.expval(qml.Z("b"))

    hessian, x = torch.autograd.functional.hessian, torch.tensor(X)
    assert_close(hessian(qnode, x), hessian(lambda x: x.cos().prod(), x))


def test_probabilities_in_another_basis_stay_on_lightning():
    ours, theirs = ghz(3, lambda: qml.probs(op=qml.Y(2) @ qml.X(0)))
    assert_close(autograd.jacobian(ours)(X), autograd.jacobian(theirs)(X))
    assert route(ours) == LIGHTNING


def test_a_buffer_that_is_filled_anew_before_the_gradient():
    def gates(data, weight):
        qml.RY(data, 0), qml.CNOT([0, 1]), qml.RX(weight, 1)

    qnode, _ = qnodes(gates, lambda: qml.probs(1))
    data, weight = torch.zeros((), dtype=torch.float64), torch.tensor(0.5, requires_grad=True)
    sum(qnode(data.fill_(each), weight)[1] for each in X).backward()
    assert route(qnode) == LIGHTNING
    assert weight.grad.item() == pytest.approx(np.sin(0.5) * np.cos(X).sum() / 2)


def test_a_wide_matrix_among_few_gates_goes_to_default_qubit():
    matrix = unitary_group.rvs(2**7, random_state=0)

    def gates(depth):
        qml.QubitUnitary(matrix, range(7)), qml.Identity(range(14))
        for wire in list(range(13)) * depth:
            qml.CRY(0.3, [wire, wire + 1])

    ours, theirs = qnodes(gates, lambda: qml.probs([13, 0]))
    for depth, expected in ((0, DEFAULT), (3, LIGHTNING)):
        assert_close(ours(depth), theirs(depth))
        assert route(ours) == expected


def test_a_loss_over_several_circuits_pulls_each_back_with_its_own_state():
    ours, theirs = ghz(3, lambda: qml.probs([2]))

    def loss(qnode):
        return lambda x: qnode(x)[0] ** 2 + qnode(2 * x)[1] * qnode(3 * x)[0]

    assert_close(autograd.grad(loss(ours))(X), autograd.grad(loss(theirs))(X))


def branches(x, postselect=None):
    qml.RY(x[0], "b"), qml.CNOT(["b", 1]), qml.RX(x[1], 1), qml.RY(0.8, 0)
    first = qml.measure(1, reset=True, postselect=postselect)
    qml.cond(first, qml.ctrl(qml.RY, 0), qml.ctrl(qml.RX, 0))(1.1, "b")
    second = qml.measure("b")
    qml.cond(first ^ second, qml.RY)(0.7, 1)
    words = qml.X(0) @ qml.Z(1)
    return qml.expval(words), qml.probs([1, "b"]), qml.var(qml.Y(0)), qml.expval(first + 2 * second)


@pytest.mark.parametrize("postselect", [None, 1])
@pytest.mark.parametrize(
    ("method", "shots"),
    [("one-shot", 500), ("tree-traversal", 10**5), ("tree-traversal", None), ("deferred", 10**5)],
)
def test_measurements_before_the_end(method, shots, postselect):
    device, x = qml.device("qnn.simulator", seed=0), np.array([1.4, 0.9])
    found = qml.QNode(branches, device, shots=shots, mcm_method=method)(x, postselect)
    expected = qml.QNode(branches, qml.device(DEFAULT))(x, postselect)
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=4 / shots**0.5 if shots else 1e-10)
    deferred = method == "deferred" or not shots
    assert device.last_route.device == (DEFAULT if postselect and deferred else LIGHTNING)


def test_an_exact_tree_weighs_its_branches_by_a_later_postselection():
    @qml.qnode(qml.device("qnn.simulator", wires=2), mcm_method="tree-traversal")
    def circuit():
        qml.RY(1.0, 0), qml.RY(0.5, 1)
        qml.cond(qml.measure(0), qml.RY)(1.0, 1)
        qml.measure(1, reset=True, postselect=1)
        return qml.probs()

    joint = np.array([np.cos(0.5) * np.sin(0.25), 0, np.sin(0.5) * np.sin(0.75), 0]) ** 2
    assert_close(circuit(), joint / joint.sum())


def test_an_exact_tree_keeps_all_probabilities_beside_a_measured_bit():
    @qml.qnode(qml.device("qnn.simulator"), mcm_method="tree-traversal")
    def circuit():
        qml.RY(1.0, 0), qml.CNOT([0, 1])
        return qml.expval(qml.measure(0)), qml.probs(1)

    one = np.sin(0.5) ** 2
    assert_close(circuit(), (one, np.array([1 - one, one])))


def test_the_gradient_through_deferred_measurements():
    ours, theirs = (qml.QNode(branches, qml.device(name)) for name in ("qnn.simulator", DEFAULT))
    found, expected = (
        autograd.jacobian(lambda x, f=f: qml.math.hstack(f(x)))(X) for f in (ours, theirs)
    )
    assert_close(found, expected)
    assert route(ours) == LIGHTNING


def outline(result):
    if isinstance(result, dict):
        return sum(result.values()), {str if isinstance(key, str) else type(key) for key in result}
    if isinstance(result, tuple | list):
        return type(result), [outline(part) for part in result]
    return np.shape(result), np.asarray(result).dtype


@pytest.mark.parametrize("shots", [1, (3, 4)])
@pytest.mark.parametrize("x", [X, np.array([X, 2 * X])], ids=["single", "batch"])
def test_samples_have_pennylanes_form(shots, x):
    def measure():
        return (
            *(qml.sample(), qml.sample(wires=2), qml.sample(qml.X(1)), qml.sample(dtype=np.int8)),
            *(qml.counts(), qml.counts(qml.Y(0), all_outcomes=True), qml.probs([2, 1])),
            *(qml.expval(qml.X(0) + qml.Z(0)), qml.var(qml.X(0) + qml.Z(0))),
        )

    ours, theirs = (qml.set_shots(qnode, shots) for qnode in ghz(3, measure))
    assert outline(ours(x)) == outline(theirs(x))
    assert route(ours) == LIGHTNING


def test_a_seed_gives_default_qubits_samples():
    ours, theirs = (qml.set_shots(qnode, 20) for qnode in ghz(5, qml.sample))
    assert ours(X).tolist() == theirs(X).tolist()


def test_samples_of_observables_that_share_a_basis_come_from_the_same_shots():
    def measure():
        return qml.sample(qml.X(0)), qml.sample(qml.X(1)), qml.sample(qml.X(1) @ qml.X(0))

    first, second, both = qml.set_shots(ghz(3, measure)[0], 100)(np.array([1.5, 0.0]))
    assert first.tolist() == second.tolist() != both.tolist() == [1] * 100


def test_shots_of_an_angle_that_is_not_finite_are_refused():
    with pytest.raises(ValueError, match="every parameter is finite"):
        qml.set_shots(parity(3), 10)(np.array([np.nan, 0]))
