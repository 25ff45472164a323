import numpy as np
import pennylane as qml
import pytest
from sklearn.datasets import load_diabetes, make_friedman1, make_friedman3
from sklearn.linear_model import LinearRegression
from sklearn.utils.estimator_checks import parametrize_with_checks

import qnn
from qnn.rus.regressor import RUSRegressor

X = np.random.default_rng(0).uniform(-3, 3, (400, 2))
Y = np.c_[1e6 + 1e3 * np.sin(X[:, 0]), 1e-6 * X[:, 0] * X[:, 1]]


@parametrize_with_checks([RUSRegressor(hidden=32, max_iter=100)])
def test_scikit_learn_contract(estimator, check):
    check(estimator)


@pytest.mark.parametrize("make", [make_friedman1, make_friedman3])
def test_learns_curved_functions(make):
    x, y = make(800, random_state=0)
    assert RUSRegressor(random_state=0).fit(x[:500], y[:500]).score(x[500:], y[500:]) > 0.95


def test_a_noisy_table_is_fitted_about_as_well_as_by_a_line():
    x, y = load_diabetes(return_X_y=True)
    ours, line = (
        model.fit(x[:300], y[:300]).score(x[300:], y[300:])
        for model in (RUSRegressor(random_state=0), LinearRegression())
    )
    assert ours > line - 0.05


def test_several_targets_of_any_size_save_and_load(tmp_path):
    qnn.save(model := RUSRegressor(random_state=0).fit(X[:300], Y[:300]), tmp_path / "m")
    assert model.score(X[300:], Y[300:]) > 0.98
    assert (qnn.load(tmp_path / "m").predict(X) == model.predict(X)).all()
    outputs = model.network_(model.params_, X)
    expected = model.target_mean_ + model.target_scale_ * model.span_ * (outputs - 0.5)
    np.testing.assert_allclose(model.predict(X), expected, rtol=1e-6)


@pytest.mark.parametrize(
    "options",
    [
        {"hidden": ()},
        {"passing": "qubits"},
        {"order": 3},
        {"hidden": 16, "shots": 4096, "max_iter": 30},
    ],
)
def test_other_settings_learn(options):
    y = X @ [1.0, -2.0]
    assert RUSRegressor(random_state=0, **options).fit(X, y).score(X, y) > 0.95


def test_gates_give_the_same_losses():
    curves = [
        RUSRegressor(8, device=device, max_iter=2, random_state=0).fit(X, Y).loss_curve_
        for device in (None, "default.qubit")
    ]
    np.testing.assert_allclose(*curves, atol=1e-9)


def test_a_constant_target_and_a_long_tail():
    np.testing.assert_allclose(RUSRegressor(max_iter=2).fit(X, np.full(400, 0.1)).predict(X), 0.1)
    y = np.exp(2 * X[:, 0])
    assert RUSRegressor(random_state=0).fit(X, y).score(X, y) > 0.98


def test_partial_fit_follows_targets_out_of_their_first_range():
    model, y = RUSRegressor(random_state=0), np.exp(X[:, 0])
    low = X[:, 0] < 0.5
    model.partial_fit(X[low], y[low])
    for _ in range(150):
        model.partial_fit(X, y)
    assert model.score(X, y) > 0.95


def test_the_defaults_on_ibm_learn_within_the_cap():
    device, y = qnn.IBMDevice("ibm:fake_fez"), X @ [1.0, -2.0]
    with qml.Tracker(device) as tracker:
        model = RUSRegressor(device=device, random_state=0).fit(X[:300], y[:300])
    assert tracker.totals["seconds"] < 200 and model.score(X[300:], y[300:]) > 0.85
