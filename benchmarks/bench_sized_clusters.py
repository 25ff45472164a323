"""`QAOAClustering` with bounds on the sizes, beside brute force, k-means-constrained and chance."""

from importlib.util import find_spec

import numpy as np
from scipy.spatial.distance import cdist
from sklearn import datasets
from sklearn.preprocessing import scale

from benchmarks.ablation import uniform
from benchmarks.cluster_cases import bounded_blobs, brute_force, random_points
from benchmarks.harness import Figure, once, race, timed
from qnn import QAOAClustering

UNIFORM = uniform(QAOAClustering)
PEER = "k-means-constrained"


def run(quick):
    yield from beside_brute_force(1 if quick else 15)
    yield from beside_peer(quick)
    if not quick and find_spec("k_means_constrained"):
        yield worst_on_uneven_blobs(range(24, 32))
        yield from speed()


def fit(X, k, least, most, kind=QAOAClustering, seed=0, **options):
    return kind(k, size_min=least, size_max=most, random_state=seed, **options).fit(X)


def peer_cost(X, k, least, most, **options):
    from k_means_constrained import KMeansConstrained

    return KMeansConstrained(k, least, most, random_state=0, **options).fit(X).inertia_


def beside_brute_force(seeds):
    for k, least, most in (2, 6, 6), (3, 4, 4), (3, 3, 5):
        hits = {QAOAClustering: [], UNIFORM: []}
        for seed, objective in ((s, o) for s in range(seeds) for o in ("sum", "variance")):
            X = random_points(12, seed)
            best = brute_force(cdist(X, X), k, objective, range(least, most + 1)) * (1 + 1e-9)
            for kind, found in hits.items():
                found.append(fit(X, k, least, most, kind, seed, objective=objective).cost_ <= best)
        ours, theirs = (100 * np.mean(found) for found in hits.values())
        case = f"Optimum found: 12 points, {k} clusters of {least} to {most} ({2 * seeds} fits)"
        yield Figure(case, ours, "%", "uniform shots", theirs, at_least=100)


def beside_peer(quick):
    uneven = datasets.make_blobs([400, 150, 50, 300, 100], random_state=0)[0]
    cases = [
        ("iris", datasets.load_iris().data, 3, 50, 50),
        ("scaled wine", scale(datasets.load_wine().data), 3, 59, 60),
        ("digits", datasets.load_digits().data, 10, 179, 180),
        ("uneven blobs", uneven, 5, 200, 200),
        ("uneven blobs", uneven, 5, 120, 260),
        ("uniform points", np.random.default_rng(0).random((1200, 2)), 20, 60, 60),
    ]
    for name, X, *sizes in cases[: 1 if quick else None]:
        case = "{}, {} clusters of {} to {}".format(name, *sizes)
        ours, blind = fit(X, *sizes), fit(X, *sizes, UNIFORM)
        goal = 1.005 * 81.2778 if name == "iris" else None
        yield Figure(f"{case}: cost", ours.cost_, "", "uniform shots", blind.cost_, at_most=goal)
        yield Figure(f"{case}: circuits", ours.n_circuits_, "", "uniform shots", blind.n_circuits_)
        if find_spec("k_means_constrained"):
            ratio = ours.cost_ / peer_cost(X, *sizes)
            yield Figure(f"{case}: cost over that of {PEER}", ratio, at_most=1.005)


def worst_on_uneven_blobs(seeds):
    cases = [(case, peer_cost(*case)) for case in map(bounded_blobs, seeds)]
    ours, theirs = (
        max(fit(*case, kind).cost_ / cost for case, cost in cases)
        for kind in (QAOAClustering, UNIFORM)
    )
    case = f"Worst of {len(cases)} sets of very uneven blobs: cost over that of {PEER}"
    return Figure(case, ours, "", "uniform shots", theirs, at_most=1.005)


def near(ours, theirs):
    assert ours <= 1.005 * theirs


def speed():
    tables = {
        "10,000 points in 10 dimensions": datasets.make_blobs(
            10_000, 10, centers=10, cluster_std=4, random_state=0
        )[0],
        "10,000 points in a plane": datasets.make_blobs(10_000, centers=10, random_state=0)[0],
        "digits": datasets.load_digits().data[:1790],
    }
    for name, X in tables.items():
        sizes = 10, len(X) // 10, len(X) // 10
        case, goal = f"10 equal clusters: {name}", 4 if len(X) == 10_000 else None
        ours = timed(lambda X=X, sizes=sizes: fit(X, *sizes).cost_)
        theirs = once(lambda X=X, sizes=sizes: peer_cost(X, *sizes))
        yield race(case, ours, PEER, theirs, goal=goal, agree=near)
        theirs = once(lambda X=X, sizes=sizes: peer_cost(X, *sizes, n_init=1))
        yield race(case, ours, f"{PEER}, one start", theirs, agree=near)
