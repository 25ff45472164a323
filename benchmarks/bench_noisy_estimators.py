"""The QAOA estimators' defaults on a fake IBM processor: the bill, and the answers under noise.

Each answer stands beside that of the same search on uniform draws.
"""

from sklearn import datasets
from sklearn.cluster import KMeans
from sklearn.linear_model import LinearRegression
from sklearn.preprocessing import scale

import qnn
from benchmarks.ablation import uniform
from benchmarks.bench_regression import correlated
from benchmarks.cluster_cases import seven_blobs
from benchmarks.harness import Figure

DEVICE = "ibm:fake_fez"


def run(quick):
    wine = datasets.load_wine().data
    points = [
        ("iris", datasets.load_iris().data, 3),
        ("scaled wine", scale(wine), 3),
        ("seven blobs", seven_blobs()[0], 7),
        ("digits", datasets.load_digits().data, 10),
    ]
    tables = [
        ("diabetes", *datasets.load_diabetes(return_X_y=True)),
        ("wine's alcohol", wine[:, 1:], wine[:, 0]),
        ("breast cancer", *datasets.load_breast_cancer(return_X_y=True)),
        ("20 features, correlation 0.9", *correlated(500, 20, 0.9)),
    ]
    for name, X, k in points[: 1 if quick else None]:
        yield from clustering(name, X, k, 1 if quick else 10 if name == "iris" else 3)
    for name, X, y in tables[: 0 if quick else None]:
        yield from regression(name, X, y, 5 if name == "diabetes" else 1)


def bill(case, model, *data):
    plan = qnn.dry_run(model, *data)
    return Figure(f"{case}: processor time by dry_run", plan.seconds, "s", at_most=60)


def beside_uniform(case, measure, unit, both, at_most=None):
    """The worst seed's figure, for QAOA and for uniform draws."""
    ours, theirs = (max(map(measure, models)) for models in both)
    return Figure(f"{case} (seeds: {len(both[0])})", ours, unit, "uniform", theirs, at_most=at_most)


def fits(estimator, seeds, data, **options):
    return [
        [kind(device=DEVICE, random_state=seed, **options).fit(*data) for seed in range(seeds)]
        for kind in (estimator, uniform(estimator))
    ]


def clustering(name, X, k, seeds):
    case, best = f"Cluster {name}", KMeans(k, n_init=10, random_state=0).fit(X).inertia_
    yield bill(case, qnn.QAOAClustering(k, device=DEVICE, random_state=0), X)
    both = fits(qnn.QAOAClustering, seeds, (X,), n_clusters=k)
    case = f"{case}: cost above that of k-means"
    yield beside_uniform(case, lambda model: 100 * (model.cost_ / best - 1), "%", both, 1)


def regression(name, X, y, seeds):
    case, best = f"Regress {name}", LinearRegression().fit(X, y).score(X, y)
    yield bill(case, qnn.QAOARegressor(device=DEVICE, random_state=0), X, y)
    both = fits(qnn.QAOARegressor, seeds, (X, y))
    shortfall = f"{case}: R² below that of least squares"
    yield beside_uniform(shortfall, lambda model: best - model.score(X, y), "", both, 0.002)
    yield beside_uniform(f"{case}: jobs", lambda model: model.n_iter_, "", both)
