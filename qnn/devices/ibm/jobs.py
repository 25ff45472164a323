"""Put pubs into as few Sampler jobs as IBM allows, price them, send them once, and wait."""

import copy
import logging
import math
import time
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext, suppress
from http import HTTPStatus
from typing import Any, NamedTuple

import numpy as np
from pydantic import ValidationError
from qiskit.circuit import Parameter
from qiskit_ibm_runtime import IBMBackend, SamplerOptions, SamplerV2
from qiskit_ibm_runtime.api.exceptions import RequestsApiError

from qnn import _internals
from qnn.devices.ibm import caps
from qnn.devices.ibm.backends import describe, upgrade_advice
from qnn.devices.ibm.circuits import REGISTER
from qnn.devices.ibm.packing import Pub, assemble
from qnn.errors import TooLargeError

# From IBM's guides "Job limits" and "Execute dynamic circuits".
JOB_LIMITS = {
    "executions": 10_000_000,
    "control instructions on a qubit": 26_800_000,
    "measurements that conditions test": 2400,
}
MOST_TWO_QUBIT_GATES = 5_000_000
# From IBM's guide "Workload usage": a job takes this, plus a delay and a circuit for each shot.
JOB_OVERHEAD_SECONDS = 2.0
# Unless told otherwise, IBM's twirling makes at most 32 copies, of at least 64 shots each.
_MOST_TWIRLS, _FEWEST_SHOTS_A_TWIRL = 32, 64
# The seconds between attempts to reach a job that was sent: half an hour in all.
RECONNECTION_PAUSES = (1, 4, 15, 40, *[60] * 29)
# The latest jobs whose time IBM has not reported yet, each with its estimate and its cap.
_unbilled: deque[tuple[Any, float, caps.Cap]] = deque(maxlen=8)
_log = logging.getLogger(__name__)


class JobError(RuntimeError):
    """An IBM job failed or was cancelled. `job_id` is None if the service never gave one."""

    def __init__(self, message: str, job_id: str | None = None) -> None:
        super().__init__(message)
        self.job_id = job_id


def _sampler_options(given: dict[str, Any]) -> SamplerOptions:
    try:
        return SamplerOptions(**given)
    except ValidationError as error:
        faults = [f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors()]
    # Not pydantic's own error, which shows the values: one may be a misplaced API key.
    raise ValueError(f"The Sampler refuses these options. {'; '.join(faults)}.")


class Options:
    """The user's Sampler options, checked, with the two switches merged in.

    Attributes:
        given: What the Sampler gets.
        repetition_delay: The seconds between shots, if the user chose them.
    """

    def __init__(self, options: Any, twirling: Any, decoupling: Any) -> None:
        if not isinstance(options, dict | None):
            raise ValueError(f"options must be a dict of the Sampler's options; got {options!r}.")
        self.given = merged = copy.deepcopy(options or {})
        if "simulator" in merged:
            raise ValueError(
                "options cannot hold 'simulator'. Give IBMDevice a seed, and give a noise model "
                "to the backend: backend.set_options(noise_model=...)."
            )
        for name, value, switches in [
            ("twirling", twirling, ("enable_gates", "enable_measure")),
            ("dynamical_decoupling", decoupling, ("enable",)),
        ]:
            if not isinstance(value, bool | dict):
                raise ValueError(f"{name} must be True, False or a dict of options; got {value!r}.")
            if value is not False:
                own = {} if value is True else value
                merged[name] = {**dict.fromkeys(switches, True), **merged.get(name, {}), **own}
        checked = _sampler_options(merged)
        self.decouples = bool(checked.dynamical_decoupling.enable)
        delay, readout = checked.execution.rep_delay, checked.execution.meas_type
        if readout and readout != "classified":
            raise ValueError(f"meas_type must be 'classified', which gives bits; got {readout!r}.")
        self.repetition_delay = delay if isinstance(delay, float) else None
        twirls = checked.twirling
        self.twirls = bool(twirls.enable_gates or twirls.enable_measure)
        self._copies, self._each = (
            number if isinstance(number, int) else 0
            for number in (twirls.num_randomizations, twirls.shots_per_randomization)
        )

    def twirl(self, shots: int) -> tuple[int, int]:
        """The copies that IBM runs of a circuit and the shots of each, by `TwirlingOptions`."""
        if not self.twirls:
            return 1, shots
        least = 1 if self._copies else _FEWEST_SHOTS_A_TWIRL
        each = self._each or max(least, math.ceil(shots / (self._copies or _MOST_TWIRLS)))
        copies = self._copies or math.ceil(shots / each)
        if copies * each < shots:
            raise ValueError(
                f"A circuit needs {shots:,} shots, and twirling allows {copies:,} × {each:,}. "
                "Give only one of num_randomizations and shots_per_randomization."
            )
        return copies, each

    def billed_shots(self, shots: int) -> int:
        """Twirling rounds the shots up, and IBM runs and bills the surplus too."""
        return math.prod(self.twirl(shots))


class Job(NamedTuple):
    """One request to IBM's Sampler.

    Attributes:
        pubs: Some or all rows of the batch's pubs, by their position among those.
        bill: The "shots" and the estimated "seconds".
    """

    pubs: dict[int, Pub]
    bill: dict[str, float]


def total_bill(jobs: Sequence[Job]) -> dict[str, float]:
    return {unit: sum(job.bill[unit] for job in jobs) for unit in caps.DEFAULT_LIMITS}


def split(pubs: Sequence[Pub], options: Options, delay: float) -> list[Job]:
    """Fill one job after another, keeping rows in order. Shots are `delay` seconds apart."""
    limits = np.array(list(JOB_LIMITS.values()))
    jobs: list[Job] = []
    room = np.zeros_like(limits)
    for position, pub in enumerate(pubs):
        need, start = _needs_of_a_row(pub, options), 0
        seconds_a_shot = delay + max(circuit.seconds(qubits) for circuit, qubits in pub.placements)
        while start < len(pub.angles):
            if (room < need).any():
                jobs.append(Job({}, {"shots": 0, "seconds": JOB_OVERHEAD_SECONDS}))
                room = limits.copy()
            rows = pub.angles[start : start + (room[need > 0] // need[need > 0]).min()]
            shots = len(rows) * options.billed_shots(pub.shots)
            jobs[-1].pubs[position] = pub._replace(angles=rows)
            jobs[-1].bill["shots"] += shots
            jobs[-1].bill["seconds"] += shots * seconds_a_shot
            room -= len(rows) * need
            start += len(rows)
    return jobs


def _needs_of_a_row(pub: Pub, options: Options) -> np.ndarray:
    """What one row takes of each of `JOB_LIMITS`."""
    circuits = [placement.circuit for placement in pub.placements]
    gates = sum(circuit.two_qubit_gates for circuit in circuits)
    if gates > MOST_TWO_QUBIT_GATES:
        raise TooLargeError(
            f"One circuit has {gates:,} two-qubit gates, and IBM takes {MOST_TWO_QUBIT_GATES:,}."
        )
    copies, each = options.twirl(pub.shots)
    memory = max(circuit.memory for circuit in circuits)
    need = copies * np.array([each, memory, sum(circuit.tested_bits for circuit in circuits)])
    for (what, limit), amount in zip(JOB_LIMITS.items(), need, strict=True):
        if amount > limit:
            raise TooLargeError(
                f"One circuit takes {amount:,} {what}, and an IBM job holds {limit:,}."
            )
    return need


def send(
    jobs: Sequence[Job],
    backend: Any,
    session: Any,
    options: Options,
    limits: Mapping[str, caps.Cap],
    job_ids: list[str],
) -> list[np.ndarray]:
    """The bits, (rows, shots, bits), of each pub of the batch. Nothing is sent twice.

    The jobs have been charged to `limits`, and those that are never sent are refunded.
    """
    unsent, sent = list(jobs), []
    parts: dict[int, list[np.ndarray]] = {}
    waiting_for = None
    try:
        sampler = SamplerV2(mode=session or backend, options=options.given)
        for job in jobs:
            pubs = [_for_sampler(pub, backend.num_qubits) for pub in job.pubs.values()]
            # A request that fails may still have arrived, so it stays counted.
            unsent.pop(0)
            over_http = isinstance(sampler.backend(), IBMBackend)
            with _internals.posting_once(sampler.backend()) if over_http else nullcontext():
                sent.append(sampler.run(pubs))
            job_ids.append(sent[-1].job_id())
            if over_http:
                _unbilled.append((sent[-1], job.bill["seconds"], limits["seconds"]))
        for running, job in zip(sent, jobs, strict=True):
            waiting_for = running.job_id()
            for (position, pub), result in zip(job.pubs.items(), _wait_for(running), strict=True):
                parts.setdefault(position, []).append(_bits(pub, result))
        return [np.concatenate(bits) for bits in parts.values()]
    except (Exception, KeyboardInterrupt) as error:
        ending = " ".join(_what_became_of(sent, waiting_for, session))
        if isinstance(error, KeyboardInterrupt):
            failure: BaseException = KeyboardInterrupt(f"Interrupted. {ending}")
        else:
            what = f"IBM job {waiting_for} failed" if waiting_for else "A job could not be sent"
            advice = "" if waiting_for else upgrade_advice()
            failure = JobError(f"{what}. {describe(error, backend)} {ending}{advice}", waiting_for)
    caps.refund(limits, total_bill(unsent))
    # Raised out here, so that the original error, which may quote the token, is not attached.
    raise failure


def count_overruns() -> None:
    """Add to the caps what IBM has billed for earlier jobs beyond our estimates."""
    for _ in range(len(_unbilled)):
        # IBM reports a job's time some while after its result. No answer is no reason to stop.
        with suppress(Exception):
            job, estimate, cap = entry = _unbilled.popleft()
            if billed := job.usage():
                cap.add(max(billed - estimate, 0))
            else:
                _unbilled.append(entry)


def _wait_for(job: Any) -> Any:
    """The job's result. Queues last hours, so a dropped link must not cost the job its place."""
    for pause in RECONNECTION_PAUSES:
        try:
            return job.result()
        except (RequestsApiError, OSError) as error:
            status = getattr(error, "status_code", None)
            if status in range(400, 500) and status != HTTPStatus.TOO_MANY_REQUESTS:
                raise
        # Without the error's text, which may quote the token.
        _log.warning("IBM did not answer about job %s. Asking again in %s s.", job.job_id(), pause)
        time.sleep(pause)
    return job.result()


def _for_sampler(pub: Pub, n_qubits: int) -> tuple[Any, np.ndarray, int]:
    circuit, angles = assemble(pub.placements, n_qubits), pub.angles
    if not circuit.num_parameters:
        # The newer client runs a circuit with no angle once, however many rows it has.
        circuit, angles = circuit.copy(), np.zeros((len(angles), 1))
        circuit.rz(Parameter("idle"), pub.placements[0].qubits[0])
        circuit.data.insert(0, circuit.data.pop())
    return circuit, angles, pub.shots


def _bits(pub: Pub, result: Any) -> np.ndarray:
    packed = result.data[REGISTER]
    # Twirling can round the shots up.
    rows = packed.array.reshape(len(pub.angles), *packed.array.shape[-2:])[:, : pub.shots]
    if rows.shape[1] < pub.shots:
        raise ValueError(f"It returned {rows.shape[1]} shots of {pub.shots}.")
    return np.unpackbits(rows, axis=-1)[..., -packed.num_bits :]


def _what_became_of(sent: list[Any], waiting_for: str | None, session: Any) -> Iterator[str]:
    """Cancel the jobs that have not ended, and say a sentence about each."""
    for job in sent:
        state = "may still be running"
        with suppress(Exception):
            if job.in_final_state():
                state = "has ended"
            elif job.cancel() is not False:
                state = "was cancelled"
        yield f"Job {job.job_id()} {state}."
    if waiting_for is None:
        yield "A job being submitted may have arrived; check your IBM workloads."
    yield "Nothing was sent again."
    if session is not None:
        yield (
            f"If the {type(session).__name__} has closed, go on outside it: on IBM's Open plan a "
            "Batch lasts 10 minutes, and there are no Sessions."
        )
