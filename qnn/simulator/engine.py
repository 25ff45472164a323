"""QAOA on a tensor with one axis for each variable. Nothing here knows of PennyLane.

A table is a flat array with one entry for each assignment, in C order: variable 0 changes slowest.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from itertools import combinations

import numpy as np

from qnn import _checks
from qnn.simulator.kernels.layout import Layout, layout_of, may_mirror
from qnn.simulator.kernels.simd import compiled
from qnn.simulator.kernels.state import Amplitudes, aligned, frozen
from qnn.simulator.memory import ENERGY_BYTES, GRADIENT_BYTES, fits, require_memory

__all__ = [
    "ENERGY_BYTES",
    "GRADIENT_BYTES",
    "Ansatz",
    "State",
    "cost_table",
    "fits",
    "require_memory",
]
Pairs = Sequence[tuple[int, int]]


@lru_cache(maxsize=256)
def _checked(sizes: tuple[int, ...]) -> tuple[np.ndarray, int, int]:
    levels = [_checks.integer("Each of sizes", size) for size in sizes]
    return np.array(levels, dtype=np.int64), sum(levels), math.prod(levels)


def _floats(name: str, values: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    values = np.ascontiguousarray(values, dtype=np.float64)
    if values.shape != shape:
        raise ValueError(f"{name} must have shape {shape}; got {values.shape}.")
    return values


def cost_table(
    sizes: Sequence[int], linear: np.ndarray, pairwise: np.ndarray, constant: float = 0.0
) -> np.ndarray:
    """The cost c + linear·z + z·pairwise·z of every assignment, z being its one-hot form.

    Args:
        sizes: The number of levels of each variable. Their sum is K.
        linear: Shape (K,).
        pairwise: Shape (K, K), triangular, symmetric or neither.
        constant: c.

    Raises:
        TooLargeError: If the table and a state would not fit in the free memory.

    Example:
        >>> cost_table((2, 3), np.array([0, 10, 0, 1, 2]), np.zeros((5, 5)))
        array([ 0.,  1.,  2., 10., 11., 12.])
    """
    levels, total, count = _checked(tuple(sizes))
    linear = frozen(_floats("linear", linear, (total,)))
    pairwise = frozen(_floats("pairwise", pairwise, (total, total)))
    require_memory((count,), ENERGY_BYTES)
    table = aligned(count)
    _fill_table(table, levels, linear, pairwise, float(constant))
    return table


@compiled
def _fill_table(
    table: np.ndarray, sizes: np.ndarray, linear: np.ndarray, pairwise: np.ndarray, constant: float
) -> None:
    """Take in one variable at a time, from the fastest, in a few additions an entry.

    What a level of the new variable adds is a sum with one term for each old variable. So it is
    the outer sum of two short lists, one over the fast variables and one over the slow.
    """
    table[0], done, end = constant, 1, len(linear)
    fields = np.empty((2, min(len(table), max(len(table) // 64, 64 * end))))
    for new in range(len(sizes) - 1, -1, -1):
        end -= sizes[new]
        for level in range(sizes[new] - 1, -1, -1):
            z, other = end + level, len(linear)
            fields[0, 0], fields[1, 0] = linear[z] + pairwise[z, z], 0.0
            fast = slow = 1
            for old in range(len(sizes) - 1, new, -1):
                other -= sizes[old]
                side = 0 if fast < 64 else 1
                known = slow if side else fast
                for b in range(sizes[old] - 1, -1, -1):
                    coupling = pairwise[z, other + b] + pairwise[other + b, z]
                    for i in range(known):
                        fields[side, b * known + i] = fields[side, i] + coupling
                fast, slow = (fast, slow * sizes[old]) if side else (fast * sizes[old], slow)
            for row in range(slow):
                source, target = np.uint64(row * fast), np.uint64(level * done + row * fast)
                field = fields[1, row]
                if level:
                    for j in range(np.uint64(fast)):
                        table[target + j] = table[source + j] + (fields[0, j] + field)
                else:
                    for j in range(np.uint64(fast)):
                        table[source + j] += fields[0, j] + field
        done *= sizes[new]


class Ansatz:
    """Layers of exp(−iγ·table) and a mixer, from the uniform state (|+⟩ or W on each variable).

    The mixer turns pairs of levels in order, each by exp(−iβ(|a⟩⟨b| + |b⟩⟨a|)). On a bit that is
    exp(−iβX). On one-hot qubits it is one Trotter step of Σ (XX + YY)/2 over those edges (Wang,
    Rubin, Dominy and Rieffel, arXiv 1904.09314).

    Args:
        sizes: The number of levels of each variable.
        pairs: For each variable, its pairs of levels. The default is all pairs in sorted order.

    Example:
        >>> table = np.array([0.0, 1.0, 1.0, 0.0])
        >>> state = Ansatz((2, 2)).run(table, np.array([[np.pi / 2, -np.pi / 8]]))
        >>> round(state.expectation(table), 12)
        0.0
    """

    def __init__(self, sizes: Sequence[int], pairs: Sequence[Pairs] | None = None) -> None:
        levels, _, self.count = _checked(tuple(sizes))
        self.sizes = tuple(levels.tolist())
        pairs = [list(combinations(range(k), 2)) for k in self.sizes] if pairs is None else pairs
        if len(pairs) != len(self.sizes):
            raise ValueError(f"pairs must hold {len(self.sizes)} lists; got {len(pairs)}.")
        turns = [(variable, a, b) for variable, edges in enumerate(pairs) for a, b in edges]
        for variable, a, b in turns:
            if a == b or not (0 <= a < self.sizes[variable] and 0 <= b < self.sizes[variable]):
                raise ValueError(
                    f"pairs[{variable}] must join two different levels below "
                    f"{self.sizes[variable]}; got {(a, b)}."
                )
        self._turns = np.array(turns, dtype=np.int64).reshape(-1, 3)
        self._may_mirror = may_mirror(self.sizes)

    def run(self, table: np.ndarray, angles: np.ndarray) -> "State":
        """The state after a layer for each row (γ, β) of `angles`."""
        table = _floats("table", table, (self.count,))
        angles = _floats("angles", np.array(angles), (len(angles), 2))
        mirrored = self._may_mirror and _is_palindrome(frozen(table))
        # With no variables there is one assignment, as with one variable of one level.
        return State(layout_of(self.sizes or (1,), mirrored), self._turns, table, angles)


class State:
    """What `Ansatz.run` made. An observable is a table, and need not be the phases' own."""

    def __init__(
        self, layout: Layout, turns: np.ndarray, table: np.ndarray, angles: np.ndarray
    ) -> None:
        self._layout, self._turns, self._angles = layout, turns, angles
        self._table, self._stored = table, table[: layout.stored]
        matrices = self._mixers(False)
        x_only = np.empty((len(angles), len(layout.sizes)), dtype=bool)
        x_only[:] = layout.bits
        self._state = Amplitudes(layout, self._stored, angles[:, 0].copy(), matrices, x_only)

    def _mixers(self, generators: bool) -> np.ndarray:
        out = np.zeros((len(self._angles), self._layout.offsets[-1]), dtype=complex)
        _fill_mixers(out, self._layout.variables, self._turns, self._angles, generators)
        return out

    def _folded(self, observable: np.ndarray) -> np.ndarray:
        if observable is self._table:
            return self._stored
        observable = _floats("observable", observable, self._table.shape)
        if not self._layout.mirrored:
            return observable
        folded = observable[: len(self._stored)] + observable[::-1][: len(self._stored)]
        folded /= 2
        return folded

    def probabilities(self) -> np.ndarray:
        """The table of |ψ|²."""
        return self._state.probabilities()

    def expectation(self, observable: np.ndarray) -> float:
        """⟨ψ|observable|ψ⟩."""
        return self._state.expectation(self._folded(observable))

    def sample(self, shots: int, rng: np.random.Generator) -> np.ndarray:
        """Flat indices of independent draws, which `np.unravel_index` turns into levels."""
        return self._state.sample(shots, rng)

    def gradient(self, observable: np.ndarray) -> np.ndarray:
        """d⟨observable⟩/d(γ, β), of shape (depth, 2). It uses up the state, so take it last.

        The method is the adjoint one (Jones and Gacon, arXiv 2009.02823).
        """
        overlaps = self._state.overlaps(self._folded(observable))
        gradient = np.empty(self._angles.shape)
        gradient[:, 0] = overlaps[:, -1]
        gradient[:, 1] = (self._layout.duals(overlaps[:, :-1]) * self._mixers(True)).real.sum(1)
        return 2 * gradient


@compiled
def _is_palindrome(table: np.ndarray) -> bool:
    """Whether the table reads the same backwards, to the rounding of its first entries."""
    tolerance, last = 0.0, np.uint64(len(table) - 1)
    for j in range(128):
        tolerance = max(tolerance, 2e-15 * abs(table[j]))
    for start in range(0, len(table) // 2, 128):
        misses = 0
        for i in range(np.uint64(start), np.uint64(start + 128)):
            misses += not abs(table[i] - table[last - i]) <= tolerance
        if misses:
            return False
    return True


@compiled
def _fill_mixers(
    out: np.ndarray, variables: np.ndarray, turns: np.ndarray, angles: np.ndarray, generators: bool
) -> None:
    """Each layer's matrices U, or their generators i·(dU/dβ)·U†, into zeros."""
    for layer in range(len(out)):
        cos, sin = math.cos(angles[layer, 1]), -1j * math.sin(angles[layer, 1])
        for variable in range(0 if generators else len(variables)):
            for level in range(variables[variable, 0]):
                out[layer, variables[variable, 1] + level * (variables[variable, 0] + 1)] = 1.0
        for turn in range(len(turns)):
            size, start = variables[turns[turn, 0], 0], variables[turns[turn, 0], 1]
            a, b = turns[turn, 1], turns[turn, 2]
            # A matrix turns from the left. A generator turns from both sides, and gains the pair.
            for side in range(1 + generators):
                step, across, mix = (1, size, -sin) if side else (size, 1, sin)
                for other in range(size):
                    i, j = start + a * step + other * across, start + b * step + other * across
                    x, y = out[layer, i], out[layer, j]
                    out[layer, i], out[layer, j] = cos * x + mix * y, cos * y + mix * x
            out[layer, start + a * size + b] += generators
            out[layer, start + b * size + a] += generators
