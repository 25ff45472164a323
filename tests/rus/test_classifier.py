import copy

import numpy as np
import pytest
from sklearn.datasets import load_iris, load_wine, make_circles
from sklearn.model_selection import cross_val_score
from sklearn.utils.estimator_checks import parametrize_with_checks

import qnn
from qnn import RUSClassifier

X, Y = load_iris(return_X_y=True)


@parametrize_with_checks([RUSClassifier()])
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
        {"order": 2, "shots": 1024},
        {"order": 6, "diff_method": "backprop"},
        {"hidden": ()},
        {"hidden": (4, 3)},
        {"hidden": (6, 6, 6, 6)},
        {"order": 3, "shots": 1024},
    ],
)
def test_other_settings_learn(options):
    assert RUSClassifier(random_state=0, **options).fit(X, Y).score(X, Y) > 0.93


def test_gates_give_the_same_losses():
    curves = [
        RUSClassifier(device=device, max_iter=3, random_state=0).fit(X, Y).loss_curve_
        for device in (None, "default.qubit")
    ]
    np.testing.assert_allclose(*curves, atol=1e-9)


@pytest.mark.parametrize("labels", [("cat", "dog"), (3, 7), (-1, 1)])
def test_labels_and_batches_of_one_class(labels):
    x, y = np.arange(8.0)[:, None], np.repeat(labels, 4)
    model = RUSClassifier(batch_size=1, random_state=0).fit(np.c_[x, np.ones(8)], y)
    assert (model.predict(np.c_[x, np.ones(8)]) == y).all()


def test_weights_are_given_and_read_in_the_features_units():
    model = RUSClassifier(random_state=0).fit(X, Y)
    layers = list(zip(model.coefs_, model.intercepts_, strict=True))
    net = qnn.Network(model.layers_)
    outputs = net(net.pack(layers), X)
    np.testing.assert_allclose(
        outputs / outputs.sum(1, keepdims=True), model.predict_proba(X), atol=1e-9
    )
    again = RUSClassifier(initial_weights=layers, max_iter=1, learning_rate=1e-12).fit(
        X[::2], Y[::2]
    )
    np.testing.assert_allclose(again.coefs_[0], model.coefs_[0], atol=1e-9)
    np.testing.assert_allclose(again.intercepts_[0], model.intercepts_[0], atol=1e-9)


def test_automatic_widths_follow_starting_weights():
    given = RUSClassifier(hidden=(3, 2), max_iter=1, random_state=0).fit(X, Y)
    layers = list(zip(given.coefs_, given.intercepts_, strict=True))
    assert RUSClassifier(initial_weights=layers, max_iter=1).fit(X, Y).layers_ == [4, 3, 2, 3]


def test_the_defaults_learn_or_on_ibm_with_a_narrow_layer():
    bits, labels = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 1]
    model = RUSClassifier(device="ibm:fake_manila", shots=256, random_state=0).fit(bits, labels)
    assert model.layers_ == [2, 4, 1]
    assert model.predict(bits).tolist() == labels


@pytest.mark.parametrize("options", [{}, {"shots": 200}, {"early_stopping": True}])
def test_resume_ends_where_an_unbroken_fit_does(options):
    def interrupt(step):
        if step.index == 7:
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
    model = RUSClassifier(early_stopping=True, max_iter=500, random_state=0).fit(noise, Y)
    assert model.n_iter_ == np.argmin(model.validation_curve_) + 11


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"hidden": "wide"}, "hidden must be"),
        ({"hidden": (64,)}, "too wide"),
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


@pytest.mark.parametrize("scale", [1e-170, 1e170])
def test_the_features_scale_does_not_matter(scale):
    assert RUSClassifier(random_state=0).fit(X * scale, Y).score(X * scale, Y) > 0.95
