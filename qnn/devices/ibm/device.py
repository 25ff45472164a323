"""A PennyLane device that sends each batch of circuits to IBM as one Sampler job."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import pennylane as qml
from pennylane.devices import ExecutionConfig
from pennylane_qiskit.remote import RemoteDevice
from qiskit import transpile
from qiskit_aer import AerSimulator

from qnn import _checks
from qnn.devices.ibm import jobs as ibm_jobs
from qnn.devices.ibm import preprocess
from qnn.devices.ibm.backends import Connection, Machine, describe
from qnn.devices.ibm.cap import ShotCap
from qnn.devices.ibm.circuits import Compiled, to_qiskit
from qnn.devices.ibm.forecast import forecast
from qnn.devices.ibm.gradient import shift_conditionals
from qnn.devices.ibm.jobs import JobError, Pub
from qnn.devices.ibm.local import LocalBackend, simulation
from qnn.devices.ibm.plan import Plan, current_rehearsal, dry_run
from qnn.devices.ibm.program import Program, Shape
from qnn.devices.ibm.sampler import Options, submitter
from qnn.devices.ibm.step import Step

__all__ = ["IBMDevice", "JobError", "Plan", "dry_run"]

_KEPT_SHAPES = 512


class IBMDevice(RemoteDevice):
    """An IBM backend, real or fake, for any model's `device=` and for your own QNodes.

    A batch of circuits is one job, split only at IBM's limits. Each circuit shape is transpiled
    once, and its angles are bound afterwards. Copies and pickles share the cap on shots, and a
    pickle holds no token.

    Args:
        backend: A Qiskit backend, or "ibm:NAME". "ibm:fake_torino" and the other fakes run
            locally. "ibm:ibm_torino" and "ibm:least_busy" use the account that Qiskit finds.
        wires: A number or labels. By default a circuit may use any labels.
        shots: For circuits that name none; 1,024 by default.
        max_shots: The running cap on all shots sent. By default, real hardware takes 1,000,000
            from one program, and simulators have no cap. `math.inf` lifts it.
        noise: False runs a simulated backend's gates and layout without its errors.
        seed: Makes a simulated backend repeat; by default a model's seed does. Each job still
            draws new samples.
        readout_mitigation: Measure readout errors in each job, and correct all but `qml.sample`.
        twirling: True to twirl gates and measurements, or the Sampler's twirling options.
        dynamical_decoupling: True, or the Sampler's dynamical decoupling options.
        session: A `Batch` or `Session`. One opened in a `with` block is also honoured.
        options: Any other options of the Runtime's `SamplerV2`.
        **transpile_options: For `qiskit.transpile`. `optimization_level=0` also turns off
            qnn's own removal of gates.

    Attributes:
        job_ids: The id of each job that this device has sent.

    Example:
        >>> device = qnn.IBMDevice("ibm:fake_torino", readout_mitigation=True, seed=0)
        >>> net = qnn.Network([2, 1], device=device, shots=2000)
    """

    needs_shots = True

    def __init__(
        self,
        backend: Any,
        wires: Any = None,
        *,
        shots: int | None = None,
        max_shots: float | None = None,
        noise: bool = True,
        seed: _checks.Seed = None,
        readout_mitigation: bool = False,
        twirling: bool | dict[str, Any] = False,
        dynamical_decoupling: bool | dict[str, Any] = False,
        session: Any = None,
        options: dict[str, Any] | None = None,
        **transpile_options: Any,
    ) -> None:
        unknown, transpile_options = self.get_transpile_args(transpile_options)
        if unknown:
            raise ValueError(
                f"IBMDevice and qiskit.transpile take no {', '.join(map(repr, unknown))}. "
                "Give the Sampler's options as options={...}."
            )
        self._options = Options(options, twirling, dynamical_decoupling)
        self._noise = _checks.choice("noise", noise, (True, False))
        self._mitigate = _checks.choice("readout_mitigation", readout_mitigation, (True, False))
        self._rng, self._seeded = _checks.generator(seed), seed is not None
        self._connection = connection = Connection(backend, session)
        if connection.hardware and not noise:
            raise ValueError(f"noise=False needs a fake backend, and {connection.name} is real.")
        self._cap = ShotCap(
            math.inf if max_shots is None and not connection.hardware else max_shots
        )
        self.any_labels = wires is None
        self.job_ids: list[str] = []
        super().__init__(
            connection.backend.num_qubits if wires is None else wires,
            connection.backend,
            session=session,
            **{"optimization_level": 3, "seed_transpiler": 0, **transpile_options},
        )
        # The connection alone holds what leads to the account.
        del self._backend, self._compile_backend, self._service
        self._shots = qml.measurements.Shots(
            None if shots is None else _checks.integer("shots", shots)
        )

    def __repr__(self) -> str:
        return f"IBMDevice({self.spec!r})"

    @property
    def spec(self) -> str:
        """The backend as "ibm:NAME"."""
        return f"ibm:{self._connection.name}"

    @property
    def backend(self) -> Any:
        """The Qiskit backend."""
        return self._connection.backend

    @property
    def compile_backend(self) -> Any:
        """The backend that circuits are transpiled for."""
        machine, backend = Machine.of(self.backend), self.backend
        return LocalBackend(backend.name, machine.target) if machine.fractional else backend

    @property
    def service(self) -> Any:
        """The Runtime service of a real backend."""
        return getattr(self.backend, "_service", None)

    @property
    def _session(self) -> Any:
        return self._connection.session

    @_session.setter
    def _session(self, session: Any) -> None:
        self._connection.session = session

    @property
    def noisy(self) -> bool:
        """Whether gates err."""
        if self._connection.hardware or not self._noise:
            return self._connection.hardware
        model = getattr(self.backend.options, "noise_model", None)
        return Machine.of(self.backend).has_errors if model is None else not model.is_ideal()

    @property
    def shots_left(self) -> int | None:
        """What the running cap still allows, or None without a cap."""
        return self._cap.left

    def reseed(self, seed: _checks.Seed) -> None:
        """Take a model's seed for the next job, unless this device was given its own."""
        if not self._seeded:
            self._rng = _checks.generator(seed)

    def preprocess(
        self, execution_config: ExecutionConfig | None = None
    ) -> tuple[qml.CompilePipeline, ExecutionConfig]:
        config = replace(execution_config or ExecutionConfig(), use_device_gradient=False)
        if config.gradient_method in ("best", "parameter-shift", qml.gradients.param_shift):
            arguments = {"fallback_fn": shift_conditionals, **config.gradient_keyword_arguments}
            config = replace(config, gradient_keyword_arguments=arguments)
        steps = preprocess.pipeline(
            self.name,
            None if self.any_labels else self.wires,
            Machine.of(self.backend).target.num_qubits,
            config.mcm_config.mcm_method,
        )
        return steps, config

    @qml.QueuingManager.stop_recording()
    def execute(self, circuits: Any, execution_config: ExecutionConfig | None = None) -> Any:
        if isinstance(circuits, qml.tape.QuantumScript):
            return self.execute([circuits])[0]
        rehearsal = current_rehearsal(self._connection.hardware)
        optimise = self._transpile_args["optimization_level"] != 0
        programs = [Program(tape, optimise=optimise) for tape in circuits]
        step = Step(programs, self._compile)
        if self._mitigate:
            step.add_calibrations(Machine.of(self.backend).calibration_circuits)
        jobs = ibm_jobs.split(step.pubs, self._options.twirl)
        session = self._connection.mode()
        if rehearsal is not None:
            delay = self._options.repetition_delay
            delay = Machine.of(self.backend).repetition_delay if delay is None else delay
            rehearsal.count(self._connection.name, jobs, delay, self._cap.left)
            noisy = self.noisy
            pairs = zip(programs, step.compiled, strict=True)
            return tuple(forecast(*pair, noisy, rehearsal.rng) for pair in pairs)
        submits = [self._submitter(pubs, session) for pubs in jobs]
        bits = ibm_jobs.run(
            jobs, submits, self._cap, self.job_ids, lambda e: describe(e, self.backend)
        )
        if self.tracker.active:
            self.tracker.update(
                batches=1,
                jobs=len(jobs),
                executions=sum(len(pub.angles) for pub in step.pubs),
                shots=sum(pub.executions for pubs in jobs for pub in pubs),
            )
            self.tracker.record()
        return step.results(bits)

    def _compile(self, shape: Shape) -> Compiled:
        machine = Machine.of(self.backend)
        if shape.dynamic and "if_else" not in machine.target:
            raise ValueError(
                f"{self._connection.name} cannot run gates that depend on a measurement. "
                'Use another backend, tries=1 or mcm_method="deferred".'
            )
        if shape.dynamic and self._options.decouples:
            raise ValueError(
                "IBM rejects dynamical decoupling with gates that depend on a measurement. "
                "Turn dynamical_decoupling off, or use tries=1."
            )
        key = shape, repr(sorted(self._transpile_args.items()))
        compiled = machine.compiled.pop(key, None)
        if compiled is None:
            compiled = Compiled(self._transpile(shape), machine.target)
        machine.compiled[key] = compiled
        if len(machine.compiled) > _KEPT_SHAPES:
            machine.compiled.popitem(last=False)
        return compiled

    def _transpile(self, shape: Shape) -> Any:
        always = shape._replace(gates=tuple(gate._replace(when=None) for gate in shape.gates))
        [circuit] = self.compile_circuits([to_qiskit(always)])
        if not shape.dynamic:
            return circuit
        # Qiskit lays out without looking inside conditions, which can scatter their qubits.
        layout = circuit.layout and circuit.layout.initial_index_layout(filter_ancillas=True)
        options = {"initial_layout": layout, **self._transpile_args}
        return transpile(to_qiskit(shape), self.compile_backend, **options)

    def _submitter(self, pubs: Sequence[Pub], session: Any) -> Callable[[Sequence[Any]], Any]:
        backend, seed = self.backend, None
        if self._connection.simulated:
            seed = int(self._rng.integers(1, 2**31))
            run = simulation(backend, pubs, self.noisy) if self._noise else AerSimulator().run
            backend = LocalBackend(backend.name, Machine.of(backend).target, run)
        return submitter(backend, session, self._options.for_job(seed))
