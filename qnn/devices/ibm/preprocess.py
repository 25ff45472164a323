"""The transforms that bring any tape to gates and measurements that the IBM device takes."""

from collections.abc import Sequence
from operator import attrgetter
from typing import Any

import pennylane as qml
from pennylane.devices import preprocess
from pennylane.measurements import ExpectationMP
from pennylane.ops import Conditional, Prod, SProd, Sum

from qnn.devices import DEFAULT_SHOTS
from qnn.devices.ibm import gates
from qnn.devices.ibm.results import MEASUREMENTS
from qnn.errors import TooLargeError
from qnn.simulator.evolutions import expand_evolutions
from qnn.simulator.shifts import measure_second_moments


def pipeline(name: str, wires: Any, n_qubits: int, mcm_method: str | None) -> qml.CompilePipeline:
    """`wires` are the labels that the user fixed, or None to take any."""
    if mcm_method not in (None, "device", "deferred"):
        raise ValueError(f"mcm_method must be 'device' or 'deferred' on IBM; got {mcm_method!r}.")
    steps = qml.CompilePipeline()
    steps.add_transform(_name_wires_and_shots, wires, name)
    steps.add_transform(measure_second_moments)
    steps.add_transform(expand_evolutions)
    steps.add_transform(
        preprocess.validate_measurements,
        sample_measurements=lambda mp: isinstance(mp, MEASUREMENTS),
        name=name,
    )
    if mcm_method == "deferred":
        steps.add_transform(qml.defer_measurements, allow_postselect=False)
    steps.add_transform(_separate_whole_sums)
    steps.add_transform(_split_bases)
    steps.add_transform(
        preprocess.validate_observables, attrgetter("has_diagonalizing_gates"), name=name
    )
    steps.add_transform(_rotate_onto_z)
    steps.add_transform(_expand_batched_matrices)
    steps.add_transform(
        preprocess.decompose,
        stopping_condition=gates.accepted,
        target_gates=gates.ACCEPTED,
        skip_initial_state_prep=False,
        name=name,
    )
    steps.add_transform(_check_width, n_qubits)
    return steps


@qml.transform
def _name_wires_and_shots(tape: qml.tape.QuantumScript, wires: Any, name: str) -> Any:
    if not tape.shots:
        tape = tape.copy(shots=DEFAULT_SHOTS)
    if wires is None:
        # As on default.qubit, a measurement with no wires means those in use.
        standard = set(tape.wires) == set(range(len(tape.wires)))
        wires = qml.wires.Wires(range(len(tape.wires))) if standard else tape.wires
    return preprocess.validate_device_wires(tape, wires, name=name)


@qml.transform
def _separate_whole_sums(tape: qml.tape.QuantumScript) -> Any:
    """Give each measurement that needs a sum's own eigenbasis a circuit of its own."""
    wholes = [i for i, mp in enumerate(tape.measurements) if _needs_whole_sum(mp)]
    if not wholes or len(tape.measurements) == 1:
        return (tape,), preprocess.null_postprocessing
    rest = [i for i in range(len(tape.measurements)) if i not in wholes]
    groups = [[i] for i in wholes] + ([rest] if rest else [])

    def in_order(results: Sequence[Any]) -> tuple[Any, ...]:
        found: dict[int, Any] = {}
        for group, result in zip(groups, results, strict=True):
            found.update(zip(group, result if len(group) > 1 else [result], strict=True))
        return tuple(found[i] for i in sorted(found))

    def join(results: Sequence[Any]) -> tuple[Any, ...]:
        if tape.shots.has_partitioned_shots:
            return tuple(map(in_order, zip(*results, strict=True)))
        return in_order(results)

    return [tape.copy(measurements=[tape.measurements[i] for i in g]) for g in groups], join


def _needs_whole_sum(mp: Any) -> bool:
    # Only a mean can be taken term by term.
    if isinstance(mp, ExpectationMP) or not isinstance(mp.obs, Sum | Prod | SProd):
        return False
    return isinstance(mp.obs, Sum) or isinstance(mp.obs.simplify(), Sum)


@qml.transform
def _split_bases(tape: qml.tape.QuantumScript) -> Any:
    alone = len(tape.measurements) == 1 and not isinstance(tape.measurements[0], ExpectationMP)
    if alone or all(mp.obs is None for mp in tape.measurements):
        return (tape,), preprocess.null_postprocessing
    return qml.transforms.split_non_commuting(tape)


@qml.transform
def _rotate_onto_z(tape: qml.tape.QuantumScript) -> Any:
    if any(mp.obs is not None for mp in tape.measurements):
        tape = tape.copy(operations=tape.operations + tape.diagonalizing_gates)
    return (tape,), preprocess.null_postprocessing


@qml.transform
def _expand_batched_matrices(tape: qml.tape.QuantumScript) -> Any:
    """Rows of angles are bound to one circuit, but each row's state or matrix needs its own."""
    if any(op.batch_size is not None and any(op.ndim_params) for op in tape.operations):
        return qml.transforms.broadcast_expand(tape)
    return (tape,), preprocess.null_postprocessing


@qml.transform
def _check_width(tape: qml.tape.QuantumScript, n_qubits: int) -> Any:
    if not tape.wires:
        raise ValueError("The circuit has no wires. Name some in its measurement.")
    if len(tape.wires) > n_qubits:
        raise TooLargeError(
            f"The circuit needs {len(tape.wires)} qubits, and the backend has {n_qubits}."
        )
    return (tape,), preprocess.null_postprocessing


class _Shiftable(Conditional):
    """Each branch is a trigonometric polynomial with the gate's own frequencies, or constant."""

    grad_method = "A"

    @property
    def parameter_frequencies(self) -> Any:
        # From PennyLane 0.46 most gates lack the attribute, and a function takes its place.
        own = attrgetter("parameter_frequencies")
        return getattr(qml.gradients, "parameter_frequencies", own)(self.base)


@qml.QueuingManager.stop_recording()
def shift_conditionals(tape: qml.tape.QuantumScript, argnum: Any = None) -> Any:
    """A `fallback_fn` that lets `param_shift` shift gates under a condition.

    PennyLane differentiates them by finite differences, which with shots give errors of about
    10⁵. Any other gate that has no shift rule raises.
    """
    ops = [
        _Shiftable(op.meas_val, op.base) if isinstance(op, Conditional) else op
        for op in tape.operations
    ]
    shiftable = tape.copy(operations=ops, trainable_params=tape.trainable_params)
    argnum = None if argnum is None else sorted(argnum)
    return qml.gradients.param_shift.tape_transform(shiftable, argnum=argnum, fallback_fn=None)
