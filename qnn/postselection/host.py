"""What the transform needs to know of the QNode that it is part of, which a tape does not say."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import pennylane as qml
from pennylane.tape import QuantumScript

from qnn.devices.kinds import bits_per_wire


@dataclass(frozen=True)
class Host:
    """A QNode's device and gradient settings. The defaults stand for a tape with no QNode."""

    device: Any = None
    diff_method: Any = None
    max_diff: int = 1
    mcm_method: str | None = None
    fills_shots: bool = False
    # Wires that the gradient method needs for itself.
    reserved: tuple[Hashable, ...] = ()

    @classmethod
    def of(cls, qnode: qml.QNode) -> Host:
        aux_wire = qnode.gradient_kwargs.get("aux_wire")
        reserved = () if aux_wire is None else qml.wires.Wires(aux_wire).labels
        options = qnode.execute_kwargs
        return cls(
            qnode.device,
            qnode.diff_method,
            max_diff=options["max_diff"],
            mcm_method=options["mcm_method"],
            fills_shots=options["postselect_mode"] == "fill-shots",
            reserved=reserved,
        )

    @property
    def wires(self) -> tuple[Hashable, ...] | None:
        """The device's labels, if it takes only those."""
        wires = getattr(self.device, "wires", None)
        return None if wires is None or getattr(self.device, "any_labels", False) else tuple(wires)

    @property
    def hardware(self) -> bool:
        """Whether the device is an `IBMDevice`, which runs and shifts conditional gates."""
        return getattr(self.device, "needs_shots", False)

    @property
    def mixed(self) -> bool:
        """Whether the device simulates density matrices."""
        return bits_per_wire(self.device) == 2

    @property
    def takes_adjoint(self) -> bool:
        """Whether PennyLane would differentiate probabilities by the adjoint method."""
        if self.diff_method == "best" and self.device.name == "default.qubit":
            # Under `max_workers` it has no backprop.
            return not self.backpropagates(QuantumScript())
        return self.diff_method == "adjoint"

    def measures_in_place(self, tape: QuantumScript) -> bool:
        """Whether a simulator can measure in mid-circuit without a wire for the outcome."""
        return bool(tape.shots) and not self.mixed and self.mcm_method != "deferred"

    def backpropagates(self, tape: QuantumScript) -> bool:
        """Whether the framework itself differentiates the simulation of `tape`."""
        if self.diff_method not in ("best", "backprop"):
            return False
        config = qml.devices.ExecutionConfig(gradient_method="backprop")
        return self.device.supports_derivatives(config, tape)
