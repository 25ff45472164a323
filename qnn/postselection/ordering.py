"""Where the deferral goes among a QNode's other transforms, and what tools that read it get.

A deferred circuit returns joint probabilities, which mean nothing to a tool that expects the
QNode's results. So the deferral comes last, and no tool is handed its tapes without their division.
"""

from typing import Any

import pennylane as qml
from pennylane.tape import QuantumScript
from pennylane.transforms.core import BoundTransform

from qnn.postselection import internals
from qnn.postselection.deferral import MEASURING, Invertible, without_adjoints
from qnn.postselection.host import Host
from qnn.postselection.joint import Batch, deferral_on, opened, postselects, unchanged

# These cannot read a measurement in mid-circuit, and change nothing but gates.
NEED_PLAIN_GATES = (
    qml.transforms.clifford_t_decomposition,
    qml.transforms.pattern_matching_optimization,
    qml.transforms.match_controlled_iX_gate,
    qml.transforms.match_relative_phase_toffoli,
)
# These compute with a circuit as if it were unitary, as do all of PennyLane's final transforms:
# gradients, metric tensors, spectra and matrices.
ASSUME_UNITARY = (
    *NEED_PLAIN_GATES,
    qml.cut_circuit,
    qml.cut_circuit_mc,
    qml.apply_controlled_Q,
    qml.quantum_monte_carlo,
)
FOLDING = (qml.noise.fold_global, qml.noise.mitigate_with_zne)


def is_step(step: BoundTransform, *transforms: Any) -> bool:
    return any(step.tape_transform is transform.tape_transform for transform in transforms)


def ending_with(deferral: BoundTransform, steps: list[BoundTransform]) -> qml.CompilePipeline:
    """A pipeline of the steps and then the deferral, or one that refuses to postselect."""
    before, after = [adapted for step in steps for adapted in _adapted(step)], [deferral]
    while before and is_step(before[-1], *NEED_PLAIN_GATES):
        after.insert(1, before.pop())
    for step in before:
        if step.is_final_transform or is_step(step, *ASSUME_UNITARY):
            name = step.tape_transform.__name__.strip("_")
            return qml.CompilePipeline([_refused(tool=name), deferral, *steps])
    return qml.CompilePipeline(before + after)


def _adapted(step: BoundTransform) -> list[BoundTransform]:
    """A step in a form that lets through the measurements that are still to be deferred."""
    if is_step(step, *FOLDING):
        return [BoundTransform(_wrap_measurements), step, BoundTransform(_unwrap_measurements)]
    # The next two come from a device's own pipeline.
    if is_step(step, qml.defer_measurements) and "allow_postselect" in step.kwargs:
        return [qml.defer_measurements(**step.kwargs | {"allow_postselect": True})]
    if is_step(step, qml.devices.preprocess.decompose) and not step.args:

        def accepted(op: qml.operation.Operator) -> bool:
            measures = isinstance(without_adjoints(op)[0], (*MEASURING, Invertible))
            return measures or step.kwargs["stopping_condition"](op)

        return [qml.devices.preprocess.decompose(**step.kwargs | {"stopping_condition": accepted})]
    return [step]


@qml.transform
@qml.QueuingManager.stop_recording()
def _wrap_measurements(tape: QuantumScript) -> Batch:
    if not postselects(tape):
        return unchanged(tape)
    operations = opened(tape.operations)
    wrapped = [Invertible(op.wires, op) if isinstance(op, MEASURING) else op for op in operations]
    return unchanged(tape.copy(operations=wrapped))


@qml.transform
@qml.QueuingManager.stop_recording()
def _unwrap_measurements(tape: QuantumScript) -> Batch:
    """Leave only the inverses wrapped, so that a noise model can tell the measurements."""
    operations = [op.measurement if isinstance(op, Invertible) else op for op in tape.operations]
    return unchanged(tape.copy(operations=operations))


@qml.transform
def _refused(tape: QuantumScript, tool: str) -> Batch:
    if postselects(tape):
        raise ValueError(
            f"{tool} assumes a circuit with no postselection, so it cannot be combined with "
            "defer_postselection. For derivatives, set the QNode's diff_method, and use qml.grad, "
            "qml.jacobian, torch or jax. For a metric, use qml.gradients.classical_fisher, which "
            "QNGOptimizer takes as metric_tensor_fn. For anything else, apply it to the deferred "
            "circuits, from qml.workflow.construct_batch(qnode, level='gradient')."
        )
    return unchanged(tape)


@qml.transform
@qml.QueuingManager.stop_recording()
def undivided(tape: QuantumScript, host: Host, defer: bool) -> Batch:
    """The tape for tools that take it from a QNode and leave its postprocessing behind."""
    if not postselects(tape):
        return unchanged(tape)
    operations, measurements, flags = tape.operations, tape.measurements, []
    if defer:
        deferral = deferral_on(host, tape)
        operations, measurements = deferral.operations, deferral.measurements
        flags = list(deferral.flags)
    known = deferral.known if defer else {}
    marked = [
        PostselectedMP(each.obs, [wire for wire in each.wires if wire not in known] + flags)
        for each in measurements
    ]
    new = QuantumScript(operations, marked, shots=tape.shots)
    new.trainable_params = qml.math.get_trainable_indices(new.get_parameters(trainable_only=False))
    return unchanged(new)


class PostselectedMP(internals.NamedMeasurement):
    """A measurement to look at and not to run, since its result would still need dividing."""

    def __init__(self, obs: qml.operation.Operator | None, wires: list[Any]) -> None:
        super().__init__(obs=obs)
        self._read = qml.wires.Wires(wires)

    @property
    def wires(self) -> qml.wires.Wires:
        return self._read

    def _refuse(self, *_: Any, **__: Any) -> Any:
        raise ValueError(
            "This tape was taken from a QNode under defer_postselection, and would run without "
            "its division. qml.workflow.construct_batch(qnode, level='gradient') gives the tapes "
            "and the function that divides. In place of QNSPSAOptimizer, use SPSAOptimizer."
        )

    process_state = process_density_matrix = process_samples = process_counts = _refuse
