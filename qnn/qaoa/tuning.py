"""Tune a problem's scaled angles from one start or several, on the simulator or on a device."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
from joblib import Parallel, delayed, effective_n_jobs

from qnn.devices.executor import Executor, executor_for
from qnn.qaoa import angles as schedules
from qnn.qaoa.angles import Report
from qnn.qaoa.objectives import Objective
from qnn.qaoa.parts import parts
from qnn.qaoa.tasks import Gradient, Instance, Value, require_room

DEFAULT_STEPS = {"adjoint": 100, "parameter-shift": 30, "spsa": 100}
DEFAULT_TOL = 1e-4
# A shortcut to the mean that is as slow as this many amplitudes takes seconds a step.
_MOST_WORK = 2**27
# Up to this depth, this share of the restarts is drawn from the whole period.
_FAR_DEPTH, _MOST_FAR_SHARE = 3, 0.9
# Each of those is picked by its loss from this many draws, which cost less than one descent.
_CANDIDATES_A_START = 10
# The best of many starts is worth finishing, to this share of the tolerance.
_FINER = 1e-4
Point = tuple[float, np.ndarray]


class Start(NamedTuple):
    """A schedule to begin at, and the depths to pass through."""

    angles: np.ndarray
    depths: Sequence[int]


class Part(NamedTuple):
    """An instance whose loss counts `weight` times, at the tuned angles times `stretch`.

    `share` turns the weighted sum of all parts' losses into this one's, in the whole's units.
    """

    instance: Instance
    weight: float = 1.0
    stretch: np.ndarray | float = 1.0
    share: float = 1.0


@dataclass(frozen=True)
class Tuner:
    """One way to tune: what is minimised, where it is measured, and by which optimiser.

    Attributes:
        place: What `Result.tuned_on` calls it.
        gradient: A key of `DEFAULT_STEPS`.
    """

    executor: Executor
    parts: Sequence[Part]
    place: str
    objective: Objective
    gradient: str
    max_steps: int
    tol: float
    shots: int | None = None

    @classmethod
    def on_device(
        cls,
        executor: Executor,
        instance: Instance,
        objective: Objective,
        gradient: str,
        max_steps: int,
        tol: float,
        shots: int | None,
    ) -> Tuner:
        """Tune by running circuits. "auto" is the mean, since the low tail is too noisy."""
        if objective.name == "auto":
            objective = objective._replace(name="mean")
        require_room(executor, Value(instance, np.zeros((1, 2)), shots, objective))
        return cls(executor, [Part(instance)], "device", objective, gradient, max_steps, tol, shots)

    @classmethod
    def on_simulator(
        cls,
        instance: Instance,
        objective: Objective,
        depth: int,
        max_steps: int,
        tol: float,
        rng: np.random.Generator,
    ) -> Tuner:
        """Tune on the whole problem if its objective can be had exactly, and else on parts.

        "auto" is "gibbs" where the whole state fits, and beyond that the mean.
        """
        simulator = executor_for(None, rng)
        for name in ("gibbs", "mean") if objective.name == "auto" else (objective.name,):
            objective = objective._replace(name=name)
            task = Gradient(instance, np.zeros((depth, 2)), None, objective)
            place = task.loss.name
            if simulator.fits(task) and (place == "simulator" or task.loss.work <= _MOST_WORK):
                chosen = [Part(instance)]
                break
        else:
            chosen, place = _smaller_parts(instance, rng), "parts"
        return cls(simulator, chosen, place, objective, "adjoint", max_steps, tol)

    @property
    def measured_share(self) -> float:
        """The share of the loss that one part accounts for. The rest is extrapolated."""
        return float(np.mean([part.share for part in self.parts]))

    def values(self, settings: np.ndarray) -> np.ndarray:
        """The loss at each of several angles, from one batch."""
        tasks = [
            Value(part.instance, angles * part.stretch, self.shots, self.objective)
            for angles in settings
            for part in self.parts
        ]
        values = np.reshape(self.executor.run(tasks), (len(settings), -1))
        return values @ [part.weight for part in self.parts]

    def value_and_grad(self, angles: np.ndarray) -> Point:
        tasks = [
            Gradient(part.instance, angles * part.stretch, self.shots, self.objective)
            for part in self.parts
        ]
        loss, total = 0.0, np.zeros(angles.shape)
        for part, (value, gradient) in zip(self.parts, self.executor.run(tasks), strict=True):
            loss += part.weight * value
            total += part.weight * part.stretch * gradient
        return loss, total

    def descend(self, start: Start, report: Report = lambda loss, angles: False) -> Point:
        """Optimise at each depth in turn, from the schedule that the one before found."""
        if self.gradient == "spsa":
            estimate = partial(schedules.spsa, self.values, self.executor.rng)
            optimiser = partial(schedules.adam, estimate, self.max_steps)
        elif self.shots:
            optimiser = partial(schedules.adam, self.value_and_grad, self.max_steps)
        else:
            optimiser = partial(schedules.lbfgs, self.value_and_grad, self.max_steps, self.tol)
        return schedules.descend(optimiser, start.depths, start.angles, report)

    def restarts(self, first: Start, count: int) -> list[Start]:
        """Further starts: some like `first`, and the rest from anywhere in the angles' period.

        The deeper the circuit, the less a random schedule can rival a smooth one.
        """
        depth, rng = len(first.angles), self.executor.rng
        n_far = round(count * min(_MOST_FAR_SHARE, (_FAR_DEPTH / depth) ** 2))
        near = [Start(a, first.depths) for a in schedules.near(first.angles, count - n_far, rng)]
        if self.place == "device" or not n_far:
            far = schedules.anywhere(depth, n_far, rng)
        else:
            candidates = schedules.anywhere(depth, _CANDIDATES_A_START * n_far, rng)
            far = candidates[self.values(candidates).argsort()[:n_far]]
        return near + [Start(angles, [depth]) for angles in far]

    def best(self, first: Start, restarts: int, report: Report, n_jobs: int | None) -> np.ndarray:
        """The angles of least loss over all starts, or over those begun when `report` stops."""
        starts = [first, *self.restarts(first, restarts)]
        ends: list[Point] = []
        stopped = False

        def watch(loss: float, angles: np.ndarray) -> bool:
            nonlocal stopped
            stopped = report(loss, angles)
            return stopped

        # A device's queue and shot cap are one, so its work stays in this process.
        if self.place != "device" and restarts and effective_n_jobs(n_jobs) > 1:
            runs = self._replayed(starts, watch, n_jobs)
        else:
            runs = (self.descend(start, watch) for start in starts)
        for end in runs:
            ends.append(end)
            if stopped:
                break
        # Symmetry repeats each minimum. The earliest copy is the smoothest, and so grows best.
        least = min(loss for loss, _ in ends)
        angles = next(angles for loss, angles in ends if loss <= least + self.tol * abs(least))
        if stopped or not restarts or self.place == "device":
            return angles
        finer = replace(self, tol=self.tol * _FINER)
        return finer.descend(Start(angles, [len(angles)]), report)[1]

    def _replayed(
        self, starts: Sequence[Start], report: Report, n_jobs: int | None
    ) -> Iterator[Point]:
        """Run on workers, then report their steps here, in the order of a serial run."""
        for steps, end in Parallel(n_jobs)(map(delayed(self._trace), starts)):
            yield next((step for step in steps if report(*step)), end)

    def _trace(self, start: Start) -> tuple[list[Point], Point]:
        steps: list[Point] = []

        def record(loss: float, angles: np.ndarray) -> bool:
            steps.append((loss, angles))
            return False

        return steps, self.descend(start, record)


def _smaller_parts(instance: Instance, rng: np.random.Generator) -> list[Part]:
    """Parts whose weighted losses estimate the whole problem's, with β fitted to their mixers."""
    whole, mixer = instance.problem, instance.mixer
    problems, ramp = parts(whole, rng), schedules.default_ramp(whole, mixer, 1)
    n_decisions = sum(problem.encoding.n_decisions for problem in problems)
    weight = whole.encoding.n_decisions / n_decisions
    return [
        Part(
            Instance(problem, mixer),
            weight,
            stretch=schedules.default_ramp(problem, mixer, 1) / ramp,
            share=problem.scale / whole.scale / (weight * len(problems)),
        )
        for problem in problems
    ]
