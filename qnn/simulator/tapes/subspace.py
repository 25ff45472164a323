"""The basis states that a constrained mixer reaches from its start, and its gates over them.

A basis state is a mask of the block's own wires, the first wire highest.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from qnn.simulator.kernels import paulis
from qnn.simulator.kernels.bases import Basis, FixedWeight, Listed
from qnn.simulator.kernels.sparse import FixedWeightMixer, SparseMixer
from qnn.simulator.memory import ENERGY_BYTES, fits, require_memory
from qnn.simulator.tapes.gates import NEGLIGIBLE, SparseState, Unfit, gathered
from qnn.simulator.tapes.layers import find_blocks
from qnn.simulator.tapes.preparation import FixedGate, prepared

# For a listed state: its mask twice over, its row in the cost's tables, and the start's amplitude.
LISTED_BYTES = 56
# Two levels as 32-bit integers, and their copy while the lists are joined.
_PAIR_BYTES = 16
# A subspace of up to this size is quick whatever share of all the states it is.
_ALWAYS_LISTED = 2**10
# Before a subspace of over this size is built, the others are forgotten.
_LARGE = 2**22
_PREVIEW_AMPLITUDES = 64
# A long preparation rounds its amplitudes by about this share.
_PREPARATION_ROUNDING = 1e-12
_BATCH = 2**16
# The states of a hop's two wires that must rest, and that move.
_ZERO_ZERO, _ONE_ZERO = np.array([[0b00], [0b10]], dtype=np.uint64)
# A subspace's size is estimated from this many states, which is well within a factor of two.
_SAMPLE = 2**12
_REMEDY = "Use fewer wires, or a weight further from half of them."


@dataclass(frozen=True, eq=False)
class Fused:
    """Rotations that flip the same wires and commute, as one rotation of pairs of states.

    Attributes:
        flip: The wires that differ within a pair.
        about_y: Whether a pair turns about Y, and not X.
        terms: For each term its word, its controls and their values, as in `PairRotation`.
        weights: The weight of each term.
        angles: Which of the rotation's angles, counted from 0, multiplies each term.
    """

    flip: int
    about_y: bool
    terms: tuple[tuple[int, int, int], ...]
    weights: tuple[float, ...]
    angles: tuple[int, ...]

    @cached_property
    def is_hop(self) -> bool:
        """Whether it depends only on the two wires that it flips."""
        inside = all((word | controls) & ~self.flip == 0 for word, controls, _ in self.terms)
        return inside and self.flip.bit_count() == 2

    @cached_property
    def hop(self) -> Fused:
        """A hop as a rotation of its two wires alone."""
        wires = self.flip.bit_length() - 1, (self.flip & -self.flip).bit_length() - 1
        terms = tuple(
            (gathered(a, wires), gathered(b, wires), gathered(c, wires)) for a, b, c in self.terms
        )
        return replace(self, flip=0b11, terms=terms)

    @cached_property
    def may_rest(self) -> bool:
        """Whether its rate can be 0 for some pairs, as a mixer with a constraint needs."""
        return len(set(self.terms)) > 1 or self.terms[0][1] != 0

    @cached_property
    def scales(self) -> list[float]:
        """The largest weight that each angle multiplies."""
        largest = np.zeros(max(self.angles) + 1)
        np.maximum.at(largest, list(self.angles), np.abs(self.weights))
        return list(largest.tolist())

    def rates(self, states: np.ndarray, angles: Sequence[float] | np.ndarray) -> np.ndarray:
        """The angle by which each state turns towards its partner."""
        weights = np.multiply(self.weights, np.take(angles, self.angles))
        found = paulis.rates(states, np.array(self.terms, dtype=np.uint64), weights)
        found[np.abs(found) <= NEGLIGIBLE * np.abs(weights).sum()] = 0.0
        return found

    def derivatives(self, states: np.ndarray) -> np.ndarray:
        """The derivative of each state's rate in each angle, of shape (states, angles)."""
        return np.array([self.rates(states, unit) for unit in np.eye(max(self.angles) + 1)]).T


fused = lru_cache(maxsize=2**14)(Fused)
# A rotation, and stand-ins for its angles that turn the same pairs.
Move = tuple[Fused, tuple[float, ...]]


class Mixer(NamedTuple):
    """A layer's rotations as the engine's gates, whose angles are linear in the rotations'.

    The angle of gate `gates[i]` has the term factors[i]·angles[sources[i]], where `angles` are
    those of all the rotations, end to end.
    """

    engine: SparseMixer
    n_gates: int
    gates: np.ndarray
    sources: np.ndarray
    factors: np.ndarray


class Subspace:
    """All the states of one weight, or else the `states` listed in ascending order."""

    def __init__(self, basis: Basis, start: SparseState, states: np.ndarray | None = None) -> None:
        self.basis, self._start, self._states = basis, start, states
        self._mixers: dict[tuple[tuple[Fused, ...], int], Mixer] = {}

    @cached_property
    def start(self) -> np.ndarray | None:
        """The amplitude of each level, or None for the uniform state."""
        basis, states, amplitudes = self.basis, self._start.states, self._start.amplitudes
        if np.abs(amplitudes * basis.count**0.5 - 1).max() < _PREPARATION_ROUNDING:
            return None
        vector = np.zeros(basis.count, dtype=complex)
        if isinstance(basis, FixedWeight):
            for first in range(0, len(states), _BATCH):
                batch = Listed(basis.wires, states[first : first + _BATCH])
                levels = basis.levels(batch.bits(np.arange(batch.count)))
                vector[levels] = amplitudes[first : first + _BATCH]
        else:
            assert self._states is not None
            vector[self._states.searchsorted(states)] = amplitudes
        return vector

    def mixer(self, rotations: tuple[Fused, ...], columns: int) -> Mixer:
        """A layer of these rotations, beside other variables that have `columns` joint levels."""
        key = rotations, columns
        if key not in self._mixers:
            if isinstance(self.basis, FixedWeight):
                engine, derivatives = _hopping_gates(self.basis, rotations, columns)
            else:
                assert self._states is not None
                engine, derivatives = _listed_gates(self._states, rotations)
            entries: list[tuple[int, int, float]] = []
            gate = source = 0
            for matrix in derivatives:
                rows, angles = matrix.nonzero()
                entries += zip(rows + gate, angles + source, matrix[rows, angles], strict=True)
                gate, source = gate + matrix.shape[0], source + matrix.shape[1]
            gates, sources, factors = np.reshape(entries, (-1, 3)).T
            self._mixers[key] = Mixer(engine, gate, gates.astype(int), sources.astype(int), factors)
        return self._mixers[key]


def _hop_wires(rotation: Fused, width: int) -> tuple[int, int]:
    lowest = rotation.flip & -rotation.flip
    return width - rotation.flip.bit_length(), width - lowest.bit_length()


def _hopping_gates(
    basis: FixedWeight, rotations: Sequence[Fused], columns: int
) -> tuple[SparseMixer, list[np.ndarray]]:
    gates = [(*_hop_wires(rotation, basis.wires), rotation.about_y) for rotation in rotations]
    derivatives = [rotation.hop.derivatives(_ONE_ZERO) for rotation in rotations]
    return FixedWeightMixer(basis, gates, columns), derivatives


def _find(states: np.ndarray, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where each wanted state is among the sorted `states`, and whether it is there."""
    places = states.searchsorted(wanted).clip(max=len(states) - 1)
    return places, states[places] == wanted


def _listed_gates(
    states: np.ndarray, rotations: Sequence[Fused]
) -> tuple[SparseMixer, list[np.ndarray]]:
    """One gate for each set of a rotation's pairs that turn alike at any angles."""
    lists: list[np.ndarray] = []
    known: dict[Fused, tuple[range, np.ndarray]] = {}
    for rotation in dict.fromkeys(rotations):
        # A pair's first member is the one with the first flipped wire set.
        firsts = np.flatnonzero(states >> rotation.flip.bit_length() - 1 & 1)
        seconds, inside = _find(states, states[firsts] ^ np.uint64(rotation.flip))
        pairs = np.column_stack([firsts[inside], seconds[inside]]).astype(np.uint32)
        # Pairs that turn alike at unrelated angles do so at all.
        unrelated = np.random.default_rng(0).uniform(1, 2, max(rotation.angles) + 1)
        found = rotation.rates(states[pairs[:, 0]], unrelated)
        distinct, examples = np.unique(found, return_index=True)
        start = len(lists)
        lists += [pairs[found == rate] for rate in distinct if rate]
        require_memory((sum(map(len, lists)),), _PAIR_BYTES // 2)
        derivatives = rotation.derivatives(states[pairs[examples[distinct != 0], 0]])
        known[rotation] = range(start, len(lists)), derivatives
    gates = [(number, rotation.about_y) for rotation in rotations for number in known[rotation][0]]
    return SparseMixer(len(states), lists, gates), [known[rotation][1] for rotation in rotations]


def _at_least(states: np.ndarray, moves: Sequence[Move]) -> int:
    """A lower estimate of how many states the moves reach, from a sample and with no listing.

    A move that flips a wire which has not varied so far leads only to new states. So it multiplies
    their number by one plus the share of them that it moves.
    """
    rng, count = np.random.default_rng(0), float(len(states))
    varied = int(np.bitwise_or.reduce(states ^ states[0]))
    for rotation, angles in moves:
        if rotation.flip & ~varied:
            states = rng.choice(states, min(len(states), _SAMPLE), replace=False)
            new = states[rotation.rates(states, angles) != 0] ^ np.uint64(rotation.flip)
            count *= 1 + len(new) / len(states)
            states, varied = np.append(states, new), varied | (rotation.flip if len(new) else 0)
    return int(count / 2)


def _closure(states: np.ndarray, width: int, moves: Sequence[Move]) -> np.ndarray:
    """The least set that holds `states`, and that no move leaves."""
    if width > paulis.MOST_WIRES:
        raise Unfit(f"a mixer that is not a connected XY one joins over {paulis.MOST_WIRES} wires")
    # About a quarter of the states are in a pair of each rotation.
    bytes_each = ENERGY_BYTES + LISTED_BYTES + len(moves) * _PAIR_BYTES // 4
    remedy = "The mixer reaches at least that many. Use fewer wires."
    if not fits((2**width,), bytes_each):
        require_memory((_at_least(states, moves),), bytes_each, remedy)
    settled, turn = 0, 0
    while settled < len(moves):
        rotation, angles = moves[turn % len(moves)]
        partners = states[rotation.rates(states, angles) != 0] ^ np.uint64(rotation.flip)
        new = partners[~_find(states, partners)[1]]
        settled, turn = 1 if len(new) else settled + 1, turn + 1
        if len(new):
            if len(states) + len(new) > max(_ALWAYS_LISTED, 3 * 2**width // 4):
                raise Unfit("the mixer reaches most of the basis states")
            require_memory((len(states) + len(new),), bytes_each, remedy)
            states = np.sort(np.concatenate([states, new]), kind="stable")
    return states


def _one_weight(states: np.ndarray) -> int | None:
    weights = np.bitwise_count(states)
    return int(weights[0]) if weights.min() == weights.max() else None


def _keeps_weight(move: Move) -> bool:
    rotation, angles = move
    return rotation.is_hop and not rotation.hop.rates(_ZERO_ZERO, angles)[0]


@lru_cache(maxsize=8)
def reach(width: int, gates: tuple[FixedGate, ...], moves: tuple[Move, ...]) -> Subspace | str:
    """The subspace that the moves reach from the state that the gates prepare, or why not."""
    try:
        return _reach(width, gates, moves)
    except Unfit as reason:
        # As an answer it is remembered, which an exception would not be.
        return str(reason)


def _reach(width: int, gates: tuple[FixedGate, ...], moves: tuple[Move, ...]) -> Subspace:
    hops = all(map(_keeps_weight, moves))
    turning = (r for r, angles in moves if hops and r.hop.rates(_ONE_ZERO, angles)[0])
    connected = hops and len(find_blocks((_hop_wires(r, width) for r in turning), width)) == 1
    if connected and not fits((math.comb(width, width // 2),)):
        weight = _one_weight(prepared(width, gates, _PREVIEW_AMPLITUDES).states)
        require_memory((math.comb(width, weight or 0),), ENERGY_BYTES, _REMEDY)
    start = prepared(width, gates)
    if len(start.states) > 2**width // 2:
        raise Unfit("gates that are not diagonal join wires that start in most of their states")
    weight = _one_weight(start.states) if hops else None
    if weight is not None and (connected or len(start.states) == math.comb(width, weight)):
        subspace = Subspace(FixedWeight(width, weight), start)
    else:
        states = _closure(start.states, width, moves)
        subspace = Subspace(Listed(width, states), start, states)
    if subspace.basis.count > _LARGE:
        reach.cache_clear()
    return subspace
