"""Tools that call a QNode as a plain function, and assume that it has a finite spectrum."""

from functools import partial

import jax
import numpy as np
import pennylane as qml
import pytest
from pennylane import numpy as pnp

import qnn
from qnn.postselection.light_cone import light_cone
from tests.postselection import reference

REFUSAL = "assumes a finite Fourier spectrum"


def circuit(late, early=0.7, bias=0.5):
    qml.RY(early, 0)
    qnn.rus_neuron([0.4], bias, [0], [1], 2)
    qml.RY(late, 2)
    return qml.expval(qml.Z(2))


def deferred(function=circuit):
    return qnn.defer_postselection(plain(function))


def plain(function=circuit):
    return qml.QNode(function, qml.device("default.qubit"))


def rotosolve(cost, frequencies=1):
    found = qml.RotosolveOptimizer(substep_kwargs={"num_steps": 3, "Ns": 20}).step(
        cost, pnp.array([0.1]), nums_frequency={"x": {(0,): frequencies}}
    )
    return found[0]


def lowest(cost):
    """The minimum of a function that has the one frequency 1, and the mean 0."""
    return -np.hypot(cost([0.0]), cost([np.pi / 2]))


@pytest.mark.parametrize(
    ("make", "frequencies", "batched"),
    [(deferred, 1, False), (deferred, 2, True), (plain, 2, False)],
)
def test_rotosolve_through_a_cost_function_over_data(make, frequencies, batched):
    """The rows change the gates before the postselection, but not between the cost's values."""
    node, rows = make(), np.array([0.3, 1.1, 2.0])

    def mean(late, bias=0.5):
        return (
            node(late, rows, bias).mean()
            if batched
            else np.mean([node(late, row, bias) for row in rows])
        )

    def true(x):
        return np.mean([reference.value(circuit, x[0], row) for row in rows])

    found = rotosolve(lambda x: mean(x[0]), frequencies)
    assert true([found]) == pytest.approx(lowest(true), abs=1e-5)
    with pytest.raises(ValueError, match=f"RotosolveOptimizer {REFUSAL}.*AdamOptimizer"):
        rotosolve(lambda x: mean(0.2, x[0]), frequencies)


def test_each_step_may_have_other_data():
    node = deferred()
    for row in (0.3, 1.1):
        found = rotosolve(partial(lambda row, x: node(x[0], row), row))
        assert node(found, row) == pytest.approx(lowest(lambda x, row=row: node(x[0], row)))


def test_a_network_is_refused():
    node = qnn.Network([1, 1]).qnode
    with pytest.raises(ValueError, match=REFUSAL):
        rotosolve(lambda x: node(np.array([0.4, x[0]]), np.array([1]))[1])


def reconstructed(function, start=0.2, frequencies=1):
    return qml.fourier.reconstruct(function, nums_frequency={"x": {(): frequencies}})(start)["x"][
        ()
    ]


@pytest.mark.parametrize("framework", ["autograd", "torch", "jax"])
@jax.enable_x64()
def test_reconstruct_in_each_framework(framework):
    node, array = deferred(), partial(qml.math.asarray, like=framework)
    fitted = reconstructed(lambda x: node(x, array(0.7)), array(0.2))
    assert float(fitted(array(1.3))) == pytest.approx(reference.value(circuit, 1.3), abs=1e-5)
    with pytest.raises(ValueError, match=f"reconstruct {REFUSAL}.*fftn"):
        reconstructed(lambda x: node(0.2, x), array(0.2))


@jax.enable_x64()
def test_a_function_that_is_compiled_for_the_tool():
    node, start = deferred(), jax.numpy.array(0.2)
    fitted = reconstructed(jax.jit(lambda x: node(x)), start)
    assert float(fitted(1.3)) == pytest.approx(reference.value(circuit, 1.3), abs=1e-5)
    with pytest.raises(ValueError, match=REFUSAL):
        reconstructed(jax.jit(lambda x: node(0.2, x)), start)


def test_the_chance_of_success_has_a_finite_spectrum():
    success = qnn.success_probability(deferred())
    fitted = reconstructed(lambda x: success(0.2, 0.7, x), frequencies=4)
    assert fitted(1.3) == pytest.approx(reference.success(circuit, 0.2, 0.7, 1.3))


@pytest.mark.parametrize("broadcast", [False, True])
def test_coefficients(broadcast):
    node = deferred()
    found = qml.fourier.coefficients(lambda x: node(x[0]), 1, 1, use_broadcasting=broadcast)
    series = found @ np.exp(1.3j * np.array([0, 1, -1]))
    assert series == pytest.approx(reference.value(circuit, 1.3))
    with pytest.raises(ValueError, match=f"coefficients {REFUSAL}"):
        qml.fourier.coefficients(lambda x: node(0.2, x[0]), 1, 1, use_broadcasting=broadcast)


def test_qnode_spectrum_is_refused_without_the_transform_too():
    with pytest.raises(ValueError, match="qnode_spectrum cannot take a postselected circuit"):
        qml.fourier.qnode_spectrum(plain(), argnum=[1])(pnp.array(0.2), pnp.array(0.7))


@pytest.mark.parametrize("optimiser", [qml.QNSPSAOptimizer(), qml.ShotAdaptiveOptimizer(2)])
def test_optimisers_are_refused_before_any_circuit_reaches_ibm(optimiser):
    device = qnn.IBMDevice("ibm:fake_manila")
    node = qnn.defer_postselection(qml.QNode(circuit, device, shots=100))
    with qml.Tracker(device) as tracker, pytest.raises(ValueError, match="Use SPSAOptimizer"):
        optimiser.step_and_cost(node, pnp.array(0.2))
    assert not tracker.totals


@pytest.mark.parametrize(
    "gate", [partial(qml.RY, wires=2), partial(qml.RZ, wires=0), partial(qml.CRX, wires=[0, 3])]
)
def test_an_earlier_gate_that_commutes_with_the_postselection_may_vary(gate):
    def early(x):
        qml.H(0), gate(x), qml.Barrier(range(4))
        qnn.rus_neuron([0.4], 0.5, [0], [1], 2)
        return qml.expval(qml.X(0) @ qml.Z(2) + qml.Z(3))

    spectra = {"x": {(): [0, 0.5, 1]}}
    fitted = qml.fourier.reconstruct(deferred(early), spectra=spectra)(0.2)["x"][()]
    assert fitted(1.3) == pytest.approx(reference.value(early, 1.3))


def test_gates_outside_the_light_cone_leave_the_chance_of_success_alone():
    kinds = [qml.RX, qml.RY, qml.RZ, qml.CRX, qml.CRY, qml.CRZ, qml.IsingZZ, qml.IsingXY]

    def random_circuit(seed, angles):
        rng, outcome = np.random.default_rng(seed), None
        for index, angle in enumerate(angles):
            kind = kinds[rng.integers(len(kinds))] if index >= 3 else qml.RY
            wires = rng.permutation(3)[: kind.num_wires].tolist() if index >= 3 else index
            conditional = outcome is not None and rng.random() < 0.4
            (qml.cond(outcome, kind) if conditional else kind)(angle, wires)
            if index == 5:
                outcome = qml.measure(int(rng.integers(3)), reset=bool(rng.integers(2)))
            if index in (7, 10):
                qml.measure(int(rng.integers(3)), postselect=0)

    left_out = 0
    for seed in range(25):
        angles = np.random.default_rng(seed).uniform(0.3, 2, 11)
        cone = light_cone(reference.recorded(random_circuit, seed, angles))
        outside = ~np.isin(angles, [value for op in cone for value in op.data])
        left_out += outside.sum()
        assert reference.success(random_circuit, seed, angles + outside) == pytest.approx(
            reference.success(random_circuit, seed, angles)
        )
    assert left_out > 25
