"""Find the gates on which a circuit's chance of passing postselection can depend."""

from collections.abc import Hashable

import pennylane as qml
from pennylane.operation import Operator
from pennylane.ops.qubit.attributes import diagonal_in_z_basis
from pennylane.tape import QuantumScript

from qnn.postselection.deferral import Deferral
from qnn.postselection.detection import exposing_measurements

_WITHOUT_EFFECT = (qml.Barrier, qml.GlobalPhase, qml.Identity, qml.Snapshot, qml.WireCut)


def light_cone(tape: QuantumScript) -> list[Operator]:
    """The gates of the deferred circuit that can change the chance of success, last first.

    The projector onto success is carried backwards through the circuit. A gate that commutes with
    it by then is left out, such as one that only takes a neuron's input as its control.
    """
    deferral = Deferral(QuantumScript(exposing_measurements(tape.operations)), dynamic=False)
    # For each wire that the projector acts on, the Pauli operator that it commutes with, if any.
    axes: dict[Hashable, str | None] = dict.fromkeys(deferral.flags, "Z")
    cone = []
    for op in reversed(deferral.operations):
        own = _axes(op)
        if any(wire in axes and (axis is None or axis != axes[wire]) for wire, axis in own.items()):
            cone.append(op)
            axes |= {w: axis if axes.get(w, axis) == axis else None for w, axis in own.items()}
    return cone


def _axes(op: Operator) -> dict[Hashable, str | None]:
    """For each wire of a gate, the Pauli operator there that it commutes with, if any is known."""
    if isinstance(op, _WITHOUT_EFFECT):
        return {}
    target_axis = "Z" if op in diagonal_in_z_basis else getattr(op, "basis", None)
    controls = getattr(op, "control_wires", ())
    return {wire: "Z" if wire in controls else target_axis for wire in op.wires}
