"""Find the backend that a name means, and keep its account out of errors and pickles."""

import difflib
import os
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from functools import cache, cached_property, partial
from typing import Any, ClassVar
from weakref import WeakKeyDictionary

import qiskit_ibm_runtime as runtime
from packaging.version import Version
from qiskit.providers import BackendV2, Options, QiskitBackendNotFoundError
from qiskit.providers.basic_provider import BasicSimulator
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit_aer.backends.aerbackend import AerBackend
from qiskit_ibm_runtime import fake_provider
from qiskit_ibm_runtime.accounts import AccountNotFoundError
from qiskit_ibm_runtime.fake_provider.fake_backend import FakeBackendV2
from qiskit_ibm_runtime.utils.backend_converter import convert_to_target

from qnn import _internals
from qnn.devices.ibm.placement import Chip
from qnn.devices.ibm.trajectories import Noise

FAKES = {
    kind.backend_name: kind
    for kind in vars(fake_provider).values()
    if hasattr(kind, "backend_name")
}
SIMULATORS = (AerBackend, BasicSimulator, FakeBackendV2, GenericBackendV2)
_USUAL_REPETITION_DELAY = 250e-6
_UPGRADE_COMMAND = "pip install --upgrade qiskit-ibm-runtime"
_CLIENT = Version(runtime.__version__)
# From 0.48 the client asks for the version of IBM's API that is still served.
_IS_OUTDATED = _CLIENT.release < (0, 48)
# From 0.52 the client does the twirling itself, and takes no conditions.
TWIRLS_CONDITIONS = _CLIENT.release < (0, 52)


class Machine:
    """What is worked out once for a backend, and shared by every device on it.

    Attributes:
        fractional: Whether the backend has IBM's fractional gates, RX and RZZ.
        target: The backend's gates less those. IBM rejects them under twirling, and RZZ at most
            of the angles that it could be bound to.
        transpiled: The circuits used most recently, last.
    """

    _known: ClassVar[WeakKeyDictionary[BackendV2, Machine]] = WeakKeyDictionary()

    def __init__(self, backend: BackendV2, version: Any) -> None:
        self._version = version
        # Kept, since the version may be its id.
        self.target = self._whole_target = backend.target
        from_ibm = isinstance(backend, runtime.IBMBackend | FakeBackendV2)
        self.fractional = from_ibm and any(gate in self.target for gate in ("rx", "rzz"))
        if self.fractional:
            self.target = convert_to_target(
                backend.configuration(), backend.properties(), include_fractional_gates=False
            )
        self.repetition_delay = (
            getattr(backend, "default_rep_delay", None) or _USUAL_REPETITION_DELAY
        )
        self.chip = Chip(self.target)
        self.noise = Noise(self.target, backend.properties() if from_ibm else None)
        self.transpiled: OrderedDict[Any, Any] = OrderedDict()

    @classmethod
    def of(cls, backend: BackendV2) -> Machine:
        # A new calibration brings a new target. Aer's gates follow its noise model.
        aer = isinstance(backend, AerBackend)
        version = backend.configuration().basis_gates if aer else id(backend.target)
        if backend not in cls._known or cls._known[backend]._version != version:
            cls._known[backend] = cls(backend, version)
        return cls._known[backend]

    @cached_property
    def has_errors(self) -> bool:
        entries = (entry for name in self.target for entry in self.target[name].values())
        return any(entry is not None and entry.error for entry in entries)


class GatesOnly(BackendV2):
    """A backend that can be transpiled for, and leads to no account."""

    max_circuits = None

    def __init__(self, name: str, target: Any) -> None:
        super().__init__(name=name)
        self._gates = target

    @property
    def target(self) -> Any:
        return self._gates

    @classmethod
    def _default_options(cls) -> Options:
        return Options()

    def run(self, run_input: Any, **options: Any) -> Any:
        raise NotImplementedError(f"This copy of {self.name} is only for transpiling.")


class Connection:
    """A backend and perhaps a session. Copies share both; a pickle holds only their names.

    Attributes:
        name: The backend's name; "least_busy" is resolved once.
        hardware: Whether shots cost money. Any backend not known to be a simulator counts.
    """

    def __init__(self, backend: Any, session: Any = None) -> None:
        if session is not None and not isinstance(session, runtime.Session):
            raise ValueError(f"session must be a Batch or a Session; got {session!r}.")
        by_account = isinstance(backend, str) and not backend.startswith("ibm:fake_")
        if isinstance(backend, str) and backend.startswith("ibm:") and backend != "ibm:":
            backend = _by_name(backend.removeprefix("ibm:"), session or _open_session())
        elif not isinstance(backend, BackendV2):
            raise ValueError(f"backend must be 'ibm:NAME' or a Qiskit backend; got {backend!r}.")
        if _calibrated(backend).num_qubits is None:
            raise ValueError(f"{backend.name} has no fixed number of qubits. Use AerSimulator.")
        self.name: str = backend.name
        self.hardware = by_account or not isinstance(backend, SIMULATORS)
        self._by_name = by_account or isinstance(backend, runtime.IBMBackend)
        self._instance = _internals.ibm_instance(backend)
        self._backend = backend
        self._session = session
        self._saved_session: tuple[Any, str] | None = None

    @property
    def backend(self) -> Any:
        if self._backend is None:
            self._backend = _calibrated(_by_name(self.name, None, self._instance))
        return self._backend

    @property
    def simulated(self) -> bool:
        return isinstance(self.backend, SIMULATORS)

    @property
    def session(self) -> Any:
        """The Batch or Session that was given, which a pickled copy joins again by its id."""
        if self._session is None and self._saved_session is not None:
            kind, session_id = self._saved_session
            join = partial(kind.from_id, session_id, self.backend.service)
            self._session = _ask(self.name, join, self.backend)
        return self._session

    @session.setter
    def session(self, session: Any) -> None:
        self._session, self._saved_session = session, None

    def mode(self) -> Any:
        """The session that the next job belongs in, if any: the given one, else an open `with`."""
        session = self.session or _open_session()
        if session is None or session.backend() == self.name:
            return session
        if self.session is None and not self.hardware:
            return None
        raise ValueError(
            f"The {type(session).__name__} is on {session.backend()}, and the device is on "
            f"{self.name}. Use one backend for both."
        )

    def seconds_billed_for(self, session: Any) -> float:
        """What a Session has cost so far. IBM bills its waiting too, unlike a Batch's."""
        if session is None or isinstance(session, runtime.Batch):
            return 0.0
        return _ask(self.name, session.usage, self.backend) or 0.0

    def __deepcopy__(self, memo: dict[int, Any]) -> Connection:
        twin = object.__new__(Connection)
        twin.__dict__.update(self.__dict__)
        return twin

    def __getstate__(self) -> dict[str, Any]:
        state = {**self.__dict__, "_session": None}
        if self._by_name or (self.name in FAKES and self._backend is _fake(self.name)):
            state["_backend"] = None
        if self._session is not None and self._session.session_id is not None:
            state["_saved_session"] = (type(self._session), self._session.session_id)
        return state


@cache
def _fake(name: str) -> FakeBackendV2:
    if name not in FAKES:
        close = difflib.get_close_matches(name, FAKES, n=4, cutoff=0)
        raise ValueError(f"There is no fake backend {name!r}. The nearest are {', '.join(close)}.")
    return FAKES[name]()


def _by_name(name: str, session: Any, instance: str | None = None) -> Any:
    if name.startswith("fake_"):
        return _fake(name)
    if session is not None and name in ("least_busy", session.backend()):
        return runtime.SamplerV2(mode=session).backend()

    def connect() -> Any:
        service = runtime.QiskitRuntimeService(**({"instance": instance} if instance else {}))
        if name == "least_busy":
            return service.least_busy(operational=True, simulator=False, filters=_runs_any_circuit)
        return service.backend(name)

    return _ask(name, connect)


def _runs_any_circuit(backend: Any) -> bool:
    """Nighthawk does not, and its shots take 16 times as long as a Heron's."""
    return {"if_else", "reset"} <= set(backend.configuration().supported_instructions)


def _open_session() -> Any:
    """The Batch or Session of an open `with` block, if any."""
    # A Sampler that is given no mode takes that one, and refuses if there is none.
    with suppress(ValueError):
        return runtime.SamplerV2().mode
    return None


def _calibrated(backend: Any) -> Any:
    """`backend`, after the request that a real one makes when its gates are first wanted."""
    if isinstance(backend, runtime.IBMBackend):
        _ask(backend.name, lambda: backend.target, backend)
    return backend


def _ask(name: str, request: Callable[[], Any], backend: Any = None) -> Any:
    """The answer to a request about a backend, or an error that holds no token."""
    try:
        return request()
    except AccountNotFoundError:
        failure: Exception = ConnectionError(
            f"'ibm:{name}' needs an IBM Quantum account, and none was found. Get an API key at "
            "https://quantum.cloud.ibm.com. Then save it with qiskit_ibm_runtime."
            "QiskitRuntimeService.save_account(token=..., instance=...), or set QISKIT_IBM_TOKEN "
            "and QISKIT_IBM_INSTANCE. 'ibm:fake_fez' runs here with no account."
        )
    except QiskitBackendNotFoundError:
        wanted = "with conditions and resets" if name == "least_busy" else repr(name)
        failure = ValueError(
            f"Your IBM account has no backend {wanted} available. "
            f"QiskitRuntimeService().backends() lists those that it has.{upgrade_advice()}"
        )
    except Exception as error:
        cause = describe(error, backend)
        failure = ConnectionError(f"Could not reach 'ibm:{name}'. {cause}{upgrade_advice()}")
    # Raised out here, so that the original error, which may quote the token, is not attached.
    raise failure


def upgrade_advice() -> str:
    """A sentence to follow any refusal, since IBM does not say how it turns an old client away."""
    if not _IS_OUTDATED:
        return ""
    return (
        f" Your qiskit-ibm-runtime, {_CLIENT}, asks for a version of IBM's API that "
        f"ended on 2027-01-01. Upgrade it with: {_UPGRADE_COMMAND}"
    )


def describe(error: BaseException, backend: Any = None) -> str:
    """An error's type and text, less every token that it could have been given."""
    tokens = [os.environ.get("QISKIT_IBM_TOKEN")]
    # Either may be missing or damaged, which can be the very error to describe.
    with suppress(Exception):
        tokens.append(backend.service.active_account()["token"])
    if not isinstance(backend, SIMULATORS):
        with suppress(Exception):
            saved = runtime.QiskitRuntimeService.saved_accounts()
            tokens += [account["token"] for account in saved.values()]
    text = f"{type(error).__name__}: {error}"
    # A token pasted with its line end is quoted with that escaped.
    for token in filter(None, (str(token or "").strip() for token in tokens)):
        text = text.replace(token, "<token>")
    return text
