"""Two-way splits. Nodes change sides only here, and only as a shot says."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from qnn._compiled import compiled
from qnn.clustering.batching import Procedure, SubProblem
from qnn.clustering.criteria import Criterion
from qnn.qaoa.problem import Problem

# Gains below this share of a cost are rounding.
ROUNDING = 1e-12


@dataclass(frozen=True)
class Settings:
    """How sub-problems are posed.

    Attributes:
        max_qubits: The widest circuit.
        one_hot: Whether a variable is two qubits under an XY mixer, or one under the X mixer.
        ramp: The γ and β of one ramp that serves all such sub-problems, since each is scaled alike.
        max_steps: The most sub-problems in a row for one split.
    """

    max_qubits: int
    one_hot: bool = True
    ramp: tuple[float, float] = 1.0, 0.8
    max_steps: int = 30

    @property
    def width(self) -> int:
        """The most variables in a sub-problem."""
        return self.max_qubits // 2 if self.one_hot else self.max_qubits


class Window(NamedTuple):
    """The nodes that one sub-problem may move, and the group of each, in rising order.

    Attributes:
        sides: Where sizes are bounded, a bit for each group and then for each vacancy, which is a
            group without nodes. It is 1 for those that are now on the first side.
        choose: How many of those bits every shot sets.
    """

    rows: np.ndarray
    groups: np.ndarray
    sides: np.ndarray | None = None
    choose: int = 0


class Split:
    """A sign σᵢ = ±1 for each node of `part`: the first side is +1, and the second −1.

    Each variable of a sub-problem flips one group of nodes, and the nodes in no group stay.

    Attributes:
        cost: The cost, less that of no split. That is (σ·Aσ − 1·A1)/2, or for the "variance"
            W·σ·Aσ/(W² − (w·σ)²), with W = Σw. Dinkelbach's method turns this ratio, now λ, into
            the quadratic σ·Aσ + (λ/W)(w·σ)²: a split that lowers one lowers the other.
    """

    def __init__(self, part: Criterion, signs: np.ndarray, settings: Settings) -> None:
        self.part, self.signs, self.settings = part, signs, settings
        self._total = part.weights.sum()
        self._unsplit_form = 0.0 if part.ratio else part.times(np.ones(len(part))).sum()
        self._update()

    @staticmethod
    def afresh(part: Criterion, settings: Settings, rng: np.random.Generator) -> Procedure[Split]:
        """Split two or more nodes, first as cells and then more finely. Shots may find none."""
        signs = np.ones(len(part))
        if len(part) > settings.width + 1:
            cells = part.cells(max(settings.width + 1, int(len(part) * part.coarsening)), rng)
            if cells.any():
                signs = (yield from Split.afresh(part.merged(cells), settings, rng)).signs[cells]
        split = Split(part, signs, settings)
        yield from split.improve()
        return split

    @property
    def two_sided(self) -> bool:
        """Whether both sides have nodes. Each weighs at least 1, far more than any rounding."""
        return self._total - abs(self._imbalance) > 1

    def improve(self, tolerance: float = 0.0) -> Procedure[None]:
        """Take each sub-problem's best shot, while that gains more than `tolerance`.

        Groups are slices of the nodes nearest the border. After a failure they shrink.
        """
        reach = len(self.part)
        for _ in range(self.settings.max_steps):
            window = self._border(self.flip_gains(), reach)
            flips, costs = yield from self._sample(window)
            least = costs.min(initial=np.inf)
            # Any split beats none, since the caller asked for one.
            gain = self.cost - least if self.two_sided or least == np.inf else np.inf
            if gain > ROUNDING * (abs(self.cost) + abs(self._unsplit_form)):
                self._flip(window, flips[costs.argmin()])
                solved_whole = len(self.part) <= self.settings.width + 1 and not self.part.ratio
                if solved_whole or gain < tolerance or not self.two_sided:
                    return
            elif len(window.rows) > flips.shape[1]:
                reach = len(window.rows) // 4
            else:
                return

    def shake(self, rng: np.random.Generator) -> Procedure[None]:
        """Group nodes near the border at random, and take the shot that moves most, even uphill."""
        span = max(self.settings.width, int(rng.uniform(0.1, 0.7) * len(self.part)))
        window = self._shuffled(np.argsort(-self.flip_gains()), span, rng)
        flips, costs = yield from self._sample(window)
        if (allowed := flips[costs < np.inf]).size:
            self._flip(window, allowed[allowed.sum(axis=1).argmax()])

    def flip_gains(self) -> np.ndarray:
        """A quarter of what each node alone would take off the quadratic by flipping."""
        gains = self.signs * self._field - self.part.diagonal
        if self._multiplier:
            weights = self.part.weights
            gains += self._multiplier * weights * (self._imbalance * self.signs - weights)
        return gains

    def _border(self, gains: np.ndarray, reach: int) -> Window:
        """At most `reach` of the nodes that gain most, in slices."""
        order = np.argsort(-gains)
        return Window(*_border_slices(order, gains, self.signs, self.settings.width, reach))

    def _shuffled(self, order: np.ndarray, span: int, rng: np.random.Generator) -> Window:
        """The first `span` nodes of `order`, in random groups."""
        rows = rng.permutation(order[:-1][:span])
        return Window(rows, np.sort(np.arange(len(rows)) % self.settings.width))

    def _sample(self, window: Window) -> Procedure[tuple[np.ndarray, np.ndarray]]:
        """The groups that each shot flips, and its true cost. Noise may leave no shot."""
        rows, groups, signs = window.rows, window.groups, self.signs[window.rows]
        gram = self.part.gram(rows, groups, signs)
        links = np.bincount(groups, signs * self._field[rows])
        sizes = np.bincount(groups, signs * self.part.weights[rows])
        matrix = _quadratic(gram, links, sizes, self._imbalance, self._multiplier)
        flips = yield from self._draw_flips(window, matrix)
        forms, imbalances = _after(flips, gram, links, sizes, self._form, self._imbalance)
        unsplit_cost = 0.0 if self.part.may_merge and self.two_sided else np.inf
        return flips, self._costs(forms, imbalances, unsplit_cost)

    def _draw_flips(self, window: Window, matrix: np.ndarray) -> Procedure[np.ndarray]:
        """Shots of a QAOA circuit for the cost f·matrix·f, where f says which groups flip."""
        if self.settings.one_hot:
            problem = Problem.from_arrays(_on_second_levels(matrix), 2)
        else:
            problem = Problem.from_arrays(matrix)
        (flips,) = yield [SubProblem(problem, self.settings.ramp)]
        return flips

    def _flip(self, window: Window, flips: np.ndarray) -> None:
        self.signs[window.rows[flips[window.groups] == 1]] *= -1
        self._update()

    def _update(self) -> None:
        self._field = self.part.times(self.signs)
        self._form, self._imbalance = self.signs @ self._field, self.signs @ self.part.weights
        self.cost = self._costs(np.array([self._form]), np.array([self._imbalance]), 0.0)[0]
        self._multiplier = self.cost / self._total if self.part.ratio else 0.0

    def _costs(self, forms: np.ndarray, imbalances: np.ndarray, unsplit_cost: float) -> np.ndarray:
        """`cost` from σ·Aσ and w·σ, or `unsplit_cost` where one side is empty."""
        ratio = self.part.ratio
        return _costs(forms, imbalances, self._total, self._unsplit_form, ratio, unsplit_cost)


def _on_second_levels(matrix: np.ndarray) -> np.ndarray:
    """The same cost with each bit as the second qubit of a one-hot pair."""
    doubled = np.zeros((2 * len(matrix), 2 * len(matrix)))
    doubled[1::2, 1::2] = matrix
    return doubled


@compiled
def _border_slices(
    order: np.ndarray, gains: np.ndarray, signs: np.ndarray, width: int, reach: int
) -> tuple[np.ndarray, np.ndarray]:
    """At most `reach` nodes from the head of `order`, and their groups: half on each side."""
    if len(order) <= width + 1:
        # Flipping every node changes nothing, so one stays.
        return order[:-1].copy(), np.arange(len(order) - 1)
    near = order[signs[order] == signs[order[0]]]
    far = order[signs[order] != signs[order[0]]]
    n_far = min(len(far), max(width // 2, width - len(near)))
    swaps = 0
    while swaps < min(len(near), len(far)) and gains[near[swaps]] + gains[far[swaps]] > 0:
        swaps += 1
    rows, groups = np.empty_like(order), np.empty_like(order)
    used = group = 0
    for side, count in ((near, width - n_far), (far, n_far)):
        gaining = 0
        while gaining < len(side) and gains[side[gaining]] > 0:
            gaining += 1
        # Half as many again as seem to gain, since each move changes the gains of the others.
        span = max(count, min(len(side), reach // 2, 3 * max(gaining, swaps) // 2))
        begin = 0
        for left in range(count, 0, -1):
            # Sizes grow geometrically, so that a shot can move nearly any number of nodes.
            end = begin + 1 + int((span - begin - left) / (2.0**left - 1) ** 0.8)
            for node in side[begin:end]:
                rows[used], groups[used] = node, group
                used += 1
            begin, group = end, group + 1
    return rows[:used], groups[:used]


@compiled
def _quadratic(
    gram: np.ndarray, links: np.ndarray, sizes: np.ndarray, imbalance: float, multiplier: float
) -> np.ndarray:
    """The symmetric Q for which flipping the groups f adds 4·f·Qf to σ·Aσ + multiplier·(w·σ)²."""
    matrix = np.empty_like(gram)
    for i in range(len(gram)):
        for j in range(len(gram)):
            matrix[i, j] = (gram[i, j] + gram[j, i]) / 2 + multiplier * (sizes[i] * sizes[j])
        matrix[i, i] -= links[i] + multiplier * imbalance * sizes[i]
    return matrix


@compiled
def _after(
    flips: np.ndarray,
    gram: np.ndarray,
    links: np.ndarray,
    sizes: np.ndarray,
    form: float,
    imbalance: float,
) -> tuple[np.ndarray, np.ndarray]:
    """σ·Aσ and w·σ after each shot's flips."""
    forms, imbalances = np.full(len(flips), form), np.full(len(flips), imbalance)
    for shot in range(len(flips)):
        for i in range(len(gram)):
            if flips[shot, i]:
                forms[shot] -= 4 * links[i]
                imbalances[shot] -= 2 * sizes[i]
                for j in range(len(gram)):
                    forms[shot] += 4 * gram[i, j] * flips[shot, j]
    return forms, imbalances


@compiled
def _costs(
    forms: np.ndarray,
    imbalances: np.ndarray,
    total: float,
    unsplit_form: float,
    ratio: bool,
    unsplit_cost: float,
) -> np.ndarray:
    costs = np.full(len(forms), unsplit_cost)
    for i in range(len(forms)):
        if total - abs(imbalances[i]) > 1:
            room = (total - imbalances[i]) * (total + imbalances[i])
            costs[i] = total * forms[i] / room if ratio else (forms[i] - unsplit_form) / 2
    return costs
