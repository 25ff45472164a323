"""What runs a simulated backend's jobs underneath the Runtime's Sampler.

For each job on a fake backend, Qiskit builds the noise of every gate on the chip and serialises
it, which on 133 qubits is nearly all of a small job's time. Only the gates that a job uses can
affect it, so here the same errors are built for those alone, and kept.
"""

import copy
import sys
from collections.abc import Callable, Iterable, Sequence
from functools import cache, lru_cache, partial
from itertools import count
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from qiskit.providers import BackendV2, Options
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel
from qiskit_aer.noise.device import basic_device_gate_errors, basic_device_readout_errors
from qiskit_ibm_runtime.fake_provider.fake_backend import FakeBackendV2

from qnn.devices.ibm.jobs import Pub

Instruction = tuple[str, tuple[int, ...]]
_NOISES: "WeakKeyDictionary[FakeBackendV2, Noise]" = WeakKeyDictionary()


def simulation(backend: Any, pubs: Sequence[Pub], noisy: bool) -> Callable[..., Any]:
    """A `run` for one job's `pubs` that does what `backend.run` should."""
    run = backend.run
    if _is_plain_fake(backend):
        if backend not in _NOISES:
            _NOISES[backend] = Noise(backend)
        used = frozenset().union(*(pub.compiled.instructions for pub in pubs))
        run = partial(AerSimulator().run, noise_model=_NOISES[backend].model(used))
    elif (own := getattr(backend.options, "noise_model", None)) is not None:
        # A fake backend would overwrite its owner's model with the chip's.
        run = partial(copy.deepcopy(backend).run, noise_model=own)
    if noisy and getattr(backend.options, "method", None) in (None, "automatic"):
        run = partial(run, method=_method(pubs))
    return run


def _method(pubs: Sequence[Pub]) -> str:
    """One method for the whole job.

    Left to choose for each circuit, Aer 0.17 corrupts the noise of a density matrix that
    follows a state vector, and returns nearly all zeros for it.
    """

    def suits_density_matrix(pub: Pub) -> bool:
        # A density matrix serves all shots at once, unless something is measured midway.
        runs_saved = 16 if pub.compiled.measures_midway else 4 * pub.shots
        return 2 ** len(pub.compiled.qubits) <= min(runs_saved, 2**12)

    return "density_matrix" if all(map(suits_density_matrix, pubs)) else "statevector"


def _is_plain_fake(backend: Any) -> bool:
    """Whether `backend` is a fake that its owner has not altered, so that ours is the same."""
    return (
        isinstance(backend, FakeBackendV2)
        and getattr(backend.run, "__func__", None) is FakeBackendV2.run
        and dict(backend.options) == dict(backend._default_options())
    )


class _FinishedNoise(NoiseModel):
    """A noise model that no longer changes, so that Aer need not serialise it for every job."""

    _serialised: Any = None

    def to_dict(self, serializable: bool = False) -> Any:
        if not serializable:
            return super().to_dict()
        self._serialised = self._serialised or super().to_dict(serializable=True)
        return self._serialised


class Noise:
    """A fake backend's noise, built as its instructions come into use."""

    def __init__(self, fake: FakeBackendV2) -> None:
        self._properties = fake.properties()
        self._basis = fake.configuration().basis_gates
        self._readout = {tuple(on): e for on, e in basic_device_readout_errors(self._properties)}
        self._gate_errors = cache(self._build_gate_errors)
        self.model = lru_cache(maxsize=32)(self._build_model)

    def _build_gate_errors(self, name: str, qubits: tuple[int, ...]) -> list[Any]:
        properties = copy.copy(self._properties)
        properties.gates = [
            gate for gate in properties.gates if (gate.gate, tuple(gate.qubits)) == (name, qubits)
        ]
        return [error for _, _, error in basic_device_gate_errors(properties)]

    def _build_model(self, instructions: Iterable[Instruction]) -> NoiseModel:
        model = _FinishedNoise(basis_gates=self._basis)
        for name, qubits in sorted(instructions):
            if name == "measure" and qubits in self._readout:
                model.add_readout_error(self._readout[qubits], qubits)
            for error in self._gate_errors(name, qubits):
                model.add_quantum_error(error, name, qubits)
        return model


class LocalBackend(BackendV2):
    """A simulator's `run`, under another backend's name and gates, or just the gates."""

    # The Sampler then simulates a large job in parts.
    max_circuits = 256

    def __init__(self, name: str, target: Any, run: Any = None) -> None:
        super().__init__(name=name)
        self._gates = target
        self._simulate = run
        self._parts = count()

    @property
    def target(self) -> Any:
        return self._gates

    @classmethod
    def _default_options(cls) -> Options:
        return Options()

    def __deepcopy__(self, memo: dict[int, Any]) -> "LocalBackend":
        # The Runtime copies the backend for each job, and this one serves a single job.
        return self

    def run(self, run_input: Any, *, shots: int, seed_simulator: int, **options: Any) -> Any:
        # The Sampler gives every part of a job the same seed.
        seed = int(np.random.default_rng([seed_simulator, next(self._parts)]).integers(2**31))
        job = self._simulate(run_input, shots=shots, seed_simulator=seed, **options)
        # The Sampler would read a failed simulation as one with no measurements.
        if not job.result().success:
            raise RuntimeError(job.result().status)
        # Otherwise each shot is held as a string of its own until the whole job ends.
        for experiment in job.result().results:
            experiment.data.memory = list(map(sys.intern, experiment.data.memory))
        return job
