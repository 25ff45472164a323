"""Two-way splits whose sides have bounded sizes, by circuits of fixed Hamming weight.

A qubit says which side a group of nodes is on, and all groups have as many nodes. The XY mixer
keeps the number of set qubits, so no shot can change a side's size. Where the bounds leave room,
a few more qubits stand for vacancies, with which groups can trade places.
"""

import math

import numpy as np

from qnn.clustering.batching import Procedure, SubProblem
from qnn.clustering.criteria import Criterion
from qnn.clustering.splits import Settings, Split, Window
from qnn.qaoa.problem import Problem

# The qubits of a circuit, unless the budget is lower or holds more one-hot pairs: 924 states.
QUBITS = 12
# Groups are small enough for each side to have this many. With fewer, shots could list the states.
GROUPS_A_SIDE = 4


class BoundedSplit(Split):
    """A `Split` whose first side keeps a number of nodes within `allowed`."""

    def __init__(
        self, part: Criterion, signs: np.ndarray, settings: Settings, allowed: range
    ) -> None:
        super().__init__(part, signs, settings)
        self._allowed = allowed
        self._qubits = max(settings.width, min(settings.max_qubits, QUBITS))

    def draw(self, order: np.ndarray) -> Procedure[bool]:
        """Cut the nodes of `order` into slices, and let a shot say which make up each side.

        It is the best shot, however poor. The result is whether there was any.
        """
        size = self._group_size(len(order) // self._qubits)
        return (yield from self._take_best(self._slices(order, size)))

    def transfer(self, count: int) -> Procedure[None]:
        """Take the best of the shots that leave the first side `count` nodes fewer."""
        too_few_groups = self._group_size(count) < count and self._qubits >= 2 * GROUPS_A_SIDE
        size = count // 2 if too_few_groups and count % 2 == 0 else count
        window = self._slices(np.argsort(-self.flip_gains()), size)
        yield from self._take_best(window._replace(choose=window.choose - count // size))

    def _take_best(self, window: Window) -> Procedure[bool]:
        flips, costs = yield from self._sample(window)
        if len(costs):
            self._flip(window, flips[costs.argmin()])
        return bool(len(costs))

    def _sizes(self) -> tuple[int, int]:
        first = int(np.count_nonzero(self.signs > 0))
        return first, len(self.signs) - first

    def _group_size(self, wanted: int) -> int:
        return max(1, min(wanted, min(self._sizes()) // GROUPS_A_SIDE))

    def _room(self) -> tuple[int, int]:
        """How many nodes the first side may lose, and how many the second."""
        first = self._sizes()[0]
        return first - self._allowed[0], self._allowed[-1] - first

    def _border(self, gains: np.ndarray, reach: int) -> Window:
        room = self._room()
        if all(room):
            free = super()._border(gains, reach)
            from_first = np.count_nonzero(self.signs[free.rows] > 0)
            if from_first <= room[0] and len(free.rows) - from_first <= room[1]:
                return free
        order = np.argsort(-gains)
        ranked = [gains[side] for side in self._by_side(order)]
        shorter = min(map(len, ranked))
        swaps = int(np.sum(ranked[0][:shorter] + ranked[1][:shorter] > 0))
        unmatched = [min(int(np.sum(ranked[i] > 0)) - swaps, room[i]) for i in (0, 1)]
        # Half as many again as seem to gain, on each side, as in a free split.
        span = min(3 * (swaps + max(*unmatched, 0)), reach)
        size = self._group_size(math.ceil(span / self._qubits))
        giver = int((bool(room[1]), ranked[1][0]) > (bool(room[0]), ranked[0][0]))
        # Vacancies take up to a quarter of the qubits for the keener side, and fewer for the other.
        most = [self._qubits // (4 if side == giver else 12) for side in (0, 1)]
        return self._slices(order, size, *(min(room[i] // size, most[i]) for i in (0, 1)))

    def _shuffled(self, order: np.ndarray, span: int, rng: np.random.Generator) -> Window:
        order = np.concatenate([rng.permutation(order[:span]), order[span:]])
        size = self._group_size(span // self._qubits)
        return self._slices(order, size, *(min(n // size, self._qubits // 6) for n in self._room()))

    def _by_side(self, order: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        on_first = self.signs[order] > 0
        return order[on_first], order[~on_first]

    def _slices(self, order: np.ndarray, size: int, leaving: int = 0, joining: int = 0) -> Window:
        """Groups of `size` nodes from the head of `order`, half of them on each side.

        Vacancies let up to `leaving` more groups leave the first side than join it, or `joining`
        more join it.
        """
        first, second = self._by_side(order)
        count = self._qubits - leaving - joining
        n_second = min(len(second) // size, max(count // 2, count - len(first) // size))
        n_first = min(len(first) // size, count - n_second)
        rows = np.concatenate([first[: n_first * size], second[: n_second * size]])
        sides = np.repeat([1, 0, 0, 1], [n_first, n_second, leaving, joining])
        return Window(rows, np.arange(len(rows)) // size, sides, n_first + joining)

    def _draw_flips(self, window: Window, matrix: np.ndarray) -> Procedure[np.ndarray]:
        if window.sides is None:
            return (yield from super()._draw_flips(window, matrix))
        # A group flips if its bit x differs from its side s: f = s + (1 − 2s)·x.
        count, qubits = len(matrix), len(window.sides)
        sides = window.sides[:count]
        turns = 1 - 2 * sides
        on_bits = np.zeros((qubits, qubits))
        on_bits[:count, :count] = matrix * np.outer(turns, turns)
        on_bits[:count, :count] += np.diag(2 * turns * (matrix @ sides))
        problem = Problem.from_arrays(on_bits, choose=window.choose)
        (bits,) = yield [SubProblem(problem)]
        return bits[:, :count] ^ sides
