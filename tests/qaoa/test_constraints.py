"""Fixed weights and costs of any degree, through everything that a problem can do."""

import math
import tracemalloc

import networkx as nx
import numpy as np
import pennylane as qml
import pytest
from scipy import sparse

import qnn
from qnn.qaoa.circuit import dicke_state
from tests.qaoa.cases import CONSTRAINTS, EVERY_STRING, FORMS, case, labs

ANGLES = np.array([[0.31, -0.52], [0.74, -0.23]])
every_kind = pytest.mark.parametrize(
    ("form", "constraints"), [(form, name) for form in FORMS for name in CONSTRAINTS]
)


@every_kind
def test_costs_states_and_moments_equal_brute_force(form, constraints):
    problem, costs, valid = case(form, constraints)
    encoding = problem.encoding
    np.testing.assert_allclose(problem.bit_costs(EVERY_STRING), costs, atol=1e-12)
    np.testing.assert_allclose(problem.hamiltonian().sparse_matrix().diagonal(), costs, atol=1e-12)
    np.testing.assert_array_equal(encoding.valid(EVERY_STRING), valid)
    assert problem.moments == pytest.approx((costs[valid].mean(), costs[valid].std()))
    levels = encoding.unravel(np.arange(problem.n_states))
    assert sorted(map(tuple, encoding.bits(levels))) == sorted(map(tuple, EVERY_STRING[valid]))
    np.testing.assert_allclose(qnn.QAOA(problem).distribution(ANGLES)[0], problem.costs(levels))
    drawn = encoding.bits(encoding.uniform(4000, np.random.default_rng(0)))
    assert encoding.valid(drawn).all()
    np.testing.assert_allclose(drawn.mean(axis=0), EVERY_STRING[valid].mean(axis=0), atol=0.04)


@every_kind
def test_the_default_penalty_makes_the_optimum_valid(form, constraints):
    problem, costs, valid = case(form, constraints, seed=1)
    penalised = problem.penalised().bit_costs(EVERY_STRING)
    np.testing.assert_allclose(penalised[valid], costs[valid], atol=1e-10)
    assert penalised[~valid].min(initial=np.inf) > costs[valid].min()


@every_kind
def test_the_simulator_equals_the_gates_on_default_qubit(form, constraints):
    problem, costs, valid = case(form, constraints, seed=2)
    mixer = "auto" if constraints == "free" or form == "dense" else "ring"
    ours, oracle = (qnn.QAOA(problem, 2, mixer, device=d) for d in (None, "default.qubit"))
    found = ours.evaluate(ANGLES)
    assert vars(found) == pytest.approx(vars(oracle.evaluate(ANGLES)), abs=1e-10)
    assert (found.valid_share, found.optimum) == pytest.approx((1, costs[valid].min()))
    assert ours.energy(ANGLES) == pytest.approx(oracle.qnode(ANGLES), abs=1e-10)


@pytest.mark.parametrize(("form", "constraints"), [("spins", "every kind"), ("bits", "two groups")])
def test_shifted_gradients_equal_the_adjoint(form, constraints):
    problem = case(form, constraints).problem
    ours, oracle = (qnn.QAOA(problem, 1, device=d) for d in (None, "lightning.qubit"))
    expected = np.append(*ours.value_and_grad(ANGLES[:1]))
    np.testing.assert_allclose(np.append(*oracle.value_and_grad(ANGLES[:1])), expected, atol=1e-10)
    sampled = ours.replace(shots=20_000, seed=0).value_and_grad(ANGLES[:1])
    np.testing.assert_allclose(np.append(*sampled), expected, atol=0.2)
    assert abs(expected[1:]).max() > 0.8


@pytest.mark.parametrize(("mixer", "shape"), [("xy", nx.complete_graph), ("ring", nx.cycle_graph)])
def test_the_circuit_is_the_one_that_a_pennylane_user_would_write(mixer, shape):
    problem, _, valid = case("dense", "3 of all")

    @qml.qnode(qml.device("default.qubit"))
    def by_hand():
        qml.StatePrep(valid / math.sqrt(35), wires=range(7))
        for gamma, beta in ANGLES:
            qml.qaoa.cost_layer(gamma, problem.hamiltonian())
            qml.qaoa.mixer_layer(beta, qml.qaoa.xy_mixer(shape(7)))
        return qml.expval(problem.hamiltonian())

    qaoa = qnn.QAOA(problem, 2, mixer)
    assert qaoa.energy(ANGLES) == pytest.approx(by_hand(), abs=1e-10)
    assert qaoa.qnode(ANGLES) == pytest.approx(by_hand(), abs=1e-10)


@pytest.mark.parametrize("n", [1, 2, 3, 4, 5, 8])
def test_dicke_states_take_few_gates_between_neighbours(n):
    weights = np.bitwise_count(np.arange(2**n))
    for k in range(n + 1):
        gates = dicke_state(range(n), k)
        tape = qml.tape.QuantumScript(gates, [qml.state()])
        (state,) = qml.execute([tape], qml.device("default.qubit", wires=n))
        np.testing.assert_allclose(state, (weights == k) / math.sqrt(math.comb(n, k)), atol=1e-12)
        pairs = [gate.wires for gate in gates if len(gate.wires) > 1]
        assert all(abs(a - b) == 1 for a, b in pairs)
        assert len(pairs) <= (max(2 * n - 3, 0) if k in (1, n - 1) else 5 * k * (n - k))


@pytest.mark.parametrize("objective", ["gibbs", "cvar", "mean"])
def test_five_of_sixteen_is_solved_where_uniform_shots_fail(objective):
    problem = qnn.Problem.from_qubo(np.random.default_rng(0).normal(size=(16, 16)), choose=5)
    qaoa = qnn.QAOA(problem, seed=0)
    result, quality = qaoa.solve(objective=objective), qaoa.evaluate()
    assert result.cost == pytest.approx(quality.optimum)
    assert all(string.count("1") == 5 for string in result.counts)
    assert result.shots * quality.uniform_p_optimum < 0.13 < 5 < result.shots * quality.p_optimum


def test_the_penalty_form_of_a_fixed_weight():
    problem, costs, valid = case("dense", "3 of all")
    qaoa = qnn.QAOA(problem, 4, "x", shots=2000, seed=0)
    result, quality = qaoa.solve(), qaoa.evaluate()
    assert result.cost == pytest.approx(costs[valid].min())
    assert result.valid_share == pytest.approx(quality.valid_share, abs=0.04)
    assert quality.uniform_valid_share == 35 / 128 < quality.valid_share < 1


def test_labs_has_the_published_chance_of_its_optimum():
    quality = qnn.QAOA(labs(12)).evaluate([[0.0374163512, -0.2024329336]])
    assert (quality.optimum, quality.p_optimum) == (10, pytest.approx(0.0246182859, abs=1e-9))


def test_a_quartic_cost_tunes_from_a_ramp_of_its_own_size():
    problem = labs(14)
    mean, deviation = problem.moments
    assert qnn.QAOA(problem, 2).tune(objective="mean").history[-1] < mean - 0.75 * deviation
    qaoa = qnn.QAOA(problem, seed=0)
    assert qaoa.solve().cost == 19
    assert qaoa.evaluate().p_optimum > 0.2 > 40 * qaoa.evaluate().uniform_p_optimum


@pytest.mark.parametrize(
    "H",
    [
        qml.qaoa.maxcut(nx.petersen_graph().subgraph(range(6)))[0],
        qml.qaoa.max_independent_set(nx.path_graph(5), constrained=False)[0],
        qml.qaoa.min_vertex_cover(nx.Graph([(3, 1), (1, 0), (2, 3)]), constrained=False)[0],
        qml.qaoa.max_clique(nx.path_graph("dcab"), constrained=False)[0],
        qml.Z(7) @ qml.Z(2) @ qml.Z(4) * 1e-12 + 3e-12 * qml.Z(2),
        2 * qml.Projector([1, 0, 1], [2, 0, 1]) + qml.Hermitian(np.diag([1, 5, 2, 3]), [3, 0]),
        qml.X(0) @ qml.X(0) @ qml.Z(1) + qml.X(1) - qml.X(1),
    ],
)
def test_any_diagonal_operator_is_a_problem(H):
    problem = qnn.Problem.from_hamiltonian(H)
    labels = problem.labels or range(problem.n_qubits)
    diagonal = qml.matrix(H, wire_order=labels).diagonal().real
    strings = EVERY_STRING[: len(diagonal), -len(labels) :]
    found = [problem.cost(dict(zip(labels, bits, strict=True))) for bits in strings]
    np.testing.assert_allclose(found, diagonal, atol=1e-12 * abs(diagonal).max())
    result = qnn.QAOA(problem, 3, seed=0).solve()
    assert result.cost == pytest.approx(diagonal.min(), rel=1e-10, abs=0)
    assert isinstance(result.assignment, np.ndarray) == (set(H.wires) == set(range(len(H.wires))))


@pytest.mark.parametrize("nodes", ["abcd", [1, 2, 3, 4]])
def test_constraints_on_an_operator_name_its_own_wires(nodes):
    cut, _ = qml.qaoa.maxcut(nx.star_graph(nodes))
    every = qnn.QAOA(qnn.Problem.from_hamiltonian(cut, choose=2), seed=0).solve()
    assert (every.cost, sum(every.assignment[node] for node in nodes)) == (-2, 2)
    leaves = qnn.Problem.from_hamiltonian(cut, choose=[(nodes[1:], 3)])
    assert qnn.QAOA(leaves).solve().assignment == dict(zip(nodes, [0, 1, 1, 1], strict=True))


def test_repeated_indices_and_long_terms():
    terms = {(0, 0, 1): 2.0, (1, 0): 1.0, tuple(range(60)): 4.0}
    bits, spins = (qnn.Problem.from_terms(terms, spin) for spin in (False, True))
    assert (bits.cost([1] * 60), bits.cost([1] * 59 + [0])) == (7, 3)
    assert (spins.cost([1] * 60), spins.cost([0] + [1] * 59)) == (3, -7)
    assert len(spins.hamiltonian()) == 1 + 60 + 2
    assert spins.moments[1] == pytest.approx(math.sqrt(21), rel=0.05)
    with pytest.raises(qnn.TooLargeError, match="product of 60 bits"):
        bits.hamiltonian()


def test_a_sparse_cost_stays_sparse(tmp_path):
    graph = nx.cycle_graph(6000)
    Q = sparse.csr_array(nx.adjacency_matrix(graph) - 2 * sparse.eye_array(6000))
    tracemalloc.start()
    for problem in (qnn.Problem.from_qubo(Q), qnn.Problem.from_graph(graph, 2).penalised()):
        qnn.save(problem, tmp_path / "large.qnn")
        assert qnn.load(tmp_path / "large.qnn").moments == problem.moments
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 6000**2
    assert qnn.Problem.from_qubo(Q).moments == pytest.approx((-3000, math.sqrt(1500)))


@pytest.mark.parametrize("form", FORMS)
def test_every_form_is_saved_whole(form, tmp_path):
    problem, costs, valid = case(form, "every kind")
    qaoa = qnn.QAOA(problem, 2, "ring", seed=0)
    qaoa.solve()
    qnn.save(qaoa, tmp_path / "qaoa.qnn")
    loaded = qnn.load(tmp_path / "qaoa.qnn")
    np.testing.assert_allclose(loaded.problem.bit_costs(EVERY_STRING), costs, atol=1e-12)
    np.testing.assert_array_equal(loaded.problem.encoding.valid(EVERY_STRING), valid)
    assert loaded.evaluate() == qaoa.evaluate()


def test_a_problem_cannot_be_changed_under_its_solver():
    Q = np.diag([1.0, -2.0])
    problem = qnn.Problem.from_qubo(Q)
    for name in ("matrix", "offset", "encoding", "nodes", "polynomial"):
        with pytest.raises(AttributeError, match="does not change"):
            setattr(problem, name, getattr(problem, name))
    with pytest.raises(ValueError, match="read-only"):
        problem.matrix[0, 0] = 5
    Q[0, 0] = problem.get_params()["matrix"][0, 0] = 5
    assert problem.cost([1, 1]) == -1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: qnn.Problem.from_qubo(np.eye(3), choose=4), "4 of 3"),
        (lambda: qnn.Problem.from_qubo(np.eye(3), choose=-1), "k of choose"),
        (lambda: qnn.Problem.from_qubo(np.eye(3), choose=True), "k of choose"),
        (lambda: qnn.Problem.from_qubo(np.eye(3), choose=1.5), r"list of \(indices, k\)"),
        (lambda: qnn.Problem.from_qubo(np.eye(3), choose=([0, 1], 1)), r"list of \(indices, k\)"),
        (lambda: qnn.Problem.from_qubo(np.eye(3), [[0, 1]], choose=1), "counts all bits"),
        (lambda: qnn.Problem.from_qubo(np.eye(3), [[0, 1]], choose=[([1, 2], 1)]), "disjoint"),
        (lambda: qnn.Problem.from_terms([(0, 1)]), "must map tuples"),
        (lambda: qnn.Problem.from_terms({0: 1.0}), "the key 0"),
        (lambda: qnn.Problem.from_terms({("a",): 1.0}), "index in terms"),
        (lambda: qnn.Problem.from_terms({(0,): np.nan}), "weight in terms"),
        (lambda: qnn.Problem.from_terms({(): 1.0}), "at least one bit"),
        (lambda: qnn.Problem.from_terms({(4,): 1.0}, n_bits=3), "n_bits"),
        (lambda: qnn.Problem.from_terms({(10**9,): 1.0}), "100,000"),
        (lambda: qnn.Problem.from_terms({(0, 1, 2): 1.0}).matrix, "degree 2"),
        (lambda: qnn.Problem.from_hamiltonian(qml.qaoa.maxcut(nx.path_graph(2))), "the first"),
        (lambda: qnn.Problem.from_hamiltonian(qml.Z(0) + 1e-9 * qml.X(1)), r"X\(1\)"),
        (lambda: qnn.Problem.from_hamiltonian(qml.Hadamard(0)), "diagonal"),
        (lambda: qnn.Problem.from_hamiltonian(qml.S(0)), "real"),
        (lambda: qnn.Problem.from_hamiltonian(qml.Hermitian(np.ones((2, 2)), 0)), "diagonal"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
