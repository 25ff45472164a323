"""Least squares on a fixed grid of weights (Date and Potok, arXiv 2008.02355)."""

import math

import numpy as np

from qnn.qaoa.sampler import Budget, Sampler, shots_for
from qnn.regression.least_squares import Grid, LeastSquares, costs

MAX_STATES = 2**16
# On a noisy device a circuit draws an eighth of the states of 8 bits. One-hot weights have fewer
# states a qubit, and noise takes most of their shots, so their circuits are wider.
NOISY_SHOTS, NOISY_QUBITS, NOISY_ONE_HOT_QUBITS = 32, 8, 12
# The search in blocks ends after this many sweeps' worth of rounds without a gain.
IDLE_SWEEPS = 4


def grid_budget(grid: Grid) -> Budget:
    """As many weights as `MAX_STATES` holds."""
    n_features, n_qubits = grid.values.shape
    choices = max(n_qubits, 2) if grid.one_hot else 2**n_qubits
    held = min(max(int(math.log2(MAX_STATES) / math.log2(choices)), 1), n_features)
    return Budget(held * n_qubits, depth=10, shots=shots_for(choices**held))


def noisy_grid_budget(grid: Grid) -> Budget:
    return Budget(NOISY_ONE_HOT_QUBITS if grid.one_hot else NOISY_QUBITS, 1, NOISY_SHOTS)


class GridSearch:
    """One QAOA round over all the weights, or, if they do not fit, sweeps over blocks of them.

    Attributes:
        coef: The best grid point sampled so far, in the features' own units.
        most_frequent: `coef`, with the last round's weights as its most frequent shot had them.
        own_angles: The last round's angles, for a cost that is the sum of squares.
        loss: The scaled loss at `coef`.
        settled: Whether the search is over.
    """

    def __init__(self, table: LeastSquares, sampler: Sampler, grid: Grid) -> None:
        self._table, self._sampler, self._grid = table, sampler, grid
        n_features, n_qubits = grid.values.shape
        self._block_size = min(sampler.max_qubits // n_qubits, n_features)
        self._n_blocks = math.ceil(n_features / self._block_size)
        self._blocks: list[np.ndarray] = []
        self._idle_rounds, self._sweeps = 0, 0
        self.coef = np.zeros(n_features)
        self.most_frequent = self.coef
        self._angles: np.ndarray | None = None
        self.own_angles: np.ndarray | None = None
        self.loss = table.loss_and_half_gradient(self.coef)[0]
        self.settled = False

    def advance(self) -> None:
        """Run one round, on the next block."""
        table, sampler = self._table, self._sampler
        if not self._blocks:
            order = sampler.rng.permutation(len(self.coef))
            if sampler.noisy:
                # Blocks overlap to be full, since the shots would cover a smaller one's states.
                order = np.resize(order, self._n_blocks * self._block_size)
            self._blocks = [np.sort(block) for block in np.array_split(order, self._n_blocks)]
            self._sweeps += 1
        block = self._blocks.pop()
        rest, units = self.coef / table.units, table.units[block]
        rest[block] = 0
        derivatives = table.loss_and_half_gradient(rest)[1][block]
        curvature = table.gram[0][np.ix_(block, block)]
        own = Grid(self._grid.values[block], self._grid.one_hot)
        problem = Grid(own.values / units[:, None], own.one_hot).problem(curvature, derivatives)

        # Blocks are alike, so the first one's angles serve them all.
        if self._angles is None:
            self._angles = sampler.tune(problem, max_steps=100)
        self.own_angles = self._angles / (problem.scale * table.loss_unit, 1.0)
        (levels,) = sampler.sample([problem], self._angles)
        points, counts = np.unique(own.points(levels), axis=0, return_counts=True)
        losses = costs(np.vstack([points, self.coef[block]]) / units, curvature, derivatives)
        best = losses[:-1].argmin()
        self._idle_rounds += 1
        # Until its first round, a block is at zero, which need not be on the grid.
        if self._sweeps == 1 or losses[best] < losses[-1]:
            self.coef[block], self._idle_rounds = points[best], 0
        self.most_frequent = self.coef.copy()
        self.most_frequent[block] = points[np.lexsort((losses[:-1], -counts))[0]]
        self.loss = table.loss_and_half_gradient(self.coef / table.units)[0]
        # Under noise, few shots from one circuit would often miss the best point.
        enough = not sampler.noisy or sampler.shots >= problem.encoding.n_states
        one_round = self._n_blocks == 1 and enough
        self.settled = one_round or self._idle_rounds >= IDLE_SWEEPS * self._n_blocks
