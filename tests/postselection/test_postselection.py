from contextlib import nullcontext
from functools import partial

import jax
import numpy as np
import pennylane as qml
import pytest
import torch
from matplotlib import pyplot
from pennylane import numpy as pnp
from scipy.sparse import csr_matrix

import qnn
from tests.postselection import reference

DEVICES = ["default.qubit", "lightning.qubit", "default.mixed"]


def deferred(function, device="default.qubit", wires=None, **options):
    options.setdefault("diff_method", "parameter-shift")
    seed = {"seed_simulator": 1} if device == "qiskit.aer" else {"seed": 1}
    node = qml.QNode(function, qml.device(device, wires=wires, **seed), **options)
    return qnn.defer_postselection(node)


def bell(x):
    qml.H(0)
    qml.CNOT([0, 1])
    qml.RX(x, 1)
    qml.measure(1, postselect=1)
    return qml.expval(qml.Z(0))


@pytest.mark.parametrize("device", DEVICES)
def test_gradient_of_a_gate_that_acts_only_through_postselection(device):
    gradient = qml.grad(deferred(bell, device, 2))(pnp.array(0.512))
    assert gradient == pytest.approx(0.4899217584, abs=1e-9)


@pytest.mark.parametrize("method", ["best", "backprop", "finite-diff", "hadamard"])
def test_other_methods(method):
    options = {"gradient_kwargs": {"aux_wire": 2}} if method == "hadamard" else {}
    node = deferred(bell, wires=3, diff_method=method, **options)
    assert qml.grad(node)(pnp.array(0.512)) == pytest.approx(0.4899217584, abs=1e-6)


@pytest.mark.parametrize("device", [*DEVICES, "qiskit.aer"])
def test_gradient_with_shots(device):
    node = deferred(bell, device, 2, shots=20_000)
    assert qml.grad(node)(pnp.array(0.512)) == pytest.approx(0.4899, abs=0.03)


def test_torch():
    x = torch.tensor(0.512, dtype=torch.float64, requires_grad=True)
    deferred(bell)(x).backward()
    assert x.grad.item() == pytest.approx(0.4899217584, abs=1e-9)


def test_jax():
    assert jax.jit(jax.grad(deferred(bell)))(0.512) == pytest.approx(0.4899217584, abs=1e-5)


MEASUREMENTS = {
    "sum": lambda m: qml.expval(
        0.5 * qml.X(0) @ qml.Y(1) - qml.Z(0) + 2 * qml.I(0) + qml.X(0) @ qml.Z(2) + qml.Y(1)
    ),
    "variance": lambda m: qml.var(qml.X(0) + 2 * qml.Z(1)),
    "hermitian": lambda m: qml.expval(qml.Hermitian([[1, 2j], [-2j, 3]], 1)),
    "hadamard": lambda m: qml.expval(qml.H(2) @ qml.X(0)),
    "probs": lambda m: qml.probs(wires=[2, 0, 1]),
    "rotated probs": lambda m: qml.probs(op=qml.X(1) @ qml.Y(0)),
    "outcome": lambda m: qml.expval(m),
    "several": lambda m: (qml.expval(qml.X(0)), qml.probs(wires=0), qml.var(qml.Y(2))),
}


def random_circuit(seed, measure):
    def circuit(angles):
        rng, outcomes = np.random.default_rng(seed), []
        for row in angles:
            for wire in range(3):
                qml.RX(row[wire], wire)
                qml.CRY(row[3] + wire, [wire, (wire + 1) % 3])
            if len(outcomes) > 1:
                qml.cond(outcomes[0] + outcomes[1] == 1, qml.RY)(row[0], int(rng.integers(3)))
            postselect = None if len(outcomes) == 1 else int(rng.integers(2))
            outcomes.append(qml.measure(int(rng.integers(3)), bool(rng.integers(2)), postselect))
        return measure(outcomes[1])

    return circuit


@pytest.mark.parametrize(("seed", "name"), list(enumerate(2 * list(MEASUREMENTS))))
def test_random_circuits_match_native_postselection(seed, name):
    circuit = random_circuit(seed, MEASUREMENTS[name])
    angles = np.random.default_rng(seed).normal(size=(3, 4))
    device = DEVICES[seed % 3]
    nodes = qml.QNode(circuit, qml.device("default.qubit")), deferred(circuit, device, 9 - seed % 3)
    if device == "default.mixed":
        nodes = nodes[0], deferred(circuit, device)

    def results(node):
        def flat(first):
            found = node([[first, *angles[0, 1:]], *angles[1:]])
            return pnp.hstack(found) if isinstance(found, tuple) else found

        return flat(0.4), qml.jacobian(flat)(pnp.array(0.4))

    for expected, found in zip(*map(results, nodes), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-10)


@pytest.mark.parametrize("device", ["default.qubit", "lightning.qubit", "qiskit.aer"])
def test_counts_drop_failed_shots(device):
    def circuit():
        qml.RY(1.0, 0)
        qml.CNOT([0, 1])
        qml.measure(1, postselect=1)
        return qml.counts()

    counts = deferred(circuit, device, 2, shots=4000)()
    assert list(counts) == ["11"]
    assert counts["11"] == pytest.approx(4000 * np.sin(0.5) ** 2, rel=0.12)


def test_shot_vectors_and_broadcasting():
    x = np.array([0.3, 1.0, 2.0])
    np.testing.assert_allclose(deferred(bell)(x), -np.cos(x), atol=1e-12)
    found = deferred(bell, shots=(5000, 6000))(x)
    np.testing.assert_allclose(found, [-np.cos(x)] * 2, atol=0.06)


def test_trainable_coefficients_and_sparse_observables():
    def circuit(weight, sparse=False):
        qml.RY(0.7, "a")
        qml.CRX(1.1, ["a", "b"])
        qml.measure("b", postselect=0)
        if sparse:
            return qml.expval(qml.SparseHamiltonian(csr_matrix([[weight, 1], [1, -weight]]), "a"))
        return qml.expval(qml.dot([weight, 1.0], [qml.Z("a"), qml.X("a")]))

    angle = 2 * np.arctan(np.tan(0.35) * np.cos(0.55))
    node = deferred(circuit, wires=["b", "a"])
    assert qml.grad(node)(pnp.array(2.0)) == pytest.approx(np.cos(angle))
    assert node(2.0, sparse=True) == pytest.approx(2 * np.cos(angle) + np.sin(angle))


def test_after_defer_measurements():
    node = qml.QNode(bell, qml.device("default.qubit"), diff_method="parameter-shift")
    node = qnn.defer_postselection(qml.defer_measurements(node))
    assert qml.grad(node)(pnp.array(0.512)) == pytest.approx(0.4899217584)


def test_a_small_device_is_told_what_it_needs():
    def circuit():
        for _ in range(3):
            qml.H(0)
            qml.measure(0, postselect=0)
        return qml.expval(qml.Z(0))

    with pytest.raises(qnn.TooLargeError, match="needs 4 wires"):
        deferred(circuit, "lightning.qubit", 2)()


@pytest.mark.parametrize("measure", [qml.probs, qml.counts])
def test_no_survivors(measure):
    def circuit(x):
        qml.RX(x, 0)
        qml.measure(0, postselect=1)
        return measure(wires=1)

    with pytest.raises(qnn.NoSurvivorsError, match=r"shots=3.*rate is 2.5e-05.*more shots"):
        deferred(circuit, shots=3)(0.01)
    if measure is qml.probs:
        with pytest.raises(qnn.NoSurvivorsError, match="probability 0"):
            deferred(circuit)(0.0)


def test_uses_that_would_lose_the_division_are_refused():
    for target in (bell, qml.device("default.qubit")):
        with pytest.raises(TypeError, match="above @qml"):
            qnn.defer_postselection(target)
    with pytest.raises(ValueError, match=r"qml\.grad"):
        qml.gradients.param_shift(deferred(bell))(pnp.array(0.512))


@pytest.mark.parametrize("method", ["backprop", "parameter-shift"])
def test_trainable_matrices(method):
    def circuit(weight, measure=qml.expval):
        qml.RY(0.7, 0)
        qml.CRX(1.1, [0, 1])
        qml.measure(1, postselect=0)
        return measure(qml.Hermitian(weight * np.diag([1, -1]) + np.eye(2)[::-1], 0))

    node = deferred(circuit, diff_method=method)
    angle = 2 * np.arctan(np.tan(0.35) * np.cos(0.55))
    assert qml.grad(node)(pnp.array(0.0)) == pytest.approx(np.cos(angle))
    with pytest.raises(ValueError, match="only expval"):
        qml.grad(node)(pnp.array(0.0), qml.var)


def test_all_wires_on_ibm_are_those_of_the_circuit():
    def circuit():
        qml.H(0)
        qml.CNOT([0, 1])
        qml.measure(1, postselect=1)
        return qml.probs()

    node = qml.QNode(circuit, qnn.IBMDevice("ibm:fake_manila", noise=False), shots=100)
    np.testing.assert_allclose(qnn.defer_postselection(node)(), [0, 0, 0, 1])


def test_second_derivatives_are_right_or_refused_under_torch_and_autograd():
    x = torch.tensor(0.512, dtype=torch.float64)
    for options in ({"max_diff": 2}, {"diff_method": "best"}):
        found = torch.autograd.functional.hessian(deferred(bell, **options), x)
        assert found.item() == pytest.approx(np.cos(0.512))
    with pytest.raises(NotImplementedError, match="max_diff=2"):
        torch.autograd.functional.hessian(deferred(bell), x)
    with pytest.raises(NotImplementedError, match="max_diff=2"):
        qml.grad(qml.grad(deferred(bell)))(pnp.array(0.512))


def test_tapes_must_be_run_as_they_are():
    tapes, divide = qnn.defer_postselection(qml.tape.make_qscript(bell)(pnp.array(0.512)))
    device = qml.device("default.qubit")
    assert divide(qml.execute(tapes, device)) == pytest.approx(-np.cos(0.512))
    shifted, combine = qml.gradients.param_shift(tapes)
    with pytest.raises(ValueError, match="must be run as they are"):
        divide(combine(qml.execute(shifted, device)))


def test_a_circuit_that_does_not_postselect_is_left_to_any_tool():
    def circuit(x):
        qml.RX(x, 0)
        return qml.expval(qml.Z(0))

    x, node = pnp.array(0.4), deferred(circuit)
    assert qml.gradients.param_shift(node)(x) == pytest.approx(-np.sin(0.4))
    assert qml.fourier.qnode_spectrum(node)(x) == {"x": {(): [-1, 0, 1]}}


@pytest.mark.parametrize("device", ["lightning.qubit", "default.mixed", "ibm"])
def test_drawings_show_each_level(device):
    device = qnn.IBMDevice("ibm:fake_manila") if device == "ibm" else qml.device(device)
    node = qnn.defer_postselection(qml.QNode(bell, device, shots=100))
    node = qml.transforms.merge_rotations(node)
    assert "┤↗₁├" in qml.draw(node, level=0)(0.5)
    assert "postselected" in qml.draw(node, level="user")(0.5)
    for level in ("gradient", "device"):
        assert "╰Probs" in qml.draw(node, level=level)(0.5)
        assert "┤↗" not in qml.draw(node, level=level)(0.5)


def test_a_figure_of_the_circuit_that_tools_get():
    figure, _ = qml.draw_mpl(qml.map_wires(deferred(bell), {0: "a"}), level="user")(0.5)
    assert [text.get_text() for text in figure.axes[0].texts][:2] == ["a", "1"]
    pyplot.close(figure)


def test_applying_it_twice_or_changing_the_device_afterwards():
    node = qnn.defer_postselection(deferred(bell))
    assert len(node.compile_pipeline) == 1
    for device in (qml.device("default.mixed", wires=[1, 0]), qml.device("lightning.qubit")):
        moved = node.update(device=device, diff_method="best")
        assert qml.grad(moved)(pnp.array(0.512)) == pytest.approx(0.4899217584)


@pytest.mark.parametrize("scale", [1.5, 3, 4.3])
@pytest.mark.parametrize("seed", range(4))
def test_folding_leaves_a_circuit_without_noise_as_it_is(seed, scale):
    circuit = random_circuit(seed, lambda _: qml.probs(wires=[2, 0, 1]))
    angles = np.random.default_rng(seed).normal(size=(3, 4))
    folded = qml.noise.fold_global(deferred(circuit), scale)
    np.testing.assert_allclose(folded(angles), reference.value(circuit, angles), atol=1e-10)


@pytest.mark.parametrize("name", MEASUREMENTS)
@pytest.mark.parametrize(
    "tool", [qml.defer_measurements, partial(qml.noise.fold_global, scale_factor=2)]
)
def test_a_circuit_that_was_deferred_in_part_before(tool, name):
    circuit = random_circuit(3, MEASUREMENTS[name])
    angles = np.random.default_rng(3).normal(size=(3, 4))
    found, expected = tool(deferred(circuit)), qml.QNode(circuit, qml.device("default.qubit"))
    np.testing.assert_allclose(
        *(np.hstack(jax.tree.leaves(each(angles))) for each in (found, expected))
    )


@pytest.mark.parametrize("seed", range(4))
def test_passes_that_move_wires_or_cannot_read_measurements(seed):
    def circuit(angles):
        qml.RY(1.0, 2), qml.measure(2, postselect=1), qml.SWAP([1, 2])
        return random_circuit(seed, lambda _: qml.probs(wires=[2, 0, 1]))(angles)

    angles = np.random.default_rng(seed).normal(size=(3, 4))
    for node in (
        qml.transforms.undo_swaps(qml.noise.fold_global(deferred(circuit), 3)),
        qml.noise.fold_global(qml.defer_measurements(deferred(circuit)), 3),
        qml.transforms.match_controlled_iX_gate(deferred(circuit)),
    ):
        np.testing.assert_allclose(node(angles), reference.value(circuit, angles), atol=1e-10)


def test_observables_that_look_alike_do_not_share_the_wrong_basis():
    def observables():
        return qml.prod(qml.X(0), qml.Y(0), qml.X(0)), qml.Y(0), 2 * qml.Y(0), qml.Projector([1], 0)

    def circuit(measure):
        qml.RX(0.7, 0), qml.CRX(1.1, [0, 1])
        qml.measure(1, postselect=0)
        return measure()

    found = deferred(circuit)(lambda: [qml.var(each) for each in observables()])
    rho = reference.density_matrix(reference.recorded(circuit, qml.probs), [0])
    matrices = [qml.matrix(each) for each in observables()]
    expected = [(rho @ each @ each).trace() - (rho @ each).trace() ** 2 for each in matrices]
    np.testing.assert_allclose(found, np.real(expected), atol=1e-12)


def twice(x, ancillas=lambda: nullcontext([1, 2])):
    for _ in range(2):
        with ancillas() as wires:
            qnn.rus_neuron([], x, [], wires, 0)
    return qml.expval(qml.Z(0))


def test_allocated_ancillas():
    found = deferred(twice)(0.9, lambda: qml.allocate(2, restored=True))
    assert found == pytest.approx(reference.value(twice, 0.9))


@pytest.mark.parametrize("wires", [None, 9])
def test_the_wire_of_a_hadamard_test_is_not_taken(wires):
    node = deferred(twice, wires=wires, diff_method="hadamard", gradient_kwargs={"aux_wire": 3})
    assert qml.grad(node)(pnp.array(0.9)) == pytest.approx(reference.gradient(twice, 0.9))


def test_a_constant_has_the_shape_of_its_batch():
    def circuit(x):
        qml.RX(x, 0), qml.measure(0, postselect=0)
        return qml.expval(2 * qml.I())

    assert deferred(circuit)(np.array([0.1, 0.2])).tolist() == [2, 2]


def test_a_projector_onto_any_state_postselects():
    def circuit(x):
        qml.RY(x, 0), qml.CRX(1.0, [0, 1])
        qml.Projector(np.array([0.6, 0.8j]), 1)
        qml.CNOT([1, 0])
        return qml.expval(qml.Z(0) + qml.Y(1) @ qml.X(0))

    assert deferred(circuit)(0.7) == pytest.approx(reference.value(circuit, 0.7))
    found = qml.grad(deferred(circuit))(pnp.array(0.7))
    assert found == pytest.approx(reference.gradient(circuit, 0.7))


SUMS = {
    "products": lambda: qml.H(0) @ qml.Y(0) @ qml.Z(0) + qml.Z(0) @ qml.Y(0) @ qml.H(0),
    "a commutator": lambda: 1j * (qml.H(0) @ qml.Z(0) - qml.Z(0) @ qml.H(0)),
    "unitaries": lambda: 1j * (qml.T(0) - qml.adjoint(qml.T(0))),
    "a sparse matrix": lambda: qml.SparseHamiltonian(csr_matrix([[0, 1], [1, 2]]), 0) + qml.Y(0),
}


@pytest.mark.parametrize("name", SUMS)
def test_sums_whose_terms_are_no_observables(name):
    def circuit(observable):
        qml.RX(0.7, 0), qml.CRX(1.1, [0, 1])
        qml.measure(1, postselect=0)
        return qml.expval(observable())

    expected = reference.value(circuit, SUMS[name])
    assert abs(expected) > 0.1
    assert deferred(circuit)(SUMS[name]) == pytest.approx(expected)
    assert deferred(circuit)(lambda: qml.Hamiltonian([], [])) == 0


def retried(x):
    qml.H(2)
    qml.cond(qml.measure(2), qml.PauliRot)(x, "XY", [1, 2])
    qnn.rus_neuron([], 0.9, [], [0], 1, tries=2)
    return qml.expval(qml.Z(1))


def test_shifts_of_a_conditional_pauli_rotation():
    found = qml.grad(deferred(retried))(pnp.array(0.7))
    assert found == pytest.approx(reference.gradient(retried, 0.7))


@pytest.mark.parametrize(
    ("device", "method"), [("default.mixed", None), ("default.qubit", "deferred")]
)
def test_a_device_that_needs_wires_for_outcomes_even_with_shots(device, method):
    options = {"shots": 4000, "mcm_method": method}
    with pytest.raises(qnn.TooLargeError, match="needs 5 wires"):
        deferred(retried, device, 3, **options)(0.7)
    found = deferred(retried, device, ["a", 0, 1, 2, "b"], **options)(0.7)
    assert found == pytest.approx(reference.value(retried, 0.7), abs=0.06)


def test_samples_of_all_wires_keep_their_type():
    def circuit():
        qml.X(0), qml.measure(1, postselect=0)
        return qml.sample(dtype="int8")

    found = deferred(circuit, shots=2)()
    assert (found.dtype, found.tolist()) == (np.int8, [[1, 0], [1, 0]])


@pytest.mark.parametrize("shots", [None, (40_000, 50_000)])
@pytest.mark.parametrize("device", ["lightning.qubit", "default.mixed"])
def test_shifts_of_a_trainable_batch(device, shots):
    rows = np.array([0.4, 1.0])
    node = deferred(bell, device, diff_method="best", shots=shots)
    found = qml.jacobian(lambda weight: pnp.stack(node(weight * rows)))(pnp.array(0.9))
    expected = np.broadcast_to(rows * np.sin(0.9 * rows), found.shape)
    np.testing.assert_allclose(found, expected, atol=0.02 if shots else 1e-10)


def test_a_batch_of_weights_with_retries_on_a_density_matrix():
    def circuit(weights):
        qml.H(0)
        qnn.rus_neuron(weights, 0.3, [0], [1], 2, tries=2)
        return qml.expval(qml.Z(2))

    weights = np.array([[0.3], [0.5]])
    found = deferred(circuit, "default.mixed", diff_method="best")(weights)
    np.testing.assert_allclose(found, [reference.value(circuit, row) for row in weights])


def test_a_condition_ahead_of_its_measurement_is_refused():
    def circuit():
        qml.CNOT([0, 1])
        qml.cond(qml.measure(2, postselect=0), qml.Z)(0)
        return qml.probs(wires=0)

    with pytest.raises(ValueError, match="measurement that does not come before it"):
        qml.transforms.commute_controlled(deferred(circuit), direction="left")()


def test_second_shifts_of_a_sum_under_autograd():
    def circuit(x):
        qml.RY(x, 0), qml.CRX(1.3, [0, 1]), qml.CRY(0.4, [0, 2])
        qml.measure(1, postselect=0)
        return qml.expval(qml.Z(0) + qml.Z(0) @ qml.Z(2))

    expected = reference.derivatives(partial(reference.gradient, circuit), 0.7, step=1e-3)
    found = qml.grad(qml.grad(deferred(circuit, max_diff=2)))(pnp.array(0.7))
    # PennyLane leaves a second shift inside autograd's box, on any QNode.
    assert qml.math.toarray(found) == pytest.approx(expected, abs=1e-5)
