"""Matrix products in twice the precision of a float (Ogita, Rump and Oishi's Dot2).

XᵀX has the square of X's condition number, so in plain floats it loses half of the digits that
the table holds. A *pair* is an array whose first axis holds the high and the low parts.
"""

from typing import Any

import numpy as np
from numba.extending import intrinsic

from qnn._compiled import compiled, inlined


@intrinsic
def _fma(context: Any, a: Any, b: Any, c: Any) -> Any:
    """a·b + c, rounded once."""
    return a(a, a, a), lambda context, builder, signature, arguments: builder.fma(*arguments)


@inlined
def _add_multiple(high: np.ndarray, low: np.ndarray, factor: float, row: np.ndarray) -> None:
    for j in range(len(row)):
        term = factor * row[j]
        total = high[j] + term
        part = total - high[j]
        low[j] += (high[j] - (total - part)) + (term - part) + _fma(factor, row[j], -term)
        high[j] = total


@inlined
def _tidy(high: np.ndarray, low: np.ndarray) -> None:
    """Move into the high part all that it can hold."""
    for j in range(len(high)):
        total = high[j] + low[j]
        part = total - high[j]
        low[j] = (high[j] - (total - part)) + (low[j] - part)
        high[j] = total


@compiled
def add_gram(pair: np.ndarray, rows: np.ndarray) -> None:
    """pair += rowsᵀ·rows, in the lower triangle and a little above it."""
    width = rows.shape[1]
    for i in range(width):
        # Whole vectors are quicker than the exact triangle.
        end = min((i // 8 + 1) * 8, width)
        high, low = pair[0, i, :end], pair[1, i, :end]
        for r in range(len(rows)):
            _add_multiple(high, low, rows[r, i], rows[r, :end])
        _tidy(high, low)


@compiled
def product(vector: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """vector·matrix as a pair, where `matrix` is a pair too. Rows past `vector` are left out."""
    pair = np.zeros((2, matrix.shape[2]))
    high, low = pair[0], pair[1]
    for i in range(len(vector)):
        if vector[i]:
            _add_multiple(high, low, vector[i], matrix[0, i])
            for j in range(len(low)):
                low[j] += vector[i] * matrix[1, i, j]
    _tidy(high, low)
    return pair


@compiled
def add_pair(pair: np.ndarray, other: np.ndarray) -> None:
    """pair += other, for pairs of vectors."""
    for part in other:
        _add_multiple(pair[0], pair[1], 1.0, part)
    _tidy(pair[0], pair[1])


@compiled
def add_outer(pair: np.ndarray, vector: np.ndarray) -> None:
    """pair += vectorᵀ·vector, in as many rows and columns as `vector` has."""
    for i in range(len(vector)):
        _add_multiple(pair[0, i], pair[1, i], vector[i], vector)
        _tidy(pair[0, i], pair[1, i])
