"""What tuning minimises: the mean cost, or a measure of its low tail.

An objective is built on the costs of a list of outcomes. Called with a distribution over them, it
returns (value, observable, factor): its gradient is that of factor·⟨observable⟩.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Protocol

import numpy as np

from qnn import _checks

NAMES = ("gibbs", "cvar", "mean")


class Distribution(Protocol):
    def probabilities(self) -> np.ndarray: ...
    def expectation(self, observable: np.ndarray) -> float: ...


Bound = Callable[[Distribution], tuple[float, np.ndarray, float]]
Objective = Callable[[np.ndarray], Bound]


def mean(costs: np.ndarray) -> Bound:
    """⟨C⟩."""
    return lambda outcomes: (outcomes.expectation(costs), costs, 1.0)


def gibbs(costs: np.ndarray, eta: float) -> Bound:
    """−ln⟨exp(−ηC)⟩ / η (Li et al., arXiv 1909.07621), for centred costs."""
    weights = costs * -eta
    np.exp(weights.clip(-300, 300, out=weights), out=weights)

    def bound(outcomes: Distribution) -> tuple[float, np.ndarray, float]:
        total = outcomes.expectation(weights)
        return -math.log(total) / eta, weights, -1 / (eta * total)

    return bound


def cvar(costs: np.ndarray, alpha: float) -> Bound:
    """The mean of the cheapest share α of outcomes (Barkoutsos et al., arXiv 1907.04769)."""
    order = np.argsort(costs)

    def bound(outcomes: Distribution) -> tuple[float, np.ndarray, float]:
        rank = np.searchsorted(outcomes.probabilities()[order].cumsum()[:-1], alpha)
        quantile = float(costs[order[rank]])
        shortfall = np.minimum(costs - quantile, 0.0)
        return quantile + outcomes.expectation(shortfall) / alpha, shortfall, 1 / alpha

    return bound


def named(name: str, alpha: float = 0.1, eta: float = 4.0) -> Objective:
    """One of `NAMES`, for costs that have been centred and divided by `Problem.scale`."""
    _checks.choice("objective", name, NAMES)
    if _checks.number("alpha", alpha, exclusive=True) > 1:
        raise ValueError(f"alpha is a share of the shots, at most 1; got {alpha!r}.")
    _checks.number("eta", eta, exclusive=True)
    if name == "mean":
        return mean
    return partial(gibbs, eta=eta) if name == "gibbs" else partial(cvar, alpha=alpha)
