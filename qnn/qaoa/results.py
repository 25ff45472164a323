"""What `QAOA.tune`, `QAOA.solve` and `QAOA.evaluate` return."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from qnn import _bits
from qnn.qaoa.problem import Problem
from qnn.qaoa.tapes import Outcomes

# Costs that differ by less than this share of the largest differ by rounding alone.
_TIE = 1e-13


@dataclass(frozen=True)
class Tuning:
    """The outcome of `QAOA.tune`.

    Attributes:
        angles: γ and β, of shape (depth, 2), in the cost's own units.
        history: The objective at each optimiser step, in the cost's own units. On parts it counts
            only what one part gains, with the other bits at their means.
        tuned_on: "simulator" (the whole state), "closed form", "light cones", "parts" or "device".
            None if no step was allowed.
    """

    angles: np.ndarray = field(repr=False)
    history: list[float] = field(repr=False)
    tuned_on: str | None


@dataclass(frozen=True)
class Result:
    """The outcome of `QAOA.solve`.

    Attributes:
        assignment: The cheapest valid sample, in the form that `Problem.cost` takes.
        cost: Its cost.
        most_frequent: The valid sample that was drawn most often; of several, the cheapest.
        angles: The γ and β that were sampled, of shape (depth, 2), in the cost's own units.
        counts: How often each valid bit string was drawn, most frequent first. Wire 0 is leftmost.
        history: The objective at each optimiser step, in the cost's own units.
        shots: The shots of the final circuit.
        valid_share: The share of them that were valid. The rest were dropped.
        tuned_on: "simulator", "closed form", "light cones", "parts" or "device"; None if the start
            was sampled as it was.
    """

    assignment: Any
    cost: float
    most_frequent: Any
    angles: np.ndarray = field(repr=False)
    counts: dict[str, int] = field(repr=False)
    history: list[float] = field(repr=False)
    shots: int
    valid_share: float
    tuned_on: str | None


@dataclass(frozen=True)
class Evaluation:
    """How good a QAOA state is, beside uniform draws from the states that its mixer reaches.

    Attributes:
        p_optimum: The probability that one shot is valid and optimal.
        valid_share: The probability that one shot is valid.
        approximation_ratio: (worst − mean) / (worst − best), over valid shots: 1 at the optimum.
        uniform_p_optimum, uniform_valid_share, uniform_approximation_ratio: The same for uniform
            draws: of valid states under an XY mixer, and of all bit strings under the X mixer.
        optimum: The least cost of any valid state.
    """

    p_optimum: float
    valid_share: float
    approximation_ratio: float
    uniform_p_optimum: float
    uniform_valid_share: float
    uniform_approximation_ratio: float
    optimum: float


def best_sample(problem: Problem, outcomes: Outcomes, shots: int, tuning: Tuning) -> Result:
    """The result of a final circuit with these valid outcomes."""
    costs, counts = problem.polynomial.values(outcomes.bits), outcomes.counts(shots)
    order = np.lexsort((costs, -counts))
    bits, costs, counts = outcomes.bits[order], costs[order], counts[order]
    assignment = problem.assignment(bits[costs.argmin()])
    return Result(
        assignment=assignment,
        cost=problem.cost(assignment),
        most_frequent=problem.assignment(bits[0]),
        angles=tuning.angles,
        counts=dict(zip(_bits.to_strings(bits).tolist(), counts.tolist(), strict=True)),
        history=tuning.history,
        shots=shots,
        valid_share=int(counts.sum()) / shots,
        tuned_on=tuning.tuned_on,
    )


def compare(
    every_cost: np.ndarray,
    costs: np.ndarray,
    shares: np.ndarray,
    uniform_valid_share: float,
    offset: float,
) -> Evaluation:
    """Judge valid outcomes, with these `costs` and `shares`, against every valid state's cost."""
    best, worst = float(every_cost.min()), float(every_cost.max())
    rounding = _TIE * max(abs(best), abs(worst))
    valid_share = float(shares.sum())

    def ratio(mean: float) -> float:
        return float((worst - mean) / (worst - best)) if worst - best > rounding else 1.0

    return Evaluation(
        p_optimum=float(shares[costs <= best + rounding].sum()),
        valid_share=valid_share,
        approximation_ratio=ratio(shares @ costs / valid_share),
        uniform_p_optimum=float(np.mean(every_cost <= best + rounding)) * uniform_valid_share,
        uniform_valid_share=uniform_valid_share,
        uniform_approximation_ratio=ratio(every_cost.mean()),
        optimum=best + offset,
    )
