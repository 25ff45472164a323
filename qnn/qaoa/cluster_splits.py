"""Two-way splits. This is the only place where points change sides, and only as a shot says.

A split is a sign σᵢ = ±1 for each node. Its cost, less that of no split, is (σ·Aσ − 1·A1)/2, or
for the "variance" W·σ·Aσ/(W² − (w·σ)²), with W = Σw. Dinkelbach's method turns that ratio, now
of value λ, into the quadratic σ·Aσ + (λ/W)(w·σ)²: what lowers one lowers the other.
"""

import numpy as np
from numba import njit

from qnn.qaoa.cluster_objectives import Objective
from qnn.qaoa.cluster_tasks import Task
from qnn.qaoa.problem import Problem

# Gains below this share of a split's own scale are rounding.
ROUNDING = 1e-12
MAX_STEPS = 30


def bisect(part: Objective, width: int, rng: np.random.Generator) -> Task[tuple[np.ndarray, float]]:
    """Split two or more nodes afresh: first as cells, then ever more finely.

    Returns:
        The signs, and the cost saved. The signs are all alike if no shot held a split.
    """
    signs = np.ones(len(part))
    if len(part) > width + 1:
        cells = part.cells(width + 1, rng)
        if cells.any():
            signs = (yield from bisect(part.merged(cells), width, rng))[0][cells]
    signs, _, gain = yield from resplit(part, signs, width)
    return signs, gain


def resplit(
    part: Objective, signs: np.ndarray, width: int, tolerance: float = 0.0
) -> Task[tuple[np.ndarray, float, float]]:
    """Improve a split by QAOA sub-problems of at most `width` variables, until one fails.

    Each variable flips a group of the most doubtful nodes, and the rest stay. The best shot, by
    the true cost, is taken if it is better. After a failure the groups shrink to single nodes.

    Returns:
        The new signs, the cost saved on the old ones, and the cost saved on no split.
    """
    weights, diagonal = part.weights, part.diagonal
    total = weights.sum()
    whole = 0.0 if part.ratio else part.times(np.ones(len(part))).sum()
    signs, field, reach = signs.copy(), part.times(signs), len(part)
    # Any split beats none at all, since the caller asked for one.
    unsplit = abs(weights @ signs) == total
    start = value = _value(signs @ field, weights @ signs, total, whole, part.ratio)
    for _ in range(MAX_STEPS):
        pull = value / total if part.ratio else 0.0
        rows, vectors = _groups(signs, field, weights, diagonal, pull, width, reach)
        gram = part.gram(rows, vectors)
        couplings, fields, links, sizes = _ising(gram, rows, vectors, signs, field, weights, pull)
        (shots,) = yield [Problem.from_couplings(couplings, 2, fields)]
        best, least = _best_shot(
            shots,
            gram,
            links,
            sizes,
            signs @ field,
            weights @ signs,
            total,
            whole,
            part.ratio,
            part.may_merge and not unsplit,
        )
        gain = value - least
        improved = gain > ROUNDING * (abs(value) + abs(whole)) or (unsplit and least < np.inf)
        if improved:
            signs[rows] -= 2 * vectors @ shots[best]
            field, value, unsplit = part.times(signs), least, False
        if len(rows) == len(part) - 1 <= width and not part.ratio:
            break
        if not improved or gain < tolerance:
            if len(rows) <= width or gain > 0 and improved:
                break
            reach = len(rows) // 4
    return signs, start - value, -value


@njit(cache=True, nogil=True)
def _value(form: float, lean: float, total: float, whole: float, ratio: bool) -> float:
    """The cost of a split with σ·Aσ = `form` and w·σ = `lean`."""
    if abs(lean) == total:
        return 0.0
    return total * form / ((total - lean) * (total + lean)) if ratio else (form - whole) / 2


def _groups(signs, field, weights, diagonal, pull, width, reach):
    """The nodes that may flip, and for each its sign in the column of its group."""
    doubts = signs * (field + pull * (weights @ signs) * weights) - diagonal - pull * weights**2
    return _deal(np.argsort(-doubts), doubts, signs, width, reach)


@njit(cache=True, nogil=True)
def _deal(order, doubts, signs, width, reach):
    size = len(order)
    if size <= width + 1:
        vectors = np.zeros((size - 1, size - 1))
        for i in range(size - 1):
            vectors[i, i] = signs[order[i]]
        return order[:-1], vectors
    plus, minus = order[signs[order] > 0], order[signs[order] < 0]
    if len(plus) > len(minus):
        plus, minus = minus, plus
    n_plus = min(len(plus), width // 2)
    n_minus = min(len(minus), width - n_plus)
    if width == 1 and signs[order[0]] != signs[minus[0]]:
        n_plus, n_minus = 1, 0
    swaps = 0
    while swaps < len(plus) and doubts[plus[swaps]] + doubts[minus[swaps]] > 0:
        swaps += 1
    rows = np.empty(size, dtype=np.int64)
    columns = np.empty(size, dtype=np.int64)
    used, column = 0, 0
    for side, count in ((plus, n_plus), (minus, n_minus)):
        eager = (doubts[side] > 0).sum()
        span = max(count, min(len(side), reach // 2, int(1.5 * max(eager, swaps))))
        begin = 0
        for group in range(count):
            end = (
                begin
                + 1
                + int((span - begin - (count - group)) / (2 ** (count - group) - 1) ** 0.8)
            )
            rows[used + begin : used + end] = side[begin:end]
            columns[used + begin : used + end] = column
            begin, column = end, column + 1
        used += begin
    vectors = np.zeros((used, column))
    for i in range(used):
        vectors[i, columns[i]] = signs[rows[i]]
    return rows[:used], vectors


def _ising(gram, rows, vectors, signs, field, weights, pull):
    links, sizes = field[rows] @ vectors, weights[rows] @ vectors
    couplings = gram + pull * np.outer(sizes, sizes)
    fields = np.zeros((len(gram), 2))
    fields[:, 1] = couplings.sum(axis=1) - links - pull * (weights @ signs) * sizes
    return couplings, fields, links, sizes


@njit(cache=True, nogil=True)
def _best_shot(shots, gram, links, sizes, form, lean, total, whole, ratio, may_merge):
    best, least = 0, np.inf
    for shot in range(len(shots)):
        new_form, new_lean = form, lean
        for i in range(len(gram)):
            if shots[shot, i]:
                new_form -= 4 * links[i]
                new_lean -= 2 * sizes[i]
                for j in range(len(gram)):
                    new_form += 4 * gram[i, j] * shots[shot, j]
        value = _value(new_form, new_lean, total, whole, ratio)
        if value < least and (may_merge or abs(new_lean) < total):
            best, least = shot, value
    return best, least
