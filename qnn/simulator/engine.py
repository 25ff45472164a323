"""QAOA on a tensor with one axis a variable. Nothing here knows of PennyLane.

A table is a flat float64 array in C order over `sizes`: variable 0 changes slowest.
"""

import math
from collections.abc import Sequence

import numpy as np
import psutil

from qnn.errors import TooLargeError

Pairs = Sequence[tuple[int, int]]
GRADIENT_BYTES = 48


def fits(sizes: Sequence[int], bytes_each: int = GRADIENT_BYTES) -> bool:
    """Whether the free memory holds `bytes_each` bytes for every amplitude."""
    needed = bytes_each * math.prod(map(int, sizes))
    return needed < 2**24 or needed <= psutil.virtual_memory().available


def require_memory(sizes: Sequence[int], bytes_each: int = GRADIENT_BYTES) -> None:
    """Raise `TooLargeError` unless `fits`."""
    if not fits(sizes, bytes_each):
        raise TooLargeError(f"Needs {bytes_each * math.prod(map(int, sizes)) // 2**30} GiB.")


def cost_table(
    sizes: Sequence[int], linear: np.ndarray, pairwise: np.ndarray, constant: float = 0.0
) -> np.ndarray:
    """constant + linear·z + z·pairwise·z for every assignment, z being its one-hot form."""
    require_memory(sizes, 24)
    starts = np.cumsum([0, *sizes])
    levels = [s + g for s, g in zip(starts, np.indices(sizes, sparse=True), strict=False)]
    table = np.full(sizes, float(constant))
    for i, a in enumerate(levels):
        table += linear[a] + pairwise[a, a]
        for b in levels[:i]:
            table += pairwise[a, b] + pairwise[b, a]
    return table.ravel()


class Ansatz:
    """Layers exp(−iγ·table), then exp(−iβ(|a⟩⟨b| + |b⟩⟨a|)) for each variable's pairs in order."""

    def __init__(self, sizes: Sequence[int], pairs: Sequence[Pairs] | None = None) -> None:
        self.sizes = tuple(sizes)
        self.pairs = pairs or [[(a, b) for a in range(k) for b in range(a + 1, k)] for k in sizes]

    def run(self, table: np.ndarray, angles: np.ndarray) -> "State":
        psi = np.full(len(table), len(table) ** -0.5, dtype=complex)
        for gamma, beta in angles:
            psi *= np.exp(-1j * gamma * table)
            for axis, a, b in self._gates():
                self._rotate(psi, axis, a, b, beta)
        return State(self, table, np.array(angles), psi)

    def _gates(self) -> list[tuple[int, int, int]]:
        return [(axis, a, b) for axis, pairs in enumerate(self.pairs) for a, b in pairs]

    def _view(self, psi: np.ndarray, axis: int) -> np.ndarray:
        return psi.reshape(math.prod(self.sizes[:axis]), self.sizes[axis], -1)

    def _rotate(self, psi: np.ndarray, axis: int, a: int, b: int, beta: float) -> None:
        v, c, s = self._view(psi, axis), np.cos(beta), -1j * np.sin(beta)
        v[:, a], v[:, b] = c * v[:, a] + s * v[:, b], c * v[:, b] + s * v[:, a]


class State:
    def __init__(self, ansatz: Ansatz, table: np.ndarray, angles: np.ndarray, psi: np.ndarray):
        self._ansatz, self._table, self._angles, self._psi = ansatz, table, angles, psi

    def probabilities(self) -> np.ndarray:
        return np.abs(self._psi) ** 2

    def expectation(self, observable: np.ndarray) -> float:
        return float(self.probabilities() @ observable)

    def sample(self, shots: int, rng: np.random.Generator) -> np.ndarray:
        return rng.choice(len(self._psi), shots, p=self.probabilities())

    def gradient(self, observable: np.ndarray) -> np.ndarray:
        ansatz, psi = self._ansatz, self._psi
        del self._psi
        back, gradient = observable * psi, np.zeros(self._angles.shape)
        for layer in reversed(range(len(gradient))):
            gamma, beta = self._angles[layer]
            for axis, a, b in reversed(ansatz._gates()):
                u, v = ansatz._view(back, axis), ansatz._view(psi, axis)
                gradient[layer, 1] += 2 * np.vdot(u[:, [a, b]], v[:, [b, a]]).imag
                ansatz._rotate(psi, axis, a, b, -beta)
                ansatz._rotate(back, axis, a, b, -beta)
            gradient[layer, 0] = 2 * np.vdot(back, self._table * psi).imag
            phase = np.exp(1j * gamma * self._table)
            psi, back = psi * phase, back * phase
        return gradient
