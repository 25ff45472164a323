"""Observables and mid-circuit results on the IBM device, against exact values."""

import numpy as np
import pennylane as qml
import pytest
import torch
from pennylane import X, Y, Z
from pennylane.tape import QuantumScript
from qiskit_aer import AerSimulator

import qnn
from qnn import _bits
from qnn.devices.ibm import results
from tests.devices.ibm.helpers import SHOTS, TOLERANCE, lopsided, on_both, quiet

MATRIX = np.array([[0.3, 0.5 - 0.2j], [0.5 + 0.2j, -0.6]])


# default.qubit gives complex values for a product that repeats a wire.
@pytest.mark.filterwarnings("ignore::numpy.exceptions.ComplexWarning")
@pytest.mark.parametrize("mitigate", [False, True])
def test_awkward_observables_have_their_exact_values(mitigate):
    def circuit():
        lopsided([0, 1, 2]), qml.RY(0.5, 2)
        pairs = [X(0) @ X(1), Y(0) @ Y(1), Z(0) @ Z(1)]
        return (
            qml.expval(qml.Hamiltonian([0.4, 0.2, 0.8], pairs, grouping_type="commuting")),
            qml.var(X(0) @ Z(1) @ X(0) @ X(2)),
            qml.var(0.5 * Z(0) @ Y(1) - 0.4 * Y(1) @ X(2) + 2 * qml.I(0)),
            qml.expval(0.5 * qml.Hermitian(MATRIX, 1) @ X(0) + 0.3 * Y(0) + 1.5 * qml.I(2)),
            qml.var(qml.Projector([1, 0], [1, 0])),
        )

    found, expected = on_both(circuit, quiet(readout_mitigation=mitigate))
    assert np.isrealobj(found)
    np.testing.assert_allclose(found, np.real(expected), atol=2 * TOLERANCE)


def test_an_identity_has_the_shape_of_any_other_result():
    tapes = [
        QuantumScript([qml.RY(np.ones(3), 0)], [measure(2 * qml.I(0))], shots=(4, 4))
        for measure in (qml.expval, qml.sample)
    ]
    means, samples = qml.execute(tapes, quiet())
    np.testing.assert_array_equal(means, np.full((2, 3), 2.0), strict=True)
    np.testing.assert_array_equal(samples, np.full((2, 3, 4), 2.0), strict=True)


@pytest.mark.parametrize("device", [quiet(), qml.device("qnn.simulator")], ids=["ibm", "simulator"])
def test_a_tuple_labels_one_wire(device):
    first, second = [("out", 0)], [("out", 1)]
    reads = [qml.expval(X(first)), qml.sample(X(first) - 2 * Z(second))]
    tape = QuantumScript([qml.H(first), X(second)], reads, shots=2)
    ((mean, samples),) = qml.execute([tape], device)
    assert (mean, samples.tolist()) == (1, [3, 3])


def test_observables_on_different_wires_share_one_circuit():
    reads = [qml.expval(qml.Hermitian(MATRIX, 0)), qml.expval(qml.H(1)), qml.var(X(2) + Y(3))]
    assert qnn.dry_run(qml.execute, [QuantumScript([], reads, shots=1)], quiet()).circuits == 1


@pytest.mark.parametrize("mitigate", [False, True])
def test_a_cost_on_many_wires_is_read_shot_by_shot_with_no_gate(jobs, mitigate):
    cost = qml.sum(*(0.5 * Z(wire) @ Z(wire + 1) for wire in range(39)))
    bits = np.arange(40) == 8
    reads = [qml.var(cost), qml.sample(cost), qml.counts(cost)]
    tape = QuantumScript([X(8)], [*reads, qml.expval(qml.Projector(1 * bits, range(40)))], shots=2)
    backend = AerSimulator(method="matrix_product_state")
    ((variance, samples, counts, overlap),) = qml.execute(
        [tape], qnn.IBMDevice(backend, readout_mitigation=mitigate)
    )
    assert (variance, samples.tolist(), counts, overlap) == (0, [17.5, 17.5], {17.5: 2}, 1)
    assert [circuit.num_nonlocal_gates() for circuit, _, _ in jobs[0]] == [0] * (1 + mitigate)


@pytest.mark.parametrize("method", ["device", "deferred"])
def test_lists_and_sums_of_mid_circuit_results_on_one_wire(method):
    @qml.qnode(quiet(), shots=3, mcm_method=method)
    def circuit():
        X(0)
        first = qml.measure(0, reset=True)
        second = qml.measure(0)
        both = [second, first]
        return qml.sample(both), qml.counts(both), qml.sample(3 * first - second + 0.5)

    samples, counts, values = circuit()
    assert (samples.tolist(), counts, values.tolist()) == ([[0, 1]] * 3, {"01": 3}, [3.5] * 3)


def test_a_trained_coefficient_has_its_gradient():
    def circuit(values):
        lopsided([0, 1, 2], values[0])
        return qml.expval(qml.Hamiltonian(values[1:], [X(0), Y(0) @ Z(1)]))

    values = qml.numpy.array([0.7, 0.4, -0.9])
    found = qml.grad(qml.QNode(circuit, quiet(), shots=SHOTS))(values)
    expected = qml.grad(qml.QNode(circuit, qml.device("default.qubit")))(values)
    np.testing.assert_allclose(found, expected, atol=2 * TOLERANCE)


def test_torch_coefficients_are_read_as_they_are_now():
    weights = torch.tensor([1.0, 2.0])
    total = qml.Hamiltonian(weights, [Z(0), Z(1)])
    circuit = qml.QNode(lambda: qml.expval(total), quiet(), shots=5)
    assert circuit() == 3
    weights.mul_(2)
    assert circuit() == 6


@pytest.mark.parametrize("read", [qml.probs(range(60)), qml.counts(None, range(60), True)])
def test_a_result_too_large_to_hold_is_refused_before_it_is_paid_for(jobs, read):
    with pytest.raises(qnn.TooLargeError, match="60 wires"):
        qml.execute([QuantumScript([], [read], shots=2)], qnn.IBMDevice("ibm:fake_fez"))
    assert not jobs


def test_mitigated_counts_of_many_wires_keep_their_shots_apart():
    bits = np.random.default_rng(0).integers(2, size=(1000, 100), dtype=np.uint8)
    inverses = np.tile(np.linalg.inv([[0.99, 0.03], [0.01, 0.97]]), (100, 1, 1))
    seen, times = _bits.from_counts(results._counts(bits, [], inverses, False))
    assert times.sum() == 1000 and len(seen) > 900 and times.max() <= 2
