"""The answers of QAOAClustering, against brute force, k-means and networkx."""

import tracemalloc

import networkx as nx
import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn import datasets
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score, pairwise_distances
from sklearn.preprocessing import scale

from benchmarks.cluster_cases import brute_force, random_points, seven_blobs, unequal_blobs
from qnn import QAOAClustering

IRIS = datasets.load_iris().data
IRIS_COST = {"variance": 78.85144142614601, "sum": 3408.140528200208}
OBJECTIVES = pytest.mark.parametrize("objective", ["sum", "variance"])


def fit(X, k, objective="auto", seed=0, **options):
    return QAOAClustering(k, objective, random_state=seed, **options).fit(X)


def cost_of(distances, labels, objective):
    blocks = [distances[np.ix_(labels == c, labels == c)] for c in set(labels)]
    return sum((b**2).sum() / len(b) if objective == "variance" else b.sum() for b in blocks) / 2


def modularity_of(graph, labels, weight="weight"):
    groups = [{n for n, own in zip(graph, labels, strict=True) if own == c} for c in set(labels)]
    return nx.community.modularity(graph, groups, weight=weight)


@OBJECTIVES
@pytest.mark.parametrize(("n", "k"), [(12, 2), (12, 3), (10, 4), (8, 3), (6, 4), (13, 2)])
def test_small_instances_reach_the_brute_force_optimum(n, k, objective):
    for seed in range(5):
        X = random_points(n, seed)
        model, distances = fit(X, k, objective, seed), cdist(X, X)
        assert model.cost_ == pytest.approx(brute_force(distances, k, objective))
        assert model.cost_ == pytest.approx(cost_of(distances, model.labels_, objective))


@pytest.mark.parametrize(
    ("X", "k"),
    [
        (IRIS, 3),
        (scale(datasets.load_wine().data), 3),
        (seven_blobs()[0], 7),
        (datasets.load_digits().data, 10),
        (np.random.default_rng(0).standard_cauchy((500, 4)), 9),
        (datasets.make_blobs(3000, 2, centers=30, cluster_std=0.4, random_state=0)[0], 30),
    ],
    ids=["iris", "wine", "seven blobs", "digits", "heavy tails", "thirty blobs"],
)
def test_variance_is_as_low_as_that_of_kmeans(X, k):
    model = fit(X, k)
    assert model.objective_ == "variance"
    assert model.cost_ <= 1.005 * KMeans(k, n_init=10, random_state=0).fit(X).inertia_
    means = [X[model.labels_ == c].mean(axis=0) for c in range(k)]
    np.testing.assert_allclose(model.cluster_centers_, means, atol=1e-9)
    assert model.cost_ == pytest.approx(((X - model.cluster_centers_[model.labels_]) ** 2).sum())
    np.testing.assert_array_equal(model.predict(X), model.labels_)


def test_unequal_blobs_are_recovered():
    X, y = unequal_blobs(0)
    assert adjusted_rand_score(y, fit(X, 3).labels_) == 1


def test_many_rows_need_no_square_matrix_and_lose_no_rare_cluster():
    X, y = datasets.make_blobs([50_000, 20, 5], 3, cluster_std=0.05, random_state=1)
    fit(X[:3000], 3)  # Compiling allocates too.
    tracemalloc.start()
    model = fit(X, 3)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert adjusted_rand_score(y, model.labels_) == 1
    assert peak < 10 * X.nbytes


@OBJECTIVES
def test_a_large_matrix_ends_where_no_point_gains_by_moving(objective):
    X = datasets.make_blobs(2100, 2, centers=3, cluster_std=2.5, random_state=0)[0]
    distances = cdist(X, X)
    model = fit(distances, 3, objective, metric="precomputed", n_init=1, patience=1)
    assert model.cost_ == pytest.approx(cost_of(distances, model.labels_, objective))
    np.testing.assert_array_equal(model.predict(distances), model.labels_)


@OBJECTIVES
@pytest.mark.parametrize(
    ("X", "k", "factor"),
    [
        (IRIS, 3, 1),
        (IRIS * 1e-100, 3, 1e-100),
        (IRIS * 1e100, 3, 1e100),
        (IRIS + 1e8, 3, 1),
        (np.c_[IRIS, np.full(150, 1e20 / 3)], 3, 1),
        (np.c_[IRIS, IRIS], 3, 2**0.5),
        (np.r_[IRIS, [[1e12] * 4]], 4, 1),
    ],
    ids=["plain", "tiny", "huge", "offset", "constant column", "twin columns", "outlier"],
)
def test_the_answer_survives_any_scale(X, k, factor, objective):
    model = fit(X, k, objective)
    unit = factor**2 if objective == "variance" else factor
    assert model.cost_ / unit == pytest.approx(IRIS_COST[objective], rel=1e-7)
    np.testing.assert_array_equal(model.predict(X), model.labels_)
    assert model.score(X) / unit == pytest.approx(-IRIS_COST[objective], rel=1e-7)


@OBJECTIVES
@pytest.mark.parametrize(
    ("X", "k"),
    [
        (np.ones((4, 2)), 2),
        (np.ones((4, 2)), 4),
        (np.repeat([[0.1, 0.7], [0.3, 0.2], [0.9, 0.4]], 50, axis=0), 5),
        (np.array([[1.0, 2.0]]), 1),
        (random_points(20, 0), 20),
    ],
    ids=["equal points", "equal singletons", "three values", "one row", "a cluster each"],
)
def test_degenerate_data_fills_every_cluster_at_no_cost(X, k, objective):
    model = fit(X, k, objective)
    assert model.cost_ == 0
    assert sorted(set(model.labels_)) == list(range(k))
    np.testing.assert_array_equal(model.cluster_centers_[model.labels_], X)


@OBJECTIVES
@pytest.mark.parametrize(
    "metric", ["manhattan", "cosine", "seuclidean", "mahalanobis", lambda a, b: abs(a - b).max()]
)
def test_other_metrics(metric, objective):
    X = IRIS[::15]
    model, distances = fit(X, 3, objective, metric=metric), pairwise_distances(X, metric=metric)
    assert model.cost_ == pytest.approx(brute_force(distances, 3, objective))
    # Row by row, since some metrics would take their scales from the rows that they are given.
    assert sum(model.score(row[None]) for row in X) == pytest.approx(-model.cost_)


def test_metrics_with_arguments_booleans_gaps_and_constant_columns():
    X = IRIS[::15]
    model = fit(X, 3, metric="minkowski", metric_params={"p": 3})
    assert model.objective_ == "sum"
    assert model.cost_ == pytest.approx(brute_force(cdist(X, X, "minkowski", p=3), 3, "sum"))
    bits = np.random.default_rng(0).random((10, 8)) < 0.5
    least = brute_force(cdist(bits, bits, "jaccard"), 3, "sum")
    assert fit(bits, 3, metric="jaccard").cost_ == pytest.approx(least)
    gaps = fit([[0, 1], [np.nan, 1.2], [9, 8], [9.5, 8]], 2, metric="nan_euclidean")
    np.testing.assert_allclose(gaps.cluster_centers_, [[0, 1.1], [9.25, 8]])
    for metric in "seuclidean", "mahalanobis":
        padded = fit(np.c_[X, np.ones(10)], 3, metric=metric)
        assert padded.cost_ == pytest.approx(fit(X, 3, metric=metric).cost_)


def test_one_shot_of_one_variable_still_fills_every_cluster():
    # Squared city-block distances are not Euclidean, so a split of cells can cost more than none.
    X = np.random.default_rng(0).integers(0, 4, (30, 3))
    for seed in range(10):
        model = fit(X, 8, "variance", seed, metric="cityblock", max_qubits=2, shots=1, n_init=1)
        assert len(set(model.labels_)) == 8


def test_karate_club():
    graph = nx.karate_club_graph()
    plain = fit(graph, 4, edges="similarity", weight=None)
    assert -plain.cost_ == pytest.approx(modularity_of(graph, plain.labels_, None))
    assert -plain.cost_ >= 0.4197
    weighted = fit(graph, 4, "modularity")
    assert -weighted.cost_ == pytest.approx(modularity_of(graph, weighted.labels_))
    matrix = nx.to_numpy_array(graph)
    assert fit(matrix, 4, "modularity", metric="precomputed").cost_ == pytest.approx(weighted.cost_)
    np.testing.assert_array_equal(weighted.predict(matrix), weighted.labels_)
    assert weighted.score(matrix) == pytest.approx(-weighted.cost_)
    assert weighted.cluster_centers_ is None


@pytest.mark.parametrize(
    "graph",
    [
        nx.les_miserables_graph(),
        nx.planted_partition_graph(6, 100, 0.1, 0.02, seed=1),
        nx.grid_2d_graph(12, 12),
        nx.disjoint_union_all([nx.gnm_random_graph(10 + i, 8 + 9 * i, seed=i) for i in range(6)]),
        nx.MultiGraph([*nx.barbell_graph(9, 2).edges, (0, 0), (0, 1), (9, 9), (9, 10)]),
    ],
    ids=["named nodes", "planted", "grid", "disconnected", "loops and parallel edges"],
)
def test_modularity_is_as_high_as_louvains(graph):
    groups = nx.community.louvain_communities(graph, seed=0)
    model = fit(graph, len(groups), edges="similarity")
    assert -model.cost_ == pytest.approx(modularity_of(graph, model.labels_))
    assert -model.cost_ >= 0.995 * nx.community.modularity(graph, groups)


def test_modularity_uses_only_the_groups_that_help():
    assert fit(nx.karate_club_graph(), 8, "modularity", weight=None).labels_.max() == 3
    whole = fit(nx.complete_graph(30), 3, "modularity")
    assert not whole.labels_.any()
    assert whole.n_circuits_ < 100


def test_distances_on_a_graph():
    triangle = nx.Graph([(0, 1, {"weight": 8}), (1, 2, {"weight": 1}), (0, 2, {"weight": 2})])
    assert fit(triangle, 2).labels_.tolist() == [0, 1, 1]
    triangle.add_edge(0, 0, weight=5)
    assert fit(triangle, 2).cost_ == 6
    assert fit(nx.grid_2d_graph(15, 15), 2).cost_ == 0
    assert fit(nx.triangular_lattice_graph(6, 10), 3).cost_ == 0
    signed = np.triu(np.random.default_rng(0).normal(size=(12, 12)), 1)
    least = brute_force(signed + signed.T, 3, "sum")
    assert fit(nx.from_numpy_array(signed), 3).cost_ == pytest.approx(least)


def test_example(run_example):
    found = run_example("graph_clustering.py")
    assert found["model"].cost_ == found["quality"].optimum == 10
    assert found["problem"].cost(found["model"].labels_) == 10
    assert 18 / 1024 < found["tutorial"][1][1] < found["tutorial"][2][1]
