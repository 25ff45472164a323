"""Mixers that keep a constraint run on the states that they reach, and equal default.qubit."""

import gc
import math
from itertools import combinations, pairwise

import networkx as nx
import numpy as np
import pennylane as qml
import pytest
from scipy.sparse import csr_array
from scipy.stats import chisquare

from qnn.errors import TooLargeError
from qnn.simulator.tapes import run
from qnn.simulator.tapes.gates import SparseState
from tests.simulator.circuits import (
    assert_agree,
    assert_close,
    dicke_gates,
    dicke_vector,
    qnodes,
    random_cost,
    w_state,
)

ANGLES = np.array([[0.4, -0.7], [0.9, 0.3]])
WIRES = list(range(8))
COST = random_cost(WIRES, np.random.default_rng(0))
RING = qml.qaoa.xy_mixer(nx.cycle_graph(8))
THREE = np.array([0, 1, 0, 0, 1, 1, 0, 0])


def layers(prepare, cost, mixer):
    """Gates for angles of shape (depth, 2). The mixer is an operator, or a function of β."""

    def gates(angles):
        prepare()
        for gamma, beta in angles:
            qml.qaoa.cost_layer(gamma, cost)
            is_operator = isinstance(mixer, qml.operation.Operator)
            qml.qaoa.mixer_layer(beta, mixer) if is_operator else mixer(beta)

    return gates


def energy():
    return qml.expval(COST)


def three_of_eight():
    qml.BasisState(THREE, WIRES)


def random_vector():
    rng = np.random.default_rng(0)
    vector = dicke_vector(8, 3) * (rng.normal(size=256) + 1j * rng.normal(size=256))
    return vector / np.linalg.norm(vector)


def dicke_in_rotations_and_cz():
    tape = qml.tape.make_qscript(dicke_gates)(WIRES, 2)
    with qml.QueuingManager.stop_recording():
        [tape], _ = qml.transforms.decompose(tape, gate_set={"RY", "RZ", "H", "X", "CNOT", "T"})
    for gate in tape.operations:
        if gate.name == "CNOT":
            qml.H(gate.wires[1]), qml.CZ(gate.wires), qml.H(gate.wires[1])
        else:
            qml.apply(gate)


STARTS = {
    "Dicke vector": (lambda: qml.StatePrep(dicke_vector(8, 4), WIRES), 70),
    "any vector": (lambda: qml.StatePrep(random_vector(), [3, 1, 0, 2, 7, 6, 5, 4]), 56),
    "Dicke gates": (lambda: dicke_gates(WIRES, 3), 56),
    "Dicke in other gates": (dicke_in_rotations_and_cz, 28),
    "basis state": (three_of_eight, 56),
    "basis vector": (lambda: qml.StatePrep(np.eye(256)[77], WIRES), 70),
    "two W states": (lambda: (w_state(WIRES[:4]), w_state(WIRES[4:])), 28),
    "two weights": (lambda: (qml.X(0), qml.RY(0.7, 5)), 36),
    "ends in CRY": (lambda: (qml.X(0), qml.CRY(np.pi, [0, 1])), 28),
}


@pytest.mark.parametrize("name", STARTS)
def test_any_start_under_an_xy_ring(name):
    prepare, states = STARTS[name]
    gates = layers(prepare, COST, RING)
    route = assert_agree(gates, lambda: (energy(), qml.var(COST), qml.probs([6, 0, 3])), ANGLES)
    assert route.sizes == (states,)
    ours, theirs = qnodes(gates, qml.state, wires=8)
    assert_close(ours(ANGLES), theirs(ANGLES))


def test_old_starting_vectors_are_not_all_kept():
    def run(seed):
        vector = dicke_vector(8, 3) * np.exp(1j * seed * np.arange(256) ** 2)
        vector = np.kron(vector, [1, 0]) + np.kron(vector[::-1], [0, 1])
        gates = layers(lambda: qml.StatePrep(vector / 2**0.5, range(9)), COST, RING)
        ours, _ = qnodes(gates, energy)
        ours(ANGLES)
        assert ours.device.last_route.fast

    for seed in range(60):
        run(seed)
    gc.collect()
    states = [each for each in gc.get_objects() if type(each) is SparseState]
    assert sum(len(state.states) == 112 for state in states) < 45


def on_edges(*gates):
    def mix(beta):
        for edges in ([(0, 1), (3, 2), (4, 5), (6, 7)], [(2, 1), (3, 4), (5, 6), (7, 0)]):
            for gate in gates:
                for edge in edges:
                    gate(beta, edge)

    return mix


def word(letters, factor=1):
    return lambda beta, wires: qml.PauliRot(factor * beta, letters, wires)


def in_y_frame(beta, wires):
    qml.S(wires[0]), qml.IsingXY(beta, wires), qml.adjoint(qml.S(wires[0]))
    qml.H(wires[0]), qml.CNOT(wires), qml.RY(beta, wires[0]), qml.RY(beta, wires[1])
    qml.CNOT(wires), qml.H(wires[0])


SPELLINGS = {
    "IsingXY": on_edges(qml.IsingXY),
    "SingleExcitation": on_edges(qml.SingleExcitation),
    "all XX and then all YY": on_edges(lambda b, w: qml.IsingXX(2 * b, w), word("YY", 2)),
    "XY less YX": on_edges(word("XY"), word("YX", -1)),
    "CNOT-CRX-CNOT": on_edges(lambda b, w: (qml.CNOT(w), qml.CRX(b, w[::-1]), qml.CNOT(w))),
    "decomposed": on_edges(lambda b, w: qml.IsingXY.compute_decomposition(b, w)),
    "decomposed excitation": on_edges(in_y_frame),
    "adjoint": on_edges(lambda b, w: qml.adjoint(qml.IsingXY(b, w))),
    "evolve": on_edges(lambda b, w: [qml.evolve(p(w[0]) @ p(w[1]), b) for p in (qml.X, qml.Y)]),
    "with phases between": on_edges(qml.IsingXY, qml.IsingZZ, lambda b, w: qml.RZ(b, w[0])),
    "two Trotter steps": lambda beta: qml.ApproxTimeEvolution(RING, beta, 2),
    "double excitations": lambda b: (
        on_edges(qml.IsingXY)(b),
        qml.DoubleExcitation(b, [5, 0, 2, 7]),
    ),
    "Jordan-Wigner": lambda b: (
        on_edges(qml.IsingXY)(b),
        [word(f"{p}ZZZZZZ{p}")(b, WIRES) for p in "XY"],
    ),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_spellings_of_mixers_that_keep_the_weight(name):
    gates = layers(three_of_eight, COST, SPELLINGS[name])
    assert assert_agree(gates, energy, ANGLES).sizes == (56,)


def test_each_gate_of_a_pair_has_its_own_derivative_even_at_zero():
    def gates(x):
        dicke_gates(WIRES, 2)
        for layer in x:
            for (xx, yy, z), edge in zip(layer, pairwise(WIRES), strict=True):
                qml.IsingXX(xx, edge), qml.IsingYY(yy, edge), qml.RZ(z, edge[0])

    x = np.random.default_rng(0).normal(size=(2, 7, 3))
    x[..., 1] = x[..., 0]
    x[1, ::2, :2] = 0.0
    assert assert_agree(gates, energy, x).sizes == (28,)


def independent_sets(graph):
    return 1 + sum(1 for _ in nx.enumerate_all_cliques(nx.complement(graph)))


@pytest.mark.parametrize("problem", ["max_independent_set", "min_vertex_cover", "max_clique"])
def test_the_constrained_problems_of_qml_qaoa(problem):
    graph = nx.gnm_random_graph(8, 13, seed=3)
    cost, mixer = getattr(qml.qaoa, problem)(graph, constrained=True)
    start = np.full(8, int(problem == "min_vertex_cover"))
    gates = layers(lambda: qml.BasisState(start, WIRES), cost, mixer)
    route = assert_agree(gates, lambda: (qml.expval(cost), qml.probs(WIRES)), ANGLES)
    assert route.sizes == (
        independent_sets(nx.complement(graph) if "clique" in problem else graph),
    )


def test_the_cycle_mixer():
    graph = nx.DiGraph([(0, 1), (1, 2), (2, 0), (0, 2), (2, 3), (3, 0), (1, 3), (3, 1), (1, 0)])
    nx.set_edge_attributes(graph, {e: 1.5 + i for i, e in enumerate(graph.edges)}, "weight")
    cost, mixer, edges = qml.qaoa.max_weight_cycle(graph, constrained=True)
    start = np.array([int(edges[wire] in [(0, 1), (1, 0)]) for wire in range(9)])
    gates = layers(lambda: qml.BasisState(start, range(9)), cost, mixer)
    route = assert_agree(gates, lambda: (qml.expval(cost), qml.probs(range(9))), ANGLES)
    # The mixer keeps as many chosen edges into each node as out of it.
    flows = nx.incidence_matrix(graph, edgelist=list(edges.values()), oriented=True).toarray()
    balanced = sum(not (flows @ chosen).any() for chosen in np.ndindex((2,) * 9))
    assert math.prod(route.sizes) <= balanced < 2**5


def controlled_flips(graph):
    return lambda beta: [
        qml.ctrl(qml.RX(2 * beta, node), list(graph[node]), [0] * len(graph[node]))
        for node in graph
    ]


def flips_between_x_gates(graph):
    def mix(beta):
        for node in graph:
            [qml.X(neighbour) for neighbour in graph[node]]
            qml.ctrl(qml.RX(2 * beta, node), list(graph[node]))
            [qml.X(neighbour) for neighbour in graph[node]]

    return mix


def one_word_at_a_time(graph):
    terms = qml.qaoa.bit_flip_mixer(graph, 0).pauli_rep.items()
    return lambda beta: [word("".join(w.values()), 2 * c)(beta, list(w)) for w, c in terms]


@pytest.mark.parametrize("spelling", [controlled_flips, flips_between_x_gates, one_word_at_a_time])
def test_spellings_of_the_bit_flip_mixer(spelling):
    graph = nx.star_graph(6)
    graph.add_edges_from([(1, 2), (3, 4), (6, 7)])
    gates = layers(lambda: None, COST, spelling(graph))
    assert assert_agree(gates, energy, ANGLES).sizes == (independent_sets(graph),)


LEAKS = {
    "none": lambda x: None,
    "RX": lambda x: qml.RX(x, 2),
    "X": lambda x: qml.X(1),
    "XX alone": lambda x: qml.IsingXX(x, [0, 4]),
    "YY nearly equal": lambda x: (qml.IsingXX(x, [0, 4]), qml.IsingYY(x + 1e-7, [0, 4])),
    "YY opposite": lambda x: (qml.IsingXX(x, [0, 4]), qml.IsingYY(-x, [0, 4])),
    "YY too late": lambda x: [g(x, w) for g, w in LATE],
    "CRX": lambda x: qml.CRX(x, [1, 3]),
    "CNOT": lambda x: qml.CNOT([1, 3]),
    "SWAP": lambda x: qml.SWAP([1, 3]),
}
LATE = [(qml.IsingXX, [0, 4]), (qml.IsingXY, [4, 5]), (qml.IsingYY, [0, 4])]


@pytest.mark.parametrize("seed", range(20))
def test_random_graphs_beside_other_variables_with_leaks(seed):
    rng = np.random.default_rng(seed)
    others = [[], [8], [8, 9]][seed % 3]
    graph = nx.gnm_random_graph(8, rng.integers(6, 12), seed=seed)
    xy = qml.qaoa.xy_mixer(graph) if seed % 4 else qml.qaoa.bit_flip_mixer(graph, 0)
    mixer = xy + qml.qaoa.x_mixer(others) if others else xy
    cost, leak = random_cost([*WIRES, *others], rng), list(LEAKS.values())[seed // 2]
    order = rng.permutation([*WIRES, *others]).tolist()

    def gates(angles):
        qml.StatePrep(dicke_vector(8, 4), WIRES) if seed % 2 else three_of_eight()
        for wire in others:
            qml.RY(angles[0, 0], wire)
        qml.qaoa.mixer_layer(angles[0, 1], mixer)
        leak(angles[0, 0])
        layers(lambda: None, cost, mixer)(angles[1:])

    ours, theirs = qnodes(gates, lambda: (qml.expval(cost), qml.probs()), wires=order)
    angles = qml.numpy.array(rng.normal(size=(2, 2)))
    assert_close(ours(angles), theirs(angles))
    assert_close(*(qml.grad(lambda x, q=q: q(x)[0])(angles) for q in (ours, theirs)))
    assert ours.device.last_route.fast or seed > 1


def test_a_leak_widens_the_subspace():
    def mix(beta):
        qml.qaoa.mixer_layer(beta, RING), LEAKS["YY nearly equal"](beta)

    assert assert_agree(layers(three_of_eight, COST, mix), energy, ANGLES).sizes == (128,)


def test_two_large_groups_and_a_bit():
    first, second = list(range(0, 16, 2)), list(range(1, 16, 2))
    cost = random_cost(range(17), np.random.default_rng(0))
    mixer = qml.qaoa.xy_mixer(nx.path_graph(first)) + qml.X(16)

    def prepare():
        qml.StatePrep(np.kron(dicke_vector(8, 4), [0.6, 0.8]), [*first, 16])

    def mix(beta):
        qml.qaoa.mixer_layer(beta, mixer), controlled_flips(nx.star_graph(second))(beta)

    ours, theirs = qnodes(layers(prepare, cost, mix), lambda: qml.expval(cost))
    assert_close(ours(ANGLES), theirs(ANGLES))
    assert sorted(ours.device.last_route.sizes) == [2, 70, 129]


@pytest.mark.parametrize("mixer", [RING, qml.qaoa.bit_flip_mixer(nx.cycle_graph(8), 0)])
def test_samples_follow_the_probabilities(mixer):
    gates = layers(lambda: (qml.X(1), qml.X(4)), COST, mixer)
    order = [7, *range(7)]
    expected = qnodes(gates, lambda: qml.probs(order))[1](ANGLES)
    ours, _ = qnodes(gates, lambda: (qml.sample(wires=order), qml.counts(wires=order), energy()))
    samples, counts, mean = qml.set_shots(ours, 100_000)(ANGLES)
    found = np.bincount(samples @ 2 ** np.arange(8)[::-1], minlength=256)
    possible = expected > 1e-20
    assert not found[~possible].any() and ours.device.last_route.fast
    assert chisquare(found[possible], 100_000 * expected[possible]).pvalue > 1e-3
    assert counts == {f"{i:08b}": n for i, n in enumerate(found) if n}
    assert mean == pytest.approx(qnodes(gates, energy)[1](ANGLES), abs=0.05)


def test_under_jax_jit_and_in_a_batch():
    import jax

    cost = random_cost(range(10), np.random.default_rng(0))
    gates = layers(lambda: dicke_gates(range(10), 3), cost, qml.qaoa.xy_mixer(nx.path_graph(10)))
    ours, theirs = qnodes(gates, lambda: qml.expval(cost))
    with jax.enable_x64():
        found = jax.jit(jax.grad(ours))(ANGLES)
    assert_close(np.array(found), np.array(qml.grad(theirs)(qml.numpy.array(ANGLES))))
    assert ours.device.last_route.sizes == (120,)
    batch = np.stack([ANGLES, 0 * ANGLES, -2 * ANGLES], axis=-1)
    assert_close(ours(batch), np.array([theirs(batch[..., row]) for row in range(3)]))


@pytest.mark.parametrize(("n", "start"), [(70, "gates"), (60, "sparse vector")])
def test_more_wires_than_a_vector_could_hold(n, start):
    count = math.comb(n, 2)

    def vector():
        pairs = [2**a + 2**b for a, b in combinations(range(n), 2)]
        return csr_array(([count**-0.5] * count, ([0] * count, pairs)), shape=(1, 2**n))

    @qml.qnode(qml.device("qnn.simulator"))
    def circuit(beta):
        dicke_gates(range(n), 2) if start == "gates" else qml.StatePrep(vector(), range(n))
        qml.RZ(np.pi / 2, 0)
        qml.IsingXY(2 * beta, [0, n - 1])
        qml.qaoa.mixer_layer(beta, qml.qaoa.xy_mixer(nx.path_graph(range(1, n))))
        return qml.probs(0)

    # The first wire shares a one with the last in n − 2 pairs of states, and in one both are set.
    assert circuit(0.3)[1] == pytest.approx(((n - 2) * (1 + np.sin(0.6)) + 1) / count, abs=1e-12)
    assert circuit.device.last_route.sizes == (count,)


def test_a_basis_start_on_many_wires():
    @qml.qnode(qml.device("qnn.simulator"))
    def circuit(beta):
        qml.X(0)
        qml.qaoa.mixer_layer(beta, qml.qaoa.xy_mixer(nx.path_graph(100)))
        return qml.probs(99)

    assert circuit(1.5)[1] == pytest.approx(np.sin(1.5) ** 198, abs=1e-12)


def test_too_many_independent_sets_are_refused_unlisted():
    cost, mixer = qml.qaoa.max_independent_set(nx.cycle_graph(60), constrained=True)
    # A ring of 60 has 3.46e12 independent sets, and the message gives half of its estimate.
    with pytest.raises(TooLargeError, match=r"[12]\.\d\de\+12 amplitudes"):
        qnodes(layers(lambda: None, cost, mixer), energy)[0](ANGLES)


@pytest.mark.parametrize(
    "prepare",
    [lambda: dicke_gates(range(44), 22), lambda: qml.BasisState(np.arange(44) % 2, range(44))],
)
def test_what_cannot_fit_is_refused_before_it_is_listed(prepare):
    gates = layers(prepare, COST, qml.qaoa.xy_mixer(nx.cycle_graph(44)))
    with pytest.raises(TooLargeError, match=r"2\.10e\+12 amplitudes"):
        qnodes(gates, energy)[0](ANGLES)


@pytest.mark.parametrize("order", ["chain", "brick", "random"])
@pytest.mark.parametrize("beside", ["nothing", "a free bit", "a coupled bit"])
def test_a_heisenberg_chain_written_bond_by_bond(order, beside, monkeypatch):
    rng = np.random.default_rng(0)
    bonds = {"chain": range(8), "brick": [0, 2, 4, 6, 1, 3, 5, 7], "random": rng.permutation(8)}

    def gates(angles):
        for wire in (0, 3, 4, 7):
            qml.X(wire)
        for step in angles:
            for bond in map(int, bonds[order]):
                qml.IsingXY(step[0, bond], [bond, bond + 1])
                qml.IsingZZ(step[1, bond], [bond, bond + 1])
                qml.RZ(step[1, 0], bond)
                if beside != "nothing":
                    qml.RX(step[0, 1], 9)
            if beside == "a coupled bit":
                qml.IsingZZ(step[0, 0], [2, 9])

    depths, make = [], run.Amplitudes
    monkeypatch.setattr(
        run, "Amplitudes", lambda *given: depths.append(len(given[2])) or make(*given)
    )
    assert_agree(gates, lambda: qml.probs([1, 4, 9]), rng.normal(size=(4, 2, 8)))
    if beside != "a coupled bit":
        assert max(depths) <= 4 * 8 // 2 + 1
