"""QAOAClustering as a scikit-learn estimator, and its refusals."""

import pickle

import networkx as nx
import numpy as np
import pytest
from joblib import parallel_config
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist
from sklearn.base import clone
from sklearn.cluster import KMeans
from sklearn.datasets import load_iris
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from qnn import QAOAClustering, TooLargeError
from qnn.storage.migrations import migrate

FRAME = load_iris(as_frame=True).data
IRIS = FRAME.to_numpy()
NOISE = np.random.default_rng(0).random((200, 5))


@parametrize_with_checks(
    [
        QAOAClustering(),
        QAOAClustering(metric="manhattan", n_init=1),
        QAOAClustering(size_min=1, size_max=75, n_init=1, patience=1),
    ]
)
def test_estimator_checks(estimator, check):
    check(estimator)


def test_pipelines_searches_and_column_names():
    pipeline = make_pipeline(StandardScaler(), QAOAClustering(random_state=0))
    grid = {"qaoaclustering__n_clusters": [1, 3]}
    folds = KFold(2, shuffle=True, random_state=0)
    search = GridSearchCV(pipeline.set_output(transform="pandas"), grid, cv=folds).fit(FRAME)
    assert search.best_params_ == {"qaoaclustering__n_clusters": 3}
    model = search.best_estimator_[-1]
    assert list(model.feature_names_in_) == list(FRAME.columns)
    with pytest.raises(ValueError, match="feature names should match"):
        model.predict(FRAME[FRAME.columns[::-1]])


@pytest.mark.parametrize("objective", ["sum", "variance"])
def test_new_points_go_alike_by_coordinates_and_by_distances(objective):
    old, new = IRIS[::2], IRIS[1::2]
    points = QAOAClustering(3, objective, random_state=0).fit(old)
    matrix = QAOAClustering(3, objective, "precomputed", random_state=0).fit(cdist(old, old))
    sums = cdist(new, old) @ np.eye(3)[points.labels_]
    expected = (sums if objective == "sum" else cdist(new, points.cluster_centers_)).argmin(axis=1)
    np.testing.assert_array_equal(points.predict(new), expected)
    renumbered = np.zeros(3, dtype=int)
    renumbered[matrix.labels_] = points.labels_
    np.testing.assert_array_equal(renumbered[matrix.predict(cdist(new, old))], expected)


def test_the_clusters_numbers_do_not_depend_on_the_order_of_the_rows():
    model = QAOAClustering(3, random_state=0)
    np.testing.assert_array_equal(model.fit_predict(IRIS[::-1])[::-1], model.fit_predict(IRIS))


def test_transform_gives_the_distances_to_the_centres_as_kmeans_does():
    model = QAOAClustering(3, random_state=0).set_output(transform="pandas")
    distances = model.fit_transform(FRAME)
    assert list(distances.columns) == ["qaoaclustering0", "qaoaclustering1", "qaoaclustering2"]
    np.testing.assert_allclose(distances, cdist(IRIS, model.cluster_centers_))
    matrix = QAOAClustering(3, "variance", "precomputed", random_state=0)
    np.testing.assert_allclose(matrix.fit_transform(cdist(IRIS, IRIS)), distances)
    graph = QAOAClustering(4, "modularity", random_state=0)
    costs = graph.fit_transform(nx.karate_club_graph())
    np.testing.assert_array_equal(costs.argmin(axis=1), graph.labels_)
    assert costs.min(axis=1).sum() == pytest.approx(graph.cost_)


@pytest.mark.parametrize("unit", [1, 0.1, 1e30])
@pytest.mark.parametrize(
    ("objective", "form", "power"),
    [
        ("variance", "points", 1),
        ("variance", "matrix", 1),
        ("sum", "points", 2),
        ("sum", "graph", 2),
        ("modularity", "graph", 0),
    ],
)
def test_a_weight_counts_as_so_many_copies(objective, form, power, unit):
    X, weights = IRIS[::5], np.arange(30) % 4
    distances = cdist(X, X)
    X = {
        "points": X,
        "matrix": distances,
        "graph": csr_array(distances if objective == "sum" else distances * np.exp(-2 * distances)),
    }[form]
    copies = np.arange(30).repeat(weights)
    model = QAOAClustering(
        3, objective, "euclidean" if form == "points" else "precomputed", None, 0
    )
    repeated = clone(model).fit(X[copies] if form == "points" else X[np.ix_(copies, copies)])
    model.fit(X, sample_weight=unit * weights)
    np.testing.assert_array_equal(model.labels_[copies], repeated.labels_)
    assert model.cost_ == pytest.approx(repeated.cost_ * unit**power)
    assert model.score(X, sample_weight=unit * weights) == pytest.approx(-model.cost_)
    np.testing.assert_array_equal(model.labels_[weights == 0], model.predict(X)[weights == 0])


def test_weights_of_any_spread_do_as_well_as_in_kmeans():
    weights = np.random.default_rng(0).lognormal(0, 5, 200)
    model = QAOAClustering(6, random_state=0).fit(NOISE, sample_weight=weights)
    peer = KMeans(6, n_init=10, random_state=0).fit(NOISE, sample_weight=weights)
    assert model.cost_ <= 1.005 * peer.inertia_
    offsets = NOISE - model.cluster_centers_[model.labels_]
    assert model.cost_ == pytest.approx(weights @ (offsets**2).sum(axis=1))


def test_seeds_repeat_whatever_the_jobs_and_spare_the_global_state():
    def outcome(seed, n_jobs=None):
        model = QAOAClustering(6, random_state=seed, n_jobs=n_jobs).fit(NOISE)
        return model.labels_.tolist(), model.history_.tolist(), model.n_circuits_

    before = pickle.dumps(np.random.get_state())  # noqa: NPY002
    with parallel_config("threading"):
        assert outcome(0) == outcome(0) == outcome(0, n_jobs=2) != outcome(1)
    assert pickle.dumps(np.random.get_state()) == before  # noqa: NPY002


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "precomputed"])
def test_a_model_of_the_first_format_predicts_as_it_did(metric):
    X = cdist(IRIS, IRIS) if metric == "precomputed" else IRIS
    model = QAOAClustering(3, metric=metric, random_state=0, max_iter=1).fit(X)
    expected = model.transform(X)
    del model.sample_weight_
    migrate("QAOAClustering", {}, vars(model), version=1)
    np.testing.assert_array_equal(model.transform(X), expected)


def test_a_refit_keeps_nothing_of_the_last_fit():
    model = QAOAClustering(3, random_state=0).fit(nx.karate_club_graph()).fit(FRAME)
    fresh = QAOAClustering(3, random_state=0).fit(FRAME)
    np.testing.assert_equal(vars(model), vars(fresh))
    assert not hasattr(model.fit(nx.path_graph(5)), "feature_names_in_")


def test_the_input_is_left_alone():
    for X, metric in (IRIS, "euclidean"), (cdist(IRIS, IRIS), "precomputed"):
        given = X.copy()
        QAOAClustering(3, "variance", metric, max_iter=1).fit(given)
        np.testing.assert_array_equal(given, X)


def test_callback_and_progress(capsys):
    steps = []
    model = QAOAClustering(6, random_state=0, callback=steps.append, progress=True).fit(NOISE)
    assert "Clustering" in capsys.readouterr().err
    assert [step.index for step in steps] == list(range(1, model.n_iter_ + 1))
    assert [step.loss for step in steps] == model.history_.tolist()
    assert (np.diff(model.history_) <= 1e-12).all()
    np.testing.assert_array_equal(steps[-1].params, model.labels_)
    assert model.set_params(callback=lambda step: step.index == 2).fit(NOISE).n_iter_ == 2
    assert model.set_params(callback=None, max_iter=1).fit(NOISE).n_iter_ == 1


def test_an_interrupted_fit_keeps_its_last_round():
    def interrupt(step):
        raise KeyboardInterrupt

    model = QAOAClustering(3, random_state=0, callback=interrupt)
    with pytest.raises(KeyboardInterrupt):
        model.fit(IRIS)
    assert model.n_iter_ == 1
    assert set(model.predict(IRIS)) == {0, 1, 2}


PRECOMPUTED = {"metric": "precomputed"}


@pytest.mark.parametrize(
    ("options", "X", "message"),
    [
        ({"n_clusters": 5}, IRIS[:4], "more clusters than points: n_clusters=5 and n_samples=4"),
        ({}, IRIS[:1], "n_samples=1"),
        ({}, [[0, 1], [np.nan, 2], [3, 4]], "NaN"),
        ({}, IRIS * 1e200, "Rescale X"),
        ({"n_clusters": 2.5}, IRIS, "n_clusters must be an integer"),
        ({"size_min": 76}, IRIS, "2 clusters of at least size_min=76 need 152 rows.*=150.* to 75"),
        ({"size_max": 74}, IRIS, "2 clusters of at most size_max=74 hold 148 rows.*=150.* to 75"),
        ({"size_min": 9, "size_max": 8}, IRIS, "at most size_max; got 9 and 8"),
        ({"size_max": 0.5}, IRIS, "size_max must be an integer"),
        ({"n_init": 0}, IRIS, "n_init must be"),
        ({"max_qubits": 1}, IRIS, "max_qubits must be an integer of at least 2"),
        ({"objective": "kmeans"}, IRIS, "objective must be one of"),
        ({"metric": "taxi"}, IRIS, "'metric' parameter"),
        ({"metric": "correlation"}, [[1, 1], [1, 2], [3, 1]], "gives nan between rows 0 and"),
        ({"objective": "modularity"}, IRIS, "X was read as points"),
        ({"objective": "sum", "edges": "similarity"}, nx.path_graph(3), "does not go with"),
        (PRECOMPUTED, IRIS, "square matrix"),
        (PRECOMPUTED, [[0, 1], [2, 0]], r"symmetric, but X\[1, 0\] is 2 and X\[0, 1\] is 1"),
        (PRECOMPUTED, [[0, -1], [-1, 0]], "Negative values"),
        (PRECOMPUTED, [[1, 0.5], [0.5, 1]], "edges='similarity'"),
        ({}, nx.DiGraph([(0, 1)]), "undirected"),
        ({}, nx.Graph(), "at least one node"),
        ({}, nx.Graph([(0, 1, {"weight": "far"})]), "must be real numbers"),
        ({}, nx.Graph([(0, 1, {"weight": np.nan})]), "NaN"),
        ({"edges": "similarity"}, nx.empty_graph(3), "one above 0"),
    ],
)
def test_bad_input_is_named(options, X, message):
    with pytest.raises(ValueError, match=message):
        QAOAClustering(**options).fit(X)


def test_too_many_rows_for_a_matrix_are_refused():
    with pytest.raises(TooLargeError, match="limit is 20,000 rows"):
        QAOAClustering(objective="sum").fit(np.zeros((20_001, 1)))


def test_predict_takes_no_graph():
    with pytest.raises(ValueError, match=r"shape \(n_new, 4\)"):
        QAOAClustering().fit(nx.path_graph(4)).predict(nx.path_graph(4))


@pytest.mark.parametrize("objective", ["sum", "variance"])
def test_a_metric_that_gives_negative_distances_is_refused(objective):
    with pytest.raises(ValueError, match="at least 0"):
        QAOAClustering(2, objective, lambda a, b: -abs(a - b).sum()).fit(np.eye(4))
