"""The Runtime Sampler's options, and the call that submits one job through it."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

from qiskit_ibm_runtime import SamplerV2
from qiskit_ibm_runtime.options import SamplerOptions

from qnn.devices.ibm_local import LocalBackend

# The most copies of a circuit that IBM's twirling makes unless told a number.
_AUTOMATIC_TWIRLS = 32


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
        delay, twirls = checked.execution.rep_delay, checked.twirling.num_randomizations
        self.repetition_delay = delay if isinstance(delay, float) else None
        self.twirls = twirls if isinstance(twirls, int) else _AUTOMATIC_TWIRLS
        if not (checked.twirling.enable_gates or checked.twirling.enable_measure):
            self.twirls = 1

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

    def submit_in_local_session(pubs: Sequence[Any]) -> Any:
        # A session picks the backend itself, and ours stands in for the one that it holds.
        own, session._backend = session._backend, backend
        try:
            return sampler.run(pubs)
        finally:
            session._backend = own

    local = session is not None and isinstance(backend, LocalBackend)
    return submit_in_local_session if local else sampler.run
