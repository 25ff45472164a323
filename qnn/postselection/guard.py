"""Stop a user's QNode before PennyLane differentiates its postselection wrongly.

A gate cannot see how it will be differentiated, so this looks up the call stack for the QNode
that is running. Drawing and tape building have none, and pass.
"""

import uuid
from collections.abc import Callable, Hashable
from typing import Any

import pennylane as qml
from pennylane.ops import MidMeasure

from qnn.postselection.host import running, running_qnode
from qnn.postselection.transform import SAMPLED, defer_postselection
from qnn.simulator.repairs import MIXES_ROWS_FROM


def _refuse() -> None:
    raise qml.exceptions.QuantumFunctionError(
        "This QNode holds rus_neuron, and PennyLane's own postselection is safe only for raw "
        "samples, or exactly and under backprop on default.qubit. Put @qnn.defer_postselection "
        "above @qml.qnode; it gives right results and gradients on any device."
    )


class _GuardedMeasurement(MidMeasure):
    """Runs `check` when the finished circuit is first asked for its parameters."""

    check: Callable[[], None] | None = None

    @property
    def data(self) -> tuple:
        if self.check is not None and not qml.QueuingManager.recording():
            check, self.check = self.check, None
            check()
        return ()

    @data.setter
    def data(self, value: tuple) -> None:
        pass


def _check_finished(qnode: qml.QNode, queue: qml.queuing.AnnotatedQueue, shots: Any) -> None:
    tape = qml.tape.QuantumScript.from_queue(queue, shots)
    if shots:
        # A mean over no surviving shots would be NaN.
        if not all(isinstance(each, SAMPLED) for each in tape.measurements):
            _refuse()
        return
    # Reading `data` of the other guarded measurements would start their checks too.
    gates = (op for op in tape.operations if not isinstance(op, MidMeasure))
    values = [value for op in gates for value in op.data]
    trainable = qml.math.get_trainable_indices(values)
    if qnode.device.name == "default.qubit" and qml.math.get_interface(*values) == "autograd":
        # PennyLane gives a measurement that is not postselected a wire of its own.
        copies = sum(isinstance(op, MidMeasure) and op.postselect is None for op in tape.operations)
        if tape.num_wires + copies >= MIXES_ROWS_FROM and tape.batch_size:
            _refuse()
    if trainable and qnode.diff_method not in (None, "backprop"):
        backprop = qml.devices.ExecutionConfig(gradient_method="backprop")
        if qnode.diff_method != "best" or not qnode.device.supports_derivatives(backprop, tape):
            _refuse()


def postselector() -> Callable[[Hashable], Any]:
    """A function that postselects a wire on 0, once the running QNode is seen to be safe."""
    qnode = running_qnode()
    if qnode is None or defer_postselection in qnode.compile_pipeline:
        return lambda wire: qml.measure(wire, postselect=0)
    # Gates that go to an inner queue, or come from a late decomposition, cannot be followed.
    queue, building = qml.QueuingManager.active_context(), running(qml.QNode.construct) or {}
    if (
        not any(value is queue for value in building.values())
        or qnode.device.name not in ("default.qubit", "qnn.simulator")
        or any(each.is_final_transform for each in qnode.compile_pipeline)
    ):
        _refuse()

    def postselect(wire: Hashable) -> None:
        measurement = _GuardedMeasurement([wire], postselect=0, meas_uid=str(uuid.uuid4()))
        measurement.check = lambda: _check_finished(qnode, queue, building["shots"])

    return postselect
