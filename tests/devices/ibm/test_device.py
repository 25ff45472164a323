"""IBMDevice as a PennyLane device, on fake backends."""

import copy
import pickle
from unittest import mock

import networkx as nx
import numpy as np
import pennylane as qml
import pytest
from pennylane import numpy as pnp
from qiskit_aer import AerSimulator
from qiskit_ibm_runtime.fake_provider import FakeManilaV2
from scipy.linalg import expm

import qnn
from qnn.devices.ibm import transpiling
from tests.devices.ibm.helpers import SHOTS, TOLERANCE, coin, lopsided, on_both, quiet


@pytest.mark.parametrize("labels", [[0, 1, 2], [2, 0, 1], ["b", "a", 7], [40, 10, 200]])
@pytest.mark.parametrize("declared", [False, True])
def test_any_labels_keep_their_order(labels, declared):
    def circuit():
        lopsided(labels)
        return qml.probs(wires=labels), qml.probs(wires=[labels[2], labels[0]]), qml.probs()

    wires = labels[::-1] if declared else None
    found = qml.QNode(circuit, quiet(wires=wires), shots=SHOTS)()
    expected = qml.QNode(circuit, qml.device("default.qubit", wires=wires))()
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=TOLERANCE)


def test_observables_in_several_bases_take_one_job(jobs):
    matrix = np.array([[0.3, 0.5 - 0.2j], [0.5 + 0.2j, -0.6]])

    def circuit():
        lopsided([0, 1, 2])
        return (
            qml.expval(qml.Y(0)),
            qml.expval(-0.5 * qml.Y(0) @ qml.X(2)),
            qml.var(qml.Y(1) @ qml.Y(0)),
            qml.expval(0.4 * qml.X(0) @ qml.Z(1) - 0.6 * qml.Y(1) + 0.3 * qml.I(0)),
            qml.expval(qml.Hermitian(matrix, 1)),
            qml.expval(qml.Projector([1, 0], [1, 0])),
            qml.expval(qml.H(2)),
        )

    found, expected = on_both(circuit, quiet())
    np.testing.assert_allclose(found, expected, atol=2 * TOLERANCE)
    assert len(jobs) == 1


def test_a_sum_has_its_own_variance_and_an_observable_with_no_basis_is_refused():
    def circuit(measure):
        lopsided([0, 1, 2])
        return measure(0.5 * qml.X(0) + 0.4 * qml.Y(0) @ qml.Z(1))

    np.testing.assert_allclose(*on_both(circuit, quiet(), qml.var), atol=TOLERANCE)
    sparse = qml.SparseHamiltonian(qml.X(0).sparse_matrix(), [0])
    with pytest.raises(qml.exceptions.DeviceError, match="SparseHamiltonian"):
        qml.execute([qml.tape.QuantumScript([], [qml.expval(sparse)], shots=1)], quiet())


@pytest.mark.parametrize("shots", [SHOTS, (SHOTS, SHOTS)])
def test_the_variance_of_a_sum_goes_with_other_measurements(jobs, shots):
    @qml.qnode(quiet(), shots=shots)
    def circuit():
        qml.RY(0.7, 0)
        total = qml.Z(0) + qml.Z(1)
        return qml.var(total), qml.expval(qml.X(0)), qml.var(2 * total), qml.expval(total)

    variance = np.sin(0.7) ** 2
    expected = [variance, np.sin(0.7), 4 * variance, 1 + np.cos(0.7)]
    for found in np.reshape(circuit(), (-1, 4)):
        np.testing.assert_allclose(found, expected, rtol=0.06)
    assert len(jobs) == 1


def test_the_variance_of_a_sum_has_the_right_gradient():
    @qml.qnode(quiet(), shots=SHOTS)
    def circuit(angle):
        qml.RY(angle, 1)
        return qml.var(qml.Z(0) + 2 * qml.Z(1))

    assert qml.grad(circuit)(pnp.array(1.2)) == pytest.approx(4 * np.sin(2.4), abs=0.1)


@pytest.mark.parametrize(
    "hamiltonian",
    [
        qml.qaoa.maxcut(nx.path_graph(3))[0],
        0.6 * qml.X(0) + 0.8 * qml.Y(0) @ qml.Z(1),
    ],
    ids=["cost layer", "terms that do not commute"],
)
def test_evolve_runs_and_has_its_gradient(hamiltonian):
    def circuit(time):
        qml.RY(1.0, 0), qml.H(1), qml.H(2), qml.evolve(hamiltonian, time), qml.RX(0.9, 1)
        return qml.expval(qml.X(0) + qml.Z(1))

    def exact(time):
        with qml.QueuingManager.stop_recording():
            matrix = expm(-1j * time * qml.matrix(hamiltonian, range(3)))
        tape = qml.tape.make_qscript(circuit)(time)
        ops = [
            qml.QubitUnitary(matrix, range(3)) if op.name == "Evolution" else op
            for op in tape.operations
        ]
        return qml.execute([tape.copy(operations=ops)], qml.device("default.qubit"))[0]

    gradient = qml.grad(qml.QNode(circuit, quiet(), shots=SHOTS))
    derivative = (exact(0.7001) - exact(0.6999)) / 0.0002
    assert abs(derivative) > 0.2
    assert gradient(pnp.array(0.7)) == pytest.approx(derivative, abs=0.05)
    assert gradient.forward == pytest.approx(exact(0.7), abs=0.04)


def test_templates_states_and_matrices_are_decomposed():
    rng = np.random.default_rng(0)
    states = rng.normal(size=(2, 4)) + 1j * rng.normal(size=(2, 4))
    unitary = np.linalg.qr(rng.normal(size=(4, 4)) + 1j * rng.normal(size=(4, 4)))[0]
    weights = rng.normal(size=(1, 3, 3))

    def circuit():
        qml.StatePrep(states, [2, 0], normalize=True)
        qml.QubitUnitary(unitary, [1, 2]), qml.Barrier(), qml.adjoint(qml.S(1))
        qml.StronglyEntanglingLayers(weights, range(3)), qml.Toffoli([2, 0, 1])
        qml.PauliRot(0.8, "XYZ", [0, 1, 2]), qml.GlobalPhase(0.3), qml.U3(0.1, 0.2, 0.3, 0)
        return qml.probs(wires=[0, 1, 2])

    np.testing.assert_allclose(*on_both(circuit, quiet()), atol=TOLERANCE)


@pytest.mark.parametrize("angle", [0.7, [0.7], [0.7, 2.0, -1.0]])
@pytest.mark.parametrize("shots", [40, (30, 30, 50)])
def test_results_have_the_structure_of_default_qubit(angle, shots):
    def circuit():
        lopsided([0, 1, 2], np.array(angle))
        return (
            qml.sample(wires=[1, 0]),
            qml.sample(qml.Z(2)),
            qml.counts(wires=[2, 1], all_outcomes=True),
            qml.counts(qml.Z(0), all_outcomes=True),
            qml.probs(wires=1),
            qml.var(qml.Z(1)),
        )

    def outline(value):
        if isinstance(value, dict):
            return sorted(value), sum(value.values())
        if isinstance(value, tuple | list):
            return [outline(part) for part in value]
        return np.squeeze(value).shape, np.asarray(value).dtype

    expected = qml.QNode(circuit, qml.device("default.qubit", seed=0), shots=shots)()
    assert outline(qml.QNode(circuit, quiet(), shots=shots)()) == outline(expected)


def test_counts_match_samples_and_any_slice_of_samples_is_fair():
    @qml.qnode(quiet(), shots=SHOTS)
    def circuit():
        qml.X(0), qml.RY(1.0, 1)
        return qml.sample(wires=[0, 1, 2]), qml.counts(wires=[0, 1, 2])

    samples, counts = circuit()
    assert counts == {"100": (samples[:, 1] == 0).sum(), "110": samples[:, 1].sum()}
    assert samples[:2000, 1].mean() == pytest.approx(np.sin(0.5) ** 2, abs=0.04)


def test_more_than_a_byte_of_bits_keep_their_order():
    pattern = "11010001101"

    @qml.qnode(qnn.IBMDevice("ibm:fake_guadalupe", noise=False), shots=5)
    def circuit():
        qml.BasisState(np.array(list(map(int, pattern))), range(11))
        return qml.counts()

    assert circuit() == {pattern: 5}


@pytest.mark.parametrize("mitigate", [False, True])
def test_a_product_on_more_wires_than_a_spectrum_could_hold(mitigate):
    word = -0.5 * qml.prod(*map(qml.Z, range(45)), qml.Hermitian(np.diag([3.0, 7.0]), 45))
    reads = [qml.expval(word), qml.var(word), qml.sample(word), qml.counts(word)]
    tapes = [qml.tape.QuantumScript([qml.X(8), qml.X(45)], [read], shots=2) for read in reads]
    backend = AerSimulator(method="matrix_product_state")
    device = qnn.IBMDevice(backend, readout_mitigation=mitigate)
    mean, variance, samples, counts = qml.execute(tapes, device)
    assert (mean, variance, samples.tolist(), counts) == (3.5, 0, [3.5, 3.5], {3.5: 2})


def test_a_gradient_is_one_job_and_one_transpilation(jobs, monkeypatch):
    transpile = mock.Mock(wraps=transpiling.transpile)
    monkeypatch.setattr(transpiling, "transpile", transpile)

    def circuit(angles):
        qml.RY(angles[0], 0), qml.CRY(angles[1], [0, 1]), qml.RX(angles[2], 1)
        return qml.expval(qml.Z(1))

    angles = pnp.array([0.9, 1.7, 0.4])
    expected = qml.grad(qml.QNode(circuit, qml.device("default.qubit")))(angles)
    backend = FakeManilaV2()
    for _ in range(2):
        qnode = qml.QNode(circuit, qnn.IBMDevice(backend, noise=False, seed=0), shots=SHOTS)
        np.testing.assert_allclose(qml.grad(qnode)(angles), expected, atol=2 * TOLERANCE)
    # Each time the value, then all eight shifts as rows of two circuits side by side.
    assert [[len(pub[1]) for pub in pubs] for pubs in jobs] == [[1], [4], [1], [4]]
    assert transpile.call_count == 1


def test_tapes_of_mixed_shapes_and_shots_come_back_in_order(jobs):
    def flipped(bits, shots):
        ops = [qml.X(wire) for wire, bit in enumerate(bits) if bit == "1"]
        return qml.tape.QuantumScript(ops, [qml.counts(wires=range(len(bits)))], shots=shots)

    cases = [("10", 3), ("011", 3), ("01", 7), ("11", 3), ("00", 3)]
    device = quiet(pack=False)
    with qml.Tracker(device) as tracker:
        found = qml.execute([flipped(*case) for case in cases], device)
    assert list(found) == [dict([case]) for case in cases]
    # A job has one number of shots, so the circuit that wants 7 runs three times.
    assert [[(len(angles), shots) for _, angles, shots in pubs] for pubs in jobs] == [
        [(6, 3), (1, 3)]
    ]
    seconds = pytest.approx(2 + 21 * 250e-6, abs=1e-3)
    expected = {"batches": 1, "jobs": 1, "executions": 5, "shots": 21, "seconds": seconds}
    assert tracker.totals == expected


def test_no_rows_send_no_job(jobs):
    tape = qml.tape.QuantumScript([qml.RY(np.empty(0), 0)], [qml.probs(wires=0)], shots=5)
    assert qml.execute([tape], quiet())[0].shape == (0, 2)
    assert not jobs


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
@pytest.mark.parametrize("backend", ["ibm:fake_manila", FakeManilaV2()], ids=["name", "object"])
def test_copies_of_a_used_device_go_on_alike(clone, backend):
    device = qnn.IBMDevice(backend, seed=3)
    qml.execute([coin()], device)
    twin = clone(device)
    np.testing.assert_array_equal(qml.execute([coin()], twin), qml.execute([coin()], device))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"backend": "ibm:fake_fe"}, "nearest are fake_fez"),
        ({"backend": "fake_fez"}, "'ibm:NAME'"),
        ({"backend": "ibm:"}, "'ibm:NAME'"),
        ({"shots": 0}, "shots"),
        ({"max_shots": -1}, "max_shots"),
        ({"max_seconds": -1}, "max_seconds"),
        ({"max_seconds": float("nan")}, "max_seconds"),
        ({"pack": "no"}, "pack"),
        ({"options": {"simulator": {"seed_simulator": 1}}}, "Give IBMDevice a seed"),
        ({"noise": "no"}, "noise"),
        ({"twirling": "yes"}, "twirling"),
        ({"twirling": {"gates": True}}, "gates"),
        ({"resilience_level": 1}, "resilience_level"),
        ({"options": {"execution": {"meas_type": "kerneled"}}}, "meas_type"),
        ({"session": "batch"}, "Batch"),
        ({"wires": 6}, "5 wires"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        qnn.IBMDevice(**{"backend": "ibm:fake_manila", **arguments})


def test_a_backend_with_fractional_gates_takes_any_angle():
    def circuit():
        qml.H(0), qml.H(1), qml.IsingZZ(-2.4, [0, 1]), qml.RX(0.5, 0), qml.RX(-0.9, 1)
        return qml.probs(wires=[0, 1])

    device = qnn.IBMDevice("ibm:fake_fractional", noise=False, seed=0)
    np.testing.assert_allclose(*on_both(circuit, device), atol=TOLERANCE)


@pytest.mark.parametrize(
    ("wires", "labels", "qubits"),
    [(["b", "c", "a"], ["a", "b"], [3, 4]), (None, [2, 0], [3, 4]), (None, [5, 6, 7], [4, 2, 3])],
)
def test_an_initial_layout_follows_the_devices_wires(jobs, wires, labels, qubits):
    tape = qml.tape.QuantumScript([qml.X(labels[0])], [qml.counts(wires=labels)], shots=2)
    device = quiet(wires=wires, initial_layout=[4, 2, 3], readout_mitigation=True)
    assert qml.execute([tape], device)[0] == {"100"[: len(labels)]: 2}
    circuit = jobs[0][0][0]
    reads = [step for step in circuit.data if step.name == "measure"]
    reads.sort(key=lambda step: -circuit.find_bit(step.clbits[0]).index)
    assert [circuit.find_bit(step.qubits[0]).index for step in reads] == qubits
    with pytest.raises(ValueError, match="no qubit for the wires"):
        qml.execute([tape], quiet(initial_layout=[4]))


@pytest.mark.parametrize(
    ("between", "gates"),
    [(qml.Barrier([0, 1]), 2), (qml.Barrier(), 2), (qml.Barrier([0, 1], only_visual=True), 0)],
)
def test_gates_do_not_cancel_across_a_barrier(between, gates):
    ops = [qml.H(0), qml.CNOT([0, 1]), between, qml.CNOT([0, 1]), qml.H(0)]
    tape = qml.tape.QuantumScript(ops, [qml.counts()], shots=9)
    assert qnn.dry_run(qml.execute, [tape], quiet()).two_qubit_gates == gates
    assert qml.execute([tape], quiet())[0] == {"00": 9}


def test_folded_gates_stay_at_optimization_level_0():
    ops = [qml.RY(0.3, 0), qml.CNOT([0, 1]), qml.CNOT([1, 2])]
    folded, _ = qml.noise.fold_global(qml.tape.QuantumScript(ops, [qml.probs(2)], shots=1), 3)
    assert qnn.dry_run(qml.execute, folded, quiet(optimization_level=0)).two_qubit_gates == 6


def test_allocated_wires_get_qubits():
    @qml.qnode(quiet(), shots=3)
    def circuit():
        with qml.allocate(1) as (spare,):
            qml.X(spare), qml.CNOT([spare, 0])
        return qml.counts(wires=0)

    assert circuit() == {"1": 3}
