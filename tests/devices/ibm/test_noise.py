"""Simulated backends: their noise, their seeds, and readout mitigation."""

import numpy as np
import pennylane as qml
import pytest
from qiskit.quantum_info import Kraus, SuperOp
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel, ReadoutError, amplitude_damping_error, pauli_error
from qiskit_aer.noise.device import basic_device_gate_errors, basic_device_readout_errors
from qiskit_ibm_runtime import Batch
from qiskit_ibm_runtime.fake_provider import FakeFez, FakeManilaV2

import qnn
from qnn.devices.executor import executor_for
from qnn.devices.ibm import results
from qnn.devices.ibm.backends import Machine
from tests.devices.ibm.helpers import SHOTS, TOLERANCE, coin, lopsided, on_both, quiet


@pytest.mark.parametrize(
    "backend", ["ibm:fake_manila", FakeManilaV2(), AerSimulator()], ids=["name", "fake", "aer"]
)
def test_a_seed_repeats_and_each_job_draws_anew(backend):
    def two_jobs(seed):
        executor = executor_for(backend, seed)
        return np.array([executor.run_circuits([coin(), coin(), coin(60)])[:2] for _ in range(2)])

    state = np.random.get_state()[1].copy()  # noqa: NPY002
    first = two_jobs(0)
    np.testing.assert_array_equal(first, two_jobs(0))
    assert len({row.tobytes() for row in [*first.reshape(4, -1), two_jobs(1)[0, 0]]}) == 5
    np.testing.assert_array_equal(state, np.random.get_state()[1])  # noqa: NPY002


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


@pytest.mark.parametrize("kind", [FakeManilaV2, FakeFez])
def test_the_noise_is_the_fake_backends_own(kind):
    fake = kind()
    noise, properties = Machine.of(fake).noise, fake.properties()
    gates = [gate for gate in properties.gates if gate.gate in ("sx", "x", "cx", "cz")]
    by_error = sorted(gates, key=lambda gate: gate.parameters[0].value)
    # From the best gate to the broken ones.
    properties.gates = by_error[:: len(gates) // 6] + by_error[-1:]
    for name, qubits, error in basic_device_gate_errors(properties):
        ours = SuperOp(Kraus(list(noise.channel(name, tuple(qubits)))))
        np.testing.assert_allclose(ours.data, error.to_quantumchannel().data, atol=1e-9)
    for [qubit], error in basic_device_readout_errors(properties):
        (_, up), (down, _) = error.probabilities
        assert noise.misreading("measure", qubit) == pytest.approx((up, down))


@pytest.mark.parametrize("dynamic", [False, True])
def test_trajectories_and_qiskits_own_simulation_agree_under_noise(dynamic):
    def circuit():
        for _ in range(2 if dynamic else 6):
            lopsided([0, 1, 2])
            if dynamic:
                qml.cond(qml.measure(2, reset=True), qml.RY)(2.0, 1), qml.measure(0)
        return qml.probs(wires=[0, 1, 2])

    quick, exact = on_both(circuit, qnn.IBMDevice("ibm:fake_manila", seed=0))
    altered = FakeManilaV2()
    altered.set_options(method="density_matrix")
    stock, _ = on_both(circuit, qnn.IBMDevice(altered, seed=1))
    np.testing.assert_allclose(quick, stock, atol=TOLERANCE)
    assert np.abs(quick - exact).max() > (1.5 if dynamic else 3) * TOLERANCE


def test_a_simulator_says_that_it_ignores_twirling():
    with pytest.warns(UserWarning, match="ignores twirling"):
        qml.execute([coin()], quiet(twirling=True))


@pytest.mark.parametrize("given", [False, True])
def test_a_local_batch_changes_nothing(given):
    backend = FakeManilaV2()
    tape = qml.tape.QuantumScript([qml.X(0)], [qml.counts(wires=[0])], shots=2000)
    with Batch(backend) as batch:
        device = qnn.IBMDevice(backend, noise=False, session=batch if given else None)
        assert qml.execute([tape], device)[0] == {"1": 2000}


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
        qml.execute([tape], qnn.IBMDevice("ibm:fake_fez", noise=False))
    with pytest.raises(qnn.TooLargeError, match=r"45 qubits.*dry_run"):
        qml.execute([tape], qnn.IBMDevice("ibm:fake_fez"))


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
    np.testing.assert_allclose(results.on_each_bit(shares[None], inverses[None])[0], expected)
    outcomes = np.array(list(np.ndindex(2, 2, 2)))[seen]
    found = results.correct_seen(outcomes, shares[seen], inverses)
    np.testing.assert_allclose(found, expected[seen])
    nearest = results.nearest_distribution(np.array([[0.6, 0.5, 0.35, 0.1, -0.55]]))
    np.testing.assert_allclose(nearest, [[0.45, 0.35, 0.2, 0, 0]], atol=1e-12)
