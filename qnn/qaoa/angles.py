"""Schedules of angles, and the optimisers that refine them. All angles here are scaled."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.optimize import OptimizeResult, minimize

from qnn._adam import Adam
from qnn.qaoa.problem import Problem

ValueAndGrad = Callable[[np.ndarray], tuple[float, np.ndarray]]
# Told each finished step's loss and angles; returns True to stop.
Report = Callable[[float, np.ndarray], bool]
# From a start and a report to the last loss and angles.
Optimiser = Callable[[np.ndarray, Report], tuple[float, np.ndarray]]
# A short memory, since tuning on a device takes a few dozen steps.
_ADAM = Adam(momentum=0.7, variance_momentum=0.95, shared_variance=True)
# In radians: a small part of the ramp's basin.
_FIRST_STEP = 0.08
# β at the start of the default ramp, times the width of the mixer's spectrum. Tuned angles of
# random problems lie near it. A ring's spectrum is never wider than 4.
_BETA_TIMES_WIDTH, _RING_WIDTH = 1.6, 4
_MOST_STRETCH, _JITTER, _LEAST_REACH = 4, 0.2, 0.1
# L-BFGS remembers this many steps, which is every direction of the default depth.
_HISTORY = 30


def ramp(depth: int, gamma: float = 1.0, beta: float = 0.8) -> np.ndarray:
    """γ = gamma·t and β = −beta·(1 − t), for t at the middle of each layer.

    The signs differ because W and |+⟩ are the top states of PennyLane's mixers.
    """
    times = (np.arange(depth) + 0.5) / depth
    return np.stack([gamma * times, -beta * (1 - times)], axis=1)


def default_ramp(problem: Problem, mixer: str, depth: int) -> np.ndarray:
    """A ramp with β in inverse proportion to the width of the mixer's spectrum.

    A term on more wires feels more flips, so its angles must be smaller too.
    """
    width = max([2, *(len(group) for group, _ in problem.encoding.constraints)])
    if mixer == "ring":
        width = min(width, _RING_WIDTH)
    return ramp(depth, 1.0, _BETA_TIMES_WIDTH / width) * 2 / problem.polynomial.typical_degree()


def interpolate(angles: np.ndarray, depth: int) -> np.ndarray:
    """The same schedule in another number of layers (Zhou et al., arXiv 1812.01041)."""
    old, new = np.linspace(0, 1, len(angles)), np.linspace(0, 1, depth)
    return np.stack([np.interp(new, old, column) for column in angles.T], axis=1)


def growth(depth: int) -> list[int]:
    """The depths to pass through, each about twice the last."""
    return [depth] if depth <= 2 else [*growth((depth + 1) // 2), depth]


def near(start: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Schedules like `start`, with γ and β each stretched or shrunk, and jittered."""
    stretches = _MOST_STRETCH ** rng.uniform(-1, 1, (count, 1, 2))
    return stretches * start * rng.normal(1, _JITTER, (count, *start.shape))


def anywhere(depth: int, count: int, rng: np.random.Generator) -> np.ndarray:
    """Schedules from −π to π, which is β's whole period, and γ's for a small integer cost.

    Other costs have no period, and their good γ are small, so each draw has its own reach in γ.
    """
    schedules = rng.uniform(-np.pi, np.pi, (count, depth, 2))
    schedules[..., 0] *= rng.uniform(_LEAST_REACH, 1, (count, 1))
    return schedules


def descend(
    optimiser: Optimiser,
    depths: Sequence[int],
    start: np.ndarray,
    report: Report,
) -> tuple[float, np.ndarray]:
    """Optimise at each depth in turn, from the schedule that the one before found."""
    stopped = False

    def watch(loss: float, angles: np.ndarray) -> bool:
        nonlocal stopped
        stopped = report(loss, angles)
        return stopped

    for depth in depths:
        loss, start = optimiser(interpolate(start, depth), watch)
        if stopped:
            break
    return loss, start


def lbfgs(
    function: ValueAndGrad, max_steps: int, tol: float, start: np.ndarray, report: Report
) -> tuple[float, np.ndarray]:
    """Minimise an exact `function`."""
    # L-BFGS opens with a step of length 1, which in radians would leave the ramp's basin.
    unit = 0.1

    def flat(point: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = function(unit * point.reshape(-1, 2))
        return value, unit * gradient.ravel()

    def finished(intermediate_result: OptimizeResult) -> None:
        if report(float(intermediate_result.fun), unit * intermediate_result.x.reshape(-1, 2)):
            raise StopIteration

    options = {"maxiter": max_steps, "ftol": tol, "maxcor": _HISTORY}
    found = minimize(
        flat, start.ravel() / unit, jac=True, method="L-BFGS-B", callback=finished, options=options
    )
    return float(found.fun), unit * found.x.reshape(-1, 2)


def adam(
    function: ValueAndGrad, max_steps: int, start: np.ndarray, report: Report
) -> tuple[float, np.ndarray]:
    """Minimise a noisy `function`, at one call a step, with steps that shrink to nothing."""
    angles, mean, variance = start, 0.0, 0.0
    for step in range(1, max_steps + 1):
        loss, gradient = function(angles)
        direction, mean, variance = _ADAM.step(gradient, mean, variance, step)
        angles = angles - _FIRST_STEP * (1 - (step - 1) / max_steps) * direction
        if report(loss, angles):
            break
    return loss, angles


def spsa(
    values: Callable[[np.ndarray], np.ndarray],
    rng: np.random.Generator,
    angles: np.ndarray,
) -> tuple[float, np.ndarray]:
    """A value, and an estimate of its gradient along one random direction: three circuits."""
    size, signs = _FIRST_STEP, rng.choice([-1.0, 1.0], angles.shape)
    centre, above, below = values(np.array([angles, angles + size * signs, angles - size * signs]))
    return float(centre), (above - below) / (2 * size) * signs
