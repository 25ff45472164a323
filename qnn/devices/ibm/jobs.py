"""Pack circuits into as few Sampler jobs as IBM allows, send them once, and wait."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from qnn.devices.ibm.cap import ShotCap
from qnn.devices.ibm.circuits import REGISTER, Compiled
from qnn.errors import TooLargeError

# For one job, from IBM's guides "Job limits" and "Execute dynamic circuits".
LIMITS = {
    "executions": 10_000_000,
    "control instructions on a qubit": 26_800_000,
    "two-qubit gates": 5_000_000,
    "measurements that conditions test": 2400,
}


class JobError(RuntimeError):
    """An IBM job failed or was cancelled. `job_id` is None if the service never gave one."""

    def __init__(self, message: str, job_id: str | None = None) -> None:
        super().__init__(message)
        self.job_id = job_id


class Pub(NamedTuple):
    """One circuit, to be run `shots` times for each row of `angles`.

    Twirling rounds the shots up by `surplus`, which IBM runs and bills too.
    """

    compiled: Compiled
    angles: np.ndarray
    shots: int
    surplus: int = 0

    @property
    def executions(self) -> int:
        return len(self.angles) * (self.shots + self.surplus)


def split(pubs: Sequence[Pub], twirl: Callable[[int], tuple[int, int]]) -> list[list[Pub]]:
    """Fill one job after another, keeping rows in order.

    `twirl(shots)` is the copies that IBM makes of a row, and the shots of each.
    """
    limits = np.array(list(LIMITS.values()))
    jobs: list[list[Pub]] = []
    room = np.zeros_like(limits)
    for pub in pubs:
        (copies, each), circuit = twirl(pub.shots), pub.compiled
        need = copies * np.array(
            [each, circuit.memory, circuit.two_qubit_gates, circuit.broadcasts]
        )
        for (what, limit), amount in zip(LIMITS.items(), need, strict=True):
            if amount > limit:
                raise TooLargeError(
                    f"One circuit takes {amount:,} {what}, and an IBM job holds {limit:,}."
                )
        start = 0
        while start < len(pub.angles):
            if (room < need).any():
                jobs.append([])
                room = limits.copy()
            rows = pub.angles[start : start + (room[need > 0] // need[need > 0]).min()]
            jobs[-1].append(pub._replace(angles=rows, surplus=copies * each - pub.shots))
            room -= len(rows) * need
            start += len(rows)
    return jobs


def run(
    jobs: Sequence[Sequence[Pub]],
    submits: Sequence[Callable[..., Any]],
    cap: ShotCap,
    job_ids: list[str],
    describe: Callable[[BaseException], str],
) -> dict[tuple[Compiled, int], np.ndarray]:
    """The bits (rows, shots, bits) of each circuit and number of shots. Nothing is retried."""
    unsent = [sum(pub.executions for pub in pubs) for pubs in jobs]
    # Half a step is of no use, so the whole of it must fit under the cap.
    cap.take(sum(unsent))
    sent: list[Any] = []
    parts: dict[tuple[Compiled, int], list[np.ndarray]] = {}
    waiting_for = None
    try:
        for submit, pubs in zip(submits, jobs, strict=True):
            # A request that fails may still have arrived, so its shots stay counted.
            unsent.pop(0)
            sent.append(submit([_bound(pub) for pub in pubs]))
            job_ids.append(sent[-1].job_id())
        for job, pubs in zip(sent, jobs, strict=True):
            waiting_for = job.job_id()
            for pub, result in zip(pubs, job.result(), strict=True):
                parts.setdefault((pub.compiled, pub.shots), []).append(_bits(pub, result))
        return {key: np.concatenate(bits) for key, bits in parts.items()}
    except (Exception, KeyboardInterrupt) as error:
        failure = _failure(error, describe, waiting_for, sent)
    cap.give_back(sum(unsent))
    # Raised out here, so that the original error, which may quote the token, is not attached.
    raise failure


def _bound(pub: Pub) -> tuple[Any, ...]:
    return pub.compiled.circuit, pub.angles[:, pub.compiled.angle_columns], pub.shots


def _bits(pub: Pub, result: Any) -> np.ndarray:
    packed = result.data[REGISTER]
    # Twirling can round the shots up.
    rows = packed.array.reshape(len(pub.angles), *packed.array.shape[-2:])[:, : pub.shots]
    if rows.shape[1] < pub.shots:
        raise ValueError(f"It returned {rows.shape[1]} shots of {pub.shots}.")
    return np.unpackbits(rows, axis=-1)[..., -packed.num_bits :]


def _failure(
    error: BaseException, describe: Callable[[Any], str], job_id: str | None, sent: list[Any]
) -> BaseException:
    """Cancel what is left of the step, and say what became of each job."""
    notes = []
    for job in sent:
        state = "may still be running"
        with suppress(Exception):
            if job.in_final_state():
                state = "has ended"
            elif job.cancel() is not False:
                state = "was cancelled"
        notes.append(f"Job {job.job_id()} {state}.")
    if job_id is None:
        notes.append("A job being submitted may have arrived; check your IBM workloads.")
    ending = f"{' '.join(notes)} Nothing was sent again."
    if isinstance(error, KeyboardInterrupt):
        return KeyboardInterrupt(f"Interrupted. {ending}")
    subject = "Submitting an IBM job failed" if job_id is None else f"IBM job {job_id} failed"
    return JobError(f"{subject} ({describe(error)}). {ending}", job_id)
