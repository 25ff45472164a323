"""From a postselected tape to circuits with no postselection, and from their results to its own."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from operator import itemgetter
from typing import Any

import pennylane as qml
from autograd.tracer import isbox
from pennylane.measurements import MeasurementProcess, StateMeasurement, StateMP
from pennylane.ops import Conditional, ControlledOp
from pennylane.tape import QuantumScript

from qnn._arrays import is_traced
from qnn.devices.measured import differentiable_once
from qnn.errors import NoSurvivorsError
from qnn.postselection import readers
from qnn.postselection.deferral import (
    Deferral,
    all_wires,
    with_wires,
)
from qnn.postselection.detection import exposing_measurements, postselects
from qnn.postselection.host import Host
from qnn.postselection.readers import OF_STATES, SAMPLED, Reader
from qnn.postselection.settings import Setting, place, terms
from qnn.simulator.memory import circuit_bytes, require_bytes
from qnn.simulator.repairs import repaired

# What a transform returns: tapes, and the function that turns their results into one.
Batch = tuple[Sequence[QuantumScript], Callable[[Sequence[Any]], Any]]


def unchanged(tape: QuantumScript) -> Batch:
    return [tape], itemgetter(0)


@qml.QueuingManager.stop_recording()
def joint_circuits(tape: QuantumScript, host: Host) -> Batch:
    """The circuits that measure each result of `tape` jointly with its success."""
    deferral = deferral_on(host, tape)
    backprop = host.backpropagates(QuantumScript([], [qml.probs()], shots=tape.shots))
    traced = list(filter(is_traced, tape.get_parameters(trainable_only=False)))
    _require_room(tape, deferral, host, backprop and bool(traced))
    if traced:
        _refuse_differences_of_states(tape, host)
    ask = _safe_probabilities(traced, host, backprop)

    # Under autograd, PennyLane cannot shift a circuit twice if its results differ in shape.
    alone = host.max_diff > 1 and not backprop and any(map(isbox, traced))
    settings: list[Setting] = []
    # For each measurement, the weight of each of its terms and where that term is read.
    sums = [
        [(weight, place(part, settings, alone)) for weight, part in terms(measurement)]
        for measurement in deferral.measurements
    ]
    tapes, all_readers, operations = [], [], deferral.operations
    for setting in settings:
        all_readers.append([_reader(part, deferral, host, ask) for part in setting.parts])
        joints = [reader.joint for reader in all_readers[-1]]
        new = QuantumScript([*operations, *setting.gates], joints, shots=tape.shots)
        parameters = new.get_parameters(trainable_only=False)
        new.trainable_params = qml.math.get_trainable_indices(parameters)
        tapes.append(new)
        # One circuit is enough to record each snapshot.
        operations = [op for op in operations if not isinstance(op, qml.Snapshot)]

    circuits, restore = _split_into_rows(tapes, host, backprop)
    combine = partial(_combine, sums, all_readers)
    if tape.shots.has_partitioned_shots:
        return circuits, lambda results: _for_each_entry(combine, tape.shots, restore(results))
    return circuits, lambda results: combine(restore(results), tape.shots.total_shots)


def _split_into_rows(tapes: list[QuantumScript], host: Host, backprop: bool) -> Batch:
    """The circuits, with a circuit for each row of a batch that PennyLane would fail on."""
    batched = [op for op in tapes[0].operations if op.batch_size] if tapes[0].batch_size else []
    # PennyLane shifts no parameter that holds a batch, as a bias with features in it does.
    shifted = host.diff_method and not backprop
    unshiftable = shifted and any(is_traced(value) for op in batched for value in op.data)
    # A condition becomes one more control, and default.mixed takes no batch under two.
    controlled = host.mixed and any(type(op) in (Conditional, ControlledOp) for op in batched)
    steps = qml.CompilePipeline()
    if unshiftable or controlled:
        steps.append(qml.transforms.broadcast_expand)
    if backprop:
        # The fresh wires can take a circuit to the width where backprop mixes the rows.
        steps.append(repaired)
    return steps(tuple(tapes))


def deferral_on(host: Host, tape: QuantumScript, unitary: bool = False) -> Deferral:
    """The deferral of `tape` that suits the device. If `unitary`, no measurement stays in it."""
    for measurement in tape.measurements:
        if not isinstance(measurement, SAMPLED + readers.AVERAGED + OF_STATES):
            raise ValueError(
                "defer_postselection gives expval, var, probs, counts, sample, state, "
                "density_matrix, purity, vn_entropy and mutual_info. Return one of those in "
                f"place of {type(measurement).__name__}."
            )
    operations = list(exposing_measurements(tape.operations))
    # PennyLane would take finite differences of a conditional gate, even with shots, and it
    # cannot backpropagate any gate through a tree traversal.
    traverses = host.mcm_method == "tree-traversal" and host.backpropagates(tape)
    gates = (op for op in operations if traverses or isinstance(op, Conditional))
    trainable = any(qml.math.requires_grad(value) for op in gates for value in op.data)
    # A device that takes the wires itself does not say how many it lacks, nor where they are in
    # its state.
    of_states = any(isinstance(each, OF_STATES) for each in tape.measurements)
    left_to_device = host.measures_in_place(tape) or (host.wires is None and not of_states)
    whole = QuantumScript(operations, tape.measurements, shots=tape.shots)
    dynamic = host.hardware or (left_to_device and not trainable)
    return Deferral(
        _with_true_snapshots(whole, host), host.wires, dynamic and not unitary, host.reserved
    )


def _require_room(tape: QuantumScript, deferral: Deferral, host: Host, keeps_states: bool) -> None:
    n_bytes = circuit_bytes(
        getattr(host.device, "name", ""),
        deferral.n_wires,
        tape.batch_size or 1,
        sampled=bool(tape.shots),
        backprop_gates=len(deferral.operations) if keeps_states else 0,
    )
    remedy = "Use diff_method='parameter-shift', or fewer" if keeps_states else "Use fewer"
    require_bytes(
        n_bytes,
        f"With postselection deferred, the circuit has {deferral.n_wires} wires, and",
        f"{remedy} wires and measurements.",
    )


def _refuse_differences_of_states(tape: QuantumScript, host: Host) -> None:
    """PennyLane refuses to shift a state, but takes its differences and drops their phases."""
    methods = "finite-diff", "spsa", qml.gradients.finite_diff, qml.gradients.spsa_grad
    if host.diff_method in methods and any(
        isinstance(each, OF_STATES) for each in tape.measurements
    ):
        raise ValueError(
            "To differentiate a postselected state, density matrix or entropy, use "
            "diff_method='backprop' on default.qubit or default.mixed."
        )


def _safe_probabilities(traced: list[Any], host: Host, backprop: bool) -> readers.ProbabilitiesOf:
    """How to ask for probabilities, so that the QNode's gradient method is right or refuses."""
    if backprop or not host.diff_method or host.max_diff > 1:
        return partial(readers.probabilities_of, mixed=backprop and host.mixed)
    # A second derivative would see the division alone, and take the circuit's for zero.
    once = partial(differentiable_once, sources=[sum(value.sum() for value in traced)])
    return lambda wires: (qml.probs(wires=wires), once)


def _reader(
    part: MeasurementProcess, deferral: Deferral, host: Host, ask: readers.ProbabilitiesOf
) -> Reader:
    if isinstance(part, SAMPLED):
        if host.fills_shots:
            raise ValueError(
                "defer_postselection drops the shots that fail, as hardware does, so sample and "
                "counts cannot have postselect_mode='fill-shots'. Leave it out, and add shots."
            )
        return readers.SampleReader(part, deferral)
    if type(part) is StateMP and not (deferral.is_pure or host.mixed):
        raise ValueError(
            "A measurement that is not postselected leaves a mixed state, which qml.state cannot "
            "hold. Use qml.density_matrix."
        )
    if isinstance(part, OF_STATES):
        # Lightning simulates its idle wires too.
        return readers.StateReader(part, deferral, () if host.mixed else host.wires or ())
    return readers.RatioReader(part, deferral, ask)


def _combine(
    sums: list[list[Any]], all_readers: list[list[Reader]], results: Any, shots: int | None
) -> Any:
    """Each measurement's result, as the weighted sum of its parts."""

    def term(weight: Any, where: tuple[int, int]) -> Any:
        circuit, position = where
        result = results[circuit][position] if len(all_readers[circuit]) > 1 else results[circuit]
        value = all_readers[circuit][position](result, shots)
        return value if weight is None else value * qml.math.real(weight)

    values = []
    for parts in sums:
        first, *others = (term(*each) for each in parts)
        values.append(sum(others, first))
    return values[0] if len(values) == 1 else tuple(values)


def _for_each_entry(combine: Callable[..., Any], shot_vector: Any, results: Any) -> tuple:
    values = []
    for index, shots in enumerate(shot_vector):
        try:
            values.append(combine([result[index] for result in results], shots))
        except NoSurvivorsError as error:
            raise NoSurvivorsError(
                f"Entry {index} of the shot vector failed, and each entry needs survivors of its "
                f"own. {error}"
            ) from None
    return tuple(values)


def _with_true_snapshots(tape: QuantumScript, host: Host) -> QuantumScript:
    """Give each snapshot the postselected result of the circuit before it.

    The device would record the state as it is, with the failed branches in it.
    """
    if not any(isinstance(op, qml.Snapshot) for op in tape.operations):
        return tape
    operations, gates = [], []
    for op in tape.operations:
        if not isinstance(op, qml.Snapshot):
            operations.append(op)
            gates.append(op)
            continue
        measurement = with_wires(op.hyperparameters["measurement"], all_wires(tape, host.wires))
        shots = op.hyperparameters["shots"]
        before = QuantumScript(gates, [measurement], tape.shots if shots == "workflow" else shots)
        operations.append(qml.Snapshot(op.tag, _OwnCircuit(before, host), shots=None))
    # A wire that only a snapshot names still counts among "all wires".
    measurements = [with_wires(each, all_wires(tape, host.wires)) for each in tape.measurements]
    return QuantumScript(operations, measurements, shots=tape.shots)


class _OwnCircuit(StateMeasurement):
    """A snapshot's measurement that runs a circuit of its own, if the snapshot is recorded."""

    def __init__(self, tape: QuantumScript, host: Host) -> None:
        super().__init__()
        self._result = cache(partial(_run, tape, host))

    def process_state(self, *_: Any, **__: Any) -> Any:
        return self._result()

    process_density_matrix = process_state


def _run(tape: QuantumScript, host: Host) -> Any:
    noisy = any(isinstance(op, qml.operation.Channel) for op in tape.operations)
    device = host.device or qml.device("default.mixed" if noisy else "default.qubit")
    traced = any(map(is_traced, tape.get_parameters(trainable_only=False)))
    method = "best" if traced else None
    host = Host(device, method)
    tapes, finish = joint_circuits(tape, host) if postselects(tape) else unchanged(tape)
    return finish(qml.execute(tapes, device, diff_method=method))
