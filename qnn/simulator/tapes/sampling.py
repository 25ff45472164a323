"""Measurements with shots, from assignments that the engine has drawn."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from pennylane import measurements as mp

from qnn import _bits
from qnn._internals import sample_dtype
from qnn.simulator import tallies
from qnn.simulator.bases import Basis, with_z
from qnn.simulator.memory import TABLE_BYTES, require_bytes
from qnn.simulator.tapes.gates import Unfit
from qnn.simulator.tapes.readout import Readout, observable_table
from qnn.simulator.tapes.run import Run

# For each shot: its uniform number, its index, and the temporaries of sorting or dividing those.
_SHOT_BYTES = 48


def in_z_basis(measurements: Sequence[Any], labels: Sequence[Hashable]) -> tuple[Any, list[Any]]:
    """The measurements with Z for each X and Y, and the gates that make those the same."""
    bases: list[Basis] = []
    for process in measurements:
        sentence = None if process.obs is None else process.obs.pauli_rep
        for word in [dict.fromkeys(process.wires or labels, "Z")] if sentence is None else sentence:
            Basis.for_word(word, bases)
            if len(bases) > 1:
                raise Unfit("shots are taken of one wire in two bases")
    gates = [gate for basis in bases for gate in basis.gates]
    if not gates:
        return measurements, []
    return [_rotated(process) for process in measurements], gates


def _rotated(process: Any) -> Any:
    sentence = None if process.obs is None else process.obs.pauli_rep
    if sentence is None or all(letter == "Z" for word in sentence for letter in word.values()):
        return process
    if type(process) is mp.ProbabilityMP or getattr(process, "all_outcomes", False):
        raise Unfit("the outcomes of an observable with X or Y are listed")
    return with_z(process, sentence)


def require_room(shots: int, n_wires: int, readouts: Sequence[Readout]) -> None:
    """Raise `TooLargeError` unless the shots, their bits and any samples of them fit."""
    kept = sum(1 if r.observable else len(r.wires) for r in readouts if r.kind is mp.SampleMP)
    bits = 0 if all(r.observable or r.kind is mp.CountsMP for r in readouts) else 3 * n_wires
    each = _SHOT_BYTES + bits + TABLE_BYTES * kept
    require_bytes(shots * each, f"Drawing {shots:,} shots", "Use fewer shots, or none.")


def result(run: Run, readout: Readout, indices: np.ndarray) -> Any:
    """One measurement's result from drawn assignments."""
    kind, process = readout.kind, readout.process
    if not readout.observable:
        if kind is mp.CountsMP:
            distinct, times = np.unique(indices, return_counts=True)
            bits = run.bits(distinct, readout.wires)
            return tallies.count_bits(bits, times, process.all_outcomes)
        samples = run.bits(indices, readout.wires)
        if kind is mp.SampleMP:
            return samples.astype(sample_dtype(process) or np.int64)
        if readout.diagonal is None:
            return tallies.frequencies(samples)
        values = readout.diagonal[_bits.to_indices(samples)]
    else:
        # A multiple would round the eigenvalues.
        table, _, constant = observable_table(run, readout.observable, exactly=True)
        last = run.layout.count - 1
        values = table[np.where(indices < len(table), indices, last - indices)] + constant
    if kind is mp.CountsMP:
        return tallies.count_values(values, None, process.eigvals() if process.all_outcomes else ())
    if kind is mp.SampleMP:
        return values.astype(sample_dtype(process) or float)
    return values.mean() if kind is mp.ExpectationMP else values.var()
