import copy
from pathlib import Path

import numpy as np
import pytest
from sklearn.datasets import (
    load_breast_cancer,
    load_iris,
    load_wine,
    make_circles,
)
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import cross_val_score
from sklearn.preprocessing import scale
from sklearn.utils.estimator_checks import parametrize_with_checks

import qnn
from qnn import RUSClassifier
from tests.storage import test_version1

X, Y = load_iris(return_X_y=True)
PASSINGS = ["probabilities", "qubits"]


@parametrize_with_checks([RUSClassifier(hidden=32, max_iter=300)])
def test_scikit_learn_contract(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "data",
    [(X, Y), load_wine(return_X_y=True), make_circles(300, noise=0.08, factor=0.5, random_state=0)],
)
def test_learns_from_raw_features(data):
    assert cross_val_score(RUSClassifier(random_state=0), *data).mean() > 0.95


@pytest.mark.parametrize(
    "options",
    [
        {"order": 2, "shots": 1024, "hidden": 16, "max_iter": 40},
        {"order": 2, "shots": 1024, "passing": "qubits"},
        {"order": 6, "diff_method": "backprop"},
        {"hidden": ()},
        {"hidden": (4, 3)},
        {"hidden": (4, 3), "passing": "qubits"},
        {"hidden": (6, 6, 6, 6), "passing": "qubits"},
        {"hidden": (32, 32, 32, 32)},
        {"order": 3, "shots": 1024, "hidden": 16, "max_iter": 40},
    ],
)
def test_other_settings_learn(options):
    assert RUSClassifier(random_state=0, **options).fit(X, Y).score(X, Y) > 0.93


@pytest.mark.parametrize("method", ["parameter-shift", "backprop"])
@pytest.mark.parametrize("passing", PASSINGS)
def test_gates_give_the_same_losses(passing, method):
    options = {"passing": passing, "diff_method": method, "max_iter": 3, "random_state": 0}
    curves = [
        RUSClassifier(device=device, **options).fit(X, Y).loss_curve_
        for device in (None, "default.qubit")
    ]
    np.testing.assert_allclose(*curves, atol=1e-9)


@pytest.mark.parametrize("labels", [("cat", "dog"), (3, 7), (-1, 1)])
def test_labels_and_batches_of_one_class(labels):
    x, y = np.arange(8.0)[:, None], np.repeat(labels, 4)
    model = RUSClassifier(batch_size=1, random_state=0).fit(np.c_[x, np.ones(8)], y)
    assert (model.predict(np.c_[x, np.ones(8)]) == y).all()


@pytest.mark.parametrize("passing", PASSINGS)
def test_weights_are_given_and_read_in_the_features_units(passing):
    model = RUSClassifier(passing=passing, random_state=0).fit(X, Y)
    layers = list(zip(model.coefs_, model.intercepts_, strict=True))
    net = qnn.Network(model.layers_, passing=passing, clip=True)
    outputs = net(net.pack(layers), X)
    np.testing.assert_allclose(model.network_(model.params_, X), outputs, atol=1e-12)
    outputs = np.maximum(outputs, 1e-4)
    np.testing.assert_allclose(
        outputs / outputs.sum(1, keepdims=True), model.predict_proba(X), atol=1e-9
    )
    again = RUSClassifier(
        passing=passing, initial_weights=layers, max_iter=1, learning_rate=1e-12
    ).fit(X[::2], Y[::2])
    np.testing.assert_allclose(again.coefs_[0], model.coefs_[0], atol=1e-9)
    np.testing.assert_allclose(again.intercepts_[0], model.intercepts_[0], atol=1e-9)


def test_automatic_widths_follow_starting_weights():
    given = RUSClassifier(hidden=(3, 2), max_iter=1, random_state=0).fit(X, Y)
    layers = list(zip(given.coefs_, given.intercepts_, strict=True))
    assert RUSClassifier(initial_weights=layers, max_iter=1).fit(X, Y).layers_ == [4, 3, 2, 3]


def test_the_defaults_learn_or_on_ibm_with_a_narrow_layer():
    bits, labels = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 1]
    model = RUSClassifier(device="ibm:fake_fez", random_state=0).fit(bits, labels)
    assert model.layers_ == [2, 16, 1]
    assert model.predict(bits).tolist() == labels


@pytest.mark.parametrize(
    ("options", "last"),
    [
        ({"passing": "qubits"}, 7),
        ({"shots": 200}, 7),
        ({"early_stopping": True}, 7),
        # Before, at and after each measurement of overfitting.
        *(({"max_iter": 40, "hidden": 24}, last) for last in (35, 36, 40, 54, 55)),
    ],
)
def test_resume_ends_where_an_unbroken_fit_does(options, last):
    def interrupt(step):
        if step.index == last:
            raise KeyboardInterrupt

    options = {"max_iter": 6, "batch_size": 50, "random_state": 0, **options}
    model = RUSClassifier(callback=interrupt, **options)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, Y)
    with pytest.raises(ValueError, match="rows that fit was given"):
        model.resume(X[1:], Y[1:])
    unbroken = RUSClassifier(**options).fit(X, Y)
    assert (model.resume(X, Y).params_ == unbroken.params_).all()
    assert model.loss_curve_ == unbroken.loss_curve_


def test_callback_progress_and_warm_start(capsys):
    steps = []
    model = RUSClassifier(
        max_iter=4, batch_size=50, callback=steps.append, progress=True, random_state=0
    )
    model.fit(X, Y)
    assert [step.index for step in steps] == list(range(1, 13))
    assert "training" in capsys.readouterr().err
    model.set_params(warm_start=True, device="default.qubit", callback=lambda step: step.index == 3)
    model.fit(X, Y)
    assert model.n_steps_ == 3 and len(model.loss_curve_) == 5
    assert model.loss_curve_[-1] < 0.8 * model.loss_curve_[0]


def test_regularisation_and_early_stopping():
    sizes = [
        np.abs(RUSClassifier(alpha=a, random_state=0).fit(X, Y).coefs_[0]).sum() for a in (0, 10)
    ]
    assert sizes[1] < sizes[0] / 2
    noise = np.random.default_rng(0).normal(size=(150, 20))
    model = RUSClassifier(early_stopping=True, tol=0, max_iter=500, random_state=0).fit(noise, Y)
    assert model.n_iter_ == np.argmin(model.validation_curve_) + 11


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"hidden": "wide"}, "hidden must be"),
        ({"hidden": (64,), "passing": "qubits"}, "too wide"),
        ({"passing": "bits"}, "passing must be"),
        ({"passing": "probabilities", "coherent": True}, "needs passing='qubits'"),
        ({"dropout": 1}, "dropout must be below 1"),
        ({"dropout": 0.1, "passing": "qubits"}, "dropout needs"),
        ({"class_weight": {0: -1}}, "class_weight must be"),
        ({"warm_start": True}, "expecting 4 features"),
        ({"order": 5}, "order at most 4"),
        ({"encoding": "basis"}, "must be bits"),
        ({"learning_rate": 0}, "learning_rate must be"),
        ({"batch_size": 0}, "batch_size"),
        ({"initial_weights": [([[1.0]], [0.0])]}, "shapes"),
        ({"early_stopping": True, "validation_fraction": 0.001}, "holds out none"),
    ],
)
def test_bad_options_leave_a_fitted_model_whole(options, message):
    model = RUSClassifier(max_iter=1).fit(X, Y)
    before = copy.deepcopy(model)
    with pytest.raises(ValueError, match=message):
        model.set_params(**options).fit(X[:, :2], Y)
    assert (model.params_ == before.params_).all() and model.n_features_in_ == 4


@pytest.mark.parametrize("order", [1, 2])
def test_a_model_trained_exactly_survives_shots(order):
    model = RUSClassifier(order=order, random_state=0).fit(X, Y)
    assert model.set_params(shots=1024).score(X, Y) > 0.95


def test_bits_with_shots_work_by_default():
    x, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
    assert RUSClassifier(encoding="basis", shots=1024, random_state=0).fit(x, y).score(x, y) == 1


def test_far_values_do_not_wrap_round():
    x = np.linspace(-1, 1, 40)[:, None]
    far = np.linspace(1, 100, 200)[:, None]
    model = RUSClassifier(hidden=(), random_state=0).fit(x, x[:, 0] > 0)
    assert model.predict(far).all() and not model.predict(-far).any()
    assert not model.set_params(clip=False).predict(far).all()


@pytest.mark.parametrize("unit", [1e-170, 1e170])
def test_the_features_scale_does_not_matter(unit):
    assert RUSClassifier(random_state=0).fit(X * unit, Y).score(X * unit, Y) > 0.95


@pytest.mark.parametrize("passing", PASSINGS)
def test_the_plainest_rows_keep_their_class(passing):
    model = RUSClassifier(passing=passing, random_state=0)
    x, benign = load_breast_cancer(return_X_y=True)
    order = LogisticRegression().fit(scale(x), benign).decision_function(scale(x)).argsort()
    assert not model.fit(x[order[10:]], benign[order[10:]]).predict(x[order[:10]]).any()

    y = np.arange(400) % 2
    x = np.random.default_rng(0).normal(size=(400, 30)) + 0.7 * (2 * y[:, None] - 1)
    far = np.outer([2, 2.5, 10, 1e6], np.ones(30))
    assert model.fit(x, y).predict_proba(far)[:, 1].min() > 0.95
    assert model.predict_proba(-far)[:, 0].min() > 0.95


@pytest.mark.parametrize("passing", PASSINGS)
def test_far_rows_keep_one_of_several_classes(passing):
    y, directions = np.arange(500) % 5, np.eye(5) - 0.2
    x = np.random.default_rng(0).normal(size=(500, 5)) + 4 * directions[y]
    model = RUSClassifier(passing=passing, random_state=0).fit(x, y)
    for distance in (8, 20, 1000):
        assert model.predict(distance * directions).tolist() == list(range(5))


def test_no_hidden_state_turns_a_later_qubit_round():
    model = RUSClassifier((5, 4), passing="qubits", alpha=0, random_state=0).fit(X, Y)
    for weights, bias in zip(model.coefs_[1:], model.intercepts_[1:], strict=True):
        assert (bias + np.minimum(weights, 0).sum(0)).min() > -np.pi / 4
        assert (bias + np.maximum(weights, 0).sum(0)).max() < 3 * np.pi / 4


@pytest.mark.parametrize("passing", PASSINGS)
def test_a_class_in_a_features_tail(passing):
    x = np.random.default_rng(0).lognormal(size=(4000, 1))
    y = x[:, 0] > np.quantile(x, 0.995)
    found = RUSClassifier(passing=passing, random_state=0).fit(x, y).predict(x)
    assert found[y].mean() >= 0.9 and found[~y].mean() < 0.002


def test_one_rule_suits_a_checkerboard_and_a_noisy_table():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 4, (2000, 2))
    y = x.astype(int).sum(1) % 2
    assert RUSClassifier(random_state=0).fit(x[:700], y[:700]).score(x[700:], y[700:]) > 0.9

    x = rng.normal(size=(2000, 20))
    chance = 1 / (1 + np.exp(-x[:, :4].sum(1) / 2))
    y = rng.random(2000) < chance
    found = RUSClassifier(random_state=0).fit(x[:500], y[:500]).predict_proba(x[500:])
    assert log_loss(y[500:], found) < log_loss(y[500:], chance[500:]) + 0.08


def test_features_that_act_alone_are_learnt_from_few_rows():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2200, 12))
    y = np.abs(x[:, :3]).sum(1) > 2.3
    assert RUSClassifier(random_state=0).fit(x[:200], y[:200]).score(x[200:], y[200:]) > 0.8


def test_many_features_take_few_steps_and_still_learn():
    y = np.arange(600) % 2
    x = np.random.default_rng(0).normal(size=(600, 1000)) + 0.2 * y[:, None]
    model = RUSClassifier(random_state=0).fit(x[:200], y[:200])
    assert model.n_steps_ < 150 and model.score(x[200:], y[200:]) > 0.95


@pytest.mark.parametrize("passing", PASSINGS)
def test_a_feature_that_was_constant_changes_no_prediction(passing):
    model = RUSClassifier(passing=passing, random_state=0).fit(np.c_[X, np.full(150, 7.0)], Y)
    found = [model.predict_proba(np.c_[X, np.full(150, value)]) for value in (7, -1e9)]
    np.testing.assert_array_equal(*found)
    # These differ only by rounding.
    model.fit(np.c_[X, np.tile([0.3, 0.1 + 0.2], 75)], Y)
    assert model.score(np.c_[X, np.full(150, 0.31)], Y) > 0.95


def test_the_loss_curve_is_the_training_rows_loss():
    x, y = load_breast_cancer(return_X_y=True)
    x, y, expected = x[:120], y[:120], []
    model = RUSClassifier(dropout=0, alpha=30, max_iter=100, random_state=0)
    model.callback = lambda step: expected.append(log_loss(y, step.model.predict_proba(x)))
    # A step measures the weights that the step before left.
    np.testing.assert_allclose(model.fit(x, y).loss_curve_[1:], expected[:-1], atol=2e-3)
    assert model.regularised_from_ == 30


def test_auto_passes_qubits_only_for_one_circuit():
    bits, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
    for options, passing in [
        ({}, "probabilities"),
        ({"encoding": "basis"}, "qubits"),
        ({"coherent": True}, "qubits"),
        ({"encoding": "basis", "passing": "probabilities"}, "probabilities"),
    ]:
        model = RUSClassifier(random_state=0, **options).fit(bits, y)
        assert model.network_.passing == passing and model.predict(bits).tolist() == y


def test_class_weight_is_a_weight_for_each_row():
    x, y = X[40:], np.array(["a", "b", "c"])[Y[40:]]
    factors = {"a": 110 / 30, "b": 110 / 150, "c": 110 / 150}
    balanced, given, plain = (
        RUSClassifier(class_weight=each, max_iter=20, random_state=0).fit(x, y).params_
        for each in ("balanced", factors, None)
    )
    np.testing.assert_allclose(balanced, given, atol=1e-8)
    assert np.abs(balanced - plain).max() > 1e-3
    model = RUSClassifier(class_weight={"b": 0}, random_state=0).fit(x, y)
    assert set(model.predict(x)) == {"a", "c"}


@pytest.mark.parametrize("passing", PASSINGS)
def test_multilabel_targets(passing, tmp_path):
    x = np.random.default_rng(0).normal(size=(600, 3))
    y = np.c_[x[:, 0] > 0, x[:, 1] > 0.5, x[:, 0] + x[:, 2] > 0]
    qnn.save(RUSClassifier(passing=passing, random_state=0).fit(x[:400], y[:400]), tmp_path / "m")
    model = qnn.load(tmp_path / "m")
    assert model.predict(x).dtype == bool and model.predict_proba(x).shape == (600, 3)
    assert model.score(x[400:], y[400:]) > 0.9
    with pytest.raises(ValueError, match="as before"):
        model.partial_fit(x, y[:, 0])


@pytest.mark.parametrize(("rows", "passes"), [(1, 3), (25, 15)])
def test_partial_fit_learns_from_a_stream(rows, passes, tmp_path):
    x, y = load_wine(return_X_y=True)
    model, order = RUSClassifier(random_state=0), np.random.default_rng(0).permutation(len(x))
    with pytest.raises(ValueError, match="classes must be passed"):
        model.partial_fit(x, y)
    for part in np.array_split(order, len(x) // rows) * passes:
        model.partial_fit(x[part], y[part], classes=[0, 1, 2])
    assert model.score(x, y) > 0.95
    qnn.save(model, tmp_path / "m")
    loaded = qnn.load(tmp_path / "m")
    assert (loaded.partial_fit(x, y).params_ == model.partial_fit(x, y).params_).all()


def test_class_weight_counts_in_a_stream_of_single_rows():
    model = RUSClassifier(hidden=(), class_weight={0: 1, 1: 9}, random_state=0)
    for label in [0, 1] * 150:
        model.partial_fit([[0.0]], [label], classes=[0, 1])
    assert model.predict_proba([[0.0]])[0, 1] == pytest.approx(0.9, abs=0.05)


def test_partial_fit_goes_on_from_fit():
    model = RUSClassifier(random_state=0).fit(X, Y)
    for _ in range(3):
        assert model.partial_fit(X[::3], Y[::3]).score(X, Y) > 0.93
    with pytest.raises(ValueError, match="not built for"):
        model.partial_fit(X, Y + 1)


def test_a_classifier_of_the_first_release_predicts_and_resumes_as_it_did():
    folder = Path(__file__).parents[1] / "storage" / "version1"
    model = qnn.load(folder / "classifier.qnn")
    rows = np.random.default_rng(0).normal(0, 10, (50, 2))
    # It clipped features, and passed qubits between periodic neurons.
    net = qnn.Network([2, 2, 1])
    expected = net(model.params_, np.clip(rows, *model.bounds_))
    np.testing.assert_allclose(model.predict_proba(rows)[:, 1:], expected, atol=1e-12)
    resumed = qnn.load(folder / "checkpoint.qnn").resume(test_version1.X, test_version1.CLASSES)
    np.testing.assert_allclose(resumed.params_, model.params_, atol=1e-9)


def test_on_ibm_a_long_table_costs_no_more_steps():
    x = np.random.default_rng(0).normal(size=(20_000, 2))
    model = RUSClassifier(device="ibm:fake_fez", random_state=0).fit(x, x[:, 0] > x[:, 1])
    assert model.n_steps_ == 24 and model.score(x[:200], x[:200, 0] > x[:200, 1]) > 0.93
