"""Schedules of angles, and their refinement on the simulator. All angles here are scaled."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import OptimizeResult, minimize

from qnn.qaoa.problem import Problem

ValueAndGrad = Callable[[np.ndarray], tuple[float, np.ndarray]]
# Told each finished step's loss and angles; returns True to stop.
Report = Callable[[float, np.ndarray], bool]


def ramp(depth: int, gamma: float = 1.0, beta: float = 0.8) -> np.ndarray:
    """γ = gamma·t and β = −beta·(1 − t), for t at the middle of each layer.

    The signs differ because W and |+⟩ are the top states of PennyLane's mixers.
    """
    times = (np.arange(depth) + 0.5) / depth
    return np.stack([gamma * times, -beta * (1 - times)], axis=1)


def default_ramp(problem: Problem, mixer: str, depth: int) -> np.ndarray:
    """A ramp with β in inverse proportion to the width of the mixer's spectrum."""
    width = max(2, *problem.encoding.sizes)
    return ramp(depth, 1.0, 1.6 / (min(width, 4) if mixer == "ring" else width))


def interpolate(angles: np.ndarray, depth: int) -> np.ndarray:
    """The same schedule in another number of layers (Zhou et al., arXiv 1812.01041)."""
    old, new = np.linspace(0, 1, len(angles)), np.linspace(0, 1, depth)
    return np.stack([np.interp(new, old, column) for column in angles.T], axis=1)


def lbfgs(
    function: ValueAndGrad, start: np.ndarray, max_steps: int, tol: float, report: Report
) -> tuple[float, np.ndarray]:
    """Minimise an exact `function`, and return the last loss and angles."""
    # L-BFGS opens with a step of length 1, which in radians would leave the ramp's basin.
    unit = 0.1

    def flat(point: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = function(unit * point.reshape(-1, 2))
        return value, unit * gradient.ravel()

    def finished(intermediate_result: OptimizeResult) -> None:
        if report(float(intermediate_result.fun), unit * intermediate_result.x.reshape(-1, 2)):
            raise StopIteration

    options = {"maxiter": max_steps, "ftol": tol, "maxcor": 30}
    found = minimize(
        flat, start.ravel() / unit, jac=True, method="L-BFGS-B", callback=finished, options=options
    )
    return float(found.fun), unit * found.x.reshape(-1, 2)
