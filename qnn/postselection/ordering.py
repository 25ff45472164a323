"""Where the deferral goes among a QNode's other transforms, and what tools that read it get.

A deferred circuit returns joint probabilities, which mean nothing to a tool that expects the
QNode's results. So the deferral comes last, and no tool is handed its tapes without their division.
"""

from typing import Any

import pennylane as qml
from pennylane.tape import QuantumScript
from pennylane.transforms.core import BoundTransform

from qnn import _internals
from qnn.postselection.callers import refuse_tape_readers
from qnn.postselection.detection import is_measurement, postselects
from qnn.postselection.host import Host
from qnn.postselection.joint import Batch, deferral_on, unchanged

# These rewrite gates, and can neither read nor invert a measurement in mid-circuit.
NEED_UNITARY = (
    qml.noise.fold_global,
    qml.noise.mitigate_with_zne,
    qml.transforms.clifford_t_decomposition,
    qml.transforms.pattern_matching_optimization,
    qml.transforms.match_controlled_iX_gate,
    qml.transforms.match_relative_phase_toffoli,
)
# These compute with a circuit as if it were unitary, as do all of PennyLane's final transforms:
# gradients, metric tensors, spectra and matrices.
ASSUME_UNITARY = (
    qml.cut_circuit,
    qml.cut_circuit_mc,
    qml.apply_controlled_Q,
    qml.quantum_monte_carlo,
)


def is_step(step: BoundTransform, *transforms: Any) -> bool:
    return any(step.tape_transform is transform.tape_transform for transform in transforms)


def ending_with(deferral: BoundTransform, steps: list[BoundTransform]) -> qml.CompilePipeline:
    """A pipeline of the steps and then the deferral, or one that refuses to postselect."""
    for step in steps:
        if step.is_final_transform or is_step(step, *ASSUME_UNITARY):
            name = step.tape_transform.__name__.strip("_")
            return qml.CompilePipeline([_refused(tool=name), deferral, *steps])
    host = deferral.kwargs["host"]
    return qml.CompilePipeline([*(_adapted(step, host) for step in steps), deferral])


def _adapted(step: BoundTransform, host: Host) -> BoundTransform:
    """A step in a form that lets through the measurements that are still to be deferred."""
    if is_step(step, *NEED_UNITARY):
        return _on_deferred_gates(step=step, host=host)
    # The next two come from a device's own pipeline.
    if is_step(step, qml.defer_measurements) and "allow_postselect" in step.kwargs:
        return qml.defer_measurements(**step.kwargs | {"allow_postselect": True})
    if is_step(step, qml.devices.preprocess.decompose) and not step.args:

        def accepted(op: qml.operation.Operator) -> bool:
            return is_measurement(op) or step.kwargs["stopping_condition"](op)

        return qml.devices.preprocess.decompose(**step.kwargs | {"stopping_condition": accepted})
    return step


@qml.transform
@qml.QueuingManager.stop_recording()
def _on_deferred_gates(tape: QuantumScript, step: BoundTransform, host: Host) -> Batch:
    """Apply `step` to the unitary part of the deferred circuit, and postselect at the end."""
    if not postselects(tape):
        return step(tape)
    # A snapshot has no one place in a circuit that is folded.
    gates = [op for op in tape.operations if not isinstance(op, qml.Snapshot)]
    deferral = deferral_on(host, tape.copy(operations=gates), unitary=True)
    tapes, finish = step(QuantumScript(deferral.operations, deferral.measurements, tape.shots))
    flags = [
        qml.measure(wire, postselect=bit).measurements[0] for wire, bit in deferral.flags.items()
    ]
    return [each.copy(operations=each.operations + flags) for each in tapes], finish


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
    refuse_tape_readers()
    operations = tape.operations
    marked = [PostselectedMP(each.obs, each.wires) for each in tape.measurements]
    if defer:
        deferral = deferral_on(host, tape)
        operations, marked = deferral.operations, []
        for each in deferral.measurements:
            unknown = [wire for wire in each.wires if deferral.known_bit(wire) is None]
            marked.append(PostselectedMP(each.obs, [*unknown, *deferral.flags]))
    new = QuantumScript(operations, marked, shots=tape.shots)
    new.trainable_params = qml.math.get_trainable_indices(new.get_parameters(trainable_only=False))
    return unchanged(new)


class PostselectedMP(
    _internals.NamedPostselected,
    qml.measurements.SampleMeasurement,
    qml.measurements.StateMeasurement,
):
    """A measurement to look at and not to run, since its result would still need dividing."""

    def __init__(self, obs: qml.operation.Operator | None, wires: Any) -> None:
        super().__init__(obs=obs)
        self._read = qml.wires.Wires(wires)

    @property
    def wires(self) -> qml.wires.Wires:
        return self._read

    def map_wires(self, wire_map: dict[Any, Any]) -> PostselectedMP:
        obs = None if self.obs is None else self.obs.map_wires(wire_map)
        return PostselectedMP(obs, [wire_map.get(wire, wire) for wire in self.wires])

    def _refuse(self, *_: Any, **__: Any) -> Any:
        raise ValueError(
            "This tape was taken from a QNode under defer_postselection, and would run without "
            "its division. qml.workflow.construct_batch(qnode, level='gradient') gives the tapes "
            "and the function that divides."
        )

    process_state = process_density_matrix = process_samples = process_counts = _refuse
