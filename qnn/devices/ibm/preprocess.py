"""The transforms that bring any tape to gates and measurements that the IBM device takes."""

from operator import attrgetter
from typing import Any

import pennylane as qml
from pennylane.devices import preprocess
from pennylane.measurements import ExpectationMP

from qnn.devices import DEFAULT_SHOTS
from qnn.devices.ibm import gates
from qnn.devices.ibm.results import MEASUREMENTS
from qnn.errors import TooLargeError


def pipeline(name: str, wires: Any, n_qubits: int, mcm_method: str | None) -> qml.CompilePipeline:
    """`wires` are the labels that the user fixed, or None to take any."""
    if mcm_method not in (None, "device", "deferred"):
        raise ValueError(f"mcm_method must be 'device' or 'deferred' on IBM; got {mcm_method!r}.")
    steps = qml.CompilePipeline()
    steps.add_transform(_name_wires_and_shots, wires, name)
    steps.add_transform(
        preprocess.validate_measurements,
        sample_measurements=lambda mp: isinstance(mp, MEASUREMENTS),
        name=name,
    )
    if mcm_method == "deferred":
        steps.add_transform(qml.defer_measurements, allow_postselect=False)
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
def _split_bases(tape: qml.tape.QuantumScript) -> Any:
    # Only a mean can be taken term by term; anything else of a sum needs the sum's own basis.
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
