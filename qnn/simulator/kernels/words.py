"""Tables of sums of Z words of any degree, and the transpose: every word's sum over a table.

A word's sign is a product over the variables, so it factors into a slow, a middle and a fast part.
Words that share their fast part are added up before they meet the fast index, and a quadratic
cost then takes about ten operations an entry however many terms it has.
"""

import math
from functools import lru_cache

import numpy as np

from qnn.simulator.kernels import threads
from qnn.simulator.kernels.simd import compiled, take_ticket
from qnn.simulator.kernels.state import aligned

_FAST_ENTRIES = 256


def _signs(words: tuple[int, ...], bases: tuple[tuple[int, ...], ...]) -> np.ndarray:
    """Each word's sign in each joint basis state, of shape (states, words)."""
    signs = np.ones((1, len(words)))
    for basis in bases:
        odd = np.array([[(word & state).bit_count() & 1 for word in words] for state in basis])
        signs = (signs[:, None] * (1.0 - 2 * odd)).reshape(len(signs) * len(basis), len(words))
    return signs


class Words:
    """Z words over variables whose levels are the given basis states. Both are masks of wires."""

    def __init__(self, words: tuple[int, ...], bases: tuple[tuple[int, ...], ...]) -> None:
        logs = np.log([1, *map(len, bases)]).cumsum()
        self.count = math.prod(map(len, bases))
        fast = int(np.abs(logs[-1] - logs - math.log(_FAST_ENTRIES)).argmin())
        middle = int(np.abs(logs - logs[fast] / 2).argmin())
        fast_wires = 0
        for basis in bases[fast:]:
            for state in basis:
                fast_wires |= state
        groups: dict[int, list[int]] = {}
        inside: list[int] = []
        for index, word in enumerate(words):
            (groups.setdefault(word & fast_wires, []) if word & ~fast_wires else inside).append(
                index
            )
        # Words wholly inside the fast part add the same row everywhere.
        self._inside = np.array(inside, dtype=np.intp)
        self._inside_signs = _signs(tuple(words[i] for i in inside), bases[fast:])
        self._across = np.array([i for group in groups.values() for i in group], dtype=np.intp)
        across = tuple(words[i] for i in self._across)
        signs = _signs(tuple(groups), bases[fast:]).T
        fast_signs = aligned(signs.size).reshape(signs.shape)
        fast_signs[:] = signs
        self._factors = (
            np.cumsum([0, *map(len, groups.values())], dtype=np.uint64),
            _signs(across, bases[:middle]),
            _signs(across, bases[middle:fast]),
            fast_signs,
        )

    def fill(self, table: np.ndarray, weights: np.ndarray, constant: float = 0.0) -> None:
        """Write constant + Σ weights[t]·Z(words[t]) into `table`."""
        # einsum, since a matrix product would wake threads of its own.
        row = np.einsum("lt,t->l", self._inside_signs, weights[self._inside]) + constant
        chunks = threads.chunks(self.count)
        threads.share(_fill, self.count, table, chunks, row, weights[self._across], *self._factors)

    def sums(self, table: np.ndarray) -> np.ndarray:
        """Σ table·Z(word), for each word."""
        chunks = threads.chunks(self.count)
        rows = np.zeros((chunks, len(self._inside_signs)))
        across = np.zeros((chunks, len(self._across)))
        threads.share(_sum, self.count, table, rows, across, *self._factors)
        sums = np.empty(len(self._inside) + len(self._across))
        sums[self._inside] = np.einsum("lt,l->t", self._inside_signs, rows.sum(axis=0))
        sums[self._across] = across.sum(axis=0)
        return sums


words_over = lru_cache(maxsize=16)(Words)


@compiled
def _fill(
    counter: np.ndarray,
    table: np.ndarray,
    chunks: int,
    row: np.ndarray,
    weights: np.ndarray,
    bounds: np.ndarray,
    slow: np.ndarray,
    middle: np.ndarray,
    fast: np.ndarray,
) -> None:
    rows, width = len(slow) * len(middle), np.uint64(len(row))
    chunk = take_ticket(counter)
    while chunk < chunks:
        for index in range(chunk * rows // chunks, (chunk + 1) * rows // chunks):
            a, b, start = index // len(middle), index % len(middle), np.uint64(index) * width
            for j in range(width):
                table[start + j] = row[j]
            for group in range(len(fast)):
                weight = 0.0
                for t in range(bounds[group], bounds[group + 1]):
                    weight += weights[t] * slow[a, t] * middle[b, t]
                for j in range(width):
                    table[start + j] += weight * fast[group, j]
        chunk = take_ticket(counter)


@compiled
def _sum(
    counter: np.ndarray,
    table: np.ndarray,
    row_sums: np.ndarray,
    sums: np.ndarray,
    bounds: np.ndarray,
    slow: np.ndarray,
    middle: np.ndarray,
    fast: np.ndarray,
) -> None:
    rows, width, chunks = len(slow) * len(middle), np.uint64(fast.shape[1]), len(sums)
    chunk = take_ticket(counter)
    while chunk < chunks:
        for index in range(chunk * rows // chunks, (chunk + 1) * rows // chunks):
            a, b, start = index // len(middle), index % len(middle), np.uint64(index) * width
            for j in range(width):
                row_sums[chunk, j] += table[start + j]
            for group in range(len(fast)):
                total = 0.0
                for j in range(width):
                    total += table[start + j] * fast[group, j]
                for t in range(bounds[group], bounds[group + 1]):
                    sums[chunk, t] += total * slow[a, t] * middle[b, t]
        chunk = take_ticket(counter)
