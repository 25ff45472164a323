"""`QAOARegressor`: accuracy, what the QAOA samples contribute, and time beside least squares."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from sklearn.datasets import load_diabetes
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.preprocessing import PolynomialFeatures, scale

import qnn
from benchmarks.ablation import uncoupled, uniform
from benchmarks.harness import Figure, Race, in_turns, race

Table = tuple[np.ndarray, np.ndarray]
GRIDS = {"one-hot": {"levels": [0, 0.25, 0.5, 0.75]}, "binary": {"precision": [0.5, 0.25]}}


def three_weights(seed: int) -> Table:
    rng = np.random.default_rng(seed)
    X = rng.uniform(size=(100, 3))
    return X, X @ [0.25, 0.75, 0.5] + 0.05 * rng.normal(size=100)


def correlated(n_rows: int, n_features: int, correlation: float) -> Table:
    rng, places = np.random.default_rng(0), np.arange(n_features)
    mixing = np.linalg.cholesky(correlation ** np.abs(places[:, None] - places))
    X = rng.normal(size=(n_rows, n_features)) @ mixing.T
    return X, X @ rng.normal(size=n_features) + 0.5 * rng.normal(size=n_rows)


def polynomial(degree: int) -> Table:
    x = np.linspace(0, 1, 100)
    noise = 0.01 * np.random.default_rng(0).normal(size=100)
    return x[:, None] ** np.arange(1, degree + 1), np.sin(6 * x) + noise


def least_squares(X: np.ndarray, y: np.ndarray) -> np.ndarray:
    return np.linalg.lstsq(X - X.mean(axis=0), y - y.mean())[0]


def one_round(quick: bool) -> Iterator[Figure]:
    seeds = range(10 if quick else 100)
    for encoding, grid in GRIDS.items():
        best, likeliest = [], []
        for seed in seeds:
            X, y = three_weights(seed)
            model = qnn.QAOARegressor(encoding, False, random_state=seed, **grid).fit(X, y)
            costs, chances = qnn.QAOA(model.grid_problem(X, y)).distribution(model.angles_)
            best.append(np.isclose(np.sum((X @ model.coef_ - y) ** 2), costs.min()))
            likeliest.append(chances.argmax() == costs.argmin())
        case = f"Three weights, {encoding}, one round: share of {len(seeds)} seeds"
        yield Figure(f"{case} that return the best grid point", np.mean(best), at_least=1)
        yield Figure(f"{case} where it is the likeliest state", np.mean(likeliest), at_least=0.9)
        problem = model.grid_problem(*three_weights(0))
        for depth in (1, 2, 6, 10):
            qaoa = qnn.QAOA(problem, depth, seed=0)
            found = qaoa.evaluate(qaoa.solve().angles)
            case = f"Three weights, {encoding}: P(optimum) at depth {depth}"
            yield Figure(case, found.p_optimum, "", "uniform", found.uniform_p_optimum)


def refined(quick: bool) -> Iterator[Figure]:
    tables = {
        "Diabetes": load_diabetes(return_X_y=True),
        "50 features, correlation 0.9": correlated(500, 50, 0.9),
        "30 features, correlation 0.999": correlated(500, 30, 0.999),
        "Polynomial of degree 10": polynomial(10),
    }
    seeds = range(1 if quick else 10)
    for name, table in tables.items():

        def fits(estimator: type, table: Table = table, **options) -> list:
            return [estimator(random_state=seed, **options).fit(*table) for seed in seeds]

        def rounds(models: list) -> float:
            return np.median([model.n_iter_ for model in models])

        models = fits(qnn.QAOARegressor)
        error = max(np.abs(model.coef_ / least_squares(*table) - 1).max() for model in models)
        yield Figure(f"{name}: worst relative error of a coefficient", error, at_most=1e-6)
        baselines = {
            "uniform shots": fits(uniform(qnn.QAOARegressor)),
            "couplings removed": fits(uncoupled(qnn.QAOARegressor)),
            # Three states and 32 shots: what is left is the classical choice of directions.
            "one direction a round": fits(qnn.QAOARegressor, max_qubits=3),
        }
        for peer, others in baselines.items():
            goal = rounds(others) - 1 if peer == "uniform shots" else None
            case = f"{name}: rounds to converge"
            yield Figure(case, rounds(models), "rounds", peer, rounds(others), at_most=goal)


def speed(quick: bool) -> Iterator[Race]:
    rows = 10_000 if quick else 1_000_000
    tables = {
        "Diabetes": load_diabetes(return_X_y=True),
        "500 × 50, correlation 0.9": correlated(500, 50, 0.9),
        f"{rows:,} × 10": correlated(rows, 10, 0.5),
        f"{rows // 10:,} × 100": correlated(rows // 10, 100, 0.5),
    }

    def coef(model, table: Table) -> np.ndarray:
        return model.fit(*table).coef_

    peers = {
        "LinearRegression (classical)": LinearRegression(),
        'Ridge(alpha=0, solver="cholesky")': Ridge(alpha=0, solver="cholesky"),
    }
    budget = 0.2 if quick else 1.0
    for name, table in tables.items():
        models = [qnn.QAOARegressor(random_state=0), *peers.values()]
        ours, *others = in_turns([partial(coef, model, table) for model in models], budget)
        for peer, theirs in zip(peers, others, strict=True):
            yield race(f"{name}: fit", ours, peer, theirs)


def many_flat_directions() -> Iterator[Figure]:
    X, y = load_diabetes(return_X_y=True)
    X = PolynomialFeatures(3, include_bias=False).fit_transform(scale(X))
    model = qnn.QAOARegressor(random_state=0).fit(X, y)
    expected = np.linalg.pinv(X - X.mean(axis=0), 1e-11) @ (y - y.mean())
    case = "Diabetes to degree 3, 442 × 285 of rank 274"
    yield Figure(f"{case}: converged", float(model.converged_), at_least=1)
    yield Figure(f"{case}: rounds", model.n_iter_, "rounds")
    error = np.abs(model.coef_ - expected).max() / np.abs(expected).max()
    yield Figure(f"{case}: error of the least-norm weights", error, at_most=1e-6)


def run(quick: bool) -> Iterator[Race | Figure]:
    yield from one_round(quick)
    yield from refined(quick)
    yield from speed(quick)
    if not quick:
        yield from many_flat_directions()
