"""Which wires hold which variable, and the conversions between bits, levels and state numbers."""

import math
from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import chain

import numpy as np
from scipy import sparse

from qnn._compiled import compiled
from qnn.simulator import engine

Groups = tuple[tuple[int, ...], ...]
# Groups of wires, each with the number of its bits that are set.
Choices = tuple[tuple[tuple[int, ...], int], ...]
Blocks = tuple[int | engine.FixedWeight, ...]


class Encoding:
    """A problem's constraints: one-hot `groups`, `choose` groups of fixed weight, and free bits.

    A *block* is what one mixer acts on: a group of either kind, or a free bit. The simulator gives
    each block one axis. A row of *levels* describes a valid state: the place of the set bit in each
    one-hot group, and then every other wire's bit, in order.

    Attributes:
        constraints: Each group with its weight, the one-hot ones first.
        free: The wires outside every group.
        blocks: The groups and then the free bits, as the engine takes them.
        sizes: The number of states of each block.
        wires: The wire of each of the engine's columns. A free bit has a column for 0, which sets
            no wire and is written as `n_qubits`, and one for 1.
        in_order: Whether `wires` is simply 0 to n_qubits − 1.
        owners: The block of each wire.
        shares: How often each wire is set, among valid states.
        n_decisions: One for each free bit and one-hot group, and min(k, n − k) for k of n.
    """

    def __init__(self, n_qubits: int, groups: Groups = (), choose: Choices = ()) -> None:
        self.n_qubits, self.groups, self.choose = n_qubits, groups, choose
        self._key = n_qubits, groups, choose
        self._hash = hash(self._key)
        self.constraints: Choices = (*((group, 1) for group in groups), *choose)
        grouped = [group for group, _ in self.constraints]
        self.free = sorted(set(range(n_qubits)).difference(*grouped))
        self._plain = sorted(set(range(n_qubits)).difference(*groups))
        fixed = [engine.FixedWeight(len(group), weight) for group, weight in choose]
        self.blocks: Blocks = (*map(len, groups), *fixed, *(2 for _ in self.free))
        counts = [math.comb(len(group), weight) for group, weight in self.constraints]
        self.sizes = (*counts, *(2 for _ in self.free))
        self.n_states = math.prod(counts) << len(self.free)
        self.n_variables = len(groups) + len(self._plain)
        smaller_sides = sum(min(weight, len(group) - weight) for group, weight in choose)
        self.n_decisions = max(1, len(groups) + len(self.free) + smaller_sides)

        self.wires = np.concatenate([*grouped, *((n_qubits, wire) for wire in self.free)])
        self.in_order = np.array_equal(self.wires, np.arange(n_qubits))
        # The wires block by block, and where each block begins among them.
        self.members = self.wires[self.wires < n_qubits]
        widths = np.array([*map(len, grouped), *(1 for _ in self.free)])
        self.bounds = np.cumsum([0, *widths])
        self.owners = np.empty(n_qubits, dtype=np.int64)
        self.owners[self.members] = np.repeat(np.arange(len(widths)), widths)
        # The mean number of set bits in each block.
        self.weights = np.array(
            [*(w for _, w in self.constraints), *(0.5 for _ in self.free)], float
        )
        self.shares = (self.weights / widths)[self.owners]

        variables = [*groups, *((n_qubits, wire) for wire in self._plain)]
        self._level_wires = np.concatenate(variables)
        self._n_levels = np.array([len(variable) for variable in variables])
        self._first_levels = self._n_levels.cumsum() - self._n_levels

    def bits(self, levels: np.ndarray) -> np.ndarray:
        """Levels of shape (..., n_variables) as bits of shape (..., n_qubits)."""
        if not self.groups:
            return levels.astype(float)
        bits = np.zeros((*levels.shape[:-1], self.n_qubits + 1))
        np.put_along_axis(bits, self._level_wires[self._first_levels + levels], 1.0, axis=-1)
        return bits[..., :-1]

    def levels(self, bits: np.ndarray) -> np.ndarray:
        """The inverse of `bits`, for valid rows."""
        places = [bits[..., list(group)].argmax(axis=-1)[..., None] for group in self.groups]
        return np.concatenate([*places, bits[..., self._plain]], axis=-1).astype(np.int64)

    def valid(self, bits: np.ndarray) -> np.ndarray:
        """Whether each row has the right number of bits set in every group."""
        valid = np.ones(bits.shape[:-1], dtype=bool)
        for group, weight in self.constraints:
            valid &= bits[..., list(group)].sum(axis=-1) == weight
        return valid

    def unravel(self, indices: np.ndarray) -> np.ndarray:
        """The levels of the valid states with these numbers; the last block runs fastest."""
        if not self.choose:
            levels = np.empty((*indices.shape, self.n_variables), dtype=np.int64)
            _fill_digits(levels.reshape(-1, self.n_variables), indices.ravel(), self._n_levels)
            return levels
        columns = engine.to_bits(self.blocks, indices)
        if self.in_order and not self.groups:
            return columns.astype(np.int64)
        bits = np.empty((*indices.shape, self.n_qubits + 1), dtype=columns.dtype)
        bits[..., self.wires] = columns
        return self.levels(bits)

    def uniform(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """The levels of `count` valid states, drawn uniformly, however many there are."""
        levels = rng.integers(self._n_levels, size=(count, self.n_variables))
        for group, weight in self.choose:
            columns = len(self.groups) + np.searchsorted(self._plain, group)
            first = np.arange(len(group)) < weight
            levels[:, columns] = rng.permuted(np.tile(first, (count, 1)), axis=1)
        return levels

    def membership(self) -> sparse.csr_array:
        """A row for each block, with ones at its wires."""
        return sparse.csr_array((np.ones(self.n_qubits), (self.owners, np.arange(self.n_qubits))))

    def wires_of(self, block: int) -> tuple[int, ...]:
        if block < len(self.constraints):
            return self.constraints[block][0]
        return (self.free[block - len(self.constraints)],)

    def restricted(self, members: Mapping[int, Sequence[int]]) -> tuple[dict[int, int], Encoding]:
        """The new number of each of these blocks' wires, and their encoding alone.

        Of a `choose` group only some wires need be given. They keep about its share of set bits.
        """
        place = {wire: new for new, wire in enumerate(chain.from_iterable(members.values()))}
        groups, choose = [], []
        for block, wires in members.items():
            renumbered = tuple(place[wire] for wire in wires)
            if block < len(self.groups):
                groups.append(renumbered)
            elif block < len(self.constraints):
                group, weight = self.constraints[block]
                if len(wires) < len(group):
                    weight = min(max(round(weight * len(wires) / len(group)), 1), len(wires) - 1)
                choose.append((renumbered, weight))
        return place, shared_encoding(len(place), tuple(groups), tuple(choose))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Encoding) and self._key == other._key

    def __hash__(self) -> int:
        return self._hash


@compiled
def _fill_digits(digits: np.ndarray, numbers: np.ndarray, bases: np.ndarray) -> None:
    """Write each number as a row of digits, in which each place has its own base."""
    for row in range(len(numbers)):
        rest = np.uint64(numbers[row])
        for place in range(len(bases) - 1, -1, -1):
            base = np.uint64(bases[place])
            digits[row, place], rest = rest % base, rest // base


# Inner loops pose thousands of problems of a few shapes.
shared_encoding = lru_cache(maxsize=256)(Encoding)
