from itertools import combinations

import numpy as np
from scipy.optimize import linear_sum_assignment


def test_graph_colouring(run_example):
    found = run_example("graph_colouring.py")
    colours, quality = found["result"].assignment, found["quality"]
    assert all(colours[u] != colours[v] for u, v in found["graph"].edges)
    for depth in (1, 3, 6):
        assert quality["complete", depth].p_optimum > 2 * quality["x", depth].p_optimum


def test_assignment(run_example):
    found = run_example("assignment.py")
    np.testing.assert_array_equal(found["jobs"], linear_sum_assignment(found["hours"])[1])
    assert found["result"].cost == 13
    assert found["quality"]["complete"].p_optimum > 2 * found["quality"]["x"].p_optimum


def test_three_weight_regression(run_example):
    found = run_example("three_weight_regression.py")
    assert found["binary"].coef_.tolist() == found["one_hot"].coef_.tolist() == [0.25, 0.75, 0.5]
    np.testing.assert_allclose(found["refined"].coef_, found["least_squares"], rtol=1e-10)


def test_portfolio(run_example):
    found = run_example("portfolio.py")
    Q, quality = found["Q"], found["quality"]
    best = min(combinations(range(16), 5), key=lambda assets: Q[np.ix_(assets, assets)].sum())
    assert tuple(found["chosen"]) == best
    assert quality["complete"].p_optimum > 10 * quality["x"].p_optimum
    assert 200 * quality["complete"].uniform_p_optimum < 0.05


def test_three_sat(run_example):
    found = run_example("three_sat.py")
    bits = found["result"].assignment
    assert all(any(bits[i] == positive for i, positive in clause) for clause in found["clauses"])
    assert 100 * found["quality"].uniform_p_optimum < 0.1
