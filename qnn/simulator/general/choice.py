"""Choose between `lightning.qubit` and `default.qubit`, and check the memory of the one chosen."""

from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from functools import partial
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
import pennylane as qml
from pennylane.devices import DefaultQubit, ExecutionConfig
from pennylane.devices.preprocess import validate_device_wires
from pennylane.tape import QuantumScript

from qnn._arrays import is_traced
from qnn._frameworks.function import FEW_RESULTS
from qnn._internals import Tracing, tracing
from qnn.simulator import memory
from qnn.simulator.evolutions import all_parameters
from qnn.simulator.general.branching import BranchingTape, tree_would_be_wrong
from qnn.simulator.general.costs import default_is_quicker
from qnn.simulator.general.lowering import Unsupported
from qnn.simulator.general.on_default import DefaultTape
from qnn.simulator.general.on_lightning import AVERAGED, LightningTape

LIGHTNING, DEFAULT = "lightning.qubit", "default.qubit"
BEYOND_ADJOINT = "a second derivative is taken, or one in forward mode"


class Choice(NamedTuple):
    """How a tape will run: on which simulator, in how many bytes, and the call that runs it."""

    device: str
    peak_bytes: int
    run: Callable[[], Any]


def tracing_of(tape: QuantumScript) -> Tracing | None:
    """The most that the frameworks are doing with any of the tape's parameters, if anything."""
    data = (value for operation in tape.operations for value in all_parameters(operation))
    distinct = {id(value): value for value in data if type(value) is not float}.values()
    each = {tracing(value) for value in distinct if is_traced(value)}
    return Tracing(*map(max, zip(*each, strict=True))) if each else None


def needs_forward_mode(tape: QuantumScript, traced: Tracing | None) -> bool:
    """Whether jax pushes tangents to more results than a pullback for each would serve."""
    if traced is None or not traced.forward:
        return False
    n_wires = len(tape.wires)
    scalar = (qml.measurements.ExpectationMP, qml.measurements.VarianceMP)
    sizes = (
        1 if isinstance(m, scalar) else 2 ** (len(m.wires) or n_wires) for m in tape.measurements
    )
    return sum(sizes) * (tape.batch_size or 1) > FEW_RESULTS


class Chooser:
    """Chooses the simulator for each tape of one device.

    Args:
        default: The `default.qubit` to run on.
        rng: The source of lightning's shots.
    """

    def __init__(self, default: DefaultQubit, rng: np.random.Generator) -> None:
        self._default, self._rng = default, rng

    def wire_order(self, tape: QuantumScript) -> Sequence[Hashable] | None:
        """The wires to simulate, in `default.qubit`'s order of "all wires".

        None if the device lacks some, or if they are only known after decomposition.
        """
        labels = tape.wires.labels
        measures_all = any(m.obs is None and not m.wires for m in tape.measurements)
        if wires := self._default.wires:
            if not set(labels) <= set(wires):
                return None
            return [label for label in wires if measures_all or label in labels]
        numbered = set(labels) == set(range(len(labels)))
        if numbered and (not measures_all or len(tape.op_wires) == len(labels)):
            return range(len(labels))
        if not measures_all:
            return labels
        # They are in the order of their first appearance after decomposition.
        [decomposed], _ = self._default.preprocess_transforms()([tape])
        if set(decomposed.wires) != set(labels):
            return None
        standard = decomposed.map_to_standard_wires() is decomposed
        return range(len(labels)) if standard else decomposed.wires.labels

    def choose(
        self, tape: QuantumScript, config: ExecutionConfig, traced: Tracing | None
    ) -> Choice:
        """The quicker simulator, or the other if only that fits in memory."""
        if tree_would_be_wrong(tape, config):
            return self._deferred(tape, config, traced)
        default = partial(self.on_default, tape, config, traced)
        if _needs_default(tape, config, traced):
            return default()
        if default_is_quicker(tape, traced, result_interface(config)):
            chosen = default()
            if memory.is_free(chosen.peak_bytes):
                return chosen
        with suppress(Unsupported):
            return self._on_lightning(tape, config, traced)
        return default()

    def on_default(
        self, tape: QuantumScript, config: ExecutionConfig, traced: Tracing | None
    ) -> Choice:
        order, rows, *_ = traced or Tracing()
        prepared = DefaultTape(tape, self._default, config, differentiated=bool(order))
        past_the_first = memory.GROWTH_A_DERIVATIVE ** max(order - 1, 0)
        return Choice(DEFAULT, prepared.peak_bytes() * rows * past_the_first, prepared.run)

    def run_reference(self, tape: QuantumScript, config: ExecutionConfig) -> Any:
        """Run a tape by backpropagation, for the derivatives that the adjoint method lacks."""
        # Its wires are numbered from 0, whatever the device's labels are.
        chosen = self._with_any_wires().on_default(tape, config, tracing_of(tape))
        require_room(chosen, tape, BEYOND_ADJOINT)
        return chosen.run()

    def _with_any_wires(self) -> Chooser:
        return Chooser(DefaultQubit(seed=self._rng), self._rng)

    def _deferred(self, tape: QuantumScript, config: Any, traced: Tracing | None) -> Choice:
        """With its measurements deferred to further wires, which the device need not have."""
        [tape], _ = validate_device_wires(tape, self._default.wires or tape.wires)
        config = replace(config, mcm_config=replace(config.mcm_config, mcm_method="deferred"))
        return self._with_any_wires().choose(tape, config, traced)

    def _on_lightning(self, tape: QuantumScript, config: Any, traced: Tracing | None) -> Choice:
        branches = any(isinstance(each, qml.ops.MidMeasure) for each in tape.operations)
        if branches:
            config = self._default.setup_execution_config(config, tape)
        if branches and config.mcm_config.mcm_method == "deferred":
            [tape], _ = qml.defer_measurements(tape)
            branches = False
        labels = self.wire_order(tape)
        if labels is None or (branches and traced):
            raise Unsupported
        if branches:
            branching = BranchingTape(tape, labels, config)
            return Choice(LIGHTNING, branching.peak_bytes(), partial(branching.run, self._rng))
        prepared = LightningTape(tape, labels, traced)
        if tape.shots:
            return Choice(LIGHTNING, prepared.peak_bytes(), partial(prepared.sampled, self._rng))
        run = partial(
            prepared.exact, result_interface(config), partial(self.run_reference, config=config)
        )
        return Choice(LIGHTNING, prepared.peak_bytes(), run)


def result_interface(config: ExecutionConfig) -> str:
    """The framework of the arrays that the device returns."""
    # With any other method, PennyLane converts the results itself.
    like = config.interface.get_like() if config.gradient_method == "backprop" else None
    return like or "numpy"


def require_room(chosen: Choice, tape: QuantumScript, reason: str) -> None:
    """Raise `TooLargeError`, which says why the fast path was not taken, unless the choice fits."""
    if not memory.is_free(chosen.peak_bytes):
        n_wires = len(tape.wires)
        shots = f" for {tape.shots.total_shots:,} shots" if tape.shots else ""
        memory.require_bytes(
            chosen.peak_bytes,
            f"Simulating {Decimal(2**n_wires):.3g} amplitudes{shots}",
            f"All {n_wires} wires are simulated in full, on {chosen.device}, because {reason}.",
        )


def _needs_default(tape: QuantumScript, config: ExecutionConfig, traced: Tracing | None) -> bool:
    """Whether it alone takes these derivatives, or can stay on the user's accelerator."""
    framework = result_interface(config)
    data = (value for operation in tape.operations for value in operation.data)
    if framework == "torch" and any(getattr(value, "is_cuda", False) for value in data):
        return True
    if framework == "jax" and import_module("jax").default_backend() != "cpu":
        return True
    # In forward mode lightning takes the whole Jacobian, which for a batch or a state is huge.
    of_state = any(type(process) not in AVERAGED for process in tape.measurements)
    if needs_forward_mode(tape, traced) and (of_state or tape.batch_size):
        return True
    return traced is not None and traced.order > 1
