"""The two kinds of step that a circuit is read into: small gates, and sums of Z words.

Wires are numbered from 0, and a set of wires is a bit mask. An angle is a slot in the circuit's
list of values. Slot 0 always holds 1.
"""

from dataclasses import dataclass
from functools import lru_cache, reduce
from typing import NamedTuple

import numpy as np
from scipy.linalg import hadamard

# The widest gate whose matrix is built.
MOST_WIRES = 6
# The most basis states that one variable may reach.
MOST_LEVELS = 64
# An amplitude or a matrix entry below this is rounding error.
NEGLIGIBLE = 1e-14
_PAULIS = {"I": np.eye(2), "X": [[0, 1], [1, 0]], "Y": [[0, -1j], [1j, 0]], "Z": [[1, 0], [0, -1]]}


class Unfit(Exception):
    """The circuit needs a general simulator. The message says why."""


@dataclass(frozen=True, eq=False)
class Kind:
    """The gate U(θ) = Σ exp(−iθ·rates[j])·parts[j]. Its first wire is the slowest index.

    A fixed gate has one part. A state preparation has only its first column.
    """

    rates: np.ndarray
    parts: np.ndarray

    @property
    def prepares(self) -> bool:
        return self.parts.shape[2] == 1


class Gate(NamedTuple):
    """kind(factor·values[slot]) on some wires."""

    kind: Kind
    wires: tuple[int, ...]
    slot: int = 0
    factor: float = 1.0


class Phases(NamedTuple):
    """exp(−i·values[slot]·Σ weights[t]·Z(words[t])). The words lie within `wires`."""

    words: tuple[int, ...]
    weights: tuple[float, ...]
    wires: tuple[int, ...]
    slot: int = 0


Step = Gate | Phases


def mask(wires: tuple[int, ...], picked: int = -1) -> int:
    """The mask of those wires that are set in `picked`, whose highest bit is the first wire."""
    return sum(1 << wire for place, wire in enumerate(reversed(wires)) if picked >> place & 1)


def gathered(state: int, wires: tuple[int, ...]) -> int:
    """The inverse of `mask`."""
    return sum((state >> wire & 1) << place for place, wire in enumerate(reversed(wires)))


def rotation(generator: np.ndarray) -> Kind:
    """exp(−iθ·generator)."""
    values, vectors = np.linalg.eigh(generator)
    starts = np.flatnonzero(np.diff(values, prepend=-np.inf) > NEGLIGIBLE * np.abs(values).max())
    spaces = np.split(vectors, starts[1:], axis=1)
    return Kind(values[starts], np.array([space @ space.conj().T for space in spaces], complex))


def _pauli(letters: str) -> np.ndarray:
    return reduce(np.kron, (np.array(_PAULIS[letter]) for letter in letters))


@lru_cache(maxsize=64)
def sum_rotation(terms: tuple[tuple[str, float], ...]) -> Kind:
    """The rotation about a weighted sum of Pauli words, which need not commute."""
    return rotation(np.sum([weight * _pauli(letters) for letters, weight in terms], axis=0))


@lru_cache(maxsize=256)
def pauli_rotation(letters: str) -> Kind:
    word = _pauli(letters)
    identity = np.eye(len(word), dtype=complex)
    return Kind(np.array([1.0, -1.0]), np.array([identity + word, identity - word]) / 2)


CNOT = Kind(np.zeros(1), np.eye(4, dtype=complex)[None, [0, 1, 3, 2]])


@lru_cache(maxsize=64)
def _fixed(entries: bytes, rows: int) -> Kind:
    return Kind(np.zeros(1), np.frombuffer(entries, dtype=complex).reshape(1, rows, -1))


def fixed(matrix: np.ndarray) -> Kind:
    """Equal matrices give the same object, so that equal blocks are worked out once."""
    if np.array_equal(matrix, CNOT.parts[0]):
        return CNOT
    return _fixed(np.asarray(matrix, dtype=complex).tobytes(), len(matrix))


def is_diagonal(matrix: np.ndarray) -> bool:
    return np.count_nonzero(matrix) == np.count_nonzero(matrix.diagonal())


def z_expansion(diagonal: np.ndarray) -> dict[int, float]:
    """A real diagonal as the weights of Z words, each a mask of the gate's own wires."""
    weights = hadamard(len(diagonal)) @ diagonal / len(diagonal)
    return {word: weight for word, weight in enumerate(weights.tolist()) if weight}


@lru_cache(maxsize=256)
def _z_rotation(words: tuple[int, ...], weights: tuple[float, ...], width: int) -> Kind:
    return rotation(np.diag(hadamard(2**width)[:, words] @ weights))


def as_gate(phases: Phases) -> Gate:
    words = tuple(gathered(word, phases.wires) for word in phases.words)
    return Gate(_z_rotation(words, phases.weights, len(phases.wires)), phases.wires, phases.slot)
