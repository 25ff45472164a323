"""Tables, exact answers and greedy peers for the best-subset benchmark and tests."""

from itertools import combinations

import numpy as np
from sklearn.datasets import load_diabetes
from sklearn.preprocessing import PolynomialFeatures, scale


def sparse_table(n_rows, n_features, n_true, correlation, seed=0, kind="chain", noise=0.5):
    """Correlated columns, of which `n_true` make the target. `noise` is a share of its spread.

    In a "chain" the correlation falls with the distance between columns, and in "blocks" it holds
    within each ten.
    """
    rng, places = np.random.default_rng(seed), np.arange(n_features)
    if kind == "chain":
        matrix = correlation ** np.abs(places[:, None] - places)
    else:
        matrix = correlation * (places[:, None] // 10 == places // 10)
        np.fill_diagonal(matrix, 1)
    X = rng.normal(size=(n_rows, n_features)) @ np.linalg.cholesky(matrix).T
    weights = rng.choice([-1, 1], n_true) * rng.uniform(0.5, 2, n_true)
    signal = X[:, rng.permutation(n_features)[:n_true]] @ weights
    return X, signal + noise * signal.std() * rng.normal(size=n_rows)


def diabetes_interactions():
    """The 64 columns of Efron et al.: ten features, their products, and the squares but of sex."""
    X, y = load_diabetes(return_X_y=True)
    expansion = PolynomialFeatures(2, include_bias=False).fit(X)
    return scale(expansion.transform(scale(X))[:, expansion.powers_[:, 1] < 2]), y


def hard_tables(seed=0):
    """Each table's name, X, y and the number of columns to choose."""
    shapes = [
        (200, 50, 5, 0.9, "chain"),
        (100, 50, 10, 0.95, "chain"),
        (300, 100, 15, 0.95, "blocks"),
        (500, 200, 12, 0.9, "chain"),
        (100, 200, 10, 0.8, "blocks"),
        (400, 300, 30, 0.95, "chain"),
        (200, 500, 20, 0.7, "chain"),
        (150, 1000, 10, 0.9, "blocks"),
        (500, 1000, 20, 0.95, "chain"),
        (1000, 1000, 30, 0.9, "chain"),
    ]
    for rows, columns, k, correlation, kind in shapes:
        name = f"{rows:,} × {columns:,}, {kind} at {correlation}"
        yield name, *sparse_table(rows, columns, k, correlation, seed, kind), k
    for k in 10, 20:
        yield "diabetes with interactions", *diabetes_interactions(), k


def residual(X, y, columns):
    """The sum of squares that least squares on these columns and an intercept leaves."""
    design = np.column_stack([np.ones(len(X)), X[:, columns]])
    return float(np.sum((design @ np.linalg.lstsq(design, y)[0] - y) ** 2))


def exhaustive(X, y, k):
    """The least residual of any k columns, which must be independent."""
    X, y = X - X.mean(axis=0), y - y.mean()
    subsets, gram = np.array(list(combinations(range(X.shape[1]), k))), X.T @ X
    products = (X.T @ y)[subsets]
    weights = np.linalg.solve(gram[subsets[:, :, None], subsets[:, None]], products[..., None])
    return float(y @ y - np.vecdot(weights[..., 0], products).max())


def forward_selection(X, y, k):
    """The columns that each lower the residual most, given those before."""
    X, y, columns = X - X.mean(axis=0), y - y.mean(), []
    for _ in range(k):
        norms = np.vecdot(X.T, X.T)
        columns.append(int(np.argmax((y @ X) ** 2 / (norms + 1e-12 * norms.max()))))
        taken = X[:, columns[-1]] / np.sqrt(norms[columns[-1]])
        X = X - np.outer(taken, taken @ X)
    return columns
