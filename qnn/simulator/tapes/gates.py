"""The two things that a circuit is read into: gates, and phases that are sums of Z words.

Wires are numbered from 0, and a set of wires is a bit mask. An angle is a slot in the circuit's
list of values. Slot 0 always holds 1. Within a gate, the first wire is the highest bit.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, reduce
from typing import NamedTuple

import numpy as np
from scipy.linalg import hadamard

# The widest gate whose matrix is built.
MOST_WIRES = 6
# The most basis states of a variable whose layers are matrices.
MOST_LEVELS = 64
# An amplitude or a matrix entry below this is rounding error.
NEGLIGIBLE = 1e-14
_PAULIS = {"I": np.eye(2), "X": [[0, 1], [1, 0]], "Y": [[0, -1j], [1j, 0]], "Z": [[1, 0], [0, -1]]}


class Unfit(Exception):
    """The circuit needs a general simulator. The message says why."""


class PairRotation(NamedTuple):
    """exp(−iθG), where G joins each basis state s only to s ⊕ flip, as Pauli words do.

    ⟨s ⊕ flip|G|s⟩ is Σ weights[t]·(−1)^|s & words[t]|, times i if `about_y`. It is 0 unless the
    wires `controls` have the `control_values`.
    """

    flip: int
    about_y: bool
    words: tuple[int, ...]
    weights: tuple[float, ...]
    controls: int = 0
    control_values: int = 0


@dataclass(frozen=True, eq=False)
class Unitary:
    """The small gate U(θ) = Σ exp(−iθ·rates[j])·parts[j]. A fixed gate has one part.

    `pairs` is the same gate as a rotation of pairs, if it is one.
    """

    rates: np.ndarray
    parts: np.ndarray
    pairs: PairRotation | None = None

    def matrix(self, angle: float) -> np.ndarray:
        return np.einsum("j,jab->ab", np.exp(-1j * angle * self.rates), self.parts)


@dataclass(frozen=True, eq=False)
class SparseState:
    """The state Σ amplitudes[i]·|states[i]⟩, made from zeros. The states are in ascending order."""

    states: np.ndarray
    amplitudes: np.ndarray


# A gate that is too wide for a matrix is a bare `PairRotation`.
Action = Unitary | SparseState | PairRotation


class Gate(NamedTuple):
    """An action on some wires, by the angle factor·values[slot]."""

    action: Action
    wires: tuple[int, ...]
    slot: int = 0
    factor: float = 1.0


class Phases(NamedTuple):
    """exp(−i·values[slot]·Σ weights[t]·Z(words[t])). The words lie within `wires`."""

    words: tuple[int, ...]
    weights: tuple[float, ...]
    wires: tuple[int, ...]
    slot: int = 0


Element = Gate | Phases


@dataclass(frozen=True, eq=False)
class Reading:
    """What one operation reads as, but for its slot. Comparing two takes no time."""

    elements: tuple[Element, ...]


# Equal elements give the same object, so a circuit that was seen before is known at once.
reading = lru_cache(maxsize=2**13)(Reading)


def pairs_of(element: Element) -> PairRotation | None:
    """The element as a rotation of pairs on its own wires, if it is one."""
    if isinstance(element, Phases):
        return None
    action = element.action
    if isinstance(action, Unitary):
        return action.pairs
    return action if isinstance(action, PairRotation) else None


def mask(wires: Sequence[int], picked: int = -1) -> int:
    """The mask of those wires that are set in `picked`, whose highest bit is the first wire."""
    return sum(1 << wire for place, wire in enumerate(reversed(wires)) if picked >> place & 1)


def gathered(state: int, wires: Sequence[int]) -> int:
    """The inverse of `mask`."""
    return sum((state >> wire & 1) << place for place, wire in enumerate(reversed(wires)))


def z_expansion(diagonal: np.ndarray) -> dict[int, float]:
    """A real diagonal as the weights of Z words, each a mask of the gate's own wires."""
    weights = hadamard(len(diagonal)) @ diagonal / len(diagonal)
    return {word: weight for word, weight in enumerate(weights.tolist()) if weight}


def _as_pairs(generator: np.ndarray) -> PairRotation | None:
    flips = np.unique(np.bitwise_xor(*generator.nonzero())).tolist()
    if len(flips) != 1 or flips == [0]:
        return None
    states = np.arange(len(generator))
    entries = generator[states ^ flips[0], states]
    about_y = bool(entries.imag.any())
    if about_y and entries.real.any():
        return None
    terms = z_expansion(entries.imag if about_y else entries.real)
    return PairRotation(flips[0], about_y, tuple(terms), tuple(terms.values()))


def rotation(generator: np.ndarray) -> Unitary:
    """exp(−iθ·generator)."""
    values, vectors = np.linalg.eigh(generator)
    starts = np.flatnonzero(np.diff(values, prepend=-np.inf) > NEGLIGIBLE * np.abs(values).max())
    projectors = [space @ space.conj().T for space in np.split(vectors, starts[1:], axis=1)]
    return Unitary(values[starts], np.array(projectors, complex), _as_pairs(generator))


def _pauli(letters: str) -> np.ndarray:
    return reduce(np.kron, (np.array(_PAULIS[letter]) for letter in letters))


@lru_cache(maxsize=64)
def sum_rotation(terms: tuple[tuple[str, float], ...]) -> Unitary:
    """The rotation about a weighted sum of Pauli words, which need not commute."""
    return rotation(np.sum([weight * _pauli(letters) for letters, weight in terms], axis=0))


def pauli_pairs(letters: str, wires: Sequence[int]) -> PairRotation:
    """The rotation about a Pauli word, in masks of these wires."""
    flip = mask([wire for wire, letter in zip(wires, letters, strict=True) if letter in "XY"])
    word = mask([wire for wire, letter in zip(wires, letters, strict=True) if letter in "YZ"])
    # Y is iXZ, so each two of them give −1.
    couples, odd = divmod(letters.count("Y"), 2)
    return PairRotation(flip, bool(odd), (word,), ((-1.0) ** couples,))


@lru_cache(maxsize=1024)
def pauli_rotation(letters: str) -> Unitary | PairRotation:
    pairs = pauli_pairs(letters, range(len(letters))[::-1])
    if len(letters) > MOST_WIRES:
        return pairs
    word, identity = _pauli(letters), np.eye(2 ** len(letters), dtype=complex)
    return Unitary(np.array([1.0, -1.0]), np.array([identity + word, identity - word]) / 2, pairs)


def pauli_element(letters: str, wires: tuple[int, ...], weight: float) -> Element:
    """exp(−iθ·weight·word), for a word with no I in it."""
    if not letters.strip("Z"):
        return Phases((mask(wires),), (weight,), wires)
    return Gate(pauli_rotation(letters), wires, 0, weight)


CNOT = Unitary(np.zeros(1), np.eye(4, dtype=complex)[None, [0, 1, 3, 2]])


@lru_cache(maxsize=1024)
def _fixed(entries: bytes, rows: int) -> Unitary:
    return Unitary(np.zeros(1), np.frombuffer(entries, dtype=complex).reshape(1, rows, rows))


def fixed(matrix: np.ndarray) -> Unitary:
    """Equal matrices give the same object, so that equal blocks are worked out once."""
    if np.array_equal(matrix, CNOT.parts[0]):
        return CNOT
    return _fixed(np.asarray(matrix, dtype=complex).tobytes(), len(matrix))


def is_diagonal(matrix: np.ndarray) -> bool:
    return np.count_nonzero(matrix) == np.count_nonzero(matrix.diagonal())


@lru_cache(maxsize=256)
def _z_rotation(words: tuple[int, ...], weights: tuple[float, ...], width: int) -> Unitary:
    return rotation(np.diag(hadamard(2**width)[:, words] @ weights))


def as_gate(phases: Phases) -> Gate:
    words = tuple(gathered(word, phases.wires) for word in phases.words)
    return Gate(_z_rotation(words, phases.weights, len(phases.wires)), phases.wires, phases.slot)
