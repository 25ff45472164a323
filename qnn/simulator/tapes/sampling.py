"""Measurements with shots, from assignments that the engine has drawn."""

from collections.abc import Hashable, Sequence
from copy import copy
from typing import Any

import numpy as np
import pennylane as qml
from pennylane import measurements as mp

from qnn import _bits
from qnn._internals import sample_dtype
from qnn.simulator.memory import TABLE_BYTES, require_bytes, require_memory
from qnn.simulator.tapes.gates import Unfit
from qnn.simulator.tapes.readout import Readout, observable_table
from qnn.simulator.tapes.run import Run

# For each shot: its uniform number, its index, and the temporaries of sorting or dividing those.
_SHOT_BYTES = 48
# A key of Python's, its count, and its place in the dictionary.
_OUTCOME_BYTES = 200


def in_z_basis(measurements: Sequence[Any], labels: Sequence[Hashable]) -> tuple[Any, list[Any]]:
    """The measurements with Z for each X and Y, and the gates that make those the same."""
    letters: dict[Hashable, set[str]] = {label: set() for label in labels}
    for process in measurements:
        sentence = None if process.obs is None else process.obs.pauli_rep
        plain = [dict.fromkeys(process.wires or labels, "Z")]
        for word in plain if sentence is None else sentence:
            for label, letter in word.items():
                letters[label].add(letter)
    if any(len(used) > 1 for used in letters.values()):
        raise Unfit("shots are taken of one wire in two bases")
    turned = [(label, min(used)) for label, used in letters.items() if used - {"Z"}]
    if not turned:
        return measurements, []
    gates = [g for w, letter in turned for g in getattr(qml, letter)(w).diagonalizing_gates()]
    return [_with_z(process) for process in measurements], gates


def _with_z(process: Any) -> Any:
    sentence = None if process.obs is None else process.obs.pauli_rep
    if sentence is None or all(letter == "Z" for word in sentence for letter in word.values()):
        return process
    if type(process) is mp.ProbabilityMP or getattr(process, "all_outcomes", False):
        raise Unfit("the outcomes of an observable with X or Y are listed")
    terms = {qml.pauli.PauliWord(dict.fromkeys(word, "Z")): w for word, w in sentence.items()}
    process = copy(process)
    process.obs = qml.pauli.PauliSentence(terms).operation(process.obs.wires)
    return process


def require_room(shots: int, n_wires: int, readouts: Sequence[Readout]) -> None:
    """Raise `TooLargeError` unless the shots, their bits and any samples of them fit."""
    kept = sum(1 if r.observable else len(r.wires) for r in readouts if r.kind is mp.SampleMP)
    bits = 0 if all(r.observable or r.kind is mp.CountsMP for r in readouts) else 3 * n_wires
    each = _SHOT_BYTES + bits + TABLE_BYTES * kept
    require_bytes(shots * each, f"Drawing {shots:,} shots", "Use fewer shots, or none.")


def _counts(bits: np.ndarray, times: np.ndarray, all_outcomes: bool) -> dict[str, Any]:
    width = bits.shape[1]
    seen, which = np.unique(_bits.to_strings(bits), return_inverse=True)
    counts = np.bincount(which, times).astype(np.int64)
    drawn = dict(zip(seen.tolist(), counts, strict=True))
    if not all_outcomes:
        return drawn
    require_memory((2**width,), _OUTCOME_BYTES, "Count fewer wires, or leave out all_outcomes.")
    return {f"{outcome:0{width}b}": np.int64(0) for outcome in range(2**width)} | drawn


def result(run: Run, readout: Readout, indices: np.ndarray) -> Any:
    """One measurement's result from drawn assignments."""
    kind, process = readout.kind, readout.process
    if not readout.observable:
        if kind is mp.CountsMP:
            distinct, times = np.unique(indices, return_counts=True)
            return _counts(run.bits(distinct, readout.wires), times, process.all_outcomes)
        samples = run.bits(indices, readout.wires)
        if kind is mp.SampleMP:
            return samples.astype(sample_dtype(process) or np.int64)
        require_memory((readout.size,), 2 * TABLE_BYTES, "Measure fewer wires, or use qml.counts.")
        outcomes = _bits.to_indices(samples)
        if readout.diagonal is None:
            return np.bincount(outcomes, minlength=readout.size) / len(indices)
        values = readout.diagonal[outcomes]
    else:
        # A table of its own, so that an eigenvalue is not rounded by a multiple.
        run.forget_table()
        table, _, constant = observable_table(run, readout.observable)
        last = run.layout.count - 1
        values = table[np.where(indices < len(table), indices, last - indices)] + constant
    if kind is mp.CountsMP:
        zeros = dict.fromkeys(process.eigvals() if process.all_outcomes else (), np.int64(0))
        return zeros | dict(zip(*np.unique(values, return_counts=True), strict=True))
    if kind is mp.SampleMP:
        return values.astype(sample_dtype(process) or float)
    return values.mean() if kind is mp.ExpectationMP else values.var()
