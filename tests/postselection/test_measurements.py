"""States, snapshots and the chance of success, against closed forms and density matrices."""

from functools import partial
from itertools import product

import jax
import numpy as np
import pennylane as qml
import pytest
import torch
from pennylane import numpy as pnp
from scipy.stats import entropy

import qnn
from tests.postselection import reference

SIMULATORS = ["default.qubit", "lightning.qubit", "default.mixed", "qnn.simulator"]
X = np.array([0.7, 0.5])
# The neuron at θ = 1.05.
COS4, SIN4 = np.cos(1.05) ** 4, np.sin(1.05) ** 4
SUCCESS, OUTPUT = COS4 + SIN4, np.array([COS4, SIN4]) / (COS4 + SIN4)


def deferred(function, device="default.qubit", wires=None, **options):
    return qnn.defer_postselection(
        qml.QNode(function, qml.device(device, wires, seed=1), **options)
    )


def neuron(measure=lambda: qml.expval(qml.Z(1)), bias=1.05):
    qnn.rus_neuron([], bias, [], [0], 1)
    return measure()


def entangled(x, measure=lambda: qml.expval(qml.X("in") @ qml.Y("out")), tries=1):
    qml.RY(x[0], "in"), qml.S("in")
    qnn.rus_neuron([0.4], x[1], ["in"], ["a"], "out", tries)
    qml.RX(0.8, "a"), qml.CRX(0.6, ["a", "out"]), qml.CRY(0.9, ["in", "b"])
    qml.measure("b", postselect=1)
    return measure()


def reduced(wires, x=X, tries=1):
    tape = reference.recorded(lambda: entangled(x, tries=tries))
    return reference.density_matrix(tape, wires)


def entropy_of(wires, **options):
    return entropy(np.linalg.eigvalsh(reduced(wires, **options)).clip(0))


STATES = {
    "density_matrix": (
        lambda: qml.density_matrix(["out", "b", "in"]),
        lambda **options: reduced(["out", "b", "in"], **options),
    ),
    "purity": (
        lambda: qml.purity(["out"]),
        lambda **options: np.linalg.norm(reduced(["out"], **options)) ** 2,
    ),
    "vn_entropy": (
        lambda: qml.vn_entropy(["a", "in"], log_base=2),
        lambda **options: entropy_of(["a", "in"], **options) / np.log(2),
    ),
    "mutual_info": (
        lambda: qml.mutual_info(["out"], ["in"]),
        lambda **options: (
            sum(entropy_of([wire], **options) for wire in ("in", "out"))
            - entropy_of(["in", "out"], **options)
        ),
    ),
}


@pytest.mark.parametrize("device", SIMULATORS)
@pytest.mark.parametrize(
    ("wires", "tries"), [(None, 1), (None, 2), ([7, "out", "b", "a", "in", 8], 1)]
)
def test_state_measurements(device, wires, tries):
    def measure():
        return qml.expval(qml.X("out")), *(measure() for measure, _ in STATES.values())

    _, *found = deferred(entangled, device, wires)(X, measure, tries)
    for result, (_, expected) in zip(found, STATES.values(), strict=True):
        np.testing.assert_allclose(result, expected(tries=tries), atol=1e-9)


@pytest.mark.parametrize("device", SIMULATORS)
@pytest.mark.parametrize("wires", [None, [7, "out", "b", "a", "in", 8]])
def test_all_wires_leave_out_the_fresh_ones(device, wires):
    expected = reduced(wires or ["in", "a", "out", "b"])
    node = deferred(entangled, device, wires)
    state = node(X, qml.state)
    matrix = state if device == "default.mixed" else np.outer(state, state.conj())
    np.testing.assert_allclose(matrix, expected, atol=1e-12)
    np.testing.assert_allclose(node(X, qml.probs), expected.diagonal().real, atol=1e-12)
    counts = qml.set_shots(node, 100_000)(X, lambda: qml.counts(all_outcomes=True))
    shares = np.array(list(counts.values())) / sum(counts.values())
    np.testing.assert_allclose(shares, expected.diagonal().real, atol=0.06)
    assert not shares[expected.diagonal().real < 1e-12].any()


def test_a_mixture_has_no_state_vector():
    with pytest.raises(ValueError, match=r"qml\.density_matrix"):
        deferred(entangled)(X, qml.state, 2)


def test_a_state_needs_no_matrix_over_the_flags():
    def circuit():
        qnn.rus_neuron([], 0.8, [], range(4), 4)
        return qml.density_matrix([4])

    amplitudes = np.array([np.cos(0.8), np.sin(0.8)]) ** 16
    expected = np.outer(amplitudes, amplitudes) / (amplitudes @ amplitudes)
    np.testing.assert_allclose(deferred(circuit)(), expected, atol=1e-9)


@pytest.mark.parametrize("device", ["default.qubit", "default.mixed"])
def test_batches_of_states(device):
    rows = np.array([[0.7, 0.2, 1.4], [0.5, 0.6, 0.1]])
    for measure, expected in STATES.values():
        found = deferred(entangled, device)(rows, measure)
        np.testing.assert_allclose(found, [expected(x=x) for x in rows.T], atol=1e-9)


def jacobian_by(framework, function):
    if framework == "torch":
        return torch.autograd.functional.jacobian(function, torch.tensor(X))
    if framework == "autograd":
        return qml.jacobian(function)(pnp.array(X))
    with jax.enable_x64():
        return jax.jit(jax.jacobian(function))(X)


@pytest.mark.parametrize(
    ("framework", "device"),
    [*product(["autograd", "torch"], ["default.qubit", "default.mixed"]), ("jax", "default.qubit")],
)
def test_gradient_of_a_purity(framework, device):
    measure, expected = STATES["purity"]
    node = deferred(entangled, device)
    found = jacobian_by(framework, lambda x: node(x, measure))
    np.testing.assert_allclose(found, reference.derivatives(lambda x: expected(x=x), X), atol=1e-8)


@pytest.mark.parametrize("method", ["parameter-shift", "finite-diff", "adjoint"])
def test_states_are_differentiated_by_backprop_only(method):
    with pytest.raises(ValueError, match=r"backprop|return the state"):
        qml.grad(deferred(entangled, diff_method=method))(pnp.array(X), STATES["purity"][0])


def turned(x):
    qml.RY(x[0], 0)
    qnn.rus_neuron([0.4], x[1], [0], [1], 2)
    return qml.expval(qml.X(0) @ qml.Z(2))


@pytest.mark.parametrize("framework", ["autograd", "torch", "jax"])
@pytest.mark.parametrize("device", [*SIMULATORS, "ibm"])
def test_gradients_of_a_result_and_of_its_success(framework, device):
    if device == "ibm":
        ibm = qnn.IBMDevice("ibm:fake_manila", noise=False, seed=0)
        node, tolerance = qml.QNode(turned, ibm, shots=50_000), 0.04
    else:
        node, tolerance = qml.QNode(turned, qml.device(device)), 1e-8
    for function, expected in (
        (qnn.defer_postselection(node), reference.value),
        (qnn.success_probability(node), reference.success),
    ):
        expected = reference.derivatives(partial(expected, turned), X)
        assert abs(expected).max() > 0.3
        np.testing.assert_allclose(jacobian_by(framework, function), expected, atol=tolerance)


def test_success_whatever_the_qnode_returns():
    def several():
        return {"mean": qml.expval(qml.X(1) + 3 * qml.Z(1)), "bits": qml.probs()}

    node = qml.transforms.split_non_commuting(deferred(neuron))
    success = qnn.success_probability(node)
    assert success(several) == pytest.approx(SUCCESS)
    assert success.update(diff_method=None)(measure=qml.state) == pytest.approx(SUCCESS)
    np.testing.assert_allclose(success(bias=np.array([1.05, 0])), [SUCCESS, 1])
    np.testing.assert_allclose(qml.set_shots(success, [9000, 8000])(qml.counts), SUCCESS, atol=0.02)
    assert node() == pytest.approx(OUTPUT @ [1, -1])


def test_success_may_be_certain_or_impossible():
    def circuit(postselect):
        qml.measure(0, postselect=postselect)
        return qml.probs(wires=1)

    for shots in (None, 5):
        success = qnn.success_probability(deferred(circuit, shots=shots))
        assert [success(None), success(0), success(1)] == [1, 1, 0]
    with pytest.raises(TypeError, match="takes a QNode"):
        qnn.success_probability(circuit)


def test_success_under_noise():
    def flip(op, **_):
        qml.BitFlip(0.1, op.wires), qml.apply(op)

    model = qml.NoiseModel({qml.BooleanFn(lambda op: isinstance(op, qml.ops.MidMeasure)): flip})
    for node in (
        qml.add_noise(deferred(neuron, "default.mixed"), model),
        qml.QNode(neuron, qml.add_noise(qml.device("default.mixed"), model)),
    ):
        assert qnn.success_probability(node)() == pytest.approx(0.9 * SUCCESS + 0.1 * (1 - SUCCESS))


def watched(bias):
    qml.H(2)
    qml.Snapshot("before")
    qnn.rus_neuron([], bias, [], [0], 1)
    qml.Snapshot("probs", qml.probs(wires=1))
    qml.Snapshot("sampled", qml.expval(qml.Z(1)), shots=20_000)
    qml.Snapshot("matrix", qml.density_matrix([1]))
    qml.CNOT([1, 0])
    qml.measure(0, postselect=1)
    return qml.expval(qml.X(2) + qml.Z(2) + qml.Z(1))


@pytest.mark.filterwarnings("ignore:Snapshots are not supported")
@pytest.mark.parametrize("device", SIMULATORS)
@pytest.mark.parametrize("method", ["best", "parameter-shift"])
def test_snapshots(device, method):
    node = deferred(watched, device, 4, diff_method=method)
    found = qml.snapshots(node)(pnp.array(1.05))
    before = found["before"].diagonal() if device == "default.mixed" else abs(found["before"]) ** 2
    np.testing.assert_allclose(before, np.eye(16)[[0, 2]].mean(0), atol=1e-12)
    np.testing.assert_allclose(found["probs"], OUTPUT)
    np.testing.assert_allclose(found["matrix"], np.sqrt(np.outer(OUTPUT, OUTPUT)))
    assert found["sampled"] == pytest.approx(OUTPUT @ [1, -1], abs=0.03)
    assert found["execution_results"] == pytest.approx(0, abs=1e-12)
    assert qml.grad(node)(pnp.array(1.05)) == pytest.approx(0, abs=1e-12)


def test_snapshots_on_a_noisy_device():
    device = qml.noise.insert(qml.device("default.mixed"), qml.BitFlip, 0.2, position="start")

    @qnn.defer_postselection
    @qml.qnode(device)
    def circuit():
        qml.CNOT([0, 1])
        qml.measure(1, postselect=1)
        qml.Snapshot("first", qml.probs(wires=0))
        return qml.probs(wires=1)

    np.testing.assert_allclose(qml.snapshots(circuit)()["first"], [0.5, 0.5])


@pytest.mark.parametrize("order", [1, 2])
def test_extrapolation_removes_most_of_the_noise(order):
    def circuit():
        qnn.rus_neuron([], 1.05, [], range(order), order)
        return qml.expval(qml.Z(order))

    device = qml.noise.insert(qml.device("default.mixed"), qml.DepolarizingChannel, 0.005)
    noisy = qnn.defer_postselection(qml.QNode(circuit, device))
    mitigated = qml.noise.mitigate_with_zne(
        noisy, [1, 3, 5], qml.noise.fold_global, qml.noise.richardson_extrapolate
    )
    exact = reference.value(circuit)
    assert abs(mitigated() - exact) < abs(noisy() - exact) / 10


def test_the_fisher_information_of_a_neuron():
    def circuit(x):
        qml.RY(x[0], 0)
        qnn.rus_neuron(x[1:2], x[2], [0], [1], 2)
        return qml.probs([0, 2])

    found = qml.gradients.classical_fisher(deferred(circuit))(pnp.array([0.7, 0.4, 0.5]))
    np.testing.assert_allclose(found.diagonal(), [0.851, 1.405, 7.913], atol=1e-3)


def test_readout_noise_on_a_neuron():
    flip = {qml.noise.meas_eq(qml.expval): qml.noise.partial_wires(qml.BitFlip, 0.2)}
    node = qml.add_noise(deferred(neuron, "default.mixed"), qml.NoiseModel({}, flip))
    assert node() == pytest.approx(0.6 * OUTPUT @ [1, -1])


@pytest.mark.parametrize("measure", [qml.sample, qml.counts])
def test_samples_under_jax_jit_say_what_to_do(measure):
    node = deferred(neuron, shots=50)
    with pytest.raises(ValueError, match="outside of those"):
        jax.jit(lambda bias: node(lambda: measure(wires=1), bias))(1.05)


def test_a_compiler_is_told_what_to_use(monkeypatch):
    monkeypatch.setattr(qml.compiler, "active", lambda: True)
    with pytest.raises(ValueError, match=r"qml\.qjit.*jax\.jit"):
        deferred(neuron)()


def test_the_entry_of_a_shot_vector_that_failed_is_named():
    with pytest.raises(qnn.NoSurvivorsError, match=r"Entry \d+ of .*shots=1:.* 0\.627 surviving"):
        deferred(neuron, shots=[1] * 50)()


def test_shadows_are_refused():
    with pytest.raises(ValueError, match="in place of ClassicalShadowMP"):
        deferred(neuron, shots=10)(lambda: qml.classical_shadow([1]))


def test_a_full_count_of_shots_cannot_be_promised():
    node = deferred(neuron, shots=4000, postselect_mode="fill-shots", mcm_method="deferred")
    assert node() == pytest.approx(OUTPUT @ [1, -1], abs=0.04)
    with pytest.raises(ValueError, match=r"fill-shots.*Leave it out"):
        node(lambda: qml.counts(wires=1))
