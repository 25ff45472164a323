"""Mixers of a variable with too many levels for a matrix: lists of gates that each turn pairs."""

import math
from collections import deque
from collections.abc import Sequence
from functools import cache, lru_cache
from itertools import combinations, islice

import numpy as np

from qnn._compiled import compiled
from qnn.errors import TooLargeError
from qnn.simulator.kernels import pairs as kernels
from qnn.simulator.kernels import threads
from qnn.simulator.kernels.bases import FixedWeight, binomials
from qnn.simulator.kernels.simd import LANES

# A tile of this many rows stays in the second cache, with its adjoint.
MOST_ROWS = 1024
# Up to this many levels, gathering tiles costs more than it saves.
_FEW_LEVELS = 2000
# Wires kept out of every stage, whose states fill the lanes of the vectors.
_LANE_WIRES = 6
# There is a list for each two wires of a stage.
_MOST_STAGE_WIRES = 64
# A stage's index is kept while this many stages, or entries, are. The others are made on each use.
_KEPT_STAGES, _KEPT_ENTRIES = 4, 2**23
_INDEX_BYTES = 4
# What Python takes for a gate while it sorts the gates into stages.
_GATE_BYTES = 300


class SparseMixer:
    """Gates that each rotate some pairs of levels (a, b), about X or about Y, with a as |0⟩.

    Args:
        levels: The variable's number of levels.
        lists: Lists of pairs, each of shape (pairs, 2) with no level twice.
        gates: For each gate in order, the number of its list and whether it is about Y.
    """

    def __init__(
        self, levels: int, lists: Sequence[np.ndarray], gates: Sequence[tuple[int, bool]]
    ) -> None:
        self.levels = levels
        self._pairs = np.concatenate([np.empty((0, 2), np.uint32), *lists], dtype=np.uint32)
        self._bounds = np.cumsum([[0, *map(len, lists)]], axis=1)
        rows = [(number, *gate) for number, gate in enumerate(gates)]
        self._stages = [np.array(rows, dtype=np.int64).reshape(-1, 3)]
        self._sectors = np.array([[0, levels, 1]])

    def _index(self, stage: int, columns: int) -> np.ndarray | None:
        """The level of each row of each copy, or None to work in place."""
        tiled = self.levels <= MOST_ROWS and columns > 1
        return np.arange(self.levels, dtype=np.uint32) if tiled else None

    def turn(
        self, psi: np.ndarray, back: np.ndarray | None, outer: int, inner: int, angles: np.ndarray
    ) -> np.ndarray:
        """Apply each gate exp(−i·angle·G) along the middle axis of (outer, levels, inner).

        With the adjoint state λ in `back`, undo them on both, and return each gate's Im⟨λ|G|ψ⟩.
        """
        count, overlaps = outer * self.levels * inner, np.zeros(len(angles))
        states = (psi, psi) if back is None else (psi, back)
        shape = outer, self.levels, inner, 1 if back is None else 2
        order = range(len(self._stages))
        for stage in order if back is None else reversed(order):
            gates, index = self._stages[stage], self._index(stage, outer * inner)
            sums = np.zeros((threads.chunks(count), len(gates)))
            common = *states, shape, self._pairs, self._bounds, gates, angles, sums
            if index is None:
                threads.share(kernels.turn_in_place, count, *common)
            else:
                threads.share(kernels.turn_in_tiles, count, *common, self._sectors, index)
            if back is not None:
                overlaps[gates[:, 0]] = sums.sum(axis=0)
        return overlaps


class FixedWeightMixer(SparseMixer):
    """Gates that each move a one between two wires (a, b), with the one on a as |0⟩.

    About X such a gate's generator is (XX + YY)/2. The gates are sorted into stages that each touch
    a few wires. A sector is then a weight on those wires, a row is one of their states, and a copy
    is a state of the other wires. So the lists of pairs are short whatever the variable's size.

    Args:
        basis: The variable.
        gates: For each gate in order, its two wires a < b, and whether it is about Y.
        columns: The joint number of levels of the other variables.
    """

    def __init__(
        self, basis: FixedWeight, gates: Sequence[tuple[int, int, bool]], columns: int
    ) -> None:
        if basis.count > 2**32:
            raise TooLargeError(f"A variable may have 2³² levels; got {basis.count:,}.")
        self.levels, self._basis = basis.count, basis
        stages = _sort_into_stages(gates, basis.wires, _stage_width(basis, columns))
        self._width = width = max([2, *(len(wires) for wires, _ in stages)])
        number = {pair: index for index, pair in enumerate(combinations(range(width), 2))}
        self._stages, self._wires = [], []
        for wires, members in stages:
            # All stages are made equally wide, so that they share their lists. A stage at either
            # end of the wires is gathered in whole vectors, so it is widened at its nearer end.
            inward = range(basis.wires)[:: -1 if min(wires) + max(wires) >= basis.wires else 1]
            idle = list(islice((wire for wire in inward if wire not in wires), width - len(wires)))
            self._wires.append(np.array(sorted([*wires, *idle])))
            place = {wire: index for index, wire in enumerate(self._wires[-1].tolist())}
            listed = [number[place[gates[g][0]], place[gates[g][1]]] for g in members]
            self._stages.append(np.column_stack([members, listed, [gates[g][2] for g in members]]))

        self._weights = weights = _moving_weights(basis, width)
        rows = np.array([math.comb(width, w) for w in weights], dtype=np.int64)
        copies = [math.comb(basis.wires - width, basis.weight - w) for w in weights]
        self._starts = np.cumsum([0, *(rows * copies)])
        self._sectors = np.column_stack([self._starts[:-1], rows, copies]).astype(np.int64)
        lists = [hops(width, w).reshape(-1, 2) for w in weights]
        self._pairs = np.concatenate([np.empty((0, 2), np.uint32), *lists])
        lengths = np.repeat([math.comb(width - 2, w - 1) for w in weights], len(number))
        ends = np.cumsum([0, *lengths], dtype=np.int64)
        self._bounds = ends[np.arange(len(weights))[:, None] * len(number) + range(len(number) + 1)]
        self._kept: dict[int, np.ndarray] = {}

    def _index(self, stage: int, columns: int) -> np.ndarray | None:
        basis = self._basis
        if self._width == basis.wires and self._weights:
            return super()._index(stage, columns)
        if stage in self._kept:
            return self._kept[stage]
        index = np.empty(self._starts[-1], dtype=np.uint32)
        # Counted from the last wire, a state's rank from the end is a sum over its ones.
        inside = basis.wires - 1 - self._wires[stage][::-1]
        outside = np.setdiff1d(np.arange(basis.wires), inside)
        choose = binomials(basis.wires, basis.weight)
        for weight, start, stop in zip(self._weights, self._starts, self._starts[1:], strict=False):
            _fill_index(index[start:stop], choose, inside, outside, _ones(self._width, weight))
        if stage < _kept_stages(self.levels):
            self._kept[stage] = index
        return index


def _kept_stages(levels: int) -> int:
    return max(_KEPT_STAGES, _KEPT_ENTRIES // levels)


def fixed_weight_bytes(basis: FixedWeight, gates: int) -> int:
    """At most how much memory a `FixedWeightMixer` of so many gates takes."""
    indices = min(gates, _kept_stages(basis.count) + 1)
    return indices * basis.count * _INDEX_BYTES + gates * _GATE_BYTES


def _moving_weights(basis: FixedWeight, width: int) -> range:
    """The weights that `width` of the wires can have, with both a one and a zero among them."""
    return range(max(1, basis.weight - (basis.wires - width)), min(width - 1, basis.weight) + 1)


def _stage_width(basis: FixedWeight, columns: int) -> int:
    """The most wires that a stage should touch."""
    widest = min(basis.wires, _MOST_STAGE_WIRES)
    if columns < LANES // 2:
        if basis.count <= _FEW_LEVELS and widest == basis.wires:
            return widest
        widest = min(widest, basis.wires - _LANE_WIRES)
    for width in range(widest, 2, -1):
        if all(math.comb(width, w) <= MOST_ROWS for w in _moving_weights(basis, width)):
            return width
    return 2


def _sort_into_stages(
    gates: Sequence[tuple[int, int, bool]], n_wires: int, width: int
) -> list[tuple[set[int], list[int]]]:
    """Each stage's wires and gates. Gates keep their order only where they share a wire."""
    queues: list[deque[int]] = [deque() for _ in range(n_wires)]
    depths, reached = [], [0] * n_wires
    for gate, (a, b, _) in enumerate(gates):
        queues[a].append(gate)
        queues[b].append(gate)
        reached[a] = reached[b] = max(reached[a], reached[b]) + 1
        depths.append(reached[a])

    def next_on(wires: Sequence[int]) -> set[int]:
        firsts = {queues[wire][0] for wire in wires if queues[wire]}
        return {g for g in firsts if queues[gates[g][0]][0] == queues[gates[g][1]][0] == g}

    stages: list[tuple[set[int], list[int]]] = []
    ready = next_on(range(n_wires))
    while ready:
        wires, members = set[int](), []
        while ready:
            # Taking the shallowest gate grows a square of a complete graph, not one long row.
            new, _, gate = min((len({*gates[g][:2]} - wires), depths[g], g) for g in ready)
            if len(wires) + new > width:
                break
            wires.update(gates[gate][:2])
            inside = {gate}
            while inside:
                members.append(gate := inside.pop())
                ready.discard(gate)
                for wire in gates[gate][:2]:
                    queues[wire].popleft()
                ready |= (freed := next_on(gates[gate][:2]))
                inside.update(g for g in freed if wires.issuperset(gates[g][:2]))
        stages.append((wires, members))
    return stages


@cache
def _ones(width: int, weight: int) -> np.ndarray:
    """For each state in order, where its ones are, counted from the last wire."""
    return width - 1 - np.array(list(combinations(range(width), weight)))[:, ::-1].copy()


@lru_cache(maxsize=64)
def hops(width: int, weight: int) -> np.ndarray:
    """For each two wires a < b, the levels with a one on a alone, and with it moved to b.

    The shape is (pairs of wires, pairs of levels, 2). Moving a one keeps the levels in order.
    """
    basis = FixedWeight(width, weight)
    bits = basis.bits(np.arange(basis.count)).T
    lists = [
        [np.flatnonzero(bits[a] > bits[b]), np.flatnonzero(bits[a] < bits[b])]
        for a, b in combinations(range(width), 2)
    ]
    return np.array(lists, dtype=np.uint32).transpose(0, 2, 1).copy()


@compiled
def _fill_index(
    index: np.ndarray, choose: np.ndarray, inside: np.ndarray, outside: np.ndarray, ones: np.ndarray
) -> None:
    """The levels of one sector, whose rows have `ones` among the wires `inside`.

    With its ones at p₁ < p₂ < …, a state is Σ C(pᵢ, i) places from the last level. For each copy,
    `gains[i, j]` is what that sum gains when the row's one number i is on inside[j]: its own term,
    and the change in the terms of the copy's later ones, which each move up by one.
    """
    rows, weight = ones.shape
    others = choose.shape[1] - 1 - weight
    picks, gains = np.arange(others), np.empty((weight, len(inside)), dtype=np.int64)
    for copy in range(len(index) // rows - 1, -1, -1):
        level = choose[-1, -1] - 1
        for other in range(others):
            level -= choose[outside[picks[other]], other + 1]
        for i in range(weight):
            earlier, moved = others, 0
            for j in range(len(inside) - 1, -1, -1):
                while earlier and outside[picks[earlier - 1]] > inside[j]:
                    place = outside[picks[earlier - 1]]
                    moved += choose[place, earlier + i + 1] - choose[place, earlier + i]
                    earlier -= 1
                gains[i, j] = choose[inside[j], earlier + i + 1] + moved
        for row in range(rows):
            gained = 0
            for i in range(weight):
                gained += gains[i, np.uint64(ones[row, i])]
            index[copy * rows + row] = level - gained
        # On to the copy whose ones make the next larger binary number.
        for other in range(others):
            if other == others - 1 or picks[other] + 1 < picks[other + 1]:
                picks[other] += 1
                break
            picks[other] = other
