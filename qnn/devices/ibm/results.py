"""Turn the bits of each shot into PennyLane's results."""

import math
from typing import Any

import numpy as np
from pennylane.measurements import CountsMP, ExpectationMP, ProbabilityMP, SampleMP, VarianceMP
from pennylane.ops import Prod, SProd

from qnn import _bits
from qnn.devices.ibm import readout
from qnn.devices.ibm.program import Program

MEASUREMENTS = (CountsMP, ExpectationMP, ProbabilityMP, SampleMP, VarianceMP)
# An observable as a product: each factor's columns of a shot, and its eigenvalue at each outcome.
Factors = list[tuple[list[int], np.ndarray]]


def results(program: Program, bits: np.ndarray, inverses: np.ndarray | None = None) -> Any:
    """What the tape returns.

    Args:
        program: The tape, and the bits that each measurement reads.
        bits: Shape (rows, shots, bits), in the order drawn.
        inverses: Shape (bits, 2, 2), to undo readout errors with.
    """
    tape = program.tape
    bins = []
    for start, stop in tape.shots.bins():
        values = [
            _measure(mp, bits[:, start:stop, on], None if inverses is None else inverses[on])
            for mp, on in zip(tape.measurements, program.columns, strict=True)
        ]
        if tape.batch_size is None:
            values = [value[0] for value in values]
        bins.append(values[0] if len(values) == 1 else tuple(values))
    return tuple(bins) if tape.shots.has_partitioned_shots else bins[0]


def _measure(mp: Any, bits: np.ndarray, inverses: np.ndarray | None) -> Any:
    """One measurement's value for each row."""
    if isinstance(mp, ProbabilityMP):
        return _probabilities(bits, inverses)
    factors: Factors = []
    if mp.obs is not None:
        factors = _factors(mp.obs, mp.wires)
    elif mp._eigvals is not None or not (mp.mv is None or isinstance(mp.mv, list)):
        factors = [(list(range(bits.shape[-1])), np.asarray(mp.eigvals()))]
    if isinstance(mp, SampleMP):
        samples = _values(factors, bits) if factors else bits.astype(np.int64)
        return samples if mp._dtype is None else samples.astype(mp._dtype)
    if isinstance(mp, CountsMP):
        return [_counts(row, factors, inverses, mp.all_outcomes) for row in bits]
    mean = _mean(factors, bits, inverses)
    if isinstance(mp, ExpectationMP):
        return mean
    return _mean([(on, values**2) for on, values in factors], bits, inverses) - mean**2


def _factors(observable: Any, wires: Any) -> Factors:
    """Kept apart, since hardware takes products whose whole spectrum no computer could hold."""
    if isinstance(observable, SProd):
        return [([], np.array([observable.scalar])), *_factors(observable.base, wires)]
    if isinstance(observable, Prod) and not observable.has_overlapping_wires:
        return [factor for each in observable.operands for factor in _factors(each, wires)]
    return [(wires.indices(observable.wires), np.asarray(observable.eigvals()))]


def _values(factors: Factors, bits: np.ndarray) -> Any:
    return math.prod(values[_bits.to_indices(bits[..., on])] for on, values in factors)


def _mean(factors: Factors, bits: np.ndarray, inverses: np.ndarray | None) -> np.ndarray:
    if inverses is not None:
        # Correcting the eigenvalues by the transpose is the same as correcting the shares.
        factors = [
            (on, readout.on_each_bit(values[None], inverses[on].swapaxes(1, 2))[0])
            for on, values in factors
        ]
    return _values(factors, bits).mean(axis=1)


def _probabilities(bits: np.ndarray, inverses: np.ndarray | None) -> np.ndarray:
    rows, shots, width = bits.shape
    cells = _bits.to_indices(bits) + (np.arange(rows)[:, None] << width)
    shares = np.bincount(cells.ravel(), minlength=rows << width).reshape(rows, 1 << width) / shots
    if inverses is None:
        return shares
    return readout.nearest_distribution(readout.on_each_bit(shares, inverses))


def _counts(
    bits: np.ndarray, factors: Factors, inverses: np.ndarray | None, every: bool
) -> dict[Any, int]:
    shots, width = bits.shape
    strings, first, counts = np.unique(
        _bits.to_strings(bits), return_index=True, return_counts=True
    )
    if inverses is not None:
        shares = readout.correct_seen(bits[first], counts / shots, inverses)
        running = np.rint(shots * np.cumsum(readout.nearest_distribution(shares[None])))
        counts = np.diff(running, prepend=0).astype(np.int64)
    seen = {str(string): count for string, count in zip(strings, counts, strict=True) if count}
    if every:
        seen = {f"{index:0{width}b}": np.int64(0) for index in range(1 << width)} | seen
    if not factors:
        return seen
    by_value: dict[Any, int] = {}
    for value, count in zip(_values(factors, _bits.from_strings(seen)), seen.values(), strict=True):
        by_value[value] = by_value.get(value, 0) + count
    return by_value
