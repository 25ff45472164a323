"""What a transform needs to know of the QNode that it is part of, which a tape does not say."""

import inspect
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import pennylane as qml

from qnn.devices.kinds import bits_per_wire


@dataclass(frozen=True)
class Host:
    """A QNode's device.

    Attributes:
        wires: Its labels, if it takes only those.
        hardware: Whether it is an `IBMDevice`, which runs and shifts conditional gates.
        bits_per_wire: See the function.
    """

    wires: tuple[Hashable, ...] | None = None
    hardware: bool = False
    bits_per_wire: int = 0

    @classmethod
    def of(cls, device: Any) -> "Host":
        free = device.wires is None or getattr(device, "any_labels", False)
        hardware = getattr(device, "needs_shots", False)
        return cls(None if free else tuple(device.wires), hardware, bits_per_wire(device))


def running(method: Any) -> dict[str, Any] | None:
    """The local variables of the innermost call of a `QNode` method that is under way."""
    frame, code = inspect.currentframe(), inspect.unwrap(method).__code__
    while frame is not None and frame.f_code is not code:
        frame = frame.f_back
    return None if frame is None else dict(frame.f_locals)


def running_qnode() -> Any:
    """The QNode that is being called. Drawing a QNode, or building its tape, does not call it."""
    return (running(qml.QNode.__call__) or {}).get("self")
