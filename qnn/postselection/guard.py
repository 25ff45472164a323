"""Stop a user's QNode before PennyLane differentiates its postselection wrongly.

A gate cannot see how it will be differentiated, and PennyLane has no call that tells it, so this
looks up the call stack for the QNode that is running. Drawing and tape building have none, and
pass. The finished circuit is then checked by a transform, which is on the QNode for that call only.
"""

from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, NoReturn

import pennylane as qml
from pennylane.ops import MidMeasure
from pennylane.tape import QuantumScript

from qnn._internals import running_qnode
from qnn.postselection import callers
from qnn.postselection.detection import postselects
from qnn.postselection.host import Host
from qnn.postselection.joint import Batch, unchanged
from qnn.postselection.readers import SAMPLED
from qnn.postselection.transform import defer_postselection
from qnn.simulator.repairs import MIXES_ROWS_FROM


def postselector() -> Callable[[list[Hashable]], Any]:
    """A function that postselects a wire on 0. The running QNode is refused unless that is safe."""
    callers.refuse_tape_readers()
    qnode = running_qnode(qml.QNode.__call__)
    if _is_plain(qnode):
        pipeline = qnode.compile_pipeline
        # The check would come too late for gates from a decomposition, or after a gradient.
        decomposing = running_qnode(qml.QNode.construct) is not qnode
        if decomposing or pipeline.has_final_transform:
            _refuse()
        if _check not in pipeline:
            pipeline.append(_check)
    return partial(qml.measure, postselect=0)


def _is_plain(qnode: qml.QNode | None) -> bool:
    return qnode is not None and defer_postselection not in qnode.compile_pipeline


def _refuse() -> NoReturn:
    raise qml.exceptions.QuantumFunctionError(
        "This QNode holds rus_neuron, and PennyLane's own postselection is safe only for raw "
        "samples, or exactly and under backprop on default.qubit, with no tree traversal. Put "
        "@qnn.defer_postselection above @qml.qnode; it gives right results and gradients on any "
        "device."
    )


@qml.transform
def _check(tape: QuantumScript) -> Batch:
    qnode = running_qnode(qml.QNode.__call__)
    # An error in the quantum function leaves this step on the QNode, where a copy may inherit it.
    if _is_plain(qnode):
        if qnode.compile_pipeline[-1:] == qml.CompilePipeline(_check):
            qnode.compile_pipeline.pop()
        if postselects(tape):
            if not _is_safe(qnode, tape):
                _refuse()
            callers.require_finite_spectrum(tape)
    return unchanged(tape)


def _is_safe(qnode: qml.QNode, tape: QuantumScript) -> bool:
    if qnode.device.name not in ("default.qubit", "qnn.simulator"):
        return False
    if tape.shots:
        # A mean over no surviving shots would be NaN.
        return all(isinstance(each, SAMPLED) for each in tape.measurements)
    values = [value for op in tape.operations for value in op.data]
    if qnode.device.name == "default.qubit" and qml.math.get_interface(*values) == "autograd":
        # PennyLane gives a measurement that is not postselected a wire of its own.
        copies = sum(isinstance(op, MidMeasure) and op.postselect is None for op in tape.operations)
        if tape.num_wires + copies >= MIXES_ROWS_FROM and tape.batch_size:
            return False
    if qnode.diff_method is None or not qml.math.get_trainable_indices(values):
        return True
    # A tree traversal takes each branch's probability for a constant.
    host = Host.of(qnode)
    return host.backpropagates(tape) and host.mcm_method != "tree-traversal"
