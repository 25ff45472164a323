import itertools
import pickle
from fractions import Fraction
from pathlib import Path

import numpy as np
import pandas as pd
import pennylane as qml
import pytest
from sklearn.base import clone
from sklearn.datasets import load_breast_cancer, load_diabetes
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler, scale
from sklearn.utils.estimator_checks import parametrize_with_checks

import qnn
from qnn.qaoa.sampler import Sampler

pytestmark = pytest.mark.filterwarnings(
    "error::sklearn.exceptions.ConvergenceWarning", "error::RuntimeWarning"
)
GRIDS = {"one-hot": {"levels": [0, 0.25, 0.5, 0.75]}, "binary": {"precision": [0.5, 0.25]}}


def regressor(*args, **options):
    return qnn.QAOARegressor(*args, **{"random_state": 0, **options})


def correlated(n_features, correlation=0.5, n_rows=200, noise=0.5):
    rng, places = np.random.default_rng(0), np.arange(n_features)
    mixing = np.linalg.cholesky(correlation ** np.abs(places[:, None] - places))
    X = rng.normal(size=(n_rows, n_features)) @ mixing.T
    return X, X @ rng.normal(size=n_features) + 3 + noise * rng.normal(size=n_rows)


def powers(x, degree, noise):
    X = x[:, None] ** np.arange(1, degree + 1)
    return X, 1 + X.sum(axis=1) + noise * np.random.default_rng(0).normal(size=len(x))


def three_weights(seed):
    rng = np.random.default_rng(seed)
    X = rng.uniform(size=(100, 3))
    return X, X @ [0.25, 0.75, 0.5] + 0.05 * rng.normal(size=100)


def least_squares(X, y):
    """The intercept, then the weights."""
    design = np.column_stack([np.ones(len(X)), X])
    norms = np.linalg.norm(design, axis=0)
    return np.linalg.lstsq(design / norms, y, rcond=1e-12)[0] / norms


def exact_least_squares(X, y):
    """The same in rational arithmetic, for tables that floats cannot be trusted with."""
    table = np.vectorize(Fraction, otypes=[object])(np.column_stack([np.ones(len(X)), X, y]))
    system = (table.T @ table)[:-1]
    for i in range(len(system)):
        pivot = system[i] / system[i, i]
        system -= np.outer(system[:, i], pivot)
        system[i] = pivot
    return system[:, -1].astype(float)


def fitted(model):
    return np.append(model.intercept_, model.coef_)


@pytest.mark.parametrize("encoding", GRIDS)
@pytest.mark.parametrize(
    "table",
    [
        load_diabetes(return_X_y=True),
        load_breast_cancer(return_X_y=True),
        correlated(50, 0.9, 500),
        correlated(20, 0.999),
        correlated(1),
    ],
    ids=["diabetes", "cancer", "50 features", "correlation 0.999", "one feature"],
)
def test_refinement_reaches_least_squares(table, encoding):
    model = regressor(encoding).fit(*table)
    np.testing.assert_allclose(fitted(model), least_squares(*table), rtol=1e-8)
    assert model.converged_
    assert model.history_[-1] == pytest.approx(np.mean((model.predict(table[0]) - table[1]) ** 2))


@pytest.mark.parametrize(
    "table",
    [
        powers(np.arange(21.0), 5, 0),
        powers(np.arange(21.0), 5, 2e7),
        powers(np.linspace(1.5e5, 3e6, 40), 2, 1e8),
        powers(np.arange(1947.0, 1963.0), 3, 100),
        powers(np.linspace(-8.8, -3.1, 40), 9, 1e4),
        (correlated(3)[0] + 1e9, correlated(3)[1]),
        (correlated(2)[0] @ [[1, 1], [0, 1e-8]], correlated(2)[1]),
    ],
    ids=["quintic", "noisy quintic", "loads", "years", "degree 9", "offset", "nearly equal"],
)
def test_ill_conditioned_tables_match_exact_arithmetic(table):
    model = regressor().fit(*table)
    np.testing.assert_allclose(fitted(model), exact_least_squares(*table), rtol=1e-6)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("gap", [1e-10, 1e-12])
def test_a_narrow_valley_is_not_taken_for_a_flat_one(gap, seed):
    X, y = correlated(2)
    X = X @ [[1, 1], [0, gap]]
    model = regressor(random_state=seed).fit(X, y)
    np.testing.assert_allclose(fitted(model), exact_least_squares(X, y), rtol=1e-15 / gap)


@pytest.mark.parametrize("target_unit", [1e-100, 1e100])
def test_columns_of_any_scale(target_unit):
    X, y = correlated(5)
    units = np.array([1e-170, 1e-9, 1, 1e12, 1e170])
    model = regressor().fit(X * units, y * target_unit)
    np.testing.assert_allclose(model.coef_ * units / target_unit, least_squares(X, y)[1:])


def degenerate_tables():
    X, y = correlated(4)
    yield "duplicate", np.column_stack([X, X[:, 0]]), y
    yield "sum", np.column_stack([X, X[:, 0] + 0.3 * X[:, 1]]), y
    yield "sum of large values", np.column_stack([X + 1e5, X[:, 0] + X[:, 1] + 2e5]), y
    yield "dummies", np.column_stack([X, np.eye(3)[np.arange(200) % 3]]), y
    yield "constant", np.column_stack([np.full(200, 0.1), X, np.full(200, 7.0)]), y
    yield "only constants", np.ones((200, 2)), y
    yield "constant target", X, np.full(200, 0.3)
    yield "zero weights", X, X @ [0, 2, 0, 0]
    yield "wide", *correlated(40, n_rows=12)
    yield "rescaled", np.column_stack([X * [1, 1e3, 1e-2, 1], 50 * X[:, 0]]), y
    yield "low rank", X[:, :2] @ np.random.default_rng(1).normal(size=(2, 60)), y
    yield "rare dummies", np.tile(np.eye(4)[np.arange(200).clip(101, 104) - 101], 2), y
    yield "repeated rows", np.tile(correlated(20, n_rows=4)[0], (3, 1)), y[:12]
    yield "rows in a cycle", np.tile(correlated(12, n_rows=6)[0], (4, 1)), y[:24]
    yield "one row", X[:1], y[:1]


@pytest.mark.parametrize("case", list(degenerate_tables()), ids=lambda case: case[0])
@pytest.mark.parametrize("encoding", GRIDS)
def test_degenerate_tables_get_the_weights_of_least_norm(case, encoding):
    _, X, y = case
    model, centred = regressor(encoding).fit(X, y), (X - X.mean(axis=0)) * (np.ptp(X, axis=0) > 0)
    expected = np.linalg.pinv(centred, rcond=1e-9) @ (y - y.mean())
    np.testing.assert_allclose(model.coef_, expected, atol=1e-8)
    np.testing.assert_allclose(model.predict(X), y.mean() + centred @ expected, atol=1e-7)
    assert model.converged_


@pytest.mark.parametrize("n_rows", [4, 200])
def test_least_norm_with_sample_weights_no_intercept_and_a_grid_to_start_from(n_rows):
    X, y = correlated(5, n_rows=n_rows)
    X, roots = np.column_stack([X, -3 * X[:, 1]]), np.arange(n_rows) % 3 + 1.0
    model = regressor(fit_intercept=False, levels=[-1, 2], refine=True).fit(X, y, roots**2)
    np.testing.assert_allclose(model.coef_, np.linalg.lstsq(X * roots[:, None], y * roots)[0])


def test_equal_columns_share_their_weight_beside_columns_of_any_scale():
    X, y = correlated(3)
    units = np.array([1e-120, 1, 1e120])
    model = regressor().fit(np.tile(X * units, 2), y)
    np.testing.assert_allclose(model.coef_, np.tile(least_squares(X, y)[1:] / units / 2, 2))


def test_many_flat_directions_among_narrow_valleys_cost_few_rounds():
    # Sex has two values, so its square and cube add nothing: 55 columns, of rank 49.
    X, y = load_diabetes(return_X_y=True)
    X = PolynomialFeatures(3, include_bias=False).fit_transform(scale(X[:, [0, 1, 4, 5, 6]]))
    model = regressor(max_iter=3500).fit(X, y)
    expected = np.linalg.pinv(X - X.mean(axis=0), rcond=1e-11) @ (y - y.mean())
    np.testing.assert_allclose(model.coef_, expected, atol=1e-7)


def test_a_fit_cut_short_of_the_least_norm_warns_and_still_fits():
    X, y = correlated(4)
    X = np.column_stack([X, X[:, 0]])
    whole = regressor().fit(X, y)
    with pytest.warns(ConvergenceWarning):
        model = regressor(max_iter=whole.n_iter_ - 3).fit(X, y)
    np.testing.assert_allclose(model.predict(X), whole.predict(X), atol=1e-10)


@pytest.mark.parametrize("seed", range(24))
def test_the_search_does_not_chase_rounding_along_collinear_features(seed):
    rng = np.random.default_rng(seed)
    n_rows, rank = rng.choice([3, 10, 100]), rng.integers(1, 3)
    factors = rng.normal(size=(n_rows, rank))
    X = factors @ rng.normal(size=(rank, rng.integers(3, 12))) + rng.choice([0, 100])
    y = factors.sum(axis=1) + rng.choice([0, 1e-8, 1]) * rng.normal(size=n_rows)
    expected = np.column_stack([np.ones(n_rows), factors]) @ least_squares(factors, y)
    np.testing.assert_allclose(regressor(max_iter=500).fit(X, y).predict(X), expected, atol=1e-7)


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize(("alpha", "n_rows"), [(0, 200), (3.0, 200), (1e6, 200), (0.1, 5)])
def test_sample_weights_and_ridge_equal_scikit_learns(fit_intercept, alpha, n_rows):
    X, y = correlated(8, n_rows=n_rows)
    weights = np.random.default_rng(1).uniform(0, 50, n_rows) * (np.arange(n_rows) != 2)
    model = regressor(fit_intercept=fit_intercept, alpha=alpha).fit(X, y, weights)
    ridge = Ridge(alpha, fit_intercept=fit_intercept).fit(X, y, weights)
    np.testing.assert_allclose(fitted(model), fitted(ridge), rtol=1e-8)


def test_many_rows_give_the_same_fit_on_any_number_of_threads():
    X, y = correlated(3, n_rows=70_001)
    serial, threaded = (regressor(n_jobs=n).fit(np.asfortranarray(X), y) for n in (1, 2))
    np.testing.assert_array_equal(serial.coef_, threaded.coef_)
    np.testing.assert_allclose(fitted(serial), least_squares(X, y), rtol=1e-10)


@pytest.mark.parametrize("encoding", GRIDS)
@pytest.mark.parametrize("seed", range(5))
def test_one_round_on_a_given_grid_finds_its_best_point(encoding, seed):
    X, y = three_weights(seed)
    model = regressor(encoding, False, random_state=seed, **GRIDS[encoding]).fit(X, y)
    points = np.array(list(itertools.product([0, 0.25, 0.5, 0.75], repeat=3)))
    losses = ((points @ X.T - y) ** 2).sum(axis=1)
    assert model.coef_.tolist() == points[losses.argmin()].tolist()
    assert (model.n_circuits_, model.n_qubits_) == (1, 12 if encoding == "one-hot" else 6)
    costs, probabilities = qnn.QAOA(model.grid_problem(X, y)).distribution(model.angles_)
    np.testing.assert_allclose(costs, losses)
    assert probabilities.argmax() == losses.argmin()


def test_a_grid_may_be_signed_differ_by_feature_and_exceed_the_budget():
    rng = np.random.default_rng(0)
    X, levels = rng.normal(size=(300, 11)), np.outer(np.arange(1, 12), [-1, 0.5, 2])
    truth = levels[np.arange(11), rng.integers(3, size=11)]
    y = X @ truth + 5 + 0.1 * rng.normal(size=300)
    model = regressor(levels=levels, max_qubits=12).fit(X, y)
    np.testing.assert_array_equal(model.coef_, truth)
    assert (model.n_qubits_, model.intercept_) == (12, pytest.approx(5, abs=0.05))
    refined = model.set_params(refine=True).fit(X, y)
    np.testing.assert_allclose(fitted(refined), least_squares(X, y), rtol=1e-8)


def test_weights_move_only_by_samples(monkeypatch):
    def stay(self, problems, angles, shots):
        return [np.ones((shots, problem.n_variables), dtype=int) for problem in problems]

    monkeypatch.setattr(Sampler, "_draw", stay)
    with pytest.warns(ConvergenceWarning, match="after 300 rounds"):
        model = regressor(max_iter=300).fit(*correlated(3))
    assert not model.coef_.any()
    assert not model.converged_


@pytest.mark.parametrize("max_iter", [20, 60, 150])
def test_a_flat_valley_is_not_taken_for_convergence(max_iter):
    table = powers(np.linspace(-8.8, -3.1, 40), 9, 1e4)
    with pytest.warns(ConvergenceWarning):
        model = regressor(max_iter=max_iter).fit(*table)
    assert model.score(*table) > 0.999
    assert (model.converged_, model.n_iter_) == (False, max_iter)


def test_callback_progress_and_report(capsys):
    seen, table = [], correlated(6)
    model = regressor(callback=seen.append, progress=True).fit(*table)
    assert [(step.index, step.loss) for step in seen] == list(enumerate(model.history_, 1))
    np.testing.assert_array_equal(seen[-1].params, model.coef_)
    assert (np.diff(model.history_) < 1e-12).all()
    assert "QAOARegressor" in capsys.readouterr().err
    assert (model.n_qubits_, model.n_circuits_, model.valid_share_) == (24, model.n_iter_, 1)
    assert model.n_shots_ == 32 * model.n_iter_
    stopped = regressor(callback=lambda step: step.index == 4).fit(*table)
    assert (stopped.n_iter_, stopped.converged_) == (4, False)


def test_an_interrupt_leaves_the_last_round_usable(monkeypatch):
    (X, y), draw = correlated(3), Sampler._draw
    expected = regressor(callback=lambda step: step.index == 5).fit(X, y).predict(X)

    def interrupted(self, *args):
        if self.usage.circuits == 5:
            raise KeyboardInterrupt
        return draw(self, *args)

    monkeypatch.setattr(Sampler, "_draw", interrupted)
    model = regressor()
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, y)
    np.testing.assert_array_equal(model.predict(X), expected)
    assert (model.n_circuits_, model.converged_) == (5, False)


@pytest.mark.parametrize("encoding", GRIDS)
def test_on_a_pennylane_device(encoding):
    table, device = correlated(2), qml.device("lightning.qubit", wires=list("abcdefghi"), seed=0)
    model = regressor(encoding, device=device, depth=2, tol=1e-7).fit(*table)
    np.testing.assert_allclose(fitted(model), least_squares(*table), atol=1e-6)
    assert model.n_qubits_ <= model.max_qubits_ == 9


def test_diabetes_on_a_noisy_device_takes_few_jobs_and_few_shots(monkeypatch):
    draw, deviations = Sampler._draw, []

    def recorded(self, problems, angles, shots):
        samples = draw(self, problems, angles, shots)
        for problem, levels in zip(problems, samples, strict=True):
            mean, deviation = problem.moments
            deviations.extend((problem.costs(levels) - mean) / deviation)
        return samples

    monkeypatch.setattr(Sampler, "_draw", recorded)
    X, y = load_diabetes(return_X_y=True)
    model = regressor(device="ibm:fake_fez").fit(X, y)
    assert model.score(X, y) > Ridge(0).fit(X, y).score(X, y) - 0.002
    assert model.n_iter_ <= 15
    # Uniform shots would fit too, but their mean is 0.
    assert np.mean(deviations) < -0.2
    assert model.shots_ <= 2**model.n_qubits_ / 16


def test_a_grid_on_a_noisy_device_draws_few_shots_that_beat_uniform_ones(monkeypatch):
    draw, deviations = Sampler._draw, []

    def recorded(self, problems, angles, shots):
        (problem,), (levels,) = problems, draw(self, problems, angles, shots)
        assert 8 * shots <= problem.n_states
        mean, deviation = problem.moments
        deviations.extend((problem.costs(levels) - mean) / deviation)
        return [levels]

    monkeypatch.setattr(Sampler, "_draw", recorded)
    X, weights = np.random.default_rng(0).normal(size=(60, 5)), [0.25, 0.75, 0.5, 0, 0.75]
    model = regressor(precision=[0.5, 0.25], device="ibm:fake_fez").fit(X, X @ weights)
    np.testing.assert_array_equal(model.coef_, weights)
    assert np.mean(deviations) < -0.2


def test_seeds_repeat_and_a_refit_equals_a_fresh_fit():
    first, second = correlated(4), correlated(4, 0.9)
    used = pickle.loads(pickle.dumps(regressor().fit(*first)))
    fresh, other = clone(used).fit(*second), regressor(random_state=1).fit(*second)
    np.testing.assert_array_equal(used.fit(*second).history_, fresh.history_)
    assert other.history_[:5].tolist() != fresh.history_[:5].tolist()


def test_a_model_of_the_first_format_has_fitted_every_column():
    model = qnn.load(Path(__file__).parents[1] / "storage" / "version1" / "regressor.qnn")
    assert model.support_.tolist() == [True, True]


def test_in_a_grid_search_on_a_data_frame():
    X, y = correlated(3)
    frame = pd.DataFrame(X, columns=["a", "b", "c"])
    pipeline = make_pipeline(StandardScaler().set_output(transform="pandas"), regressor())
    search = GridSearchCV(pipeline, {"qaoaregressor__alpha": [1e4, 0.0]}, cv=2).fit(frame, y)
    assert search.best_params_ == {"qaoaregressor__alpha": 0.0}
    assert search.best_estimator_[-1].feature_names_in_.tolist() == ["a", "b", "c"]


@parametrize_with_checks([qnn.QAOARegressor(), qnn.QAOARegressor(n_nonzero_coefs=2)])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"encoding": "gray"}, "encoding must be one of"),
        ({"encoding": "one-hot", "precision": [1, 2]}, "takes levels"),
        ({"levels": [0, 1], "precision": [1, 2]}, "not both"),
        ({"n_nonzero_coefs": 4}, "got 4 and n_features=3"),
        ({"n_nonzero_coefs": 0}, "n_nonzero_coefs must be an integer"),
        ({"n_nonzero_coefs": 2, "levels": [0, 1]}, "does not go with levels"),
        ({"encoding": "binary", "levels": [1, 2]}, "takes precision"),
        ({"levels": np.ones((2, 4))}, r"shape \(k,\) or \(3, k\)"),
        ({"levels": [0, np.inf]}, "infinite"),
        ({"levels": range(9), "max_qubits": 8}, "takes 9 qubits"),
        ({"levels": range(20_000)}, "limit is 256"),
        ({"max_qubits": 2}, "takes 3 qubits"),
        ({"refine": False}, "needs a grid"),
        ({"alpha": -1}, "alpha"),
        ({"tol": -1}, "tol"),
        ({"max_iter": 0}, "max_iter"),
        ({"mixer": "x"}, "mixer"),
        ({"device": "nowhere"}, "Unknown device"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        regressor(**options).fit(*correlated(3))


def test_too_many_features_are_refused():
    with pytest.raises(ValueError, match="real numbers"):
        regressor(levels=np.array([1j, 2])).fit([[0], [1]], [0, 1])
    with pytest.raises(qnn.TooLargeError, match="5,000"):
        regressor().fit(np.ones((2, 5001)), [0, 1])
