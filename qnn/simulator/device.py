"""The `qnn.simulator` device: the QAOA engine where a circuit fits it, and else a general one."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from operator import itemgetter
from typing import Any

import numpy as np
import pennylane as qml
from pennylane.devices import DefaultQubit, Device, ExecutionConfig
from pennylane.devices.modifiers import simulator_tracking, single_tape_support
from pennylane.tape import QuantumScript

from qnn import _checks
from qnn._arrays import concrete, interface, is_traced
from qnn._internals import Tracing
from qnn.simulator import memory
from qnn.simulator.evolutions import expand_evolutions
from qnn.simulator.general import choice
from qnn.simulator.general.costs import default_is_quicker
from qnn.simulator.measurements import replaced, with_constant_observable
from qnn.simulator.shifts import measure_second_moments, repaired_gradient
from qnn.simulator.tapes.fast_tape import FastTape
from qnn.simulator.tapes.gates import Unfit

Tapes = Sequence[QuantumScript]
NAME = "qnn.simulator"
# `default.qubit` draws its seed from NumPy's global generator, below this bound.
_GLOBAL_SEEDS = 10_000_000
# On more wires, the time of the state outweighs that of Python, and `default.qubit` always loses.
_MOST_WIRES_WHOLE = 12
# A layer that the engine reads whole, in the time of a few gates.
_LAYERS = (qml.ApproxTimeEvolution, qml.CommutingEvolution, qml.TrotterProduct, qml.ops.Exp)
_TIMED = {qml.ApproxTimeEvolution, qml.ops.Evolution}
# With this many rows under `vmap`, on this few wires, one batch beats the engine's loop even so.
_MANY_ROWS, _FEW_WIRES = 16, 10


@dataclass(frozen=True)
class Route:
    """Which path a circuit takes.

    Attributes:
        fast: Whether it runs on the QAOA engine.
        sizes: If so, the number of levels of each variable. Their product is the state's size.
        reason: If not, why.
        device: What simulates it: "qnn.simulator" for the engine, "lightning.qubit" or
            "default.qubit".
    """

    fast: bool
    sizes: tuple[int, ...] = ()
    reason: str = ""
    device: str = NAME


@simulator_tracking
@single_tape_support
class SimulatorDevice(Device):
    """A PennyLane device that runs QAOA circuits far faster, and every other circuit correctly.

    Wires joined by gates that are not diagonal form a variable, and only the basis states that a
    variable can reach are simulated: kⁿ amplitudes for n one-hot variables of k wires, not 2ⁿᵏ.
    Diagonal gates of any degree may couple the variables. Gradients are adjoint, under autograd,
    torch and jax. A circuit of another shape goes to `lightning.qubit` or `default.qubit`,
    whichever is quicker for it.

    Args:
        wires: The number of wires or their labels. By default, those of each circuit.
        shots: As for any PennyLane device. Prefer `qml.set_shots`.
        seed: An integer, a NumPy generator or a jax key. As for `default.qubit`, "global" draws
            one from NumPy's global generator, and None takes one from the operating system.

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
        Route(fast=True, sizes=(2, 2), reason='', device='qnn.simulator')
    """

    def __init__(self, wires: Any = None, shots: Any = None, seed: Any = "global") -> None:
        super().__init__(wires=wires, shots=shots)
        # A key that jax is compiling or mapping has no numbers yet, so only jax can draw from it.
        self._key_is_traced = is_traced(seed)
        self._rng = _generator(None if self._key_is_traced else seed)
        self._default = DefaultQubit(self.wires, seed=seed if self._key_is_traced else self._rng)
        self._chooser = choice.Chooser(self._default, self._rng)
        self.last_route: Route | None = None

    @property
    def name(self) -> str:
        return NAME

    def route(self, tape: QuantumScript) -> Route:
        """The path that a tape would take. `qml.workflow.construct_tape` gives a QNode's tape."""
        with qml.QueuingManager.stop_recording():
            return self._choose(replaced(tape, with_constant_observable)[0], ExecutionConfig())[0]

    def _choose(self, tape: QuantumScript, config: ExecutionConfig) -> tuple[Route, choice.Choice]:
        traced = choice.tracing_of(tape)
        if tape.shots and self._key_is_traced:
            route = Route(False, reason="the seed is a key that jax traces", device=choice.DEFAULT)
            return route, self._chooser.on_default(tape, config, traced)
        if traced is not None and traced.order > 1:
            chosen = self._chooser.on_default(tape, config, traced)
            # If it does not fit, the engine still serves a program that uses only the first.
            if memory.is_free(chosen.peak_bytes):
                return Route(False, reason=choice.BEYOND_ADJOINT, device=choice.DEFAULT), chosen
        try:
            fast = self._fast_tape(tape, config, traced)
        except Unfit as unfit:
            reason = str(unfit)
        else:
            if tape.shots:
                run = partial(fast.sampled, self._rng)
            else:
                run = partial(fast.exact, choice.result_interface(config))
            # The engine checks its own memory.
            return Route(True, fast.sizes), choice.Choice(NAME, 0, run)
        chosen = self._chooser.choose(tape, config, traced)
        return Route(False, reason=reason, device=chosen.device), chosen

    def _fast_tape(
        self, tape: QuantumScript, config: ExecutionConfig, traced: Tracing | None
    ) -> FastTape:
        if _is_quicker_whole(tape, traced, choice.result_interface(config)):
            raise Unfit(
                "a batch, a compiled program or a wide matrix on so few wires is quicker whole"
            )
        if choice.needs_forward_mode(tape, traced):
            raise Unfit("jax's forward mode is used on many results")
        labels = self._chooser.wire_order(tape)
        if labels is None:
            raise Unfit("the circuit or its decomposition has wires that the device lacks")
        return FastTape(tape, labels, run_general=partial(self._run_reference, config=config))

    def _run_reference(self, tape: QuantumScript, config: ExecutionConfig) -> Any:
        self.last_route = Route(False, reason=choice.BEYOND_ADJOINT, device=choice.DEFAULT)
        return self._chooser.run_reference(tape, config)

    def _run(self, tape: QuantumScript, config: ExecutionConfig) -> Any:
        tape, finish = replaced(tape, with_constant_observable)
        route, chosen = self._choose(tape, config)
        self.last_route = route
        choice.require_room(chosen, tape, route.reason)
        return finish([chosen.run()])

    def execute(self, circuits: Tapes, execution_config: ExecutionConfig | None = None) -> Any:
        config = execution_config or ExecutionConfig()
        with qml.QueuingManager.stop_recording():
            return tuple(self._run(tape, config) for tape in circuits)

    def setup_execution_config(
        self, config: ExecutionConfig | None = None, circuit: QuantumScript | None = None
    ) -> ExecutionConfig:
        config = config or ExecutionConfig()
        method = repaired_gradient(config.gradient_method)
        # The device differentiates itself, which PennyLane calls backprop, whatever the means.
        # PennyLane's own boundary for adjoint devices rebuilds every Hamiltonian on every call,
        # has no second derivatives, and gives 0 or NaN for coefficients and prepared states.
        if method == "adjoint" and circuit is not None:
            method = "backprop"
        if method is not config.gradient_method:
            config = replace(config, gradient_method=method)
        if method is None and config.interface is qml.math.Interface.JAX_JIT:
            # PennyLane then applies the pipeline before its callback, which cannot take `evolve`.
            config = replace(config, use_device_gradient=True)
        return self._default.setup_execution_config(config, circuit)

    def preprocess_transforms(self, execution_config: ExecutionConfig | None = None) -> Any:
        # Layers are quickest to read whole, so a QNode's circuit is decomposed and checked only if
        # it proves unfit. Asked by hand, the device gives the pipeline that checks any circuit.
        if execution_config is None or execution_config.gradient_method == "adjoint":
            return self._default.preprocess_transforms(execution_config)
        if execution_config.gradient_method == "backprop":
            return qml.CompilePipeline()
        if execution_config.use_device_gradient:
            return qml.CompilePipeline(expand_evolutions)
        return qml.CompilePipeline(measure_second_moments, _with_numpy_times)

    def supports_derivatives(
        self, execution_config: ExecutionConfig | None = None, circuit: QuantumScript | None = None
    ) -> bool:
        method = execution_config.gradient_method if execution_config else "best"
        return method in ("best", "backprop", "adjoint") and (circuit is None or not circuit.shots)

    supports_vjp = supports_jvp = supports_derivatives

    # No QNode calls these. They serve a program that drives the adjoint method by hand.
    def compute_derivatives(self, circuits: Tapes, execution_config: Any = None) -> Any:
        return self._default.compute_derivatives(circuits, execution_config)

    def execute_and_compute_derivatives(self, circuits: Tapes, execution_config: Any = None) -> Any:
        return self._default.execute_and_compute_derivatives(circuits, execution_config)

    def compute_jvp(self, circuits: Tapes, tangents: Any, execution_config: Any = None) -> Any:
        return self._default.compute_jvp(circuits, tangents, execution_config)

    def compute_vjp(self, circuits: Tapes, cotangents: Any, execution_config: Any = None) -> Any:
        return self._default.compute_vjp(circuits, cotangents, execution_config)


def _generator(seed: Any) -> np.random.Generator:
    """A generator from any seed that `default.qubit` takes."""
    if isinstance(seed, str) and seed == "global":
        seed = np.random.randint(_GLOBAL_SEEDS)  # noqa: NPY002
    elif isinstance(seed, np.random.BitGenerator):
        seed = np.random.Generator(seed)
    elif interface(seed) == "jax":
        jax = import_module("jax")
        if jax.dtypes.issubdtype(seed.dtype, jax.dtypes.prng_key):
            seed = jax.random.key_data(seed)
    if np.ndim(seed) == 1:
        seed = np.random.SeedSequence(np.asarray(seed).tolist())
    return _checks.generator(seed)


def _is_quicker_whole(tape: QuantumScript, traced: Tracing | None, framework: str) -> bool:
    """Whether `default.qubit` would beat the engine, which takes one row at a time from Python."""
    if len(tape.wires) > _MOST_WIRES_WHOLE:
        return False
    if any(isinstance(operation, _LAYERS) for operation in tape.operations):
        return traced is not None and traced.rows >= _MANY_ROWS and len(tape.wires) < _FEW_WIRES
    # Gate by gate, the engine spends about as long in Python as lightning does.
    return (traced is None or traced.order < 2) and default_is_quicker(tape, traced, framework)


@qml.transform
def _with_numpy_times(tape: QuantumScript) -> tuple[Tapes, Any]:
    """Turn each evolution's time into NumPy.

    PennyLane would do so next: for a layer by rebuilding its Hamiltonian, which takes longer than
    the simulation, and for `evolve` not without an error.
    """

    def converted(operation: Any) -> Any:
        kind = type(operation)
        if kind not in _TIMED:
            return operation
        time, settings = operation.data[-1], operation.hyperparameters
        if isinstance(time, float) or (time := concrete(time)) is None:
            return operation
        if kind is qml.ops.Evolution:
            return kind(operation.base, time)
        return kind(settings["hamiltonian"], time, settings["n"])

    if _TIMED.isdisjoint(map(type, tape.operations)):
        return [tape], itemgetter(0)
    with qml.QueuingManager.stop_recording():
        return [tape.copy(operations=list(map(converted, tape.operations)))], itemgetter(0)
