"""Searches are generators that yield sub-problems, so that independent ones share a batch."""

import math
from collections.abc import Generator, Iterable
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from qnn.qaoa.angles import default_ramp, ramp
from qnn.qaoa.problem import Problem
from qnn.qaoa.sampler import Sampler

_cached_ramp = cache(ramp)


class SubProblem(NamedTuple):
    """A problem, and the γ and β of the ramp at which to sample it, if not the default."""

    problem: Problem
    ramp: tuple[float, float] | None = None


# Yields sub-problems, is sent the shots of each, and returns its result.
type Procedure[Result] = Generator[list[SubProblem], list[np.ndarray], Result]


def together[Result](procedures: Iterable[Procedure[Result]]) -> Procedure[list[Result]]:
    """Run procedures in step, with all that they ask for at each step in one batch."""
    running = dict(enumerate(procedures))
    results: list[Any] = [None] * len(running)
    answers: dict[int, Any] = dict.fromkeys(running)
    while True:
        asked = {}
        for index, answer in answers.items():
            try:
                asked[index] = running[index].send(answer)
            except StopIteration as finished:
                results[index] = finished.value
        if not asked:
            return results
        samples = iter((yield [problem for batch in asked.values() for problem in batch]))
        answers = {index: [next(samples) for _ in batch] for index, batch in asked.items()}


@dataclass
class Runner:
    """Runs procedures on a sampler, and counts its calls. On IBM each call is a job.

    Attributes:
        calls_left: Once these are spent, a search should leave out whatever only improves.
    """

    sampler: Sampler
    calls_left: float = math.inf

    def complete[Result](self, procedure: Procedure[Result]) -> Result:
        """Run a procedure to its end."""
        try:
            batch = next(procedure)
            while True:
                batch = procedure.send(self._sample(batch))
        except StopIteration as finished:
            return finished.value

    def _sample(self, batch: list[SubProblem]) -> list[np.ndarray]:
        """Each sub-problem's shots, from one call for each ramp."""
        sampler, shots = self.sampler, {}
        for ends in dict.fromkeys(each.ramp for each in batch):
            problems = [each.problem for each in batch if each.ramp == ends]
            if ends is None:
                widest = max(problems, key=lambda problem: problem.n_qubits)
                angles = default_ramp(widest, sampler.mixer, sampler.depth)
            else:
                angles = _cached_ramp(sampler.depth, *ends)
            shots[ends] = iter(sampler.sample(problems, angles))
            self.calls_left -= 1
        return [next(shots[each.ramp]) for each in batch]
