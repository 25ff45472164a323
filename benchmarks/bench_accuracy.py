"""The RUS estimators' defaults beside scaled MLPs, and beside published quantum classifiers.

benchmarks/tables.py says how to name the folders of the public tables. Without them, only the
tables that scikit-learn has or that are generated here are run.
"""

import warnings

import numpy as np
from sklearn.compose import TransformedTargetRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import KFold, StratifiedKFold, cross_val_score, cross_validate
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import qnn
from benchmarks import tables
from benchmarks.harness import Figure

PEER = "scaled MLP, max_iter=1000"


def scores(model, X, y):
    """Three-fold accuracy in percent, log-loss, and the seconds that the fits took."""
    folds = StratifiedKFold(3, shuffle=True, random_state=0)
    found = cross_validate(model, X, y, cv=folds, scoring=["accuracy", "neg_log_loss"])
    accuracy, loss = found["test_accuracy"].mean(), -found["test_neg_log_loss"].mean()
    return 100 * accuracy, loss, found["fit_time"].sum()


def classification(group, sets, with_goals):
    ours = qnn.RUSClassifier(random_state=0)
    theirs = make_pipeline(StandardScaler(), MLPClassifier(max_iter=1000, random_state=0))
    rows = []
    for name, data in sets.items():
        rows.append([scores(model, *data) for model in (ours, theirs)])
        (accuracy, *_), (peer, *_) = rows[-1]
        yield Figure(f"{name}, accuracy", accuracy, "%", PEER, peer, peer - 2.5)
    (accuracy, loss, _), (peer, peer_loss, _) = np.mean(rows, axis=0)
    seconds, peer_seconds = np.sum(rows, axis=0)[:, 2]
    goals = (peer + 1.5, peer_loss, peer_seconds / 3) if with_goals else (None,) * 3
    case = f"{len(sets)} {group}"
    yield Figure(f"{case}: mean accuracy", accuracy, "%", PEER, peer, at_least=goals[0])
    yield Figure(f"{case}: mean log-loss", loss, "", PEER, peer_loss, at_most=goals[1])
    yield Figure(f"{case}: time of all fits", seconds, "s", PEER, peer_seconds, at_most=goals[2])


def regression(name, X, y):
    mlp = make_pipeline(StandardScaler(), MLPRegressor(max_iter=1000, random_state=0))
    models = (
        qnn.RUSRegressor(random_state=0),
        TransformedTargetRegressor(mlp, transformer=StandardScaler()),
    )
    folds = KFold(3, shuffle=True, random_state=0)
    ours, theirs = (cross_val_score(model, X, y, cv=folds).mean() for model in models)
    return Figure(f"{name}, R²", ours, "", PEER, theirs, theirs - 0.02)


def published(root):
    model, means = qnn.RUSClassifier(random_state=0), []
    peer = "best quantum model, grid-searched (Bowles, Ahmed and Schuld)"
    for name, (_, best) in tables.FAMILIES.items():
        accuracies = [
            model.fit(train[:, :-1], train[:, -1]).score(test[:, :-1], test[:, -1])
            for train, test in tables.family(root, name)
        ]
        means.append((np.mean(accuracies), best))
        yield Figure(f"qml-benchmarks, {name}", means[-1][0], "", peer, best)
    mean, best = np.mean(means, axis=0)
    case = "qml-benchmarks, mean of six families"
    yield Figure(case, mean, "", peer, best, at_least=0.885)
    yield Figure(case, mean, "", "best classical models", tables.BEST_CLASSICAL_MEAN)


def run(quick):
    sets, targets = tables.built_in(), tables.regression()
    public = None if quick else tables.folder("QNN_TABLES")
    if quick:
        sets, targets = {"iris": sets["iris"]}, {"sine": targets["sine"]}
    if public:
        sets |= {name: tables.public_table(public, name) for name in tables.TUNED_ON}
    # Compile first, which is paid once.
    qnn.RUSClassifier(max_iter=1).fit(*sets["iris"])
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        yield from classification("tables used in tuning", sets, with_goals=bool(public))
        if public:
            sets = {name: tables.public_table(public, name) for name in tables.NOT_TUNED_ON}
            yield from classification("other tables", sets, with_goals=True)
        yield from (regression(name, *data) for name, data in targets.items())
    if not quick and (root := tables.folder("QNN_QML_BENCHMARKS")):
        yield from published(root)
