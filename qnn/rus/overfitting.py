"""Measure how much a wide network overfits, and answer with dropout and a stronger penalty.

Small noisy tables need a strong penalty and curved boundaries a weak one. So a quarter of the rows
sit out the first part of training. Their error is measured twice: once to choose a remedy, and once
to see whether it helped. Then they join the others.
"""

from typing import NamedTuple

import numpy as np

from qnn.rus.dataset import Dataset
from qnn.rus.losses import Loss
from qnn.rus.network import Network
from qnn.rus.stacked import Dropout

ONE_ROW_IN = 4
# When the error is measured, as shares of all the steps.
TRIAL_ENDS = 0.3, 0.45
# The first remedy comes in over this share of the steps. All at once, it would throw training off.
EASING = 0.1
# With fewer distinct rows or fewer steps, the error of those held out says too little.
FEWEST_ROWS, FEWEST_STEPS = 60, 100
MOST_ROWS_MEASURED = 8000
# The most that the penalty grows by, at the first measurement and at the second.
FIRST_BOOST, SECOND_BOOST = 22, 1.5
# On an easy table, whose held-out error is below the first number, a network that has memorised
# its rows is seldom wrong but overconfident. Errors below the second number count as equal.
EASY_ERROR, SMALL_ERROR = 0.25, 0.02
# The most that this adds to the first boost.
MEMORY_BOOST = 9
# Dropout starts at the first rate, and grows by up to the second.
LEAST_DROPOUT, MORE_DROPOUT = 0.05, 0.25
# The gaps between held-out and training error at which the boost and dropout are full.
BOOST_GAP, DROPOUT_GAP = 0.18, 0.25
# A narrower layer has fewer neurons to spare, and drops a smaller share.
FULL_DROPOUT_WIDTH = 64
# Masks are drawn once and taken in turn. A prime, so that keys on a grid spread over all of them.
N_MASKS = 1021
RATE_LEVELS = 2**16


class Remedy(NamedTuple):
    """What is done about overfitting.

    Attributes:
        boost: The factor on the penalty.
        dropout: The share of hidden neurons to drop.
        errors: The held-out errors measured so far.
    """

    boost: float = 1.0
    dropout: float = LEAST_DROPOUT
    errors: tuple[float, ...] = ()


def trial_ends(data: Dataset, steps: int) -> list[int]:
    """The steps after which the held-out error is measured, if it can be."""
    if steps < FEWEST_STEPS or len(np.unique(data.keys)) < FEWEST_ROWS:
        return []
    return [int(share * steps) for share in TRIAL_ENDS] if _has_both_parts(data) else []


def _has_both_parts(data: Dataset) -> bool:
    held = sits_out(data)
    return bool(data.weights[held].any() and data.weights[~held].any())


def sits_out(data: Dataset) -> np.ndarray:
    return data.keys % ONE_ROW_IN == 0


def revised(remedy: Remedy, net: Network, params: np.ndarray, loss: Loss, data: Dataset) -> Remedy:
    """The remedy that the network's errors now call for."""
    unseen, seen = _errors(net, params, loss, data[:: 1 + len(data) // MOST_ROWS_MEASURED])
    # With no gap, a high error means that the network has yet to learn, and must not be held back.
    gap = max(unseen - seen, 0)
    need = min(unseen, 1) ** loss.noise_power * min(gap / BOOST_GAP, 1)
    if not remedy.errors:
        dropout = LEAST_DROPOUT + MORE_DROPOUT * min(gap / DROPOUT_GAP, 1)
        memorised = max(1 - seen / (unseen + SMALL_ERROR), 0) ** 2
        easy = max(1 - unseen / EASY_ERROR, 0)
        return Remedy(1 + FIRST_BOOST * need + MEMORY_BOOST * memorised * easy, dropout, (unseen,))
    errors = (*remedy.errors, unseen)
    if unseen < remedy.errors[0]:
        return Remedy(remedy.boost * (1 + SECOND_BOOST * need), remedy.dropout, errors)
    # It did not help, and is withdrawn. On a noisy table that may be chance, so more of it stays.
    kept = min(remedy.errors[0], 1) ** loss.noise_power
    dropout = LEAST_DROPOUT + kept * (remedy.dropout - LEAST_DROPOUT)
    return Remedy(remedy.boost**kept, dropout, errors)


def _errors(net: Network, params: np.ndarray, loss: Loss, data: Dataset) -> tuple[float, float]:
    """The squared error of the rows that sit out and of the rest, as shares of the variance."""
    if not _has_both_parts(data):
        return 0.0, 0.0
    targets, held = loss.vectors(data.targets), sits_out(data)
    mean = np.average(targets, axis=0, weights=data.weights)
    variance = np.average(((targets - mean) ** 2).sum(1), weights=data.weights) or 1.0
    errors = ((loss.predictions(net(params, data.rows)) - targets) ** 2).sum(1) / variance
    unseen, seen = (np.average(errors[part], weights=data.weights[part]) for part in (held, ~held))
    return float(unseen), float(seen)


def eased(step: int, steps: int) -> float:
    """The share of the first remedy that is in force at a step."""
    return min(max(step / steps - TRIAL_ENDS[0], 0) / EASING, 1) ** 2


def scaled_dropout(rate: float, net: Network) -> float:
    return rate * min(1, min(net.sizes[1:-1]) / FULL_DROPOUT_WIDTH)


class Masks:
    """Dropout (Srivastava et al., 2014) as a function of the row, the step and the rate alone."""

    def __init__(self, net: Network, seed: list[int]) -> None:
        rng = np.random.default_rng(seed)
        self._draws = [
            rng.integers(RATE_LEVELS, size=(N_MASKS, width), dtype=np.uint16)
            for width in net.sizes[1:-1]
        ]

    def of(self, keys: np.ndarray, step: int, rate: float) -> Dropout:
        turn, least = (keys + step) % N_MASKS, int(rate * RATE_LEVELS)
        return [draws.take(turn, axis=0) >= least for draws in self._draws], 1 / (1 - rate)
