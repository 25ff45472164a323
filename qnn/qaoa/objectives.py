"""What tuning minimises: the mean cost, or a measure of its low tail.

An objective is bound to the costs of a list of outcomes. Called with a distribution over them, it
returns (value, observable, factor): its gradient is that of factor·⟨observable⟩.
"""

import math
from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from qnn import _checks

# Each objective's own tables, in bytes for each state: the weights; the order and its sums.
_BYTES_EACH = {"gibbs": 8, "cvar": 32, "mean": 0}
NAMES = tuple(_BYTES_EACH)
# Keeps the exponential of a scaled cost, and its square, within a float.
_LARGEST_EXPONENT = 300


class Distribution(Protocol):
    def probabilities(self) -> np.ndarray: ...
    def expectation(self, observable: np.ndarray) -> float: ...


Bound = Callable[[Distribution], tuple[float, np.ndarray, float]]


def mean(costs: np.ndarray) -> Bound:
    """⟨C⟩."""
    return lambda outcomes: (outcomes.expectation(costs), costs, 1.0)


def gibbs(costs: np.ndarray, eta: float) -> Bound:
    """−ln⟨exp(−ηC)⟩ / η (Li et al., arXiv 1909.07621), for centred costs."""
    weights = costs * -eta
    np.exp(weights.clip(-_LARGEST_EXPONENT, _LARGEST_EXPONENT, out=weights), out=weights)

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


class Objective(NamedTuple):
    """One of `NAMES`, for costs that have been centred and divided by `Problem.scale`."""

    name: str
    alpha: float = 0.1
    eta: float = 4.0

    @property
    def bytes_each(self) -> int:
        return _BYTES_EACH[self.name]

    def bind(self, costs: np.ndarray) -> Bound:
        if self.name == "mean":
            return mean(costs)
        return gibbs(costs, self.eta) if self.name == "gibbs" else cvar(costs, self.alpha)


MEAN = Objective("mean")


def checked(name: str, alpha: float, eta: float) -> Objective:
    """The objective that a user asked for. Its name may still be "auto"."""
    _checks.choice("objective", name, ("auto", *NAMES))
    if _checks.number("alpha", alpha, exclusive=True) > 1:
        raise ValueError(f"alpha is a share of the shots, at most 1; got {alpha!r}.")
    return Objective(name, alpha, _checks.number("eta", eta, exclusive=True))
