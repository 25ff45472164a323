"""How time and memory grow with ten times the input, and what a new process costs."""

import math
import os
import subprocess
import sys
import tempfile
import tracemalloc

import networkx as nx
import numpy as np
import pennylane as qml
from sklearn.datasets import make_blobs, make_classification, make_regression

import qnn
from benchmarks.harness import Figure, in_turns, timed


def gradient(sizes, **options):
    def work(rows):
        net = qnn.Network(sizes, seed=0, **options)
        params, x = net.init(0), np.random.default_rng(0).integers(0, 2, (rows, sizes[0]))
        return lambda: qml.grad(lambda p: net(p, x).sum())(params)

    return work


def prediction(rows):
    X, y = make_classification(rows, 20, n_informative=8, n_classes=3, random_state=0)
    model = qnn.RUSClassifier(max_iter=1, random_state=0).fit(X[:500], y[:500])
    return lambda: model.predict(X)


def many_features(features):
    X, y = make_classification(500, features, random_state=0)
    return lambda: qnn.RUSClassifier(max_iter=10, random_state=0).fit(X, y)


def many_clusters(clusters):
    X, _ = make_blobs(5000, 8, centers=clusters, random_state=0)
    return lambda: qnn.QAOAClustering(clusters, random_state=0).fit(X)


def many_weights(features):
    X, y = make_regression(3000, features, noise=1, random_state=0)
    return lambda: qnn.QAOARegressor(random_state=0).fit(X, y)


def superposition(rows):
    net = qnn.Network([6, 2, 1], encoding="basis", device="default.qubit")
    params, x = net.init(0), np.random.default_rng(0).integers(0, 2, (rows, 6))
    return lambda: qml.grad(lambda p: net.agreement(p, x, x[:, 0])[0])(params)


def recall(probes):
    rng = np.random.default_rng(0)
    memory = qnn.Hopfield(rng.integers(0, 2, (7, 64)))
    noisy = memory.patterns[rng.integers(7, size=probes)] ^ (rng.random((probes, 64)) < 0.2)
    return lambda: memory.recall(noisy)


def qaoa_shots(shots):
    problem = qnn.Problem.from_qubo(np.random.default_rng(0).normal(size=(14, 14)))
    return lambda: qnn.QAOA(problem, 3, shots=shots, seed=0).solve(max_steps=0)


def fit(estimator, make):
    def work(rows):
        X, y = make(rows, 12, random_state=0)
        return lambda: estimator(max_iter=3, random_state=0).fit(X, y)

    return work


def likelihood(strings):
    net = qnn.Network([6, 40])
    params, bits = net.init(0), np.random.default_rng(0).integers(0, 2, (strings, 40))
    return lambda: qml.grad(lambda p: net.log_prob(p, bits).mean())(params)


def born_samples(shots):
    net = qnn.Network([6, 9], seed=0)
    params = net.init(0)
    return lambda: net.sample(params, shots)


def light_cones(nodes):
    graph = nx.random_regular_graph(3, nodes, seed=0)
    problem = qnn.Problem.from_terms(dict.fromkeys(graph.edges, 1.0), spin=True)
    return lambda: qnn.QAOA(problem, 2).value_and_grad([[0.2, -0.5], [0.4, -0.3]])


def subset(columns):
    X, y = make_regression(400, columns, n_informative=4, noise=5, random_state=0)
    return lambda: qnn.QAOARegressor(n_nonzero_coefs=4, random_state=0).fit(X, y)


def equal_clusters(rows):
    X, _ = make_blobs(8 * (rows // 8 + 1), 6, centers=8, cluster_std=3, random_state=0)
    size = len(X) // 8
    return lambda: qnn.QAOAClustering(8, size_min=size, size_max=size, random_state=0).fit(X)


def packed(rows):
    net = qnn.Network([3, 4, 1], passing="probabilities", device="ibm:fake_fez", shots=64, seed=0)
    params, x = net.init(0), np.random.default_rng(0).normal(size=(rows, 3))
    return lambda: net(params, x)


# The work, what grows, and the usual size.
CASES = [
    ("RUSClassifier.predict", "rows", 100_000, prediction),
    ("RUSClassifier.fit, 10 epochs", "features", 200, many_features),
    ("Gradient of 8-8-8-8-2", "rows", 10_000, gradient([8, 8, 8, 8, 2])),
    ("Gradient of 8-16-1", "rows", 1000, gradient([8, 16, 1])),
    ("Gradient of 8-16-1, backprop", "rows", 1000, gradient([8, 16, 1], diff_method="backprop")),
    ("Gradient of 8-6-1, 1,024 shots", "rows", 2000, gradient([8, 6, 1], shots=1024)),
    ("Gradient of 8-6-1, order 2, 3 tries", "rows", 2000, gradient([8, 6, 1], order=2, tries=3)),
    (
        "Gradient of 8-6-1, order 8, unending tries",
        "rows",
        2000,
        gradient([8, 6, 1], order=8, tries=math.inf, diff_method="backprop"),
    ),
    (
        "Gradient of 4-3-1 as one circuit, 1,024 shots",
        "rows",
        500,
        gradient([4, 3, 1], encoding="basis", shots=1024),
    ),
    (
        "Gradient of 8-6-1 on default.qubit",
        "rows",
        2000,
        gradient([8, 6, 1], device="default.qubit"),
    ),
    (
        "Gradient of 8-6-1 on lightning.qubit",
        "rows",
        10,
        gradient([8, 6, 1], device="lightning.qubit"),
    ),
    (
        "Gradient of 2-2-1 as one circuit on default.qubit",
        "rows",
        30,
        gradient([2, 2, 1], encoding="basis", device="default.qubit"),
    ),
    ("Gradient of 6-2-1 in superposition on default.qubit", "rows", 100, superposition),
    (
        "Gradient of 20-200-200-3, passing probabilities",
        "rows",
        1000,
        gradient([20, 200, 200, 3], passing="probabilities", clip=True),
    ),
    ("RUSClassifier.fit, 3 epochs", "rows", 10_000, fit(qnn.RUSClassifier, make_classification)),
    ("RUSRegressor.fit, 3 epochs", "rows", 10_000, fit(qnn.RUSRegressor, make_regression)),
    ("Gradient of log_prob, 6-40", "strings", 1000, likelihood),
    ("Samples of 6-9", "shots", 50_000, born_samples),
    ("3-4-1 packed on fake_fez", "rows", 500, packed),
    ("QAOA gradient by light cones, depth 2", "nodes", 400, light_cones),
    ("QAOARegressor.fit, best 4", "columns", 400, subset),
    ("QAOAClustering.fit, 8 equal clusters", "rows", 2000, equal_clusters),
    ("Hopfield.recall, 64 bits", "probes", 1000, recall),
    ("QAOA sampling, 14 bits", "shots", 100_000, qaoa_shots),
    ("QAOAClustering.fit, 5,000 points", "clusters", 10, many_clusters),
    ("QAOARegressor.fit, 3,000 rows", "features", 30, many_weights),
]
COMMANDS = [
    (["--help"], 0.5),
    (["classify", "iris"], None),
    (["classify", "iris", "--device", "default.qubit"], 60),
    (["cluster", "iris", "-k", "3"], None),
    (["regress", "diabetes"], None),
]


def peak_mib(work):
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 2**20


def in_new_processes(arguments):
    with tempfile.TemporaryDirectory() as cache:
        command = [sys.executable, "-m", "qnn", *arguments]
        options = {"env": os.environ | {"NUMBA_CACHE_DIR": cache}, "capture_output": True}
        return timed(lambda: subprocess.run(command, check=True, **options))


def run(quick):
    for name, grows, size, make in CASES:
        size = max(size // 100, 4) if quick else size
        usual, large = make(size), make(10 * size)
        before, after = (each.median for each in in_turns([usual, large], 0 if quick else 0.5))
        case, peer = f"{name}, {10 * size:,} {grows}", f"{size:,} {grows}"
        yield Figure(f"{case}: time", 1e3 * after, "ms", peer, 1e3 * before, at_most=15e3 * before)
        yield Figure(f"{case}: peak allocation", peak_mib(large), "MiB", peer, peak_mib(usual))
    for arguments, limit in COMMANDS[: 1 if quick else None]:
        case, timing = f"`qnn {' '.join(arguments)}`", in_new_processes(arguments)
        yield Figure(f"{case} in a new process", timing.median, "s", at_most=limit)
        yield Figure(f"{case} with no kernels compiled yet", timing.first_call, "s")
