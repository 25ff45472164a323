"""Best subsets: against exhaustive search, and only by shots.

Given all its rounds, the search ends at a small table's optimum on uniform shots too. So most of
these test the walks and the losses, and those that name QAOA or shots test what the circuits add.
"""

import tracemalloc
from itertools import combinations

import numpy as np
import pytest
from sklearn.feature_selection import SelectFromModel
from sklearn.linear_model import OrthogonalMatchingPursuit, Ridge

import qnn
from benchmarks.ablation import uniform
from benchmarks.subset_cases import exhaustive, forward_selection, residual, sparse_table
from qnn.qaoa.sampler import Sampler
from qnn.regression import subset_gram
from qnn.regression.subset_losses import quadratic_model, swap_losses

pytestmark = pytest.mark.filterwarnings(
    "error::sklearn.exceptions.ConvergenceWarning", "error::RuntimeWarning"
)


def regressor(k, kind=qnn.QAOARegressor, **options):
    return kind(n_nonzero_coefs=k, **{"random_state": 0, **options})


def loss(model, X, y):
    return np.sum((model.predict(X) - y) ** 2)


@pytest.mark.parametrize(
    ("n_features", "k"), [(20, 5), (22, 4), (25, 1), (30, 2), (16, 14), (3, 2)]
)
def test_the_walks_end_at_the_exhaustive_optimum(n_features, k):
    for seed in range(2):
        X, y = sparse_table(60, n_features, n_features // 2 + 1, 0.95, seed)
        model = regressor(k, random_state=seed).fit(X, y)
        assert loss(model, X, y) == pytest.approx(exhaustive(X, y, k))
        assert model.support_.sum() == k
        np.testing.assert_array_equal(model.coef_ != 0, model.support_)
        assert model.history_[-1] == pytest.approx(loss(model, X, y) / 60)
        assert (np.diff(model.history_) < 1e-12).all()


def test_qaoa_draws_the_exhaustive_optimum_in_a_few_rounds():
    tables = [sparse_table(60, 22, 12, 0.95, seed) for seed in range(40)]
    optima = [exhaustive(X, y, 4) for X, y in tables]

    def n_solved(kind):
        model = regressor(4, kind, callback=lambda step: step.index == 4)
        losses = [loss(model.fit(X, y), X, y) for X, y in tables]
        return np.isclose(losses, optima).sum()

    assert n_solved(qnn.QAOARegressor) >= 20 > n_solved(uniform(qnn.QAOARegressor))


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_sample_weights_and_ridge_count_in_the_choice(fit_intercept):
    X, y = sparse_table(30, 9, 6, 0.8)
    X, weights = X * np.logspace(-1, 1, 9) + 1, np.arange(30) % 4 * 0.7

    def ridge(columns):
        peer = Ridge(5.0, fit_intercept=fit_intercept).fit(X[:, columns], y, weights)
        misfit = weights @ (peer.predict(X[:, columns]) - y) ** 2
        return misfit + 5.0 * peer.coef_ @ peer.coef_, columns, peer.coef_

    _, columns, coef = min(map(ridge, combinations(range(9), 3)))
    model = regressor(3, alpha=5.0, fit_intercept=fit_intercept).fit(X, y, weights)
    assert tuple(np.flatnonzero(model.support_)) == columns
    np.testing.assert_allclose(model.coef_[model.support_], coef)


def test_collinear_constant_and_rescaled_columns_change_nothing():
    X, y = sparse_table(50, 10, 6, 0.9)
    padded = np.column_stack([X * 1e-9, np.ones(50), -3e9 * X + 1e10, X])
    assert loss(regressor(4).fit(padded, y), padded, y) == pytest.approx(exhaustive(X, y, 4))


@pytest.mark.parametrize("k", [3, 6, 9, 10])
def test_more_columns_than_help(k):
    X, y = sparse_table(50, 3, 3, 0.5)
    padded = np.column_stack([np.ones((50, 3)), X, X, X.sum(axis=1)])
    model = regressor(k).fit(padded, y)
    assert model.support_.sum() == k
    assert loss(model, padded, y) == pytest.approx(residual(X, y, [0, 1, 2]))


def test_rounding_among_nearly_collinear_columns_is_not_taken_for_a_gain():
    x = np.linspace(0, 1, 80)
    X = x[:, None] ** np.arange(1, 15)
    y = np.sin(9 * x) + 0.01 * np.random.default_rng(0).normal(size=80)
    best = min(residual(X, y, list(columns)) for columns in combinations(range(14), 11))
    assert loss(regressor(11).fit(X, y), X, y) < 1.05 * best


def test_more_columns_than_rows():
    X, y = sparse_table(40, 300, 5, 0.7, noise=0)
    assert loss(regressor(5).fit(X, y), X, y) < 1e-18
    assert loss(regressor(8).fit(X[:6], y[:6]), X[:6], y[:6]) < 1e-18


@pytest.mark.parametrize("alpha", [0.0, 2.0])
def test_gram_rows_on_demand_are_those_of_the_whole_matrix(alpha, monkeypatch):
    X, y = sparse_table(9, 30, 5, 0.9)
    X = np.column_stack([np.full(9, 7.0), X * np.logspace(-5, 5, 30) + 1])
    arguments = X, y, np.arange(9) % 3 * 0.7, alpha, True
    whole = subset_gram.SubsetGram(*arguments)
    monkeypatch.setattr(subset_gram, "WHOLE_COLUMNS", 0)
    lazy, rng = subset_gram.SubsetGram(*arguments), np.random.default_rng(0)
    np.testing.assert_allclose(lazy.target, whole.target, atol=1e-14)
    # More columns than it keeps rows for, and some that it has dropped.
    for count in 3, 12, 1, 5, 0, 20, 4:
        columns = rng.permutation(30)[:count]
        np.testing.assert_allclose(lazy.rows(columns), whole.rows(columns), atol=1e-14)
        np.testing.assert_allclose(lazy.among(columns), whole.among(columns), atol=1e-14)


def test_a_wide_table_takes_memory_in_proportion_to_its_size():
    X = np.random.default_rng(0).normal(size=(100, 20_000))
    y = X[:, [5, 7_000, 19_999]] @ [2, -2, 2]
    regressor(3).fit(X[:, :9], y)
    tracemalloc.start()
    model = regressor(3).fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_array_equal(np.flatnonzero(model.support_), [5, 7_000, 19_999])
    assert peak < 4 * X.nbytes


def test_the_walks_beat_forward_selection_on_a_hard_table():
    X, y = sparse_table(100, 200, 10, 0.8, kind="blocks")
    assert loss(regressor(10).fit(X, y), X, y) < 0.95 * residual(X, y, forward_selection(X, y, 10))


def test_qaoa_beats_uniform_draws():
    X, y = sparse_table(200, 200, 20, 0.7)

    def early_loss(kind):
        models = [
            regressor(20, kind, random_state=seed, callback=lambda step: step.index == 4)
            for seed in range(8)
        ]
        return np.mean([loss(model.fit(X, y), X, y) for model in models])

    assert early_loss(qnn.QAOARegressor) < 0.95 * early_loss(uniform(qnn.QAOARegressor))


def test_columns_change_only_by_shots_of_many_states(monkeypatch):
    def stay(self, problems, angles, shots):
        assert all(problem.n_states > 20 * shots for problem in problems)
        return [np.tile(np.arange(12) < 6, (shots, 1)).astype(int) for _ in problems]

    monkeypatch.setattr(Sampler, "_draw", stay)
    X, y = sparse_table(100, 40, 8, 0.5)
    model = regressor(8, callback=lambda step: step.index == 30).fit(X, y)
    assert len(set(model.history_)) == 1
    assert loss(model, X, y) > 1.5 * residual(X, y, forward_selection(X, y, 8))


def test_a_circuits_cost_is_exact_for_single_swaps():
    X, y = sparse_table(30, 7, 4, 0.9)
    table = np.column_stack([X, y]) - np.append(X.mean(axis=0), y.mean())
    gram, now = table.T @ table, np.arange(7) < 3
    matrix = quadratic_model(gram, 3)
    guesses = swap_losses(gram[:3], np.arange(3), gram.diagonal().copy(), gram[-1])
    for i, j in np.ndindex(3, 4):
        bits = now ^ np.isin(np.arange(7), (i, 3 + j))
        change = residual(X, y, bits) - residual(X, y, now)
        assert bits @ matrix @ bits - now @ matrix @ now == pytest.approx(change)
        assert guesses[i, 3 + j] == pytest.approx(change)


def test_inside_select_from_model():
    X, y = sparse_table(80, 12, 3, 0.5, noise=0.1)
    best = regressor(3).fit(X, y).support_
    np.testing.assert_array_equal(SelectFromModel(regressor(3)).fit(X, y).get_support(), best)
    X *= np.logspace(-6, 6, 12)
    selector = SelectFromModel(regressor(3), importance_getter="support_").fit(X, y)
    np.testing.assert_array_equal(selector.transform(X), X[:, best])


def test_select_from_model_thresholds_its_weights_as_it_does_scikit_learns():
    X = np.random.default_rng(0).normal(size=(80, 12))
    y = X[:, :3] @ [9, 5, 0.1]
    for model in regressor(3), OrthogonalMatchingPursuit(n_nonzero_coefs=3):
        assert list(SelectFromModel(model).fit(X, y).get_support(indices=True)) == [0, 1]
        every_one = SelectFromModel(model, threshold=-np.inf, max_features=3)
        assert list(every_one.fit(X, y).get_support(indices=True)) == [0, 1, 2]


def test_on_a_pennylane_device():
    X, y = sparse_table(40, 7, 5, 0.9)
    options = {"device": "lightning.qubit", "depth": 1, "callback": lambda step: step.index == 6}
    model = regressor(3, **options).fit(X, y)
    assert loss(model, X, y) == pytest.approx(exhaustive(X, y, 3))
    assert (model.n_qubits_, model.valid_share_) == (7, 1)
