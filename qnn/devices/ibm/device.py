"""A PennyLane device that sends each batch of circuits to IBM as one Sampler job."""

import math
import uuid
import warnings
from dataclasses import replace
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np
import pennylane as qml
from pennylane.devices import ExecutionConfig
from pennylane.measurements import Shots
from pennylane_qiskit.remote import RemoteDevice

from qnn import _checks
from qnn.devices.ibm import caps, jobs, preprocess, results, simulation
from qnn.devices.ibm.backends import TWIRLS_CONDITIONS, Connection, GatesOnly, Machine
from qnn.devices.ibm.circuits import MID_MEASURE, FlatTape, Shape, Transpiled
from qnn.devices.ibm.forecast import forecast
from qnn.devices.ibm.gates import DEFER, NamedGate
from qnn.devices.ibm.jobs import Job, JobError, Options
from qnn.devices.ibm.packing import Packing, Pub
from qnn.devices.ibm.plan import Plan, current_dry_run, dry_run
from qnn.devices.ibm.transpiling import Transpiler
from qnn.simulator.shifts import repaired_gradient

__all__ = ["IBMDevice", "JobError", "Plan", "dry_run"]


class IBMDevice(RemoteDevice):
    """An IBM backend, real or fake, for any model's `device=` and for your own QNodes.

    A batch of circuits is one job, split only at IBM's limits. Each circuit shape is transpiled
    once, and its angles are bound afterwards. Small circuits run side by side. Copies and pickles
    share the caps, and a pickle holds no token.

    Args:
        backend: A Qiskit backend, or "ibm:NAME". "ibm:fake_fez" and the other fakes run
            locally. "ibm:ibm_fez" and "ibm:least_busy" use the account that Qiskit finds.
        wires: A number or labels. By default a circuit may use any labels.
        shots: For circuits that name none; 1,024 by default.
        max_shots: The running cap on all shots sent. By default, real hardware takes 1,000,000
            from one program, and simulators have no cap. `math.inf` lifts it.
        max_seconds: The same for estimated processor time, of which real hardware takes 300.
        pack: Whether independent circuits share a shot, on disjoint qubits that the backend's
            calibration chooses. Fake backends do not model the crosstalk between them.
        noise: False runs a simulated backend's gates and layout without its errors.
        seed: Makes a simulated backend repeat; by default a model's seed does. Each job still
            draws new samples.
        readout_mitigation: Measure readout errors in each job, and correct all but `qml.sample`.
        twirling: True to twirl gates and measurements, or the Sampler's twirling options.
        dynamical_decoupling: True, or the Sampler's dynamical decoupling options.
        session: A `Batch` or `Session`. One opened in a `with` block is also honoured.
        options: Any other options of the Runtime's `SamplerV2`.
        **transpile_options: For `qiskit.transpile`. `optimization_level=0` also turns off
            qnn's own removal of gates. `initial_layout` lists a qubit for each of `wires`.

    Attributes:
        job_ids: The id of each job that this device has sent.
        any_labels: Whether `wires` was left open.

    Example:
        >>> device = qnn.IBMDevice("ibm:fake_fez", readout_mitigation=True, seed=0)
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
        max_seconds: float | None = None,
        pack: bool = True,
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
        self._packs = _checks.choice("pack", pack, (True, False))
        limits = {"shots": max_shots, "seconds": max_seconds}
        # What real hardware enforces, and so what a dry run answers for.
        self._hardware_caps = {unit: caps.Cap(unit, limit) for unit, limit in limits.items()}
        self._caps = dict(self._hardware_caps)
        for unit, limit in limits.items():
            if limit is None and not connection.hardware:
                self._caps[unit] = caps.Cap(unit, math.inf)
        self._default_shots = Shots(None if shots is None else _checks.integer("shots", shots))
        self._transpiler = Transpiler(transpile_options)
        self.any_labels = wires is None
        self.job_ids: list[str] = []
        size = SimpleNamespace(num_qubits=connection.backend.num_qubits)
        # The connection alone may hold what leads to the account, so the plugin gets only a size.
        super().__init__(
            size.num_qubits if wires is None else wires, size, session=session, **transpile_options
        )

    def __repr__(self) -> str:
        return f"IBMDevice({self.spec!r})"

    @property
    def spec(self) -> str:
        """The backend as "ibm:NAME"."""
        return f"ibm:{self._connection.name}"

    @property
    def shots(self) -> Shots:
        """The shots of a circuit that names none, if they were given."""
        return self._default_shots

    @property
    def backend(self) -> Any:
        """The Qiskit backend."""
        return self._connection.backend

    @property
    def compile_backend(self) -> Any:
        """The backend that circuits are transpiled for."""
        machine, backend = Machine.of(self.backend), self.backend
        return GatesOnly(backend.name, machine.target) if machine.fractional else backend

    @property
    def service(self) -> Any:
        """The Runtime service of a real backend."""
        return None if self._connection.simulated else getattr(self.backend, "service", None)

    # The plugin's `qiskit_session` reads and sets this name.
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
        """What the cap on shots still allows, or None without one."""
        return self._caps["shots"].left

    @property
    def seconds_left(self) -> float | None:
        """What the cap on seconds still allows, or None without one."""
        return self._caps["seconds"].left

    def side_by_side(self, n_wires: int) -> int:
        """About how many circuits of this width share a shot."""
        chip = self._chip
        if chip is None or n_wires > chip.target.num_qubits:
            return 1
        turns = [NamedGate("RY", (wire,), (wire,)) for wire in range(n_wires)]
        chain = [NamedGate("CNOT", (wire - 1, wire)) for wire in range(1, n_wires)]
        shape = Shape(n_wires, (*turns, *chain), tuple(range(n_wires)))
        return chip.capacity(self._transpiled(shape))

    def reseed(self, seed: _checks.Seed) -> None:
        """Take a model's seed for the next job, unless this device was given its own."""
        if not self._seeded:
            self._rng = _checks.generator(seed)

    def preprocess(
        self, execution_config: ExecutionConfig | None = None
    ) -> tuple[qml.CompilePipeline, ExecutionConfig]:
        config = replace(execution_config or ExecutionConfig(), use_device_gradient=False)
        if config.gradient_method in ("best", "parameter-shift", qml.gradients.param_shift):
            arguments = {
                "fallback_fn": preprocess.shift_conditionals,
                **config.gradient_keyword_arguments,
            }
            config = replace(config, gradient_keyword_arguments=arguments)
        config = replace(config, gradient_method=repaired_gradient(config.gradient_method))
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
        totals = current_dry_run(self._connection.hardware)
        machine, options = Machine.of(self.backend), self._options
        transpiler = self._transpiler
        qubits_of = partial(transpiler.qubits_of, wires=None if self.any_labels else self.wires)
        tapes = [FlatTape(tape, transpiler.simplifies, qubits_of) for tape in circuits]
        for tape in tapes:
            results.require_room(tape)
        packing = Packing(tapes, self._transpiled, self._chip, options.billed_shots, self._mitigate)
        delay = options.repetition_delay
        batch = jobs.split(
            packing.pubs, options, machine.repetition_delay if delay is None else delay
        )
        session = self._connection.mode()
        if totals is not None:
            totals.count(self._connection.name, batch, packing.n_circuits, self._hardware_caps)
            return forecast(packing, machine, self.noisy, totals.rng)
        bits = self._run(packing.pubs, batch, session)
        if self.tracker.active:
            bill = jobs.total_bill(batch)
            self.tracker.update(batches=1, jobs=len(batch), executions=packing.n_circuits, **bill)
            self.tracker.record()
        return packing.results(bits)

    def _run(self, pubs: list[Pub], batch: list[Job], session: Any) -> list[np.ndarray]:
        """The bits of each pub. Half a batch is of no use, so all of it must fit under the caps."""
        if self._connection.hardware:
            jobs.count_overruns()
        bill, seconds = jobs.total_bill(batch), self._caps["seconds"]
        left = seconds.limit - self._connection.seconds_billed_for(session)
        if bill["seconds"] > left:
            raise caps.over_cap(seconds, bill["seconds"], max(min(left, seconds.left), 0))
        caps.charge(self._caps, bill)
        if not self._connection.simulated:
            return jobs.send(batch, self.backend, session, self._options, self._caps, self.job_ids)
        if self._options.twirls or self._options.decouples:
            warnings.warn("A simulated backend ignores twirling and decoupling.", stacklevel=2)
        self.job_ids += [str(uuid.uuid4()) for _ in batch]
        backend, noisy = self.backend, self.noisy
        return [simulation.simulate(pub, backend, self._noise, noisy, self._rng) for pub in pubs]

    @property
    def _chip(self) -> Any:
        """What circuits are packed on; None if they must stay where the transpiler puts them."""
        packs = self._packs and self._transpiler.layout is None
        return Machine.of(self.backend).chip if packs else None

    def _transpiled(self, shape: Shape) -> Transpiled:
        machine = Machine.of(self.backend)
        self._refuse_what_cannot_run(shape, machine.target)
        # Aer does not know the shorter measurement.
        short = MID_MEASURE in machine.target and (
            not self._connection.simulated
            or (self._noise and simulation.is_plain_fake(self.backend))
        )
        return self._transpiler(shape, machine, self.compile_backend, short)

    def _refuse_what_cannot_run(self, shape: Shape, target: Any) -> None:
        name = self._connection.name
        if shape.dynamic and "if_else" not in target:
            raise ValueError(
                f"{name} cannot run gates that depend on a measurement. "
                'Use another backend, tries=1 or mcm_method="deferred".'
            )
        if "reset" not in target and any(gate.name == "Reset" for gate in shape.gates):
            raise ValueError(f"{name} cannot reset a qubit. {DEFER}")
        if shape.dynamic and self._options.twirls and not TWIRLS_CONDITIONS:
            raise ValueError(
                "This qiskit-ibm-runtime cannot twirl gates that depend on a measurement. "
                "Turn twirling off, or use tries=1."
            )
        if shape.dynamic and self._options.decouples:
            raise ValueError(
                "IBM rejects dynamical decoupling with gates that depend on a measurement. "
                "Turn dynamical_decoupling off, or use tries=1."
            )
