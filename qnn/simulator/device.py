"""The `qnn.simulator` device: the QAOA engine where a circuit fits it, and else `default.qubit`."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np
import pennylane as qml
from pennylane.devices import DefaultQubit, Device, ExecutionConfig
from pennylane.devices.modifiers import simulator_tracking, single_tape_support
from pennylane.measurements import ExpectationMP
from pennylane.tape import QuantumScript

from qnn import _checks
from qnn._arrays import is_traced, to_numpy
from qnn.simulator.memory import GENERAL_BYTES, require_memory
from qnn.simulator.repairs import repaired
from qnn.simulator.tapes.gates import Unfit
from qnn.simulator.tapes.job import Job

Tapes = Sequence[QuantumScript]


@dataclass(frozen=True)
class Route:
    """Which path a circuit takes.

    Attributes:
        fast: Whether it runs on the QAOA engine.
        sizes: If so, the number of levels of each variable. Their product is the state's size.
        reason: If not, why.
    """

    fast: bool
    sizes: tuple[int, ...] = ()
    reason: str = ""


@simulator_tracking
@single_tape_support
class SimulatorDevice(Device):
    """A PennyLane device that runs QAOA circuits far faster, and every other circuit correctly.

    Wires joined by gates that are not diagonal form a variable, and only the basis states that a
    variable can reach are simulated: kⁿ amplitudes for n one-hot variables of k wires, not 2ⁿᵏ.
    Diagonal gates of any degree may couple the variables. Gradients are adjoint, under autograd,
    torch and jax. A circuit of another shape goes to `default.qubit`.

    Args:
        wires: The number of wires or their labels. By default, those of each circuit.
        shots: As for any PennyLane device. Prefer `qml.set_shots`.
        seed: An integer, a NumPy generator or a jax key. NumPy's global state is never used.

    Attributes:
        last_route: The `Route` of the last circuit that ran, or None.

    Example:
        >>> device = qml.device("qnn.simulator")
        >>> @qml.qnode(device)
        ... def energy(gamma, beta):
        ...     qml.H(0), qml.H(1)
        ...     qml.qaoa.cost_layer(gamma, qml.Z(0) @ qml.Z(1))
        ...     qml.qaoa.mixer_layer(beta, qml.qaoa.x_mixer([0, 1]))
        ...     return qml.expval(qml.Z(0) @ qml.Z(1))
        >>> round(float(energy(np.pi / 4, -np.pi / 8)), 12)
        -1.0
        >>> device.last_route
        Route(fast=True, sizes=(2, 2), reason='')
    """

    def __init__(self, wires: Any = None, shots: Any = None, seed: Any = None) -> None:
        super().__init__(wires=wires, shots=shots)
        if np.ndim(seed) == 1:
            seed = np.random.SeedSequence(np.asarray(seed).tolist())
        self._rng = _checks.generator(seed)
        self._general = DefaultQubit(wires=self.wires, seed=self._rng)
        self.last_route: Route | None = None

    @property
    def name(self) -> str:
        return "qnn.simulator"

    def route(self, tape: QuantumScript) -> Route:
        """The path that a tape would take. `qml.workflow.construct_tape` gives a QNode's tape."""
        try:
            return Route(True, self._recognise(_constant_observables(tape)[0]).sizes)
        except Unfit as reason:
            return Route(False, reason=str(reason))

    def _recognise(self, tape: QuantumScript, config: ExecutionConfig | None = None) -> Job:
        job = partial(Job, tape, run_general=partial(self._run_general, config=config))
        labels = tape.wires.labels
        measures_all = any(m.obs is None and not m.wires for m in tape.measurements)
        if self.wires:
            if not set(labels) <= set(self.wires):
                raise Unfit("the circuit has wires that the device lacks")
            return job([label for label in self.wires if measures_all or label in labels])
        if set(labels) == set(tape.op_wires) == set(range(len(labels))):
            return job(range(len(labels)))
        recognised = job(labels)
        if not measures_all:
            return recognised
        # default.qubit orders "all wires" by their first appearance after decomposition.
        [decomposed], _ = self._general.preprocess_transforms()([tape])
        if set(decomposed.wires) != set(labels):
            raise Unfit("a decomposition adds or drops wires")
        standard = decomposed.map_to_standard_wires() is decomposed
        return job(range(len(labels)) if standard else decomposed.wires.labels)

    def _leave(self, tape: QuantumScript, reason: str) -> None:
        self.last_route = Route(False, reason=reason)
        require_memory(
            (2,) * len(tape.wires),
            GENERAL_BYTES * (tape.batch_size or 1),
            f"All {len(tape.wires)} wires are simulated in full because {reason}.",
        )

    def _run_general(
        self,
        tape: QuantumScript,
        reason: str = "a second derivative is taken",
        config: ExecutionConfig | None = None,
    ) -> Any:
        self._leave(tape, reason)
        config = self._general.setup_execution_config(config, tape)
        tapes, finish = (self._general.preprocess_transforms(config) + repaired)([tape])
        return finish(self._general.execute(tapes, config))[0]

    def _run(self, tape: QuantumScript, config: ExecutionConfig) -> Any:
        plain, finish = _constant_observables(tape)
        try:
            job = self._recognise(plain, config)
        except Unfit as unfit:
            reason = str(unfit)
        else:
            self.last_route = Route(True, job.sizes)
            if tape.shots:
                return finish([job.sampled(self._rng)])
            # With any other method, PennyLane converts the results itself.
            like = config.interface.get_like() if config.gradient_method == "backprop" else None
            return finish([job.exact(like or "numpy")])
        return self._run_general(tape, reason, config)

    def execute(self, circuits: Tapes, execution_config: ExecutionConfig | None = None) -> Any:
        config = execution_config or ExecutionConfig()
        if config.gradient_method == "adjoint":
            return self._general.execute(circuits, config)
        return tuple(self._run(tape, config) for tape in circuits)

    def setup_execution_config(
        self, config: ExecutionConfig | None = None, circuit: QuantumScript | None = None
    ) -> ExecutionConfig:
        config = config or ExecutionConfig()
        if config.gradient_method == "adjoint" and circuit is not None:
            # The fast path's adjoint method goes by the name of backprop: the device differentiates
            # itself, since PennyLane's boundary for adjoint devices rebuilds every Hamiltonian on
            # every call, which takes longer than the simulation.
            route = self.route(circuit)
            # default.qubit's adjoint is wrong for anything but expectation values.
            means = all(isinstance(each, ExpectationMP) for each in circuit.measurements)
            if route.fast or not (means and self._general.supports_derivatives(config, circuit)):
                config = replace(config, gradient_method="backprop")
            else:
                self._leave(circuit, route.reason)
        return self._general.setup_execution_config(config, circuit)

    def preprocess_transforms(self, execution_config: ExecutionConfig | None = None) -> Any:
        # Layers are quickest to read whole, so a QNode's circuit is decomposed and checked only if
        # it proves unfit. Asked by hand, the device gives the pipeline that checks any circuit.
        if execution_config is None or execution_config.gradient_method == "adjoint":
            return self._general.preprocess_transforms(execution_config)
        backprop = execution_config.gradient_method == "backprop"
        return qml.CompilePipeline() if backprop else qml.CompilePipeline(_plain_times)

    def supports_derivatives(
        self, execution_config: ExecutionConfig | None = None, circuit: QuantumScript | None = None
    ) -> bool:
        if execution_config and execution_config.gradient_method == "adjoint":
            return circuit is None or not circuit.shots
        return bool(self._general.supports_derivatives(execution_config, circuit))

    supports_vjp = supports_jvp = supports_derivatives

    # The rest serve diff_method="adjoint" on circuits that do not fit.
    def compute_derivatives(self, circuits: Tapes, execution_config: Any = None) -> Any:
        return self._general.compute_derivatives(circuits, execution_config)

    def execute_and_compute_derivatives(self, circuits: Tapes, execution_config: Any = None) -> Any:
        return self._general.execute_and_compute_derivatives(circuits, execution_config)

    def compute_jvp(self, circuits: Tapes, tangents: Any, execution_config: Any = None) -> Any:
        return self._general.compute_jvp(circuits, tangents, execution_config)

    def compute_vjp(self, circuits: Tapes, cotangents: Any, execution_config: Any = None) -> Any:
        return self._general.compute_vjp(circuits, cotangents, execution_config)


@qml.transform
def _plain_times(tape: QuantumScript) -> tuple[Tapes, Any]:
    """Turn each layer's angle into NumPy. PennyLane would next, by rebuilding its Hamiltonian."""

    def plain(operation: Any) -> Any:
        if type(operation) is qml.ApproxTimeEvolution and not is_traced(time := operation.data[-1]):
            operation = copy(operation)
            operation.data = (*operation.data[:-1], to_numpy(time))
        return operation

    return [tape.copy(operations=list(map(plain, tape.operations)))], itemgetter(0)


def _constant_observables(tape: QuantumScript) -> tuple[QuantumScript, Any]:
    """The tape with any traced coefficients of observables moved into its postprocessing."""
    if all(type(m) is ExpectationMP and m.obs and m.obs.pauli_rep for m in tape.measurements):
        weights = (weight for m in tape.measurements for weight in m.obs.pauli_rep.values())
        if any(map(is_traced, weights)):
            [tape], finish = qml.transforms.split_to_single_terms(tape)
            return tape, finish
    return tape, itemgetter(0)
