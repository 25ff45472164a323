"""Time qnn and a peer side by side, after checking that they agree."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

TURNS = 5
# A later call that takes longer is not repeated.
SLOW_SECONDS = 2


@dataclass(frozen=True)
class Race:
    """Median seconds of qnn and of a peer. `goal` is the least speed-up that will do."""

    case: str
    peer: str
    seconds: float
    peer_seconds: float
    first_call: float
    peer_first_call: float
    goal: float | None = None

    @property
    def speedup(self) -> float:
        return self.peer_seconds / self.seconds

    @property
    def met(self) -> bool | None:
        return None if self.goal is None else self.speedup >= self.goal


@dataclass(frozen=True)
class Figure:
    """Any other measurement, with a peer's or baseline's value and bounds where it has them."""

    case: str
    value: float
    unit: str = ""
    peer: str = ""
    peer_value: float | None = None
    at_least: float | None = None
    at_most: float | None = None

    @property
    def met(self) -> bool | None:
        if self.at_least is None and self.at_most is None:
            return None
        above = self.at_least is None or self.value >= self.at_least
        return bool(above and (self.at_most is None or self.value <= self.at_most))


@dataclass(frozen=True)
class Timing:
    answer: Any
    first_call: float
    median: float


def in_turns(works: list[Callable[[], Any]], budget: float) -> list[Timing]:
    """Time each first call, which may compile, apart from the median of the later ones.

    The works take turns, so that a slow spell of the machine falls on all. Each gets about `budget`
    seconds, and a call in every turn, so that one garbage collection cannot be the median.
    """
    firsts = [once(work) for work in works]
    laters: list[list[float]] = [[] for _ in works]
    for _, (work, later) in product(range(TURNS), zip(works, laters, strict=True)):
        if later and later[0] > SLOW_SECONDS:
            continue
        deadline = time.perf_counter() + budget / TURNS
        later.append(once(work).median)
        while time.perf_counter() < deadline:
            later.append(once(work).median)
    return [
        Timing(first.answer, first.first_call, statistics.median(later))
        for first, later in zip(firsts, laters, strict=True)
    ]


def timed(work: Callable[[], Any], budget: float = 1.0) -> Timing:
    return in_turns([work], budget)[0]


def once(work: Callable[[], Any]) -> Timing:
    """One call, which is enough for a peer that compiles nothing and takes many seconds."""
    start = time.perf_counter()
    answer = work()
    seconds = time.perf_counter() - start
    return Timing(answer, seconds, seconds)


def assert_close(ours: Any, theirs: Any, tolerance: float = 1e-8) -> None:
    if isinstance(ours, tuple):
        for our_part, their_part in zip(ours, theirs, strict=True):
            assert_close(our_part, their_part, tolerance)
    else:
        np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance)


def race(
    case: str,
    ours: Callable[[], Any] | Timing,
    peer: str,
    theirs: Callable[[], Any] | Timing,
    *,
    goal: float | None = None,
    agree: Callable[[Any, Any], None] = assert_close,
    budget: float = 1.0,
) -> Race:
    """Time both sides; `agree` raises if their answers differ. A `Timing` is used as it is."""
    untimed = iter(in_turns([side for side in (ours, theirs) if callable(side)], budget))
    mine, other = (next(untimed) if callable(side) else side for side in (ours, theirs))
    agree(mine.answer, other.answer)
    return Race(case, peer, mine.median, other.median, mine.first_call, other.first_call, goal)
