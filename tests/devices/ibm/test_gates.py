"""Removing gates never changes what is measured, and removes as many as claimed."""

import networkx as nx
import numpy as np
import pennylane as qml
import pytest
from qiskit.providers.fake_provider import GenericBackendV2

import qnn
from qnn.devices.ibm.circuits import FlatTape

ROTATIONS = [qml.RY, qml.RY, qml.RX, qml.RZ]
PAIR_ROTATIONS = [qml.CRY, qml.CRY, qml.CRZ, qml.CRX, qml.IsingZZ, qml.IsingXY, qml.IsingXX]


def random_gate(rng, n_wires):
    wires = rng.permutation(n_wires).tolist()
    angle = rng.uniform(-3, 3)
    kind = rng.integers(9)
    if kind < 2:
        return rng.choice([qml.X, qml.X, qml.X, qml.S, qml.H])(wires[0])
    if kind < 4:
        return rng.choice([qml.CNOT, qml.CNOT, qml.CZ, qml.CY])(wires[:2])
    if kind == 4:
        return rng.choice(ROTATIONS)(angle, wires[0])
    if kind == 5:
        return qml.CRY(rng.choice([np.pi, -np.pi]), wires[:2])
    if kind == 6:
        return qml.PauliRot(angle, rng.choice(["ZZZ", "YIY", "IXX", "ZIZ", "IYI"]), wires[:3])
    return rng.choice(PAIR_ROTATIONS)(angle, wires[:2])


def random_circuit(rng, dynamic):
    n_wires, measures = 4, []
    with qml.queuing.AnnotatedQueue() as queue:
        if rng.random() < 0.5:
            # One-hot pairs, which are folded until some gate breaks them.
            for first, second in rng.permutation(n_wires).reshape(2, 2).tolist():
                qml.X(first), qml.RY(rng.normal(), second), qml.CNOT([second, first])
                qml.RZ(rng.normal(), first), qml.IsingXY(rng.normal(), [first, second])
        for _ in range(rng.integers(2, 12)):
            if dynamic and len(measures) < 3 and rng.random() < 0.3:
                wire = int(rng.integers(n_wires))
                measures.append(qml.measure(wire, reset=bool(rng.random() < 0.3)))
                flag = measures[rng.integers(len(measures))]
                flag = flag if rng.random() < 0.7 else flag == 0
                if rng.random() < 0.5:
                    qml.cond(flag, qml.X)(wire)
                for _ in range(rng.integers(4)):
                    qml.cond(flag, random_gate)(rng, n_wires)
            else:
                random_gate(rng, n_wires)
        if rng.random() < 0.5:
            qml.RY(rng.normal(), int(rng.integers(n_wires)))
    reading = qml.probs(wires=rng.permutation(n_wires).tolist())
    return qml.tape.QuantumScript(
        qml.tape.QuantumScript.from_queue(queue).operations, [reading], shots=1
    )


def distribution(flat):
    """Exactly, over the wires read and each mid-circuit bit, which gets a wire of its own."""
    ops, bits = [], []
    for gate in flat.shape.gates:
        if gate.name == "Measure":
            bits.append(f"bit {len(bits)}")
            ops.append(qml.CNOT([gate.wires[0], bits[-1]]))
        elif gate.name == "Reset":
            ops.append(qml.CNOT([bits[-1], gate.wires[0]]))
        else:
            op = getattr(qml, gate.name)(*flat.angles[0, list(gate.angles)], wires=gate.wires)
            ops.append(qml.ctrl(op, bits[gate.when[0]], gate.when[1]) if gate.when else op)
    tape = qml.tape.QuantumScript(ops, [qml.probs(wires=[*flat.shape.read, *bits])])
    return qml.execute([tape], qml.device("default.qubit"))[0]


@pytest.mark.parametrize("dynamic", [False, True])
def test_random_circuits_keep_their_distribution(dynamic):
    rng = np.random.default_rng(int(dynamic))
    for _ in range(250):
        tape = random_circuit(rng, dynamic)
        found = distribution(FlatTape(tape, simplify=True))
        (expected,) = qml.execute([tape.copy(shots=None)], qml.device("default.qubit"))
        np.testing.assert_allclose(found.reshape(16, -1).sum(axis=1), expected, atol=1e-10)
        if dynamic:
            uncut = distribution(FlatTape(tape, simplify=False))
            np.testing.assert_allclose(found, uncut, atol=1e-10)


def test_a_wire_with_two_mirrors_turns_only_the_one_it_is_paired_with():
    ops = [qml.X(1), qml.X(2), qml.RY(0.8, 0), qml.CNOT([0, 1]), qml.CNOT([0, 2])]
    tape = qml.tape.QuantumScript([*ops, qml.IsingXY(1.0, [0, 1])], [qml.probs([0, 1, 2])], shots=1)
    (expected,) = qml.execute([tape.copy(shots=None)], qml.device("default.qubit"))
    np.testing.assert_allclose(distribution(FlatTape(tape, simplify=True)), expected, atol=1e-12)


@pytest.fixture(scope="module")
def all_to_all():
    return GenericBackendV2(14, ["cz", "rz", "sx", "x"], control_flow=True, seed=0)


@pytest.mark.parametrize(
    ("inputs", "order", "tries", "expected"),
    [(1, 1, 1, 3), (2, 1, 1, 5), (4, 1, 1, 13), (2, 2, 1, 11), (2, 1, 3, 15)],
)
def test_a_neuron_takes_4n_minus_3_gates_a_block(all_to_all, inputs, order, tries, expected):
    net = qnn.Network([inputs, 1], order=order, tries=tries, encoding="basis", device=all_to_all)
    assert qnn.dry_run(net, net.init(seed=0), np.ones(inputs)).two_qubit_gates == expected


def test_a_neuron_with_real_features_takes_one_gate(all_to_all):
    net = qnn.Network([5, 1], device=all_to_all)
    assert qnn.dry_run(net, net.init(seed=0), np.ones(5)).two_qubit_gates == 1


@pytest.mark.parametrize(
    ("clusters", "expected"),
    # Two for each edge and layer. Then W states, ZZ terms and XY pairs.
    [(2, 2 * 2 * 6), (3, 4 * 3 + 2 * (2 * 18 + 2 * 12))],
)
def test_qaoa_layers_take_two_gates_a_term(all_to_all, clusters, expected):
    problem = qnn.Problem.from_graph(nx.complete_graph(4), clusters)
    qaoa = qnn.QAOA(problem, depth=2, device=all_to_all, shots=100)
    angles = np.array([[0.3, -0.4], [0.5, -0.2]])
    assert qnn.dry_run(qaoa.energy, angles).two_qubit_gates == expected
    assert qnn.dry_run(qaoa.qnode, angles).two_qubit_gates == expected
