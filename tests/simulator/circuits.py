"""Circuits for the device's tests, and their comparison with default.qubit."""

from itertools import combinations, pairwise

import autograd
import networkx as nx
import numpy as np
import pennylane as qml


def w_state(wires):
    state = np.zeros(2 ** len(wires))
    state[2 ** np.arange(len(wires))] = len(wires) ** -0.5
    qml.StatePrep(state, wires)


def w_ladder(wires):
    qml.X(wires[0])
    for left, (a, b) in enumerate(pairwise(wires)):
        qml.CRY(2 * np.arccos((len(wires) - left) ** -0.5), [a, b])
        qml.CNOT([b, a])


def random_cost(wires, rng, degrees=(1, 2, 3), terms=4):
    words = [qml.I(wires[0])]
    for degree in degrees:
        options = list(combinations(wires, degree))
        for index in rng.permutation(len(options))[:terms]:
            words.append(qml.prod(*map(qml.Z, options[index])))
    return qml.Hamiltonian(rng.normal(size=len(words)), words)


def qaoa(groups, cost, ring=False, prepare=w_state):
    """Gates for angles of shape (depth, 2). A group of one wire is a bit under the X mixer."""
    shape = nx.cycle_graph if ring else nx.complete_graph
    one_hot = [shape(group) for group in groups if len(group) > 1]
    bits = [group[0] for group in groups if len(group) == 1]
    mixers = [qml.qaoa.xy_mixer(nx.union_all(one_hot))] if one_hot else []
    mixers += [qml.qaoa.x_mixer(bits)] if bits else []

    def gates(angles):
        for group in groups:
            prepare(group) if len(group) > 1 else qml.H(group[0])
        for layer in range(len(angles)):
            qml.qaoa.cost_layer(angles[layer][0], cost)
            for mixer in mixers:
                qml.qaoa.mixer_layer(angles[layer][1], mixer)

    return gates


def qnodes(gates, measure, wires=None, **options):
    """The circuit on qnn.simulator with these options, and on default.qubit without."""

    def circuit(*arguments):
        gates(*arguments)
        return measure()

    ours = qml.QNode(circuit, qml.device("qnn.simulator", wires=wires, seed=0), **options)
    return ours, qml.QNode(circuit, qml.device("default.qubit", wires=wires, seed=0))


def assert_close(ours, theirs, tolerance=1e-10):
    if isinstance(theirs, tuple | list):
        assert type(ours) is type(theirs)
        for mine, other in zip(ours, theirs, strict=True):
            assert_close(mine, other, tolerance)
    else:
        ours, theirs = qml.math.unwrap([ours, theirs])
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance, strict=True)


def assert_agree(gates, measure, angles, wires=None, fast=True, **options):
    """Compare values, and the gradient of a random mix of them. Returns the route."""
    ours, theirs = qnodes(gates, measure, wires, **options)
    assert_close(ours(angles), theirs(angles))
    assert ours.device.last_route.fast == fast, ours.device.last_route

    def gradient(qnode):
        def mixed(x):
            results = qnode(x)
            results = results if isinstance(results, tuple | list) else [results]
            rng = np.random.default_rng(0)
            return sum(qml.math.sum(r * rng.normal(size=qml.math.shape(r))) for r in results)

        return autograd.grad(mixed)(angles)

    expected = gradient(theirs)
    assert np.abs(expected).max() > 1e-6
    assert_close(gradient(ours), expected)
    assert ours.device.last_route.fast == fast, ours.device.last_route
    return ours.device.last_route


def dicke_vector(n, k):
    vector = (np.bitwise_count(np.arange(2**n)) == k).astype(float)
    return vector / np.linalg.norm(vector)


def dicke_gates(wires, k):
    """Bärtschi and Eidenbenz's circuit, arXiv 1904.07358."""
    for wire in wires[len(wires) - k :]:
        qml.X(wire)
    for size in range(len(wires), 1, -1):
        last = wires[size - 1]
        for ones in range(1, min(k, size - 1) + 1):
            target = wires[size - 1 - ones]
            qml.CNOT([target, last])
            controls = list(dict.fromkeys([last, wires[size - ones]]))
            qml.ctrl(qml.RY(2 * np.arccos((ones / size) ** 0.5), target), controls)
            qml.CNOT([target, last])
