"""The transforms that bring any tape to gates and measurements that the IBM device takes."""

from collections import defaultdict
from collections.abc import Sequence
from operator import attrgetter
from typing import Any

import pennylane as qml
from pennylane.devices import preprocess
from pennylane.measurements import ExpectationMP, ProbabilityMP
from pennylane.ops import Conditional

from qnn.devices import DEFAULT_SHOTS
from qnn.devices.ibm import gates
from qnn.devices.ibm.results import MEASUREMENTS
from qnn.errors import TooLargeError
from qnn.simulator.bases import Basis, shared_letters, with_z
from qnn.simulator.evolutions import expand_evolutions
from qnn.simulator.measurements import (
    Replacement,
    Rule,
    as_result,
    is_mean_of_terms,
    replaced,
    term_by_term,
    with_constant_observable,
)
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
    steps.add_transform(_replace_measurements, with_constant_observable)
    steps.add_transform(_replace_measurements, _split_other_sum)
    steps.add_transform(preprocess.validate_observables, _has_a_basis, name=name)
    steps.add_transform(_one_circuit_a_basis)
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
    if any(op.name == "Allocate" for op in tape.operations):
        # Without resets, which some machines lack and which cost fakes a trajectory a shot.
        [tape], _ = preprocess.device_resolve_dynamic_wires(tape, wires, allow_resets=False)
    if wires is None:
        # As on default.qubit, a measurement with no wires means those in use.
        standard = set(tape.wires) == set(range(len(tape.wires)))
        wires = qml.wires.Wires(range(len(tape.wires))) if standard else tape.wires
    return preprocess.validate_device_wires(tape, wires, name=name)


@qml.transform
def _replace_measurements(tape: qml.tape.QuantumScript, rule: Rule) -> Any:
    changed, finish = replaced(tape, rule)
    return (changed,), finish


def _split_other_sum(mp: Any) -> Replacement | None:
    """Take a mean term by term, unless it is of Pauli words, which go basis by basis."""
    return term_by_term(mp) if is_mean_of_terms(mp) and mp.obs.pauli_rep is None else None


def _has_a_basis(observable: Any) -> bool:
    return observable.pauli_rep is not None or observable.has_diagonalizing_gates


@qml.transform
def _one_circuit_a_basis(tape: qml.tape.QuantumScript) -> Any:
    """Give each basis a circuit that ends in its rotations, where Pauli words become Z words.

    `split_non_commuting` and `tape.diagonalizing_gates` do not serve. They go wrong on terms
    grouped as "commuting" and on products that repeat a wire, and they give a sum of Z words
    a dense unitary.
    """
    if all(mp.obs is None for mp in tape.measurements):
        return (tape,), preprocess.null_postprocessing
    bases: list[Basis] = []
    means = (mp for mp in tape.measurements if isinstance(mp, ExpectationMP))
    # The longest words first, which needs fewer bases.
    for word in sorted((word for mp in means for word in _words(mp)), key=len, reverse=True):
        Basis.for_word(word, bases)
    parts: dict[Basis, list[Any]] = defaultdict(list)

    def rule(mp: Any) -> Replacement:
        own = _parts_by_basis(mp, bases)
        for basis, part in own.items():
            parts[basis].append(part)
        return list(own.values()), lambda first, *rest: sum(rest, first)

    whole, finish = replaced(tape, rule)

    def merged(results: Sequence[Any]) -> Any:
        found: dict[int, Any] = {}
        for own, result in zip(parts.values(), results, strict=True):
            found.update(zip(map(id, own), result if len(own) > 1 else [result], strict=True))
        return as_result([found[id(part)] for part in whole.measurements])

    def postprocess(results: Sequence[Any]) -> Any:
        if tape.shots.has_partitioned_shots:
            return finish([tuple(map(merged, zip(*results, strict=True)))])
        return finish([merged(results)])

    with qml.QueuingManager.stop_recording():
        rotated = {basis: tape.operations + basis.gates for basis in parts}
    return [tape.copy(operations=rotated[b], measurements=parts[b]) for b in parts], postprocess


def _words(mp: Any) -> Any:
    """The weight of each Pauli word in the observable; empty if it is no sum of such."""
    return {} if mp.obs is None else mp.obs.pauli_rep or {}


def _parts_by_basis(mp: Any, bases: list[Basis]) -> dict[Basis, Any]:
    """The measurements whose results add up to that of `mp`, and the basis of each."""
    words = _words(mp)
    if mp.mv is not None:
        return {Basis.for_word({}, bases): mp}
    if words and isinstance(mp, ExpectationMP):
        sums: dict[Basis, dict[Any, Any]] = defaultdict(dict)
        for word, weight in words.items():
            sums[Basis.for_word(word, bases)][word] = weight
        # `with_z` copies its measurement, and copying the whole sum for each basis is slow.
        blank = ExpectationMP(obs=qml.Identity(mp.wires[:1]))
        return {basis: with_z(blank, own) for basis, own in sums.items()}
    # Probabilities come in the order of PennyLane's own eigenvalues.
    if (
        words
        and not isinstance(mp, ProbabilityMP)
        and (letters := shared_letters(words)) is not None
    ):
        return {Basis.for_word(letters, bases): with_z(mp, words)}
    return {Basis.for_measurement(mp, bases): mp}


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


# `qml.defer_measurements` knows a conditional gate by the name of its class.
_Shiftable.__name__ = "Conditional"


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
