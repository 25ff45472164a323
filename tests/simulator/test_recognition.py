"""Values and gradients equal default.qubit's, on the path that each circuit should take."""

from itertools import pairwise

import autograd
import networkx as nx
import numpy as np
import pennylane as qml
import pytest
import torch

from qnn.simulator.tapes import fast_tape
from tests.simulator.circuits import (
    assert_agree,
    assert_close,
    qaoa,
    qnodes,
    random_cost,
    w_ladder,
    w_state,
)

ANGLES = np.array([[0.4, -0.7], [0.9, 0.3]])
GROUPS = [[0, 1, 2], [3, 4, 5]]
COST = random_cost(range(6), np.random.default_rng(0))
DIAGONAL = np.diag([0.5, -1.0, 2.0, 0.0])


def energy():
    return qml.expval(COST)


@pytest.mark.parametrize("ring", [False, True], ids=["complete", "ring"])
@pytest.mark.parametrize("sizes", [(2, 2, 2, 2), (3, 3, 3), (4, 4), (5, 5), (1, 3, 2, 1), (7, 1)])
def test_layers_with_fields_and_shuffled_labels(sizes, ring):
    rng = np.random.default_rng([ring, *sizes])
    pool = [0, 1, 2, 17, -3, "a", "b", "q7", "anc", 99]
    labels = [pool[i] for i in rng.permutation(len(pool))[: sum(sizes)]]
    groups = [labels[a:b] for a, b in pairwise(np.cumsum([0, *sizes]))]
    cost, other = random_cost(labels, rng), random_cost(labels, rng)
    route = assert_agree(
        qaoa(groups, cost, ring, w_ladder if ring else w_state),
        lambda: (qml.expval(cost), qml.var(other), qml.probs(labels[::-2])),
        rng.normal(size=(2, 2)),
        wires=pool if ring else None,
    )
    assert sorted(route.sizes) == sorted(max(size, 2) for size in sizes)


@pytest.mark.parametrize("degrees", [(2,), (2, 4), (1, 2), (3, 7)])
@pytest.mark.parametrize("others", [(2,), (1, 2)])
def test_bits_with_and_without_flip_symmetry(degrees, others):
    rng = np.random.default_rng(degrees)
    cost, other = random_cost(range(11), rng, degrees, 8), random_cost(range(11), rng, others)
    assert_agree(
        qaoa([[wire] for wire in range(11)], cost),
        lambda: (
            qml.expval(cost),
            qml.var(other),
            qml.probs(),
            qml.probs([7, 0]),
            qml.var(qml.Hermitian(DIAGONAL, [9, 0])),
        ),
        ANGLES[:1],
    )


def zz_by_cnots(angle, wires):
    qml.CNOT(wires), qml.RZ(angle, wires[1]), qml.CNOT(wires)


@pytest.mark.parametrize(
    "couple",
    [
        qml.IsingZZ,
        qml.MultiRZ,
        zz_by_cnots,
        qml.CRZ,
        qml.ControlledPhaseShift,
        lambda angle, wires: qml.PauliRot(angle, "ZZ", wires),
        lambda angle, wires: qml.adjoint(qml.IsingZZ(angle, wires)),
        qml.CPhaseShift01,
        lambda angle, wires: qml.exp(qml.Z(wires[0]) @ qml.Z(wires[1]), -1j * angle),
        lambda angle, wires: qml.change_op_basis(qml.CNOT(wires), qml.RZ(angle, wires[1])),
        lambda angle, wires: qml.ctrl(qml.U1(angle, (wires[0] + 5) % 10), wires, [0, 1]),
    ],
)
def test_single_gates_each_with_its_own_angle(couple):
    edges = list(nx.cycle_graph(10).edges)

    def gates(angles):
        for wire in range(10):
            qml.H(wire)
        for layer in angles:
            for angle, edge in zip(layer[0], edges, strict=True):
                couple(angle, edge)
            for wire in range(10):
                qml.RX(layer[1][wire], wire)

    route = assert_agree(
        gates,
        lambda: [qml.expval(qml.Z(a) @ qml.Z(b)) for a, b in edges],
        np.random.default_rng(1).normal(size=(2, 2, 10)),
    )
    assert route.sizes == (2,) * 10


@pytest.mark.parametrize(
    "mix",
    [
        qml.IsingXY,
        qml.SingleExcitation,
        lambda angle, wires: (qml.IsingXX(2 * angle, wires), qml.IsingYY(2 * angle, wires)),
    ],
)
def test_spelled_xy_mixers_stay_one_hot(mix):
    def gates(angles):
        w_ladder(GROUPS[0]), w_state(GROUPS[1])
        for gamma, beta in angles:
            for wire in range(3):
                zz_by_cnots(gamma * (wire + 1), [wire, wire + 3])
                qml.RZ(gamma, wire)
            for pair in [(0, 1), (3, 4), (1, 2), (5, 4)]:
                mix(beta, pair)

    assert assert_agree(gates, energy, ANGLES).sizes == (3, 3)


def test_nested_and_interleaved_parity_ladders():
    def gates(angles):
        for wire in range(6):
            qml.H(wire)
        for gamma, beta in angles:
            qml.CNOT([0, 1]), qml.CNOT([4, 3]), qml.CNOT([1, 2]), qml.RX(gamma, 5)
            qml.RZ(gamma, 2), qml.CZ([1, 3]), qml.CNOT([1, 2]), qml.PhaseShift(beta, 1)
            qml.CNOT([0, 1]), qml.RZ(gamma, 3), qml.CNOT([4, 3])
            qml.qaoa.mixer_layer(beta, qml.qaoa.x_mixer(range(6)))

    assert assert_agree(gates, lambda: qml.probs(range(6)), ANGLES).sizes == (2,) * 6


def test_warm_start_with_trained_preparation():
    def gates(x):
        for wire in range(6):
            qml.RY(x[wire], wire)
        for gamma, beta in (x[6:8], x[8:]):
            qml.qaoa.cost_layer(gamma, COST)
            for wire in range(6):
                qml.RY(-x[wire], wire), qml.RZ(beta, wire), qml.RY(x[wire], wire)

    assert_agree(gates, energy, np.array([0.0, *np.linspace(0.2, 2.5, 9)]))


@pytest.mark.parametrize(
    ("prepare", "levels"),
    [
        (lambda w: qml.BasisState(np.array([0, 1, 0]), w), 3),
        (lambda w: qml.BasisState(np.array([1, 1, 0]), w), 3),
        (lambda w: None, 1),
        (lambda w: qml.StatePrep(np.array([0, 0.6j, -0.48, 0, 0.64, 0, 0, 0]), w), 3),
        (lambda w: qml.AmplitudeEmbedding(np.arange(8.0), w, normalize=True), 7),
        (lambda w: qml.MottonenStatePreparation(np.array([0, 1, 1, 0, 1, 0, 0, 0]) / 3**0.5, w), 3),
        (lambda w: (qml.H(w[0]), qml.CNOT(w[:2]), qml.Toffoli(w)), 2),
    ],
)
def test_any_preparation_inside_a_variable(prepare, levels):
    gates = qaoa(GROUPS, COST, prepare=lambda w: prepare(w) if 0 in w else w_state(w))
    route = assert_agree(gates, lambda: (energy(), qml.var(COST)), ANGLES)
    assert route.sizes == (levels, 3)


class Layer(qml.operation.Operation):
    @staticmethod
    def compute_decomposition(angle, wires):
        return [qml.IsingZZ(angle, wires), qml.Rot(angle, 0.2, angle**2, wires[0])]


INTRUDERS = {
    "bit flip": (lambda x: qml.X(1), True),
    "rotation off the one-hot states": (lambda x: qml.RY(x, 4), True),
    "rotation by nothing": (lambda x: qml.RY(x - 0.4, 4), True),
    "XX without YY": (lambda x: qml.IsingXX(x, [0, 2]), True),
    "XX and YY unequal": (lambda x: (qml.IsingXX(x, [0, 2]), qml.IsingYY(x + 1e-7, [0, 2])), True),
    "CNOT inside": (lambda x: qml.CNOT([0, 1]), True),
    "CZ and CCZ": (lambda x: (qml.CZ([0, 3]), qml.CCZ([1, 2, 5]), qml.T(2)), True),
    "custom": (lambda x: Layer(x, [0, 3]), True),
    "commuting evolution": (lambda x: qml.evolve(qml.X(0) + 2 * qml.Z(1) @ qml.Z(4), x), True),
    "two steps": (lambda x: qml.ApproxTimeEvolution(qml.Y(0) + qml.Z(0) @ qml.Z(4), x, 2), True),
    "traced coefficients": (lambda x: qml.qaoa.cost_layer(x, qml.Z(0) * x + qml.Z(4)), True),
    "barrier": (lambda x: (qml.Barrier(), qml.GlobalPhase(x), qml.Snapshot()), True),
    "late preparation": (lambda x: qml.StatePrep(np.array([0.6, 0.8]), 2), True),
    "controlled turn": (lambda x: qml.ctrl(qml.IsingXY(x, [0, 2]), 1, 0), True),
    "imaginary time": (lambda x: qml.exp(qml.Z(0), x), False),
    "CNOT across": (lambda x: qml.CNOT([0, 3]), False),
    "unclosed ladder": (lambda x: (qml.CNOT([0, 3]), qml.RZ(x, 3), qml.CNOT([3, 0])), False),
    "CNOT-RX-CNOT": (lambda x: (qml.CNOT([0, 3]), qml.RX(x, 0), qml.CNOT([0, 3])), False),
    "XY across": (lambda x: qml.IsingXY(x, [2, 3]), True),
    "postselection": (lambda x: qml.measure(0, postselect=0), False),
    "feed-forward": (lambda x: qml.cond(qml.measure(0), qml.RY)(x, 4), False),
}


@pytest.mark.parametrize("name", INTRUDERS)
def test_circuits_that_almost_fit(name):
    intruder, fast = INTRUDERS[name]

    def gates(angles):
        qaoa(GROUPS, COST)(angles[:1])
        intruder(angles[0, 0])
        qaoa(GROUPS, COST, prepare=lambda wires: None)(angles[1:])

    assert_agree(gates, energy, ANGLES, fast=fast)


@pytest.mark.parametrize("seed", range(25))
def test_random_gates_in_any_order(seed):
    rng = np.random.default_rng(seed)
    blocks = [[0, 3], [1], [2, 5, 6], [4]]
    local = [qml.RX, qml.RY, qml.RZ, qml.H, qml.S, qml.CNOT, qml.CRY, qml.IsingXY, qml.SWAP]
    diagonal = [qml.IsingZZ, qml.CZ, qml.CRZ, qml.PhaseShift, zz_by_cnots]
    plan = [(qml.RY, [wire]) for wire in rng.permutation(7).tolist()[:5]]
    for _ in range(30):
        options, wires = (local, blocks[rng.integers(4)]) if rng.random() < 0.7 else (diagonal, 7)
        gate, wires = options[rng.integers(len(options))], rng.permutation(wires).tolist()
        if (width := getattr(gate, "num_wires", 2)) <= len(wires):
            plan.append((gate, wires[:width]))

    def gates(angles):
        shared = angles[0]
        for index, (gate, wires) in enumerate(plan):
            angle = [angles[index], shared, 0.3][index % 3]
            gate(angle, wires) if getattr(gate, "num_params", 1) else gate(wires)

    angles = rng.normal(size=len(plan))
    assert_agree(gates, lambda: (energy(), qml.probs()), angles, wires=7)
    ours, theirs = qnodes(gates, qml.state, wires=7)
    assert_close(ours(angles), theirs(angles))
    assert ours.device.last_route.fast


@pytest.mark.parametrize(
    ("measure", "fast"),
    [
        (lambda: qml.probs(op=qml.Z(4) @ qml.Z(1)), True),
        (lambda: (qml.expval(qml.I(0)), qml.expval(3 * qml.Z(1)), qml.expval(qml.Z("idle"))), True),
        (lambda: qml.expval(qml.X(0) @ qml.X(1) + qml.Z(3)), True),
        (lambda: qml.expval(qml.Projector([1, 0], [0, 4])), True),
        (lambda: qml.var(qml.Projector([0, 1, 0, 0, 0, 1], range(6))), True),
        (lambda: [qml.expval(qml.Hermitian(DIAGONAL, [wire, 1])) for wire in (3, 4, 0)], True),
        (lambda: (qml.var(qml.Hermitian(DIAGONAL, [5, 0])), energy()), True),
        (lambda: qml.expval(qml.Hermitian(DIAGONAL + 1, [0, 1])), False),
        (lambda: qml.expval(qml.Projector(np.array([0, 0.6, 0.8, 0]), [0, 1])), False),
        (lambda: qml.probs(op=qml.X(0) @ qml.X(1)), False),
        (lambda: qml.purity([0, 1]), False),
    ],
)
def test_other_measurements(measure, fast):
    assert_agree(qaoa(GROUPS, COST), measure, ANGLES, fast=fast)


@pytest.mark.parametrize("evolve", [qml.evolve, lambda cost, gamma: qml.exp(cost, -1j * gamma)])
def test_evolution_under_a_cost_is_its_layer(evolve):
    def gates(angles, layer):
        qaoa(GROUPS, COST)(ANGLES)
        layer(angles[0])
        qml.IsingXY(angles[1], [0, 1])

    ours, theirs = qnodes(gates, energy)
    x = qml.numpy.array([0.3, 0.8])
    assert_close(
        qml.grad(ours)(x, lambda gamma: evolve(COST, gamma)),
        qml.grad(theirs)(x, lambda gamma: qml.qaoa.cost_layer(gamma, COST)),
    )
    assert ours.device.last_route.fast


@pytest.mark.parametrize(
    ("mixer", "sizes"),
    [
        (qml.qaoa.xy_mixer(nx.union_all(map(nx.complete_graph, GROUPS))), (3, 3)),
        (qml.X(0) + qml.Z(0) @ qml.Y(2) + 0.5 * qml.I(1) + qml.Z(4), (8, 3)),
        (qml.X(0) + qml.Z(0) @ qml.X(3), ()),
    ],
)
def test_exact_evolution_under_terms_that_do_not_commute_against_torch(mixer, sizes):
    """default.qubit gets this wrong under autograd, so torch is the judge."""

    def gates(angles):
        qaoa(GROUPS, COST)(angles[:1])
        qml.evolve(mixer, angles[1, 0])
        qaoa(GROUPS, COST, prepare=lambda wires: None)(angles[1:])

    ours, theirs = qnodes(gates, energy)
    x, derivatives = torch.tensor(ANGLES), torch.autograd.functional
    assert_close(qml.grad(ours)(qml.numpy.array(ANGLES)), derivatives.jacobian(theirs, x))
    assert ours.device.last_route.sizes == sizes
    assert_close(autograd.hessian(ours)(ANGLES), derivatives.hessian(theirs, x))
    ours, theirs = qnodes(gates, qml.state)
    assert_close(ours(ANGLES), theirs(ANGLES))


@pytest.mark.parametrize("first", [0.0, 0.3])
@pytest.mark.parametrize("scales", [(1, -2.5, 0), (0, 1, 3)])
@pytest.mark.parametrize("spelled", [False, True])
def test_layers_whose_costs_are_multiples_of_each_other(first, scales, spelled):
    weights, edges = np.array([0.5, -1.0, 2.0]), [(0, 1), (1, 2), (2, 3)]
    words = [qml.Z(a) @ qml.Z(b) for a, b in edges]

    def gates(angles):
        for wire in range(4):
            qml.H(wire)
        for layer, scale in enumerate(scales):
            if spelled:
                for weight, edge in zip(scale * weights, edges, strict=True):
                    qml.IsingZZ(weight * angles[layer, 0], edge)
            else:
                qml.qaoa.cost_layer(angles[layer, 0], qml.Hamiltonian(scale * weights, words))
            qml.qaoa.mixer_layer(angles[layer, 1], qml.qaoa.x_mixer(range(4)))

    angles = np.array([[first, 0.2], *ANGLES])
    assert_agree(gates, lambda: (qml.expval(qml.dot(weights, words)), qml.var(words[0])), angles)


def test_tiny_weights_under_a_huge_angle():
    def gates(angles):
        qaoa(GROUPS, COST)(angles)
        qml.qaoa.cost_layer(1e20 * angles[0, 0], qml.Hamiltonian([1e-20], [qml.Z(0)]))
        qml.IsingXY(angles[0, 1], [0, 1])

    assert_agree(gates, energy, ANGLES)


def test_imaginary_time_has_a_derivative_at_zero():
    ours, _ = qnodes(
        lambda x: (qml.H(0), qml.H(1), qml.exp(qml.Z(0), x)), lambda: qml.expval(qml.Z(0))
    )
    assert qml.grad(ours)(qml.numpy.array(0.0)) == pytest.approx(2.0, abs=1e-10)


def test_observable_with_trained_coefficients():
    def circuit(x):
        qaoa(GROUPS, COST)(ANGLES * x[0])
        return qml.expval(qml.Hamiltonian(x, COST.ops))

    ours, theirs = (qml.QNode(circuit, qml.device(n)) for n in ("qnn.simulator", "default.qubit"))
    x = qml.numpy.linspace(0.5, 2, len(COST.ops))
    assert_close(qml.grad(ours)(x), qml.grad(theirs)(x))
    assert ours.device.last_route.fast


@pytest.mark.parametrize("wires", [None, ["idle", 5, "b", 0, 1, 2, "a", 3, 4]])
@pytest.mark.parametrize("labels", [[3, 1, 0, 2, 5, 4], ["b", 2, 0, "a", 5, 1]])
@pytest.mark.parametrize("measure", [qml.probs, qml.state])
def test_all_wires_come_in_pennylanes_order(measure, labels, wires):
    cost = random_cost(labels, np.random.default_rng(2))
    ours, theirs = qnodes(qaoa([labels[3:], labels[:2], labels[2:3]], cost), measure, wires)
    assert_close(ours(ANGLES), theirs(ANGLES))
    assert ours.device.last_route.fast


def test_a_state_comes_in_the_order_of_its_own_wires():
    order = qml.wires.Wires([4, 0, 5, 1, 3, 2])
    ours, theirs = qnodes(qaoa(GROUPS, COST), lambda: qml.measurements.StateMP(wires=order))
    assert_close(ours(ANGLES), theirs(ANGLES))
    assert ours.device.last_route.fast


def test_state_of_a_symmetric_circuit():
    cost, _ = qml.qaoa.maxcut(nx.petersen_graph())
    ours, theirs = qnodes(qaoa([[wire] for wire in range(10)], cost), qml.state)
    assert_close(ours(ANGLES), theirs(ANGLES))


def test_a_state_that_is_not_normalised_is_left_to_pennylane():
    state = np.array([0, 0.5, 0.5, 0, 0.5, 0, 0, 0])
    gates = qaoa(GROUPS, COST, prepare=lambda w: qml.StatePrep(state, w) if 0 in w else w_state(w))
    assert_agree(gates, energy, ANGLES, fast=False)


def test_a_variable_prepared_after_the_first_layers():
    def gates(angles):
        qaoa(GROUPS, COST)(angles)
        qml.RY(angles[0, 0], 8), w_state([6, 7]), qml.IsingXY(angles[0, 1], [7, 8])

    assert_agree(gates, lambda: qml.probs([0, 6, 7, 8]), ANGLES)


def test_isolated_node():
    cost = qml.Z(0) @ qml.Z(1) + qml.Z(1) @ qml.Z(3)
    assert_agree(qaoa([[0], [1], [2], [3]], cost), lambda: qml.probs(range(4)), ANGLES)


def test_more_wires_than_a_machine_word():
    groups = [list(range(start, start + 24)) for start in (0, 24, 48)]
    mixer = qml.qaoa.xy_mixer(nx.Graph([(0, 23), (48, 71)]))

    @qml.qnode(qml.device("qnn.simulator"))
    def circuit(beta):
        for group in groups:
            w_ladder(group)
        qml.qaoa.cost_layer(np.pi / 4, qml.Z(0) + qml.Z(71))
        qml.qaoa.mixer_layer(beta, mixer)
        return qml.probs([0, 71])

    # Each pair starts as (i, 1)/√24, and the mixer moves weight onto its first member.
    hot = (1 + np.sin(0.6)) / 24
    cold = 2 / 24 - hot
    expected = [np.outer([1 - p, p], [1 - p, p]).ravel() for p in (hot, cold)]
    assert_close(circuit(-0.3), expected[0])
    assert_close(circuit(0.3), expected[1])
    assert circuit.device.last_route.sizes == (24, 24, 24)


def test_like_wires_that_reach_different_states_keep_their_own_sizes():
    def gates(angles):
        for wire, start in enumerate([0.0, np.pi, 0.4, 1.1, 0.0]):
            qml.RY(start, wire)
        for wire in range(4):
            qml.IsingZZ(angles[wire], [wire, wire + 1])
        for wire, turn in enumerate([0.0, 0.0, 0.3, 0.0, 0.7]):
            qml.RX(turn, wire)

    route = assert_agree(gates, qml.probs, np.array([0.3, 0.5, 0.7, 0.9]))
    assert route.sizes == (1, 1, 2, 2, 2)


@pytest.mark.parametrize("wrap", [qml.adjoint, lambda gate: qml.ctrl(gate, 2)])
def test_a_trained_coefficient_inside_a_wrapped_evolution(wrap):
    def gates(x):
        qml.RY(0.4, 0), qml.RY(0.9, 2), qml.RY(0.2, 3)
        wrap(qml.evolve(qml.Hamiltonian(x, [qml.X(0), qml.X(0) @ qml.Z(1)]), 0.4))

    ours, theirs = qnodes(gates, lambda: qml.expval(qml.Z(0) @ qml.Z(3)))
    x = qml.numpy.array([0.3, 0.8])
    step = 1e-6 * np.eye(2)
    expected = [(theirs(x.numpy() + h) - theirs(x.numpy() - h)) / 2e-6 for h in step]
    np.testing.assert_allclose(qml.grad(ours)(x), expected, atol=1e-8)


@pytest.mark.parametrize(
    "gate",
    [
        lambda: qml.adjoint(qml.AmplitudeEmbedding(np.arange(16.0), range(4), normalize=True)),
        lambda: qml.MottonenStatePreparation(np.full(16, 0.25), range(4)),
        lambda: [qml.ISWAP([wire, wire + 1]) for wire in range(3)],
    ],
)
def test_a_plainly_general_circuit_is_not_read(gate, monkeypatch):
    monkeypatch.setattr(fast_tape, "OperationReader", None)
    assert_agree(lambda x: (qml.RY(x, 0), gate()), qml.probs, 0.3, fast=False)


def test_swaps_and_toffolis_that_join_few_states_stay_on_the_fast_path():
    def gates(x):
        qml.RY(x, 0), qml.X(1), qml.Toffoli([0, 1, 2])
        for wire in range(2, 8):
            qml.SWAP([wire, wire + 1])
        qml.H(9), qml.CNOT([8, 9]), qml.SWAP([10, 11]), qml.RZ(x, 9), qml.CNOT([8, 9]), qml.H(9)

    assert_agree(gates, lambda: qml.probs([8, 9]), 0.3)
