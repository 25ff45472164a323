"""Product starts, observables with X and Y, and operators that PennyLane keeps out of date."""

from functools import partial, reduce
from itertools import chain

import networkx as nx
import numpy as np
import pennylane as qml
import pytest
import torch

from qnn.errors import TooLargeError
from qnn.simulator.tapes.gates import Unfit
from qnn.simulator.tapes.screening import screen
from qnn.simulator.tapes.sentences import with_constants
from tests.simulator.circuits import (
    assert_agree,
    assert_close,
    dicke_vector,
    qaoa,
    qnodes,
    random_cost,
)

ANGLES = np.array([[0.4, -0.7], [0.9, 0.3]])
BITS = [[wire] for wire in range(10)]
COST, MIXER = qml.qaoa.maxcut(nx.petersen_graph())


def random_state(wires, seed):
    real, imaginary = np.random.default_rng(seed).normal(size=(2, 2**wires))
    return (real + 1j * imaginary) / np.linalg.norm([real, imaginary])


@pytest.mark.parametrize(
    ("factors", "sizes"),
    [
        ([np.full(2**10, 2**-5)], (2,) * 10),
        ([random_state(1, seed) for seed in range(10)], (2,) * 10),
        ([[0, -1], [1, 0], random_state(2, 0), np.full(64, 0.125)], (2, 2, 4, *(2,) * 6)),
        ([np.full(2**10, 2**-5) + 1e-9 * random_state(10, 0)], ()),
    ],
)
def test_a_vector_over_all_wires_is_cut_into_its_factors(factors, sizes):
    def gates(angles):
        qml.StatePrep(reduce(np.kron, factors), range(10))
        for gamma, beta in angles:
            qml.qaoa.cost_layer(gamma, COST), qml.qaoa.mixer_layer(beta, MIXER)

    assert assert_agree(gates, lambda: qml.expval(COST), ANGLES, fast=bool(sizes)).sizes == sizes
    ours, theirs = qnodes(gates, qml.state)
    assert_close(ours(ANGLES), theirs(ANGLES))


def random_sum(wires, seed):
    rng = np.random.default_rng(seed)
    words = [
        qml.pauli.PauliWord(
            {w: "XYZ"[rng.integers(3)] for w in rng.permutation(wires)[:n].tolist()}
        )
        for n in [0, 1, 1, 2, 2, 3, 3, 4, 7]
    ]
    return qml.pauli.PauliSentence({word: rng.normal() for word in words}).operation()


@pytest.mark.parametrize("seed", range(3))
def test_sums_with_x_and_y(seed):
    first, second = random_sum(range(10), seed), random_sum(range(10), seed + 10)
    route = assert_agree(
        qaoa(BITS, COST),
        lambda: (qml.expval(first), qml.expval(COST), qml.var(second), qml.probs([3, 1])),
        ANGLES,
    )
    assert route.sizes == (2,) * 10


def test_falqons_commutator():
    commutator = qml.simplify(1j * qml.commutator(MIXER, COST, pauli=True).operation())
    assert_agree(qaoa(BITS, COST), lambda: qml.expval(commutator), ANGLES)


def test_a_bit_that_has_not_moved_yet_has_a_derivative():
    def gates(x):
        qml.RX(x[0], 0), qml.RY(x[1], 1), qml.H(2)

    observable = qml.Y(0) + 2 * qml.X(1) @ qml.X(2) + qml.X("idle")
    assert_agree(gates, lambda: qml.expval(observable), np.zeros(2))


def test_x_and_y_on_bits_beside_a_variable_of_fixed_weight():
    cost = random_cost(range(12), np.random.default_rng(0), terms=12)
    mixer = qml.qaoa.xy_mixer(nx.path_graph(range(1, 11))) + qml.X(0) + qml.X(11)

    def gates(angles):
        qml.H(0), qml.H(11), qml.StatePrep(dicke_vector(10, 5), range(1, 11))
        qml.qaoa.cost_layer(angles[0], cost), qml.qaoa.mixer_layer(angles[1], mixer)

    observable = qml.Y(0) @ qml.Z(9) + qml.X(11) @ qml.Z(2) @ qml.X(0) + qml.Y(11)
    assert assert_agree(gates, lambda: qml.expval(observable), ANGLES[0]).sizes == (2, 252, 2)
    assert_agree(gates, lambda: qml.expval(qml.X(1) @ qml.X(2)), ANGLES[0], fast=False)


def test_shots_of_x_and_y():
    word, total = qml.Y(0) @ qml.Z(1), qml.X(2) - 2 * qml.Y(0) @ qml.Z(4) + qml.X(2) @ qml.X(7)
    gates = qaoa(BITS, COST)
    exact = qnodes(gates, lambda: (qml.expval(word), qml.expval(total), qml.var(total)))[1](ANGLES)
    ours, _ = qnodes(gates, lambda: (qml.sample(word), qml.expval(total), qml.var(total)))
    samples, mean, variance = qml.set_shots(ours, 400_000)(ANGLES)
    assert set(samples) == {-1, 1} and ours.device.last_route.fast
    np.testing.assert_allclose([samples.mean(), mean, variance], exact, atol=0.02, rtol=0.005)


def test_too_many_shots_are_refused():
    ours, _ = qnodes(qaoa(BITS, COST), qml.sample)
    with pytest.raises(TooLargeError, match="10,000,000,000,000 shots"):
        qml.set_shots(ours, 10**13)(ANGLES)


@pytest.mark.parametrize(("trained", "exact"), [(False, False), (False, True), (True, False)])
def test_a_torch_coefficient_changed_in_place(trained, exact):
    evolve = qml.evolve if exact else lambda cost, time: qml.qaoa.cost_layer(time, cost)
    c = torch.tensor(1.0, dtype=torch.float64, requires_grad=trained)
    cost = c * qml.Z(0) + 0.5 * qml.Z(1)
    ours, _ = qnodes(lambda: (qml.H(0), qml.H(1), evolve(cost, 0.1)), lambda: qml.expval(qml.X(0)))
    assert ours().item() == pytest.approx(np.cos(0.2))
    with torch.no_grad():
        c.fill_(5.0)
    assert ours().item() == pytest.approx(np.cos(1.0))


@pytest.mark.parametrize("wrap", [lambda f: f, qml.adjoint, qml.prod])
def test_a_hadamard_test_sees_the_constant_of_a_cost(wrap):
    def gates(gamma):
        qml.H(0), qml.H(2)
        qml.ctrl(wrap(qml.qaoa.cost_layer), 0)(gamma, 0.9 * qml.Z(1) + 1.3 * qml.I(1))
        qml.H(0)

    ours, _ = qnodes(gates, lambda: qml.expval(qml.Z(0)))
    assert ours(0.6) == pytest.approx(np.cos(0.6 * 2.2))
    assert ours.device.last_route.fast

    def mended(gamma):
        for operation in qml.tape.make_qscript(gates)(gamma).operations:
            with qml.QueuingManager.stop_recording():
                whole = with_constants(operation)
            qml.apply(whole)

    _, theirs = qnodes(mended, lambda: qml.expval(qml.Z(0)))
    assert qml.grad(theirs)(qml.numpy.array(0.6)) == pytest.approx(-2.2 * np.sin(0.6 * 2.2))


def test_layered_circuits_are_turned_away_unread():
    turns = [qml.RY(0.1, wire) for wire in range(20)]
    ladder = [qml.CNOT([wire, wire + 1]) for wire in range(19)]
    template = qml.StronglyEntanglingLayers(np.zeros((1, 20, 3)), range(20))
    for general in ([template], [*turns, *ladder], [*turns, *ladder[:7], *turns]):
        with pytest.raises(Unfit, match="join"):
            screen(general, 20)
    screen([*turns, *ladder, qml.RZ(0.1, 19), *ladder[::-1], *turns], 20)
    screen([turns[0], *ladder], 20)


@pytest.mark.parametrize("interleaved", [False, True])
def test_a_staircase_of_thin_layers_is_left_to_a_general_simulator(interleaved):
    def gates(angles):
        for angle in angles:
            turns = [partial(qml.RY, angle, wire) for wire in range(8)]
            links = [partial(qml.CZ, [wire, (wire + 1) % 8]) for wire in range(8)]
            for gate in chain(*zip(turns, links, strict=True)) if interleaved else turns + links:
                gate()

    assert_agree(gates, lambda: qml.expval(qml.Z(3)), ANGLES.ravel(), fast=not interleaved)
