"""QAOA on IBM's fakes: few qubits, few gates, and samples that uniform draws cannot match."""

import networkx as nx
import numpy as np
import pytest

import qnn
from qnn.qaoa.sampler import NOISY_BUDGET, Budget, Sampler
from tests.qaoa.cases import case

ANGLES = np.array([[0.31, -0.52], [0.74, -0.23]])
SQUARE = np.random.default_rng(0).normal(size=(8, 8))
SYMMETRIC = SQUARE + SQUARE.T


@pytest.fixture(scope="module")
def fez():
    return qnn.IBMDevice("ibm:fake_fez")


@pytest.fixture(scope="module")
def quiet():
    return qnn.IBMDevice("ibm:fake_fez", noise=False)


@pytest.mark.parametrize(
    ("form", "constraints"),
    [("dense", "3 of all"), ("spins", "every kind"), ("bits", "two groups")],
)
def test_without_noise_the_counts_are_the_simulators(quiet, form, constraints):
    problem = case(form, constraints).problem
    qaoa = qnn.QAOA(problem, 2, device=quiet, shots=20_000, seed=0)
    result, (costs, probabilities) = qaoa.solve(ANGLES, max_steps=0), qaoa.distribution(ANGLES)
    every = problem.encoding.bits(problem.encoding.unravel(np.arange(problem.n_states)))
    counts = [result.counts.get("".join(map(str, bits.astype(int))), 0) for bits in every]
    np.testing.assert_allclose(np.array(counts) / 20_000, probabilities, atol=0.012)
    assert result.valid_share == 1
    assert qaoa.qnode(ANGLES) == pytest.approx(costs @ probabilities, abs=0.1 * problem.scale)


def test_150_nodes_in_two_clusters_fit_a_heron_and_lose_no_shot(fez):
    problem = qnn.Problem.from_graph(nx.random_regular_graph(3, 150, seed=0), 2)
    plan = qnn.dry_run(qnn.QAOA(problem, device=fez))
    assert 150 <= plan.qubits <= 156
    assert (plan.circuits, plan.surviving_share) == (1, 1)


def test_two_clusters_cost_what_plain_bits_do_and_results_keep_their_form(fez):
    graph = nx.relabel_nodes(nx.cycle_graph(6), dict(enumerate("abcdef")))
    qaoa = qnn.QAOA(qnn.Problem.from_graph(graph, 2), device=fez, seed=0)
    plain = qaoa.replace(problem=qnn.Problem.from_qubo(-nx.laplacian_matrix(graph)))
    assert qnn.dry_run(qaoa).two_qubit_gates == qnn.dry_run(plain).two_qubit_gates
    result = qaoa.solve()
    assert (result.cost, result.valid_share, list(result.assignment)) == (0, 1, list("abcdef"))
    assert set(list(result.counts)[:2]) == {"1001" * 3, "0110" * 3}


@pytest.mark.parametrize(
    ("problem", "mixer", "most"),
    [
        (qnn.Problem.from_graph(nx.complete_graph(3), 3), "complete", 97),
        (qnn.Problem.from_qubo(SQUARE, [range(8)]), "ring", 41),
        (qnn.Problem.from_qubo(np.diag(np.arange(12)), choose=6), "ring", 5 * 6 * 6 + 3 * 12),
    ],
)
def test_two_qubit_gates_stay_few_after_routing(fez, problem, mixer, most):
    assert qnn.dry_run(qnn.QAOA(problem, 1, mixer, device=fez)).two_qubit_gates <= most


@pytest.mark.parametrize(
    "problem",
    [
        qnn.Problem.from_arrays(SYMMETRIC),
        qnn.Problem.from_couplings(SYMMETRIC, 2, SQUARE[:, :2]),
        qnn.Problem.from_couplings(SYMMETRIC[:3, :3], 3, SQUARE[:3, :3]),
        qnn.Problem.from_qubo(SQUARE[:7, :7], choose=3),
    ],
)
def test_noisy_samples_follow_the_ideal_state_where_uniform_shots_do_not(fez, problem):
    sampler = Sampler(Budget(24, 6, 32), fez, seed=0, shots=2000)
    angles = sampler.tune(problem)
    (levels,) = sampler.sample([problem], angles)
    ideal = qnn.QAOA(problem).distribution(angles / (problem.scale, 1))[1]
    every = problem.encoding.unravel(np.arange(problem.n_states))

    def follows_the_ideal(levels):
        frequencies = (levels[:, None] == every).all(axis=2).mean(axis=0)
        return abs(frequencies - ideal).sum() / 2 < 0.3

    assert follows_the_ideal(levels)
    assert not follows_the_ideal(problem.encoding.uniform(len(levels), sampler.rng))


def test_the_noisy_budgets_few_shots_beat_as_many_uniform_ones(fez):
    sampler, rng = Sampler(Budget(24, 6, 32), fez, seed=0), np.random.default_rng(1)
    assert sampler.shots <= 2**NOISY_BUDGET.qubits / 16
    squares = rng.normal(size=(60, sampler.max_qubits, sampler.max_qubits))
    problems = list(map(qnn.Problem.from_qubo, squares))
    drawn = sampler.sample(problems, sampler.tune(problems[0]))
    uniform = [problem.encoding.uniform(sampler.shots, rng) for problem in problems]
    optima = [problem.costs(problem.encoding.unravel(np.arange(256))).min() for problem in problems]

    def n_solved(samples):
        found = [p.costs(levels).min() for p, levels in zip(problems, samples, strict=True)]
        return np.isclose(found, optima).sum()

    assert n_solved(drawn) >= 15 > 2 * n_solved(uniform)
