import itertools
import pickle

import networkx as nx
import numpy as np
import pennylane as qml
import pytest
from scipy import sparse

import qnn

GROUPINGS = [None, [[0, 1], [2, 3, 4, 5]], [[5, 0, 3], [1]], [[4, 2]]]
EVERY_STRING = np.array(list(itertools.product((0, 1), repeat=6)))


def random_qubo(seed=0):
    return np.random.default_rng(seed).normal(size=(6, 6))


def valid_strings(groups):
    return [x for x in EVERY_STRING if all(x[group].sum() == 1 for group in groups or [])]


def test_every_form_of_a_matrix_gives_the_same_cost():
    full = random_qubo()
    upper = np.triu(full) + np.tril(full, -1).T
    for form in (full, upper, upper.T, (full + full.T) / 2, full.tolist(), sparse.csr_array(upper)):
        problem = qnn.Problem.from_qubo(form)
        assert [problem.cost(x) for x in EVERY_STRING] == pytest.approx(
            [x @ full @ x for x in EVERY_STRING]
        )


def test_the_hamiltonian_holds_the_cost_of_every_bit_string():
    Q = random_qubo()
    hamiltonian = qnn.Problem.from_qubo(Q, [[0, 1, 2]], offset=2.5).hamiltonian()
    expected = np.diag([x @ Q @ x + 2.5 for x in EVERY_STRING])
    np.testing.assert_allclose(qml.matrix(hamiltonian), expected, atol=1e-12)


@pytest.mark.parametrize("groups", GROUPINGS)
@pytest.mark.parametrize("unit", [1e-200, 1.0, 1e200])
def test_moments_equal_those_of_the_valid_states(groups, unit):
    Q = random_qubo(1)
    costs = np.array([x @ Q @ x for x in valid_strings(groups)])
    problem = qnn.Problem.from_qubo(Q * unit, groups)
    assert problem.n_states == len(costs)
    assert np.divide(problem.moments, unit) == pytest.approx((costs.mean(), costs.std()))


def test_a_cost_that_is_constant_on_valid_states_has_no_spread():
    problem = qnn.Problem.from_qubo(np.full((6, 6), 0.1), [[0, 1, 2], [3, 4, 5]])
    assert problem.moments == (pytest.approx(0.4), 0.0)
    assert problem.scale == 1.0


@pytest.mark.parametrize("groups", GROUPINGS)
def test_levels_and_bits_convert_both_ways(groups):
    encoding = qnn.Problem.from_qubo(random_qubo(), groups).encoding
    levels = encoding.unravel(np.arange(encoding.n_states))
    bits = encoding.bits(levels)
    assert sorted(map(tuple, bits)) == sorted(map(tuple, valid_strings(groups)))
    np.testing.assert_array_equal(encoding.levels(bits), levels)
    assert encoding.valid(EVERY_STRING).sum() == encoding.n_states


@pytest.mark.parametrize("seed", range(10))
def test_the_default_penalty_makes_the_optimum_valid_and_leaves_valid_costs(seed):
    groups = [[0, 1], [2, 3, 4, 5]]
    problem = qnn.Problem.from_qubo(random_qubo(seed) + (seed - 5) / 2, groups)
    costs, valid = problem.penalised().bit_costs(EVERY_STRING), problem.encoding.valid(EVERY_STRING)
    assert costs[~valid].min() > costs[valid].min()
    np.testing.assert_allclose(costs[valid], problem.bit_costs(EVERY_STRING[valid]), atol=1e-12)


def test_graphs_take_any_labels_loops_and_parallel_edges():
    graph = nx.MultiGraph()
    graph.add_weighted_edges_from([("b", (1, 2), 8), ("b", (1, 2), 1), ((1, 2), 7, 2), (7, 7, 4)])
    graph.add_edge("b", 7)
    graph.add_node("alone")
    distance = qnn.Problem.from_graph(graph, 3)
    similarity = qnn.Problem.from_graph(graph, 3, edges="similarity")
    for clusters in itertools.product(range(3), repeat=4):
        named = dict(zip(graph, clusters, strict=True))
        edges = graph.edges(data="weight", default=1)
        inside = sum(weight for u, v, weight in edges if named[u] == named[v])
        assert distance.cost(named) == distance.cost(clusters) == inside
        parts = [{node for node in graph if named[node] == c} for c in set(clusters)]
        assert similarity.cost(named) == pytest.approx(-nx.community.modularity(graph, parts))


def test_couplings_and_fields():
    couplings = np.array([[9.0, 1, 2], [1, 9, 4], [2, 4, 9]])
    problem = qnn.Problem.from_couplings(couplings, 2, np.array([[0, 10], [0, 20], [0, 40.0]]))
    assert problem.costs(np.array([[0, 0, 0], [1, 0, 1], [0, 1, 1]])).tolist() == [7, 52, 64]


def test_a_problem_is_rebuilt_from_its_parameters_and_pickles():
    problem = qnn.Problem.from_graph(nx.path_graph("abc"), 2, edges="similarity")
    named = {"a": 0, "b": 0, "c": 1}
    for twin in (qnn.Problem(**problem.get_params()), pickle.loads(pickle.dumps(problem))):
        assert twin.cost(named) == problem.cost(named)


def test_the_bare_constructor_takes_a_triangular_matrix():
    Q = np.triu(random_qubo(0))
    problem = qnn.Problem(Q.tolist(), [[3, 1]])
    costs = np.einsum("si,ij,sj->s", EVERY_STRING, Q, EVERY_STRING)
    diagonal = qml.matrix(problem.hamiltonian(), wire_order=range(len(Q))).diagonal()
    np.testing.assert_allclose(diagonal, costs, atol=1e-12)
    valid = costs[EVERY_STRING[:, [3, 1]].sum(axis=1) == 1]
    assert problem.moments == pytest.approx((valid.mean(), valid.std()))


def n_set(wires):
    return qml.sum(*(qml.Projector([1], wire) for wire in wires))


def test_multiples_products_and_powers_of_projectors_may_be_wide():
    H = 3 * (n_set(range(16)) - 5) ** 2 - n_set(range(9)) @ n_set(range(7, 16))
    bits = np.random.default_rng(0).integers(2, size=(50, 16))
    expected = 3 * (bits.sum(axis=1) - 5) ** 2 - bits[:, :9].sum(axis=1) * bits[:, 7:].sum(axis=1)
    np.testing.assert_allclose(qnn.Problem.from_hamiltonian(H).bit_costs(bits), expected)


def test_the_penalty_form_keeps_wire_labels():
    problem = qnn.Problem.from_hamiltonian(qml.Z("a") + 2 * qml.Z("b"), choose=1)
    assert problem.penalised(10).cost({"b": 1, "a": 1}) == 7


def test_a_cost_that_draws_never_show_keeps_its_own_unit():
    assert qnn.Problem.from_terms({tuple(range(30)): -1e-9}).scale == 1e-9


def weighted(weight):
    return nx.Graph([(0, 1, {"weight": weight})])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: qnn.Problem.from_qubo([[1, 2, 3]]), "square"),
        (lambda: qnn.Problem.from_qubo(np.zeros((0, 0))), "at least one row"),
        (lambda: qnn.Problem.from_qubo([[np.nan]]), "NaN"),
        (lambda: qnn.Problem.from_qubo({(0, 1): 1}), "from_terms"),
        (lambda: qnn.Problem.from_qubo(np.eye(3), choose=1).penalised(-1), "penalty"),
        (lambda: qnn.Problem.from_terms({(0, 1): 1e308, (1, 0): 1e308}), "infinite"),
        (lambda: qnn.Problem.from_hamiltonian(n_set("abc"), ["ab", "bc"]), "'b' twice"),
        (lambda: qnn.Problem.from_hamiltonian(n_set("ab"), [[["a", "b"]]]), "wire labels"),
        (lambda: qnn.Problem.from_hamiltonian(n_set(range(30)) ** 9), "multiply out"),
        (lambda: qnn.Problem.from_qubo([[1j]]), "real numbers"),
        (lambda: qnn.Problem.from_qubo(np.eye(3), [0, 1]), "such as"),
        (lambda: qnn.Problem.from_qubo(np.eye(3), [[0, 1], [1, 2]]), "disjoint"),
        (lambda: qnn.Problem.from_qubo(np.eye(3), [[0, 3]]), "from 0 to 2"),
        (lambda: qnn.Problem.from_qubo(np.eye(3), [[]]), "non-empty"),
        (lambda: qnn.Problem.from_qubo(np.eye(3), [[-1, 0]]), "index in one_hot"),
        (lambda: qnn.Problem.from_qubo(sparse.eye(10**6)), "limit is 5,000"),
        (lambda: qnn.Problem.from_graph(nx.DiGraph([(0, 1)]), 2), "undirected"),
        (lambda: qnn.Problem.from_graph(nx.Graph(), 2), "at least one node"),
        (lambda: qnn.Problem.from_graph(weighted(1), 0), "n_clusters"),
        (lambda: qnn.Problem.from_graph(weighted(1), 2, edges="far"), "edges must be one of"),
        (lambda: qnn.Problem.from_graph(weighted("heavy"), 2), "real numbers"),
        (lambda: qnn.Problem.from_graph(weighted(np.inf), 2), "infinite"),
        (lambda: qnn.Problem.from_graph(weighted(-1), 2, "similarity"), "at least 0"),
        (lambda: qnn.Problem.from_graph(weighted(1), 2).cost({0: 1}), "node 1"),
        (lambda: qnn.Problem.from_graph(weighted(1), 2).cost([0, 2]), "from 0 to 1"),
        (lambda: qnn.Problem.from_qubo(np.eye(3)).cost([0, 1]), "3 integers"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_the_ising_form_gives_every_cost():
    problem = qnn.Problem.from_qubo(np.random.default_rng(0).normal(size=(4, 4)), offset=2)
    constant, fields, couplings = problem.ising()
    for bits in np.ndindex(2, 2, 2, 2):
        spins = 1 - 2 * np.array(bits)
        energy = constant + fields @ spins + spins @ couplings @ spins
        assert energy == pytest.approx(problem.cost(bits))
