"""Every kind of pass over a state of bits, and the memory that one call leaves to the next."""

import gc
import weakref

import numpy as np
import pennylane as qml
import pytest

from qnn.simulator import engine
from qnn.simulator.kernels import layout, threads
from qnn.simulator.tapes import phases, run
from tests.simulator.circuits import assert_agree, qnodes, random_cost


@pytest.mark.parametrize("seed", range(24))
def test_a_random_mix_of_rotations_with_an_angle_each(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    bits, depth, mirrored = int(rng.integers(8, 13)), int(rng.integers(1, 4)), seed % 3 == 0
    # Small limits give a small state the many groups, tiles and threads of a huge one.
    monkeypatch.setattr(layout, "_LARGE_TILE", 2 ** int(rng.choice([10, 12, 17])))
    monkeypatch.setattr(layout, "_SMALL_TILE", 2 ** int(rng.choice([5, 11])))
    monkeypatch.setattr(threads, "THREADED_FROM", 2 ** int(rng.choice([6, 17])))
    monkeypatch.setattr(phases, "MOST_KEPT", 2 ** int(rng.choice([0, 21])))
    monkeypatch.setattr(run, "layout_of", layout.Layout)
    monkeypatch.setattr(run, "_words_over", run._words_over.__wrapped__)
    about_y = rng.random((depth, bits)) < [0, 0.05, 0.3][seed % 3]
    cost = random_cost(range(bits), rng, degrees=(2,) if mirrored else (1, 2), terms=bits)

    def gates(angles):
        for wire in range(bits):
            qml.H(wire)
        for layer in range(depth):
            for wire in range(bits):
                qml.IsingZZ(angles[layer, 0, wire], [wire, (wire + 1) % bits])
            for wire in range(bits):
                (qml.RY if about_y[layer, wire] else qml.RX)(angles[layer, 1, wire], wire)

    angles = rng.normal(size=(depth, 2, bits))
    # A half turn has no tangent.
    angles[0, 1, -2:] = np.pi
    assert_agree(gates, lambda: qml.expval(cost), angles)


def test_gates_with_an_angle_each_whose_layers_share_a_table():
    cost = random_cost(range(10), np.random.default_rng(0), degrees=(2,), terms=12)

    def gates(angles):
        for wire in range(10):
            qml.H(wire)
        for gamma, beta in angles:
            for word, weight in list(cost.pauli_rep.items())[1:]:
                qml.MultiRZ(2 * weight * gamma, list(word))
            for wire in range(10):
                qml.RX(2 * beta, wire)

    assert_agree(gates, lambda: qml.expval(cost), np.array([[0.3, 0.5], [0.7, 0.2], [0.9, 0.1]]))


def ring(weights):
    cost = qml.Hamiltonian(weights, [qml.Z(w) @ qml.Z((w + 1) % 17) for w in range(17)])

    def gates(gamma):
        for wire in range(17):
            qml.H(wire)
        qml.qaoa.cost_layer(gamma, cost)
        qml.qaoa.mixer_layer(0.3, qml.qaoa.x_mixer(range(17)))

    return qnodes(gates, lambda: qml.expval(cost))[0]


def test_a_result_does_not_depend_on_the_call_before():
    weights = np.linspace(0.1, 1, 17)
    first = ring(weights)(0.4)
    for earlier in (weights, weights / 3, weights[::-1]):
        ring(earlier)(0.7)
        assert ring(weights)(0.4) == first
    # On a ring at depth 1, each edge has a closed form.
    turned = 0.8 * weights
    neighbours = np.cos(np.roll(turned, 1)) + np.cos(np.roll(turned, -1))
    assert first == pytest.approx(weights @ (np.sin(1.2) * np.sin(turned) * neighbours) / 2)


def test_a_state_that_is_still_held_is_not_reused():
    table, ansatz = np.sin(np.arange(2.0**16)), engine.Ansatz((2,) * 16)
    ansatz.run(table, np.ones((1, 2)))
    held = ansatz.run(table, np.array([[0.3, 0.4]]))
    before = held.probabilities()
    for _ in range(5):
        ansatz.run(table, np.ones((2, 2))).gradient(table)
    np.testing.assert_array_equal(held.probabilities(), before)


def test_a_state_is_freed_without_the_garbage_collector(monkeypatch):
    states, make = [], run.Amplitudes

    def watched(*arguments):
        states.append(weakref.ref(state := make(*arguments)))
        return state

    monkeypatch.setattr(run, "Amplitudes", watched)
    gc.disable()
    try:
        ring(np.ones(17))(0.4)
        assert [state() for state in states] == [None]
    finally:
        gc.enable()
