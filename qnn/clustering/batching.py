"""Searches are generators that yield sub-problems, so that independent ones share a batch."""

from collections.abc import Generator, Iterable
from typing import Any, TypeVar

import numpy as np

from qnn.qaoa.problem import Problem
from qnn.qaoa.sampler import Sampler

Result = TypeVar("Result")
# Yields sub-problems, is sent the sampled levels of each, and returns its result.
Procedure = Generator[list[Problem], list[np.ndarray], Result]


def together(procedures: Iterable[Procedure[Result]]) -> Procedure[list[Result]]:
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


def complete(procedure: Procedure[Result], sampler: Sampler, angles: np.ndarray) -> Result:
    """Run a procedure to its end. Each batch is one call of the device."""
    try:
        batch = next(procedure)
        while True:
            batch = procedure.send(sampler.sample(batch, angles))
    except StopIteration as finished:
        return finished.value
