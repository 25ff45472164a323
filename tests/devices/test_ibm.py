"""IBMDevice as a PennyLane device, on fake backends."""

import copy
import pickle

import numpy as np
import pennylane as qml
import pytest
from pennylane import numpy as pnp
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel, ReadoutError, amplitude_damping_error, pauli_error
from qiskit_ibm_runtime import Batch, SamplerV2
from qiskit_ibm_runtime.fake_provider import FakeManilaV2

import qnn
from qnn.devices import ibm_readout
from qnn.devices.executor import Executor
from qnn.devices.ibm_local import Noise

SHOTS = 20_000
# Over four standard errors of a probability; twice that serves for a Pauli's mean.
TOLERANCE = 0.015


def quiet(**options):
    return qnn.IBMDevice("ibm:fake_manila", **{"noise": False, "seed": 0, **options})


def lopsided(wires, angle=0.7):
    first, second, third = wires
    qml.RY(angle, first), qml.RX(2.3, second), qml.CNOT([first, third])
    qml.CRY(1.1, [second, first]), qml.IsingXY(0.9, [second, third]), qml.RX(0.4, first)


def on_both(circuit, device, *arguments):
    exact = qml.QNode(circuit, qml.device("default.qubit"))
    return qml.QNode(circuit, device, shots=SHOTS)(*arguments), exact(*arguments)


def coin(shots=50, angle=1.0):
    return qml.tape.QuantumScript([qml.RY(angle, 0)], [qml.sample(wires=0)], shots=shots)


@pytest.fixture
def jobs(monkeypatch):
    """The Sampler and pubs of each job."""
    seen, run = [], SamplerV2.run
    monkeypatch.setattr(
        SamplerV2, "run", lambda self, pubs: seen.append((self, pubs)) or run(self, pubs)
    )
    return seen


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


def test_a_gradient_is_one_job_and_one_transpilation(jobs, monkeypatch):
    transpiled, compile_circuits = [], qnn.IBMDevice.compile_circuits
    monkeypatch.setattr(
        qnn.IBMDevice,
        "compile_circuits",
        lambda self, circuits: transpiled.append(circuits) or compile_circuits(self, circuits),
    )

    def circuit(angles):
        qml.RY(angles[0], 0), qml.CRY(angles[1], [0, 1]), qml.RX(angles[2], 1)
        return qml.expval(qml.Z(1))

    angles = pnp.array([0.9, 1.7, 0.4])
    expected = qml.grad(qml.QNode(circuit, qml.device("default.qubit")))(angles)
    backend = FakeManilaV2()
    for _ in range(2):
        qnode = qml.QNode(circuit, qnn.IBMDevice(backend, noise=False, seed=0), shots=SHOTS)
        np.testing.assert_allclose(qml.grad(qnode)(angles), expected, atol=2 * TOLERANCE)
    # Each time the value, then all eight shifts as rows of one circuit.
    assert [[len(pub[1]) for pub in pubs] for _, pubs in jobs] == [[1], [8], [1], [8]]
    assert len(transpiled) == 1


def test_tapes_of_mixed_shapes_and_shots_come_back_in_order(jobs):
    def flipped(bits, shots):
        ops = [qml.X(wire) for wire, bit in enumerate(bits) if bit == "1"]
        return qml.tape.QuantumScript(ops, [qml.counts(wires=range(len(bits)))], shots=shots)

    cases = [("10", 3), ("011", 3), ("01", 7), ("11", 3), ("00", 3)]
    device = quiet()
    with qml.Tracker(device) as tracker:
        found = qml.execute([flipped(*case) for case in cases], device)
    assert list(found) == [dict([case]) for case in cases]
    assert [[len(pub[1]) for pub in pubs] for _, pubs in jobs] == [[3, 1, 1]]
    assert tracker.totals == {"batches": 1, "jobs": 1, "executions": 5, "shots": 19}


def test_no_rows_send_no_job(jobs):
    tape = qml.tape.QuantumScript([qml.RY(np.empty(0), 0)], [qml.probs(wires=0)], shots=5)
    assert qml.execute([tape], quiet())[0].shape == (0, 2)
    assert not jobs


@pytest.mark.parametrize(
    "backend", ["ibm:fake_manila", FakeManilaV2(), AerSimulator()], ids=["name", "fake", "aer"]
)
def test_a_seed_repeats_and_each_job_draws_anew(backend):
    def two_jobs(seed):
        executor = Executor(backend, seed)
        return np.array([executor.run([coin(), coin(), coin(60)])[:2] for _ in range(2)])

    state = np.random.get_state()[1].copy()  # noqa: NPY002
    first = two_jobs(0)
    np.testing.assert_array_equal(first, two_jobs(0))
    assert len({row.tobytes() for row in [*first.reshape(4, -1), two_jobs(1)[0, 0]]}) == 5
    np.testing.assert_array_equal(state, np.random.get_state()[1])  # noqa: NPY002


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
@pytest.mark.parametrize("backend", ["ibm:fake_manila", FakeManilaV2()], ids=["name", "object"])
def test_copies_of_a_used_device_go_on_alike(clone, backend):
    device = qnn.IBMDevice(backend, seed=3)
    qml.execute([coin()], device)
    twin = clone(device)
    np.testing.assert_array_equal(qml.execute([coin()], twin), qml.execute([coin()], device))


def test_the_parts_of_a_large_job_draw_different_samples():
    (samples,) = qml.execute([coin(100, np.full(600, 1.5))], quiet())
    assert len({row.tobytes() for row in samples}) == 600


@pytest.mark.parametrize("kind", [FakeManilaV2, AerSimulator])
def test_a_noise_model_set_on_a_backend_in_use_is_the_one_that_applies(kind):
    backend, always_flips = kind(), NoiseModel()
    always_flips.add_all_qubit_quantum_error(pauli_error([("XX", 1)]), "cx")
    tape = qml.tape.QuantumScript([qml.CY([0, 1])], [qml.counts(wires=[0, 1])], shots=200)
    device = qnn.IBMDevice(backend, seed=0, optimization_level=0)
    assert qml.execute([tape], device)[0]["00"] > 170
    backend.set_options(noise_model=NoiseModel())
    assert qml.execute([tape], device)[0] == {"00": 200}
    backend.set_options(noise_model=always_flips)
    assert qml.execute([tape], device)[0] == {"11": 200}


def test_noisy_says_whether_gates_err():
    assert qnn.IBMDevice("ibm:fake_manila").noisy
    assert qnn.IBMDevice(AerSimulator.from_backend(FakeManilaV2())).noisy
    assert not quiet().noisy
    assert not qnn.IBMDevice(AerSimulator()).noisy


def test_the_noise_is_the_fake_backends_own():
    fake = FakeManilaV2()
    whole = fake._get_noise_model_from_backend_v2()
    part = Noise(fake).model(frozenset([("cx", (1, 2)), ("sx", (3,)), ("measure", (2,))]))
    assert part._local_quantum_errors == {
        "cx": {(1, 2): whole._local_quantum_errors["cx"][1, 2]},
        "sx": {(3,): whole._local_quantum_errors["sx"][3,]},
    }
    assert part._local_readout_errors == {(2,): whole._local_readout_errors[2,]}


def test_the_quick_fake_and_qiskits_own_agree_under_noise():
    def circuit():
        for _ in range(6):
            lopsided([0, 1, 2])
        return qml.probs(wires=[0, 1, 2])

    quick, exact = on_both(circuit, qnn.IBMDevice("ibm:fake_manila", seed=0))
    altered = FakeManilaV2()
    altered.set_options(method="density_matrix")
    stock, _ = on_both(circuit, qnn.IBMDevice(altered, seed=1))
    np.testing.assert_allclose(quick, stock, atol=TOLERANCE)
    assert np.abs(quick - exact).max() > 3 * TOLERANCE


@pytest.mark.parametrize("given", [False, True])
def test_a_local_batch_is_honoured_with_noise_off(jobs, given):
    backend = FakeManilaV2()
    tape = qml.tape.QuantumScript([qml.X(0)], [qml.counts(wires=[0])], shots=2000)
    with Batch(backend) as batch:
        device = qnn.IBMDevice(backend, noise=False, session=batch if given else None)
        assert qml.execute([tape], device)[0] == {"1": 2000}
    assert jobs[0][0].mode is batch


def test_mid_circuit_measurements_can_be_used_and_read():
    def circuit():
        qml.RY(1.0, "a"), qml.RY(2.0, "b")
        first = qml.measure("a", reset=True)
        qml.cond(first, qml.RX, qml.RY)(0.8, "b")
        qml.CRY(2.5, ["b", "a"])
        second = qml.measure("a")
        qml.cond(second == 0, qml.Rot)(0.1, 0.9, 0.3, "b")
        return (
            qml.probs(wires=["b", "a"]),
            qml.probs(op=[second, first]),
            qml.expval(first - 0.5 * second),
        )

    for found, expected in zip(*on_both(circuit, quiet()), strict=True):
        np.testing.assert_allclose(found, expected, atol=TOLERANCE)


def test_gates_under_a_condition_have_exact_shift_gradients():
    def circuit(angles):
        qml.RY(angles[0], 0), qml.RY(1.2, 2)
        flag = qml.measure(0)
        qml.cond(flag, qml.RY)(angles[1], 1), qml.cond(flag, qml.CRY)(angles[2], [2, 1])
        qml.RY(0.3, 1)
        return qml.expval(qml.Z(1))

    angles = pnp.array([2.0, 0.7, 1.1])
    expected = qml.grad(qml.QNode(circuit, qml.device("default.qubit")))(angles)
    found = qml.grad(qml.QNode(circuit, quiet(), shots=5000))(angles)
    np.testing.assert_allclose(found, expected, atol=0.04)


@pytest.mark.parametrize("batch", [False, True])
def test_a_narrow_noisy_circuit_is_right_after_a_wide_one(batch):
    def chain(n_wires):
        ops = [qml.RY(3.0, 0), *(qml.CRY(3.0, [wire, wire + 1]) for wire in range(n_wires - 1))]
        ops += [qml.CRX(0.05, [wire, 1 - wire]) for wire in (0, 1) * 3]
        return qml.tape.QuantumScript(ops, [qml.probs(wires=range(n_wires))], shots=30)

    damping = NoiseModel()
    damping.add_all_qubit_quantum_error(amplitude_damping_error(1e-3), "sx")
    backend = AerSimulator(noise_model=damping)
    device = qnn.IBMDevice(backend, seed=0, session=Batch(backend) if batch else None)
    assert all(shares[-1] > 0.6 for shares in qml.execute([chain(5), chain(3)], device))


def test_a_simulation_that_fails_says_why():
    ops = [qml.RY(0.3, wire) for wire in range(45)]
    tape = qml.tape.QuantumScript(ops, [qml.counts(wires=range(45))], shots=1)
    with pytest.raises(qnn.JobError, match="Insufficient memory"):
        qml.execute([tape], qnn.IBMDevice("ibm:fake_torino", noise=False))


def nested():
    first, second = qml.measure(0), qml.measure(1)
    qml.cond(first, lambda: qml.cond(second, qml.X)(2))()


def combined():
    qml.cond(qml.measure(0) & qml.measure(1), qml.X)(2)


def conditional():
    qml.cond(qml.measure(0), qml.X)(2)


@pytest.mark.parametrize(
    ("body", "options", "message"),
    [
        (nested, {}, "inside a condition"),
        (combined, {}, "one measurement"),
        (lambda: qml.measure(0, postselect=1), {}, "qnn.defer_postselection"),
        (conditional, {"dynamical_decoupling": True}, "dynamical decoupling"),
        (conditional, {"backend": "ibm:fake_guadalupe"}, "fake_guadalupe cannot"),
        (lambda: qml.RY(np.nan, 0), {}, "NaN"),
        (lambda: [qml.H(wire) for wire in range(6)], {}, "needs 6 qubits.* has 5"),
    ],
)
def test_what_ibm_cannot_run_is_refused_before_any_job(jobs, body, options, message):
    @qml.qnode(qnn.IBMDevice(**{"backend": "ibm:fake_manila", **options}), shots=10)
    def circuit():
        qml.H(0), qml.H(1), body()
        return qml.probs(wires=2)

    with pytest.raises(ValueError, match=message):
        circuit()
    assert not jobs


def test_deferring_runs_a_condition_that_ibm_would_refuse():
    @qml.qnode(quiet(), shots=SHOTS, mcm_method="deferred")
    def circuit():
        qml.H(0), qml.H(1), combined()
        return qml.probs(wires=2)

    np.testing.assert_allclose(circuit(), [0.75, 0.25], atol=TOLERANCE)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"backend": "ibm:fake_torin"}, "nearest are fake_torino"),
        ({"backend": "fake_torino"}, "'ibm:NAME'"),
        ({"backend": "ibm:"}, "'ibm:NAME'"),
        ({"shots": 0}, "shots"),
        ({"max_shots": -1}, "max_shots"),
        ({"noise": "no"}, "noise"),
        ({"twirling": "yes"}, "twirling"),
        ({"twirling": {"gates": True}}, "gates"),
        ({"resilience_level": 1}, "resilience_level"),
        ({"session": "batch"}, "Batch"),
        ({"wires": 6}, "5 wires"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        qnn.IBMDevice(**{"backend": "ibm:fake_manila", **arguments})


def test_mitigation_undoes_unequal_readout_errors_in_the_same_job(jobs):
    model = NoiseModel()
    for qubit, (up, down) in enumerate([(0.02, 0.25), (0.2, 0.01), (0.06, 0.1)]):
        model.add_readout_error(ReadoutError([[1 - up, up], [down, 1 - down]]), [qubit])

    def circuit():
        lopsided([0, 1, 2])
        return qml.probs(wires=[2, 0, 1]), qml.expval(qml.Z(1)), qml.counts(wires=[2, 0, 1])

    def errors(**options):
        device = qnn.IBMDevice(AerSimulator(noise_model=model), seed=0, **options)
        shares, mean, counts = qml.QNode(circuit, device, shots=SHOTS)()
        assert sum(counts.values()) == SHOTS and shares.min() >= 0
        counted = np.array([counts.get(f"{index:03b}", 0) for index in range(8)]) / SHOTS
        return np.abs([*(shares - exact), *(counted - exact)]).max(), abs(mean - exact_mean)

    tape = qml.tape.make_qscript(circuit)()
    exact, exact_mean = qml.execute(
        [tape.copy(measurements=tape.measurements[:2])], qml.device("default.qubit")
    )[0]
    assert min(errors()) > 3 * TOLERANCE
    assert max(errors(readout_mitigation=True)) < 1.5 * TOLERANCE
    assert len(jobs) == 2


def test_both_corrections_equal_the_inverse_of_the_whole_matrix():
    rng = np.random.default_rng(0)
    inverses = np.linalg.inv(np.eye(2) + 0.1 * rng.random((3, 2, 2)))
    seen = [1, 2, 4, 7]
    shares = np.zeros(8)
    shares[seen] = rng.dirichlet(np.ones(4))
    expected = np.kron(np.kron(*inverses[:2]), inverses[2]) @ shares
    np.testing.assert_allclose(ibm_readout.on_each_bit(shares[None], inverses)[0], expected)
    outcomes = np.array(list(np.ndindex(2, 2, 2)))[seen]
    found = ibm_readout.correct_seen(outcomes, shares[seen], inverses)
    np.testing.assert_allclose(found, expected[seen])
    nearest = ibm_readout.nearest_distribution(np.array([[0.6, 0.5, 0.35, 0.1, -0.55]]))
    np.testing.assert_allclose(nearest, [[0.45, 0.35, 0.2, 0, 0]], atol=1e-12)


def test_a_backend_with_fractional_gates_takes_any_angle():
    def circuit():
        qml.H(0), qml.H(1), qml.IsingZZ(-2.4, [0, 1]), qml.RX(0.5, 0), qml.RX(-0.9, 1)
        return qml.probs(wires=[0, 1])

    device = qnn.IBMDevice("ibm:fake_fractional", noise=False, seed=0)
    np.testing.assert_allclose(*on_both(circuit, device), atol=TOLERANCE)
