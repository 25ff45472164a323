"""Two-way splits. This is the only place where nodes change sides, and only as a shot says."""

import numpy as np
from numba import njit

from qnn.clustering.batching import Procedure
from qnn.clustering.criteria import Criterion
from qnn.qaoa.problem import Problem

# Gains below this share of a cost are rounding.
ROUNDING = 1e-12
MAX_STEPS = 30


class Split:
    """A sign σᵢ = ±1 for each node of `part`, changed by sub-problems of `width` variables.

    Each variable flips one group of nodes, and the nodes in no group stay.

    Attributes:
        cost: The cost, less that of no split. That is (σ·Aσ − 1·A1)/2, or for the "variance"
            W·σ·Aσ/(W² − (w·σ)²), with W = Σw. Dinkelbach's method turns this ratio, now λ, into
            the quadratic σ·Aσ + (λ/W)(w·σ)²: a split that lowers one lowers the other.
    """

    def __init__(self, part: Criterion, signs: np.ndarray, width: int) -> None:
        self.part, self.signs, self.width = part, signs, width
        self._total = part.weights.sum()
        self._unsplit_form = 0.0 if part.ratio else part.times(np.ones(len(part))).sum()
        self._update()

    @classmethod
    def afresh(cls, part: Criterion, width: int, rng: np.random.Generator) -> Procedure["Split"]:
        """Split two or more nodes, first as cells and then more finely. Shots may find none."""
        signs = np.ones(len(part))
        if len(part) > width + 1:
            cells = part.cells(max(width + 1, int(len(part) * part.coarsening)), rng)
            if cells.any():
                signs = (yield from cls.afresh(part.merged(cells), width, rng)).signs[cells]
        split = cls(part, signs, width)
        yield from split.improve()
        return split

    @property
    def two_sided(self) -> bool:
        """Whether both sides have nodes."""
        return abs(self._imbalance) < self._total

    def improve(self, tolerance: float = 0.0) -> Procedure[None]:
        """Take each sub-problem's best shot, while that gains more than `tolerance`.

        Groups are slices of the nodes nearest the border, and shrink to single nodes after a failure.
        """
        reach = len(self.part)
        for _ in range(MAX_STEPS):
            gains = self._flip_gains()
            rows, groups = _border_slices(np.argsort(-gains), gains, self.signs, self.width, reach)
            flips, costs = yield from self._sample(rows, groups)
            best = costs.argmin()
            # Any split beats none, since the caller asked for one.
            gain = self.cost - costs[best] if self.two_sided or costs[best] == np.inf else np.inf
            if gain > ROUNDING * (abs(self.cost) + abs(self._unsplit_form)):
                self._flip(rows[flips[best, groups] == 1])
                solved_whole = len(self.part) <= self.width + 1 and not self.part.ratio
                if solved_whole or gain < tolerance or not self.two_sided:
                    return
            elif len(rows) > self.width:
                reach = len(rows) // 4
            else:
                return

    def shake(self, rng: np.random.Generator) -> Procedure[None]:
        """Group the nodes near the border at random, and take the shot that moves most, even uphill."""
        span = max(self.width, int(rng.uniform(0.1, 0.7) * len(self.part)))
        rows = np.argsort(-self._flip_gains())[:-1][:span]
        groups = rng.permutation(len(rows)) % self.width
        flips, costs = yield from self._sample(rows, groups)
        if (allowed := flips[costs < np.inf]).size:
            self._flip(rows[allowed[allowed.sum(axis=1).argmax(), groups] == 1])

    def _flip_gains(self) -> np.ndarray:
        """A quarter of what each node alone would take off the quadratic by flipping."""
        gains = self.signs * self._field - self.part.diagonal
        if self._multiplier:
            weights = self.part.weights
            gains += self._multiplier * weights * (self._imbalance * self.signs - weights)
        return gains

    def _sample(
        self, rows: np.ndarray, groups: np.ndarray
    ) -> Procedure[tuple[np.ndarray, np.ndarray]]:
        """The groups that each shot flips, and its true cost."""
        signs = self.signs[rows]
        gram = self.part.gram(rows, groups, signs)
        links = np.bincount(groups, signs * self._field[rows])
        sizes = np.bincount(groups, signs * self.part.weights[rows])
        couplings, fields = _quadratic(gram, links, sizes, self._imbalance, self._multiplier)
        (flips,) = yield [Problem.from_couplings(couplings, 2, fields)]
        forms, imbalances = _after(flips, gram, links, sizes, self._form, self._imbalance)
        unsplit = 0.0 if self.part.may_merge and self.two_sided else np.inf
        return flips, _costs(
            forms, imbalances, self._total, self._unsplit_form, self.part.ratio, unsplit
        )

    def _flip(self, nodes: np.ndarray) -> None:
        self.signs[nodes] *= -1
        self._update()

    def _update(self) -> None:
        self._field = self.part.times(self.signs)
        self._form, self._imbalance = self.signs @ self._field, self.signs @ self.part.weights
        now = np.array([self._form]), np.array([self._imbalance])
        self.cost = _costs(*now, self._total, self._unsplit_form, self.part.ratio, 0.0)[0]
        self._multiplier = self.cost / self._total if self.part.ratio else 0.0


@njit(cache=True, nogil=True)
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


@njit(cache=True, nogil=True)
def _quadratic(
    gram: np.ndarray, links: np.ndarray, sizes: np.ndarray, imbalance: float, multiplier: float
) -> tuple[np.ndarray, np.ndarray]:
    """σ·Aσ + multiplier·(w·σ)² as couplings and fields on the groups, for level 1 = flipped."""
    couplings, fields = np.empty_like(gram), np.zeros((len(gram), 2))
    for i in range(len(gram)):
        fields[i, 1] = -links[i] - multiplier * imbalance * sizes[i]
        for j in range(len(gram)):
            couplings[i, j] = (gram[i, j] + gram[j, i]) / 2 + multiplier * (sizes[i] * sizes[j])
            fields[i, 1] += couplings[i, j]
    return couplings, fields


@njit(cache=True, nogil=True)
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


@njit(cache=True, nogil=True)
def _costs(
    forms: np.ndarray,
    imbalances: np.ndarray,
    total: float,
    unsplit_form: float,
    ratio: bool,
    unsplit: float,
) -> np.ndarray:
    """`Split.cost` from σ·Aσ and w·σ, and `unsplit` where one side is empty."""
    costs = np.full(len(forms), unsplit)
    for i in range(len(forms)):
        room = (total - imbalances[i]) * (total + imbalances[i])
        if room > 0:
            costs[i] = total * forms[i] / room if ratio else (forms[i] - unsplit_form) / 2
    return costs
