"""The mean and good angles of problems that no state vector holds."""

import math

import jax
import networkx as nx
import numpy as np
import pennylane as qml
import pytest
import torch

import qnn
from qnn.qaoa.closed_form import ClosedForm
from qnn.qaoa.light_cones import LightCones
from qnn.qaoa.objectives import MEAN
from qnn.qaoa.simulation import Simulation, WholeState
from tests.qaoa.cases import max_cut, random_terms, tutte_12_cage

ANGLES = np.array([[0.61, -0.52], [0.94, -0.23]])


def assert_is_the_whole_states(loss, problem, mixer, angles):
    expected = WholeState(Simulation(problem, mixer), MEAN).value_and_grad(angles)
    assert abs(expected[1]).max() > 0.01
    found = np.append(*loss.value_and_grad(angles))
    np.testing.assert_allclose(found, np.append(*expected), atol=1e-10)
    assert loss.value(angles) == pytest.approx(expected[0], abs=1e-10)


@pytest.mark.parametrize("density", [0.1, 0.3, 1.0])
@pytest.mark.parametrize(
    ("constraints", "mixer"),
    [
        ({}, "complete"),
        ({"one_hot": np.arange(12).reshape(4, 3)}, "complete"),
        ({"one_hot": [[7, 0, 3, 5, 11], [2, 1], [6]], "choose": [([10, 4, 8], 1)]}, "ring"),
        ({"one_hot": [range(12)]}, "complete"),
    ],
)
def test_the_closed_form_equals_the_whole_state(constraints, mixer, density):
    rng = np.random.default_rng(0)
    Q = rng.normal(size=(12, 12)) * (rng.random((12, 12)) < density) + np.diag(rng.normal(size=12))
    problem = qnn.Problem.from_qubo(Q, offset=3, **constraints)
    assert_is_the_whole_states(ClosedForm(problem, mixer), problem, mixer, ANGLES[:1])


@pytest.mark.parametrize("depth", [1, 2])
@pytest.mark.parametrize("spin", [False, True])
@pytest.mark.parametrize(
    "constraints", [{}, {"one_hot": [[2, 0, 1], [9, 10]], "choose": [([7, 5, 4, 6], 2)]}]
)
def test_light_cones_equal_the_whole_state(constraints, spin, depth):
    rng, terms = np.random.default_rng(depth), {}
    for first in range(15):
        local = random_terms(3, 3, [1, 2, 3], rng)
        terms |= {tuple(first + i for i in key): weight for key, weight in local.items()}
    problem = qnn.Problem.from_terms(terms, spin, **constraints)
    cones = LightCones.of(problem, "ring", depth)
    assert_is_the_whole_states(cones, problem, "ring", ANGLES[:depth])


def test_cones_with_cycles_and_cones_that_are_not_kept(monkeypatch):
    monkeypatch.setattr("qnn.qaoa.light_cones._MOST_KEPT", 0)
    problem = max_cut(nx.disjoint_union(nx.circular_ladder_graph(6), nx.lollipop_graph(3, 3)))
    assert_is_the_whole_states(LightCones.of(problem, "complete", 2), problem, "complete", ANGLES)


def test_equal_cones_run_once():
    cones = LightCones.of(max_cut(tutte_12_cage()), "complete", 2)
    # One cone for the edges, and one for the nodes' own terms.
    assert cones.work == 2**14 + 2**10


@pytest.mark.parametrize("one_hot", [False, True])
@pytest.mark.parametrize(
    ("depth", "method", "published"), [(1, "closed form", 0.6925), (2, "light cones", 0.7559)]
)
def test_a_large_cubic_graph_reaches_the_published_cut(depth, method, published, one_hot):
    graph = tutte_12_cage()
    assert nx.girth(graph) == 12
    qaoa = qnn.QAOA(qnn.Problem.from_graph(graph, 2) if one_hot else max_cut(graph), depth)
    tuning = qaoa.tune()
    cut = 189 * one_hot - qaoa.energy(tuning.angles)
    assert (tuning.tuned_on, round(cut / 189, 4)) == (method, published)
    assert tuning.history[-1] == pytest.approx(qaoa.energy(qaoa.angles_))


@pytest.mark.parametrize("depth", [1, 2, 3])
def test_a_long_ring_is_cut_as_farhi_found(depth):
    qaoa = qnn.QAOA(max_cut(nx.cycle_graph(500)), depth)
    cut = -qaoa.energy(qaoa.tune(tol=1e-9).angles) / 500
    assert cut == pytest.approx((2 * depth + 1) / (2 * depth + 2))


@pytest.mark.parametrize("framework", ["autograd", "jax", "torch"])
def test_a_large_energy_differentiates(framework):
    # On a ring the mean cut is n/2 − n/4·sin 4β·sin 2γ.
    qaoa, (gamma, beta) = qnn.QAOA(max_cut(nx.cycle_graph(100))), ANGLES[0]
    if framework == "torch":
        found = torch.autograd.functional.jacobian(qaoa.energy, torch.tensor(ANGLES[:1]))
    elif framework == "jax":
        found = jax.grad(qaoa.energy)(jax.numpy.asarray(ANGLES[:1]))
    else:
        found = qml.grad(qaoa.energy)(qml.numpy.array(ANGLES[:1]))
    expected = 50 * np.sin(4 * beta) * np.cos(2 * gamma), 100 * np.cos(4 * beta) * np.sin(2 * gamma)
    np.testing.assert_allclose(found[0], expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("problem", "depth"),
    [
        (qnn.Problem.from_qubo(np.random.default_rng(0).normal(size=(60, 60))), 1),
        (qnn.Problem.from_graph(nx.gnp_random_graph(40, 0.3, seed=0), 3), 1),
        (max_cut(tutte_12_cage()), 2),
        (qnn.Problem.from_qubo(np.random.default_rng(0).normal(size=(19, 19)), choose=9), 3),
    ],
)
def test_angles_from_parts_gain_most_of_what_exact_tuning_does(problem, depth, monkeypatch):
    qaoa = qnn.QAOA(problem, depth, seed=0)
    ramp, best = qaoa.energy(qaoa.ramp()), qaoa.energy(qaoa.tune(objective="mean").angles)
    with monkeypatch.context() as no_memory:
        no_memory.setattr("qnn.devices.executor.Executor.fits", lambda self, task: False)
        tuning = qaoa.tune()
    assert tuning.tuned_on == "parts"
    assert qaoa.energy(tuning.angles) < ramp - 0.75 * (ramp - best)


@pytest.mark.parametrize(
    ("problem", "options"),
    [
        (qnn.Problem.from_qubo(np.random.default_rng(0).normal(size=(60, 60)), choose=30), {}),
        (qnn.Problem.from_graph(nx.complete_graph(40), 3), {}),
        (qnn.Problem.from_terms(random_terms(60, 300, [3], np.random.default_rng(0)), True), {}),
        (max_cut(nx.cycle_graph(60)), {"objective": "cvar"}),
    ],
)
def test_what_has_no_exact_objective_is_tuned_on_parts(problem, options):
    tuning = qnn.QAOA(problem, 2, seed=0).tune(max_steps=4, **options)
    assert tuning.tuned_on == "parts"
    assert tuning.history[-1] < tuning.history[0] < problem.moments[0]


def test_history_on_parts_is_never_below_the_least_cost():
    problem = qnn.Problem.from_graph(nx.complete_graph(80), 2)
    tuning = qnn.QAOA(problem, 2, seed=0).tune()
    assert tuning.tuned_on == "parts"
    assert 2 * math.comb(40, 2) <= min(tuning.history) < problem.moments[0]


def test_solve_sends_a_large_problem_to_a_device_at_tuned_angles():
    device = qml.device("null.qubit")
    qaoa = qnn.QAOA(max_cut(nx.cycle_graph(60)), 1, device=device, shots=5)
    result = qaoa.solve()
    assert (result.tuned_on, len(result.assignment)) == ("closed form", 60)
    np.testing.assert_allclose(result.angles, [[np.pi / 4, -np.pi / 8]], atol=1e-3)
    with pytest.raises(qnn.TooLargeError, match=r"QAOA\.tune"):
        qaoa.replace(device=None).solve(callback=pytest.fail)
