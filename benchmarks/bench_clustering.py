"""QAOAClustering beside brute force, k-means and Louvain, and with parts of QAOA taken away.

Set QNN_HEPTA to the path of Ultsch's hepta.arff to use it in the place of a generated likeness.
"""

import os
import statistics
import time
import tracemalloc

import networkx as nx
import numpy as np
from scipy.io import arff
from scipy.spatial.distance import cdist
from sklearn import datasets
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score
from sklearn.preprocessing import scale

from benchmarks.ablation import uncoupled, uniform
from benchmarks.cluster_cases import brute_force, random_points, seven_blobs, unequal_blobs
from benchmarks.harness import Figure, race, timed
from qnn import QAOA, Problem, QAOAClustering

IRIS = datasets.load_iris().data
KARATE = nx.Graph(nx.karate_club_graph().edges)
KMEANS = "KMeans(n_init=10)"


def run(quick):
    yield from small_instances(10 if quick else 100)
    yield from known_answers(2 if quick else 20)
    yield from beside_peers(quick)
    yield from speed(quick)
    yield from contribution(3 if quick else 20, quick)
    yield from by_depth()


def hepta():
    if path := os.environ.get("QNN_HEPTA"):
        return "hepta", np.array([list(row)[:3] for row in arff.loadarff(path)[0]])
    return "seven blobs like hepta", seven_blobs()[0]


def kmeans(X, k):
    return KMeans(k, n_init=10, random_state=0).fit(X).inertia_


def fits(X, k, seeds, estimator=QAOAClustering, **options):
    return [estimator(k, random_state=seed, **options).fit(X) for seed in range(seeds)]


def share(case, hits, goal):
    return Figure(f"{case} ({len(hits)} seeds)", 100 * np.mean(hits), "%", at_least=goal)


def small_instances(seeds):
    for n, k in (12, 2), (12, 3), (10, 4):
        for objective in "sum", "variance":
            hits = []
            for seed in range(seeds):
                X = random_points(n, seed)
                cost = QAOAClustering(k, objective, random_state=seed).fit(X).cost_
                hits.append(cost <= brute_force(cdist(X, X), k, objective) * (1 + 1e-9))
            yield share(f"Optimum found: {n} points, {k} clusters, {objective}", hits, 99)


def known_answers(seeds):
    tables = [
        ("iris", IRIS, 3),
        ("scaled wine", scale(datasets.load_wine().data), 3),
        (*hepta(), 7),
        ("digits", datasets.load_digits().data, 10),
    ]
    for name, X, k in tables:
        bound = 1.005 * kmeans(X, k)
        hits = [model.cost_ <= bound for model in fits(X, k, seeds)]
        yield share(f"Within 0.5% of {KMEANS}: {name}", hits, 95)
    hits = [
        adjusted_rand_score(y, QAOAClustering(3, random_state=seed).fit_predict(X)) == 1
        for seed, (X, y) in enumerate(map(unequal_blobs, range(seeds)))
    ]
    yield share("Blobs of 200, 30 and 10 points recovered", hits, 95)
    hits = [model.cost_ <= 3408.15 for model in fits(IRIS, 3, seeds, objective="sum")]
    yield share("Sum on iris at most 3408.15", hits, 95)
    hits = [-model.cost_ >= 0.4197 for model in fits(KARATE, 4, seeds, edges="similarity")]
    yield share("Karate club at modularity 0.4197", hits, 95)


def beside_peers(quick):
    rng = np.random.default_rng(0)
    tables = [
        ("800 heavy-tailed points", rng.standard_cauchy((800, 4)), 12),
        ("1,500 uniform points", rng.random((1500, 2)), 20),
        ("1,000 points of 50-dimensional noise", rng.normal(size=(1000, 50)), 8),
        ("100 blobs", datasets.make_blobs(3000, 10, centers=100, random_state=0)[0], 100),
    ]
    for name, X, k in tables[: 1 if quick else None]:
        ratio = fits(X, k, 1)[0].cost_ / kmeans(X, k)
        yield Figure(f"Cost over that of {KMEANS}: {name}, k = {k}", ratio, at_most=1.005)
    graphs = [
        ("Les Misérables, weighted", nx.les_miserables_graph()),
        ("6 planted groups of 100", nx.planted_partition_graph(6, 100, 0.1, 0.02, seed=0)),
        ("1,000 scale-free nodes", nx.barabasi_albert_graph(1000, 3, seed=0)),
        (
            "10,000 geometric nodes",
            nx.random_geometric_graph(100 if quick else 10_000, 0.018, seed=0),
        ),
    ]
    for name, graph in graphs[: 1 if quick else None]:
        groups = nx.community.louvain_communities(graph, seed=0)
        (model,) = fits(graph, len(groups), 1, edges="similarity")
        theirs = nx.community.modularity(graph, groups)
        yield Figure(f"Modularity: {name}", -model.cost_, peer="Louvain", peer_value=theirs)


def near(ours, theirs):
    assert ours <= 1.005 * theirs


def speed(quick):
    def blobs(rows):
        return datasets.make_blobs(rows, 10, centers=10, cluster_std=4, random_state=0)[0]

    def fit(X, k):
        return timed(lambda: fits(X, k, 1)[0].cost_, budget=0.2 if quick else 1.0)

    yield Figure("Fit iris", fit(IRIS, 3).median, "s", at_most=1.0)
    cases = [("iris", IRIS, 3), ("digits", datasets.load_digits().data, 10)]
    cases += [(f"{n:,} points", blobs(n), 10) for n in (10**4, 10**5, 10**6)[: 2 if quick else 3]]
    seconds = {}
    for name, X, k in cases[2 if quick else 0 :]:
        timing = fit(X, k)
        seconds[len(X)] = timing.median
        theirs = timed(lambda X=X, k=k: kmeans(X, k), budget=0.2)
        yield race(f"Cluster {name}", timing, KMEANS, theirs, agree=near)
        default = timed(lambda X=X, k=k: KMeans(k, random_state=0).fit(X).inertia_, budget=0.2)
        yield race(f"Cluster {name}", timing, "KMeans, default", default, agree=near)
    yield Figure("Fit 100,000 points", seconds[10**5], "s", at_most=10)
    for rows in seconds.keys() & {10**5, 10**6}:
        ratio = seconds[rows] / seconds[rows // 10]
        yield Figure(f"Time for {rows:,} rows over {rows // 10:,}", ratio, "×", at_most=12)
    X = blobs(10**5)
    tracemalloc.start()
    fits(X, 10, 1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    yield Figure("Peak memory over the size of 100,000 rows", peak / X.nbytes, "×", at_most=10)
    if not quick:
        X, start = np.random.default_rng(0).normal(size=(10**5, 10)), time.perf_counter()
        fits(X, 8, 1)
        yield Figure("Fit 100,000 points of pure noise", time.perf_counter() - start, "s")


def contribution(seeds, quick):
    """The same search and shots, drawn from QAOA, uniformly, and from QAOA without couplings."""
    cases = [
        (*hepta(), 7, {}, seeds),
        ("iris, sum", IRIS, 3, {"objective": "sum"}, seeds),
        ("karate club", KARATE, 4, {"edges": "similarity"}, seeds),
        ("digits", datasets.load_digits().data, 10, {}, 3),
    ]
    baselines = {"uniform draws": uniform, "no couplings": uncoupled}
    for name, X, k, options, count in cases[: 1 if quick else None]:
        ours = fits(X, k, count, **options)
        others = {
            peer: fits(X, k, count, without(QAOAClustering), **options)
            for peer, without in baselines.items()
        }
        best = min(model.cost_ for models in (ours, *others.values()) for model in models)
        measures = [
            ("circuits", "", lambda model: model.n_circuits_),
            (
                "excess cost after one round",
                "%",
                lambda m, b=best: 100 * abs(m.history_[0] / b - 1),
            ),
            ("final excess cost", "%", lambda m, b=best: 100 * abs(m.cost_ / b - 1)),
        ]
        for label, unit, measure in measures:
            mine = round(statistics.fmean(map(measure, ours)), 6)
            for peer, models in others.items():
                theirs = round(statistics.fmean(map(measure, models)), 6)
                goal = theirs if peer == "uniform draws" and "hepta" in name else None
                yield Figure(f"{name}: {label}", mine, unit, peer, theirs, at_most=goal)


def by_depth():
    X = random_points(8, seed=0)
    cases = [
        ("10-node graph, 2 clusters", nx.gnm_random_graph(10, 30, seed=15), 2),
        ("8 points, 3 clusters", nx.from_numpy_array(cdist(X, X)), 3),
    ]
    for name, graph, k in cases:
        for depth in 1, 2, 3, 6, 10:
            qaoa = QAOA(Problem.from_graph(graph, k), depth=depth, seed=0)
            found = qaoa.evaluate(qaoa.solve().angles)
            case = f"P(optimum) at depth {depth}: {name}"
            yield Figure(case, found.p_optimum, "", "uniform draws", found.uniform_p_optimum)
