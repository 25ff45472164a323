"""Turn the bits of each shot into PennyLane's results, undoing readout errors if asked.

Readout errors are taken to be independent between qubits. Each qubit's 2 × 2 confusion matrix
A[read, prepared] is measured in the job that needs it, and the corrected distribution is
(⊗ A⁻¹)·p (Bravyi et al., arXiv 2006.14044).
"""

import math
from typing import Any

import numpy as np
from pennylane.measurements import CountsMP, ExpectationMP, ProbabilityMP, SampleMP, VarianceMP
from pennylane.ops import Prod, SProd

from qnn import _bits
from qnn.devices.ibm.circuits import FlatTape
from qnn.simulator import tallies

MEASUREMENTS = (CountsMP, ExpectationMP, ProbabilityMP, SampleMP, VarianceMP)
# An observable as a product: each factor's columns of a shot, and its eigenvalue at each outcome.
Factors = list[tuple[list[int], np.ndarray]]
_LEAST_DETERMINANT = 0.1
# Pairs of outcomes that `correct_seen` weighs at once.
_CHUNK = 1 << 20


def of_tape(flat: FlatTape, bits: np.ndarray, inverses: np.ndarray | None = None) -> Any:
    """What the tape returns.

    Args:
        flat: The tape, and the bits that each measurement reads.
        bits: Shape (rows, shots, bits), in the order drawn.
        inverses: Shape (rows, bits, 2, 2): A⁻¹ of the qubit behind each bit.
    """
    tape = flat.tape
    bins = []
    for start, stop in tape.shots.bins():
        values = [
            _measure(mp, bits[:, start:stop, on], None if inverses is None else inverses[:, on])
            for mp, on in zip(tape.measurements, flat.columns, strict=True)
        ]
        if tape.batch_size is None:
            values = [value[0] for value in values]
        bins.append(values[0] if len(values) == 1 else tuple(values))
    return tuple(bins) if tape.shots.has_partitioned_shots else bins[0]


def of_no_rows(flat: FlatTape) -> Any:
    """What a tape that is broadcast over no rows returns."""
    return of_tape(flat, np.empty((0, flat.shots, flat.shape.n_bits), dtype=np.uint8))


def _measure(mp: Any, bits: np.ndarray, inverses: np.ndarray | None) -> Any:
    """One measurement's value for each row."""
    if isinstance(mp, ProbabilityMP):
        return _probabilities(bits, inverses)
    factors: Factors = []
    if mp.obs is not None:
        factors = _factors(mp.obs, mp.wires)
    elif mp.eigvals() is not None:
        factors = [(list(range(bits.shape[-1])), np.asarray(mp.eigvals()))]
    if isinstance(mp, SampleMP):
        if factors and mp.obs is None and mp.numeric_type is int:
            # PennyLane calls these integers, though they need not be.
            return _values(factors, bits)
        return (_values(factors, bits) if factors else bits).astype(mp.numeric_type)
    if isinstance(mp, CountsMP):
        rows = zip(bits, [None] * len(bits) if inverses is None else inverses, strict=True)
        return [_counts(row, factors, own, mp.all_outcomes) for row, own in rows]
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
    if inverses is None:
        return _values(factors, bits).mean(axis=1)
    product = np.ones(bits.shape[:2])
    for on, values in factors:
        # Correcting the eigenvalues by the transpose is the same as correcting the shares.
        corrected = on_each_bit(np.tile(values, (len(bits), 1)), inverses[:, on].swapaxes(2, 3))
        product = product * np.take_along_axis(corrected, _bits.to_indices(bits[..., on]), axis=1)
    return product.mean(axis=1)


def _probabilities(bits: np.ndarray, inverses: np.ndarray | None) -> np.ndarray:
    shares = tallies.frequencies(bits)
    if inverses is None:
        return shares
    return nearest_distribution(on_each_bit(shares, inverses))


def _counts(
    bits: np.ndarray, factors: Factors, inverses: np.ndarray | None, all_outcomes: bool
) -> dict[Any, int]:
    seen, times = _bits.from_counts(tallies.count_bits(bits))
    if inverses is not None:
        shares = correct_seen(seen, times / len(bits), inverses)
        # Rounding the running total keeps the number of shots.
        running = np.rint(len(bits) * np.cumsum(nearest_distribution(shares[None])))
        times = np.diff(running, prepend=0)
    if not factors:
        return tallies.count_bits(seen, times, all_outcomes)
    listed = _spectrum(factors) if all_outcomes else ()
    return tallies.count_values(_values(factors, seen), times, listed)


def _spectrum(factors: Factors) -> np.ndarray:
    """Each distinct value of the product."""
    values = np.ones(1, dtype=int)
    for _, own in factors:
        values = np.unique(np.outer(values, own))
    return values


def inverse_confusions(zeros: np.ndarray, ones: np.ndarray) -> np.ndarray:
    """A⁻¹ of each qubit, from the bits (shots, qubits) read after preparing 0s, and 1s."""
    reads_one = np.stack([zeros.mean(axis=0), ones.mean(axis=0)], axis=-1)
    confusions = np.stack([1 - reads_one, reads_one], axis=1)
    # Inverting a qubit that reads almost at random would only magnify its shot noise.
    confusions[np.abs(np.linalg.det(confusions)) < _LEAST_DETERMINANT] = np.eye(2)
    return np.linalg.inv(confusions)


def on_each_bit(shares: np.ndarray, matrices: np.ndarray) -> np.ndarray:
    """Multiply each row of all 2ⁿ outcomes by the Kronecker product of its n 2 × 2 `matrices`."""
    rows, size = shares.shape
    product = shares
    for bit in range(matrices.shape[1]):
        product = matrices[:, bit, None] @ product.reshape(rows, 2**bit, 2, size // 2 ** (bit + 1))
    return product.reshape(rows, size)


def correct_seen(outcomes: np.ndarray, shares: np.ndarray, inverses: np.ndarray) -> np.ndarray:
    """The corrected shares of the `outcomes` seen alone, so that no width is too large."""
    corrected = []
    for part in np.array_split(outcomes, 1 + len(outcomes) ** 2 // _CHUNK):
        weights = np.ones((len(part), len(outcomes)))
        for column, inverse in enumerate(inverses):
            weights *= inverse[:, outcomes[:, column]][part[:, column]]
        corrected.append(weights @ shares)
    return np.concatenate(corrected)


def nearest_distribution(rows: np.ndarray) -> np.ndarray:
    """Project each row onto the probability vectors (Smolin et al., arXiv 1106.5458)."""
    largest_first = -np.sort(-rows, axis=1)
    excess = (np.cumsum(largest_first, axis=1) - 1) / np.arange(1, rows.shape[1] + 1)
    return np.maximum(rows - excess.max(axis=1, keepdims=True), 0)
