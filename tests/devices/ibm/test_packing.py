"""Circuits that run side by side come back as if each had run alone."""

import numpy as np
import pennylane as qml
import pytest
from pennylane import numpy as pnp
from pennylane.tape import QuantumScript
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit.transpiler import CouplingMap
from qiskit_ibm_runtime import fake_provider

import qnn
from qnn import _bits
from qnn.devices.executor import executor_for
from qnn.devices.ibm.backends import Machine
from qnn.devices.ibm.packing import Pub
from tests.devices.ibm.service import PINNED_CLIENT

FEZ = "ibm:fake_fez"


def signed(bits, shots, dynamic=False):
    """Rows of `bits`, each of which comes out as its running parity."""
    bits = np.asarray(bits)
    with qml.queuing.AnnotatedQueue() as queue:
        for wire in range(bits.shape[-1]):
            qml.RY(np.pi * bits[..., wire], wire)
            if wire and dynamic:
                qml.cond(qml.measure(wire - 1), qml.X)(wire)
            elif wire:
                qml.CNOT([wire - 1, wire])
        qml.sample(wires=range(bits.shape[-1]))
    return QuantumScript.from_queue(queue, shots=shots)


def mixed_batch(rng):
    """Tapes of several widths, rows and shots, with the bits that each must give."""
    cases = [((70, 2), 3), ((3,), 7), ((5, 4), 3), ((2,), 6), ((0, 2), 3), ((6,), 1), ((9, 1), 2)]
    loaded = [(rng.integers(2, size=size), shots) for size, shots in cases]
    tapes = [signed(bits, shots) for bits, shots in loaded]
    loaded.append((rng.integers(2, size=(8, 3)), 3))
    tapes.append(signed(*loaded[-1], dynamic=True))
    return tapes, [np.repeat(np.cumsum(b, -1)[..., None, :] % 2, n, -2) for b, n in loaded]


@pytest.fixture
def seats(monkeypatch):
    """For each circuit simulated, its physical qubits and its rows of angles."""
    seen, parts = [], Pub.parts

    def record(pub):
        seen.extend((placement.qubits, angles) for placement, angles in parts(pub))
        return parts(pub)

    monkeypatch.setattr(Pub, "parts", record)
    return seen


@pytest.mark.parametrize("mitigate", [False, True])
@pytest.mark.parametrize("pack", [False, True])
def test_every_result_returns_to_its_own_circuit(jobs, pack, mitigate):
    tapes, expected = mixed_batch(np.random.default_rng(0))
    device = qnn.IBMDevice(FEZ, noise=False, pack=pack, readout_mitigation=mitigate)
    for found, bits in zip(qml.execute(tapes, device), expected, strict=True):
        np.testing.assert_array_equal(found, bits, strict=True)
    [pubs] = jobs
    assert len({shots for _, _, shots in pubs}) == 1
    rows = sum(len(angles) for _, angles, _ in pubs[: len(pubs) - mitigate])
    assert rows <= 4 if pack else rows >= 95


def test_the_packed_circuit_that_ibm_gets_gives_the_same_results(service):
    service.chip, service.method = fake_provider.FakeFez, "matrix_product_state"
    tapes, expected = mixed_batch(np.random.default_rng(1))
    # A circuit without any angle, twice over.
    bare = QuantumScript([qml.H(0), qml.S(0), qml.S(0), qml.H(0)], [qml.sample(wires=0)], shots=2)
    device = qnn.IBMDevice("ibm:ibm_here")
    for found, bits in zip(qml.execute(tapes, device), expected, strict=True):
        np.testing.assert_array_equal(found, bits)
    alone = qnn.IBMDevice("ibm:ibm_here", pack=False)
    np.testing.assert_array_equal(qml.execute([bare, bare], alone), np.ones((2, 2, 1)))
    assert service.requests[0].circuits[0].num_clbits > 80
    assert service.executions[0] == 1_000_000 - 4 - device.shots_left <= 12


def test_mitigation_and_twirling_go_through_the_service_in_one_job(service):
    bits = _bits.from_indices([2, 0, 3, 1, 1], 2)
    tape = signed(bits, 100).copy(measurements=[qml.probs(wires=[0, 1])])
    device = qnn.IBMDevice("ibm:ibm_here", readout_mitigation=True, twirling=True)
    (found,) = qml.execute([tape], device)
    np.testing.assert_allclose(found, np.eye(4)[[3, 0, 2, 1, 1]])
    assert len(service.requests) == 1


def test_each_row_is_corrected_by_its_own_qubits_errors():
    bits = np.random.default_rng(0).integers(2, size=(120, 1))
    reads = [qml.probs(wires=0), qml.expval(qml.Z(0))]
    tape = signed(bits, 20_000).copy(measurements=reads)

    def errors(mitigate):
        [(shares, mean)] = qml.execute(
            [tape], qnn.IBMDevice(FEZ, seed=0, readout_mitigation=mitigate)
        )
        return np.abs([shares[:, 1], (1 - mean) / 2] - bits[:, 0]).max(axis=1)

    assert errors(False).min() > 0.025
    assert errors(True).max() < 0.008


@pytest.mark.parametrize("options", [{"noise": False}, {"readout_mitigation": True}])
def test_retries_run_side_by_side(options):
    exact = qnn.Network([1, 1], tries=3)
    net = exact.replace(device=qnn.IBMDevice(FEZ, seed=0, **options), shots=3000)
    params, rows = net.pack([([[1.0]], [0.0])]), np.random.default_rng(0).uniform(0, 1.5, (30, 1))
    np.testing.assert_allclose(net(params, rows), exact(params, rows), atol=0.05)
    assert qnn.dry_run(net, params, rows).side_by_side >= 15


def test_copies_take_disjoint_good_qubits_and_cost_one_shot(seats):
    device = qnn.IBMDevice(FEZ)
    tape = signed(np.ones((500, 2)), 100)
    plan = qnn.dry_run(qml.execute, [tape], device)
    pairs, target = [qubits for qubits, _ in seats], device.backend.target
    assert len(pairs) == plan.side_by_side == executor_for(FEZ).side_by_side(2) >= 50
    assert len(np.unique(pairs)) == 2 * len(pairs)
    errors = [
        target["cz"][pair].error + sum(target["measure"][qubit,].error for qubit in pair)
        for pair in pairs
    ]
    assert max(errors) < 0.055
    assert (plan.circuits, plan.shots, plan.qubits, plan.two_qubit_gates) == (500, 1000, 2, 1)
    assert plan.seconds == pytest.approx(2 + 1000 * 250e-6, abs=0.01)
    for options in ({"pack": False}, {"initial_layout": [0, 1]}):
        apart = qnn.IBMDevice(FEZ, **options)
        assert qnn.dry_run(qml.execute, [tape], apart).shots == 50_000
        assert executor_for(apart).side_by_side(2) == 1
    assert executor_for("default.qubit").side_by_side(2) == executor_for().side_by_side(2) == 1


@pytest.mark.parametrize(
    "backend",
    [
        GenericBackendV2(12, seed=0),
        GenericBackendV2(12, coupling_map=CouplingMap.from_line(12, bidirectional=False), seed=0),
        fake_provider.FakeSherbrooke(),
    ],
    ids=["all to all", "one way", "ecr"],
)
def test_copies_use_only_gates_that_the_chip_has(jobs, backend):
    bits = np.random.default_rng(0).integers(2, size=(40, 3))
    (found,) = qml.execute([signed(bits, 1)], qnn.IBMDevice(backend, noise=False))
    np.testing.assert_array_equal(found[:, 0], np.cumsum(bits, axis=1) % 2)
    [[(circuit, angles, _)]] = jobs
    assert len(angles) <= 20
    for step in circuit.data:
        qubits = tuple(circuit.find_bit(qubit).index for qubit in step.qubits)
        assert backend.target.instruction_supported(step.name, qubits)


@pytest.mark.parametrize("x", [0.3, np.array([0.3, 0.8, 1.1])], ids=["one row", "broadcast"])
@pytest.mark.parametrize("gate", [qml.CRY, qml.SingleExcitation, qml.ControlledPhaseShift])
def test_the_shifts_of_an_angle_run_on_the_same_qubits(monkeypatch, gate, x):
    """Each place adds an offset of its own to what it reads, which a gradient must not see."""

    def offset_only(placement, angles, shots, rng):
        bits = np.zeros((len(angles), shots, 1), dtype=np.uint8)
        bits[:, : min(placement.qubits)] = 1
        places.add(placement.qubits)
        return bits

    places, device = set(), qnn.IBMDevice(FEZ)
    monkeypatch.setattr(Machine.of(device.backend).noise, "sample", offset_only)

    @qml.qnode(device, shots=200)
    def circuit(angles):
        qml.RY(x, 0), qml.RX(angles[0], 1), gate(angles[1], [0, 1]), qml.RY(angles[2], 1)
        return qml.expval(qml.Z(1))

    np.testing.assert_allclose(qml.jacobian(circuit)(pnp.array([0.2, 0.5, 0.9])), 0, atol=1e-12)
    assert len(places) >= 3


def test_a_scheduled_circuit_takes_only_the_qubits_that_it_uses():
    tape = signed(np.ones((20, 2)), 200)
    device = qnn.IBMDevice(FEZ, seed=0, scheduling_method="alap")
    plan = qnn.dry_run(qml.execute, [tape], device)
    assert (plan.qubits, plan.side_by_side) == (2, 20)
    np.testing.assert_allclose(qml.execute([tape], device)[0].mean(axis=(0, 1)), [1, 0], atol=0.05)


def test_independent_tapes_of_one_shape_are_spread():
    angles = np.random.default_rng(0).uniform(size=(20, 2))
    tapes = [signed(row, 10) for row in angles]
    assert qnn.dry_run(qml.execute, tapes, qnn.IBMDevice(FEZ)).shots == 10


def test_a_few_wide_circuits_do_not_crowd_out_many_narrow_ones():
    rng = np.random.default_rng(0)
    tapes = [signed(rng.uniform(size=width), 10) for width in range(8, 16)]
    tapes.append(signed(rng.uniform(size=(5000, 2)), 10))
    assert qnn.dry_run(qml.execute, tapes, qnn.IBMDevice(FEZ)).shots < 1.1 * 10 * 5000 / 50


@pytest.mark.skipif(PINNED_CLIENT, reason="Only newer clients have these fakes.")
def test_the_shorter_measurement_is_used_midway_where_a_machine_has_it(jobs, service):
    service.chip, service.method = fake_provider.FakeKingston, "matrix_product_state"
    bits = np.array([[1, 0], [0, 1], [1, 1]])
    tape = signed(bits, 4000, dynamic=True)
    device = qnn.IBMDevice("ibm:fake_kingston", seed=0, readout_mitigation=True)
    (found,) = qml.execute([tape], device)
    np.testing.assert_allclose(found.mean(axis=1), np.cumsum(bits, axis=1) % 2, atol=0.08)
    assert jobs[0][0][0].count_ops()["measure_2"] == 3
    service.fates = {0: "FAILED"}
    with pytest.raises(qnn.JobError, match="Rejected"):
        qml.execute([tape], qnn.IBMDevice("ibm:ibm_here"))
    assert service.requests[0].circuits[0].count_ops()["measure_2"] == 3


@pytest.mark.skipif(PINNED_CLIENT, reason="Only newer clients have these fakes.")
def test_nighthawk_is_priced_by_its_own_delay_and_refuses_a_reset():
    device = qnn.IBMDevice("ibm:fake_miami")
    plan = qnn.dry_run(qml.execute, [signed(np.ones((30, 4)), 100_000)], device)
    assert plan.seconds == pytest.approx(2 + plan.shots * 4e-3, rel=0.01)
    assert plan.side_by_side >= 10 and not plan.within_cap
    tape = qml.tape.make_qscript(lambda: qml.sample(qml.measure(0, reset=True)), shots=1)()
    with pytest.raises(ValueError, match=r"fake_miami cannot reset.*deferred"):
        qml.execute([tape], device)
