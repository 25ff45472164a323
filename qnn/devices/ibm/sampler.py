"""The Runtime Sampler's options, and the call that submits one job through it."""

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from qiskit_ibm_runtime import IBMBackend, SamplerV2
from qiskit_ibm_runtime.options import SamplerOptions
from urllib3.util import Retry

from qnn.devices.ibm.local import LocalBackend

# Unless told otherwise, IBM's twirling makes at most 32 copies, of at least 64 shots each.
_MOST_TWIRLS, _FEWEST_SHOTS_A_TWIRL = 32, 64


class Options:
    """The user's Sampler options, checked, with the two switches merged in."""

    def __init__(self, options: Any, twirling: Any, decoupling: Any) -> None:
        if not isinstance(options, dict | None):
            raise ValueError(f"options must be a dict of the Sampler's options; got {options!r}.")
        self._given = merged = copy.deepcopy(options or {})
        for name, value, switches in [
            ("twirling", twirling, ("enable_gates", "enable_measure")),
            ("dynamical_decoupling", decoupling, ("enable",)),
        ]:
            if not isinstance(value, bool | dict):
                raise ValueError(f"{name} must be True, False or a dict of options; got {value!r}.")
            if value is not False:
                own = {} if value is True else value
                merged[name] = {**dict.fromkeys(switches, True), **merged.get(name, {}), **own}
        checked = SamplerOptions(**merged)
        self.decouples = bool(checked.dynamical_decoupling.enable)
        delay, readout = checked.execution.rep_delay, checked.execution.meas_type
        if readout and readout != "classified":
            raise ValueError(f"meas_type must be 'classified', which gives bits; got {readout!r}.")
        self.repetition_delay = delay if isinstance(delay, float) else None
        twirls = checked.twirling
        self._twirls = bool(twirls.enable_gates or twirls.enable_measure)
        self._copies, self._each = (
            number if isinstance(number, int) else 0
            for number in (twirls.num_randomizations, twirls.shots_per_randomization)
        )

    def twirl(self, shots: int) -> tuple[int, int]:
        """The copies that IBM runs of a circuit and the shots of each, by `TwirlingOptions`."""
        if not self._twirls:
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

    def for_job(self, seed: int | None) -> dict[str, Any]:
        """`seed` is for simulators, which would otherwise reuse one seed for every job."""
        if seed is None:
            return self._given
        simulator = {**self._given.get("simulator", {}), "seed_simulator": seed}
        return {**self._given, "simulator": simulator}


def submitter(
    backend: Any, session: Any, options: dict[str, Any]
) -> Callable[[Sequence[Any]], Any]:
    """A function from pubs to their job on `backend`, inside `session` if there is one."""
    sampler = SamplerV2(mode=backend if session is None else session, options=options)

    def submit(pubs: Sequence[Any]) -> Any:
        if isinstance(backend, IBMBackend):
            http = sampler.backend().service._active_api_client._session
            adapter = http.get_adapter(http.base_url)
            with _replaced(adapter, "max_retries", _without_reposting(adapter.max_retries)):
                return sampler.run(pubs)
        if session is not None and isinstance(backend, LocalBackend):
            # A session picks the backend itself, and ours stands in for the one that it holds.
            with _replaced(session, "_backend", backend):
                return sampler.run(pubs)
        return sampler.run(pubs)

    return submit


def _without_reposting(retry: Retry) -> Retry:
    """Qiskit posts a job again after a server error, though the first may have been taken."""
    kept = ("total", "connect", "backoff_factor", "status_forcelist")
    return Retry(**{name: getattr(retry, name) for name in kept})


@contextmanager
def _replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    own = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, own)
