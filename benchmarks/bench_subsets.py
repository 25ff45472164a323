"""`QAOARegressor(n_nonzero_coefs=k)` beside exhaustive search, abess, greedy methods and chance."""

from importlib.util import find_spec

import numpy as np
from sklearn.linear_model import OrthogonalMatchingPursuit
from sklearn.preprocessing import scale

from benchmarks.ablation import uniform
from benchmarks.harness import Figure, race, timed
from benchmarks.subset_cases import (
    exhaustive,
    forward_selection,
    hard_tables,
    residual,
    sparse_table,
)
from qnn import QAOARegressor

UNIFORM = uniform(QAOARegressor)
EARLY_ROUNDS = 5


def run(quick):
    yield from beside_exhaustive_search(4 if quick else 100)
    yield from beside_peers(quick)
    yield from speed(quick)


def fit(X, y, k, kind=QAOARegressor, seed=0):
    return kind(n_nonzero_coefs=k, random_state=seed).fit(X, y)


def abess(X, y, k, thorough=False):
    """Its columns by default, or along the whole path of sizes with every exchange allowed."""
    from abess import LinearRegression

    model = LinearRegression(support_size=[k])
    if thorough:
        path = range(1, k + 1)
        model.set_params(support_size=path, exchange_num=k, max_iter=100, ic_coef=1e-9)
        model.set_params(important_search=0)
    return np.flatnonzero(model.fit(X, y).coef_)


def beside_exhaustive_search(seeds):
    hits = {QAOARegressor: [], UNIFORM: []}
    for seed in range(seeds):
        columns, k = 20 + seed % 6, 4 + seed // 6 % 3
        X, y = sparse_table(60, columns, 12, 0.9, seed)
        best = exhaustive(X, y, k) * (1 + 1e-9)
        for kind, found in hits.items():
            found.append(residual(X, y, fit(X, y, k, kind, seed).support_) <= best)
    ours, theirs = (100 * np.mean(found) for found in hits.values())
    case = f"Exhaustive optimum found, 20 to 25 correlated columns ({seeds} seeds)"
    yield Figure(case, ours, "%", "uniform shots", theirs, at_least=95)


def beside_peers(quick):
    over_abess = []
    for name, X, y, k in hard_tables():
        model, blind = fit(X, y, k), fit(X, y, k, UNIFORM)
        ours, case = residual(X, y, model.support_), f"{name}, k = {k}"
        pursuit = OrthogonalMatchingPursuit(n_nonzero_coefs=k).fit(scale(X), y)
        peers = {
            "orthogonal matching pursuit": residual(X, y, pursuit.coef_ != 0),
            "forward selection": residual(X, y, forward_selection(X, y, k)),
            "uniform shots": residual(X, y, blind.support_),
        }
        if find_spec("abess"):
            peers["abess"] = min(residual(X, y, abess(X, y, k, deep)) for deep in (False, True))
            over_abess.append(ours / peers["abess"])
        for peer, theirs in peers.items():
            goal = 1.002 if peer == "abess" else None
            yield Figure(f"{case}: residual over that of {peer}", ours / theirs, at_most=goal)
        early = [each.history_[:EARLY_ROUNDS][-1] * len(y) / ours for each in (model, blind)]
        case = f"{case}: residual after {EARLY_ROUNDS} rounds over the last"
        yield Figure(case, early[0], "", "uniform shots", early[1])
        if quick:
            break
    if over_abess:
        yield Figure("Mean residual over that of abess", np.mean(over_abess), at_most=1 - 1e-6)


def speed(quick):
    cases = [(500, 200, 12, 1.0), (1000, 1000, 30, 5.0), (5000, 1000, 12, 5.0)]
    for rows, columns, k, goal in cases[: 1 if quick else None]:
        X, y = sparse_table(rows, columns, k, 0.9)
        case = f"Best {k} of {rows:,} × {columns:,}"
        timing = timed(lambda X=X, y=y, k=k: fit(X, y, k).support_, budget=0.2)
        yield Figure(case, timing.median, "s", at_most=goal)

        def no_worse(ours, theirs, X=X, y=y):
            assert residual(X, y, ours) <= 1.002 * residual(X, y, theirs)

        if find_spec("abess"):
            theirs = timed(lambda X=X, y=y, k=k: abess(X, y, k), budget=0.2)
            yield race(case, timing, "abess", theirs, agree=no_worse)
