import math

import jax
import numpy as np
import pennylane as qml
import pytest
import torch
from pennylane import numpy as pnp
from pennylane.concurrency.executors import SerialExec

import qnn

WEIGHTS, BIAS = np.array([0.3, 0.5]), 0.25


def neuron(angle, order=1, tries=1, measure=lambda: qml.expval(qml.Z("out"))):
    qml.RY(angle, "a")
    qml.X("b")
    qnn.rus_neuron(WEIGHTS, BIAS, ["a", "b"], range(order), "out", tries)
    return measure()


def expected(angle, order=1):
    """⟨Z⟩ for an input in superposition, from f = (cos^2N θ, sin^2N θ)."""
    theta, power = np.array([0.75, 1.05]), 2 ** (order + 1)
    shares = pnp.array([pnp.cos(angle / 2) ** 2, pnp.sin(angle / 2) ** 2])
    zero, one = (pnp.dot(shares, f(theta) ** power) for f in (np.cos, np.sin))
    return (zero - one) / (zero + one)


ANGLE = pnp.array(0.8)
DERIVATIVE = qml.grad(expected)(ANGLE)


@pytest.mark.parametrize("order", [1, 2, 3])
def test_superposed_inputs(order):
    node = qml.QNode(neuron, qml.device("default.qubit"), diff_method="parameter-shift")
    node = qnn.defer_postselection(node)
    assert node(0.8, order) == pytest.approx(expected(0.8, order), abs=1e-10)
    derivative = qml.grad(expected)(ANGLE, order)
    assert qml.grad(node)(ANGLE, order) == pytest.approx(derivative, abs=1e-10)


def test_high_order_with_pennylanes_own_measurements():
    def circuit():
        qnn.rus_neuron([], 0.8, [], range(6), 6)
        return qml.probs(wires=6)

    node = qml.QNode(circuit, qml.device("default.qubit"), mcm_method="tree-traversal")
    assert node()[1] == pytest.approx(1 / (1 + math.tan(0.8) ** -128), abs=1e-9)


@pytest.mark.parametrize("device", ["default.qubit", "lightning.qubit"])
def test_retries_have_exact_shift_gradients(device):
    node = qml.QNode(neuron, qml.device("default.qubit"), diff_method="backprop")
    ours = qml.QNode(neuron, qml.device(device), diff_method="parameter-shift")
    ours = qnn.defer_postselection(ours)
    assert qml.grad(ours)(ANGLE, 1, 3) == pytest.approx(qml.grad(node)(ANGLE, 1, 3), abs=1e-10)


@pytest.mark.parametrize("method", ["best", "backprop"])
@pytest.mark.parametrize("device", ["default.qubit", "qnn.simulator"])
def test_backprop_needs_no_transform(method, device):
    node = qml.QNode(neuron, qml.device(device), diff_method=method)
    assert qml.grad(node)(ANGLE) == pytest.approx(DERIVATIVE, abs=1e-10)


def test_sampling_and_drawing_need_no_transform():
    node = qml.QNode(neuron, qml.device("default.qubit", seed=0), shots=300)
    counts = node(0.8, measure=lambda: qml.counts(qml.Z("out")))
    assert (counts[1] - counts[-1]) / sum(counts.values()) == pytest.approx(expected(0.8), abs=0.2)
    assert "┤↗₀├" in qml.draw(node)(ANGLE)
    with pytest.raises(qml.exceptions.QuantumFunctionError, match="defer_postselection"):
        node(0.8)


def sparse():
    return qml.expval(qml.SparseHamiltonian(qml.Z(0).sparse_matrix(), "out"))


def test_the_simulator_backpropagates_a_sparse_observable():
    node = qml.QNode(lambda angle: neuron(angle, measure=sparse), qml.device("qnn.simulator"))
    assert qml.grad(node)(ANGLE) == pytest.approx(DERIVATIVE, abs=1e-10)


def gate_comes_last(angle):
    qnn.rus_neuron([], BIAS, [], [0], 1)
    qml.RY(angle, 0)
    qml.CNOT([0, 1])
    qml.measure(0, postselect=0)
    return qml.expval(qml.Z(1))


UNSAFE = [
    *((neuron, "default.qubit", {"diff_method": method}) for method in
      ("parameter-shift", "hadamard", "adjoint", "finite-diff", "spsa")),
    (neuron, "default.qubit", {"shots": 100}),
    (neuron, "lightning.qubit", {}),
    (neuron, "qnn.simulator", {"diff_method": "adjoint"}),
    (gate_comes_last, "default.qubit", {"diff_method": "parameter-shift"}),
    (lambda angle: neuron(angle, measure=sparse), "default.qubit", {}),
    (qml.defer_measurements(neuron), "default.qubit", {"diff_method": "parameter-shift"}),
]  # fmt: skip


@pytest.mark.parametrize(("function", "device", "options"), UNSAFE)
def test_a_wrong_gradient_is_never_returned(function, device, options):
    node = qml.QNode(function, qml.device(device), **options)
    with pytest.raises(qml.exceptions.QuantumFunctionError, match="defer_postselection"):
        qml.grad(node)(ANGLE)


SHIFTED = qml.QNode(neuron, qml.device("default.qubit"), diff_method="parameter-shift")
ATTEMPTS = {
    "transform": lambda: qml.gradients.param_shift(SHIFTED.update(diff_method="backprop"))(ANGLE),
    "shots": lambda: qml.set_shots(SHIFTED.update(diff_method="best"), 100)(ANGLE),
    "torch": lambda: SHIFTED(torch.tensor(0.8, requires_grad=True)),
    "jax": lambda: jax.grad(SHIFTED)(0.8),
    "jax.jit": lambda: jax.grad(jax.jit(SHIFTED))(0.8),
    "split": lambda: qml.grad(qml.transforms.split_non_commuting(SHIFTED))(ANGLE),
}


@pytest.mark.parametrize("name", ATTEMPTS)
def test_the_guard_holds_under_other_tools(name):
    for _ in range(2):
        with pytest.raises(qml.exceptions.QuantumFunctionError, match="defer_postselection"):
            ATTEMPTS[name]()


def test_the_guard_leaves_nothing_on_the_qnode():
    node = qml.transforms.split_non_commuting(qml.QNode(neuron, qml.device("default.qubit")))
    found = node(0.8, measure=lambda: qml.expval(qml.Z("out") + qml.X("out") @ qml.X("b")))
    assert found == pytest.approx(expected(0.8))
    assert len(node.compile_pipeline) == 1


def test_a_call_that_failed_halfway_does_not_spoil_the_qnode():
    node = qml.QNode(neuron, qml.device("default.qubit"), diff_method="parameter-shift")
    with pytest.raises(ZeroDivisionError):
        node(0.8, measure=lambda: 1 / 0)
    assert qml.grad(qnn.defer_postselection(node))(ANGLE) == pytest.approx(DERIVATIVE)
    with pytest.raises(qml.exceptions.QuantumFunctionError, match="defer_postselection"):
        qml.grad(node)(ANGLE)


def test_a_transformed_quantum_function_needs_no_transform_under_backprop():
    node = qml.QNode(qml.transforms.merge_rotations(neuron), qml.device("default.qubit"))
    assert qml.grad(node)(ANGLE) == pytest.approx(DERIVATIVE)


class Layer(qml.operation.Operation):
    @staticmethod
    def compute_decomposition(angle, wires):
        return qml.tape.make_qscript(neuron)(angle).operations


def test_a_neuron_inside_a_template_is_deferred_or_refused():
    @qml.qnode(qml.device("default.qubit"), diff_method="parameter-shift")
    def node(angle):
        Layer(angle, ["a", "b", 0, "out"])
        return qml.expval(qml.Z("out"))

    assert qml.grad(qnn.defer_postselection(node))(ANGLE) == pytest.approx(DERIVATIVE)
    with pytest.raises(qml.exceptions.QuantumFunctionError, match="defer_postselection"):
        qml.grad(node)(ANGLE)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([0.1], 0.0, [0, 1], [2], 3), "one weight for each"),
        (([0.1], 0.0, [0], [0], 3), "different wires"),
        (([0.1], 0.0, [0], [1], [2, 3]), "output must be one wire"),
        (([0.1], 0.0, [0], [], 3), "at least one wire"),
        (([0.1], 0.0, [0], range(1, 12), 12), "order must be at most 10"),
        (([np.nan], 0.0, [0], [1], 2), "weights holds NaN"),
        (([0.1], 0.0, [0], [1], 2, math.inf), "built-in simulator"),
        (([0.1], 0.0, [0], [1], 2, 0), "tries must be"),
        (([0.1], 0.0, [0], range(1, 9), 9, 5), "measurements"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        qnn.rus_neuron(*arguments)


@pytest.mark.parametrize(
    "device", ["default.qubit", "qnn.simulator", "lightning.qubit", "default.mixed"]
)
@pytest.mark.parametrize("method", ["adjoint", "best"])
def test_methods_that_pennylane_gets_wrong_for_probabilities(device, method):
    if (device, method) == ("default.mixed", "adjoint"):
        method = "backprop"
    node = qnn.defer_postselection(qml.QNode(neuron, qml.device(device), diff_method=method))
    assert qml.grad(node)(ANGLE) == pytest.approx(DERIVATIVE, abs=1e-10)


def test_workers_would_make_adjoint_the_best_method():
    device = qml.device("default.qubit", max_workers=1)
    node = qnn.defer_postselection(qml.QNode(neuron, device, executor_backend=SerialExec))
    assert qml.grad(node)(ANGLE) == pytest.approx(DERIVATIVE, abs=1e-10)


def test_backprop_through_a_tree_traversal_is_right_or_refused():
    def circuit(angle):
        qml.CRY(angle, [0, "spare"]), qml.measure("spare")
        return neuron(angle)

    node = qml.QNode(circuit, qml.device("default.qubit"), mcm_method="tree-traversal")
    assert node(0.8) == pytest.approx(expected(0.8))
    assert qml.grad(qnn.defer_postselection(node))(ANGLE) == pytest.approx(DERIVATIVE)
    with pytest.raises(qml.exceptions.QuantumFunctionError, match="tree traversal"):
        node(torch.tensor(0.8, requires_grad=True))


@pytest.mark.parametrize(
    "wires",
    [
        tuple(qml.registers({"in": 1, "ancillas": 2, "out": 1}).values()),
        ([("in", 0)], [("a", 0), ("a", 1)], [("out", 0)]),
    ],
)
def test_registers_and_tuples_as_wires(wires):
    @qnn.defer_postselection
    @qml.qnode(qml.device("default.qubit"))
    def circuit():
        qnn.rus_neuron([0.1], 0.9, *wires)
        return qml.probs(wires=wires[2])

    assert circuit()[1] == pytest.approx(1 / (1 + np.tan(0.9) ** -8))


def test_adjoint_after_the_transform():
    node = qnn.defer_postselection(qml.QNode(neuron, qml.device("default.qubit")))
    node = node.update(diff_method="adjoint", device_vjp=True)
    assert qml.grad(node)(ANGLE) == pytest.approx(DERIVATIVE, abs=1e-10)


def test_the_simulators_adjoint_of_probabilities():
    def circuit(angle):
        qml.RY(2 * angle, 0), qml.CRY(np.pi, [0, 1]), qml.RY(-2 * angle, 0)
        return qml.probs(wires=[1, 0])

    found, expected = (
        qml.jacobian(qml.QNode(circuit, qml.device(name), diff_method=method))(ANGLE)
        for name, method in (("qnn.simulator", "adjoint"), ("default.qubit", "backprop"))
    )
    np.testing.assert_allclose(found, expected, atol=1e-12)


@pytest.mark.parametrize(
    ("order", "tries", "wires", "message"),
    [(1, 3, ["a", "b", 0, "out"], "needs 6 wires"), (6, 1, None, "66 wires")],
)
def test_circuits_that_do_not_fit_say_what_they_need(order, tries, wires, message):
    node = qnn.defer_postselection(qml.QNode(neuron, qml.device("default.qubit", wires=wires)))
    with pytest.raises(qnn.TooLargeError, match=message):
        node(0.8, order, tries)


def test_a_batch_on_twelve_wires_keeps_its_rows_apart_or_is_refused():
    @qml.qnode(qml.device("default.qubit"))
    def circuit(rows, bias, inputs=4):
        qml.RY(rows, 0)
        qnn.rus_neuron([0.3] * inputs, bias, range(inputs), ["a", "b", "c"], "out")
        qml.RY(rows, 1)
        return qml.expval(qml.Z("out") @ qml.Z(1))

    rows, bias, deferred = pnp.array([0.4, 2.0]), pnp.array(0.5), qnn.defer_postselection(circuit)
    np.testing.assert_allclose(deferred(rows, bias), [circuit(row, bias) for row in rows])
    derivatives = [qml.grad(circuit, argnums=1)(row, bias) for row in rows]
    np.testing.assert_allclose(qml.jacobian(deferred, argnums=1)(rows, bias), derivatives)
    with pytest.raises(qml.exceptions.QuantumFunctionError, match="defer_postselection"):
        circuit(rows, bias, inputs=8)


def test_a_networks_qnode_among_other_tools():
    net = qnn.Network([1, 1], device="default.mixed")
    params, row = pnp.array([0.95, 0.1]), [1.0]
    cos4, sin4 = np.cos(1.05) ** 4, np.sin(1.05) ** 4
    assert qnn.success_probability(net.qnode)(params, row) == pytest.approx(cos4 + sin4)
    flips = {qml.noise.meas_eq(qml.probs): qml.noise.partial_wires(qml.BitFlip, 0.2)}
    noisy = qml.add_noise(net.qnode, qml.NoiseModel({}, flips)).update(diff_method="best")
    assert noisy(params, row)[1] == pytest.approx(0.2 + 0.6 * sin4 / (cos4 + sin4))
    assert "┤↗₀├" in qml.draw(noisy)(params, row)
    with pytest.raises(ValueError, match="Fourier spectrum"):
        qml.fourier.qnode_spectrum(net.qnode, argnum=0)(params, row=row)
