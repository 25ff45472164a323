"""Measure how much a wide network overfits, and answer with dropout and a stronger penalty.

Small noisy tables need a strong penalty and curved boundaries a weak one. So a quarter of the rows
sit out the first third of training. Their error then sets both for the rest, in which they join.
"""

from typing import NamedTuple

import numpy as np

from qnn.rus.dataset import Dataset
from qnn.rus.losses import Loss
from qnn.rus.network import Network
from qnn.rus.stacked import Dropout

ONE_ROW_IN, SHARE_OF_STEPS = 4, 1 / 3
# With fewer distinct rows or fewer steps, the error of those held out says too little.
FEWEST_ROWS, FEWEST_STEPS = 60, 100
MOST_ROWS_MEASURED = 8000
# The penalty grows by up to this factor, as this power of the held-out error.
MOST_BOOST, BOOST_POWER = 25, 5
# Dropout starts at the first rate, and grows by up to the second.
LEAST_DROPOUT, MORE_DROPOUT = 0.08, 0.25
# The gaps between held-out and training error at which each of the two is full.
BOOST_GAP, DROPOUT_GAP = 0.15, 0.25
# A narrower layer has fewer neurons to spare, and drops a smaller share.
FULL_DROPOUT_WIDTH = 64
# Masks are drawn once and taken in turn. A prime, so that keys on a grid spread over all of them.
N_MASKS = 1021


class Remedy(NamedTuple):
    """The factor on the penalty, and the share of hidden neurons to drop."""

    boost: float = 1.0
    dropout: float = LEAST_DROPOUT


def trial_steps(data: Dataset, steps: int) -> int:
    """The steps that some rows sit out. With 0 there is no trial."""
    trial, held = int(steps * SHARE_OF_STEPS), sits_out(data)
    if trial < FEWEST_STEPS or len(np.unique(data.keys)) < FEWEST_ROWS:
        return 0
    return trial if data.weights[held].any() and data.weights[~held].any() else 0


def sits_out(data: Dataset) -> np.ndarray:
    return data.keys % ONE_ROW_IN == 0


def remedy(net: Network, params: np.ndarray, loss: Loss, data: Dataset) -> Remedy:
    """What the rows that sat out call for. Errors are shares of the targets' variance."""
    data = data[:: 1 + len(data) // MOST_ROWS_MEASURED]
    targets, held = loss.vectors(data.targets), sits_out(data)
    mean = np.average(targets, axis=0, weights=data.weights)
    variance = np.average(((targets - mean) ** 2).sum(1), weights=data.weights)
    if not (variance > 0 and data.weights[held].any() and data.weights[~held].any()):
        return Remedy()
    errors = ((loss.predictions(net(params, data.rows)) - targets) ** 2).sum(1) / variance
    unseen, seen = (np.average(errors[part], weights=data.weights[part]) for part in (held, ~held))
    unseen = min(unseen, 1)
    # With no gap, a high error means that the network has yet to learn, and must not be held back.
    gap = max(unseen - seen, 0)
    boost = 1 + MOST_BOOST * unseen**BOOST_POWER * min(gap / BOOST_GAP, 1)
    return Remedy(float(boost), float(LEAST_DROPOUT + MORE_DROPOUT * min(gap / DROPOUT_GAP, 1)))


def scaled_dropout(rate: float, net: Network) -> float:
    return rate * min(1, min(net.sizes[1:-1]) / FULL_DROPOUT_WIDTH)


class Masks:
    """Dropout (Srivastava et al., 2014) as a function of the row and the step alone."""

    def __init__(self, net: Network, rate: float, seed: list[int]) -> None:
        rng, self._gain = np.random.default_rng(seed), 1 / (1 - rate)
        self._masks = [rng.random((N_MASKS, width)) >= rate for width in net.sizes[1:-1]]

    def of(self, keys: np.ndarray, step: int) -> Dropout:
        turn = (keys + step) % N_MASKS
        return [masks.take(turn, axis=0) for masks in self._masks], self._gain
