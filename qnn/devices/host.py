"""What a transform needs to know of the QNode that it is part of, which a tape does not say."""

import inspect
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import pennylane as qml

# Simulators that hold every amplitude, and the bits of index that a wire takes in each.
_BITS_A_WIRE = {"default.qubit": 1, "lightning.qubit": 1, "qnn.simulator": 1, "default.mixed": 2}


def bits_a_wire(device: Any) -> int:
    """1 for a state vector, 2 for a density matrix, 0 for any other device or its name."""
    if isinstance(device, qml.devices.DefaultMixed):
        return 2
    return _BITS_A_WIRE.get(getattr(device, "name", device), 0)


@dataclass(frozen=True)
class Host:
    """A QNode's device.

    Attributes:
        wires: Its labels, if it takes only those.
        hardware: Whether it is an `IBMDevice`, which runs and shifts conditional gates.
        bits_a_wire: See the function.
    """

    wires: tuple[Hashable, ...] | None = None
    hardware: bool = False
    bits_a_wire: int = 0

    @classmethod
    def of(cls, device: Any) -> "Host":
        free = device.wires is None or getattr(device, "any_labels", False)
        hardware = getattr(device, "needs_shots", False)
        return cls(None if free else tuple(device.wires), hardware, bits_a_wire(device))


def running(method: Any) -> dict[str, Any] | None:
    """The local variables of the innermost call of a `QNode` method that is under way."""
    frame, code = inspect.currentframe(), inspect.unwrap(method).__code__
    while frame is not None and frame.f_code is not code:
        frame = frame.f_back
    return None if frame is None else dict(frame.f_locals)


def running_qnode() -> Any:
    """The QNode that is being called. Drawing a QNode, or building its tape, does not call it."""
    return (running(qml.QNode.__call__) or {}).get("self")
