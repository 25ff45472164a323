"""Check points, matrices and graphs, and turn each into a `Criterion`."""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import PAIRWISE_BOOLEAN_FUNCTIONS, pairwise_distances

from qnn import _checks
from qnn.clustering.criteria import Criterion, Distances, Graph, Points, compressed
from qnn.errors import TooLargeError
from qnn.qaoa.problem import modularity_shares

EUCLIDEAN = ("euclidean", "l2")
# The matrix of this many rows takes 3.2 GB, and the search copies parts of it.
MAX_MATRIX_ROWS = 20_000
# Distances that were computed in single precision are symmetric to about this share.
_ROUNDING = 1e-6
# The least share of the total weight that the search can tell from none.
_LIGHTEST = 1e-12
# Points are measured from the median of about this many, so that an offset costs no digits.
_MEDIAN_ROWS = 1000


def resolve(objective: str, metric: Any, edges: str | None, pairwise: bool) -> str:
    """The objective that these arguments mean. `pairwise` tells a matrix or graph from points."""
    _checks.choice("objective", objective, ("auto", "sum", "variance", "modularity"))
    _checks.choice("edges", edges, (None, "distance", "similarity"))
    if objective == "auto":
        plain = "variance" if metric in EUCLIDEAN and not pairwise else "sum"
        objective = "modularity" if edges == "similarity" else plain
    if edges is not None and (edges == "similarity") != (objective == "modularity"):
        raise ValueError(
            f"objective={objective!r} does not go with edges={edges!r}: similarities take "
            "'modularity', and distances take 'sum' or 'variance'."
        )
    if objective == "modularity" and not pairwise:
        raise ValueError(
            "Modularity needs similarities, and X was read as points. Pass a networkx graph, or "
            "a matrix of similarities with metric='precomputed'."
        )
    return objective


def metric_parameters(X: np.ndarray, metric: Any, given: dict[str, Any] | None) -> dict[str, Any]:
    """The metric's arguments, with those that depend on the data fixed by the training rows."""
    parameters = dict(given or {})
    if metric == "seuclidean" and "V" not in parameters:
        # A constant column separates no two rows, so any scale serves.
        parameters["V"] = np.where(np.ptp(X, axis=0), X.var(axis=0, ddof=len(X) > 1), 1.0)
    if metric == "mahalanobis" and "VI" not in parameters:
        spreads = np.where(np.ptp(X, axis=0), X.std(axis=0), np.inf)
        correlations = np.atleast_2d(np.cov((X / spreads).T, ddof=len(X) > 1))
        parameters["VI"] = np.linalg.pinv(correlations, 1e-12) / spreads / spreads[:, None]
    return parameters


def distances(
    X: np.ndarray, Y: np.ndarray | None, metric: Any, parameters: dict[str, Any]
) -> np.ndarray:
    """The distances from the rows of X to those of Y, or to one another."""
    if metric in EUCLIDEAN and not parameters:
        # scikit-learn expands the square, which loses the digits of data far from the origin.
        Y = X if Y is None else Y
        unit = _unit(Y)
        matrix = cdist(X / unit, Y / unit)
        matrix *= unit
    else:
        if metric in PAIRWISE_BOOLEAN_FUNCTIONS:
            X, Y = _booleans(X), None if Y is None else _booleans(Y)
        matrix = pairwise_distances(X, Y, metric=metric, **parameters).astype(float, copy=False)
    if not np.isfinite(matrix.max()):
        row, column = np.argwhere(~np.isfinite(matrix))[0]
        raise ValueError(
            f"metric={metric!r} gives {matrix[row, column]} between rows {row} and {column}, as "
            "some metrics do for a constant or empty row. Drop such rows or change the metric."
        )
    if matrix.min() < -_ROUNDING * max(matrix.max(), 1.0):
        raise ValueError(
            f"metric={metric!r} must give distances of at least 0; got {matrix.min():g}. For "
            "similarities, pass their matrix with metric='precomputed' and edges='similarity'."
        )
    return matrix


def searched_weights(weights: np.ndarray, bounded: bool) -> np.ndarray:
    """The weights as the search takes them, where 0 leaves a row out.

    A row too light to be told from rounding is left out, unless it counts toward a bounded size.
    """
    least = _LIGHTEST * weights.sum()
    return np.where(weights < least, least if bounded else 0.0, weights)


def from_points(
    X: np.ndarray, weights: np.ndarray, objective: str, metric: Any, parameters: dict[str, Any]
) -> tuple[Criterion, float]:
    """The criterion of the rows with a weight, and the unit of its cost.

    It is scaled so that squares neither overflow nor vanish, and the lightest row weighs 1.
    """
    if not weights.all():
        X, weights = X[weights > 0], weights[weights > 0]
    if objective == "variance" and metric in EUCLIDEAN and not parameters:
        points = np.subtract(X, np.median(X[:: 1 + len(X) // _MEDIAN_ROWS], axis=0), order="C")
        unit = _unit(points)
        points /= unit
        return Points(points, weights / weights.min()), _squared(unit) * weights.min()
    _check_rows(len(X))
    return _from_distances(distances(X, None, metric, parameters), weights, objective)


def from_matrix(matrix: Any, weights: np.ndarray, objective: str) -> tuple[Criterion, float]:
    """As `from_points`, for distances or similarities. A sparse matrix is a graph's adjacency."""
    is_graph = sparse.issparse(matrix)
    if matrix.shape[0] != matrix.shape[1]:
        raise ValueError(
            f"With metric='precomputed', X must be a square matrix; got shape {matrix.shape}."
        )
    if is_graph:
        matrix = sparse.csr_array(matrix)
    # Distances on a graph may have either sign, as in Max-Cut.
    if matrix.min() < 0 and not (is_graph and objective == "sum"):
        raise ValueError(
            f"Negative values in data: objective={objective!r} needs weights of at least 0; "
            f"got {matrix.min():g}."
        )
    unit, skew = _unit(matrix), matrix - matrix.T
    if skew.max() > _ROUNDING * unit:
        row, column = np.unravel_index(skew.argmax(), skew.shape)
        raise ValueError(
            f"The matrix must be symmetric, but X[{row}, {column}] is {matrix[row, column]:g} and "
            f"X[{column}, {row}] is {matrix[column, row]:g}. Use (X + X.T) / 2 to average them."
        )
    skew /= -2
    skew += matrix
    matrix = skew
    if not weights.all():
        kept = np.flatnonzero(weights)
        matrix, weights = matrix[np.ix_(kept, kept)], weights[kept]
    size, lightest = len(weights), weights.min()
    if objective == "modularity":
        shares, volume = modularity_shares(_weighted(matrix, weights))
        return Graph(compressed(-shares), shares.sum(axis=1), weights / lightest, True, volume), 1.0
    if is_graph and objective == "sum":
        # Each edge is in the matrix twice, and so a loop has to be.
        edges = _weighted(matrix + sparse.diags_array(matrix.diagonal()), weights / lightest)
        signed = bool(edges.min() < 0)
        graph = Graph(compressed(edges / unit / 2), np.zeros(size), weights / lightest, signed)
        return graph, unit * lightest**2
    if matrix.diagonal().max() > _ROUNDING * unit:
        raise ValueError(
            f"A distance matrix has zeros on its diagonal; got {matrix.diagonal().max():g}. "
            "For similarities, pass edges='similarity'."
        )
    if is_graph:
        _check_rows(size)
        matrix = matrix.toarray()
    return _from_distances(matrix, weights, objective)


def _weighted(matrix: Any, weights: np.ndarray) -> sparse.csr_array:
    """Each edge times the weights of its two nodes."""
    diagonal = sparse.diags_array(weights)
    return sparse.csr_array(diagonal @ sparse.csr_array(matrix) @ diagonal)


def _from_distances(
    matrix: np.ndarray, weights: np.ndarray, objective: str
) -> tuple[Criterion, float]:
    """Overwrites `matrix`."""
    unit, ratio, lightest = _unit(matrix), objective == "variance", weights.min()
    weights = weights / lightest
    matrix /= unit
    if ratio:
        matrix *= matrix
    matrix *= weights / 2
    matrix *= weights[:, None]
    np.fill_diagonal(matrix, 0)
    # The transpose of a symmetric matrix in Fortran order is the same matrix in C order.
    matrix = matrix if matrix.flags.c_contiguous else matrix.T
    unit = _squared(unit) * lightest if ratio else unit * lightest**2
    return Distances(matrix, weights, ratio), unit


def _booleans(X: np.ndarray) -> np.ndarray:
    """Zeros and ones as booleans. Anything else is left for scikit-learn to warn of."""
    return X.astype(bool) if np.isin(X, (0, 1)).all() else X


def _unit(values: Any) -> float:
    """A power of two near the largest magnitude, so that dividing by it is exact."""
    return float(np.ldexp(0.5, np.frexp(float(max(values.max(), -values.min())))[1]))


def _squared(unit: float) -> float:
    if not 1e-150 < unit < 1e150:
        raise ValueError(
            f"The distances in X are near {unit:.0e}, so their squares are outside the range of "
            "floating point. Rescale X."
        )
    return unit * unit


def _check_rows(size: int) -> None:
    if size > MAX_MATRIX_ROWS:
        raise TooLargeError(
            f"This objective and metric need all {size:,} × {size:,} distances, and the limit is "
            f"{MAX_MATRIX_ROWS:,} rows. Use objective='variance' with the Euclidean metric, or "
            "fit a sample and predict the rest."
        )
