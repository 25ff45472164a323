"""The basis states that a variable's wires can be in. A state's place in the list is its level."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from qnn import _checks
from qnn._compiled import compiled


@dataclass(frozen=True)
class FixedWeight:
    """The states with exactly `weight` ones on `wires` wires.

    They come in the order of `itertools.combinations(range(wires), weight)`, and are never listed:
    a level and its bits are computed from each other, in the combinatorial number system.

    Example:
        >>> FixedWeight(4, 2).bits(np.array([0, 1, 5]))
        array([[1, 1, 0, 0],
               [1, 0, 1, 0],
               [0, 0, 1, 1]], dtype=int8)
    """

    wires: int
    weight: int

    def __post_init__(self) -> None:
        object.__setattr__(self, "wires", _checks.integer("wires", self.wires))
        object.__setattr__(self, "weight", _checks.integer("weight", self.weight, 0))
        if self.weight > self.wires:
            raise ValueError(f"weight must be at most wires, {self.wires}; got {self.weight}.")

    @property
    def count(self) -> int:
        """The number of states."""
        return math.comb(self.wires, self.weight)

    def bits(self, levels: np.ndarray) -> np.ndarray:
        """The bits of these levels, of shape (levels, wires)."""
        return _unrank(binomials(self.wires, self.weight), np.array(levels, dtype=np.int64))

    def levels(self, bits: np.ndarray) -> np.ndarray:
        """The inverse of `bits`."""
        backwards = bits[:, ::-1].astype(np.int64)
        terms = binomials(self.wires, self.weight)[np.arange(self.wires), backwards.cumsum(axis=1)]
        return self.count - 1 - (terms * backwards).sum(axis=1)


class Listed:
    """Any states, each given as a number whose highest bit is the first of `wires` wires."""

    def __init__(self, wires: int, states: Sequence[int] | np.ndarray) -> None:
        self.wires, self.count = wires, len(states)
        if isinstance(states, np.ndarray) and states.dtype != object:
            self._bytes = states.astype(">u8").view(np.uint8).reshape(self.count, -1)
        else:
            joined = b"".join(state.to_bytes(wires // 8 + 1, "big") for state in states)
            self._bytes = np.frombuffer(joined, dtype=np.uint8).reshape(self.count, -1)

    def bits(self, levels: np.ndarray) -> np.ndarray:
        """The bits of these levels, of shape (levels, wires)."""
        return np.unpackbits(self._bytes[levels], axis=1)[:, -self.wires :].view(np.int8)


Basis = FixedWeight | Listed


def joint_bits(bases: Sequence[Basis], indices: np.ndarray) -> np.ndarray:
    """The bits of all the variables side by side, at flat indices where the first is slowest."""
    parts = []
    for basis in reversed(bases):
        indices, levels = np.divmod(indices, basis.count)
        if basis.count < len(levels):
            parts.append(basis.bits(np.arange(basis.count))[levels])
        else:
            parts.append(basis.bits(levels))
    return np.hstack([np.empty((len(indices), 0), dtype=np.int8), *reversed(parts)])


@lru_cache(maxsize=64)
def binomials(most_n: int, most_k: int) -> np.ndarray:
    """C(n, k) at [n, k]. Entries past 64 bits wrap around, which leaves every rank exact."""
    table = np.zeros((most_n + 1, most_k + 1), dtype=np.int64)
    table[:, 0] = 1
    for k in range(1, most_k + 1):
        table[1:, k] = table[:-1, k - 1].cumsum()
    return table


@compiled
def _unrank(choose: np.ndarray, levels: np.ndarray) -> np.ndarray:
    wires, weight = choose.shape[0] - 1, choose.shape[1] - 1
    bits = np.zeros((len(levels), wires), dtype=np.int8)
    for row, level in enumerate(levels):
        left = weight
        for wire in range(wires):
            with_one = choose[wires - 1 - wire, left - 1] if left else 0
            if level < with_one:
                bits[row, wire] = 1
                left -= 1
            else:
                level -= with_one
    return bits
