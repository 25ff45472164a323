"""Turn the bits of each shot into PennyLane's results."""

from typing import Any

import numpy as np
from pennylane.measurements import CountsMP, ExpectationMP, ProbabilityMP, SampleMP, VarianceMP

from qnn.devices import ibm_readout
from qnn.devices.ibm_program import Program

MEASUREMENTS = (CountsMP, ExpectationMP, ProbabilityMP, SampleMP, VarianceMP)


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
    raw = mp.obs is None and mp._eigvals is None and (mp.mv is None or isinstance(mp.mv, list))
    eigenvalues = None if raw or isinstance(mp, ProbabilityMP) else np.asarray(mp.eigvals())
    if isinstance(mp, SampleMP):
        samples = bits.astype(np.int64) if eigenvalues is None else eigenvalues[_indices(bits)]
        return samples if mp._dtype is None else samples.astype(mp._dtype)
    if isinstance(mp, CountsMP):
        return [_counts(row, eigenvalues, inverses, mp.all_outcomes) for row in bits]
    rows, shots, width = bits.shape
    cells = _indices(bits) + (np.arange(rows)[:, None] << width)
    shares = np.bincount(cells.ravel(), minlength=rows << width).reshape(rows, 1 << width) / shots
    if inverses is not None:
        shares = ibm_readout.on_each_bit(shares, inverses)
    if eigenvalues is None:
        return shares if inverses is None else ibm_readout.nearest_distribution(shares)
    mean = shares @ eigenvalues
    return mean if isinstance(mp, ExpectationMP) else shares @ eigenvalues**2 - mean**2


def _indices(bits: np.ndarray) -> np.ndarray:
    indices = np.zeros(bits.shape[:-1], dtype=np.int64)
    for column in range(bits.shape[-1]):
        indices <<= 1
        indices |= bits[..., column]
    return indices


def _counts(
    bits: np.ndarray, eigenvalues: np.ndarray | None, inverses: np.ndarray | None, every: bool
) -> dict[Any, int]:
    shots, width = bits.shape
    text = np.ascontiguousarray(bits + ord("0"), dtype=np.uint8).view(f"S{width}").ravel()
    strings, first, counts = np.unique(text, return_index=True, return_counts=True)
    if inverses is not None:
        shares = ibm_readout.correct_seen(bits[first], counts / shots, inverses)
        running = np.rint(shots * np.cumsum(ibm_readout.nearest_distribution(shares[None])))
        counts = np.diff(running, prepend=0).astype(np.int64)
    seen = {string.decode(): count for string, count in zip(strings, counts, strict=True) if count}
    if every:
        seen = {f"{index:0{width}b}": np.int64(0) for index in range(1 << width)} | seen
    if eigenvalues is None:
        return seen
    by_value: dict[Any, int] = {}
    for string, count in seen.items():
        value = eigenvalues[int(string, 2)]
        by_value[value] = by_value.get(value, 0) + count
    return by_value
