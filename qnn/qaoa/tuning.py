"""Tune a problem's scaled angles from one start or several, on the simulator or on a device."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from joblib import Parallel, delayed, effective_n_jobs

from qnn.devices.executor import Executor
from qnn.qaoa import angles as schedules
from qnn.qaoa.angles import Optimiser, Report
from qnn.qaoa.measurement import Circuits
from qnn.qaoa.objectives import Objective
from qnn.qaoa.problem import Problem
from qnn.qaoa.simulation import Simulation

DEFAULT_STEPS = {"adjoint": 100, "parameter-shift": 30, "spsa": 100}
Point = tuple[float, np.ndarray]


@dataclass(frozen=True)
class Tuner:
    """One way to tune. `gradient` is "adjoint" on the simulator; the others use `executor`."""

    problem: Problem
    mixer: str
    objective: Objective
    gradient: str
    max_steps: int
    tol: float
    executor: Executor | None
    shots: int | None

    def best(
        self,
        starts: Sequence[np.ndarray],
        depths: Sequence[int],
        report: Report,
        n_jobs: int | None,
    ) -> np.ndarray:
        """The angles of least loss over all starts, or over those begun when `report` stops."""
        ends: list[Point] = []
        stopped = False

        def watch(loss: float, angles: np.ndarray) -> bool:
            nonlocal stopped
            stopped = report(loss, angles)
            return stopped

        # A device's queue and shot cap are one, so its work stays in this process.
        if self.executor is None and len(starts) > 1 and effective_n_jobs(n_jobs) > 1:
            runs = self._replayed(starts, depths, watch, n_jobs)
        else:
            optimiser = self._optimiser()
            runs = (schedules.descend(optimiser, depths, start, watch) for start in starts)
        for end in runs:
            ends.append(end)
            if stopped:
                break
        return min(ends, key=lambda end: end[0])[1]

    def _replayed(
        self,
        starts: Sequence[np.ndarray],
        depths: Sequence[int],
        report: Report,
        n_jobs: int | None,
    ) -> Iterator[Point]:
        """Run on workers, then report their steps here, in the order of a serial run."""
        for steps, end in Parallel(n_jobs)(delayed(self._trace)(s, depths) for s in starts):
            yield next((step for step in steps if report(*step)), end)

    def _trace(self, start: np.ndarray, depths: Sequence[int]) -> tuple[list[Point], Point]:
        steps: list[Point] = []

        def record(loss: float, angles: np.ndarray) -> bool:
            steps.append((loss, angles))
            return False

        return steps, schedules.descend(self._optimiser(), depths, start, record)

    def _optimiser(self) -> Optimiser:
        if self.executor is None:
            exact = Simulation(self.problem, self.mixer).function(self.objective)
            return partial(schedules.lbfgs, exact, self.max_steps, self.tol)
        circuits = Circuits(self.problem, self.mixer, self.shots)
        if self.gradient == "spsa":
            values = partial(circuits.values, self.executor, self.objective)
            estimate = partial(schedules.spsa, values, self.executor.rng)
            return partial(schedules.adam, estimate, self.max_steps)
        shifted = partial(circuits.value_and_grad, self.executor, self.objective)
        if self.shots:
            return partial(schedules.adam, shifted, self.max_steps)
        return partial(schedules.lbfgs, shifted, self.max_steps, self.tol)


def scattered(start: np.ndarray, count: int, rng: np.random.Generator) -> list[np.ndarray]:
    """Further starts: `start` with γ and β each stretched by up to 4 either way, and jittered."""
    stretches = 4 ** rng.uniform(-1, 1, (count, 1, 2))
    return list(stretches * start * rng.normal(1, 0.2, (count, *start.shape)))
