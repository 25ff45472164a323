"""Stop a user's QNode before PennyLane differentiates its postselection wrongly.

A gate cannot see how it will be differentiated, so this looks up the call stack for the QNode
that is running. Drawing and tape building have none, and pass.
"""

import inspect
import uuid
from collections.abc import Callable, Hashable
from typing import Any

import pennylane as qml
from pennylane.ops import MidMeasure

from qnn.devices.postselection import defer_postselection


def _refuse() -> None:
    raise qml.exceptions.QuantumFunctionError(
        "This QNode holds rus_neuron, and only backprop on default.qubit differentiates "
        "postselection correctly by itself. Put @qnn.defer_postselection above @qml.qnode; it "
        "makes every diff_method right, on any device."
    )


def _running_qnode() -> tuple[Any, bool]:
    """The QNode being called, if any, and whether gates go straight into its own queue."""
    frame, direct = inspect.currentframe(), False
    while frame is not None:
        if frame.f_code is inspect.unwrap(qml.QNode.construct).__code__:
            queue = qml.QueuingManager.active_context()
            direct = any(value is queue for value in frame.f_locals.values())
        elif frame.f_code is qml.QNode.__call__.__code__:
            return frame.f_locals["self"], direct
        frame = frame.f_back
    return None, False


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


def _check_finished(qnode: qml.QNode, queue: qml.queuing.AnnotatedQueue) -> None:
    tape = qml.tape.QuantumScript.from_queue(queue, qnode.shots)
    # Reading `data` of the other guarded measurements would start their checks too.
    gates = (op for op in tape.operations if not isinstance(op, MidMeasure))
    if qml.math.get_trainable_indices([value for op in gates for value in op.data]):
        backprop = qml.devices.ExecutionConfig(gradient_method="backprop")
        if qnode.diff_method != "best" or not qnode.device.supports_derivatives(backprop, tape):
            _refuse()


def postselector() -> Callable[[Hashable], Any]:
    """A function that postselects a wire on 0, once the running QNode is seen to be safe."""
    qnode, direct = _running_qnode()
    if qnode is None or defer_postselection in qnode.compile_pipeline:
        return lambda wire: qml.measure(wire, postselect=0)
    if qnode.device.name not in ("default.qubit", "qnn.simulator") or any(
        each.is_final_transform for each in qnode.compile_pipeline
    ):
        _refuse()
    if qnode.diff_method in (None, "backprop"):
        return lambda wire: qml.measure(wire, postselect=0)
    if not direct:
        _refuse()
    queue = qml.QueuingManager.active_context()

    def postselect(wire: Hashable) -> None:
        measurement = _GuardedMeasurement([wire], postselect=0, meas_uid=str(uuid.uuid4()))
        measurement.check = lambda: _check_finished(qnode, queue)

    return postselect
