"""The table of a circuit's phases, which one buffer holds for each layer and observable in turn."""

import weakref
from collections import deque
from contextlib import suppress

import numpy as np

from qnn.simulator.kernels.buffers import MOST_KEPT, aligned
from qnn.simulator.kernels.words import Words
from qnn.simulator.tapes.gates import NEGLIGIBLE


class _Buffer:
    """A table, with the weights of the sum that it was last filled with."""

    def __init__(self, words: Words) -> None:
        self.words, self.table = words, aligned(words.count)
        self.weights: np.ndarray | None = None


# Training asks for one cost again and again, so a run leaves a small buffer to the next.
_left: deque[_Buffer] = deque(maxlen=1)


def _buffer_for(words: Words) -> _Buffer:
    with suppress(IndexError):
        if (left := _left.pop()).words is words:
            return left
    return _Buffer(words)


class PhaseTable:
    """Sums of the same Z words under changing weights, for one run.

    Attributes:
        entries: The sum that was last asked for, in each stored assignment.
    """

    def __init__(self, words: Words) -> None:
        self._buffer = buffer = _buffer_for(words)
        self.entries, self._is_small = buffer.table, words.count <= MOST_KEPT
        self._is_new, self._has_changed = True, False
        if self._is_small:
            weakref.finalize(self, _left.append, buffer)

    def load(self, weights: np.ndarray, exactly: bool = False) -> float:
        """Make `entries` a sum of words, and return the number to multiply them by.

        They are refilled only if the sum is no multiple of the one held, or with `exactly`, if it
        differs at all.
        """
        held, is_first = self._buffer.weights, self._is_new
        self._is_new = False
        if held is not None and np.array_equal(weights, held):
            return 1.0
        # An earlier run's sum is never scaled, or a result's rounding would depend on that run.
        if held is not None and not is_first and not exactly:
            multiple = weights @ held / (held @ held) if held.any() else 0.0
            if np.all(np.abs(weights - multiple * held) <= NEGLIGIBLE * np.abs(weights)):
                return multiple
        self._has_changed |= not is_first
        self.forget()
        self._buffer.words.fill(self.entries, weights)
        self._buffer.weights = weights
        return 1.0

    @property
    def is_worth_keeping(self) -> bool:
        """Whether one sum has served the whole run, in too little memory to count."""
        return self._is_small and not self._has_changed

    def forget(self) -> None:
        """Note that `entries` are being overwritten."""
        self._buffer.weights = None
