"""RUSClassifier's speed and memory, beside a scaled MLP and a usual variational classifier."""

import tracemalloc
import warnings
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pennylane as qml
from sklearn import datasets
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler

import qnn
from benchmarks import tables
from benchmarks.harness import Figure, in_turns, race

TABLES = tables.built_in()


def mlp(max_iter=1000):
    return make_pipeline(StandardScaler(), MLPClassifier(max_iter=max_iter, random_state=0))


def beside_mlp(name, budget):
    (X, y), model = TABLES[name], qnn.RUSClassifier(random_state=0)

    def agree(ours, theirs):
        np.testing.assert_array_less(0.85, np.mean(ours.predict(X) == theirs.predict(X)))

    narrow = qnn.RUSClassifier(passing="qubits", random_state=0)
    works = [partial(each.fit, X, y) for each in (model, narrow, mlp(), mlp(200))]
    wide, qubits, converged, default = in_turns(works, budget)
    yield race(f"fit {name}", wide, "MLP, max_iter=1000", converged, agree=agree)
    yield race(f"fit {name}", wide, "MLP, default 200 epochs", default, agree=agree)
    goal = None if name == "digits" else 1
    case = f"fit {name}, passing qubits"
    yield race(case, qubits, "MLP, default 200 epochs", default, goal=goal, agree=agree)


def many_features(rows, features, budget):
    X, y = datasets.make_classification(
        2 * rows, features, n_informative=30, n_redundant=features // 3, random_state=0
    )
    models = qnn.RUSClassifier(random_state=0), mlp()
    timings = in_turns([partial(each.fit, X[:rows], y[:rows]) for each in models], budget)
    ours, theirs = (100 * each.score(X[rows:], y[rows:]) for each in models)
    case, peer = f"{rows:,} rows of {features:,} features", "MLP, max_iter=1000"
    yield Figure(f"{case}, held-out accuracy", ours, "%", peer, theirs, theirs - 2.5)

    def agree(ours, theirs):
        np.testing.assert_array_less(0.75, np.mean(ours.predict(X) == theirs.predict(X)))

    yield race(f"fit {case}", timings[0], peer, timings[1], agree=agree)


def variational(X, y, layers=4, steps=150):
    """A function that trains strongly entangling layers under jax.jit, and returns a predictor."""
    classes = y.max() + 1
    wires = max(X.shape[1], classes)
    scaler, optimiser = MinMaxScaler((0, np.pi)).fit(X), optax.adam(0.1)

    @qml.qnode(qml.device("default.qubit", seed=0))
    def circuit(weights, rows):
        qml.AngleEmbedding(rows, range(X.shape[1]), rotation="Y")
        qml.StronglyEntanglingLayers(weights, range(wires))
        return [qml.expval(qml.Z(wire)) for wire in range(classes)]

    @jax.jit
    def logits(weights, rows):
        return 5 * jnp.stack(circuit(weights, rows), axis=1)

    def loss(weights):
        found = logits(weights, scaler.transform(X))
        return optax.softmax_cross_entropy_with_integer_labels(found, y).mean()

    @jax.jit
    def step(weights, state):
        updates, state = optimiser.update(jax.grad(loss)(weights), state)
        return optax.apply_updates(weights, updates), state

    def fit():
        weights = jnp.asarray(np.random.default_rng(0).normal(0, 0.3, (layers, wires, 3)))
        state = optimiser.init(weights)
        for _ in range(steps):
            weights, state = step(weights, state)
        weights.block_until_ready()
        return lambda rows: np.argmax(logits(weights, scaler.transform(rows)), axis=1)

    return fit


def beside_variational(name):
    X, X_test, y, y_test = train_test_split(*TABLES[name], test_size=0.3, random_state=0)
    models = {
        "the defaults": qnn.RUSClassifier(random_state=0),
        "passing qubits": qnn.RUSClassifier(passing="qubits", random_state=0),
    }
    works = [lambda model=model: model.fit(X, y).predict for model in models.values()]
    *timings, theirs = in_turns([*works, variational(X, y)], budget=1.0)
    peer = "entangling layers, jax.jit"
    for kind, ours in zip(models, timings, strict=True):
        accuracies = [100 * np.mean(each.answer(X_test) == y_test) for each in (ours, theirs)]
        yield Figure(f"{name}, {kind}, held-out accuracy", accuracies[0], "%", peer, accuracies[1])
        yield race(
            f"fit {name}, {kind}, 70% of rows",
            ours,
            peer,
            theirs,
            goal=2,
            agree=lambda a, b: np.testing.assert_array_less(0.75, np.mean(a(X) == b(X))),
        )


def peak_memory(rows, name, **options):
    X, y = datasets.make_classification(rows, 20, n_informative=10, random_state=0)
    tracemalloc.start()
    qnn.RUSClassifier(random_state=0, **options).fit(X, y).predict(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    case = f"Peak allocation, {name}, fit and predict {rows:,} rows"
    return Figure(case, peak / 2**20, "MiB", at_most=1024)


def run(quick):
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        for name in ["iris"] if quick else ["iris", "breast cancer", "moons", "digits"]:
            yield from beside_mlp(name, 0.05 if quick else 1.5)
        for rows in [] if quick else [300, 3000]:
            yield from many_features(rows, 1000, 1.5)
    for name in ["moons"] if quick else ["iris", "moons", "circles"]:
        yield from beside_variational(name)
    rows = 500 if quick else 100_000
    yield peak_memory(rows, "the defaults")
    yield peak_memory(rows, "16 hidden qubits", hidden=16, passing="qubits", max_iter=1)
