"""The best k columns, by QAOA circuits of fixed Hamming weight.

A circuit has a qubit for each column of a *window*: a few that are chosen, and a few others. Its
XY mixer keeps the number of set qubits, so every shot is a subset of k columns. The cost is the
quadratic that is exact for adding or dropping one or two of them. Shots are ranked by their true
loss, and a subset changes only to one of its shots.
"""

import math

import numpy as np

from qnn._compiled import compiled
from qnn.qaoa.angles import default_ramp
from qnn.qaoa.problem import Problem
from qnn.qaoa.sampler import Budget, Sampler
from qnn.regression.subset_gram import SubsetGram
from qnn.regression.subset_losses import eliminate, losses_of, quadratic_model, swap_losses

# A Dicke state takes many gates, and noise leaves only some of the shots at their weight.
NOISY_SUBSET_BUDGET = Budget(qubits=8, depth=1, shots=32)
# A window has up to this many chosen columns, and as many others as these states allow.
CHOSEN, STATES = 6, 1300
# For one column or two there are far fewer states, and shots must not come near to listing them.
STATES_A_SHOT = 8
# Walks that run side by side, each from columns drawn at random. On a noisy device a round
# is a job, which costs far more than its circuits.
WALKS, NOISY_WALKS = 4, 16
# After this many rounds without a gain, a walk takes a shot that goes uphill.
IDLE_ROUNDS = 3
# The search ends after this many rounds without a better subset, and so many more for each column.
PATIENCE, PATIENCE_A_COLUMN, MAX_PATIENCE = 40, 8, 400
NOISY_PATIENCE = 8
# With each idle round, a window strays by about this many more ranks from the best-looking swaps.
STRAYING = 3.0
# Scaled losses, which start near 1, are equal if they differ by less.
ROUNDING = 1e-13


class SubsetSearch:
    """Walks among the subsets of `count` columns, in the scaled units of `table`.

    Args:
        shots: The user's choice. By default a circuit of few states has fewer than the sampler's.

    Attributes:
        support: A mask of the best subset so far.
        weights, loss: Its least-squares weights, with 0 for the other columns, and its loss.
        settled: Whether the search is over.
    """

    def __init__(self, table: SubsetGram, sampler: Sampler, count: int, shots: int | None) -> None:
        self._sampler, self._count, self._varying = sampler, count, table.varying
        self._gram, self._n_features = table, len(table.units)
        count = min(count, len(table.varying))
        self._window = _window_shape(count, len(table.varying) - count, sampler.max_qubits)
        patience = min(PATIENCE + PATIENCE_A_COLUMN * count, MAX_PATIENCE)
        self._patience = NOISY_PATIENCE if sampler.noisy else patience
        self._shots = shots
        if shots is None and sampler.builtin:
            states = math.comb(sum(self._window), self._window[0])
            self._shots = min(sampler.shots, math.ceil(states / STATES_A_SHOT))
        self._walks = [
            _Walk(self._gram, sampler.rng.permutation(len(table.varying))[:count])
            for _ in range(NOISY_WALKS if sampler.noisy else WALKS)
        ]
        self._keep(self._walks[0])
        self.settled = not all(self._window)

    def advance(self) -> None:
        """Run one round: a circuit for each walk, in one batch."""
        sampler = self._sampler
        problems = [walk.pose(*self._window, sampler.rng) for walk in self._walks]
        angles = default_ramp(problems[0], sampler.mixer, sampler.depth)
        samples = sampler.sample(problems, angles, self._shots)
        for walk, shots in zip(self._walks, samples, strict=True):
            walk.move(shots)
        self._idle_rounds += 1
        leader = min(self._walks, key=lambda walk: walk.loss)
        if _gains(leader.loss, self.loss):
            self._keep(leader)
        self.settled = self._idle_rounds >= self._patience or not _gains(0.0, self.loss)

    def _keep(self, walk: _Walk) -> None:
        columns, square = walk.columns, self._gram.among(walk.columns)
        self.loss, self._idle_rounds = walk.loss, 0
        self.support = np.zeros(self._n_features, dtype=bool)
        self.support[self._varying[columns]] = True
        # Constant columns make up the number, if too few vary.
        self.support[np.flatnonzero(~self.support)[: self._count - len(columns)]] = True
        self.weights = np.zeros(self._n_features)
        solved = np.linalg.lstsq(square[:-1, :-1], square[:-1, -1], ROUNDING)
        self.weights[self._varying[columns]] = solved[0]


class _Walk:
    """A subset that moves from shot to shot."""

    def __init__(self, gram: SubsetGram, columns: np.ndarray) -> None:
        self._gram, self._idle_rounds = gram, 0
        self._go_to(columns, float(_remainder(gram, columns, columns[:0])[0, 0]))

    def pose(self, n_chosen: int, n_others: int, rng: np.random.Generator) -> Problem:
        """The problem of choosing `n_chosen` columns of a new window."""
        spread = 1.0 + STRAYING * self._idle_rounds
        places, others = _draw_window(self._swaps, n_chosen, n_others, rng, spread)
        self._fixed = np.delete(self.columns, places)
        self._offered = np.concatenate([self.columns[places], others])
        self._rest = _remainder(self._gram, self._fixed, self._offered)
        return Problem.from_arrays(quadratic_model(self._rest, n_chosen), choose=n_chosen)

    def move(self, shots: np.ndarray) -> None:
        """Take the best shot if it gains. After some idle rounds, take the one that swaps most."""
        swaps = shots[:, len(self.columns) - len(self._fixed) :].sum(axis=1)
        shots, swaps = shots[swaps > 0], swaps[swaps > 0]
        self._idle_rounds += 1
        if not len(shots):
            return
        losses = losses_of(self._rest, shots)
        taken = losses.argmin()
        if not _gains(losses[taken], self.loss):
            if self._idle_rounds <= IDLE_ROUNDS:
                return
            taken = np.lexsort((losses, -swaps))[0]
        self._go_to(np.concatenate([self._fixed, self._offered[shots[taken] == 1]]), losses[taken])

    def _go_to(self, columns: np.ndarray, loss: float) -> None:
        self.columns, self.loss, self._idle_rounds = columns, loss, 0
        gram = self._gram
        self._swaps = swap_losses(gram.rows(columns), columns, gram.diagonal, gram.target)


def _remainder(gram: SubsetGram, fitted: np.ndarray, others: np.ndarray) -> np.ndarray:
    """The Gram matrix of the residuals of `others` and of the target, after fitting `fitted`."""
    return eliminate(gram.among(np.concatenate([fitted, others])), len(fitted))


def _gains(new: float, old: float) -> bool:
    """Whether a scaled loss is lower by more than rounding."""
    return new < old - ROUNDING


def _window_shape(n_chosen: int, n_others: int, max_qubits: int) -> tuple[int, int]:
    """How many chosen and other columns a window has."""
    chosen = min(n_chosen, CHOSEN, max_qubits // 2)
    others = min(n_others, max_qubits - chosen)
    while math.comb(chosen + others, chosen) > STATES:
        others -= 1
    # Where few columns are left out, more chosen ones keep the states far above the shots.
    while (
        chosen < min(n_chosen, max_qubits - others)
        and math.comb(chosen + others + 1, others) <= STATES
    ):
        chosen += 1
    return chosen, others


def _draw_window(
    swaps: np.ndarray, n_chosen: int, n_others: int, rng: np.random.Generator, spread: float
) -> tuple[np.ndarray, np.ndarray]:
    """Places in the subset, and other columns: at random, but favouring swaps that look good."""
    ranks = np.argsort(np.argsort(swaps.min(axis=1)))
    places = np.argsort(ranks + spread * n_chosen * rng.gumbel(size=len(ranks)) / 2)[:n_chosen]
    return places, _partners(swaps, places, rng.exponential(spread, n_others))


@compiled
def _partners(swaps: np.ndarray, places: np.ndarray, skips: np.ndarray) -> np.ndarray:
    """For each of `places` in turn, the best column not yet taken, after passing over `skips`."""
    others = np.empty(len(skips), dtype=np.int64)
    for n in range(len(skips)):
        losses = swaps[places[n % len(places)]].copy()
        losses[others[:n]] = np.inf
        left = len(losses) - len(swaps) - n
        for _ in range(min(1 + int(skips[n]), left)):
            others[n] = losses.argmin()
            losses[others[n]] = np.inf
    return others
