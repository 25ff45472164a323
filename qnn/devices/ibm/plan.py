"""Price a run on IBM devices without sending anything."""

import copy
import os
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import joblib
import numpy as np

from qnn import _checks
from qnn.devices.ibm.caps import Cap, program_id
from qnn.devices.ibm.jobs import Job, total_bill
from qnn.devices.survivors import survivors
from qnn.errors import NoSurvivorsError


@dataclass(frozen=True)
class Plan:
    """What a run would send.

    Attributes:
        backend: The backend's name.
        circuits: Circuits in all, counting each row of angles.
        shots: The shots that IBM would bill. One serves all the circuits that run side by side.
        jobs: Sampler jobs in all.
        qubits: Physical qubits of the widest circuit.
        two_qubit_gates: Two-qubit gates of the largest transpiled circuit.
        seconds: Estimated processor time, which is what IBM bills. Queueing is extra.
        surviving_share: Expected share of shots that pass postselection or are one-hot.
        shots_left: What the cap on shots still allows, or None without one. A fake backend
            that was given no cap answers for the real machine.
        within_cap: Whether the run is known to fit under both caps, which one that was cut
            short is not.
        complete: False if the dry run ended early, so that totals are lower bounds.
        seconds_left: Like `shots_left`, for the cap on seconds.
        side_by_side: The most circuits that share a shot.
        survives: False if the run would stop because a circuit loses every shot.
    """

    backend: str
    circuits: int
    shots: int
    jobs: int
    qubits: int
    two_qubit_gates: int
    seconds: float
    surviving_share: float
    shots_left: int | None
    within_cap: bool
    complete: bool
    seconds_left: float | None = None
    side_by_side: int = 1
    survives: bool = True

    def __str__(self) -> str:
        bound = "" if self.complete else "at least "
        rows = {
            "backend": self.backend,
            "circuits": f"{bound}{self.circuits:,}",
            "shots": f"{bound}{self.shots:,}",
            "jobs": f"{bound}{self.jobs:,}",
            "qubits": self.qubits,
            "side by side": self.side_by_side,
            "two-qubit gates": f"{self.two_qubit_gates:,}",
            "estimated seconds": f"{bound}{self.seconds:,.0f}",
            "surviving shots": f"{self.surviving_share:.0%}",
        }
        if not self.survives:
            rows["surviving shots"] = "none of some circuit's, which would stop the run"
        for unit, needed, left in [
            ("shots", self.shots, self.shots_left),
            ("seconds", self.seconds, self.seconds_left),
        ]:
            if left is not None:
                verdict = ", which may not suffice" if self.survives and not self.complete else ""
                verdict = verdict if needed <= left else ", too few for this run"
                rows[f"cap on {unit}"] = f"{left:,.0f} left on hardware{verdict}"
        return "\n".join(f"{label:<20}{value}" for label, value in rows.items())


class CutShort(BaseException):
    """Ends a dry run from inside the model's loop, past any `except Exception`."""


class DryRun:
    """The running totals of one dry run."""

    def __init__(self, time_limit: float) -> None:
        self.rng = np.random.default_rng(0)
        self.process = os.getpid()
        self._deadline = time.monotonic() + time_limit
        self._backends: dict[str, None] = {}
        self._totals: Counter[str] = Counter()
        self._largest: Counter[str] = Counter()
        self._left: dict[str, Any] = {}

    def count(
        self, backend: str, jobs: Sequence[Job], n_circuits: int, caps: Mapping[str, Cap]
    ) -> None:
        """Add the jobs of one batch of circuits."""
        if self._totals["jobs"] and time.monotonic() > self._deadline:
            raise CutShort
        self._backends[backend] = None
        self._totals.update(total_bill(jobs), jobs=len(jobs), circuits=n_circuits)
        for unit, cap in caps.items():
            if (left := cap.left) is not None:
                self._left[unit] = min(left, self._left.get(unit, left))
        for pub in (pub for job in jobs for pub in job.pubs.values() if not pub.calibrates):
            circuits = [placement.circuit for placement in pub.placements]
            self._largest |= Counter(
                side_by_side=len(circuits),
                qubits=max(len(circuit.qubits) for circuit in circuits),
                two_qubit_gates=max(circuit.two_qubit_gates for circuit in circuits),
            )

    def plan(self, noted: list[tuple[float, float]], complete: bool, survives: bool) -> Plan:
        if not self._totals["jobs"]:
            raise ValueError(
                "Nothing would be sent to an IBM device. Give the model device='ibm:NAME'."
            )
        fits = all(self._totals[unit] <= left for unit, left in self._left.items())
        cut_short = survives and not complete
        kept, drawn = np.reshape(noted, (-1, 2)).sum(axis=0)
        return Plan(
            backend=", ".join(self._backends),
            circuits=self._totals["circuits"],
            shots=self._totals["shots"],
            jobs=self._totals["jobs"],
            qubits=self._largest["qubits"],
            two_qubit_gates=self._largest["two_qubit_gates"],
            seconds=self._totals["seconds"],
            surviving_share=float(kept / drawn) if drawn else float(survives),
            shots_left=self._left.get("shots"),
            within_cap=fits and not (cut_short and self._left),
            complete=complete,
            seconds_left=self._left.get("seconds"),
            side_by_side=self._largest["side_by_side"],
            survives=survives,
        )


_current: ContextVar[DryRun | None] = ContextVar("dry_run", default=None)


def _marker() -> str:
    """How the name begins of a temporary file that exists while this program has a dry run."""
    return f"qnn-dry-run-{program_id()}-"


def current_dry_run(hardware: bool) -> DryRun | None:
    """The dry run that this call is part of, if any."""
    totals = _current.get()
    if totals is not None and totals.process == os.getpid():
        return totals
    if hardware and any(Path(tempfile.gettempdir()).glob(f"{_marker()}*")):
        # The work may have started this thread or process, whose jobs it cannot count.
        raise RuntimeError(
            "A dry run is under way, so no other thread or process may send a job to hardware. "
            "Keep the work in one thread, or use n_jobs with joblib's default backend."
        )
    return None


def dry_run(work: Any, /, *args: Any, time_limit: float = 60.0, **kwargs: Any) -> Plan:
    """What `work(*args, **kwargs)` would send to IBM devices. Nothing is sent.

    A copy of the model does the work, without its callback and in this process. IBM devices
    transpile and count its jobs, and answer from a quick model of their noise. So the totals of
    a run that stops on its own are those of one likely run. A plain function cannot be copied:
    what it changes stays changed.

    Args:
        work: A method such as `model.fit`, a network, or any function. An estimator stands for
            its `fit`, and a `QAOA` for its `solve`.
        *args: Passed to `work`.
        time_limit: Seconds after which to stop and report the totals so far.
        **kwargs: Passed to `work`.

    Example:
        >>> net = qnn.Network([2, 1], device="ibm:fake_fez", shots=1000)
        >>> qnn.dry_run(net, net.init(seed=0), [[0, 1], [1, 0]]).shots  # both rows at once
        1000
    """
    totals = DryRun(_checks.number("time_limit", time_limit))
    function, args, kwargs = _copy_without_callbacks(work, args, kwargs)
    noted: list[tuple[float, float]] = []
    tokens = _current.set(totals), survivors.set(noted)
    try:
        with (
            tempfile.NamedTemporaryFile(prefix=_marker()),
            joblib.parallel_config(backend="sequential"),
        ):
            result = function(*args, **kwargs)
            if "jax" in sys.modules:
                # Under jit the circuits could otherwise be sent after the dry run has ended.
                sys.modules["jax"].block_until_ready(result)
    except CutShort:
        return totals.plan(noted, complete=False, survives=True)
    except NoSurvivorsError:
        return totals.plan(noted, complete=False, survives=False)
    finally:
        _current.reset(tokens[0])
        survivors.reset(tokens[1])
    return totals.plan(noted, complete=True, survives=True)


def _copy_without_callbacks(
    work: Any, args: tuple, kwargs: dict
) -> tuple[Callable[..., Any], tuple, dict]:
    """A callback could save or log a model that was trained on forecasts."""
    if not callable(work):
        work = getattr(work, "fit", None) or getattr(work, "solve", work)
    if not callable(work):
        raise ValueError(f"work must be a model, one of its methods or a function; got {work!r}.")
    model, bound = _model_and_keywords(work)
    own = _callbacks(model.get_params()) if hasattr(model, "get_params") else {}
    # A callback may hold a lock or an open file, so copying must not enter one.
    uncopied: dict[int, Any] = {id(each): None for each in (own | _callbacks(bound)).values()}
    work = copy.deepcopy(work, uncopied)
    if own:
        _model_and_keywords(work)[0].set_params(**dict.fromkeys(own))
    return work, args, kwargs | dict.fromkeys(_callbacks(bound | kwargs))


def _model_and_keywords(work: Any) -> tuple[Any, dict[str, Any]]:
    """The object whose method `work` is, and the keywords that a `partial` has bound."""
    function, bound = (work.func, work.keywords) if isinstance(work, partial) else (work, {})
    return getattr(function, "__self__", function), bound


def _callbacks(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: value
        for name, value in settings.items()
        if name.endswith("callback") and value is not None
    }
