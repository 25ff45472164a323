"""Turn the bits of each shot into PennyLane's results, undoing readout errors if asked.

Readout errors are taken to be independent between qubits. Each qubit's 2 × 2 confusion matrix
A[read, prepared] is measured in the job that needs it, and the corrected distribution is
(⊗ A⁻¹)·p (Bravyi et al., arXiv 2006.14044).
"""

from functools import reduce
from typing import Any

import numpy as np
from pennylane.measurements import CountsMP, ExpectationMP, ProbabilityMP, SampleMP, VarianceMP
from pennylane.ops import MeasurementValue, Prod, SProd
from pennylane.ops.qubit import BasisStateProjector

from qnn import _bits
from qnn.devices.ibm.circuits import FlatTape
from qnn.simulator import tallies
from qnn.simulator.measurements import as_result

MEASUREMENTS = (CountsMP, ExpectationMP, ProbabilityMP, SampleMP, VarianceMP)
# A product: each factor's columns of a shot, and its eigenvalue at each outcome of those.
Factors = list[tuple[list[int], np.ndarray]]
# An observable as a sum of products. Hardware takes some whose spectrum no computer could hold.
Terms = list[Factors]
_Z_VALUES = np.array([1.0, -1.0])
# Inverting a qubit that reads almost at random would only magnify its shot noise.
_LEAST_DETERMINANT = 0.1
# Pairs of outcomes that `correct_seen` weighs at once.
_CHUNK = 1 << 20
_TINY = np.finfo(float).tiny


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
        bins.append(as_result(values))
    return tuple(bins) if tape.shots.has_partitioned_shots else bins[0]


def of_no_rows(flat: FlatTape) -> Any:
    """What a tape that is broadcast over no rows returns."""
    return of_tape(flat, np.empty((0, flat.shots, flat.shape.n_bits), dtype=np.uint8))


def require_room(flat: FlatTape) -> None:
    """Raise `TooLargeError` if a result lists more outcomes than fit, before it is paid for."""
    for mp, columns in zip(flat.tape.measurements, flat.columns, strict=True):
        if isinstance(mp, ProbabilityMP):
            tallies.require_frequencies_fit(len(flat.angles), len(columns))
        elif isinstance(mp.mv, MeasurementValue) or getattr(mp, "all_outcomes", False):
            tallies.require_counts_fit(len(columns))


def _measure(mp: Any, bits: np.ndarray, inverses: np.ndarray | None) -> Any:
    """One measurement's value for each row."""
    if isinstance(mp, ProbabilityMP):
        return _probabilities(bits, inverses)
    terms = _terms(mp, bits.shape[-1])
    if isinstance(mp, SampleMP):
        if terms and mp.obs is None and mp.numeric_type is int:
            # PennyLane calls these integers, though they need not be.
            return _values(terms, bits)
        return (_values(terms, bits) if terms else bits).astype(mp.numeric_type)
    if isinstance(mp, CountsMP):
        rows = zip(bits, [None] * len(bits) if inverses is None else inverses, strict=True)
        return [_counts(row, terms, own, mp.all_outcomes) for row, own in rows]
    if inverses is None:
        values = _values(terms, bits)
        return values.mean(axis=1) if isinstance(mp, ExpectationMP) else values.var(axis=1)
    mean = _corrected_mean(terms, bits, inverses)
    if isinstance(mp, ExpectationMP):
        return mean
    if len(terms) == 1:
        squared = [[(on, values**2) for on, values in terms[0]]]
    else:
        squared = _z_terms(mp.obs.pauli_rep @ mp.obs.pauli_rep, mp.wires)
    return _corrected_mean(squared, bits, inverses) - mean**2


def _terms(mp: Any, width: int) -> Terms:
    """What is measured: a sum of Z words, one product of other factors, or nothing but bits."""
    every = list(range(width))
    if isinstance(mp.mv, MeasurementValue):
        # `mp.eigvals` counts wires, and so is too short when a wire is measured twice.
        outcomes = dict(zip(mp.mv.measurements, _every_outcome(width).T, strict=True))
        return [[(every, np.asarray(mp.mv.concretize(outcomes)))]]
    if mp.obs is None:
        values = mp.eigvals() if mp.mv is None else None
        return [] if values is None else [[(every, np.asarray(values))]]
    words = mp.obs.pauli_rep
    if words and all(letter == "Z" for word in words for letter in word.values()):
        return _z_terms(words, mp.wires)
    return [_factors(mp.obs, mp.wires)]


def _every_outcome(width: int) -> np.ndarray:
    return _bits.from_indices(np.arange(2**width), width)


def _z_terms(words: Any, wires: Any) -> Terms:
    return [
        [([], np.real([weight])), *(([wires.index(wire)], _Z_VALUES) for wire in word)]
        for word, weight in words.items()
    ]


def _factors(observable: Any, wires: Any) -> Factors:
    if isinstance(observable, SProd):
        return [([], np.real([observable.scalar])), *_factors(observable.base, wires)]
    if isinstance(observable, Prod) and not observable.has_overlapping_wires:
        return [factor for each in observable.operands for factor in _factors(each, wires)]
    columns = wires.indices(observable.wires)
    if isinstance(observable, BasisStateProjector):
        state = np.asarray(observable.data[0], dtype=int)
        return [([column], np.eye(2)[bit]) for column, bit in zip(columns, state, strict=True)]
    return [(columns, np.real(observable.eigvals()))]


def _values(terms: Terms, bits: np.ndarray) -> Any:
    """The eigenvalue of each shot."""
    # `reduce`, since a sum from 0 or a product from 1 would turn truth values into integers.
    picked = ((values[_bits.to_indices(bits[..., on])] for on, values in term) for term in terms)
    return reduce(np.add, (reduce(np.multiply, factors) for factors in picked))


def _corrected_mean(terms: Terms, bits: np.ndarray, inverses: np.ndarray) -> np.ndarray:
    total = np.zeros(len(bits))
    for factors in terms:
        product = np.ones(bits.shape[:2])
        for on, values in factors:
            # Correcting the eigenvalues by the transpose is the same as correcting the shares.
            corrected = on_each_bit(np.tile(values, (len(bits), 1)), inverses[:, on].swapaxes(2, 3))
            product *= np.take_along_axis(corrected, _bits.to_indices(bits[..., on]), axis=1)
        total += product.mean(axis=1)
    return total


def _probabilities(bits: np.ndarray, inverses: np.ndarray | None) -> np.ndarray:
    shares = tallies.frequencies(bits)
    if inverses is None:
        return shares
    return nearest_distribution(on_each_bit(shares, inverses))


def _counts(
    bits: np.ndarray, terms: Terms, inverses: np.ndarray | None, all_outcomes: bool
) -> dict[Any, int]:
    shots, width = bits.shape
    seen, times = _bits.from_counts(tallies.count_bits(bits))
    if inverses is not None:
        shares = correct_seen(seen, times / shots, inverses)
        # On many wires most of the negative weight is on outcomes that were not seen. Projecting
        # the surplus away would drop most of the shots.
        shares /= max(shares.sum(), 1)
        # Rounding the running total keeps the number of shots.
        running = np.rint(shots * np.cumsum(nearest_distribution(shares[None])))
        times = np.diff(running, prepend=0)
    if not terms:
        return tallies.count_bits(seen, times, all_outcomes)
    listed = np.unique(_values(terms, _every_outcome(width))) if all_outcomes else ()
    return tallies.count_values(_values(terms, seen), times, listed)


def inverse_confusions(zeros: np.ndarray, ones: np.ndarray) -> np.ndarray:
    """A⁻¹ of each qubit, from the bits (shots, qubits) read after preparing 0s, and 1s."""
    reads_one = np.stack([zeros.mean(axis=0), ones.mean(axis=0)], axis=-1)
    confusions = np.stack([1 - reads_one, reads_one], axis=1)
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
    # The weight of one outcome in another is a product over the bits. As a sum of logarithms, with
    # the signs counted apart, it is a matrix product.
    as_bits = np.hstack([outcomes == 0, outcomes == 1]).astype(float)
    entries = np.vstack([np.where(outcomes, *inverses[:, bit, ::-1].T).T for bit in (0, 1)])
    logarithms, negative = np.log(np.maximum(np.abs(entries), _TINY)), (entries < 0).astype(float)
    corrected = []
    for part in np.array_split(as_bits, 1 + len(outcomes) ** 2 // _CHUNK):
        signs = 1 - 2 * ((part @ negative).astype(np.int64) & 1)
        corrected.append((signs * np.exp(part @ logarithms)) @ shares)
    return np.concatenate(corrected)


def nearest_distribution(rows: np.ndarray) -> np.ndarray:
    """Project each row onto the probability vectors (Smolin et al., arXiv 1106.5458)."""
    largest_first = -np.sort(-rows, axis=1)
    excess = (np.cumsum(largest_first, axis=1) - 1) / np.arange(1, rows.shape[1] + 1)
    return np.maximum(rows - excess.max(axis=1, keepdims=True), 0)
