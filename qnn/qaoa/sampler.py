"""Sample batches of small problems: the one place where the estimators meet a device."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
from joblib import Parallel, delayed

from qnn import _checks
from qnn.devices.executor import executor_for
from qnn.qaoa.angles import default_ramp, growth
from qnn.qaoa.circuit import XY_MIXERS
from qnn.qaoa.objectives import Objective
from qnn.qaoa.problem import Problem
from qnn.qaoa.tapes import n_wires
from qnn.qaoa.tasks import Draw, Instance, is_noisy, require_room, require_survivors
from qnn.qaoa.tuning import DEFAULT_TOL, Start, Tuner


class Budget(NamedTuple):
    """The size of one sub-problem's circuit."""

    qubits: int
    depth: int
    shots: int


# Such a circuit keeps most of its signal on today's hardware. The shots cover a sixteenth of the
# states of 8 bits, so that uniform draws could not stand in for them.
NOISY_BUDGET = Budget(qubits=8, depth=1, shots=16)
# A general simulator holds all 2^qubits amplitudes, the invalid ones too.
GENERAL_QUBITS = 12


def shots_for(n_states: int) -> int:
    """Shots for one tuned circuit: far fewer than its states, unless those are very few."""
    return min(max(n_states // 8, 128), 4096)


@dataclass
class Usage:
    """What was run: the widest circuit, and totals."""

    qubits: int = 0
    circuits: int = 0
    shots: int = 0
    valid_shots: int = 0

    def add(self, other: Usage) -> None:
        self.qubits = max(self.qubits, other.qubits)
        self.circuits += other.circuits
        self.shots += other.shots
        self.valid_shots += other.valid_shots


class Sampler:
    """Draws valid QAOA samples of small problems, and counts what that took.

    Args:
        budget: What suits the built-in simulator. It shrinks for other devices.
        noisy_budget: What takes its place on a noisy device.
        max_qubits: The user's choice, which overrides the budget, as do `depth` and `shots`.

    Attributes:
        noisy: Whether the device's gates err.
        builtin: Whether this is the built-in simulator, for choosing defaults.
    """

    def __init__(
        self,
        budget: Budget,
        device: Any = None,
        seed: _checks.Seed = None,
        *,
        noisy_budget: Budget = NOISY_BUDGET,
        max_qubits: int | None = None,
        depth: int | None = None,
        shots: int | None = None,
        mixer: str = "complete",
    ) -> None:
        self.mixer = _checks.choice("mixer", mixer, XY_MIXERS)
        self.executor = executor_for(device, seed)
        self.rng = self.executor.rng
        self.builtin = self.executor.builtin
        self.usage = Usage()
        self.noisy = is_noisy(self.executor)
        self._compact = self.executor.hardware
        if self.noisy:
            budget = noisy_budget
        qubits = budget.qubits if self.builtin else min(budget.qubits, GENERAL_QUBITS)
        qubits = min(qubits, self.executor.max_wires or qubits)
        if shots is None and not getattr(device, "shots", None):
            shots = budget.shots
        self.max_qubits = _checks.integer(
            "max_qubits", qubits if max_qubits is None else max_qubits
        )
        self.depth = _checks.integer("depth", budget.depth if depth is None else depth)
        self.shots = self.executor.shots(shots) or budget.shots

    def sample(
        self, problems: Sequence[Problem], angles: np.ndarray, shots: int | None = None
    ) -> list[np.ndarray]:
        """For each problem, the levels of its valid shots, of shape (valid shots, n_variables).

        `angles` are scaled, so one schedule serves problems of any cost scale. On a device, all
        the problems go as one batch. Noise may leave some with no valid shot, but not all.
        """
        if not problems:
            return []
        shots = shots or self.shots
        samples = self._draw(problems, angles, shots)
        require_survivors([len(levels) / shots for levels in samples], shots)
        widest = max(n_wires(problem.encoding, self._compact) for problem in problems)
        self.usage.add(Usage(widest, len(samples), shots * len(samples), sum(map(len, samples))))
        return samples

    def _draw(
        self, problems: Sequence[Problem], angles: np.ndarray, shots: int
    ) -> list[np.ndarray]:
        tasks = [Draw(Instance(p, self.mixer, self._compact), angles, shots) for p in problems]
        require_room(self.executor, max(tasks, key=attrgetter("n_wires")))
        return self.executor.run(tasks)

    def tune(
        self, problem: Problem, start: np.ndarray | None = None, max_steps: int = 30
    ) -> np.ndarray:
        """Scaled angles for `problem`, found on the simulator as `QAOA.tune` does by default.

        They begin at `start`, or grow from a ramp.
        """
        depths = growth(self.depth) if start is None else [len(start)]
        if start is None:
            start = default_ramp(problem, self.mixer, self.depth)
        instance, objective = Instance(problem, self.mixer), Objective("auto")
        tuner = Tuner.on_simulator(
            instance, objective, len(start), max_steps, DEFAULT_TOL, self.rng
        )
        return tuner.descend(Start(start, depths))[1]

    def map(
        self, function: Callable[[Sampler, Any], Any], items: Sequence[Any], n_jobs: int | None
    ) -> list[Any]:
        """`function(sampler, item)` for each item, on samplers with seeds of their own.

        Results do not depend on `n_jobs`. A device's queue and shot cap are one, so work that
        goes to a device stays in this process.
        """
        seeds = np.random.SeedSequence(self.rng.integers(2**63)).spawn(len(items))
        jobs = [
            delayed(_with_usage)(function, self._branch(seed), item)
            for seed, item in zip(seeds, items, strict=True)
        ]
        results = Parallel(n_jobs if self.builtin else 1)(jobs)
        for _, usage in results:
            self.usage.add(usage)
        return [result for result, _ in results]

    def _branch(self, seed: np.random.SeedSequence) -> Sampler:
        branch = copy.copy(self)
        branch.executor, branch.usage = copy.copy(self.executor), Usage()
        branch.rng = branch.executor.rng = np.random.default_rng(seed)
        return branch


def _with_usage(
    function: Callable[[Sampler, Any], Any], sampler: Sampler, item: Any
) -> tuple[Any, Usage]:
    return function(sampler, item), sampler.usage
