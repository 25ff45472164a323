"""Price a run on IBM devices without sending anything."""

import copy
import os
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import joblib
import numpy as np

from qnn import _checks
from qnn.devices.ibm.cap import program_id
from qnn.devices.ibm.jobs import Pub
from qnn.devices.survivors import survivors

# From IBM's guide "Workload usage": a job takes this, plus a delay and a circuit for each shot.
JOB_OVERHEAD_SECONDS = 2.0


@dataclass(frozen=True)
class Plan:
    """What a run would send.

    Attributes:
        backend: The backend's name.
        circuits: Circuits in all, counting each row of angles.
        shots: Shots in all.
        jobs: Sampler jobs in all.
        qubits: Physical qubits of the widest circuit.
        two_qubit_gates: Two-qubit gates of the largest transpiled circuit.
        seconds: Estimated processor time, which is what IBM bills. Queueing is extra.
        surviving_share: Expected share of shots that pass postselection or are one-hot.
        shots_left: What the running cap still allows, or None without a cap.
        within_cap: Whether `shots` fits under the cap.
        complete: False if the dry run ran out of time, so that totals are lower bounds.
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

    def __str__(self) -> str:
        bound = "" if self.complete else "at least "
        rows = {
            "backend": self.backend,
            "circuits": f"{bound}{self.circuits:,}",
            "shots": f"{bound}{self.shots:,}",
            "jobs": f"{bound}{self.jobs:,}",
            "qubits": self.qubits,
            "two-qubit gates": f"{self.two_qubit_gates:,}",
            "estimated seconds": f"{bound}{self.seconds:,.0f}",
            "surviving shots": f"{self.surviving_share:.0%}",
        }
        if self.shots_left is not None:
            verdict = "" if self.within_cap else ", too few for this run"
            rows["left under the cap"] = f"{self.shots_left:,} shots{verdict}"
        return "\n".join(f"{label:<20}{value}" for label, value in rows.items())


class _OutOfTime(BaseException):
    """Ends a dry run from inside the model's loop, past any `except Exception`."""


class Rehearsal:
    """The running totals of one dry run."""

    def __init__(self, time_limit: float) -> None:
        self.rng = np.random.default_rng(0)
        self.process = os.getpid()
        self._deadline = time.monotonic() + time_limit
        self._backends: dict[str, None] = {}
        self._caps: list[int] = []
        self._circuits = self._shots = self._jobs = self._qubits = self._two_qubit_gates = 0
        self._seconds = 0.0

    def count(self, name: str, jobs: Sequence[Sequence[Pub]], delay: float, left: Any) -> None:
        """Add one step's jobs, whose shots are `delay` seconds apart."""
        if self._jobs and time.monotonic() > self._deadline:
            raise _OutOfTime
        self._backends[name] = None
        self._caps += [] if left is None else [left]
        self._jobs += len(jobs)
        self._seconds += JOB_OVERHEAD_SECONDS * len(jobs)
        for pub in (pub for pubs in jobs for pub in pubs):
            self._circuits += len(pub.angles)
            self._shots += pub.executions
            self._seconds += pub.executions * (delay + pub.compiled.seconds)
            self._qubits = max(self._qubits, len(pub.compiled.qubits))
            self._two_qubit_gates = max(self._two_qubit_gates, pub.compiled.two_qubit_gates)

    def plan(self, noted: list[tuple[float, float]], complete: bool) -> Plan:
        if not self._jobs:
            raise ValueError(
                "Nothing would be sent to an IBM device. Give the model device='ibm:NAME'."
            )
        kept, drawn = np.reshape(noted, (-1, 2)).sum(axis=0)
        left = min(self._caps, default=None)
        return Plan(
            backend=", ".join(self._backends),
            circuits=self._circuits,
            shots=self._shots,
            jobs=self._jobs,
            qubits=self._qubits,
            two_qubit_gates=self._two_qubit_gates,
            seconds=self._seconds,
            surviving_share=float(kept / drawn) if drawn else 1.0,
            shots_left=left,
            within_cap=left is None or self._shots <= left,
            complete=complete,
        )


_current: ContextVar[Rehearsal | None] = ContextVar("rehearsal", default=None)


def _marker() -> str:
    """How the name begins of a temporary file that exists while this program has a dry run."""
    return f"qnn-dry-run-{program_id()}-"


def current_rehearsal(hardware: bool) -> Rehearsal | None:
    """The dry run that this call is part of, if any."""
    rehearsal = _current.get()
    if rehearsal is not None and rehearsal.process == os.getpid():
        return rehearsal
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
        *args: Passed to `work`, as are further keywords.
        time_limit: Seconds after which to stop and report the totals so far.

    Example:
        >>> net = qnn.Network([2, 1], device="ibm:fake_torino", shots=1000)
        >>> qnn.dry_run(net, net.init(seed=0), [[0, 1], [1, 0]]).shots
        2000
    """
    rehearsal = Rehearsal(_checks.number("time_limit", time_limit))
    function, args, kwargs = _understudy(work, args, kwargs)
    noted: list[tuple[float, float]] = []
    tokens = _current.set(rehearsal), survivors.set(noted)
    try:
        with (
            tempfile.NamedTemporaryFile(prefix=_marker()),
            joblib.parallel_config(backend="sequential"),
        ):
            result = function(*args, **kwargs)
            if "jax" in sys.modules:
                # Under jit the circuits could otherwise be sent after the dry run has ended.
                sys.modules["jax"].block_until_ready(result)
    except _OutOfTime:
        return rehearsal.plan(noted, complete=False)
    finally:
        _current.reset(tokens[0])
        survivors.reset(tokens[1])
    return rehearsal.plan(noted, complete=True)


def _understudy(work: Any, args: tuple, kwargs: dict) -> tuple[Callable[..., Any], tuple, dict]:
    """A copy of the work with no callbacks, which could save or log a model trained on no data."""
    if not callable(work):
        work = getattr(work, "fit", None) or getattr(work, "solve", work)
    if not callable(work):
        raise ValueError(f"work must be a model, one of its methods or a function; got {work!r}.")
    model = getattr(work, "__self__", work)
    settings = {**(model.get_params() if hasattr(model, "get_params") else {}), **kwargs}
    callbacks = [value for name, value in settings.items() if name.endswith("callback")]
    # Copying puts None wherever it meets one of these.
    memo: dict[int, Any] = {id(callback): None for callback in callbacks if callback is not None}
    kwargs = {name: None if id(value) in memo else value for name, value in kwargs.items()}
    return copy.deepcopy(work, memo), args, kwargs
